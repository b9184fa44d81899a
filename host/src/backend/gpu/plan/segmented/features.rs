//! Planning the method of a segmented search that uses tensor cores.

use nearwarp_kernels::score::Pipeline;
use nearwarp_kernels::segmented::{RangePass, RankListed, WarpList};
use nearwarp_simt::emulator::Grid;
use nearwarp_simt::matrix::{Cell, GROUP_ROWS, TileFormat};
use nearwarp_simt::warp;

use super::SegmentedShape;
use crate::backend::gpu::plan::{Region, ScratchLayout, largest_fitting, tile};
use crate::device::Hardware;

const CANDIDATES_PER_RESULT: usize = 4;
/// A warp ranks up to this many queries. With more, the last blocks would run alone for too long.
const MAX_RANKING_TURNS: u32 = 13;

#[derive(Clone, Debug)]
pub struct FeaturesPlan {
    /// The most queries in one piece.
    pub batch: usize,
    pub pipeline: Pipeline,
    pub capacity: usize,
    pub query_tiles: Region<Cell>,
    pub exact_queries: Region<[f32; 4]>,
    /// Five arrays of a word for each query: its count, status, counter, threshold and slack.
    pub words: [Region<u32>; 5],
    pub listed: Region<u32>,
    pub scratch: ScratchLayout,
}

impl FeaturesPlan {
    /// The grid that ranks the candidates of some queries, and the queries of each of its blocks.
    pub fn ranking_grid(queries: usize, k: u32, hardware: &Hardware) -> (Grid, u32) {
        let most_warps = (RankListed::MAX_THREADS / warp::LANES).min(hardware.shared_bytes / WarpList::bytes(k));
        let block_queries = (queries as u32).div_ceil(hardware.multiprocessors).min(MAX_RANKING_TURNS * most_warps);
        let warps = most_warps.min(block_queries);
        let blocks = (queries as u32).div_ceil(block_queries);
        (Grid { blocks, threads: warps * warp::LANES, shared_bytes: warps * WarpList::bytes(k) }, block_queries)
    }

    /// A task cannot be split, so with few of them, smaller tiles may leave fewer multiprocessors idle.
    fn tile_queries(batch: usize, hardware: &Hardware) -> usize {
        let largest = (hardware.target.multiplying_groups() * GROUP_ROWS) as usize;
        let smaller = (largest - GROUP_ROWS as usize).max(GROUP_ROWS as usize);
        let duration = |tile: usize| batch.div_ceil(tile * hardware.multiprocessors as usize) * tile;
        let pays = 5 * duration(smaller) <= 4 * duration(largest);
        batch.min(if pays { smaller } else { largest })
    }

    pub(super) fn new(shape: &SegmentedShape, hardware: &Hardware) -> Self {
        let steps = TileFormat::F16.steps(shape.dim);
        let capacity = (CANDIDATES_PER_RESULT * shape.k).max(64).next_multiple_of(8);
        let plan = |batch: usize| {
            let tile_queries = Self::tile_queries(batch, hardware);
            let pipeline =
                tile::pipeline(TileFormat::F16, shape.dim, tile_queries, RangePass::EPILOGUE_CELLS, false, hardware);
            let padded = batch.next_multiple_of(pipeline.tile_queries() as usize);
            let mut scratch = ScratchLayout::default();
            Self {
                batch,
                pipeline,
                capacity,
                query_tiles: scratch.reserve(padded * 2 * steps),
                exact_queries: scratch.reserve(batch * 4 * steps),
                words: [(); _].map(|()| scratch.reserve(padded + 1)),
                listed: scratch.reserve(batch * capacity),
                scratch,
            }
        };
        largest_fitting(shape.queries.min(1 << 24), plan, |plan| plan.scratch.bytes <= shape.scratch_limit)
    }
}
