//! The f32 evaluation of eight pairs at once, by a team that shares each load among several of them.
//!
//! One pair at a time takes two loads for each quad, and the L1 cache then bounds it. The bits are those of
//! [`crate::metric::cost`].

use nearwarp_simt::math::fma;
use nearwarp_simt::{Global, unroll, warp};

use crate::metric::{Metric, TEAM, cosine_gap, cost_loading, is_cosine_noise};
use crate::rows::Row;

const PAIRS: usize = TEAM as usize;

/// The cost of this lane's pair, in a tile of `ROWS` rows and 8 / `ROWS` queries. Lane `l` of a team has row `l % ROWS` and
/// query `l / ROWS`.
///
/// `query_at` gives a query's values, and `row_at` a row and its scale, as [`crate::metric::cost`] takes them. The rows are
/// of one matrix. Every lane of the warp must call, and makes the same calls of those two.
#[inline(always)]
pub fn tile_cost<const ROWS: usize>(
    metric: Metric,
    quads: u32,
    query_at: impl Fn(u32) -> Global<[f32; 4]>,
    row_at: impl Fn(u32) -> (Row, f32),
) -> f32 {
    let mut queries = [query_at(0); PAIRS];
    let mut rows = [row_at(0); PAIRS];
    unroll!(at in [1 2 3 4 5 6 7] => {
        if at < PAIRS / ROWS {
            queries[at] = query_at(at as u32);
        }
        if at < ROWS {
            rows[at] = row_at(at as u32);
        }
    });
    let sums = match metric {
        Metric::L2 => lane_sums::<ROWS>(&queries, &rows, quads, |q, x, _, sum| fma(q - x, q - x, sum)),
        _ => lane_sums::<ROWS>(&queries, &rows, quads, |q, x, scale, sum| fma(q, x * scale, sum)),
    };
    let sum = own_total(sums);
    if metric != Metric::Cosine {
        return if metric == Metric::L2 { sum } else { -sum };
    }
    let mut distance = cosine_gap(sum);
    // The few distances that are within rounding noise of 0 are worked out again, a pair of each team at a time.
    let noisy_lanes = warp::ballot(is_cosine_noise(distance, quads));
    let mut noisy_pairs = noisy_lanes.to_le_bytes().into_iter().fold(0, |pairs, of_team| pairs | u32::from(of_team));
    while noisy_pairs != 0 {
        let pair = noisy_pairs.trailing_zeros();
        let query = query_at(pair / ROWS as u32);
        let (row, scale) = row_at(pair % ROWS as u32);
        let cost = cost_loading::<1>(Metric::Cosine, |quad| query.get(quad), quads, row, scale);
        if warp::lane() % TEAM == pair {
            distance = cost;
        }
        noisy_pairs &= noisy_pairs - 1;
    }
    distance
}

/// Each pair's sum over this lane's quads.
#[inline(always)]
fn lane_sums<const ROWS: usize>(
    queries: &[Global<[f32; 4]>; PAIRS],
    rows: &[(Row, f32); PAIRS],
    quads: u32,
    term: impl Fn(f32, f32, f32, f32) -> f32,
) -> [f32; PAIRS] {
    let is_f32 = rows[0].0.as_f32_quads().is_some();
    let mut sums = [0.0; PAIRS];
    let mut quad = warp::lane() % TEAM;
    while quad < quads {
        let mut of_rows = [[0.0; 4]; PAIRS];
        let mut of_queries = [[0.0; 4]; PAIRS];
        unroll!(at in 8 => { if at < PAIRS / ROWS { of_queries[at] = queries[at].get(quad) } });
        if is_f32 {
            unroll!(at in 8 => { if at < ROWS { of_rows[at] = rows[at].0.f32_quad(quad) } });
        } else {
            unroll!(at in 8 => { if at < ROWS { of_rows[at] = rows[at].0.quad(quad.into()) } });
        }
        unroll!(pair in 8 => { unroll!(at in 4 => {
            sums[pair] = term(of_queries[pair / ROWS][at], of_rows[pair % ROWS][at], rows[pair % ROWS].1, sums[pair]);
        }); });
        quad += TEAM;
    }
    sums
}

/// The team's total for this lane's pair, added as [`warp::team_sum`] adds it. At each step, a lane hands its partner the
/// half of the sums that it will not need.
#[inline(always)]
fn own_total(mut sums: [f32; PAIRS]) -> f32 {
    unroll!(half in [4 2 1] => {
        let is_upper = warp::lane() & half as u32 != 0;
        unroll!(at in 4 => {
            if at < half {
                let (kept, handed) = if is_upper { (sums[half + at], sums[at]) } else { (sums[at], sums[half + at]) };
                sums[at] = kept + f32::from_bits(warp::shuffle_xor(handed.to_bits(), half as u32));
            }
        });
    });
    sums[0]
}
