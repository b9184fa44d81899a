//! Sizing a launch whose blocks each keep a shortlist.

use nearwarp_kernels::select::{Results, ShortlistSpace, Workspace};
use nearwarp_simt::Global;
use nearwarp_simt::emulator::Grid;

use super::scratch::{Region, ScratchLayout};

/// The most keys held in shared memory: 48 KB, which leaves room for four blocks on a multiprocessor.
const SHARED_KEYS: usize = 4096;

#[derive(Clone, Debug)]
pub struct ShortlistPlan {
    pub grid: Grid,
    pub keep: usize,
    pub capacity: usize,
    spill: Region<u8>,
}

impl ShortlistPlan {
    /// `room` is the capacity that the kernel would like, if `keep` needs no more.
    pub fn new(scratch: &mut ScratchLayout, blocks: usize, threads: usize, keep: usize, room: usize) -> Self {
        let keep = keep.max(1);
        let capacity = (2 * keep).max(room.min(SHARED_KEYS)).next_power_of_two();
        let bytes = capacity * ShortlistSpace::KEY_BYTES as usize;
        let (shared, spilled) = if capacity <= SHARED_KEYS { (bytes, 0) } else { (0, bytes) };
        let grid =
            Grid { blocks: blocks as u32, threads: threads as u32, shared_bytes: Workspace::BYTES + shared as u32 };
        Self { grid, keep, capacity, spill: scratch.reserve(blocks * spilled) }
    }

    pub fn space(&self, scratch: Global<u8>) -> ShortlistSpace {
        ShortlistSpace { keep: self.keep as u32, capacity: self.capacity as u32, spill: self.spill.of(scratch) }
    }
}

/// Scratch for the results of slices, on their way to a merge.
#[derive(Clone, Debug)]
pub struct PartialResults {
    ids: Region<u64>,
    values: Region<f32>,
    width: usize,
}

impl PartialResults {
    pub fn new(scratch: &mut ScratchLayout, rows: usize, width: usize) -> Self {
        Self { ids: scratch.reserve(rows * width), values: scratch.reserve(rows * width), width }
    }

    pub fn of(&self, scratch: Global<u8>, negated: bool) -> Results {
        let ids = self.ids.of(scratch);
        let values = self.values.of(scratch);
        Results { ids, values, width: self.width as u32, negated, partial: true }
    }
}
