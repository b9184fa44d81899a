//! The second pass of an exact search.
//!
//! A crowded query starts with provisional results: the best of the candidates that fitted in its list. A round of the
//! second pass refills the list with the rows that are at least as good as the last of those results, by their f32
//! costs and their ids. If they all fit, their best are the true results. If not, they are better provisional ones.
//!
//! A query that was shrunk to fit int8 goes the same way, since only the second pass can correct its scores.

use nearwarp_simt::matrix::TileFormat;
use nearwarp_simt::warp::LANES;
use nearwarp_simt::{block, kernel, unroll, warp};

use super::{ACCEPTED, Candidates, OnInt8, Ranking};
use crate::NONE;
use crate::crowd::{Crowd, CrowdSweep, ForTeam, Judge, SecondPass};
use crate::select::Shortlist;

/// Follows [`super::Rerank`]. It settles the queries whose results are final, and puts the others in the crowd. A warp
/// owns a query.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Enlist {
    pub ranking: Ranking,
    pub candidates: Candidates,
    pub crowd: Crowd,
}

kernel!(crowd_enlist<A>(Enlist), threads: 128, blocks: 8, run: enlist);

fn enlist(Enlist { ranking, candidates, crowd }: Enlist) {
    let query = block::grid_team::<LANES>();
    if query >= ranking.query_count || ranking.query_status.get(query) != ACCEPTED {
        return;
    }
    let count = candidates.counts.get(query);
    let is_shrunk = candidates.shrinkage(query) != 0;
    if count <= candidates.capacity && !is_shrunk {
        if warp::lane() == 0 {
            candidates.settle(query);
        }
        return;
    }
    // Two queries have the same lowest slot among their candidates about as often as they share a candidate, so that
    // slot is the key that puts like queries together.
    let entries = candidates.entries.row(query, candidates.capacity);
    let mut lowest = NONE;
    warp::for_each::<LANES>(count.min(candidates.capacity), |at| lowest = lowest.min(entries.get(at)[1]));
    let lowest = warp::min(lowest);
    warp::sync();
    if warp::lane() != 0 {
        return;
    }
    if is_shrunk {
        // Its first pass found the rows near another point, but their costs give a threshold for its own.
        let last_cost = ranking.results.values.get(ranking.last_result(query));
        candidates.thresholds.set(query, candidates.threshold_of(query, last_cost));
    }
    candidates.counts.set(query, 0);
    crowd.join(query, lowest);
}

/// Appends the rows that match or beat a query's provisional results. An entry is the bits of a cost, and a row.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Contest {
    pub ranking: Ranking,
    pub candidates: Candidates,
}

impl Judge for Contest {
    /// The cost of the query's last result.
    type Verdict = f32;

    fn threshold(&self, query: u32) -> f32 {
        self.candidates.thresholds.get(query)
    }

    fn shrinkage(&self, query: u32) -> u32 {
        self.candidates.shrinkage(query)
    }

    fn prefetch(&self, row: u32) {
        let ids = self.ranking.ids;
        if ids.wide.is_present() {
            ids.wide.prefetch_to_l1(row);
        }
    }

    fn open(&self, query: u32) -> f32 {
        let results = self.ranking.results;
        let value = results.values.get(self.ranking.last_result(query));
        if results.negated { -value } else { value }
    }

    #[inline(always)]
    fn offer(&self, last_costs: &mut ForTeam<f32>, queries: ForTeam<u32>, row: u32, costs: ForTeam<f32>) {
        let Self { ranking, candidates } = self;
        let contends = [0, 1, 2, 3].map(|at| row != NONE && queries[at] != NONE && costs[at] <= last_costs[at]);
        if !(contends[0] | contends[1] | contends[2] | contends[3]) {
            return;
        }
        // Where rows tie, every pair needs both ids, so they are all loaded before any is waited for.
        let last_id =
            |at: usize| ranking.results.ids.get(self.ranking.last_result(if contends[at] { queries[at] } else { 0 }));
        let last_ids = [0, 1, 2, 3].map(last_id);
        let id = ranking.ids.of(row);
        unroll!(at in 4 => {
            let query = queries[at];
            if contends[at] && (costs[at] < last_costs[at] || id <= last_ids[at]) && !ranking.is_own_row(query, row) {
                let place = candidates.counts.atomic_add(query, 1);
                if place < candidates.capacity {
                    candidates.entries.row(query, candidates.capacity).set(place, [costs[at].to_bits(), row]);
                }
            }
        });
    }
}

kernel!(
    second_rows<A>(SecondPass<CrowdSweep, Contest>), threads: crate::score::max_threads::<A>(), blocks: 1,
    run: |args: Self| args.sweep::<A>(TileFormat::F16)
);

kernel!(
    second8_rows<A>(OnInt8<SecondPass<CrowdSweep, Contest>>), threads: crate::score::max_threads::<A>(), blocks: 1,
    run: |args: Self| args.0.sweep::<A>(TileFormat::Int8)
);

/// Ends a round, by writing the best of each list that it filled. A block takes one query at a time.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct KeepBest {
    pub ranking: Ranking,
    pub candidates: Candidates,
    pub crowd: Crowd,
    /// After the last round, a query whose list overflowed again is left to the scan.
    pub is_last_round: bool,
}

kernel!(crowd_best<A>(KeepBest), threads: 512, blocks: 2, run: |args: KeepBest| {
    let mut member = block::index();
    while member < args.crowd.count() {
        args.apply(args.crowd.members.get(member));
        member += block::count();
    }
});

impl KeepBest {
    fn apply(&self, query: u32) {
        let Self { ranking, candidates, .. } = *self;
        if candidates.thresholds.get(query) == f32::INFINITY {
            return;
        }
        let count = candidates.counts.get(query);
        let len = count.min(candidates.capacity);
        let entries = candidates.entries.row(query, candidates.capacity);
        let mut list = Shortlist::new(ranking.space);
        let entry = |at| Some(entries.get(at)).map(|[cost, row]| (f32::from_bits(cost), row));
        list.offer_all(len, entry, |row| ranking.ids.of(row));
        list.write(ranking.results, query.into());
        if block::thread() != 0 {
            return;
        }
        if count == len {
            candidates.settle(query);
        } else if self.is_last_round {
            ranking.leave_to_scan(query);
        } else {
            candidates.counts.set(query, 0);
        }
    }
}
