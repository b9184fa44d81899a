//! The f32 side: evaluating rows for one query, and writing the best.

use nearwarp_simt::{Global, block, kernel};

use super::{LEFT_TO_SCAN, Tighten};
use crate::NONE;
use crate::metric::{Measure, TEAM, cost};
use crate::rows::Rows;
use crate::score::pack::is_allowed;
use crate::select::{Key, Results, Shortlist, ShortlistSpace};

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Ranking {
    pub rows: Rows,
    pub row_count: u32,
    pub measure: Measure,
    /// For cosine only.
    pub inverse_norms: Global<f32>,
    /// If absent, a row's id is its number.
    pub ids: Global<u64>,
    pub queries: Global<[f32; 4]>,
    pub query_count: u32,
    pub query_quads: u32,
    /// Query `q` never gets row `q + own_row`.
    pub own_row: i64,
    pub space: ShortlistSpace,
    pub results: Results,
    pub verdicts: Global<u32>,
    /// For each query, how many slices of its scan are done; then the length of `left_over`.
    pub counters: Global<u32>,
    /// The queries that the filter gave up on.
    pub left_over: Global<u32>,
}

impl Ranking {
    /// A value of `own_row` that excludes nothing.
    pub const NO_OWN_ROW: i64 = i64::MIN;

    /// Offers `row_at(0..len)` to the list, leaving out any that is [`NONE`].
    fn offer_rows(&self, list: &mut Shortlist, query: u32, len: u32, row_at: impl Fn(u32) -> u32) {
        let (teams, team, member) = (block::threads() / TEAM, block::thread() / TEAM, block::thread() % TEAM);
        let values = self.queries.row(query, self.query_quads);
        let quads = self.rows.quads();
        let mut left = len;
        // A team evaluates up to eight rows, and each of its lanes keeps one result.
        while left > 0 {
            let (start, batch) = (len - left, left.min(block::threads()));
            let my_place = member * teams + team;
            let my_row = if my_place < batch { row_at(start + my_place) } else { NONE };
            let mut my_cost = 0.0;
            for turn in 0..batch.div_ceil(teams.max(1)) {
                let row = nearwarp_simt::warp::shuffle(my_row, block::thread() % 32 - member + turn);
                let (row, quads) = if row == NONE { (0, 0) } else { (row, quads) };
                let scale = if self.measure == Measure::Cosine { self.inverse_norms.get(row) } else { 1.0 };
                let cost = cost(self.measure, |quad| values.get(quad), quads, self.rows.row(row.into()), scale);
                my_cost = if turn == member { cost } else { my_cost };
            }
            let wanted = my_row != NONE && i64::from(my_row) - i64::from(query) != self.own_row;
            list.offer(wanted.into(), |_| {
                Key::new(my_cost, if self.ids.is_present() { self.ids.get(my_row) } else { my_row.into() })
            });
            left -= batch;
        }
    }
}

/// Ranks each query's candidates, or passes the query on to [`Scan`]. A block owns a query.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Rerank {
    pub ranking: Ranking,
    pub tighten: Tighten,
    pub row_of_slot: Global<u32>,
}

kernel!(exact_rerank<A>(Rerank), threads: 512, blocks: 2, run: rerank);

fn rerank(Rerank { ranking, tighten, row_of_slot }: Rerank) {
    let query = block::index();
    let Some(count) = tighten.apply(query) else {
        if block::thread() == 0 {
            ranking.left_over.set(ranking.counters.atomic_add(ranking.query_count, 1), query);
            ranking.verdicts.set(query, ranking.verdicts.get(query).min(LEFT_TO_SCAN));
        }
        return;
    };
    let entries = tighten.candidates.entries.row(query, tighten.candidates.capacity);
    let mut list = Shortlist::new(ranking.space);
    ranking.offer_rows(&mut list, query, count, |at| row_of_slot.get(entries.get(at)[1]));
    list.write(ranking.results, query.into());
}

/// Evaluates every row for some queries. Bandwidth bounds it, since no two queries share a read.
///
/// Only the device knows how many queries are left over. When they are fewer than the blocks, each is cut into slices,
/// and the block that ends a query's last slice merges them.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Scan {
    pub ranking: Ranking,
    /// Whether to take every query, and not just those left over.
    pub all: bool,
    /// If present, a bit for each row that may be returned.
    pub mask: Global<u32>,
    pub most_slices: u32,
    /// A row for each block.
    pub partial: Results,
}

kernel!(exact_scan<A>(Scan), threads: 256, blocks: 3, run: scan);

fn scan(args: Scan) {
    let ranking = args.ranking;
    let queries = if args.all { ranking.query_count } else { ranking.counters.get(ranking.query_count) };
    let slices = (block::count() / queries.max(1)).min(args.most_slices).max(1);
    let mut task = block::index();
    while task < queries * slices {
        let (place, slice) = (task / slices, task % slices);
        let query = if args.all { place } else { ranking.left_over.get(place) };
        let rows = if ranking.verdicts.get(query) >= LEFT_TO_SCAN { ranking.row_count } else { 0 };
        let edge = |slice: u32| slice * (rows / slices) + slice.min(rows % slices);
        let (first, end) = (edge(slice), edge(slice + 1));
        let mut list = Shortlist::new(ranking.space);
        ranking.offer_rows(&mut list, query, end - first, |at| {
            if is_allowed(args.mask, first + at) { first + at } else { NONE }
        });
        let (mut results, mut row) = if slices > 1 { (args.partial, task) } else { (ranking.results, query) };
        loop {
            list.write(results, row.into());
            if !results.partial || !is_last_slice(ranking.counters.skip(query), slices) {
                break;
            }
            list.clear();
            merge(&mut list, args.partial, place * slices, slices);
            (results, row) = (ranking.results, query);
        }
        task += block::count();
    }
}

/// The fences put every slice's results before the count, and the count before the merge's reads.
fn is_last_slice(done: Global<u32>, slices: u32) -> bool {
    block::fence_device();
    block::sync();
    let is_last = block::sync_any(block::thread() == 0 && done.atomic_add(0, 1) == slices - 1);
    block::fence_device();
    is_last
}

fn merge(list: &mut Shortlist, partial: Results, first_row: u32, rows: u32) {
    let mut at = u64::from(first_row) * u64::from(partial.width);
    let end = at + u64::from(rows) * u64::from(partial.width);
    while at < end {
        let mine = at + u64::from(block::thread());
        list.offer((mine < end).into(), |_| Key::new(partial.values.get(mine), partial.ids.get(mine)));
        at += u64::from(block::threads());
    }
}
