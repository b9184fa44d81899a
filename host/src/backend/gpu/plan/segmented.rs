//! Planning a segmented search.

use nearwarp_kernels::score::Pipeline;
use nearwarp_kernels::segmented::{
    FANOUT, Heaps, LEAF_POINTS, OVERREAD, PENDING, RangePass, SampleFarthest, Search, SeedInRange, WarpList, WarpScan,
};
use nearwarp_simt::emulator::Grid;
use nearwarp_simt::matrix::{Cell, TileFormat};
use nearwarp_simt::warp;

use super::{Region, ScratchLayout, covering_grid, largest_fitting, tile};
use crate::backend::gpu::Sorter;
use crate::base::{Error, Metric, Result, SegmentedMethod};
use crate::device::Hardware;

const LANES: usize = warp::LANES as usize;
const THREADS: usize = Search::MAX_THREADS as usize;
const MAX_SPATIAL_DIM: usize = 4;
const MAX_SORTED_ROWS: usize = i32::MAX as usize;
/// Sorting pays once a query has this many points to choose from, and there are this many pairs in all.
const MIN_SPATIAL_POINTS: usize = 2048;
const MIN_SPATIAL_PAIRS: u64 = 1 << 26;
/// With fewer dimensions than this, or fewer values in a segment, evaluating all its points takes less than packing
/// them for tensor cores.
const MIN_TENSOR_DIM: usize = 5;
const MIN_TENSOR_VALUES: usize = 4096;
/// Tiling pays from these sizes on. A block's queries then share most of a tile, and rows are long enough to miss the
/// L1 cache.
const MIN_TILED_POINTS: usize = 128;
const MIN_TILED_BYTES: usize = 32;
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
const CANDIDATES_PER_RESULT: usize = 4;

#[derive(Clone, Copy, Debug)]
pub struct SegmentedShape {
    pub points: usize,
    pub queries: usize,
    pub segments: usize,
    pub dim: usize,
    /// The size of the type that distances are worked out in: 4 or 8 bytes.
    pub value_bytes: usize,
    pub metric: Metric,
    /// The most results for a query. For a search by radius, this is its cap.
    pub k: usize,
    pub is_radius: bool,
    pub excludes_self: bool,
    /// Whether the queries are the points.
    pub is_self: bool,
    pub scratch_limit: usize,
    /// The pairs of a query and a point to plan for, if those are known or assumed.
    pub pairs: Option<u64>,
}

impl SegmentedShape {
    /// The size of a usual segment.
    fn mean_points(&self) -> usize {
        let of_queries = |pairs| (pairs as usize / self.queries.max(1)).min(self.points);
        self.pairs.map_or(self.points / self.segments.max(1), of_queries)
    }

    /// All pairs of a query and a point, if they are so few that counting those in one segment is not worth a wait.
    pub fn pairs_if_few(&self) -> Option<u64> {
        Some(self.points as u64 * self.queries as u64).filter(|pairs| *pairs < MIN_SPATIAL_PAIRS)
    }

    fn direct_scan(&self, hardware: &Hardware) -> DirectScan {
        if self.quads() > 1 || self.metric != Metric::L2 {
            return DirectScan::General;
        }
        if self.value_bytes != 4 || self.mean_points() < MIN_THRESHOLD_POINTS {
            return DirectScan::Flat;
        }
        let is_thin = self.queries <= MAX_THIN_QUERIES * hardware.multiprocessors as usize;
        let is_long = self.mean_points() >= MIN_WARP_POINTS && self.k >= MIN_WARP_K;
        let fits_warps = !self.is_radius && self.k <= WarpScan::MAX_K as usize;
        if let Ok(forced) = std::env::var("X_WARPS") {
            return if forced == "1" && fits_warps { DirectScan::Warps } else { DirectScan::Thresholded };
        }
        if fits_warps && (is_thin || is_long) { DirectScan::Warps } else { DirectScan::Thresholded }
    }

    /// The grid of farthest-point sampling. A segment has a block, with a warp for each leaf if that is not too many.
    pub fn sampling_grid(&self) -> Grid {
        let threads = self.mean_points().next_multiple_of(LANES).clamp(THREADS, SampleFarthest::MAX_THREADS as usize);
        Grid { blocks: self.segments as u32, threads: threads as u32, shared_bytes: SampleFarthest::SHARED_BYTES }
    }

    pub fn quads(&self) -> usize {
        self.dim.div_ceil(4)
    }

    fn row_bytes(&self) -> usize {
        4 * self.quads() * self.value_bytes
    }

    fn queue_bytes(&self) -> usize {
        THREADS * PENDING as usize * 2 * self.value_bytes
    }

    /// Why a method cannot serve this shape.
    fn obstacle(&self, method: SegmentedMethod, hardware: &Hardware) -> Option<String> {
        let needs = |holds: bool, what: String| (!holds).then_some(what);
        match method {
            SegmentedMethod::Direct => None,
            SegmentedMethod::Tiled => {
                let bytes = self.queue_bytes() + (4 + OVERREAD as usize) * self.row_bytes();
                needs(bytes <= hardware.shared_bytes as usize, "shorter rows, to fit in shared memory".into())
            }
            SegmentedMethod::Tensor => needs(
                self.value_bytes == 4
                    && !self.is_radius
                    && self.k + usize::from(self.excludes_self) <= SeedInRange::MAX_K as usize,
                format!(
                    "no f64, no radius, and a k of at most {}, or one less without the query itself",
                    SeedInRange::MAX_K
                ),
            ),
            SegmentedMethod::Spatial => needs(
                self.dim <= MAX_SPATIAL_DIM
                    && self.metric == Metric::L2
                    && self.points.max(self.queries) <= MAX_SORTED_ROWS,
                format!("l2, at most {MAX_SPATIAL_DIM} dimensions, and fewer than 2^31 rows"),
            ),
        }
    }

    pub fn check(&self, method: SegmentedMethod, hardware: &Hardware) -> Result<()> {
        let Some(needs) = self.obstacle(method, hardware) else { return Ok(()) };
        let others = SegmentedMethod::ALL.into_iter().filter(|other| self.obstacle(*other, hardware).is_none());
        let others = Vec::from_iter(others.map(|other| other.to_string())).join(", ");
        Err(Error::invalid("method", format!("{method} needs {needs}; these can serve: {others}")))
    }

    /// Chooses the method. `pairs` counts the pairs to be searched. That waits for the device, so it is called only
    /// where the mean segment is small and a large one could hide among them.
    pub fn choose(&self, pairs: impl FnOnce() -> Result<u64>, hardware: &Hardware) -> Result<SegmentedMethod> {
        let can = |method| self.obstacle(method, hardware).is_none();
        let mean_points = self.mean_points();
        let is_worth_sorting = |pairs: u64| {
            pairs >= MIN_SPATIAL_PAIRS.max((MIN_SPATIAL_POINTS * self.queries.max(self.points / 16)) as u64)
        };
        let with = |points: usize| is_worth_sorting((points * self.queries) as u64);
        let may_hide_large = self.pairs.is_none() && with(self.points);
        Ok(match () {
            () if can(SegmentedMethod::Spatial)
                && (with(mean_points) || may_hide_large && is_worth_sorting(pairs()?)) =>
            {
                SegmentedMethod::Spatial
            }
            () if can(SegmentedMethod::Tensor)
                && self.dim >= MIN_TENSOR_DIM
                && mean_points * self.dim >= MIN_TENSOR_VALUES =>
            {
                SegmentedMethod::Tensor
            }
            () if can(SegmentedMethod::Tiled)
                && mean_points >= MIN_TILED_POINTS
                && self.row_bytes() >= MIN_TILED_BYTES =>
            {
                SegmentedMethod::Tiled
            }
            () => SegmentedMethod::Direct,
        })
    }
}

#[derive(Clone, Debug)]
pub enum SegmentedPlan {
    Threads(Box<ThreadsPlan>),
    Features(FeaturesPlan),
}

impl SegmentedPlan {
    /// The method can serve the shape, which has points, queries, and a k of at least 1.
    pub fn new(shape: &SegmentedShape, method: SegmentedMethod, hardware: &Hardware) -> Self {
        match method {
            SegmentedMethod::Tensor => Self::Features(FeaturesPlan::new(shape, hardware)),
            _ => Self::Threads(Box::new(ThreadsPlan::new(shape, method, hardware))),
        }
    }
}

/// The kernels of the direct method. All but the first are for up to four dimensions under `l2`, and the last two for f32.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DirectScan {
    General,
    Flat,
    Thresholded,
    Warps,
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
        let direct = (method == SegmentedMethod::Direct).then(|| shape.direct_scan(hardware));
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

/// The plan of the method that uses tensor cores.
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
    fn new(shape: &SegmentedShape, hardware: &Hardware) -> Self {
        let steps = TileFormat::F16.steps(shape.dim);
        let capacity = (CANDIDATES_PER_RESULT * shape.k).max(64).next_multiple_of(8);
        let plan = |batch: usize| {
            let pipeline =
                tile::pipeline(TileFormat::F16, shape.dim, batch, RangePass::EPILOGUE_CELLS, false, hardware);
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
