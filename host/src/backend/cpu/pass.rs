//! Passing strips of rows by some queries, and handing each query's sink the rows that may be within its limit.

use std::ops::DerefMut;
use std::sync::Mutex;

use super::metric::{cost, differing_bits};
use super::queries::Query;
use super::simd::{QueryTerms, RowTerms, Strip, StripHits, StripQuery, sift};
use super::slots::Ids;
use super::vectors::Vectors;
use crate::base::{Metric, lock};
use crate::device::{Instructions, Memory};

/// A row whose cost for some query is within these bounds.
#[derive(Clone, Copy, Default)]
pub struct Candidate {
    pub row: u32,
    pub least: f32,
    pub most: f32,
}

/// What takes one query's candidates. Tasks that have different rows share it, so its outcome must not depend on the
/// order in which they come.
pub trait Sink: Send {
    /// Rows that cost more than this are of no use. It never rises.
    fn limit(&self) -> f32;

    /// Takes a row that may be within the limit.
    fn offer(&mut self, candidate: Candidate);

    /// Asks for the memory that the next candidates will be written to. Giving up the lock would otherwise wait for it.
    fn prefetch(&self) {}
}

/// A task's way to a sink: through the sink's lock, or through a buffer of the task's own, which needs none.
pub trait Outlet {
    fn open(&mut self) -> impl DerefMut<Target: Sink>;
}

impl<S: Sink> Outlet for &Mutex<S> {
    #[inline]
    fn open(&mut self) -> impl DerefMut<Target: Sink> {
        lock(self)
    }
}

/// Gives the cost of a row for the query with some number.
pub type Costs<'a> = dyn Fn(usize, u32) -> f32 + Sync + 'a;

/// What settles candidates: their true costs, and their ids.
#[derive(Clone, Copy)]
pub struct Judge<'a> {
    pub costs: &'a Costs<'a>,
    /// The rows that the costs read, if those are worth asking for ahead.
    pub rows: Option<Vectors<'a>>,
    pub ids: Ids<'a>,
}

impl Judge<'_> {
    #[inline]
    pub fn cost_of(&self, query: usize, candidate: &Candidate) -> f32 {
        if candidate.least == candidate.most { candidate.least } else { (self.costs)(query, candidate.row) }
    }

    #[inline]
    pub fn prefetch(&self, candidate: &Candidate) {
        if let Some(rows) = &self.rows {
            rows.prefetch(candidate.row as usize);
        }
    }
}

/// The f32 evaluation of some rows.
#[derive(Clone, Copy)]
pub struct Evaluator<'a> {
    pub instructions: Instructions,
    pub metric: Metric,
    pub rows: Vectors<'a>,
    /// One over each row's length. Under cosine it is worked out if this is absent.
    pub inverse_norms: Option<Memory<'a, f32>>,
}

impl<'a> Evaluator<'a> {
    #[inline]
    pub fn cost(&self, query: &[f32], row: u32) -> f32 {
        let values = self.rows.get(row as usize);
        let scale = match self.inverse_norms.filter(|_| self.metric == Metric::Cosine) {
            Some(norms) => norms.get(row as usize),
            None => super::metric::scale_under(self.metric, &values),
        };
        cost(self.instructions, self.metric, query, &values, scale)
    }

    /// The costs for a batch of queries, which were accepted from `source`.
    pub fn for_batch(self, queries: &'a [Query], source: Vectors<'a>) -> impl Fn(usize, u32) -> f32 + Sync + 'a {
        move |query, row| match self.metric {
            Metric::Hamming => differing_bits(self.instructions, source.bytes(query), self.rows.bytes(row as usize)),
            _ => self.cost(&queries[query].values, row),
        }
    }
}

/// One task's queries, each with its sink.
pub struct Pass<'a, O> {
    instructions: Instructions,
    queries: Vec<StripQuery<'a>>,
    sinks: Vec<O>,
    hits: Vec<StripHits>,
    /// Any higher score also stands for this cost.
    highest_cost: f32,
}

impl<'a, S: Sink> Pass<'a, &'a Mutex<S>> {
    /// The pass for the queries with these numbers.
    pub fn of(
        instructions: Instructions,
        numbers: impl Iterator<Item = usize>,
        queries: &'a [Query],
        sinks: &'a [Mutex<S>],
    ) -> Self {
        Self::new(
            instructions,
            numbers.map(|number| (&queries[number].quads[..], queries[number].terms, &sinks[number])),
        )
    }
}

impl<'a, O: Outlet> Pass<'a, O> {
    /// Each member is a packed query and its sink.
    pub fn new(instructions: Instructions, members: impl Iterator<Item = (&'a [[i8; 4]], QueryTerms, O)>) -> Self {
        let member = |(quads, terms, mut outlet): (_, _, O)| {
            let limit = 0.5 * outlet.open().limit();
            (StripQuery { quads, terms, limit }, outlet)
        };
        let (queries, sinks) = members.map(member).unzip();
        Self { instructions, queries, sinks, hits: Vec::new(), highest_cost: f32::INFINITY }
    }

    /// Says that costs are held to this, so that a sink with such a limit is offered every row.
    pub fn end_costs_at(&mut self, highest_cost: f32) {
        self.highest_cost = highest_cost;
        for query in &mut self.queries {
            query.limit = score_limit(2.0 * query.limit, highest_cost);
        }
    }

    /// Offers the rows of a strip that have their bit in `allowed`. `row_at` gives the row at each place of the strip,
    /// unless it is to be left out after all. `bounds` turns a score into the least and the most that the pair costs.
    #[inline]
    pub fn take(
        &mut self,
        (strip, allowed): (Strip, u32),
        row_at: impl Fn(usize) -> Option<u32>,
        bounds: impl Fn(f32, &QueryTerms, RowTerms) -> [f32; 2],
    ) {
        if allowed == 0 {
            return;
        }
        sift(self.instructions, strip, allowed, &self.queries, &mut self.hits);
        for hits in &self.hits {
            let query = &mut self.queries[hits.query as usize];
            let mut sink = self.sinks[hits.query as usize].open();
            query.limit = score_limit(sink.limit(), self.highest_cost);
            for place in set_bits(hits.rows) {
                if hits.scores[place] <= query.limit
                    && let Some(row) = row_at(place)
                {
                    let [least, most] = bounds(hits.scores[place], &query.terms, strip.terms(place));
                    sink.offer(Candidate { row, least, most });
                    query.limit = score_limit(sink.limit(), self.highest_cost);
                }
            }
        }
        self.hits.clear();
    }
}

/// Scores are halves of costs.
#[inline(always)]
fn score_limit(limit: f32, highest_cost: f32) -> f32 {
    if limit < highest_cost { 0.5 * limit } else { f32::INFINITY }
}

/// Evaluates some rows for one query, with no first pass.
pub fn scan(rows: impl Iterator<Item = u32>, cost: impl Fn(u32) -> f32, sink: &Mutex<impl Sink>) {
    let mut limit = lock(sink).limit();
    if limit == f32::NEG_INFINITY {
        return;
    }
    for row in rows {
        let cost = cost(row);
        if cost <= limit {
            let mut sink = lock(sink);
            sink.offer(Candidate { row, least: cost, most: cost });
            limit = sink.limit();
        }
    }
}

/// The places of a word's set bits, in ascending order.
#[inline(always)]
pub fn set_bits(mut word: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let place = (word != 0).then(|| word.trailing_zeros() as usize);
        word &= word.wrapping_sub(1);
        place
    })
}

/// A bit for each row of a strip that is among the first `count` rows of all the strips.
#[inline(always)]
pub fn rows_before(count: usize, strip: usize) -> u32 {
    let own = count.saturating_sub(strip * super::simd::STRIP_ROWS);
    if own >= u32::BITS as usize { u32::MAX } else { (1 << own) - 1 }
}
