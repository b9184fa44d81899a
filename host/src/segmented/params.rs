//! The settings of a segmented search.

use crate::Metric;

/// How segments are searched. All give the same bits.
///
/// The text forms are `direct`, `tiled`, `tensor` and `spatial`. DGL's `bruteforce` and `bruteforce-sharemem` are read as
/// the first two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum SegmentedMethod {
    /// Every pair, from global memory. It serves any shape.
    Direct,
    /// Every pair, through shared memory.
    Tiled,
    /// Tensor cores rule most points out. It suits many dimensions, and takes no f64, no radius and no k above 48.
    Tensor,
    /// Sorted leaves with bounding boxes. It suits large clouds, and needs `l2` and at most 4 dimensions.
    Spatial,
}

impl SegmentedMethod {
    pub(crate) const ALL: [Self; 4] = [Self::Direct, Self::Tiled, Self::Tensor, Self::Spatial];
}

/// The settings of [`crate::segmented_knn`] and [`crate::segmented_range_search`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct SegmentedParams {
    pub(super) metric: Metric,
    pub(super) method: Option<SegmentedMethod>,
    pub(super) exclude_self: bool,
    pub(super) scratch_limit: Option<usize>,
}

impl SegmentedParams {
    /// Everything else automatic.
    pub fn new(metric: Metric) -> Self {
        Self { metric, ..Self::default() }
    }

    /// How segments are searched; by default, as suits their shape.
    pub fn method(mut self, method: SegmentedMethod) -> Self {
        self.method = Some(method);
        self
    }

    /// Keeps query `i` from finding point `i`. Other points at the same place are still found.
    pub fn exclude_self(mut self, exclude: bool) -> Self {
        self.exclude_self = exclude;
        self
    }

    /// Caps the scratch for the queries' candidates, in bytes; 1 GiB by default. Copies of the rows come on top.
    pub fn scratch_limit(mut self, bytes: usize) -> Self {
        self.scratch_limit = Some(bytes);
        self
    }
}
