//! Planning `select_k`: few long rows are cut into slices to fill the device, and later levels merge the slices.

use nearwarp_kernels::select::{SelectValues, VALUES_PER_THREAD};

use super::largest_fitting;
use super::scratch::{Region, ScratchLayout};
use super::shortlist::{PartialResults, ShortlistPlan};
use crate::device::Hardware;

const MAX_THREADS: usize = 256;
const MAX_BLOCKS: usize = 1 << 30;
/// A slice is at least this many times k, or its merge would cost as much as it saves.
const MIN_REDUCTION: usize = 8;

#[derive(Clone, Copy, Debug)]
pub struct SelectShape {
    pub rows: usize,
    pub columns: usize,
    pub k: usize,
    /// Whether the values must first be converted to f32.
    pub converts: bool,
    pub scratch_limit: usize,
}

#[derive(Clone, Debug)]
pub struct Level {
    pub columns: usize,
    pub slices: usize,
    pub slice_columns: usize,
    pub launch: ShortlistPlan,
    /// Absent in the last level, which writes the caller's results.
    pub partial: Option<PartialResults>,
}

#[derive(Clone, Debug)]
pub struct SelectPlan {
    /// How many rows this plan takes; the rest need another.
    pub batch: usize,
    pub converted: Region<f32>,
    pub levels: Vec<Level>,
    pub scratch: ScratchLayout,
}

impl SelectPlan {
    pub fn new(shape: SelectShape, hardware: &Hardware) -> Self {
        let plan = |batch| Self::for_batch(shape, batch, hardware);
        largest_fitting(shape.rows.min(MAX_BLOCKS), plan, |plan| plan.scratch.bytes <= shape.scratch_limit)
    }

    fn for_batch(shape: SelectShape, batch: usize, hardware: &Hardware) -> Self {
        let mut scratch = ScratchLayout::default();
        let converted = scratch.reserve(if shape.converts { batch * shape.columns } else { 0 });
        let keep = shape.k.min(shape.columns);
        let resident = (SelectValues::resident_blocks(hardware.target) * hardware.multiprocessors) as usize;
        let mut levels = Vec::new();
        let mut columns = shape.columns;
        loop {
            let threads =
                columns.div_ceil(VALUES_PER_THREAD as usize).max(keep).next_power_of_two().clamp(32, MAX_THREADS);
            let chunk = threads * VALUES_PER_THREAD as usize;
            let slices = (resident / batch).min(columns / chunk.max(MIN_REDUCTION * keep));
            let slices = if slices < 2 || columns <= 2 * chunk { 1 } else { slices };
            levels.push(Level {
                columns,
                slices,
                slice_columns: columns.div_ceil(slices).next_multiple_of(32),
                launch: ShortlistPlan::new(
                    &mut scratch,
                    batch * slices,
                    threads,
                    keep,
                    if keep > threads { 16 * threads } else { 4 * threads },
                ),
                partial: (slices > 1).then(|| PartialResults::new(&mut scratch, batch * slices, keep)),
            });
            if slices == 1 {
                return Self { batch, converted, levels, scratch };
            }
            columns = slices * keep;
        }
    }
}
