//! Plans: pure functions from a problem's shape and the hardware to kernels, grids and scratch.

mod assign;
mod exact;
mod lists;
mod ranking;
mod scratch;
mod segmented;
mod select;
mod shortlist;
#[cfg(test)]
mod tests;
mod tile;
mod visited;
mod walk;
mod walk_space;
#[cfg(test)]
mod walk_tests;

pub use assign::{AssignPlan, PointsPlan};
pub use exact::{ExactPlan, ExactShape, FilterPlan};
pub use lists::{ListsFilterPlan, ListsPlan, ListsShape, Payload, ProbePlan, ProbeShape};
use nearwarp_simt::Target;
use nearwarp_simt::emulator::Grid;
use nearwarp_simt::matrix::GROUP_ROWS;
pub use ranking::{CandidatesPlan, RankingPlan};
pub use scratch::{Region, ScratchLayout};
pub use segmented::{FeaturesPlan, SegmentedPlan, SegmentedShape, SideSpace, SortSpace, ThreadsPlan};
pub use select::{SelectPlan, SelectShape};
pub use shortlist::{PartialResults, ShortlistPlan};
pub use tile::grid as tile_grid;
pub use walk::{WalkPlan, WalkShape};
pub use walk_space::{Entry, EntryPlan, WalkSpace};

/// A way to search that the caller chose in place of the plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(not(feature = "unstable"), allow(dead_code))]
pub enum Method {
    Scan,
    Tiles,
}

/// What plans need to know of a device.
#[derive(Clone, Copy, Debug)]
pub struct Hardware {
    pub target: Target,
    pub multiprocessors: u32,
    /// The most shared memory for one block.
    pub shared_bytes: u32,
    pub memory: usize,
    /// The multiplications of a search between two reports of progress.
    pub work_per_piece: usize,
}

impl Hardware {
    /// What consumer cards have.
    pub const PORTABLE_SHARED_BYTES: u32 = 99 << 10;

    /// A twentieth of a second on an H100.
    #[cfg_attr(not(feature = "cuda"), allow(dead_code))]
    pub const GPU_WORK_PER_PIECE: usize = 1 << 44;

    /// How many queries to search between two reports. Too few would leave the tensor cores waiting for memory.
    pub fn queries_per_piece(&self, work_per_query: usize) -> usize {
        (self.work_per_piece / work_per_query.max(1)).max((64 * self.multiprocessors as usize).min(3072))
    }

    /// The user's cap on scratch, or the default: 1 GiB, and less on a small card.
    pub fn scratch_limit(&self, asked: Option<usize>) -> usize {
        asked.unwrap_or((self.memory / 8).min(1 << 30))
    }

    pub fn most_tile_queries(&self) -> usize {
        (self.target.multiplying_groups() * GROUP_ROWS) as usize
    }

    /// A grid for a kernel whose threads stride over `items`.
    pub fn strided_grid(&self, items: usize) -> Grid {
        Grid {
            blocks: items.div_ceil(256).min(32 * self.multiprocessors as usize) as u32,
            threads: 256,
            shared_bytes: 0,
        }
    }
}

/// The least grid with a thread for each of `threads`.
pub fn covering_grid(threads: usize, block: u32) -> Grid {
    Grid { blocks: threads.div_ceil(block as usize) as u32, threads: block, shared_bytes: 0 }
}

/// The plan for the largest batch that fits: all `items`, or else even pieces, down to one item.
fn largest_fitting<P>(items: usize, plan: impl Fn(usize) -> P, fits: impl Fn(&P) -> bool) -> P {
    let mut pieces = 1;
    loop {
        let batch = items.div_ceil(pieces);
        let planned = plan(batch);
        if batch <= 1 || fits(&planned) {
            return planned;
        }
        pieces += pieces.div_ceil(4);
    }
}
