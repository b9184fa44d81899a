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
const PREFETCHED: usize = 4;

pub struct Shortlist<'a> {
    judge: &'a Judge<'a>,
    query: usize,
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
            left_out: NO_SLOT,
            limit: if is_accepted && k > 0 { f32::INFINITY } else { f32::NEG_INFINITY },
            ceilings: Least::new(k),
            waiting: Vec::with_capacity(MIN_WAITING / 4),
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
        size_of::<Candidate>() * (MIN_WAITING + (WAITING_PER_RESULT + 2) * k.min(rows))
    }

    /// Starts again for another query, and keeps the memory.
    pub fn restart(&mut self, query: usize) {
        self.query = query;
        self.limit = f32::INFINITY;
        self.ceilings.clear();
        self.waiting.clear();
        self.best.clear();
    }

    fn drop_hopeless(&mut self) {
        self.waiting.retain(|candidate| candidate.least <= self.limit);
    }

    /// Evaluates the likeliest candidates first, so that their costs rule others out.
    fn evaluate_waiting(&mut self) {
        self.waiting.sort_unstable_by_key(|candidate| rank_of(candidate.least));
        self.waiting.iter().take(PREFETCHED).for_each(|candidate| self.judge.prefetch(candidate));
        for (at, candidate) in self.waiting.iter().enumerate() {
            if candidate.least > self.limit {
                break;
            }
            self.waiting.get(at + PREFETCHED).inspect(|later| self.judge.prefetch(later));
            let cost = self.judge.cost_of(self.query, candidate);
            if cost <= self.limit {
                self.best.offer(Ranked::new(cost, self.judge.ids.of(candidate.row), candidate.row));
                self.limit = self.best.worst().map_or(self.limit, |worst| worst.cost().min(self.limit));
            }
        }
        self.waiting.clear();
    }

    /// The results, best first.
    pub fn finish(&mut self) -> Vec<Ranked> {
        self.drop_hopeless();
        self.evaluate_waiting();
        self.best.take_sorted()
    }

    /// The rows of the results, with about the best first.
    pub fn best_rows(&mut self) -> Vec<u32> {
        self.finish().into_iter().map(|result| result.row).collect()
    }

    /// The best row alone. If only one is in the running, its cost is not needed.
    pub fn nearest_row(&mut self) -> Option<u32> {
        self.drop_hopeless();
        if let ([only], true) = (&self.waiting[..], self.best.is_empty()) {
            return Some(only.row);
        }
        self.evaluate_waiting();
        self.best.worst().map(|best| best.row)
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
        self.waiting.push(candidate);
        if candidate.most < self.limit {
            self.ceilings.offer(rank_of(candidate.most));
            self.limit = self.ceilings.worst().map_or(self.limit, |worst| cost_of(*worst).min(self.limit));
        }
        if self.waiting.len() >= self.most_waiting {
            self.drop_hopeless();
            if 2 * self.waiting.len() >= self.most_waiting {
                self.evaluate_waiting();
            }
        }
    }
}
