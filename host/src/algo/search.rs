//! Driving a search of any index: checking it, and cutting it into pieces.

use super::filtering::resolve_filters;
use super::grouped::{mean_scored_rows, queue_grouped};
use crate::backend::ops_of;
use crate::base::Result;
use crate::data::{DeviceMatrix, DeviceNeighbors, MatrixView, Neighbors};
use crate::device::Work;
use crate::ops::{ListedRows, Request};
use crate::store::{QueryFilters, RowView, SearchGraph};

/// Rows that can be searched.
pub trait Searchable: Send + Sync {
    fn rows(&self) -> RowView<'_>;

    /// Refuses a request whose settings cannot hold. `may_wait` is set for a blocking search, and not for a queued one.
    fn check(&self, _request: &Request, _may_wait: bool) -> Result<()> {
        Ok(())
    }

    /// About how many rows a query is scored against.
    fn scored_rows(&self, _request: &Request) -> usize {
        self.rows().len
    }

    /// What scores rows that are found by their ids, if they can be.
    fn listed_rows(&self, _request: &Request) -> Option<ListedRows<'_>> {
        None
    }

    /// Queues the search of as many of the first queries as one plan takes, and returns how many that is. The request
    /// was checked, its filters are resolved, and its k is at least 1.
    fn queue_batch(
        &self,
        request: &Request,
        queries: &DeviceMatrix,
        output: &DeviceNeighbors,
        work: &mut Work,
    ) -> Result<usize>;
}

/// Hears how many queries of a blocking search are done, and may cancel it.
pub type OnProgress<'a> = &'a dyn Fn(usize) -> Result<()>;

/// Refuses queries that do not suit the rows or the filters.
pub fn check_queries(rows: RowView, request: &Request, queries: MatrixView) -> Result<()> {
    queries.check_dim("queries", "the base", rows.dim)?;
    rows.metric.check_element("queries", queries.element_type())?;
    request.settings.query_filters.iter().try_for_each(|filters| filters.check_len("filters", queries.rows()))
}

/// Queues a whole search that has been checked. `output` has a row for each query.
pub fn queue_search(
    index: &dyn Searchable,
    request: &Request,
    queries: &DeviceMatrix,
    output: &DeviceNeighbors,
    work: &mut Work,
) -> Result<()> {
    let is_anonymous = request.own_row.is_none() && request.steps.is_none() && request.settings.start_nodes.is_none();
    match &request.settings.query_filters {
        Some(filters) if is_anonymous && request.k > 0 => queue_grouped(index, request, filters, queries, output, work),
        _ => queue_in_order(index, request, queries, output, work),
    }
}

/// Queues the queries as they come, with a batch for each run of them that share a filter.
pub(super) fn queue_in_order(
    index: &dyn Searchable,
    request: &Request,
    queries: &DeviceMatrix,
    output: &DeviceNeighbors,
    work: &mut Work,
) -> Result<()> {
    let mut first = 0;
    while first < request.queries && request.k > 0 {
        let part = resolve_filters(index.rows(), &request.part(first..request.queries))?;
        let range = first..first + part.queries;
        first += index.queue_batch(&part, &queries.slice(range.clone()), &output.slice(range), work)?;
    }
    Ok(())
}

/// Checks and queues a search of queries that are on the device, into the caller's buffers.
pub fn search_into(
    index: &dyn Searchable,
    request: &Request,
    queries: MatrixView,
    output: &mut DeviceNeighbors,
    work: &mut Work,
) -> Result<()> {
    let rows = index.rows();
    check_queries(rows, request, queries)?;
    index.check(request, false)?;
    let queries = queries.resident("queries", rows.device)?;
    claim_output(rows, request, output)?;
    // Grouping queries allocates and may wait, which such a call promises not to do for filters of ids.
    let names_labels = request.settings.query_filters.as_ref().is_some_and(QueryFilters::names_labels);
    let queue = if names_labels { queue_search } else { queue_in_order };
    queue(index, request, &queries, output, work)
}

fn claim_output(rows: RowView, request: &Request, output: &mut DeviceNeighbors) -> Result<()> {
    // With a k of 0 nothing runs, so no status is written.
    output.claim(rows.device, request.queries, request.k, (request.k > 0).then_some(rows.dim))
}

/// How many queries a blocking search takes at a time, so that they fit in memory and progress is reported often.
/// Each piece reads the index again, so pieces are as large as those two aims allow.
pub fn queries_per_piece<I: Searchable + ?Sized>(index: &I, request: &Request) -> usize {
    let rows = index.rows();
    let by_memory = request.scratch_limit(rows.device) / (4 * rows.dim + 12 * request.k);
    let by_work = |scored_rows| rows.device.hardware().queries_per_piece(scored_rows * rows.dim);
    let mut most = by_work(index.scored_rows(request));
    // Queries of one small label share its rows only within a piece, and they take little time.
    if request.queries > most {
        most = by_work(mean_scored_rows(index, request));
    }
    by_memory.min(most).max(1)
}

/// A blocking search whose results come to the host.
pub fn search_to_host(
    index: &dyn Searchable,
    request: &Request,
    queries: MatrixView,
    on_progress: OnProgress,
) -> Result<Neighbors> {
    let rows = index.rows();
    check_queries(rows, request, queries)?;
    on_progress(0)?;
    index.check(request, true)?;
    let mut found = Neighbors::missing(queries.rows(), request.k, rows.metric.largest_first())?;
    for (first, piece) in queries.pieces(queries_per_piece(index, request)) {
        let range = first..first + piece.rows();
        let part = request.part(range.clone());
        let piece = piece.on_device("queries", rows.device)?;
        let mut output = DeviceNeighbors::new(rows.device, part.queries, part.k)?;
        claim_output(rows, &part, &mut output)?;
        rows.device.blocking(|work| {
            queue_search(index, &part, &piece, &output, work)?;
            found.download(first, &output, work)
        })?;
        on_progress(range.end)?;
    }
    Ok(found)
}

/// A blocking search whose results stay on the device. The request must be one that could be queued.
pub fn search_to_device(
    index: &dyn Searchable,
    request: &Request,
    queries: MatrixView,
    on_progress: OnProgress,
) -> Result<DeviceNeighbors> {
    let rows = index.rows();
    check_queries(rows, request, queries)?;
    index.check(request, false)?;
    on_progress(0)?;
    let found = DeviceNeighbors::new(rows.device, queries.rows(), request.k)?;
    for (first, piece) in queries.pieces(queries_per_piece(index, request)) {
        let range = first..first + piece.rows();
        let part = request.part(range.clone());
        let piece = piece.on_device("queries", rows.device)?;
        let mut output = found.slice(range.clone());
        claim_output(rows, &part, &mut output)?;
        rows.device.blocking(|work| {
            queue_search(index, &part, &piece, &output, work)?;
            output.check_queries(work).map_err(|error| error.in_part_from(first))
        })?;
        on_progress(range.end)?;
    }
    Ok(found)
}

impl Searchable for SearchGraph {
    fn rows(&self) -> RowView<'_> {
        self.view()
    }

    fn queue_batch(
        &self,
        request: &Request,
        queries: &DeviceMatrix,
        output: &DeviceNeighbors,
        work: &mut Work,
    ) -> Result<usize> {
        ops_of(work.device).walk_graph(self, request, queries, output, work)
    }
}
