//! What a segmented search leaves on the device.

use std::marker::PhantomData;

use crate::backend::ops_of;
use crate::base::Result;
use crate::data::{DeviceArray, Neighbors, Offset, Ranges, Real};
use crate::device::{Buffer, Device};
use crate::ops::{ResultRows, SegmentResults};

/// k results for each query, as in [`Neighbors`].
#[derive(Clone, Debug)]
pub struct SegmentedNeighbors<T, I> {
    ids: DeviceArray<u64>,
    distances: DeviceArray<T>,
    rows: usize,
    k: usize,
    is_full: bool,
    offset: PhantomData<I>,
}

impl<T: Real, I: Offset> SegmentedNeighbors<T, I> {
    pub(super) fn new(device: &Device, found: SegmentResults, rows: usize, k: usize) -> Self {
        let ids = DeviceArray::over(device, found.ids);
        let distances = DeviceArray::over(device, found.distances.cast());
        Self { ids, distances, rows, k, is_full: found.is_full, offset: PhantomData }
    }

    /// Every id, row after row, padding included.
    pub fn ids(&self) -> &DeviceArray<u64> {
        &self.ids
    }

    /// Every distance, likewise.
    pub fn distances(&self) -> &DeviceArray<T> {
        &self.distances
    }

    /// A copy on the host.
    pub fn to_host(&self) -> Result<Neighbors<T>> {
        Ok(Neighbors::from_parts(self.ids.to_host()?, self.distances.to_host()?, self.rows, self.k))
    }

    /// The results as pairs, without the padding.
    pub fn edges(&self) -> Result<EdgeList<I>> {
        self.edge_index(false).map(EdgeList::of_halves)
    }

    /// Those pairs in one array: all their queries and then all their points, or with `points_first`, the other way round.
    pub fn edge_index(&self, points_first: bool) -> Result<DeviceArray<I>> {
        let Self { rows: queries, k, .. } = *self;
        let rows = if self.is_full { ResultRows::Full { queries, k } } else { ResultRows::Padded { queries, k } };
        // SAFETY: each query has a row of k ids.
        unsafe { list_edges(&self.ids, rows, points_first) }
    }
}

/// Any number of results for each query, as in [`Ranges`].
#[derive(Clone, Debug)]
pub struct SegmentedRanges<T, I> {
    offsets: DeviceArray<u64>,
    ids: DeviceArray<u64>,
    distances: DeviceArray<T>,
    offset: PhantomData<I>,
}

impl<T: Real, I: Offset> SegmentedRanges<T, I> {
    pub(super) fn new(device: &Device, found: SegmentResults, offsets: Buffer<u64>) -> Self {
        Self {
            offsets: DeviceArray::over(device, offsets),
            ids: DeviceArray::over(device, found.ids),
            distances: DeviceArray::over(device, found.distances.cast()),
            offset: PhantomData,
        }
    }

    /// Where each query's results start, and where they all end.
    pub fn offsets(&self) -> &DeviceArray<u64> {
        &self.offsets
    }

    /// Every id, row after row.
    pub fn ids(&self) -> &DeviceArray<u64> {
        &self.ids
    }

    /// Every distance, likewise.
    pub fn distances(&self) -> &DeviceArray<T> {
        &self.distances
    }

    /// A copy on the host.
    pub fn to_host(&self) -> Result<Ranges<T>> {
        Ok(Ranges {
            offsets: self.offsets.to_host()?,
            ids: self.ids.to_host()?,
            distances: self.distances.to_host()?,
            key_table: None,
        })
    }

    /// The results as pairs.
    pub fn edges(&self) -> Result<EdgeList<I>> {
        self.edge_index(false).map(EdgeList::of_halves)
    }

    /// Those pairs in one array, as [`SegmentedNeighbors::edge_index`] lays them out.
    pub fn edge_index(&self, points_first: bool) -> Result<DeviceArray<I>> {
        // SAFETY: the offsets are those of the ids.
        unsafe { list_edges(&self.ids, ResultRows::Offsets(&self.offsets.buffer), points_first) }
    }
}

/// Pairs of a query and a point that it found, by query and then nearest first. Both count over all segments.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct EdgeList<I> {
    /// Each pair's query.
    pub queries: DeviceArray<I>,
    /// Each pair's point.
    pub points: DeviceArray<I>,
}

impl<I: Offset> EdgeList<I> {
    /// From the queries and then the points of all pairs.
    fn of_halves(both: DeviceArray<I>) -> Self {
        let len = both.len() / 2;
        let [queries, points] =
            [0..len, len..2 * len].map(|half| DeviceArray::over(both.device(), both.buffer.slice(half)));
        Self { queries, points }
    }
}

/// # Safety
/// `rows` describes `ids`.
unsafe fn list_edges<I: Offset>(
    ids: &DeviceArray<u64>,
    rows: ResultRows,
    points_first: bool,
) -> Result<DeviceArray<I>> {
    let device = ids.device();
    // SAFETY: passed on to the caller.
    let edges = unsafe { ops_of(device).list_edges(device, &ids.buffer, rows, size_of::<I>(), points_first) }?;
    Ok(DeviceArray::over(device, edges.cast()))
}
