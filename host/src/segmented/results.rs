//! What a segmented search leaves on the device.

use std::marker::PhantomData;

use nearwarp_kernels::segmented::{CountResults, Found, ListEdges};
use nearwarp_simt::warp::LANES;

use super::{Offset, Real};
use crate::device::{Buffer, Work};
use crate::plan::covering_grid;
use crate::prefix::counts_to_offsets;
use crate::{Device, DeviceArray, Neighbors, Ranges, Result};

/// k results for each query, as in [`Neighbors`].
#[derive(Clone, Debug)]
pub struct SegmentedNeighbors<T, I> {
    ids: DeviceArray<u64>,
    distances: DeviceArray<T>,
    rows: usize,
    k: usize,
    offset: PhantomData<I>,
}

impl<T: Real, I: Offset> SegmentedNeighbors<T, I> {
    pub(super) fn allocate(device: &Device, rows: usize, k: usize) -> Result<Self> {
        let (ids, distances) = (DeviceArray::allocate(device, rows * k)?, DeviceArray::allocate(device, rows * k)?);
        Ok(Self { ids, distances, rows, k, offset: PhantomData })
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
        let device = &self.ids.device;
        let offsets = device.allocate::<u64>(self.rows + 1)?;
        device.blocking(|work| {
            let found = found(&self.ids, self.k, &offsets, work);
            // SAFETY: each query has a row of k ids and an offset, which then count the ids that are not padding.
            unsafe {
                work.launch(CountResults(found), device.hardware().strided_grid(self.rows))?;
                EdgeList::new(found, counts_to_offsets(&offsets, work)? as usize, work)
            }
        })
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
    pub(super) fn allocate(device: &Device, offsets: DeviceArray<u64>, total: usize) -> Result<Self> {
        let (ids, distances) = (DeviceArray::allocate(device, total)?, DeviceArray::allocate(device, total)?);
        Ok(Self { offsets, ids, distances, offset: PhantomData })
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
        Ok(Ranges { offsets: self.offsets.to_host()?, ids: self.ids.to_host()?, distances: self.distances.to_host()? })
    }

    /// The results as pairs.
    pub fn edges(&self) -> Result<EdgeList<I>> {
        // SAFETY: the offsets are those of the ids.
        self.ids.device.blocking(|work| unsafe {
            EdgeList::new(found(&self.ids, 0, &self.offsets.buffer, work), self.ids.len(), work)
        })
    }
}

fn found(ids: &DeviceArray<u64>, k: usize, offsets: &Buffer, work: &mut Work) -> Found {
    Found {
        ids: work.view(&ids.buffer),
        queries: (offsets.bytes() / 8 - 1) as u32,
        k: k as u32,
        offsets: work.view(offsets),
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
    /// # Safety
    /// The offsets end at `len`, and give no query more pairs than it has ids.
    unsafe fn new(found: Found, len: usize, work: &mut Work) -> Result<Self> {
        let edges = Self {
            queries: DeviceArray::allocate(work.device, len)?,
            points: DeviceArray::allocate(work.device, len)?,
        };
        let (queries, points) = (work.view(&edges.queries.buffer), work.view(&edges.points.buffer));
        let listing = ListEdges { found, queries, points, is_wide: size_of::<I>() == 8 };
        // SAFETY: each query has a warp, and the caller vouches for the rest.
        unsafe { work.launch(listing, covering_grid(found.queries as usize * LANES as usize, 256)) }.map(|()| edges)
    }
}
