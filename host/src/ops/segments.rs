//! Search within segments. Values of f32 or f64, and offsets of 32 or 64 bits, pass through here as bytes.

use crate::base::{Metric, Result, SegmentedMethod};
use crate::data::DeviceSegments;
use crate::device::{Buffer, Device, Work};

/// One segmented search. Both sides have the same number of segments, the same dimension and the same types.
pub struct SegmentSearch<'a> {
    pub points: &'a DeviceSegments,
    /// Absent if the points are searched for themselves.
    pub queries: Option<&'a DeviceSegments>,
    pub metric: Metric,
    /// The most results for a query.
    pub k: usize,
    pub method: Option<SegmentedMethod>,
    pub excludes_self: bool,
    pub scratch_limit: Option<usize>,
    /// If present, nothing is read back from a GPU, so wrong offsets and values are not reported. The method is chosen
    /// for this many pairs of a query and a point.
    pub assumed_pairs: Option<u64>,
}

/// What farthest-point sampling takes from each segment.
pub struct SegmentSampling {
    /// Where each segment's samples start, and where they all end.
    pub offsets: Buffer<u64>,
    /// The number of samples. Offsets beyond it count as this.
    pub count: usize,
    /// A number for each point. That of a segment's first point, modulo the segment's size, is the place of its first
    /// sample. If they are absent, the first point is the first sample.
    pub draws: Option<Buffer<u64>>,
}

/// The results of a segmented search.
pub struct SegmentResults {
    pub ids: Buffer<u64>,
    pub distances: Buffer<u8>,
    /// Whether they are known to have no padding.
    pub is_full: bool,
}

/// How results are divided among their queries.
#[derive(Clone, Copy)]
pub enum ResultRows<'a> {
    /// Each of this many queries has a row of `k`, which may end in padding.
    Padded { queries: usize, k: usize },
    /// The same with no padding.
    Full { queries: usize, k: usize },
    /// Where each query's results start, and where they all end.
    Offsets(&'a Buffer<u64>),
}

/// Each method waits for its work, unless the search assumes its pairs and its results have a known size.
pub trait SegmentOps {
    /// The offsets of the points and of any queries, from their batch vectors. Any segment may be empty. A vector that is
    /// not sorted, or that reaches `limit`, gives wrong offsets. This does not wait.
    fn divide_by_example(&self, batches: &[Buffer<u64>], limit: u64, work: &mut Work) -> Result<Vec<Buffer<u64>>>;

    /// A padded row of k results for each query.
    fn segment_top_k(&self, search: &SegmentSearch, work: &mut Work) -> Result<SegmentResults>;

    /// Up to k results for each query, of those that cost at most `max_cost`. Also returns where each query's results
    /// start, and where they all end.
    fn segment_within(
        &self,
        search: &SegmentSearch,
        max_cost: f64,
        work: &mut Work,
    ) -> Result<(SegmentResults, Buffer<u64>)>;

    /// A padded row for each query, with the lowest k points that cost at most `max_cost`. The metric is L2.
    #[cfg_attr(not(feature = "unstable"), allow(dead_code))]
    fn segment_first_within(&self, search: &SegmentSearch, max_cost: f64, work: &mut Work) -> Result<SegmentResults>;

    /// The samples of each segment. Each is the point that is farthest from those before it, or of several, the lowest.
    /// The metric is L2, and there are no queries.
    #[cfg_attr(not(feature = "unstable"), allow(dead_code))]
    fn segment_farthest(
        &self,
        search: &SegmentSearch,
        sampling: &SegmentSampling,
        work: &mut Work,
    ) -> Result<Buffer<u64>>;

    /// Lists the query of every result and then the point of every result, or with `points_first`, the other way round.
    /// They are integers of `index_bytes`.
    ///
    /// # Safety
    /// `rows` describes `ids`.
    unsafe fn list_edges(
        &self,
        device: &Device,
        ids: &Buffer<u64>,
        rows: ResultRows,
        index_bytes: usize,
        points_first: bool,
    ) -> Result<Buffer<u8>>;
}
