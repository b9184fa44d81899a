//! The last step of the method that uses tensor cores: ranking each query's listed points in f32.

use nearwarp_simt::warp::{self, LANES};
use nearwarp_simt::{Global, block, kernel};

use super::tensor::RangePass;
use super::warp_list::WarpList;
use crate::NONE;
use crate::exact::Ranking;
use crate::metric::{Metric, TEAM};
use crate::pair_tile::tile_cost;
use crate::select::rank_of;

/// A block owns consecutive queries, so that their points are often in its L1 cache. Its warps take them in turn, each
/// with a [`WarpList`]. A query whose list overflowed ranks its whole range.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct RankListed {
    pub pass: RangePass,
    pub ranking: Ranking,
    pub block_queries: u32,
    /// This is lowered to the position of the first bad element of these queries, counting from `first_position`.
    pub first_bad: Global<u64>,
    pub first_position: u64,
}

kernel!(segments_rank<A>(RankListed), threads: RankListed::MAX_THREADS, blocks: 1, run: |args: RankListed| {
    let first = block::index() * args.block_queries;
    let end = args.ranking.query_count.min(first + args.block_queries);
    let mut query = first + warp::index();
    while query < end {
        args.rank(query);
        warp::sync();
        query += block::threads() / LANES;
    }
});

impl RankListed {
    pub const MAX_THREADS: u32 = 640;

    fn rank(&self, query: u32) {
        let Self { pass, ranking, .. } = *self;
        let results = ranking.results;
        let [start, end] = pass.ranges.get(query);
        let count = pass.candidates.counts.get(query);
        let has_overflowed = count > pass.candidates.capacity;
        let status = ranking.query_status.get(query);
        if status != NONE && warp::lane() == 0 {
            let position = u64::from(query) * ranking.rows.first.dim + u64::from(status);
            self.first_bad.atomic_min(0, self.first_position + position);
        }
        let len = match () {
            () if status != NONE => 0,
            () if has_overflowed => end - start,
            () => count,
        };
        let mut list = WarpList::new(results.width);
        for round in 0..len.div_ceil(LANES) {
            let at = round * LANES + warp::lane();
            // Lanes past the end repeat the last point, which costs no more reads from memory.
            let place = at.min(len - 1);
            let point = if has_overflowed {
                start + place
            } else {
                pass.listed.row(query, pass.candidates.capacity).get(place)
            };
            let key = WarpList::key(rank_of(self.cost_of_own(query, point)), point);
            if !list.has_room_for_push() {
                list.sort();
            }
            list.push(at < len && i64::from(point) - i64::from(query) != ranking.own_row, key);
        }
        list.sort();
        list.write(results.ids.row(query, results.width), results.values.row(query, results.width), results.negated);
    }

    /// The cost of each lane's own point. The whole warp calls.
    fn cost_of_own(&self, query: u32, point: u32) -> f32 {
        let Ranking { rows, metric, inverse_norms, queries, query_quads, .. } = self.ranking;
        let row_at = |at: u32| {
            let point = warp::shuffle(point, warp::lane() / TEAM * TEAM + at);
            (rows.first.row(point.into()), if metric == Metric::Cosine { inverse_norms.get(point) } else { 1.0 })
        };
        tile_cost::<{ TEAM as usize }>(metric, rows.quads(), |_| queries.row(query, query_quads), row_at)
    }
}
