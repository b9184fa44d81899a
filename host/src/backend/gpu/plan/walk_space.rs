//! Where a planned walk starts, and the scratch that it takes.

use nearwarp_kernels::exact::Sweep;
use nearwarp_kernels::graph::BestLandmarks;
use nearwarp_kernels::score::{Pipeline, TILE_ROWS};
use nearwarp_simt::matrix::{Cell, TileFormat};

use super::shortlist::PartialResults;
use super::{Region, ScratchLayout, WalkPlan, tile};
use crate::backend::walk_shape::WalkShape;
use crate::base::SearchAlgo;
use crate::device::Hardware;

/// Where walks start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Entry {
    /// At nodes that the caller gives, this many for each query.
    Given(usize),
    /// At the best landmarks, which the walk's own block finds.
    Landmarks,
    /// At the best landmarks, which a launch of the score tile finds beforehand.
    Scored(EntryPlan),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EntryPlan {
    pub pipeline: Pipeline,
    pub sweep: Sweep,
}

impl EntryPlan {
    pub(super) fn new(shape: &WalkShape, batch: usize, hardware: &Hardware) -> Self {
        let pipeline = tile::pipeline(TileFormat::F16, shape.dim, batch, 0, false, hardware);
        let query_tiles = batch.div_ceil(pipeline.tile_queries() as usize);
        let tiles = shape.landmarks.div_ceil(TILE_ROWS as usize);
        Self { pipeline, sweep: tile::sweep(&pipeline, query_tiles, 0..tiles, hardware).sweep }
    }

    pub fn starts(&self) -> usize {
        (self.sweep.spans * BestLandmarks::PER_SPAN) as usize
    }

    /// The number of queries, rounded up to whole tiles.
    pub fn padded(&self, queries: usize) -> usize {
        queries.next_multiple_of(self.pipeline.tile_queries() as usize)
    }
}

/// The scratch of one piece.
pub struct WalkSpace {
    pub exact_queries: Region<[f32; 4]>,
    pub query_tiles: Region<Cell>,
    pub start_nodes: Region<u32>,
    pub visited: Region<u32>,
    pub beams: Region<u64>,
    /// What a query's blocks share: the log of costs, or the set of claimed nodes. It must start as all ones.
    pub shared_words: Region<u32>,
    pub shared_len: usize,
    /// What each racing block found.
    pub handed_over: PartialResults,
    pub scratch: ScratchLayout,
}

impl WalkSpace {
    pub fn new(plan: &WalkPlan, queries: usize, dim: usize) -> Self {
        let mut scratch = ScratchLayout::default();
        let blocks = queries * plan.blocks_per_query;
        let (scored, starts) =
            if let Entry::Scored(entry) = plan.entry { (entry.padded(queries), entry.starts()) } else { (0, 0) };
        let shared_len =
            queries * plan.claim_bits.map_or(plan.logged_rounds * plan.beam.capacity as usize, |bits| 1 << bits);
        Self {
            exact_queries: scratch.reserve(blocks * dim.next_multiple_of(16) / 4),
            query_tiles: scratch.reserve(scored * dim.next_multiple_of(16) / 8),
            start_nodes: scratch.reserve(scored * starts),
            visited: scratch.reserve(if plan.visited.is_small { 0 } else { blocks << plan.visited.bits }),
            beams: scratch.reserve(if plan.algo == SearchAlgo::MultiKernel {
                queries * plan.beam.words() as usize
            } else {
                0
            }),
            shared_words: scratch.reserve(shared_len),
            shared_len,
            handed_over: PartialResults::new(
                &mut scratch,
                if plan.claim_bits.is_some() { blocks } else { 0 },
                plan.refined,
            ),
            scratch,
        }
    }
}
