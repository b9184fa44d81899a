//! The compact copy of the rows, and the centre and scale that it is made with.

use std::ops::Range;

use nearwarp_kernels::graph::{Coder, Encode};
use nearwarp_simt::Global;
use nearwarp_simt::matrix::Cell;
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
    /// Padded to whole cells.
    pub centre: Vec<f32>,
    pub scale: f32,
    resident_centre: Buffer,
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

    /// The scale that suits a sample. Sixteen levels are best spent on a typical row; 256 can also cover the long ones.
    fn scale_for(self, sample: &[f32], centre: &[f32]) -> f32 {
        let (share_of_shorter, deviations) = if self == Self::Bits4 { (0.5, 2.7) } else { (0.98, 4.0) };
        let mut squares =
            Vec::from_iter(sample.chunks(centre.len()).map(|row| square(row, centre)).filter(|square| *square > 0.0));
        squares.sort_unstable_by(f64::total_cmp);
        let (square, coder) =
            (squares.get((share_of_shorter * squares.len() as f64) as usize).unwrap_or(&1.0), self.coder(centre.len()));
        let deviation = (square * f64::from(coder.turned_quads()) / f64::from(coder.quads())).sqrt();
        ((128.0 / (deviations * deviation)) as f32).min(f32::MAX)
    }
}

impl Codes {
    pub fn new(rows: &StoredRows, compression: Compression) -> Result<Option<Self>> {
        if compression == Compression::None {
            return Ok(None);
        }
        let (dim, values) = (rows.matrix.dim(), sample(rows, 0..rows.len())?);
        let median = |column: usize| {
            let mut column = Vec::from_iter(values.iter().skip(column).step_by(dim).copied());
            let half = column.len() / 2;
            if column.is_empty() { 0.0 } else { *column.select_nth_unstable_by(half, f32::total_cmp).1 }
        };
        let centre = Vec::from_iter((0..dim).map(median));
        Self::with(rows, compression, &centre, compression.scale_for(&values, &centre)).map(Some)
    }

    /// Whether some nodes lie well beyond the range of the codes.
    pub fn misses(&self, rows: &StoredRows, nodes: Range<usize>) -> Result<bool> {
        Ok(!nodes.is_empty()
            && self.compression.scale_for(&sample(rows, nodes)?, &self.centre[..self.dim]) < self.scale / 2.0)
    }

    /// `compression` is not `None`.
    pub fn with(rows: &StoredRows, compression: Compression, centre: &[f32], scale: f32) -> Result<Self> {
        let (device, dim, mut centre) = (rows.device(), rows.matrix.dim(), centre.to_vec());
        centre.resize(4 * compression.coder(dim).quads() as usize, 0.0);
        let cells = device.allocate::<Cell>(rows.len() * compression.coder(dim).cells as usize)?;
        let codes = Self { compression, cells, resident_centre: device.upload(&centre)?, centre, scale, dim };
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
        Ok(codes)
    }

    pub fn coder(&self, work: &mut Work) -> Coder {
        Coder { centre: work.view(&self.resident_centre), scale: self.scale, ..self.compression.coder(self.dim) }
    }

    pub fn bytes(&self) -> usize {
        self.cells.bytes() + self.resident_centre.bytes()
    }
}

fn square(row: &[f32], centre: &[f32]) -> f64 {
    row.iter().zip(centre).map(|(value, centre)| (f64::from(*value) - f64::from(*centre)).powi(2)).sum()
}

/// The values of some of the nodes, as they are coded.
fn sample(rows: &StoredRows, nodes: Range<usize>) -> Result<Vec<f32>> {
    let chosen = Random::new(0).spread(SAMPLE_ROWS, nodes.len());
    let (mut values, origin) =
        (rows.matrix.slice(nodes).gather(&chosen)?.to_host()?.to_f32_vec(), vec![0.0; rows.matrix.dim()]);
    for row in values.chunks_mut(origin.len()).filter(|_| rows.metric == Metric::Cosine) {
        let norm = square(row, &origin).sqrt().max(f64::MIN_POSITIVE);
        row.iter_mut().for_each(|value| *value = (f64::from(*value) / norm) as f32);
    }
    Ok(values)
}
