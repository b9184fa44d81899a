//! Planning the methods of a segmented search that evaluate prepared rows.

use nearwarp_kernels::segmented::{FANOUT, Heaps, LEAF_POINTS, OVERREAD, WarpList, WarpScan};
use nearwarp_simt::emulator::Grid;
use nearwarp_simt::warp;

use super::{LANES, SegmentedShape, THREADS};
use crate::backend::gpu::Sorter;
use crate::backend::gpu::plan::{Region, ScratchLayout, covering_grid};
use crate::base::{Metric, SegmentedMethod};
use crate::device::Hardware;

/// A threshold scan pays in segments of this many points. In shorter ones, most points would reach the heap anyway.
const MIN_THRESHOLD_POINTS: usize = 64;
/// A warp for each query pays while threads for them would leave a multiprocessor with fewer than this many. With more
/// queries, it pays for segments of this many points, and from this k on.
const MAX_THIN_QUERIES: usize = 256;
const MIN_WARP_POINTS: usize = 512;
const MIN_WARP_K: usize = 8;
/// Larger heaps go to global memory, where they do not crowd warps out.
const MAX_HEAP_BYTES: usize = 72 << 10;
const TILE_BYTES: usize = 8 << 10;
const MIN_TILE_POINTS: usize = 32;

/// The kernels of the direct method. All but the first are for up to four dimensions under `l2`, and the last two for f32.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DirectScan {
    General,
    Flat,
    Thresholded,
    Warps,
}

impl DirectScan {
    fn choose(shape: &SegmentedShape, hardware: &Hardware) -> Self {
        if shape.quads() > 1 || shape.metric != Metric::L2 {
            return Self::General;
        }
        if shape.value_bytes != 4 || shape.mean_points() < MIN_THRESHOLD_POINTS {
            return Self::Flat;
        }
        let is_thin = shape.queries <= MAX_THIN_QUERIES * hardware.multiprocessors as usize;
        let is_long = shape.mean_points() >= MIN_WARP_POINTS && shape.k >= MIN_WARP_K;
        let fits_warps = !shape.is_radius && shape.k <= WarpScan::MAX_K as usize;
        if fits_warps && (is_thin || is_long) { Self::Warps } else { Self::Thresholded }
    }
}

/// The plan of a method that evaluates prepared rows.
#[derive(Clone, Debug)]
pub struct ThreadsPlan {
    pub grid: Grid,
    /// Present for the direct method.
    pub direct: Option<DirectScan>,
    pub heap_len: usize,
    pub spill: Region<u8>,
    /// Where the tile starts in shared memory, and its points.
    pub tile: (usize, usize),
    pub points: SideSpace,
    /// Absent if the prepared points serve as the queries.
    pub queries: Option<SideSpace>,
    /// The level of the tree's root, and the slots of its boxes.
    pub tree: (u32, usize),
    pub corners: Region<u8>,
    pub lowest: Region<u32>,
    pub bounds: Region<u64>,
    pub homes: Region<u32>,
    pub scratch: ScratchLayout,
}

#[derive(Clone, Debug)]
pub struct SideSpace {
    pub inverse_norms: Region<f64>,
    pub prepared: Region<u8>,
    pub sort: Option<SortSpace>,
}

#[derive(Clone, Debug)]
pub struct SortSpace {
    /// Seven arrays of a word for each row: the keys' high halves, their low halves, the high halves sorted by the low
    /// ones, and the keys and the order of each of the sorter's two halves.
    pub words: [Region<u32>; 7],
    pub counts: Region<u32>,
    pub sorted: Region<u8>,
}

impl ThreadsPlan {
    pub fn new(shape: &SegmentedShape, method: SegmentedMethod, hardware: &Hardware) -> Self {
        let row_bytes = shape.row_bytes();
        let is_spatial = method == SegmentedMethod::Spatial;
        let direct = (method == SegmentedMethod::Direct).then(|| DirectScan::choose(shape, hardware));
        let uses_warps = direct == Some(DirectScan::Warps);
        let overread = if uses_warps { WarpScan::STEP } else { OVERREAD };
        let mut scratch = ScratchLayout::default();
        let mut side = |rows: usize| {
            let bytes = (rows + overread as usize).next_multiple_of(LANES) * row_bytes;
            let inverse_norms = scratch.reserve(if shape.metric == Metric::Cosine { rows } else { 0 });
            let prepared = scratch.reserve(bytes);
            let sort = is_spatial.then(|| SortSpace {
                words: [(); _].map(|()| scratch.reserve(rows)),
                counts: scratch.reserve(Sorter::counts_len(rows)),
                sorted: scratch.reserve(bytes),
            });
            SideSpace { inverse_norms, prepared, sort }
        };
        let points = side(shape.points);
        let queries = (!shape.is_self || shape.quads() > 1).then(|| side(shape.queries));
        let leaves = if is_spatial { shape.points.div_ceil(LEAF_POINTS as usize) } else { 0 };
        let slots = if is_spatial { 2 * leaves.next_power_of_two() } else { 0 };

        let heap_len = if shape.is_radius || uses_warps { 0 } else { shape.k.min(shape.points) };
        let heap_bytes = THREADS / LANES * Heaps::STRIDE as usize * heap_len * 2 * shape.value_bytes;
        let min_tile_bytes = if method == SegmentedMethod::Tiled { (4 + OVERREAD as usize) * row_bytes } else { 0 };
        let room = hardware.shared_bytes as usize - shape.queue_bytes();
        let spills = heap_bytes > MAX_HEAP_BYTES.min(room - min_tile_bytes);
        let tile_offset = shape.queue_bytes() + if spills { 0 } else { heap_bytes };
        let tile_rows = match method {
            SegmentedMethod::Tiled => {
                let wanted = (TILE_BYTES / row_bytes).max(MIN_TILE_POINTS) + OVERREAD as usize;
                wanted.min((hardware.shared_bytes as usize - tile_offset) / row_bytes)
            }
            _ => 0,
        };
        let blocks = shape.queries.div_ceil(THREADS).min(if spills {
            (shape.scratch_limit / heap_bytes).max(1)
        } else {
            usize::MAX
        });
        let grid = if uses_warps {
            let shared_bytes = WarpScan::THREADS / warp::LANES * WarpList::bytes(shape.k as u32);
            Grid { shared_bytes, ..covering_grid(shape.queries * LANES, WarpScan::THREADS) }
        } else {
            let shared_bytes = (tile_offset + tile_rows * row_bytes) as u32;
            Grid { blocks: blocks as u32, threads: THREADS as u32, shared_bytes }
        };
        Self {
            grid,
            direct,
            heap_len,
            spill: scratch.reserve(if spills { blocks * heap_bytes } else { 0 }),
            tile: (tile_offset, tile_rows.saturating_sub(OVERREAD as usize) / 4 * 4),
            tree: (leaves.next_power_of_two().ilog2().div_ceil(FANOUT.ilog2()), slots),
            corners: scratch.reserve(slots * 2 * row_bytes),
            lowest: scratch.reserve(slots),
            bounds: scratch.reserve(if is_spatial { 8 * shape.segments } else { 0 }),
            homes: scratch.reserve(if is_spatial && queries.is_some() { shape.queries } else { 0 }),
            points,
            queries,
            scratch,
        }
    }
}
