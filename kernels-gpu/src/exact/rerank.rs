//! Ranking the first pass's candidates in f32.

use nearwarp_simt::{Global, block, kernel};

use super::{LEFT_TO_SCAN, Ranking, Tighten};
use crate::select::{Shortlist, Workspace};

/// Ranks each query's candidates. A block owns a query.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Rerank {
    pub ranking: Ranking,
    pub tighten: Tighten,
    /// The row in each slot of the tiles. If this is absent, slot `s` holds row `s`.
    pub row_of_slot: Global<u32>,
    /// A query whose list overflowed gets provisional results from one in this many of its candidates. With 0 there is
    /// no second pass, and it is left to [`super::Scan`].
    pub sample_step: u32,
}

kernel!(exact_rerank<A>(Rerank), threads: 512, blocks: 2, run: |args: Rerank| {
    args.rank(|query, row| args.ranking.cost(query, row))
});

/// [`Rerank`] for [rough](crate::score::pack::Normalization::is_rough) scores, which take the place of the costs. No
/// query may have a row of its own to leave out.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct RankByScores(pub Rerank);

kernel!(exact_by_scores<A>(RankByScores), threads: 512, blocks: 2, run: |RankByScores(args): RankByScores| {
    let query = block::index();
    let candidates = args.tighten.candidates;
    let count = candidates.counts.get(query);
    let entries = args.entries(query);
    let cost = |at| -f32::from_bits(entries.get(at)[0]);
    let id = |at| args.ranking.ids.of(args.row_of(entries.get(at)));
    // A query that goes on to the second pass needs true costs.
    let is_settled = (1..=candidates.capacity).contains(&count) && candidates.shrinkage(query) == 0;
    let write = || Shortlist::new(args.ranking.space).write_best_of((count, cost, id), args.ranking.results, query.into());
    if !(is_settled && write()) {
        args.rank(|query, row| args.ranking.cost_loading::<2>(query, row));
    }
});

impl Rerank {
    pub fn rank(self, cost: impl Fn(u32, u32) -> f32) {
        self.rank_up_to(u32::MAX, cost)
    }

    /// [`Self::rank`], where a query that is left with more than `most` candidates counts as one whose list overflowed.
    /// A second pass would take that query's list to be full, so a search that has one must not set a limit.
    #[inline(always)]
    pub fn rank_up_to(self, most: u32, cost: impl Fn(u32, u32) -> f32) {
        let Self { ranking, tighten, sample_step, .. } = self;
        let query = block::index();
        let is_refused = ranking.query_status.get(query) < LEFT_TO_SCAN;
        let entries = self.entries(query);
        let len = match tighten.apply(query).filter(|count| *count <= most) {
            Some(count) => count,
            None if sample_step > 0 && !is_refused => {
                let len = tighten.candidates.capacity / sample_step;
                let sampled = |at| Some(entries.get(at * sample_step));
                Workspace::claim().retain(len, sampled, |at, entry| entries.set(at, entry))
            }
            None => {
                block::sync();
                if block::thread() == 0 {
                    ranking.leave_to_scan(query);
                }
                return;
            }
        };
        let row_at = |at| self.row_of(entries.get(at));
        let mut list = Shortlist::new(ranking.space);
        ranking.offer_rows(&mut list, query, len, row_at, |row| cost(query, row));
        list.write(ranking.results, query.into());
    }

    pub(super) fn entries(&self, query: u32) -> Global<[u32; 2]> {
        self.tighten.candidates.entries.row(query, self.tighten.candidates.capacity)
    }

    pub(super) fn row_of(&self, [_, slot]: [u32; 2]) -> u32 {
        if self.row_of_slot.is_present() { self.row_of_slot.get(slot) } else { slot }
    }
}
