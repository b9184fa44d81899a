//! Finding every row within a radius. Each candidate is evaluated at once, while its strip's neighbours are in the cache.

use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::exact::{ExactSearch, batch_len};
use super::pass::{Candidate, Judge, Sink, rows_before, set_bits};
use super::results::{Least, Output, Ranked};
use super::sets::DisjointSets;
use super::simd::STRIP_ROWS;
use crate::base::{Metric, Result, lock};
use crate::data::{DeviceMatrix, DeviceNeighbors};
use crate::device::{Buffer, Processor, Work};
use crate::ops::{
    ExactRows, FoundPair, InvertedFile, MaxCosts, NearestLists, OwnRows, PairSink, Probing, RadiusBatch, RadiusJob,
    RadiusOps, Request,
};

/// What the queries of one batch share.
pub struct RadiusPass<'a> {
    processor: &'a Processor,
    judge: &'a Judge<'a>,
    job: RadiusJob<'a>,
    /// How many pairs have been found for listing.
    listed: AtomicUsize,
}

/// Takes one query's candidates.
pub struct Within<'a> {
    pass: &'a RadiusPass<'a>,
    query: usize,
    limit: f32,
    offered: usize,
    /// The pairs that were found, and those of them that were kept.
    count: u32,
    pairs: Vec<FoundPair>,
}

impl<'a> RadiusPass<'a> {
    /// Gives each of `count` queries a sink, has `search` fill those, and gathers the outcome.
    pub fn run(
        processor: &Processor,
        judge: &Judge,
        job: RadiusJob,
        count: usize,
        search: impl FnOnce(&[Mutex<Within>]) -> Result<()>,
    ) -> Result<RadiusBatch> {
        let pass = &RadiusPass { processor, judge, job, listed: AtomicUsize::new(0) };
        let sink = |query: usize| {
            let limit = pass.max_cost(job.numbers[query]);
            Mutex::new(Within { pass, query, limit, offered: 0, count: 0, pairs: Vec::new() })
        };
        let sinks = Vec::from_iter((0..count).map(sink));
        search(&sinks)?;
        let mut outcome = RadiusBatch { taken: count, ..RadiusBatch::default() };
        for (query, sink) in sinks.iter().enumerate() {
            let mut sink = lock(sink);
            match job.sink {
                PairSink::List { room } => {
                    outcome.counts.push(sink.count);
                    outcome.pairs.extend(
                        std::mem::take(&mut sink.pairs).into_iter().filter(|_| pass.listed.load(Relaxed) <= room),
                    );
                }
                _ => outcome.crowded.extend(sink.is_crowded().then_some(query as u32)),
            }
        }
        Ok(outcome)
    }

    fn max_cost(&self, number: u32) -> f32 {
        match self.job.max_costs {
            MaxCosts::Common(cost) => cost,
            MaxCosts::ByNumber(costs) => self.processor.memory(costs).get(number as usize),
        }
    }

    /// Adds `other` to a row's list of its nearest, if it is within that row's own radius.
    fn offer_nearest(&self, lists: &NearestLists, row: u32, other: u32, cost: f32) {
        if cost <= self.max_cost(row) {
            let place = self.processor.memory(&lists.counts).atomic(row as usize).fetch_add(1, Relaxed) as usize;
            if place < lists.capacity {
                // SAFETY: the count has handed this place out only once.
                unsafe {
                    self.processor
                        .memory(&lists.entries)
                        .set(row as usize * lists.capacity + place, [cost.to_bits(), other])
                }
            }
        }
    }
}

impl Within<'_> {
    /// Only grouping gives up on a query with too many candidates, since it can then pass over the query's whole group.
    fn is_crowded(&self) -> bool {
        matches!(self.pass.job.sink, PairSink::Group(_)) && self.offered > self.pass.job.capacity
    }
}

impl Sink for Within<'_> {
    #[inline]
    fn limit(&self) -> f32 {
        if self.is_crowded() { f32::NEG_INFINITY } else { self.limit }
    }

    fn offer(&mut self, candidate: Candidate) {
        let RadiusPass { processor, judge, job, listed } = self.pass;
        let number = job.numbers[self.query];
        let row = job.own_rows.map_or(0, |own| own.first_row as u32) + candidate.row;
        if job.own_rows.is_some() && row >= number {
            return;
        }
        self.offered += 1;
        let cost_within = || Some(judge.cost_of(self.query, &candidate)).filter(|cost| *cost <= self.limit);
        match job.sink {
            PairSink::List { room } => {
                let Some(cost) = cost_within() else { return };
                self.count += 1;
                if listed.load(Relaxed) <= room && listed.fetch_add(1, Relaxed) < room {
                    let id = if job.own_rows.is_some() { row.into() } else { judge.ids.of(row) };
                    self.pairs.push(FoundPair::new(number, cost, id));
                }
            }
            PairSink::Group(groups) => {
                let sets = DisjointSets(processor.memory(&groups.parents));
                let has_earlier = processor.memory(&groups.has_earlier).atomic(number as usize);
                let is_news = has_earlier.load(Relaxed) == 0 || sets.root(number) != sets.root(row);
                if is_news && cost_within().is_some() {
                    has_earlier.store(1, Relaxed);
                    sets.unite(number, row);
                }
            }
            PairSink::Nearest(lists) => {
                let Some(cost) = cost_within() else { return };
                self.pass.offer_nearest(lists, number, row, cost);
                self.pass.offer_nearest(lists, row, number, cost);
            }
        }
    }
}

/// An output for some queries, of which only their status is wanted.
pub fn status_of(queries: &DeviceMatrix) -> Result<DeviceNeighbors> {
    let mut status = DeviceNeighbors::new(queries.device(), queries.rows(), 0)?;
    status.claim(queries.device(), queries.rows(), 0, Some(queries.dim()))?;
    Ok(status)
}

impl Processor {
    /// A bit for each of `count` rows that is not in the group that the job passes over, if there is one.
    fn without_skipped_group(&self, job: RadiusJob, count: usize) -> Option<Vec<u32>> {
        let (Some(OwnRows { first_row, skipped_group: Some(member) }), PairSink::Group(groups)) =
            (job.own_rows, job.sink)
        else {
            return None;
        };
        let sets = DisjointSets(self.memory(&groups.parents));
        let skipped = sets.root(member);
        Some(self.collect(count.div_ceil(STRIP_ROWS), 4 * STRIP_ROWS, |strip| {
            let is_other = |place: usize| sets.root((first_row + strip * STRIP_ROWS + place) as u32) != skipped;
            set_bits(rows_before(count, strip)).map(|place| u32::from(is_other(place)) << place).sum()
        }))
    }
}

impl RadiusOps for Processor {
    fn rows_within(
        &self,
        rows: ExactRows,
        request: &Request,
        queries: &DeviceMatrix,
        job: RadiusJob,
        work: &mut Work,
    ) -> Result<RadiusBatch> {
        let queries = &queries.slice(0..batch_len(request, queries, 0, 0));
        let status = status_of(queries)?;
        let met_by = |own: OwnRows| Vec::from_iter(job.numbers.iter().map(|number| *number as usize - own.first_row));
        let met_rows = job.own_rows.map(met_by);
        let mask = self.without_skipped_group(job, rows.slots.count());
        self.with_search((rows, None), queries, &status, |search| {
            status.check_queries(work)?;
            let search = ExactSearch { met_rows: met_rows.as_deref(), mask: mask.as_deref(), ..search };
            RadiusPass::run(self, search.judge, job, queries.rows(), |sinks| search.run(sinks))
        })
    }

    fn lists_within(
        &self,
        (file, probing): (&InvertedFile, Probing),
        request: &Request,
        queries: &DeviceMatrix,
        job: RadiusJob,
        work: &mut Work,
    ) -> Result<RadiusBatch> {
        let queries = &queries.slice(0..batch_len(request, queries, probing.probes, file.lists()));
        let status = status_of(queries)?;
        self.with_list_search((file, probing), request, queries, &status, |search| {
            status.check_queries(work)?;
            RadiusPass::run(self, search.judge, job, queries.rows(), |sinks| {
                search.run(sinks);
                Ok(())
            })
        })
    }

    fn find_sets(&self, parents: &Buffer<u32>, rows: Option<&[u32]>, _: &mut Work) -> Result<Vec<u32>> {
        let sets = DisjointSets(self.memory(parents));
        let len = rows.map_or(parents.len(), <[u32]>::len);
        Ok(self.collect(len, 8, |at| sets.root(rows.map_or(at as u32, |rows| rows[at]))))
    }

    unsafe fn keep_nearest(
        &self,
        lists: &NearestLists,
        (ids, places): (&Buffer<u64>, &Buffer<u32>),
        metric: Metric,
        output: &DeviceNeighbors,
        _: &mut Work,
    ) -> Result<()> {
        let results = Output::new(self, output, metric.largest_first());
        self.for_each(lists.counts.len(), 100 * output.k(), |row| {
            let len = lists.capacity.min(self.memory(&lists.counts).get(row) as usize);
            let mut best = Least::new(output.k());
            for [cost, other] in &self.memory(&lists.entries).row(row, lists.capacity)[..len] {
                best.offer(Ranked::new(f32::from_bits(*cost), self.memory(ids).get(*other as usize), *other));
            }
            // SAFETY: each list has a place of its own.
            unsafe { results.write(self.memory(places).get(row) as usize, &best.take_sorted()) }
        });
        Ok(())
    }
}
