//! Results, on the host and on the device.

use std::ops::Range;

use nearwarp_kernels::exact::LEFT_TO_SCAN;
use nearwarp_kernels::select::{Key, Results};
use nearwarp_simt::Global;
use rayon::prelude::*;

use crate::device::{Buffer, Work};
use crate::limits::{MAX_K, at_most, value_out_of_range};
use crate::{Device, DeviceArray, Error, Result, Stream, parallel};

/// The id that pads a row with fewer than k results. Its distance is the worst there is.
pub const MISSING: u64 = nearwarp_kernels::select::MISSING;

/// k results for each query, best first and ties by ascending id. Only [`crate::segmented_knn`] gives f64 distances.
#[derive(Clone, Debug, PartialEq)]
pub struct Neighbors<T = f32> {
    ids: Vec<u64>,
    distances: Vec<T>,
    rows: usize,
    k: usize,
}

impl<T: Copy> Neighbors<T> {
    pub(crate) fn from_parts(ids: Vec<u64>, distances: Vec<T>, rows: usize, k: usize) -> Self {
        Self { ids, distances, rows, k }
    }

    /// The number of queries.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The number of results for each query.
    pub fn k(&self) -> usize {
        self.k
    }

    /// One query's ids and distances, padding included.
    ///
    /// # Panics
    /// If there is no such row.
    pub fn row(&self, row: usize) -> impl ExactSizeIterator<Item = (u64, T)> + '_ {
        assert!(row < self.rows, "row {row} of {}", self.rows);
        (row * self.k..(row + 1) * self.k).map(|at| (self.ids[at], self.distances[at]))
    }

    /// Every id, row after row.
    pub fn ids(&self) -> &[u64] {
        &self.ids
    }

    /// Every distance, row after row. For [`crate::select_k`] these are the chosen values.
    pub fn distances(&self) -> &[T] {
        &self.distances
    }

    /// Replaces each id that is not padding, such as a row's number with a key of the caller's. The order stays.
    pub fn map_ids(&mut self, id: impl Fn(u64) -> u64 + Sync) {
        parallel::for_each(self.ids.par_iter_mut(), 4096, |own| {
            if *own != MISSING {
                *own = id(*own);
            }
        });
    }

    /// The ids and the distances.
    pub fn into_parts(self) -> (Vec<u64>, Vec<T>) {
        (self.ids, self.distances)
    }
}

impl Neighbors {
    /// Rows of padding.
    pub(crate) fn missing(rows: usize, k: usize, largest_first: bool) -> Result<Self> {
        fn filled<T: Clone>(rows: usize, k: usize, value: T) -> Result<Vec<T>> {
            let mut values = Vec::new();
            let refuse = |_| Error::invalid("k", format!("{rows} rows of {k} results do not fit in host memory"));
            values.try_reserve_exact(rows.saturating_mul(k)).map_err(refuse)?;
            values.resize(rows * k, value);
            Ok(values)
        }
        at_most("k", k, MAX_K)?;
        let worst = if largest_first { f32::NEG_INFINITY } else { f32::INFINITY };
        Ok(Self { ids: filled(rows, k, MISSING)?, distances: filled(rows, k, worst)?, rows, k })
    }

    /// Waits for `source`, and copies it over the rows from `first_row`.
    pub(crate) fn download(&mut self, first_row: usize, source: &DeviceNeighbors, work: &mut Work) -> Result<()> {
        source.check_queries(work).map_err(|error| error.in_part_from(first_row))?;
        let range = first_row * self.k..(first_row + source.rows) * self.k;
        work.download(&source.ids, &mut self.ids[range.clone()])?;
        work.download(&source.distances, &mut self.distances[range])
    }

    /// Keeps the best k of each row's results and those of the same row of `other`, in the contract's order. Neither
    /// needs to be in that order.
    ///
    /// # Panics
    /// If their numbers of rows differ.
    pub(crate) fn merge(&mut self, other: &Self, largest_first: bool) {
        assert_eq!(self.rows, other.rows);
        let key = |(id, value): (u64, f32)| Key::new(if largest_first { -value } else { value }, id).words();
        let rows = self.ids.par_chunks_mut(self.k.max(1)).zip(self.distances.par_chunks_mut(self.k.max(1)));
        parallel::for_each(rows.enumerate(), 64, |(row, (ids, distances))| {
            let mut both = Vec::from_iter(ids.iter().copied().zip(distances.iter().copied()).chain(other.row(row)));
            both.sort_by_key(|result| key(*result));
            for ((id, distance), best) in ids.iter_mut().zip(distances).zip(both) {
                (*id, *distance) = best;
            }
        });
    }

    /// The best `k` of each row of results, in the contract's order. It merges the results of shards that were set
    /// side by side.
    pub(crate) fn best(&self, k: usize, largest_first: bool) -> Result<Self> {
        let mut best = Self::missing(self.rows, k, largest_first)?;
        best.merge(self, largest_first);
        Ok(best)
    }

    /// The best `k` of each of `rows` rows of results that are in no order, such as those of several shards side by side.
    #[cfg(feature = "unstable")]
    pub fn best_of(ids: Vec<u64>, distances: Vec<f32>, rows: usize, k: usize, largest_first: bool) -> Result<Self> {
        if ids.len() != distances.len() || !ids.len().is_multiple_of(rows) {
            return Err(Error::invalid("distances", "must be as many as the ids, and the same number in each row"));
        }
        Self { k: ids.len() / rows.max(1), ids, distances, rows }.best(k, largest_first)
    }

    /// Copies row `from` of `source`, which has the same k, over row `to`.
    pub(crate) fn copy_row(&mut self, to: usize, source: &Self, from: usize) {
        let k = self.k;
        self.ids[to * k..][..k].copy_from_slice(&source.ids[from * k..][..k]);
        self.distances[to * k..][..k].copy_from_slice(&source.distances[from * k..][..k]);
    }
}

/// Device buffers that a search writes into: `u64` ids and `f32` distances, row after row.
#[derive(Debug)]
pub struct DeviceNeighbors {
    device: Device,
    ids: Buffer,
    distances: Buffer,
    /// For each query, the first column that was refused, or how it was answered.
    verdicts: Buffer,
    /// The dimension of the last search's queries, if its status is in `verdicts`.
    checked_dim: Option<usize>,
    rows: usize,
    k: usize,
}

impl DeviceNeighbors {
    /// Room for `k` results for each of `rows` queries.
    pub fn new(device: &Device, rows: usize, k: usize) -> Result<Self> {
        at_most("k", k, MAX_K)?;
        let len = rows.saturating_mul(k);
        Self::assemble(device, device.allocate::<u64>(len)?, device.allocate::<f32>(len)?, rows, k)
    }

    /// Wraps two buffers that something else allocated, with no copy.
    ///
    /// # Safety
    /// They are memory of `device`, with room for `rows * k` elements each. They stay valid, and nothing else touches
    /// them, while work that was given this value is running.
    pub unsafe fn from_raw(device: &Device, ids: *mut u64, distances: *mut f32, rows: usize, k: usize) -> Result<Self> {
        at_most("k", k, MAX_K)?;
        if !ids.is_aligned() || !distances.is_aligned() {
            return Err(Error::invalid("output", "a pointer is not aligned to its element type"));
        }
        let ids = Buffer::foreign(ids as u64, 8 * rows * k, None);
        Self::assemble(device, ids, Buffer::foreign(distances as u64, 4 * rows * k, None), rows, k)
    }

    pub(crate) fn upload(device: &Device, found: &Neighbors) -> Result<Self> {
        Self::assemble(device, device.upload(&found.ids)?, device.upload(&found.distances)?, found.rows, found.k)
    }

    /// Results that live in the memory of others, or in scratch.
    pub(crate) fn over(device: &Device, [ids, distances, verdicts]: [Buffer; 3], k: usize) -> Self {
        let rows = verdicts.bytes() / 4;
        assert!(ids.bytes() >= 8 * rows * k && distances.bytes() >= 4 * rows * k);
        Self { device: device.clone(), ids, distances, verdicts, checked_dim: None, rows, k }
    }

    /// The ids, the distances and the verdicts of some rows.
    pub(crate) fn parts(&self, rows: Range<usize>) -> [Buffer; 3] {
        let results = rows.start * self.k..rows.end * self.k;
        [self.ids.part::<u64>(results.clone()), self.distances.part::<f32>(results), self.verdicts.part::<u32>(rows)]
    }

    fn assemble(device: &Device, ids: Buffer, distances: Buffer, rows: usize, k: usize) -> Result<Self> {
        let verdicts = device.allocate::<u32>(rows)?;
        Ok(Self { device: device.clone(), ids, distances, verdicts, checked_dim: None, rows, k })
    }

    /// The number of queries.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The number of results for each query.
    pub fn k(&self) -> usize {
        self.k
    }

    /// The ids and the distances, row after row. The work that writes them must have run before they are read.
    pub fn into_parts(self) -> (DeviceArray<u64>, DeviceArray<f32>) {
        (DeviceArray::over(&self.device, self.ids), DeviceArray::over(&self.device, self.distances))
    }

    /// The device address of the ids.
    pub fn ids_ptr(&self) -> *mut u64 {
        self.ids.address() as *mut u64
    }

    /// The device address of the distances.
    pub fn distances_ptr(&self) -> *mut f32 {
        self.distances.address() as *mut f32
    }

    /// Waits for `stream`, and reports the first query that the last search refused. Such a query has a row of
    /// [`MISSING`]; the other rows are good.
    pub fn status(&self, stream: &Stream) -> Result<()> {
        self.device.check_same("stream", stream.device())?;
        self.check_queries(&mut stream.work())
    }

    /// Waits for `stream`, and copies the results to the host, whatever the [`status`](Self::status).
    pub fn to_host(&self, stream: &Stream) -> Result<Neighbors> {
        self.device.check_same("stream", stream.device())?;
        let mut found = Neighbors::missing(self.rows, self.k, false)?;
        let mut work = stream.work();
        work.download(&self.ids, &mut found.ids)?;
        work.download(&self.distances, &mut found.distances)?;
        Ok(found)
    }

    /// Waits for `stream`, and counts the queries of the last search that the tensor-core filter gave up on.
    #[cfg(feature = "unstable")]
    pub fn queries_left_to_scan(&self, stream: &Stream) -> Result<usize> {
        self.device.check_same("stream", stream.device())?;
        Ok(self.read_verdicts(&mut stream.work())?.into_iter().filter(|verdict| *verdict == LEFT_TO_SCAN).count())
    }

    fn read_verdicts(&self, work: &mut Work) -> Result<Vec<u32>> {
        let mut verdicts = vec![0; if self.checked_dim.is_some() { self.rows } else { 0 }];
        work.download(&self.verdicts, &mut verdicts).map(|()| verdicts)
    }

    pub(crate) fn check_queries(&self, work: &mut Work) -> Result<()> {
        let refused = self.read_verdicts(work)?.into_iter().enumerate().find(|(_, verdict)| *verdict < LEFT_TO_SCAN);
        match refused.zip(self.checked_dim) {
            Some(((row, column), dim)) => Err(value_out_of_range("queries", row, column as usize, dim)),
            None => Ok(()),
        }
    }

    /// Checks that a call can write here. `checked_dim` is its queries' dimension, if it will leave a status.
    pub(crate) fn claim(&mut self, device: &Device, rows: usize, k: usize, checked_dim: Option<usize>) -> Result<()> {
        device.check_same("output", &self.device)?;
        if (self.rows, self.k) != (rows, k) {
            return Err(Error::invalid("output", format!("is {} x {}, and {rows} x {k} is needed", self.rows, self.k)));
        }
        self.checked_dim = checked_dim;
        Ok(())
    }

    pub(crate) fn results(&self, work: &mut Work, rows: Range<usize>, largest_first: bool) -> Results {
        Results {
            ids: work.view(&self.ids).skip(rows.start * self.k).take(rows.len() * self.k),
            values: work.view(&self.distances).skip(rows.start * self.k).take(rows.len() * self.k),
            width: self.k as u32,
            negated: largest_first,
            partial: false,
        }
    }

    pub(crate) fn verdicts(&self, work: &mut Work, rows: Range<usize>) -> Global<u32> {
        work.view(&self.verdicts).skip(rows.start).take(rows.len())
    }
}
