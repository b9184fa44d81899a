//! Finding one query's k nearest rows among candidates whose costs are known only within bounds.
//!
//! The k least upper bounds rule most candidates out. The others wait until the end, when few are still in the running,
//! since evaluating a row means fetching it from memory.

use std::sync::Mutex;

use super::pass::{Candidate, Judge, Sink};
use super::queries::Query;
use super::results::{Least, Ranked};
use crate::base::NO_SLOT;
use crate::data::{cost_of, rank_of};

/// Candidates wait until there are this many, or this many for each result. If most are then still in the running, they
/// are evaluated.
const MIN_WAITING: usize = 256;
const WAITING_PER_RESULT: usize = 4;
/// A row is asked for this many evaluations ahead.
pub const PREFETCHED: usize = 6;

pub struct Shortlist<'a> {
    judge: &'a Judge<'a>,
    query: usize,
    k: usize,
    /// A row that the query must not get, or `NO_SLOT`.
    pub left_out: u32,
    /// No result costs more than this.
    pub limit: f32,
    /// The ranks of the least upper bounds.
    ceilings: Least<u32>,
    waiting: Vec<Candidate>,
    most_waiting: usize,
    best: Least<Ranked>,
}

impl<'a> Shortlist<'a> {
    /// A query that is not accepted finds nothing.
    pub fn new(judge: &'a Judge<'a>, query: usize, k: usize, is_accepted: bool) -> Self {
        Self {
            judge,
            query,
            k,
            left_out: NO_SLOT,
            limit: if is_accepted && k > 0 { f32::INFINITY } else { f32::NEG_INFINITY },
            ceilings: Least::new(k),
            waiting: Vec::new(),
            most_waiting: k.saturating_mul(WAITING_PER_RESULT).max(MIN_WAITING),
            best: Least::new(k),
        }
    }

    /// A shortlist for each query of a batch.
    pub fn for_each_of(queries: &[Query], judge: &'a Judge<'a>, k: usize) -> Vec<Mutex<Self>> {
        queries
            .iter()
            .enumerate()
            .map(|(number, query)| Mutex::new(Self::new(judge, number, k, query.is_accepted)))
            .collect()
    }

    /// About the most bytes that one holds, if it is offered this many rows.
    pub fn bytes(k: usize, rows: usize) -> usize {
        size_of::<Candidate>() * (MIN_WAITING + (WAITING_PER_RESULT + 4) * k.min(rows))
    }

    /// Starts again for another query, and keeps the memory.
    pub fn restart(&mut self, query: usize) {
        self.query = query;
        self.left_out = NO_SLOT;
        self.limit = f32::INFINITY;
        self.ceilings.clear();
        self.waiting.clear();
        self.best.clear();
    }

    /// Lowers the limit to what the rows so far have shown.
    #[inline]
    fn tighten(&mut self) {
        let bounds = [self.ceilings.bound().map(cost_of), self.best.bound().map(Ranked::cost)];
        self.limit = bounds.into_iter().flatten().fold(self.limit, f32::min);
    }

    fn drop_hopeless(&mut self) {
        self.ceilings.cut();
        self.best.cut();
        self.tighten();
        self.waiting.retain(|candidate| candidate.least <= self.limit);
    }

    /// Evaluates the likeliest candidates first, so that their costs rule others out.
    fn evaluate_waiting(&mut self) {
        let mut waiting = std::mem::take(&mut self.waiting);
        waiting.sort_unstable_by_key(|candidate| rank_of(candidate.least));
        waiting.iter().take(PREFETCHED).for_each(|candidate| self.judge.prefetch(candidate));
        for (at, candidate) in waiting.iter().enumerate() {
            if candidate.least > self.limit {
                break;
            }
            waiting.get(at + PREFETCHED).inspect(|later| self.judge.prefetch(later));
            self.keep(candidate.row, (self.judge.costs)(self.query, candidate.row));
        }
        waiting.clear();
        self.waiting = waiting;
    }

    /// Takes a row whose cost is known.
    #[inline]
    pub fn keep(&mut self, row: u32, cost: f32) {
        if cost <= self.limit {
            self.best.offer(Ranked::new(cost, self.judge.ids.of(row), row));
            self.tighten();
        }
    }

    /// Evaluates what is left. The memory is freed here, where all the threads share that work.
    fn settle(&mut self) -> &mut Least<Ranked> {
        self.drop_hopeless();
        self.evaluate_waiting();
        self.waiting = Vec::new();
        self.ceilings = Least::new(self.k);
        &mut self.best
    }

    /// The results, best first.
    pub fn finish(&mut self) -> Vec<Ranked> {
        self.settle().take_sorted()
    }

    /// The rows of the results, with about the best first.
    pub fn best_rows(&mut self) -> Vec<u32> {
        self.drop_hopeless();
        let mut rows = self.take_certain();
        let wanted = self.k - rows.len();
        rows.extend(self.finish().into_iter().take(wanted).map(Ranked::row));
        rows
    }

    /// The rows of the results, in no order.
    pub fn all_rows(&mut self) -> Vec<u32> {
        self.settle().take().into_iter().map(Ranked::row).collect()
    }

    /// Takes out the waiting rows that are among the results whatever they cost. Those cost less than all but k can.
    fn take_certain(&mut self) -> Vec<u32> {
        if !self.best.is_empty() {
            return Vec::new();
        }
        self.waiting.sort_unstable_by_key(|candidate| rank_of(candidate.least));
        let least_of_others = self.waiting.get(self.k).map_or(f32::INFINITY, |candidate| candidate.least);
        let certain = self.waiting.extract_if(.., |candidate| candidate.most < least_of_others);
        certain.map(|candidate| candidate.row).collect()
    }

    /// The best row alone. If only one is in the running, its cost is not needed.
    pub fn nearest_row(&mut self) -> Option<u32> {
        self.drop_hopeless();
        if let ([only], true) = (&self.waiting[..], self.best.is_empty()) {
            return Some(only.row);
        }
        self.evaluate_waiting();
        self.best.cut();
        self.best.bound().map(Ranked::row)
    }
}

impl Sink for Shortlist<'_> {
    #[inline]
    fn limit(&self) -> f32 {
        self.limit
    }

    #[inline]
    fn offer(&mut self, candidate: Candidate) {
        if candidate.row == self.left_out {
            return;
        }
        if candidate.least == candidate.most {
            return self.keep(candidate.row, candidate.least);
        }
        /// Most lists stay shorter than this, and so allocate once.
        const FIRST_ROOM: usize = MIN_WAITING / 2;
        if self.waiting.capacity() == 0 {
            self.waiting.reserve(FIRST_ROOM);
        }
        self.waiting.push(candidate);
        if candidate.most < self.limit {
            self.ceilings.offer(rank_of(candidate.most));
            self.tighten();
        }
        if self.waiting.len() >= self.most_waiting {
            self.drop_hopeless();
            if 2 * self.waiting.len() >= self.most_waiting {
                self.evaluate_waiting();
            }
        }
    }
}
