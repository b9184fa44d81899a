//! Searching a batch in which queries have filters or labels of their own, in any order.
//!
//! Queries whose filters pass few rows are all served by one operation, which scores each of those rows. Any other filter
//! gets a search of the index for its own queries, which takes far less time for each row but longer to start.

use super::filtering::selection_for;
use super::search::{Searchable, queue_in_order};
use crate::backend::ops_of;
use crate::base::{KeptRows, Result, unless_out_of_memory};
use crate::data::{DeviceMatrix, DeviceNeighbors};
use crate::device::Work;
use crate::ops::{ListedGroup, ListedRows, ListedSearch, Request};
use crate::store::{Catalog, Filter, Listing, QueryFilters};

/// On a GPU one block chooses from all of a query's costs, and takes about 0.1 ms for this many.
const MAX_LISTED_IDS: usize = 1 << 18;
/// A row is evaluated for this many queries in the time that it takes to read.
const QUERIES_PER_READ: usize = 8;
/// A GPU reads rows from the host this many times more slowly than its own.
const BUS_SLOWNESS: usize = 32;

/// With this many filters, finding their lists takes the host about as long as scoring them takes a GPU. So the GPU starts
/// on a third of them meanwhile.
const MIN_OVERLAPPED_GROUPS: usize = 256;

/// As [`super::queue_search`], for a request that has these filters.
pub fn queue_grouped(
    index: &dyn Searchable,
    request: &Request,
    filters: &QueryFilters,
    queries: &DeviceMatrix,
    output: &DeviceNeighbors,
    work: &mut Work,
) -> Result<()> {
    // A piece's queries are in the scratch in a few forms, which together take under half of it.
    let piece_len = (request.scratch_limit(work.device) / (32 * queries.dim() + 1024)).max(1);
    (0..request.queries).step_by(piece_len).try_for_each(|first| {
        let range = first..request.queries.min(first + piece_len);
        let request = &request.part(range.clone());
        let filters = &filters.slice(request.first_query..request.first_query + request.queries);
        Piece { index, request, filters, queries: queries.slice(range.clone()), output: output.slice(range) }
            .queue(work)
    })
}

/// As [`Searchable::scored_rows`], where a query whose filter passes few rows counts only for those.
pub fn mean_scored_rows<I: Searchable + ?Sized>(index: &I, request: &Request) -> usize {
    /// A row that is evaluated in f32 counts as this many that a first pass scores.
    const LISTED_SLOWNESS: usize = 32;
    let all = index.scored_rows(request);
    let Some((filters, catalog)) = request.settings.query_filters.as_ref().zip(request.catalog) else { return all };
    let groups = filters.groups((0..request.queries).map(|query| (request.first_query + query) as u32));
    let scored = |filter: &Filter| {
        filter.listing(&catalog.labels).map_or(all, |listing| all.min(listing.max_len.saturating_mul(LISTED_SLOWNESS)))
    };
    groups.iter().map(|(filter, queries)| scored(filter) * queries.len()).sum::<usize>() / request.queries
}

/// Some of a batch's queries. They are numbered from 0 here, and so are their filters.
struct Piece<'a> {
    index: &'a dyn Searchable,
    request: &'a Request<'a>,
    filters: &'a QueryFilters,
    queries: DeviceMatrix,
    output: DeviceNeighbors,
}

impl Piece<'_> {
    fn queue(&self, work: &mut Work) -> Result<()> {
        let groups = self.filters.groups(0..self.queries.rows() as u32);
        let Some((rows, catalog)) = self.index.listed_rows(self.request).zip(self.request.catalog) else {
            return groups.iter().try_for_each(|(_, queries)| self.queue_own_search(queries, work));
        };
        let groups = Vec::from_iter(groups.iter());
        let early = if groups.len() >= MIN_OVERLAPPED_GROUPS && !work.device.is_cpu() { groups.len() / 3 } else { 0 };
        let (early, later) = groups.split_at(early);
        [early, later].into_iter().try_for_each(|groups| self.queue_groups(rows, catalog, groups, work))
    }

    fn queue_groups(
        &self,
        rows: ListedRows,
        catalog: &Catalog,
        groups: &[(&Filter, &[u32])],
        work: &mut Work,
    ) -> Result<()> {
        let mut short = Vec::new();
        let mut long = Vec::new();
        for &(filter, queries) in groups {
            let planned = self.request.planned_for(queries.len());
            match filter.listing(&catalog.labels).filter(|listing| is_short(rows, listing.max_len, planned)) {
                Some(listing) => short.push((listing, queries)),
                None => long.push(queries),
            }
        }
        let max_ids = self.request.scratch_limit(work.device).min(1 << 30) / 16;
        let mut left = &short[..];
        while !left.is_empty() {
            let mut ids = 0;
            let fits = |(listing, _): &&(Listing, _)| {
                ids += listing.max_len;
                ids <= max_ids
            };
            let groups;
            (groups, left) = left.split_at(left.iter().take_while(fits).count().max(1));
            // An index that fills the device has no room for the map of its ids.
            if unless_out_of_memory(self.queue_listed(rows, catalog, groups, work))?.is_none() {
                long.extend(groups.iter().map(|(_, queries)| queries));
            }
        }
        long.into_iter().try_for_each(|queries| self.queue_own_search(queries, work))
    }

    fn queue_listed(
        &self,
        rows: ListedRows,
        catalog: &Catalog,
        groups: &[(Listing, &[u32])],
        work: &mut Work,
    ) -> Result<()> {
        let listings = Vec::from_iter(groups.iter().map(|(listing, _)| listing));
        let (ids, places) = catalog.id_lists.resident(work.device, &listings, rows.store().len)?;
        let groups = Vec::from_iter(groups.iter().zip(places).map(|((_, queries), ids)| ListedGroup { queries, ids }));
        let request =
            Request { selection: selection_for(self.index.rows(), self.request, None)?, ..self.request.clone() };
        let search = ListedSearch { rows, ids: &ids, groups: &groups };
        ops_of(work.device).search_listed(search, &request, &self.queries, &self.output, work)
    }

    /// Queues a search of the index for some ascending queries that share a filter.
    fn queue_own_search(&self, members: &[u32], work: &mut Work) -> Result<()> {
        let first = members[0] as usize;
        let run = first..first + members.len();
        if members.last() == Some(&(run.end as u32 - 1)) {
            let (queries, output) = (self.queries.slice(run.clone()), self.output.slice(run.clone()));
            return queue_in_order(self.index, &self.request.part(run), &queries, &output, work);
        }
        let mut settings = self.request.settings.clone();
        settings.query_filters = Some(QueryFilters::for_all(self.filters.get(first).clone()));
        let request = Request { settings: &settings, queries: members.len(), ..self.request.clone() };
        let places = work.upload_new(members)?;
        let found = DeviceNeighbors::new(work.device, members.len(), request.k)?;
        // SAFETY: the members are queries of this piece, each of which has a row of results.
        unsafe {
            queue_in_order(self.index, &request, &self.queries.queue_gather(&places, work)?, &found, work)?;
            found.scatter(&places, &self.output, work)?;
            found.scatter_status(&places, &self.output, work)
        }
    }
}

/// Whether a list of this many ids is scored for this many queries sooner than a search of the index could start.
fn is_short(rows: ListedRows, len: usize, queries: usize) -> bool {
    let store = rows.store();
    let row_bytes = store.format.row_bytes();
    let is_over_bus = store.format.kept == KeptRows::Host && !store.device.is_cpu();
    let read = if is_over_bus { BUS_SLOWNESS * row_bytes } else { row_bytes };
    let pair_bytes = store.format.dim * size_of::<f32>();
    let bytes = match rows {
        ListedRows::Exact(..) => read + queries * pair_bytes / QUERIES_PER_READ,
        // A code is decoded anew for each query.
        ListedRows::Coded(_) => queries * pair_bytes,
    };
    len <= MAX_LISTED_IDS && len.saturating_mul(bytes) <= store.device.hardware().bytes_per_search
}
