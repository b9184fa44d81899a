//! Planning a segmented search: its shape, and the choice of its method.

mod features;
mod threads;

use nearwarp_kernels::segmented::{OVERREAD, PENDING, SampleFarthest, Search, SeedInRange};
use nearwarp_simt::emulator::Grid;
use nearwarp_simt::warp;

pub use self::features::FeaturesPlan;
pub use self::threads::{DirectScan, SideSpace, SortSpace, ThreadsPlan};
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

    /// Pairs to plan for, where counting the true ones is not worth a wait. They are too few to matter, or tensor cores would
    /// serve even segments of only k points.
    pub fn uncounted_pairs(&self) -> Option<u64> {
        let all = self.points as u64 * self.queries as u64;
        let is_wide = self.dim >= MIN_TENSOR_DIM && !self.is_radius && self.k * self.dim >= MIN_TENSOR_VALUES;
        (all < MIN_SPATIAL_PAIRS || is_wide).then_some(all)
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
