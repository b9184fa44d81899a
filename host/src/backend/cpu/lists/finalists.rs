//! Choosing the rows that are to be re-ranked, among candidates whose estimates are known.
//!
//! A query meets several times as many candidates as it keeps. A `Shortlist` would look up the id of each, and store
//! 16 bytes. Here each takes 8, and ids are looked up only to break a tie.

use super::buffered;
use crate::backend::cpu::pass::{Candidate, Sink};
use crate::backend::cpu::simd::prefetch_bytes;
use crate::backend::cpu::slots::Ids;
use crate::data::{cost_of, rank_of};

/// Most searches re-rank no more than half this many rows, and so allocate once.
const FIRST_ROOM: usize = 512;

/// The `count` rows that have the least estimates.
pub struct Finalists<'a> {
    count: usize,
    /// Rows with equal estimates are kept in the order of these ids.
    tie_breaks: Ids<'a>,
    limit: f32,
    /// Each has the rank of its estimate in its high half, and its row in its low one.
    entries: Vec<u64>,
}

fn rank_in(entry: u64) -> u32 {
    (entry >> 32) as u32
}

fn row_in(entry: u64) -> u32 {
    entry as u32
}

impl<'a> Finalists<'a> {
    /// `count` is at least 1. A query that is not accepted finds nothing.
    pub fn new(count: usize, tie_breaks: Ids<'a>, is_accepted: bool) -> Self {
        let limit = if is_accepted { f32::INFINITY } else { f32::NEG_INFINITY };
        Self { count, tie_breaks, limit, entries: Vec::new() }
    }

    /// Drops all but the best, and lowers the limit to the worst of those.
    #[inline(never)]
    fn cut(&mut self) {
        if self.entries.len() <= self.count {
            return;
        }
        let (_, worst, dropped) = self.entries.select_nth_unstable(self.count - 1);
        let worst_rank = rank_in(*worst);
        if dropped.iter().any(|entry| rank_in(*entry) == worst_rank) {
            let key = |entry: &u64| (rank_in(*entry), self.tie_breaks.of(row_in(*entry)));
            self.entries.select_nth_unstable_by_key(self.count - 1, key);
        }
        self.entries.truncate(self.count);
        self.limit = cost_of(worst_rank);
    }

    /// Takes the rows out, in no order.
    pub fn take_rows(&mut self) -> Vec<u32> {
        self.cut();
        std::mem::take(&mut self.entries).into_iter().map(row_in).collect()
    }
}

impl Sink for Finalists<'_> {
    #[inline]
    fn limit(&self) -> f32 {
        self.limit
    }

    #[inline]
    fn offer(&mut self, candidate: Candidate) {
        let room = self.count.saturating_mul(2);
        if self.entries.capacity() == 0 {
            self.entries.reserve_exact(room.min(FIRST_ROOM));
        }
        self.entries.push(u64::from(rank_of(candidate.least)) << 32 | u64::from(candidate.row));
        if self.entries.len() == room {
            self.cut();
        }
    }

    #[inline]
    fn prefetch(&self) {
        prefetch_bytes(self.entries.as_ptr_range().end.cast(), buffered::ROOM * size_of::<u64>());
    }
}
