//! Ranking the first pass's candidates in f32.

use nearwarp_simt::{Global, block, kernel, warp};

use super::{LEFT_TO_SCAN, Ranking, Tighten};
use crate::NONE;
use crate::crowd::Crowd;
use crate::select::Shortlist;

/// Ranks each query's candidates. A block owns a query.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Rerank {
    pub ranking: Ranking,
    pub tighten: Tighten,
    /// The row in each slot of the tiles. If this is absent, slot `s` holds row `s`.
    pub row_of_slot: Global<u32>,
    /// Takes the queries whose candidates overflowed. If it is absent, they are left to [`super::Scan`].
    pub crowd: Crowd,
    /// A crowded query's provisional results come from one in this many of its candidates.
    pub sample_step: u32,
}

kernel!(exact_rerank<A>(Rerank), threads: 512, blocks: 2, run: |args: Rerank| {
    args.rank(|query, row| args.ranking.cost(query, row))
});

impl Rerank {
    pub fn rank(self, cost: impl Fn(u32, u32) -> f32) {
        let Self { ranking, tighten, crowd, .. } = self;
        let candidates = tighten.candidates;
        let query = block::index();
        let count = tighten.apply(query);
        let is_refused = ranking.query_status.get(query) < LEFT_TO_SCAN;
        let (len, step) = match count {
            Some(count) => (count, 1),
            None if crowd.is_present() && !is_refused => {
                (candidates.capacity / self.sample_step.max(1), self.sample_step)
            }
            None => {
                block::sync();
                if block::thread() == 0 {
                    ranking.leave_to_scan(query);
                }
                return;
            }
        };
        let entries = self.entries(query);
        let mut list = Shortlist::new(ranking.space);
        ranking.offer_rows(&mut list, query, len, |at| self.row_of(entries.get(at * step)), |row| cost(query, row));
        list.write(ranking.results, query.into());
        if crowd.is_present() && warp::index() == 0 {
            if count.is_none() {
                self.join_crowd(query);
            } else if warp::lane() == 0 {
                candidates.settle(query);
            }
        }
    }

    pub(super) fn entries(&self, query: u32) -> Global<[u32; 2]> {
        self.tighten.candidates.entries.row(query, self.tighten.candidates.capacity)
    }

    pub(super) fn row_of(&self, [_, slot]: [u32; 2]) -> u32 {
        if self.row_of_slot.is_present() { self.row_of_slot.get(slot) } else { slot }
    }

    /// Two queries have the same lowest slot among their candidates about as often as they share a candidate, so that
    /// slot is the key that puts like queries together. One warp calls.
    fn join_crowd(&self, query: u32) {
        let candidates = self.tighten.candidates;
        let entries = self.entries(query);
        let mut lowest = NONE;
        warp::for_each::<{ warp::LANES }>(candidates.capacity, |at| lowest = lowest.min(entries.get(at)[1]));
        let lowest = warp::min(lowest);
        if warp::lane() == 0 {
            self.crowd.join(query, lowest);
            candidates.counts.set(query, 0);
        }
    }
}
