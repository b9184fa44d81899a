//! Search by radius. It searches for more and more neighbours, for as long as a query's last one is within the radius.

use super::guarded::Snapshot;
use super::state::IndexState;
use crate::algo::{check_queries, queries_per_piece, resolve_filters};
use crate::backend::ops_of;
use crate::base::{Error, Result, SearchAlgo};
use crate::data::{IdSet, MISSING, MatrixView, Ranges};
use crate::ops::{Request, SearchSettings};
use crate::store::Filter;

/// The first search asks for this many neighbours, and each later one for this many times as many.
const FIRST_K: usize = 64;
const GROWTH: usize = 6;
/// For more results than this, tensor cores scan every row in less time than a graph is walked.
const MAX_WALKED_K: usize = 512;
/// The most results of one search, over all its queries.
const MAX_PIECE_RESULTS: usize = 1 << 23;
const RESULT_BYTES: usize = size_of::<u64>() + size_of::<f32>();
const DEFAULT_RESULT_LIMIT: usize = 4 << 30;

impl Snapshot<dyn IndexState> {
    pub fn range_search(&self, queries: MatrixView, radius: f32, settings: &SearchSettings) -> Result<Ranges> {
        self.warn_of_ignored(settings);
        if radius.is_nan() {
            return Err(Error::invalid("radius", "is NaN"));
        }
        let rows = self.state.rows();
        let whole_request = self.request(settings, queries.rows(), 1);
        check_queries(rows, &whole_request, queries)?;
        if settings.start_nodes.is_some() {
            self.meta.warn_once("`start_nodes` is ignored by a search by radius".into());
        }
        let sign = if rows.metric.largest_first() { -1.0 } else { 1.0 };
        let is_within = |(id, distance): &(u64, f32)| *id != MISSING && sign * distance <= sign * radius;
        let limit = settings.result_limit.unwrap_or(DEFAULT_RESULT_LIMIT);
        let room = limit / RESULT_BYTES;
        let too_many = |total: u64| {
            let problem = format!("holds {total} results, and result_limit, {limit} bytes, has room for {room}");
            Error::invalid("radius", problem)
        };
        let pass_all = Filter::deny(IdSet::default());

        let mut results = vec![Vec::new(); queries.rows()];
        let mut counts = vec![0; queries.rows()];
        let mut total = 0;
        let mut unfinished = Vec::from_iter(0..queries.rows() as u32);
        let mut next_k = FIRST_K;
        while !unfinished.is_empty() {
            let k = next_k.min(rows.len).max(1);
            let finished = queries.rows() - unfinished.len();
            for piece in std::mem::take(&mut unfinished).chunks((MAX_PIECE_RESULTS / k).max(1)) {
                let piece_settings = settings_for_round(settings, piece, k, &pass_all);
                let request = self.request(&piece_settings, piece.len(), k);
                let on_progress = |_| settings.progress.report(finished, queries.rows());
                let found = self.state.search(&request, queries.gather(piece)?.view(), &on_progress);
                let found = found.map_err(|error| error.about("queries", |row| piece[row] as usize))?;
                for (row, query) in piece.iter().map(|query| *query as usize).enumerate() {
                    let count = found.row(row).take_while(is_within).count();
                    total = total + count - std::mem::replace(&mut counts[query], count);
                    if count == k && k < rows.len {
                        unfinished.push(query as u32)
                    } else if total <= room {
                        results[query] = found.row(row).take(count).collect()
                    }
                }
                // Past the limit only the count matters. Where no scan can give it, the searches go on and keep
                // nothing.
                let can_scan = self.state.exact_rows(&whole_request).is_some_and(|rows| !rows.matrix.is_in_file());
                if total > room && can_scan {
                    return Err(too_many(self.count_by_scan(&whole_request, queries, sign * radius)?));
                }
            }
            next_k = next_k.saturating_mul(GROWTH);
        }
        settings.progress.report(queries.rows(), queries.rows())?;
        if total > room {
            return Err(too_many(total as u64));
        }
        let ends = counts.iter().scan(0, |end, count| {
            *end += *count as u64;
            Some(*end)
        });
        let (ids, distances) = results.into_iter().flatten().unzip();
        Ok(Ranges { offsets: [0].into_iter().chain(ends).collect(), ids, distances })
    }

    /// The number of pairs of a query and an allowed row that cost at most `max_cost`.
    fn count_by_scan(&self, request: &Request, queries: MatrixView, max_cost: f32) -> Result<u64> {
        let rows = self.state.rows();
        let device = rows.device;
        let total = device.upload(&[0u64])?;
        let mut first = 0;
        while first < queries.rows() {
            request.settings.progress.report(first, queries.rows())?;
            let end = queries.rows().min(first + queries_per_piece(&self.state, request));
            let part = resolve_filters(rows, &request.part(first..end))?;
            let piece = queries.slice(first..first + part.queries)?.on_device("queries", device)?;
            let exact = self.state.exact_rows(&part).expect("the index has rows to scan");
            first += device.blocking(|work| ops_of(device).count_within(exact, &piece, max_cost, &total, work))?;
        }
        Ok(device.read(&total)?[0])
    }
}

/// The settings for finding the `k` nearest rows to the queries with these numbers.
fn settings_for_round(settings: &SearchSettings, queries: &[u32], k: usize, pass_all: &Filter) -> SearchSettings {
    let mut settings = SearchSettings { start_nodes: None, ..settings.for_queries(queries) };
    settings.walk.itopk_size = settings.walk.itopk_size.map(|size| size.max(k));
    if k > MAX_WALKED_K {
        settings.walk.algo = Some(SearchAlgo::Scan);
        // A graph's scan uses tensor cores only under a filter, which is where the packed copy of its rows is cached.
        if settings.query_filters.is_none() {
            settings.filter.get_or_insert_with(|| pass_all.clone());
        }
    }
    settings
}
