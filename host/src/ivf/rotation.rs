//! The random rotation that spreads a row over its subspaces.

use std::collections::HashSet;
use std::f32::consts::FRAC_1_SQRT_2;

use nearwarp_kernels::pq::Rotate;
use nearwarp_simt::warp::LANES;

use crate::device::{Buffer, Work};
use crate::frame::padded;
use crate::matrix::Layout;
use crate::plan::covering_grid;
use crate::random::Random;
use crate::{Device, DeviceMatrix, ElementType, Result};

pub struct Rotation {
    /// The dimension of a turned row.
    pub dim: usize,
    /// Each stage's pairs of dimensions, half as many as `dim`.
    pub pairs: Vec<[u32; 2]>,
    resident: Buffer,
}

impl Rotation {
    pub fn new(device: &Device, dim: usize, pairs: Vec<[u32; 2]>) -> Result<Self> {
        Ok(Self { dim, resident: device.upload(&pairs)?, pairs })
    }

    /// Twice the stages that it takes for each dimension to reach every other.
    pub fn random(device: &Device, dim: usize, random: &mut Random) -> Result<Self> {
        let stage = |_| {
            let mut order = Vec::from_iter(0..dim as u32);
            (1..dim).for_each(|at| order.swap(at, random.below(at + 1)));
            order.as_chunks().0.to_vec()
        };
        Self::new(device, dim, (0..2 * dim.next_power_of_two().ilog2()).flat_map(stage).collect())
    }

    /// Whether these are whole stages, none of which takes a dimension twice.
    pub fn can_be(pairs: &[[u32; 2]], dim: usize) -> bool {
        let is_stage = |stage: &[[u32; 2]]| stage.iter().flatten().collect::<HashSet<_>>().len() == dim / 2 * 2;
        pairs.chunks((dim / 2).max(1)).all(is_stage)
    }

    pub fn is_identity(&self) -> bool {
        self.pairs.is_empty()
    }

    pub fn bytes(&self) -> usize {
        self.resident.bytes()
    }

    /// Bytes in a turned row, which is padded to whole steps.
    pub fn row_bytes(&self) -> usize {
        4 * padded(self.dim)
    }

    /// Queues the turning of the rows that `order` numbers, or of all of them, into `to`.
    ///
    /// # Safety
    /// The numbers are those of rows.
    pub unsafe fn turn(
        &self,
        rows: &DeviceMatrix,
        order: Option<&Buffer>,
        to_unit_length: bool,
        to: &Buffer,
        work: &mut Work,
    ) -> Result<DeviceMatrix> {
        let (count, stage_pairs) = (order.map_or(rows.rows(), |order| order.bytes() / 4), (self.dim / 2).max(1));
        assert!(count * self.row_bytes() <= to.bytes());
        let rotate = Rotate {
            rows: rows.kernel_rows(work),
            order: work.view_if(order),
            count: count as u32,
            to_unit_length,
            pairs: work.view(&self.resident),
            stages: (self.pairs.len() / stage_pairs) as u32,
            stage_pairs: stage_pairs as u32,
            turned: work.view(to),
            turned_quads: padded(self.dim) as u32 / 4,
        };
        // SAFETY: `to` has room, the pairs are within a turned row, and the grid has a warp for each row.
        unsafe { work.launch(rotate, covering_grid(count * LANES as usize, 128)) }?;
        let layout = Layout { stride: self.row_bytes(), ..Layout::dense(count, self.dim, ElementType::F32) };
        Ok(DeviceMatrix::assemble(work.device, to.clone(), layout))
    }

    pub fn turn_back(&self, row: &mut [f32]) {
        for [first, second] in self.pairs.iter().rev().map(|pair| pair.map(|dim| dim as usize)) {
            let (a, b) = (row[first], row[second]);
            (row[first], row[second]) = ((a - b) * FRAC_1_SQRT_2, (a + b) * FRAC_1_SQRT_2);
        }
    }
}
