//! Search by radius.
//!
//! Each index says when one pass serves. A walk or a re-ranking takes a number of rows and not a radius, so those look
//! for more and more neighbours, for as long as a query's last one is within the radius.

use std::collections::BTreeMap;

use rayon::prelude::*;

use super::guarded::Snapshot;
use super::state::IndexState;
use crate::algo::{FoundPairs, RadiusSearch, RadiusSearchable, check_queries, max_cost_of, queries_per_piece};
use crate::base::{MAX_ROWS, Result, at_most, parallel, unless_out_of_memory};
use crate::data::{MISSING, MatrixView, Ranges};
use crate::ops::{FoundPair, MaxCosts, SearchSettings};

/// A query is first searched as for this many neighbours, and then for this many times as many.
const FIRST_K: usize = 64;
const GROWTH: usize = 6;
/// The most results of one search for neighbours, over all its queries.
const MAX_PIECE_RESULTS: usize = 1 << 23;
const RESULT_BYTES: usize = size_of::<u64>() + size_of::<f32>();

/// One call's search.
struct RangeSearch<'a> {
    index: &'a Snapshot<dyn IndexState>,
    queries: MatrixView<'a>,
    max_cost: f32,
    settings: &'a SearchSettings,
    /// How many queries have all their results.
    finished: usize,
    /// Whether a pass ran out of memory, as it may when it packs the rows. The rest is then searched for neighbours.
    lacks_memory: bool,
}

impl Snapshot<dyn IndexState> {
    pub fn range_search(&self, queries: MatrixView, radius: f32, settings: &SearchSettings) -> Result<Ranges> {
        if settings.recall.is_some() {
            self.meta.warn_once("`recall` is ignored by a search by radius".into());
        }
        let without_recall = SearchSettings { recall: None, ..settings.clone() };
        let settings = &*self.resolved(&without_recall, queries.rows(), 1)?;
        let rows = self.state.rows();
        let max_cost = max_cost_of(radius, rows.metric)?;
        at_most("the number of queries", queries.rows(), MAX_ROWS)?;
        check_queries(rows, &self.request(settings, queries.rows(), 1), queries)?;
        if settings.start_nodes.is_some() {
            self.meta.warn_once("`start_nodes` is ignored by a search by radius".into());
        }
        let mut found = FoundPairs::new(queries.rows(), settings.result_limit, RESULT_BYTES);
        RangeSearch { index: self, queries, max_cost, settings, finished: 0, lacks_memory: false }.run(&mut found)?;
        if found.is_overfull {
            return Err(found.refuse(&format!("{} results", found.total)));
        }
        let ends = found.counts.iter().scan(0, |end, count| {
            *end += u64::from(*count);
            Some(*end)
        });
        let offsets = [0].into_iter().chain(ends).collect();
        let pairs = found.into_sorted(|pair| (pair.query(), pair.rank(), pair.id()));
        let metric = rows.metric;
        let split = || pairs.par_iter().with_min_len(1 << 14).map(|pair| (pair.id(), pair.distance(metric))).unzip();
        let (ids, distances) = parallel::install(split);
        Ok(Ranges { offsets, ids, distances, key_table: self.meta.catalog.key_table() })
    }
}

impl RangeSearch<'_> {
    /// An approximate index looks further for more neighbours. So each query is searched with the effort for some k, and
    /// again with more if it turns out to have that many results.
    fn run(mut self, found: &mut FoundPairs) -> Result<()> {
        let len = self.index.state.rows().len;
        let mut waiting = BTreeMap::from([(FIRST_K, Vec::from_iter(0..self.queries.rows() as u32))]);
        while let Some((k, mut numbers)) = waiting.pop_first() {
            numbers.sort_unstable();
            if let Some(filters) = &self.settings.query_filters {
                numbers = filters.groups(numbers.iter().copied()).sorted;
            }
            let k = k.min(len).max(1);
            let mut wait_for_more = |number: u32, count: u32| {
                let wider = self.wider_k(k, count as usize);
                wider.inspect(|wider| waiting.entry(*wider).or_default().push(number)).is_some()
            };
            if let Some((index, _)) = self.one_pass(k) {
                if self.wider_k(k, len).is_some() {
                    // Counting is far quicker than fetching results that a wider search would replace.
                    let mut counted = FoundPairs::counting(self.queries.rows());
                    self.search_in_one_pass(index, &numbers, k, &mut counted)?;
                    numbers.retain(|number| !wait_for_more(*number, counted.counts[*number as usize]));
                }
                if unless_out_of_memory(self.search_in_one_pass(index, &numbers, k, found))?.is_some() {
                    self.finished += numbers.len();
                } else {
                    self.lacks_memory = true;
                    found.forget(&numbers);
                    waiting.entry(k).or_default().extend(numbers);
                }
            } else {
                self.search_for_neighbors(&numbers, k, found)?;
                let searched = numbers.len();
                numbers.retain(|number| wait_for_more(*number, found.counts[*number as usize]));
                found.forget(&numbers);
                self.finished += searched - numbers.len();
            }
        }
        self.settings.progress.report(self.queries.rows(), self.queries.rows())
    }

    /// The k to search with next, if a search with this one found so many rows that more effort might find others.
    fn wider_k(&self, k: usize, count: usize) -> Option<usize> {
        let len = self.index.state.rows().len;
        let wider = std::iter::successors(Some(k), |k| k.checked_mul(GROWTH)).find(|k| *k > count).unwrap_or(len);
        let reach = |k: usize| self.one_pass(k.min(len)).map(|(_, reach)| reach);
        (count >= k && k < len && (reach(k).is_none() || reach(wider) > reach(k))).then_some(wider)
    }

    fn one_pass(&self, k: usize) -> Option<(&dyn RadiusSearchable, usize)> {
        self.index
            .state
            .one_pass(&self.index.request(self.settings, self.queries.rows(), k))
            .filter(|_| !self.lacks_memory)
    }

    fn report(&self) -> Result<()> {
        self.settings.progress.report(self.finished, self.queries.rows())
    }

    /// The settings for finding the `k` nearest rows to the queries with these numbers.
    fn settings_for(&self, numbers: &[u32], k: usize) -> SearchSettings {
        let mut settings = SearchSettings { start_nodes: None, ..self.settings.for_queries(numbers) };
        settings.walk.itopk_size = settings.walk.itopk_size.map(|size| size.max(k));
        settings
    }

    fn search_in_one_pass(
        &self,
        index: &dyn RadiusSearchable,
        numbers: &[u32],
        k: usize,
        found: &mut FoundPairs,
    ) -> Result<()> {
        let max_costs = MaxCosts::Common(self.max_cost);
        let search = RadiusSearch { index, max_costs, own_rows: None, sink: None, on_pass: &|_| self.report() };
        let whole = self.index.request(self.settings, numbers.len(), k);
        self.report()?;
        numbers.chunks(search.most_queries(&whole).min(queries_per_piece(index, &whole))).try_for_each(|numbers| {
            let settings = self.settings_for(numbers, k);
            let request = self.index.request(&settings, numbers.len(), k);
            index.check(&request, true)?;
            let queries = self.queries.gather(numbers)?.view().on_device("queries", index.rows().device)?;
            search.run(&request, &queries, numbers, found)
        })
    }

    fn search_for_neighbors(&self, numbers: &[u32], k: usize, found: &mut FoundPairs) -> Result<()> {
        let state = &self.index.state;
        let sign = if state.rows().metric.largest_first() { -1.0 } else { 1.0 };
        numbers.chunks((MAX_PIECE_RESULTS / k).max(1)).try_for_each(|numbers| {
            let settings = self.settings_for(numbers, k);
            let request = self.index.request(&settings, numbers.len(), k);
            let nearest = state.search(&request, self.queries.gather(numbers)?.view(), &|_| self.report());
            let nearest = nearest.map_err(|error| error.about("queries", |row| numbers[row] as usize))?;
            for (row, number) in numbers.iter().copied().enumerate() {
                let is_within = |(id, distance): &(u64, f32)| *id != MISSING && sign * distance <= self.max_cost;
                let count = nearest.row(row).take_while(is_within).count();
                let pairs = nearest.row(row).take(count).map(|(id, value)| FoundPair::new(number, sign * value, id));
                found.add([(number, count as u32)].into_iter(), pairs);
            }
            Ok(())
        })
    }
}
