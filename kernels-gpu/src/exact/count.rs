//! Counting the rows within a radius, for a result that is too large to hold.

use nearwarp_simt::{Global, block, kernel};

use super::rank::scanned_row;
use super::{Ranking, share_of};
use crate::NONE;
use crate::metric::TEAM;

/// Adds to `total` the number of pairs of a query and a row whose cost is at most `max_cost`. The grid has the same
/// number of blocks for each query, and those share out the rows. Memory bandwidth bounds it.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct CountWithin {
    pub ranking: Ranking,
    /// If present, only these rows are counted.
    pub chosen: Global<u32>,
    /// If present, a bit for each slot that may be counted.
    pub mask: Global<u32>,
    pub max_cost: f32,
    pub total: Global<u64>,
}

kernel!(exact_count_within<A>(CountWithin), threads: 256, blocks: 3, run: |args: CountWithin| {
    let ranking = args.ranking;
    let queries = args.ranking.query_count.max(1);
    let (first, len) = share_of(ranking.row_count, block::index() / queries, block::count() / queries);
    let teams = block::threads() / TEAM;
    let team = block::thread() / TEAM;
    let mut left = len;
    let mut count = 0u64;
    while left > 0 {
        let row = if team < left { scanned_row(args.chosen, args.mask, first + (len - left) + team) } else { NONE };
        let cost = ranking.cost(block::index() % queries, row);
        count += u64::from(row != NONE && cost <= args.max_cost);
        left = left.saturating_sub(teams);
    }
    if count > 0 && block::thread().is_multiple_of(TEAM) {
        args.total.atomic_add(0, count);
    }
});
