//! The centre and the scale with which vectors become f16. They affect speed alone, never results.

use nearwarp_kernels::score::pack;
use nearwarp_simt::matrix::STEP_DIMS;

use crate::device::{Buffer, Work};
use crate::limits::{MAX_ROWS, largest_value};
use crate::random::Random;
use crate::{Device, MatrixView, Metric, Result};

/// The middle of this many rows lengthens the centred ones by about 2%. It is a power of three.
const SAMPLE_ROWS: usize = 81;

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
        let centre = if metric == Metric::L2 { middle_row(&sample, dim) } else { vec![0.0; dim] };
        let square = |row: &[f32]| row.iter().zip(&centre).map(|(x, c)| (f64::from(*x) - f64::from(*c)).powi(2)).sum();
        let mut squares: Vec<f64> = sample.chunks(dim).map(square).filter(|square: &f64| square.is_normal()).collect();
        Ok(Self {
            typical_square: median(&mut squares).unwrap_or(1.0),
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

fn median(values: &mut [f64]) -> Option<f64> {
    let middle = values.len().checked_sub(1)? / 2;
    Some(*values.select_nth_unstable_by(middle, f64::total_cmp).1)
}

/// For each column, the median of the medians of each third of the rows, padded with zeros. Unlike the mean, a few huge
/// rows do not move it, and unlike the true median it takes whole rows at a time.
fn middle_row(sample: &[f32], dim: usize) -> Vec<f32> {
    let third = sample.len() / dim / 3 * dim;
    if sample.len() < 3 * dim {
        return sample.iter().copied().take(dim).chain(std::iter::repeat(0.0)).take(padded(dim)).collect();
    }
    let parts = [&sample[..third], &sample[third..sample.len() - third], &sample[sample.len() - third..]];
    let [a, b, c] = parts.map(|part| middle_row(part, dim));
    a.into_iter().zip(b).zip(c).map(|((a, b), c)| a.min(b).max(a.max(b).min(c))).collect()
}
