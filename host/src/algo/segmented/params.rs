//! The settings of a segmented search.

use crate::base::{Metric, SegmentedMethod};

/// The settings of [`crate::segmented_knn`] and [`crate::segmented_range_search`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct SegmentedParams {
    pub(super) metric: Metric,
    pub(super) method: Option<SegmentedMethod>,
    pub(super) exclude_self: bool,
    pub(super) scratch_limit: Option<usize>,
    pub(super) assumed_pairs: Option<u64>,
    pub(super) example_limit: Option<u64>,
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

    /// Has a GPU plan for this many pairs of a query and a point in one segment, and report no wrong offset or value. On a
    /// [lent](crate::Device::lent) device, a call whose results have a known size then never waits, unless the metric is
    /// `ip`. Wrong offsets give only padding.
    #[cfg(feature = "unstable")]
    pub fn assumed_pairs(mut self, pairs: u64) -> Self {
        self.assumed_pairs = Some(pairs);
        self
    }

    /// Takes each side's offsets for a batch vector: an `i64` for each row, which names its example. The vectors must be
    /// sorted, from 0 up to below `limit`.
    #[cfg(feature = "unstable")]
    pub fn by_example(mut self, limit: u64) -> Self {
        self.example_limit = Some(limit.min(1 << 63));
        self
    }
}
