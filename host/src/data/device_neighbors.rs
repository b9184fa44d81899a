//! Results on the device.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use nearwarp_kernels::exact::LEFT_TO_SCAN;

use super::array::DeviceArray;
use super::keys::KeyTable;
use super::neighbors::Neighbors;
use crate::base::{Error, MAX_K, Result, at_most, value_out_of_range};
use crate::device::{Buffer, Device, Event, RowSet, Stream, Work};

/// Device buffers that a search writes into: `u64` ids and `f32` distances, row after row.
#[derive(Debug)]
pub struct DeviceNeighbors {
    device: Device,
    pub(crate) ids: Buffer<u64>,
    pub(crate) distances: Buffer<f32>,
    /// For each query, the first column that was refused, or a code for how the query was answered.
    pub(crate) query_status: Buffer<u32>,
    /// The dimension of the last search's queries, if that search wrote `query_status`.
    checked_dim: Option<usize>,
    written: Written,
    k: usize,
    /// The keys of the index that was last searched, which [`Self::to_host`] passes on.
    pub(crate) key_table: Option<KeyTable>,
}

/// The event that follows the last queued call that writes the results, if it may not have run yet.
#[derive(Default)]
struct Written(Option<Arc<dyn Event>>);

impl Written {
    /// The buffer, which any stream will then read only after the writer has run.
    fn gate<T>(&self, buffer: &Buffer<T>) -> Buffer<T> {
        self.0.clone().map_or_else(|| buffer.clone(), |event| buffer.clone().ready_after(event))
    }
}

impl fmt::Debug for Written {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.0.is_some() { "queued" } else { "at once" })
    }
}

impl DeviceNeighbors {
    /// Room for `k` results for each of `rows` queries.
    pub fn new(device: &Device, rows: usize, k: usize) -> Result<Self> {
        at_most("k", k, MAX_K)?;
        let len = rows.saturating_mul(k);
        Ok(Self::over(device, device.allocate(len)?, device.allocate(len)?, device.allocate(rows)?, k))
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
        let ids = Buffer::foreign(ids as u64, rows * k);
        let distances = Buffer::foreign(distances as u64, rows * k);
        Ok(Self::over(device, ids, distances, device.allocate(rows)?, k))
    }

    pub(crate) fn upload(device: &Device, found: &Neighbors) -> Result<Self> {
        let ids = device.upload(found.ids())?;
        let distances = device.upload(found.distances())?;
        let uploaded = Self::over(device, ids, distances, device.allocate(found.rows())?, found.k());
        Ok(Self { key_table: found.key_table.clone(), ..uploaded })
    }

    /// Results in existing buffers, such as parts of the scratch. There is a row for each word of `query_status`.
    pub(crate) fn over(
        device: &Device,
        ids: Buffer<u64>,
        distances: Buffer<f32>,
        query_status: Buffer<u32>,
        k: usize,
    ) -> Self {
        assert!(ids.len().min(distances.len()) >= query_status.len() * k);
        let written = Written::default();
        Self { device: device.clone(), ids, distances, query_status, checked_dim: None, written, k, key_table: None }
    }

    /// Each row's distance of one rank.
    pub(crate) fn distances_at(&self, rank: usize) -> Result<Vec<f32>> {
        assert!(rank < self.k() && self.rows() > 0);
        let column = self.device.allocate::<f32>(self.rows())?;
        let from = RowSet::new(&self.distances.slice(rank..self.distances.len()), self.k());
        self.device.blocking(|work| {
            // SAFETY: each row has a distance of this rank.
            unsafe { work.copy_rows(&from, &RowSet::new(&column, 1), self.rows(), 4) }?;
            work.read(&column)
        })
    }

    /// Some of the rows, in the same memory.
    pub(crate) fn slice(&self, rows: Range<usize>) -> Self {
        let results = rows.start * self.k..rows.end * self.k;
        let ids = self.ids.slice(results.clone());
        Self::over(&self.device, ids, self.distances.slice(results), self.query_status.slice(rows), self.k)
    }

    /// Queues the copying of each row to the row of `to` that `places` gives.
    ///
    /// # Safety
    /// There is a place for each row, and each is a row of `to`.
    pub(crate) unsafe fn scatter(&self, places: &Buffer<u32>, to: &Self, work: &mut Work) -> Result<()> {
        let k = self.k;
        assert!(to.k == k);
        // SAFETY: passed on to the caller.
        unsafe {
            work.copy_rows(&RowSet::new(&self.ids, k), &RowSet::new(&to.ids, k).at(places), self.rows(), 8 * k)?;
            let distances = RowSet::new(&to.distances, k).at(places);
            work.copy_rows(&RowSet::new(&self.distances, k), &distances, self.rows(), 4 * k)
        }
    }

    /// As [`Self::scatter`], for each query's status.
    ///
    /// # Safety
    /// As for [`Self::scatter`].
    pub(crate) unsafe fn scatter_status(&self, places: &Buffer<u32>, to: &Self, work: &mut Work) -> Result<()> {
        let to = RowSet::new(&to.query_status, 1).at(places);
        // SAFETY: passed on to the caller.
        unsafe { work.copy_rows(&RowSet::new(&self.query_status, 1), &to, self.rows(), 4) }
    }

    /// The number of queries.
    pub fn rows(&self) -> usize {
        self.query_status.len()
    }

    /// The number of results for each query.
    pub fn k(&self) -> usize {
        self.k
    }

    /// The ids and the distances, row after row. This library reads them only after the work that writes them. Other
    /// code must wait for that work itself.
    pub fn into_parts(self) -> (DeviceArray<u64>, DeviceArray<f32>) {
        let ids = DeviceArray::over(&self.device, self.written.gate(&self.ids));
        (ids, DeviceArray::over(&self.device, self.written.gate(&self.distances)))
    }

    /// The device address of the ids.
    pub fn ids_ptr(&self) -> *mut u64 {
        self.ids.address() as *mut u64
    }

    /// The device address of the distances.
    pub fn distances_ptr(&self) -> *mut f32 {
        self.distances.address() as *mut f32
    }

    /// Waits for `stream` and for the last search, whichever stream that was queued on. Reports the first query that
    /// the search refused. Such a query has a row of [`crate::MISSING`]; the other rows are good.
    pub fn status(&self, stream: &Stream) -> Result<()> {
        self.device.check_same("stream", stream.device())?;
        self.check_queries(&mut stream.work()?)
    }

    /// Waits as [`status`](Self::status) does, and copies the results to the host, whatever the status is.
    pub fn to_host(&self, stream: &Stream) -> Result<Neighbors> {
        self.device.check_same("stream", stream.device())?;
        let ids = self.written.gate(&self.ids);
        let distances = self.written.gate(&self.distances);
        let results = Self::over(&self.device, ids, distances, self.query_status.clone(), self.k);
        let mut found = Neighbors::missing(self.rows(), self.k, false)?;
        found.download(0, &results, &mut stream.work()?)?;
        found.key_table = self.key_table.clone();
        Ok(found)
    }

    /// What [`Neighbors::keys`] looks ids up in, if the index has keys.
    #[cfg(feature = "unstable")]
    pub fn key_table(&self) -> Option<&KeyTable> {
        self.key_table.as_ref()
    }

    /// Waits as [`status`](Self::status) does, and counts the queries of the last search that tensor cores left to a
    /// scan.
    #[cfg(feature = "unstable")]
    pub fn queries_left_to_scan(&self, stream: &Stream) -> Result<usize> {
        self.device.check_same("stream", stream.device())?;
        let query_status = self.read_status(&mut stream.work()?)?;
        Ok(query_status.into_iter().filter(|status| *status == LEFT_TO_SCAN).count())
    }

    fn read_status(&self, work: &mut Work) -> Result<Vec<u32>> {
        let rows = if self.checked_dim.is_some() { self.rows() } else { 0 };
        work.read(&self.written.gate(&self.query_status.slice(0..rows)))
    }

    /// Waits for the stream, and returns an error for the first query that was refused.
    pub(crate) fn check_queries(&self, work: &mut Work) -> Result<()> {
        let refused = self.read_status(work)?.into_iter().enumerate().find(|(_, status)| *status < LEFT_TO_SCAN);
        match refused.zip(self.checked_dim) {
            Some(((row, column), dim)) => Err(value_out_of_range("queries", row, column as usize, dim)),
            None => Ok(()),
        }
    }

    /// Checks that a call can write here. `checked_dim` is its queries' dimension, if it will write their status.
    pub(crate) fn claim(&mut self, device: &Device, rows: usize, k: usize, checked_dim: Option<usize>) -> Result<()> {
        device.check_same("output", &self.device)?;
        if (self.rows(), self.k) != (rows, k) {
            let problem = format!("is {} x {}, and {rows} x {k} is needed", self.rows(), self.k);
            return Err(Error::invalid("output", problem));
        }
        self.checked_dim = checked_dim;
        self.key_table = None;
        Ok(())
    }

    /// Notes that the work now queued on `stream` writes these results.
    pub(crate) fn written_by(&mut self, stream: &Stream) {
        self.written = Written(stream.last_event());
    }
}
