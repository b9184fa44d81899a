//! The centre and the scale with which vectors become f16. They affect speed alone, and never results.

use crate::base::{Metric, Result};
use crate::device::{Buffer, Device};

/// The dimension rounded up to the 16 values that tensor cores take at a time.
pub fn padded_dim(dim: usize) -> usize {
    dim.next_multiple_of(nearwarp_simt::matrix::STEP_DIMS as usize)
}

#[derive(Clone, Debug)]
pub struct Normalization {
    pub device: Device,
    pub metric: Metric,
    pub dim: usize,
    /// The median squared length of a row, measured from the centre.
    pub typical_square: f64,
    /// Whether a constant is added to the scores, so that nearly every vector's best score is positive.
    pub is_lifted: bool,
    /// The point that is subtracted from every vector, padded with zeros. Only L2 allows one.
    pub centre: Option<Buffer<f32>>,
}

impl Normalization {
    /// For rows of unit length, which need neither centring nor scaling.
    pub fn unit(device: &Device, dim: usize, metric: Metric) -> Self {
        Self { device: device.clone(), metric, dim, typical_square: 1.0, is_lifted: false, centre: None }
    }

    /// The power of two that brings the median row near unit length. f16 then holds rows from a thousandth of that
    /// length to 65,000 times it.
    pub fn scale(&self) -> f32 {
        2f32.powi((-self.typical_square.log2() / 2.0).clamp(-120.0, 120.0) as i32)
    }

    /// Whether rows that this one suits would be held markedly worse by `other`.
    pub fn differs_from(&self, other: &Self) -> Result<bool> {
        /// Scaling matters only near the ends of f16's range.
        const MAX_SQUARE_RATIO: f64 = 256.0;
        let centre_of =
            |centre: &Option<Buffer<f32>>| centre.as_ref().map_or(Ok(Vec::new()), |it| self.device.read(it));
        let centres = centre_of(&self.centre)?.into_iter().zip(centre_of(&other.centre)?);
        let squared_shift: f64 = centres.map(|(own, others)| (f64::from(own) - f64::from(others)).powi(2)).sum();
        let ratio = self.typical_square / other.typical_square;
        Ok(squared_shift > self.typical_square || !(1.0 / MAX_SQUARE_RATIO..=MAX_SQUARE_RATIO).contains(&ratio))
    }

    pub fn lifted(self) -> Self {
        Self { is_lifted: true, ..self }
    }

    /// The median squared length of a row after scaling.
    pub fn scaled_square(&self) -> f32 {
        (self.typical_square * f64::from(self.scale()).powi(2)) as f32
    }

    pub fn bytes(&self) -> usize {
        self.centre.as_ref().map_or(0, Buffer::bytes)
    }
}
