//! Plans: pure functions from a problem's shape and the hardware to kernels, grids and scratch.

mod assign;
mod code_tile;
mod crowd;
mod exact;
mod list_score_tile;
mod listed;
mod lists;
mod probes;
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

use nearwarp_simt::emulator::Grid;

pub use self::assign::{AssignPlan, AssignShape, CrowdedPointsPlan, assign_pipeline, plan_points};
pub use self::code_tile::CodeTilePlan;
pub use self::crowd::CrowdPlan;
pub use self::exact::{ExactPlan, ExactShape, FirstPassPlan};
pub use self::list_score_tile::ScoreTilePlan;
pub use self::listed::{ListedLaunch, ListedPlan, ListedShape};
pub use self::lists::{ListTile, ListsFirstPassPlan, ListsPlan, ListsShape, Payload};
pub use self::probes::{ProbePlan, ProbeShape};
pub use self::ranking::{CandidatesPlan, RankingPlan};
pub use self::scratch::{Region, ScratchLayout};
pub use self::segmented::{DirectScan, FeaturesPlan, SegmentedPlan, SegmentedShape, SideSpace, SortSpace, ThreadsPlan};
pub use self::select::{SelectPlan, SelectShape};
pub use self::shortlist::ShortlistPlan;
pub use self::walk::WalkPlan;
pub use self::walk_space::{Entry, EntryPlan, WalkSpace};
pub use tile::grid as tile_grid;

/// The smallest grid that has a warp for each of `items`, in blocks of four warps.
pub fn warp_grid(items: usize) -> Grid {
    covering_grid(items * nearwarp_simt::warp::LANES as usize, 128)
}

/// The smallest grid of blocks of this size that has at least `threads` threads.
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
