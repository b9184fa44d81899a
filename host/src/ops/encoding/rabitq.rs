//! The RaBitQ quantizer: its rotation and origins, and its place in an index file.

use super::rotation::Rotation;
use super::{read_kept_rows, word_of_kept_rows};
use crate::base::{Error, KeptRows, Metric, Result, to_unit_length};
use crate::data::{DeviceMatrix, Matrix};
use crate::io::index_file::{Reader, Writer, corrupt};
use crate::ops::Ops;

/// For each number of bits, the spacing of levels that best keeps the direction of normally distributed values, in
/// standard deviations. With one bit, any spacing does.
const USUAL_SPACINGS: [f32; 8] = [1.0, 1.0, 0.586, 0.335, 0.188, 0.103, 0.056, 0.030];

/// Levels are stored in *steps* of this many dimensions, each of which takes a word for each bit.
const STEP_DIMS: usize = u32::BITS as usize;

/// The sizes of RaBitQ's codes.
#[derive(Clone, Copy, Debug)]
pub struct RabitqShape {
    pub steps: usize,
    pub bits: u32,
}

impl RabitqShape {
    pub fn new(dim: usize, bits: u32) -> Result<Self> {
        if !(1..=8).contains(&bits) {
            return Err(Error::invalid("bits_per_dim", format!("is {bits}, and must be from 1 to 8")));
        }
        Ok(Self { steps: dim.div_ceil(STEP_DIMS), bits })
    }

    /// The dimension of a rotated row, which is padded to whole steps.
    pub fn dim(&self) -> usize {
        self.steps * STEP_DIMS
    }

    fn level_bytes(&self) -> usize {
        self.dim() * self.bits as usize / 8
    }

    /// The bytes of one row's code: its levels, and then two factors.
    pub fn code_bytes(&self) -> usize {
        self.level_bytes() + size_of::<[f32; 2]>()
    }

    fn factors(&self, code: &[u8]) -> [f32; 2] {
        bytemuck::pod_read_unaligned(&code[self.level_bytes()..])
    }

    /// One dimension's level, from the planes that `docs/format.md` describes.
    fn level(&self, code: &[u8], dim: usize) -> u32 {
        let bits = self.bits as usize;
        let quad = dim % STEP_DIMS / 4;
        let mut plane_start = dim / STEP_DIMS * bits;
        let mut level = 0;
        for width in [8, 4, 2, 1].into_iter().filter(|width| bits & width != 0) {
            let byte = u32::from(code[4 * (plane_start + quad * width / 8) + dim % 4]);
            level = level << width | byte >> (quad * width % 8) & ((1 << width) - 1);
            plane_start += width;
        }
        level
    }
}

pub struct RabitqQuantizer {
    pub shape: RabitqShape,
    pub metric: Metric,
    pub rotation: Rotation,
    /// The lists' rotated centroids. Unless the metric is l2, they have unit length.
    pub origins: DeviceMatrix,
}

impl RabitqQuantizer {
    pub fn new(
        ops: &dyn Ops,
        shape: RabitqShape,
        metric: Metric,
        rotation: Rotation,
        centroids: &DeviceMatrix,
    ) -> Result<Self> {
        let origins = if metric == Metric::L2 {
            ops.rotate(&rotation, centroids)?
        } else {
            let mut values = centroids.to_host()?.to_f32_vec();
            values.chunks_mut(centroids.dim()).for_each(to_unit_length);
            ops.rotate(&rotation, &DeviceMatrix::new(centroids.device(), &Matrix::new(values, centroids.dim())?)?)?
        };
        Ok(Self { shape, metric, rotation, origins })
    }

    pub fn usual_spacing(&self) -> f32 {
        USUAL_SPACINGS[self.shape.bits as usize - 1]
    }

    pub fn bytes(&self) -> usize {
        self.origins.bytes_held() + self.rotation.device_pairs.bytes()
    }

    /// Refuses codes from a file whose factors no row could have had. Any levels are valid.
    pub fn check_codes(&self, codes: &[u8]) -> Result<()> {
        let mut factors = codes.chunks(self.shape.code_bytes()).flat_map(|code| self.shape.factors(code));
        if factors.all(f32::is_finite) { Ok(()) } else { Err(corrupt("section CODE has a factor that is not finite")) }
    }

    /// The rows that some of a list's codes stand for, worked out on the host. Each has `dim` values.
    pub fn decode(&self, list: usize, codes: &[u8], dim: usize) -> Result<Vec<f32>> {
        let origin = self.origins.slice(list..list + 1).to_host()?.to_f32_vec();
        let middle = 0.5 * ((1 << self.shape.bits) - 1) as f32;
        let decode = |code: &[u8]| {
            let [factor, own] = self.shape.factors(code);
            let share = if self.metric == Metric::L2 { 1.0 } else { own };
            let value =
                |(at, origin): (usize, &f32)| share * origin + factor * (self.shape.level(code, at) as f32 - middle);
            let mut row = Vec::from_iter(origin.iter().enumerate().map(value));
            self.rotation.unrotate(&mut row);
            row.into_iter().take(dim)
        };
        Ok(codes.chunks(self.shape.code_bytes()).flat_map(decode).collect())
    }

    pub fn write(&self, kept: KeptRows, out: &mut Writer) -> Result<()> {
        out.section(b"RABQ", &[self.shape.bits.into(), word_of_kept_rows(kept), self.rotation.pairs.len() as u64])?;
        self.rotation.write(out)
    }

    pub fn read(
        ops: &dyn Ops,
        centroids: &DeviceMatrix,
        metric: Metric,
        input: &mut Reader,
    ) -> Result<(Self, KeptRows)> {
        let [bits, kept, pairs] = input.words(b"RABQ")?;
        let shape = RabitqShape::new(centroids.dim(), bits.try_into().unwrap_or(0))?;
        let rotation = Rotation::read(centroids, shape.dim(), pairs, input)?;
        Ok((Self::new(ops, shape, metric, rotation, centroids)?, read_kept_rows(kept)?))
    }
}
