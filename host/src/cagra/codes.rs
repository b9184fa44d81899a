//! The compact copy of the rows, and the centre and scale that it is made with.

use nearwarp_kernels::graph::{Coder, Encode};
use nearwarp_simt::Global;
use nearwarp_simt::warp::LANES;

use super::Compression;
use super::rows::StoredRows;
use crate::device::{Buffer, Work};
use crate::plan::covering_grid;
use crate::random::Random;
use crate::{Metric, Result};

const SAMPLE_ROWS: usize = 128;

#[derive(Clone)]
pub struct Codes {
    pub compression: Compression,
    pub cells: Buffer,
    centre: Buffer,
    scale: f32,
    dim: usize,
}

impl Compression {
    /// The bits of a coded value, and the bytes of a coded row.
    pub(super) fn shape(self, dim: usize) -> Option<(usize, usize)> {
        let bits = match self {
            Self::None => return None,
            Self::Bits8 => 8,
            Self::Bits4 => 4,
        };
        Some((bits, 16 * (dim * bits).div_ceil(128)))
    }

    pub(super) fn coder(self, dim: usize) -> Coder {
        let cells = self.shape(dim).map_or(0, |(_, bytes)| bytes as u32 / 16);
        Coder { centre: Global::ABSENT, scale: 0.0, cells, is_halved: self == Self::Bits4 }
    }

    /// Which row of the sample sets the scale, by its share of those that are shorter, and how many of its deviations
    /// the range spans. Sixteen levels are best spent on a typical row; 256 can also cover the long ones.
    fn range(self) -> (f64, f64) {
        if self == Self::Bits4 { (0.5, 2.7) } else { (0.98, 4.0) }
    }
}

impl Codes {
    pub fn new(rows: &StoredRows, compression: Compression) -> Result<Option<Self>> {
        let (device, dim) = (rows.device(), rows.matrix.dim());
        let Some((_, row_bytes)) = compression.shape(dim) else { return Ok(None) };
        let ((mut centre, squares), coder, (share, deviations)) =
            (survey(rows)?, compression.coder(dim), compression.range());
        centre.resize(4 * coder.quads() as usize, 0.0);
        let square = squares.get((share * squares.len() as f64) as usize).copied().unwrap_or(1.0);
        let deviation = (square / centre.len() as f64 * f64::from(4 * coder.turned_quads())).sqrt();
        let scale = ((128.0 / (deviations * deviation)) as f32).min(f32::MAX);
        let cells = device.allocate::<u8>(rows.len() * row_bytes)?;
        let codes = Self { compression, cells, centre: device.upload(&centre)?, scale, dim };
        device.blocking(|work| {
            let encode = Encode {
                rows: rows.padded.kernel_rows(work),
                count: rows.len() as u32,
                inverse_norms: work.view_if(rows.inverse_norms.as_ref()),
                coder: codes.coder(work),
                codes: work.view(&codes.cells),
            };
            // SAFETY: each row has a warp, and room for its cells.
            unsafe { work.launch(encode, covering_grid(rows.len() * LANES as usize, 256)) }
        })?;
        Ok(Some(codes))
    }

    pub fn coder(&self, work: &mut Work) -> Coder {
        Coder { centre: work.view(&self.centre), scale: self.scale, ..self.compression.coder(self.dim) }
    }

    pub fn bytes(&self) -> usize {
        self.cells.bytes() + self.centre.bytes()
    }
}

/// The median of each column of a sample, and the sample's squared lengths from there: those above 0, ascending.
fn survey(rows: &StoredRows) -> Result<(Vec<f32>, Vec<f64>)> {
    let dim = rows.matrix.dim();
    let mut values = rows.matrix.gather(&Random::new(0).spread(SAMPLE_ROWS, rows.len()))?.to_host()?.to_f32_vec();
    let square = |row: &[f32], centre: &[f32]| {
        row.iter().zip(centre).map(|(x, c)| (f64::from(*x) - f64::from(*c)).powi(2)).sum::<f64>()
    };
    let mut centre = vec![0.0; dim];
    for row in values.chunks_mut(dim).filter(|_| rows.metric == Metric::Cosine) {
        let norm = square(row, &centre).sqrt().max(f64::MIN_POSITIVE);
        row.iter_mut().for_each(|value| *value = (f64::from(*value) / norm) as f32);
    }
    for (column, middle) in centre.iter_mut().enumerate().filter(|_| !values.is_empty()) {
        let mut column: Vec<f32> = values[column..].iter().step_by(dim).copied().collect();
        let half = column.len() / 2;
        *middle = *column.select_nth_unstable_by(half, f32::total_cmp).1;
    }
    let mut squares: Vec<f64> =
        values.chunks(dim).map(|row| square(row, &centre)).filter(|square| *square > 0.0).collect();
    squares.sort_unstable_by(f64::total_cmp);
    Ok((centre, squares))
}
