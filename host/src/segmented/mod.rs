//! Exact search of batches of point clouds: each query looks only within its own segment.

mod call;
mod features;
mod params;
mod results;
mod segments;
mod threads;

use nearwarp_kernels::segmented::Goal;

use self::call::Call;
pub use self::params::{SegmentedMethod, SegmentedParams};
pub use self::results::{EdgeList, SegmentedNeighbors, SegmentedRanges};
pub use self::segments::{Offset, Real, Segments};
use crate::limits::{MAX_K, at_most};
use crate::prefix::counts_to_offsets;
use crate::{Device, DeviceArray, Error, Result};

/// The `k` nearest points to each query within its segment, exactly. Ids count over all the points.
///
/// Both sides have the same number of segments. To search a set for itself, pass the same reference twice, which
/// spares preparing it twice. The call waits for the results, and leaves them on the device.
///
/// ```
/// use nearwarp::{Device, Matrix, Metric, SegmentedParams, Segments, segmented_knn};
///
/// let points = Matrix::new(vec![0.0f32, 1.0, 5.0, 0.5, 9.0], 1)?;
/// let clouds = Segments::new(&points, &[0, 3, 5]);
/// let params = SegmentedParams::new(Metric::L2).exclude_self(true);
/// let found = segmented_knn(&Device::auto()?, &clouds, &clouds, 1, &params)?;
/// assert_eq!(found.to_host()?.ids(), [1, 0, 1, 4, 3]);
/// # Ok::<(), nearwarp::Error>(())
/// ```
pub fn segmented_knn<T: Real, I: Offset>(
    device: &Device,
    points: &Segments<T, I>,
    queries: &Segments<T, I>,
    k: usize,
    params: &SegmentedParams,
) -> Result<SegmentedNeighbors<T, I>> {
    at_most("k", k, MAX_K)?;
    device.blocking(|work| {
        let call = Call::new(points, queries, (k, false), params, work)?;
        let found = SegmentedNeighbors::allocate(device, queries.shape().0, k)?;
        let (ids, values) = (work.view(&found.ids().buffer), work.view(&found.distances().buffer));
        // SAFETY: the results have a row of k for each query.
        unsafe { call.queue(Goal { ids, values, ..call.goal(f64::INFINITY) }, None, work) }?;
        call.verdict(work).map(|()| found)
    })
}

/// The points within `radius` of each query in its segment, exactly, or with a `cap`, at most that many of the nearest.
///
/// The radius is in the metric's units, so for `l2` it is a squared distance, and for `ip` the least product. A point at
/// exactly the radius is included. Otherwise this is as [`segmented_knn`].
pub fn segmented_range_search<T: Real, I: Offset>(
    device: &Device,
    points: &Segments<T, I>,
    queries: &Segments<T, I>,
    radius: T,
    cap: Option<usize>,
    params: &SegmentedParams,
) -> Result<SegmentedRanges<T, I>> {
    let radius: f64 = radius.into();
    if radius.is_nan() {
        return Err(Error::invalid("radius", "is NaN"));
    }
    device.blocking(|work| {
        let call = Call::new(points, queries, (cap.unwrap_or(usize::MAX).min(points.shape().0), true), params, work)?;
        let offsets = DeviceArray::<u64>::allocate(device, queries.shape().0 + 1)?;
        work.fill(&offsets.buffer, 0)?;
        let goal = call.goal(if params.metric.largest_first() { -radius } else { radius });
        let goal = Goal { offsets: work.view(&offsets.buffer), ..goal };
        // SAFETY: each query has an offset.
        unsafe { call.queue(Goal { counts: true, ..goal }, None, work) }?;
        call.verdict(work)?;
        let total = counts_to_offsets(&offsets.buffer, work)? as usize;
        let (found, heaps) = (SegmentedRanges::allocate(device, offsets, total)?, device.allocate::<[T; 2]>(total)?);
        let (ids, values) = (work.view(&found.ids().buffer), work.view(&found.distances().buffer));
        // SAFETY: the results and the heaps have room for what the offsets count.
        unsafe { call.queue(Goal { ids, values, ..goal }, Some(&heaps), work) }.map(|()| found)
    })
}
