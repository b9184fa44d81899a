//! What each kind of index supplies, and the work that is the same for all.

use std::fmt::Debug;
use std::io::Write;

use nearwarp_kernels::slots::Slots;

use super::{Change, Roster};
use crate::device::Work;
use crate::file::{Kind, Writer};
use crate::flat::Exact;
use crate::{
    Device, DeviceMatrix, DeviceNeighbors, ExportFormat, Matrix, MatrixView, Metric, Neighbors, Result, SearchParams,
};

/// The state of one kind of index.
pub(crate) trait Engine: Send + Sync {
    fn device(&self) -> &Device;
    fn kind(&self) -> Kind;
    fn metric(&self) -> Metric;
    fn dim(&self) -> usize;
    fn len(&self) -> usize;
    fn memory_size(&self) -> usize;

    fn roster(&self) -> &Roster;
    fn roster_mut(&mut self) -> &mut Roster;

    /// Where its rows are, with their ids.
    fn slots(&self, work: &mut Work) -> Result<Slots>;

    /// The new rows have the index's dimension, and ids that no row keeps.
    fn apply(&mut self, change: Change) -> Result<()>;

    /// Takes the rows of another index, and keeps its own roster.
    fn take_over(&mut self, mut other: Self)
    where
        Self: Sized,
    {
        std::mem::swap(self.roster_mut(), other.roster_mut());
        *self = other;
    }

    /// Gives up spare memory.
    fn compact(&mut self) -> Result<()> {
        Ok(())
    }

    /// The slots hold rows.
    fn rows_in(&self, slots: &[u32]) -> Result<Matrix>;

    fn write(&self, out: &mut Writer) -> Result<()>;

    fn export(&self, format: ExportFormat, out: &mut dyn Write) -> Result<()>;

    /// Refuses settings that cannot hold. `may_wait` tells a blocking search from a queued one.
    fn check_search(&self, _queries: usize, _k: usize, _params: &SearchParams, _may_wait: bool) -> Result<()> {
        Ok(())
    }

    /// The plan for the first batch of a search.
    #[cfg_attr(not(feature = "unstable"), allow(dead_code))]
    fn plan(&self, queries: usize, k: usize, params: &SearchParams) -> Result<Box<dyn Debug>>;

    /// Queues the first batch of a search that was checked, for a k of at least 1. Returns how many queries it took.
    fn queue_batch(
        &self,
        queries: &DeviceMatrix,
        params: &SearchParams,
        output: &DeviceNeighbors,
        work: &mut Work,
    ) -> Result<usize>;

    /// Its rows, if a search for many results ends in a scan of them.
    fn scanned<'a>(&'a self, _params: &'a SearchParams) -> Option<Exact<'a>> {
        None
    }

    /// The results of a blocking search, if its settings hold and there is a way to them that needs no stream.
    fn answer_at_once(&self, _queries: MatrixView, _k: usize, _params: &SearchParams) -> Result<Option<Neighbors>> {
        Ok(None)
    }

    /// `output` has a row for each query.
    fn queue_search(
        &self,
        queries: &DeviceMatrix,
        params: &SearchParams,
        output: &DeviceNeighbors,
        work: &mut Work,
    ) -> Result<()> {
        let (mut first, end) = (0, queries.rows());
        while first < end && output.k() > 0 {
            let (params, run) = params.for_queries_from(first, end).selecting(self, end - first)?;
            let rest = DeviceNeighbors::over(self.device(), output.parts(first..first + run), output.k());
            first += self.queue_batch(&queries.slice(first..first + run), &params, &rest, work)?;
        }
        Ok(())
    }

    fn search_into(
        &self,
        queries: MatrixView,
        k: usize,
        params: &SearchParams,
        output: &mut DeviceNeighbors,
        work: &mut Work,
    ) -> Result<()> {
        self.check_queries(queries, params)?;
        self.check_search(queries.rows(), k, params, false)?;
        let queries = queries.resident("queries", self.device())?;
        output.claim(self.device(), queries.rows(), k, (k > 0).then_some(self.dim()))?;
        self.queue_search(&queries, params, output, work)
    }

    fn check_queries(&self, queries: MatrixView, params: &SearchParams) -> Result<()> {
        queries.check_dim("queries", "the base", self.dim())?;
        params.check_filters(queries.rows())
    }

    /// How many queries a blocking search takes at a time.
    fn piece_rows(&self, k: usize, params: &SearchParams) -> usize {
        let hardware = self.device().hardware();
        let by_memory = hardware.scratch_limit(params.scratch_limit) / (4 * self.dim() + 12 * k);
        by_memory.min(hardware.queries_per_piece(self.len() * self.dim())).max(1)
    }

    /// A blocking search. `report` hears how many queries are done.
    fn search_in_pieces(
        &self,
        queries: MatrixView,
        k: usize,
        params: &SearchParams,
        report: &dyn Fn(usize) -> Result<()>,
    ) -> Result<Neighbors> {
        self.run_pieces(queries, k, params, report)
    }

    /// The same, with the ids that the device gives.
    fn run_pieces(
        &self,
        queries: MatrixView,
        k: usize,
        params: &SearchParams,
        report: &dyn Fn(usize) -> Result<()>,
    ) -> Result<Neighbors> {
        self.check_queries(queries, params)?;
        report(0)?;
        if let Some(found) = self.answer_at_once(queries, k, params)? {
            return report(queries.rows()).map(|()| found);
        }
        self.check_search(queries.rows(), k, params, true)?;
        let device = self.device();
        let mut found = Neighbors::missing(queries.rows(), k, self.metric().largest_first())?;
        for (first, piece) in queries.pieces(self.piece_rows(k, params)) {
            let piece = piece.on_device("queries", device)?;
            let mut output = DeviceNeighbors::new(device, piece.rows(), k)?;
            output.claim(device, piece.rows(), k, (k > 0).then_some(self.dim()))?;
            device.blocking(|work| {
                self.queue_search(&piece, &params.for_queries_from(first, queries.rows()), &output, work)?;
                found.download(first, &output, work)
            })?;
            report(first + piece.rows())?;
        }
        Ok(found)
    }

    /// The same, with the results left on the device.
    fn search_on_device(
        &self,
        queries: MatrixView,
        k: usize,
        params: &SearchParams,
        report: &dyn Fn(usize) -> Result<()>,
    ) -> Result<DeviceNeighbors> {
        let device = self.device();
        self.check_queries(queries, params)?;
        // A search that cannot be queued either ends on the host, or fails there for its true reason.
        if self.check_search(queries.rows(), k, params, false).is_err() {
            return DeviceNeighbors::upload(device, &self.search_in_pieces(queries, k, params, report)?);
        }
        report(0)?;
        let found = DeviceNeighbors::new(device, queries.rows(), k)?;
        for (first, piece) in queries.pieces(self.piece_rows(k, params)) {
            let piece = piece.on_device("queries", device)?;
            let mut output = DeviceNeighbors::over(device, found.parts(first..first + piece.rows()), k);
            output.claim(device, piece.rows(), k, (k > 0).then_some(self.dim()))?;
            device.blocking(|work| {
                self.queue_search(&piece, &params.for_queries_from(first, queries.rows()), &output, work)?;
                output.check_queries(work).map_err(|error| error.in_part_from(first))
            })?;
            report(first + piece.rows())?;
        }
        Ok(found)
    }
}
