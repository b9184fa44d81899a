//! Exact search of batches of point clouds: each query looks only within its own segment.

#[cfg(feature = "unstable")]
mod clouds;
mod params;
mod results;

#[cfg(feature = "unstable")]
pub use self::clouds::{segmented_farthest_points, segmented_first_within};
pub use self::params::SegmentedParams;
pub use self::results::{EdgeList, SegmentedNeighbors, SegmentedRanges};
use crate::backend::ops_of;
use crate::base::{Error, MAX_K, Result, at_most};
use crate::data::{ArgumentNames, DeviceSegments, Offset, Real, Segments};
use crate::device::{Device, Work};
use crate::ops::SegmentSearch;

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
    let found =
        with_search(device, points, queries, k, params, |search, work| ops_of(device).segment_top_k(search, work))?;
    Ok(SegmentedNeighbors::new(device, found, queries.shape().0, k))
}

/// The points within `radius` of each query in its segment, exactly, or with a `cap`, at most that many of the nearest.
///
/// The radius is in the metric's units, so for `l2` it is a squared distance, and for `ip` the least product. A point
/// at exactly the radius is included. Otherwise this is as [`segmented_knn`].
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
    let k = cap.unwrap_or(usize::MAX).min(points.shape().0);
    let max_cost = if params.metric.largest_first() { -radius } else { radius };
    let search = |search: &SegmentSearch, work: &mut Work| ops_of(device).segment_within(search, max_cost, work);
    let (found, offsets) = with_search(device, points, queries, k, params, search)?;
    Ok(SegmentedRanges::new(device, found, offsets))
}

/// Checks that the two sides agree, brings them to the device, and calls `run` with the search.
fn with_search<T: Real, I: Offset, R>(
    device: &Device,
    points: &Segments<T, I>,
    queries: &Segments<T, I>,
    k: usize,
    params: &SegmentedParams,
    run: impl FnOnce(&SegmentSearch, &mut Work) -> Result<R>,
) -> Result<R> {
    const POINTS: ArgumentNames = ArgumentNames { rows: "points", offsets: "point offsets" };
    const QUERIES: ArgumentNames = ArgumentNames { rows: "queries", offsets: "query offsets" };
    params.metric.check_is_for_numbers("a segmented search")?;
    points.check_shape()?;
    queries.check_shape()?;
    if params.example_limit.is_none() {
        let segments = points.checked_count(POINTS)?;
        let query_segments = queries.checked_count(QUERIES)?;
        if query_segments != segments {
            let problem = format!("end at position {query_segments}, and the point offsets at position {segments}");
            return Err(Error::invalid(QUERIES.offsets, problem));
        }
    }
    let (_, dim) = points.shape();
    let (_, query_dim) = queries.shape();
    if query_dim != dim {
        return Err(Error::invalid(QUERIES.rows, format!("have dimension {query_dim}, and the points have {dim}")));
    }
    device.blocking(|work| {
        let mut sides = vec![points.on_device(POINTS, work)?];
        if !std::ptr::eq(points, queries) {
            sides.push(queries.on_device(QUERIES, work)?);
        }
        if let Some(limit) = params.example_limit {
            divide_by_example(&mut sides, limit, work)?;
        }
        let search = SegmentSearch {
            points: &sides[0],
            queries: sides.get(1),
            metric: params.metric,
            k,
            method: params.method,
            excludes_self: params.exclude_self,
            scratch_limit: params.scratch_limit,
            assumed_pairs: params.assumed_pairs,
        };
        run(&search, work)
    })
}

/// Puts offsets in the place of the sides' batch vectors.
fn divide_by_example(sides: &mut [DeviceSegments], limit: u64, work: &mut Work) -> Result<()> {
    let batches = sides.iter().map(DeviceSegments::batch).collect::<Result<Vec<_>>>()?;
    let offsets = ops_of(work.device).divide_by_example(&batches, limit, work)?;
    for (side, offsets) in sides.iter_mut().zip(offsets) {
        side.offsets = offsets.cast();
        side.is_by_example = true;
    }
    Ok(())
}
