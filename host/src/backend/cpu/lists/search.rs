//! Searching inverted lists. Each list is read once for a batch, by a task that has all the queries which probe it.

use std::cmp::Reverse;
use std::sync::{Mutex, OnceLock};

use super::buffered::Buffered;
use super::finalists::Finalists;
use super::pq::PqScorer;
use super::probes::Probes;
use super::rabitq;
use crate::backend::cpu::exact::{batch_len, rank_rows};
use crate::backend::cpu::grouping::Groups;
use crate::backend::cpu::listed::ListedRow;
use crate::backend::cpu::packing::{Packer, Rounded};
use crate::backend::cpu::pass::{Costs, Evaluator, Judge, Pass, Sink, rows_before, scan};
use crate::backend::cpu::queries::{ACCEPTED, Query};
use crate::backend::cpu::results::{Output, Ranked};
use crate::backend::cpu::shortlist::Shortlist;
use crate::backend::cpu::simd::{Line, STRIP_ROWS, Strip};
use crate::backend::cpu::slots::Ids;
use crate::backend::cpu::vectors::Vectors;
use crate::base::{Result, lock};
use crate::data::{DeviceMatrix, DeviceNeighbors};
use crate::device::{Memory, Processor};
use crate::ops::{Encoding, InvertedFile, Probing, Request};
use crate::store::{Column, PAGE_ROWS, SlotLayout};

/// A list that more queries probe is passed several times, so that those stay in the cache and threads share the work.
const MAX_TASK_QUERIES: usize = 192;
/// Reading a list takes about as long as scoring it for this many queries.
const READING_QUERIES: usize = 16;

/// Tells whether the query with some number has valid values.
type IsAccepted<'a> = dyn Fn(usize) -> bool + Sync + 'a;

/// One pass of a list by some of the queries that probe it.
struct Task<'a> {
    list: u32,
    queries: &'a [u32],
    /// The logarithm of the task's estimated time, rounded down.
    log_work: u32,
}

/// One batch's search.
pub struct ListSearch<'a> {
    pub processor: &'a Processor,
    pub file: &'a InvertedFile,
    /// The queries as the lists are scored by them, which for codes means rotated.
    pub queries: &'a [Query],
    pub judge: &'a Judge<'a>,
    probes: &'a Probes,
    /// A bit for each slot that may be returned.
    allowed: Memory<'a, u32>,
    pq: Option<&'a PqScorer<'a>>,
}

impl ListSearch<'_> {
    /// Offers each query's sink the rows of its lists that may be within its limit. The nearest lists go first, since they
    /// leave the tightest limits for the others.
    pub fn run(&self, sinks: &[Mutex<impl Sink>]) {
        let file = self.file;
        for groups in [&self.probes.nearest, &self.probes.others] {
            let tasks = self.tasks_for(groups);
            let task_queries = groups.items.len() / tasks.len().max(1);
            let task_nanos = (task_queries + READING_QUERIES) * (50 + file.len() / file.lists() * file.dim() / 256);
            self.processor.for_each_in_turn(&tasks, task_nanos, |scratch, task| {
                self.search_list(task.list, task.queries, sinks, scratch)
            });
        }
    }

    /// The tasks for some lists and their queries, with about the longest first.
    fn tasks_for<'g>(&self, groups: &'g Groups) -> Vec<Task<'g>> {
        let mut tasks = Vec::with_capacity(groups.runs.len());
        for (list, members) in (0..groups.runs.len()).map(|run| groups.run(run)) {
            let rows = self.file.store.directory.len(list as usize);
            for queries in members.chunks(MAX_TASK_QUERIES) {
                let work = rows * (queries.len() + READING_QUERIES);
                tasks.push(Task { list, queries, log_work: work.max(1).ilog2() });
            }
        }
        // With so few different keys the sort is quick, and lists of about one size stay in the order of their memory.
        tasks.sort_by_key(|task| Reverse(task.log_work));
        tasks
    }

    /// Calls `rerank` with each query's number, and the slots of its `count` best rows by their estimates.
    fn for_best_estimates(&self, count: usize, rerank: impl Fn(usize, Vec<u32>) + Sync) {
        // Candidates that tie go by position, so that the same ones are re-ranked wherever the ids are kept.
        let positions = Ids::positions(self.processor, &self.file.store.rows);
        let query_nanos = count * (150 + self.file.dim() / 4);
        let for_each_query = |slots_of: &(dyn Fn(usize) -> Vec<u32> + Sync)| {
            self.processor.for_each(self.queries.len(), query_nanos, |number| rerank(number, slots_of(number)))
        };
        if self.pq.is_some() {
            // PQ's tile gives only bounds on the estimates, so its candidates need a shortlist.
            let judge = Judge { ids: positions, ..*self.judge };
            let shortlists = Shortlist::for_each_of(self.queries, &judge, count);
            self.run(&shortlists);
            for_each_query(&|number| lock(&shortlists[number]).all_rows());
        } else {
            let new = |query: &Query| Mutex::new(Finalists::new(count, positions, query.is_accepted));
            let finalists = Vec::from_iter(self.queries.iter().map(new));
            self.run(&finalists);
            for_each_query(&|number| lock(&finalists[number]).take_rows());
        }
    }

    /// The number of each strip of a list, with a bit for each of its rows that may be returned.
    pub fn strips_of(&self, list: u32) -> impl Iterator<Item = (usize, u32)> {
        self.file.store.directory.spanned_pages(list, 0).flat_map(move |(page, slots)| {
            let first = page as usize * PAGE_ROWS / STRIP_ROWS;
            let slots = slots as usize;
            (0..slots.div_ceil(STRIP_ROWS))
                .map(move |at| (first + at, rows_before(slots, at) & self.allowed.get(first + at)))
        })
    }

    fn search_list(&self, list: u32, members: &[u32], sinks: &[Mutex<impl Sink>], scratch: &mut Scratch) {
        match (&self.file.encoding, self.pq) {
            (Encoding::Rabitq(quantizer), _) => {
                let own = members.iter().map(|query| Buffered::new(&sinks[*query as usize]));
                rabitq::search_list(self, quantizer, (list, self.strips_of(list)), members, own, scratch)
            }
            (_, Some(scorer)) => scorer.search_list(self, list, members, sinks, scratch),
            _ => self.search_rows(list, members, sinks),
        }
    }

    /// The best `k` of some rows of any lists, by their estimates, for each of some queries.
    pub fn best_of_listed(&self, members: &[u32], rows: &mut [ListedRow], k: usize) -> Vec<Vec<Ranked>> {
        let sinks = Vec::from_iter(members.iter().map(|query| {
            let query = *query as usize;
            Mutex::new(Shortlist::new(self.judge, query, k, self.queries[query].is_accepted))
        }));
        if let Encoding::Rabitq(quantizer) = &self.file.encoding {
            // Its estimates come only from strips, so the rows go by list and then by strip.
            let list_of = |row: &ListedRow| self.file.store.directory.place_of(row.slot).0;
            let strip_of = |row: &ListedRow| row.slot as usize / STRIP_ROWS;
            let bit_of = |row: &ListedRow| 1 << (row.slot as usize % STRIP_ROWS);
            let scratch = &mut Scratch::default();
            rows.sort_by_cached_key(|row| (list_of(row), row.slot));
            for own in rows.chunk_by(|a, b| list_of(a) == list_of(b)) {
                let strips = own.chunk_by(|a, b| strip_of(a) == strip_of(b));
                let strips = strips.map(|rows| (strip_of(&rows[0]), rows.iter().map(bit_of).sum()));
                rabitq::search_list(self, quantizer, (list_of(&own[0]), strips), members, sinks.iter(), scratch);
            }
        } else {
            for (query, sink) in members.iter().zip(&sinks) {
                scan(rows.iter().map(|row| row.slot), |slot| (self.judge.costs)(*query as usize, slot), sink);
            }
        }
        sinks.iter().map(|sink| lock(sink).finish()).collect()
    }

    fn search_rows(&self, list: u32, members: &[u32], sinks: &[Mutex<impl Sink>]) {
        let packer = Packer::new(self.processor, &self.file.normalization);
        let strips =
            self.processor.memory(self.file.store.rows.columns.bytes(Column::Tiles).expect("the rows are packed"));
        let mut pass =
            Pass::of(self.processor.instructions, members.iter().map(|query| *query as usize), self.queries, sinks);
        for (strip, allowed) in self.strips_of(list) {
            let slot_at = |place| Some((strip * STRIP_ROWS + place) as u32);
            let bounds = |score, query: &_, row| packer.cost_bounds(score, query, row);
            pass.take((Strip::at(strips, strip, packer.quads), allowed), slot_at, bounds);
        }
    }
}

/// The buffers that a thread keeps from one list of codes to the next.
#[derive(Default)]
pub struct Scratch {
    pub rounded: Rounded,
    /// The words of one strip's codes, and the strip that they are unpacked into.
    pub words: Vec<Line>,
    pub strip: Vec<Line>,
    pub query_bytes: Vec<[i8; 4]>,
    pub values: Vec<f32>,
}

impl Processor {
    /// The queries as the lists are scored by them.
    fn scored_queries(
        &self,
        file: &InvertedFile,
        queries: &DeviceMatrix,
        is_accepted: &IsAccepted,
        packer: Option<Packer>,
    ) -> Vec<Query> {
        let query = |number: usize, values: &[f32], rounded: &mut Rounded| {
            let mut query =
                if is_accepted(number) { Query::new(values, file.metric()) } else { Query::refused(values.len()) };
            packer.inspect(|packer| query.pack(packer, rounded));
            query
        };
        let rotation = match &file.encoding {
            Encoding::Pq(quantizer) => &quantizer.rotation,
            Encoding::Rabitq(quantizer) => &quantizer.rotation,
            Encoding::Flat => {
                let vectors = Vectors::new(self, queries);
                return self.collect_with(queries.rows(), 100 + queries.dim(), |rounded, number| {
                    query(number, &vectors.get(number), rounded)
                });
            }
        };
        let scored = Vec::from_iter((0..queries.rows()).map(|_| OnceLock::new()));
        self.for_each_rotated(rotation, (queries, None), false, 200, |number, values| {
            scored[number].get_or_init(|| query(number, values, &mut Rounded::default()));
        });
        scored.into_iter().filter_map(OnceLock::into_inner).collect()
    }

    /// Checks some queries, writes their status, and calls `body` with their search of the lists.
    pub(in crate::backend::cpu) fn with_list_search<T>(
        &self,
        (file, probing): (&InvertedFile, Probing),
        request: &Request,
        queries: &DeviceMatrix,
        status: &DeviceNeighbors,
        body: impl FnOnce(ListSearch) -> Result<T>,
    ) -> Result<T> {
        let probes = &self.probe(probing, queries, status)?;
        let statuses = self.memory(&status.query_status);
        let is_accepted = &|query: usize| statuses.get(query) == ACCEPTED;
        self.with_scorer(file, request, queries, is_accepted, |search| body(ListSearch { probes, ..search }))
    }

    /// Calls `body` with a search by some queries that have been checked. It probes no lists yet.
    pub(in crate::backend::cpu) fn with_scorer<T>(
        &self,
        file: &InvertedFile,
        request: &Request,
        queries: &DeviceMatrix,
        is_accepted: &IsAccepted,
        body: impl FnOnce(ListSearch) -> Result<T>,
    ) -> Result<T> {
        let pq = if let Encoding::Pq(quantizer) = &file.encoding {
            Some(PqScorer::new(self, file, quantizer))
        } else {
            None
        };
        let packer = match file.encoding {
            Encoding::Flat => Some(Packer::new(self, &file.normalization)),
            _ => pq.as_ref().map(|scorer| scorer.packer),
        };
        let scored = &self.scored_queries(file, queries, is_accepted, packer);
        let matrix = file.store.rows.matrix().filter(|_| file.encoding.is_exact());
        let inverse_norms = file.store.rows.columns.bytes(Column::InverseNorms).map(|norms| self.memory(norms).cast());
        let rows = matrix.as_ref().map(|matrix| Vectors::of_slots(self, matrix));
        let evaluator =
            rows.map(|rows| Evaluator { instructions: self.instructions, metric: file.metric(), rows, inverse_norms });
        let costs: &Costs = &|query, slot| match (&evaluator, &pq) {
            (Some(evaluator), _) => evaluator.cost(&scored[query].values, slot),
            (_, Some(scorer)) => scorer.estimate(&scored[query].values, slot),
            _ => unreachable!("RaBitQ's candidates come with their estimates"),
        };
        let judge = &Judge { costs, rows, ids: Ids::of_results(self, SlotLayout::Lists(&file.store)) };
        let allowed =
            self.memory(request.narrowing(file.len()).map_or(&file.store.rows.live.0, |selection| &selection.mask));
        let probes = &Probes::default();
        body(ListSearch { processor: self, file, queries: scored, judge, probes, allowed, pq: pq.as_ref() })
    }

    /// As [`crate::ops::ListOps::search_lists`].
    pub(super) fn search_probed(
        &self,
        (file, probing): (&InvertedFile, Probing),
        request: &Request,
        queries: &DeviceMatrix,
        output: &DeviceNeighbors,
    ) -> Result<usize> {
        let kept = if probing.refined > 0 { probing.refined } else { request.k };
        let count = batch_len(request, queries, kept.min(file.len()) + probing.probes, usize::MAX);
        let queries = &queries.slice(0..count);
        let results = Output::new(self, output, file.metric().largest_first());
        self.with_list_search((file, probing), request, queries, output, |search| {
            let Some(matrix) = file.store.rows.matrix().filter(|_| probing.refined > 0) else {
                let shortlists = Shortlist::for_each_of(search.queries, search.judge, kept);
                search.run(&shortlists);
                self.write_shortlists(&shortlists, file.dim(), results, kept);
                return Ok(count);
            };
            let metric = file.metric();
            let rows = Vectors::of_slots(self, &matrix);
            let evaluator = Evaluator { instructions: self.instructions, metric, rows, inverse_norms: None };
            let vectors = Vectors::new(self, queries);
            search.for_best_estimates(kept, |number, slots| {
                let query = Query::new(&vectors.get(number), metric);
                let best = rank_rows(&evaluator, &query.values, &slots, search.judge.ids, request.k);
                // SAFETY: each query has a row of its own.
                unsafe { results.write(number, &best) }
            });
            Ok(count)
        })
    }
}
