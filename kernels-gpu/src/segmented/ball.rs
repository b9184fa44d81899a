//! The first points of its segment that are near each query, in the order of their numbers.

use nearwarp_simt::warp::{self, LANES};
use nearwarp_simt::{block, kernel};

use super::real::Real;
use super::scan::Query;
use super::search::Search;
use crate::select::MISSING;

/// A warp owns a query, and evaluates 32 points at a time until it has k. The metric is `l2`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct FirstInBall(pub Search);

kernel!(cloud_ball<A>(FirstInBall), threads: 256, blocks: 2, run: |FirstInBall(search): FirstInBall| {
    match (search.is_f64, search.quads) {
        (true, _) => first_in_ball::<f64>(search),
        (false, 1) => first_in_ball::<f32>(search.flat()),
        (false, _) => first_in_ball::<f32>(search),
    }
});

fn first_in_ball<T: Real>(search: Search) {
    let number = block::grid_team::<LANES>();
    if number >= search.query_count {
        return;
    }
    let k = search.spec.k;
    let query = Query::<T>::new(search.queries.cast(), number, search.quads, search.metric);
    let [start, end] = search.ranges.get(number);
    let ids = search.spec.ids.row(number, k);
    let costs = search.spec.values.cast::<T>().row(number, k);
    let mut count = 0;
    for round in 0..(end - start).div_ceil(LANES) {
        if count >= k {
            break;
        }
        let at = round * LANES + warp::lane();
        let point = start + at.min(end - start - 1);
        let cost = query.squared_distance(search.points_from::<T>(point));
        let is_inside = at < end - start && cost <= T::of(search.spec.max_cost);
        let inside = warp::ballot(is_inside);
        let rank = count + warp::rank_in(inside);
        if is_inside && rank < k {
            ids.set(rank, point.into());
            costs.set(rank, cost);
        }
        count += inside.count_ones();
    }
    warp::for_each::<LANES>(k.saturating_sub(count), |at| {
        ids.set(count + at, MISSING);
        costs.set(count + at, T::of(f64::INFINITY));
    });
}
