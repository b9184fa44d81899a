//! The centre and the scale with which vectors become f16. They affect speed alone, never results.

use nearwarp_kernels::score::pack;
use nearwarp_kernels::score::sample::{Lengths, Middle, Sample};
use nearwarp_simt::matrix::STEP_DIMS;
use nearwarp_simt::warp::LANES;

use crate::device::{Buffer, Work};
use crate::limits::{MAX_ROWS, largest_value};
use crate::plan::covering_grid;
use crate::random::Random;
use crate::{Device, MatrixView, Metric, Result};

#[derive(Clone, Debug)]
pub struct Frame {
    pub device: Device,
    pub metric: Metric,
    pub dim: usize,
    /// The median squared length of a row, from the centre.
    pub typical_square: f64,
    /// Whether to add to the scores, so that nearly every vector has a positive one.
    pub is_lifted: bool,
    centre: Option<Buffer>,
}

pub fn padded(dim: usize) -> usize {
    dim.next_multiple_of(STEP_DIMS as usize)
}

impl Frame {
    /// For rows of unit length.
    pub fn unit(device: &Device, dim: usize, metric: Metric) -> Self {
        Self { device: device.clone(), metric, dim, typical_square: 1.0, is_lifted: false, centre: None }
    }

    pub fn estimate(device: &Device, rows: MatrixView, metric: Metric) -> Result<Self> {
        let (dim, unit) = (rows.dim(), Self::unit(device, rows.dim(), metric));
        if metric == Metric::Cosine {
            return Ok(unit);
        }
        let centre = (metric == Metric::L2).then(|| device.allocate::<f32>(padded(dim))).transpose()?;
        let mut squares = survey(device, rows, centre.as_ref())?;
        squares.retain(|square| square.is_normal());
        squares.sort_unstable_by(f64::total_cmp);
        let typical_square = squares.get(squares.len().saturating_sub(1) / 2).copied().unwrap_or(1.0);
        Ok(Self { typical_square, centre, ..unit })
    }

    /// The power of two that brings the median row near unit length. f16 then holds rows from a thousandth of that
    /// length to 65,000 times it.
    pub fn scale(&self) -> f32 {
        2f32.powi((-self.typical_square.log2() / 2.0).clamp(-120.0, 120.0) as i32)
    }

    pub fn lifted(self) -> Self {
        Self { is_lifted: true, ..self }
    }

    /// [`Self::typical_square`] at the frame's scale.
    pub fn scaled_square(&self) -> f32 {
        (self.typical_square * f64::from(self.scale()).powi(2)) as f32
    }

    pub fn steps(&self) -> usize {
        self.dim.div_ceil(STEP_DIMS as usize)
    }

    pub fn view(&self, work: &mut Work) -> pack::Frame {
        pack::Frame {
            centre: work.view_if(self.centre.as_ref()),
            scale: self.scale(),
            lift: if self.is_lifted { 0.5 * self.scaled_square() } else { 0.0 },
            limit: largest_value(self.dim),
            steps: self.steps() as u32,
            measure: self.metric.measure(),
        }
    }

    pub fn bytes(&self) -> usize {
        self.centre.as_ref().map_or(0, Buffer::bytes)
    }
}

/// Fills in `centre` from a sample of the rows, and returns the sample's squared lengths from it.
fn survey(device: &Device, rows: MatrixView, centre: Option<&Buffer>) -> Result<Vec<f64>> {
    let (len, quads) = (Sample::LEN as usize, padded(rows.dim()) / 4);
    let mut chosen = Random::new(0).spread(len, rows.rows().min(MAX_ROWS));
    if chosen.is_empty() {
        device.blocking(|work| centre.map_or(Ok(()), |centre| work.fill(centre, 0)))?;
        return Ok(Vec::new());
    }
    let rows = if rows.is_on_host() {
        let gathered = rows.gather(&chosen)?;
        chosen = Vec::from_iter(0..chosen.len() as u32);
        gathered.view().on_device("rows", device)
    } else {
        rows.resident("rows", device)
    }?;
    let picks: Vec<u32> = (0..len).map(|pick| chosen[pick * chosen.len() / len]).collect();
    let squares = device.allocate::<f64>(len)?;
    device.blocking(|work| {
        let picks = work.upload_new(&picks)?;
        let (sample, centre) =
            (Sample { rows: rows.kernel_rows(work), picks: work.view(&picks) }, work.view_if(centre));
        // SAFETY: the picks are among the rows, the centre has whole steps, and each pick has a square and a block.
        unsafe {
            if centre.is_present() {
                work.launch(
                    Middle { sample, quads: quads as u32, centre },
                    covering_grid(quads * LANES as usize, 128),
                )?;
            }
            let lengths = Lengths { sample, centre, squares: work.view(&squares) };
            work.launch(lengths, covering_grid(len * LANES as usize, LANES))?;
        }
        work.read(&squares)
    })
}
