//! The RaBitQ quantizer: its rotation and origins, and its place in an index file.

use nearwarp_kernels::rabitq::{CodeLayout, STEP_DIMS};

use super::rotation::Rotation;
use super::{read_kept_rows, word_of_kept_rows};
use crate::base::{Error, KeptRows, Metric, Result, to_unit_length};
use crate::data::{DeviceMatrix, Matrix};
use crate::io::index_file::{Reader, Writer, corrupt};
use crate::ops::Ops;

/// For each number of bits, the spacing of levels that best keeps the direction of normally distributed values, in
/// standard deviations. With one bit, any spacing does.
const USUAL_SPACINGS: [f32; 8] = [1.0, 1.0, 0.586, 0.335, 0.188, 0.103, 0.056, 0.030];

pub struct RabitqQuantizer {
    pub layout: CodeLayout,
    pub metric: Metric,
    pub rotation: Rotation,
    /// The lists' rotated centroids. Unless the metric is l2, they have unit length.
    pub origins: DeviceMatrix,
}

impl RabitqQuantizer {
    pub fn layout_for(dim: usize, bits: u32) -> Result<CodeLayout> {
        if !(1..=8).contains(&bits) {
            return Err(Error::invalid("bits_per_dim", format!("is {bits}, and must be from 1 to 8")));
        }
        Ok(CodeLayout { steps: dim.div_ceil(STEP_DIMS as usize) as u32, bits })
    }

    /// The dimension of a rotated row.
    pub fn rotated_dim(layout: CodeLayout) -> usize {
        (layout.steps * STEP_DIMS) as usize
    }

    pub fn new(
        ops: &dyn Ops,
        layout: CodeLayout,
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
        Ok(Self { layout, metric, rotation, origins })
    }

    /// The bytes of one row's code, with its factors.
    pub fn code_bytes(&self) -> usize {
        size_of::<u32>() * self.layout.words() as usize
    }

    pub fn usual_spacing(&self) -> f32 {
        USUAL_SPACINGS[self.layout.bits as usize - 1]
    }

    pub fn bytes(&self) -> usize {
        self.origins.bytes_held() + self.rotation.device_pairs.bytes()
    }

    fn factors(&self, code: &[u8]) -> [f32; 2] {
        bytemuck::pod_read_unaligned(&code[size_of::<u32>() * self.layout.level_words() as usize..])
    }

    /// Refuses codes from a file whose factors no row could have had. Any levels are valid.
    pub fn check_codes(&self, codes: &[u8]) -> Result<()> {
        let mut factors = codes.chunks(self.code_bytes()).flat_map(|code| self.factors(code));
        if factors.all(f32::is_finite) { Ok(()) } else { Err(corrupt("section CODE has a factor that is not finite")) }
    }

    /// The rows that some of a list's codes stand for, worked out on the host. Each has `dim` values.
    pub fn decode(&self, list: usize, codes: &[u8], dim: usize) -> Result<Vec<f32>> {
        let origin = self.origins.slice(list..list + 1).to_host()?.to_f32_vec();
        let middle = 0.5 * ((1 << self.layout.bits) - 1) as f32;
        let decode = |code: &[u8]| {
            let words = bytemuck::pod_collect_to_vec::<u8, u32>(code);
            let [factor, own] = self.factors(code);
            let share = if self.metric == Metric::L2 { 1.0 } else { own };
            let value =
                |(at, origin): (u32, &f32)| share * origin + factor * (self.layout.level(&words, at) as f32 - middle);
            let mut row = Vec::from_iter((0..).zip(&origin).map(value));
            self.rotation.unrotate(&mut row);
            row.into_iter().take(dim)
        };
        Ok(codes.chunks(self.code_bytes()).flat_map(decode).collect())
    }

    pub fn write(&self, kept: KeptRows, out: &mut Writer) -> Result<()> {
        out.section(b"RABQ", &[self.layout.bits.into(), word_of_kept_rows(kept), self.rotation.pairs.len() as u64])?;
        self.rotation.write(out)
    }

    pub fn read(
        ops: &dyn Ops,
        centroids: &DeviceMatrix,
        metric: Metric,
        input: &mut Reader,
    ) -> Result<(Self, KeptRows)> {
        let [bits, kept, pairs] = input.words(b"RABQ")?;
        let layout = Self::layout_for(centroids.dim(), bits.try_into().unwrap_or(0))?;
        let rotation = Rotation::read(centroids, Self::rotated_dim(layout), pairs, input)?;
        Ok((Self::new(ops, layout, metric, rotation, centroids)?, read_kept_rows(kept)?))
    }
}
