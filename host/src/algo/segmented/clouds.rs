//! The sampling and the grouping of networks on point clouds. Both are for the metric `l2`.

use super::{SegmentedNeighbors, SegmentedParams, with_search};
use crate::backend::ops_of;
use crate::base::{Error, MAX_ROWS, Metric, Result, at_most};
use crate::data::{ArrayView, DeviceArray, Offset, Real, Segments};
use crate::device::Device;
use crate::ops::SegmentSampling;

fn check_params(params: &SegmentedParams) -> Result<()> {
    if params.metric != Metric::L2 || params.exclude_self {
        return Err(Error::invalid("params", "the metric must be `l2`, and `exclude_self` must not be set"));
    }
    Ok(())
}

/// For each query, the first `k` points of its segment whose squared distance is at most `radius`, in their own order.
pub fn segmented_first_within<T: Real, I: Offset>(
    device: &Device,
    points: &Segments<T, I>,
    queries: &Segments<T, I>,
    radius: T,
    k: usize,
    params: &SegmentedParams,
) -> Result<SegmentedNeighbors<T, I>> {
    check_params(params)?;
    at_most("k", k, MAX_ROWS)?;
    let found = with_search(device, points, queries, k, params, |search, work| {
        ops_of(device).segment_first_within(search, radius.into(), work)
    })?;
    Ok(SegmentedNeighbors::new(device, found, queries.shape().0, k))
}

/// Takes `count` samples in all, each the point of its segment that is farthest from the samples before it. Of several
/// such points it is the lowest. Ids count over all the points.
///
/// `sample_offsets` says where each segment's samples start, and where they all end. A sample that no point can give is
/// [`crate::MISSING`]. A segment starts with its first point, unless `draws` has a number for each point. The number of
/// its first point, modulo its size, is then the place of its first sample.
pub fn segmented_farthest_points<T: Real, I: Offset>(
    device: &Device,
    points: &Segments<T, I>,
    (sample_offsets, count): (ArrayView<u64>, usize),
    draws: Option<ArrayView<u64>>,
    params: &SegmentedParams,
) -> Result<DeviceArray<u64>> {
    check_params(params)?;
    let ids = with_search(device, points, points, 1, params, |search, work| {
        if sample_offsets.len() != search.points.segments() + 1 {
            return Err(Error::invalid("sample offsets", "must be as many as the point offsets"));
        }
        if draws.is_some_and(|draws| draws.len() != search.points.count) {
            return Err(Error::invalid("draws", "must be as many as the points"));
        }
        let offsets = sample_offsets.on_device("sample offsets", work)?;
        let draws = draws.map(|draws| draws.on_device("draws", work)).transpose()?;
        ops_of(device).segment_farthest(search, &SegmentSampling { offsets, count, draws }, work)
    })?;
    Ok(DeviceArray::over(device, ids))
}
