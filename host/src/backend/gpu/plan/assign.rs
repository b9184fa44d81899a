//! Planning k-means: how the points are cut into pieces, and one piece's assignment.

use nearwarp_kernels::kmeans::{Assign, ChooseLabels, STRANDS_PER_SPAN, strand_cells};
use nearwarp_kernels::score::{Pipeline, TILE_ROWS};
use nearwarp_simt::emulator::Grid;
use nearwarp_simt::matrix::{Cell, TileFormat};

use super::{CrowdPlan, Region, ScratchLayout, covering_grid, tile};
use crate::device::Hardware;
use crate::store::{PointLayout, packed_row_bytes};

/// Where a tile of points is too large for shared memory, this many blocks share it, so that the tiles in use fit in
/// the L2 cache.
const SHARING_SPANS: usize = 2;
const MAX_SPANS: usize = 16;
const MAX_PIECE_ROWS: usize = 1 << 22;

/// The score tile's pipeline for this many points in all.
pub fn assign_pipeline(format: TileFormat, rows: usize, dim: usize, hardware: &Hardware) -> Pipeline {
    tile::pipeline(format, dim, rows, Assign::epilogue_cells(format), false, hardware)
}

/// The fewest spans that a tile of points is cut into. Where int8 needs several, it takes more, since more strands
/// leave fewer points to the second pass, which is slow for such long rows.
fn least_spans(pipeline: &Pipeline) -> usize {
    if pipeline.query_slots == 0 { SHARING_SPANS * strand_cells(pipeline.format) as usize } else { 1 }
}

/// The most scratch that assignment takes for one point: its strands, its moves, and its part in the second pass.
fn scratch_per_point(rows: usize, dim: usize, hardware: &Hardware) -> usize {
    let strand_bytes = [TileFormat::F16, TileFormat::Int8].map(|format| {
        let cells = (STRANDS_PER_SPAN * strand_cells(format)) as usize;
        least_spans(&assign_pipeline(format, rows, dim, hardware)) * cells * size_of::<Cell>()
    });
    strand_bytes[0].max(strand_bytes[1]) + 20 + 28
}

/// `copied_bytes` is the size of a row if it must be copied from the host, and `available` is the free device memory.
pub fn plan_points(rows: usize, dim: usize, copied_bytes: usize, available: usize, hardware: &Hardware) -> PointLayout {
    let row_bytes = copied_bytes + packed_row_bytes(dim) + 8;
    let scratch = hardware.scratch_limit(None).min(available / 8);
    // The last quarter of the memory is left for labels, costs, sums, and the samples that seeding takes.
    let is_resident = rows * (row_bytes + 20) + 2 * scratch <= available / 4 * 3;
    let piece_bytes = scratch_per_point(rows, dim, hardware).max(if is_resident { 0 } else { row_bytes });
    let grains = ((scratch / piece_bytes).min(MAX_PIECE_ROWS) / PointLayout::GRAIN).max(1);
    PointLayout {
        rows,
        piece_rows: grains * PointLayout::GRAIN,
        tile_points: assign_pipeline(TileFormat::F16, rows, dim, hardware).tile_queries() as usize,
        is_resident,
    }
}

#[derive(Clone, Debug)]
pub struct AssignPlan {
    pub spans: usize,
    pub point_tiles: usize,
    pub grid: Grid,
    pub labelling: Grid,
    pub strands: Region<[u32; 4]>,
    pub sources: Region<u32>,
    pub entries: Region<[u32; 2]>,
    pub second_pass: Option<CrowdedPointsPlan>,
    pub scratch: ScratchLayout,
}

#[derive(Clone, Debug)]
pub struct CrowdedPointsPlan {
    pub crowd: CrowdPlan,
    pub thresholds: Region<f32>,
    pub best: Region<u64>,
}

#[derive(Clone, Copy)]
pub struct AssignShape {
    pub dim: usize,
    pub points: usize,
    pub centroids: usize,
    /// Whether each tile of points has its own centroids.
    pub is_batch: bool,
}

impl AssignPlan {
    pub fn new(pipeline: &Pipeline, shape: AssignShape, hardware: &Hardware) -> Self {
        let AssignShape { dim, points, centroids, is_batch } = shape;
        // The number of tiles of centroids that each point is sure to meet.
        let tiles = if is_batch { 1 } else { centroids.div_ceil(TILE_ROWS as usize) };
        let point_tiles = points.div_ceil(pipeline.tile_queries() as usize);
        let cells = strand_cells(pipeline.format);
        let spans =
            (hardware.multiprocessors as usize / point_tiles).clamp(least_spans(pipeline), MAX_SPANS).min(tiles);
        let tasks = point_tiles * spans;
        let mut scratch = ScratchLayout::default();
        let second_pass = (centroids > ChooseLabels::MAX_CONTENDERS as usize).then(|| {
            let pipeline = CrowdPlan::pipeline(pipeline.format, dim, points, hardware);
            CrowdedPointsPlan {
                crowd: CrowdPlan::new(pipeline, points, centroids.min(points), hardware, &mut scratch),
                thresholds: scratch.reserve(points),
                best: scratch.reserve(points),
            }
        });
        Self {
            second_pass,
            spans,
            point_tiles,
            grid: tile::grid(pipeline, tasks, hardware),
            labelling: Grid { shared_bytes: 4 * ChooseLabels::WARP_BYTES, ..covering_grid(points, 128) },
            strands: scratch.reserve(tasks * (pipeline.tile_queries() * STRANDS_PER_SPAN * cells) as usize),
            sources: scratch.reserve(points),
            entries: scratch.reserve(2 * points),
            scratch,
        }
    }
}
