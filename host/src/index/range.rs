//! Search by radius, as searches for more and more neighbours of the queries that still have no row beyond it.

use super::Engine;
use crate::{Error, Filter, IdSet, MISSING, MatrixView, Ranges, Result, SearchAlgo, SearchParams};

const FIRST_K: usize = 64;
const GROWTH: usize = 6;
/// For more results than this, tensor cores scan every row sooner than a graph is walked.
const MOST_WALKED_K: usize = 512;
/// The results of one search of some of the queries.
const MOST_PIECE_RESULTS: usize = 1 << 23;
const RESULT_BYTES: usize = size_of::<u64>() + size_of::<f32>();
const DEFAULT_RESULT_LIMIT: usize = 4 << 30;

impl dyn Engine {
    pub fn range_search(&self, queries: MatrixView, radius: f32, params: &SearchParams) -> Result<Ranges> {
        if radius.is_nan() {
            return Err(Error::invalid("radius", "is NaN"));
        }
        self.check_queries(queries, params)?;
        if params.start_nodes.is_some() {
            self.roster().warn_once("`start_nodes` is ignored by a search by radius".into());
        }
        let sign = if self.metric().largest_first() { -1.0 } else { 1.0 };
        let limit = params.result_limit.unwrap_or(DEFAULT_RESULT_LIMIT);
        let too_many = |total: u64| {
            let room = limit / RESULT_BYTES;
            let problem = format!("holds {total} results, and result_limit, {limit} bytes, has room for {room}");
            Error::invalid("radius", problem)
        };
        let (mut rows, mut open) = (vec![Vec::new(); queries.rows()], Vec::from_iter(0..queries.rows() as u32));
        let (mut counts, mut total) = (vec![0; queries.rows()], 0);
        let (mut k, everything) = (FIRST_K, Filter::deny(IdSet::default()));
        while !open.is_empty() {
            let (wanted, settled) = (k.min(self.len()).max(1), queries.rows() - open.len());
            for piece in std::mem::take(&mut open).chunks((MOST_PIECE_RESULTS / wanted).max(1)) {
                let (asked, search) = (queries.gather(piece)?, params.for_rung(piece, wanted, &everything));
                let report = |_| params.progress.report(settled, queries.rows());
                let found = self.search_in_pieces(asked.view(), wanted, &search, &report);
                let found = found.map_err(|error| error.about("queries", |row| piece[row] as usize))?;
                for (row, query) in piece.iter().map(|query| *query as usize).enumerate() {
                    let within = || {
                        found.row(row).take_while(|(id, distance)| *id != MISSING && sign * distance <= sign * radius)
                    };
                    let count = within().count();
                    total = total + count - std::mem::replace(&mut counts[query], count);
                    if count == wanted && wanted < self.len() {
                        open.push(query as u32)
                    } else if total <= limit / RESULT_BYTES {
                        rows[query] = within().collect()
                    }
                }
                // Past the limit only the count matters. Where no scan gives it, the searches go on and keep nothing.
                if total > limit / RESULT_BYTES && self.scanned(params).is_some() {
                    return Err(too_many(self.count_by_scan(queries, sign * radius, params)?));
                }
            }
            k = k.saturating_mul(GROWTH);
        }
        params.progress.report(queries.rows(), queries.rows())?;
        if total > limit / RESULT_BYTES {
            return Err(too_many(total as u64));
        }
        let ends = counts.iter().scan(0, |end, count| Some(*end + *count as u64).inspect(|next| *end = *next));
        let (ids, distances) = rows.into_iter().flatten().unzip();
        Ok(Ranges { offsets: [0].into_iter().chain(ends).collect(), ids, distances })
    }

    fn count_by_scan(&self, queries: MatrixView, most_cost: f32, params: &SearchParams) -> Result<u64> {
        let (device, mut first) = (self.device(), 0);
        let total = device.upload(&[0u64])?;
        while first < queries.rows() {
            params.progress.report(first, queries.rows())?;
            let most = self.piece_rows(1, params).min(queries.rows() - first);
            let (params, run) = params.for_queries_from(first, queries.rows()).selecting(self, most)?;
            let piece = queries.slice(first..first + run)?.on_device("queries", device)?;
            let exact = self.scanned(&params).expect("the index has rows to scan");
            first += device.blocking(|work| exact.queue_count(&piece, most_cost, &total, work))?;
        }
        Ok(device.read(&total)?[0])
    }
}

impl SearchParams {
    /// The settings for the `k` nearest of some of the queries. A graph's scan uses tensor cores only under a filter.
    fn for_rung(&self, queries: &[u32], k: usize, everything: &Filter) -> Self {
        let mut params = Self { start_nodes: None, ..self.for_queries(queries) };
        params.walk.itopk_size = params.walk.itopk_size.map(|size| size.max(k));
        if k > MOST_WALKED_K {
            params.walk.algo = Some(SearchAlgo::Scan);
            if params.query_filters.is_none() {
                params.filter.get_or_insert_with(|| everything.clone());
            }
        }
        params
    }
}
