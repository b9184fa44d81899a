//! The centre and the scale with which vectors become f16. They affect speed alone, never results.

use nearwarp_kernels::score::pack;
use nearwarp_simt::matrix::STEP_DIMS;

use crate::device::{Buffer, Work};
use crate::limits::{MAX_ROWS, largest_value};
use crate::random::Random;
use crate::{Device, MatrixView, Metric, Result};

/// The median of this many rows lengthens the centred ones by about 1%.
const SAMPLE_ROWS: usize = 63;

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
        let chosen = Random::new(0).spread(SAMPLE_ROWS, rows.rows().min(MAX_ROWS));
        let sample = rows.gather(&chosen)?.view().to_host()?.to_f32_vec();
        let centre = if metric == Metric::L2 { median_row(&sample, dim) } else { vec![0.0; dim] };
        let square = |row: &[f32]| row.iter().zip(&centre).map(|(x, c)| (f64::from(*x) - f64::from(*c)).powi(2)).sum();
        let mut squares: Vec<f64> = sample.chunks(dim).map(square).filter(|square: &f64| square.is_normal()).collect();
        Ok(Self {
            typical_square: median(&mut squares, f64::total_cmp).unwrap_or(1.0),
            centre: (metric == Metric::L2).then(|| device.upload(&centre)).transpose()?,
            ..unit
        })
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

fn median<T: Copy>(values: &mut [T], order: impl Fn(&T, &T) -> std::cmp::Ordering) -> Option<T> {
    let middle = values.len().checked_sub(1)? / 2;
    Some(*values.select_nth_unstable_by(middle, order).1)
}

/// The median of each column, padded with zeros. Unlike the mean, a few huge rows do not move it.
fn median_row(sample: &[f32], dim: usize) -> Vec<f32> {
    let column = |column| sample.chunks(dim).filter_map(|row| row.get(column)).copied().collect::<Vec<_>>();
    (0..padded(dim)).map(|at| median(&mut column(at), f32::total_cmp).unwrap_or(0.0)).collect()
}
