//! Planning k-means: how the points are cut into pieces, and one piece's assignment.

use nearwarp_kernels::kmeans::{Assign, STRANDS_PER_SPAN};
use nearwarp_kernels::score::Pipeline;
use nearwarp_simt::emulator::Grid;
use nearwarp_simt::matrix::STEP_DIMS;

use super::{Hardware, Region, ScratchLayout, tile};

/// Where a tile of points is too large for shared memory, this many blocks share it, so that the tiles in use fit in
/// the L2 cache.
const SHARING_SPANS: usize = 4;
const MOST_SPANS: usize = 16;
/// Strands and moves.
const SCRATCH_PER_POINT: usize = 16 * SHARING_SPANS * STRANDS_PER_SPAN as usize + 20;
const MOST_PIECE_ROWS: usize = 1 << 22;

#[derive(Clone, Copy, Debug)]
pub struct PointsPlan {
    pub pipeline: Pipeline,
    pub piece_rows: usize,
    /// Whether every piece stays on the device. Otherwise each pass copies and packs them again.
    pub resident: bool,
}

impl PointsPlan {
    /// Whole tiles of points, whatever the pipeline.
    pub const GRAIN: usize = 384;

    /// `copied_bytes` is what a row takes if it must be copied from the host, and `available` the free memory.
    pub fn new(rows: usize, dim: usize, copied_bytes: usize, available: usize, hardware: &Hardware) -> Self {
        let steps = dim.div_ceil(STEP_DIMS as usize);
        let row_bytes = copied_bytes + 32 * steps + 8;
        let scratch = hardware.scratch_limit(None).min(available / 8);
        // The rest is for labels, costs, sums, and the samples that seeding takes.
        let resident = rows * (row_bytes + 20) + 2 * scratch <= available / 4 * 3;
        let piece_bytes = if resident { SCRATCH_PER_POINT } else { SCRATCH_PER_POINT.max(row_bytes) };
        Self {
            pipeline: tile::pipeline(steps as u32, rows, Assign::ENDING_CELLS, false, hardware),
            piece_rows: ((scratch / piece_bytes).min(MOST_PIECE_ROWS) / Self::GRAIN).max(1) * Self::GRAIN,
            resident,
        }
    }
}

#[derive(Clone, Debug)]
pub struct AssignPlan {
    pub spans: usize,
    pub point_tiles: usize,
    pub grid: Grid,
    pub strands: Region<[u32; 4]>,
    pub sources: Region<u32>,
    pub entries: Region<[u32; 2]>,
    pub scratch: ScratchLayout,
}

impl AssignPlan {
    /// `tiles` is the number of tiles of centroids that each point is sure to meet.
    pub fn new(pipeline: &Pipeline, points: usize, tiles: usize, hardware: &Hardware) -> Self {
        let point_tiles = points.div_ceil(pipeline.tile_queries() as usize);
        let least = if pipeline.query_slots == 0 { SHARING_SPANS } else { 1 };
        let spans = (hardware.multiprocessors as usize / point_tiles).clamp(least, MOST_SPANS).min(tiles);
        let (tasks, mut scratch) = (point_tiles * spans, ScratchLayout::default());
        Self {
            spans,
            point_tiles,
            grid: tile::grid(pipeline, tasks, hardware),
            strands: scratch.reserve(tasks * (pipeline.tile_queries() * STRANDS_PER_SPAN) as usize),
            sources: scratch.reserve(points),
            entries: scratch.reserve(2 * points),
            scratch,
        }
    }
}
