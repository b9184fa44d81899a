//! The one f32 evaluation of each metric, which every exact result comes from.
//!
//! A team of eight lanes takes one pair. Lane `l` sums the groups of four dimensions `l, l + 8, ..` in order, with
//! fused multiply-adds, and the eight sums are added as a tree.

use nearwarp_simt::math::{fma, sqrt_f64};
use nearwarp_simt::{unroll, warp};

use crate::rows::Row;

/// Lanes that evaluate one distance.
pub const TEAM: u32 = 8;

#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Metric {
    L2,
    InnerProduct,
    Cosine,
}

impl Metric {
    pub fn largest_first(self) -> bool {
        self == Self::InnerProduct
    }
}

/// The cost of a row for a query, which is smallest for the best row: the distance, or minus the inner product. Every
/// lane of the warp must call.
///
/// `query` gives groups of four dimensions. For cosine they are already scaled to unit length, and `row_scale` is the
/// row's [`inverse_norm`]. Swapping the two vectors gives the same bits.
pub fn cost(metric: Metric, query: impl Fn(u32) -> [f32; 4], quads: u32, row: Row, row_scale: f32) -> f32 {
    cost_loading::<4>(metric, query, quads, row, row_scale)
}

/// [`cost`] with a choice of how many 16-byte loads of an f32 row each lane keeps in flight. Fewer loads take fewer
/// registers, and the result has the same bits.
pub fn cost_loading<const LOADS: usize>(
    metric: Metric,
    query: impl Fn(u32) -> [f32; 4],
    quads: u32,
    row: Row,
    row_scale: f32,
) -> f32 {
    let part = match metric {
        Metric::L2 => lane_sum::<LOADS>(&query, quads, row, |q, x, sum| fma(q - x, q - x, sum)),
        _ => lane_sum::<LOADS>(&query, quads, row, |q, x, sum| fma(q, x * row_scale, sum)),
    };
    let sum = warp::team_sum::<TEAM>(part);
    match metric {
        Metric::L2 => sum,
        Metric::InnerProduct => -sum,
        Metric::Cosine => cosine_distance(sum, query, quads, row, row_scale),
    }
}

/// The Hamming distance between the first `quads` quads of two rows of packed bits. Every lane of the warp must call.
pub fn differing_bits(query: Row, quads: u32, row: Row) -> f32 {
    let mut count = 0;
    warp::for_each::<TEAM>(quads, |quad| count += (query.word(quad) ^ row.word(quad)).count_ones());
    warp::team_count::<TEAM>(count) as f32
}

/// The most that rounding can make of `1 - cos` for a vector and itself, in units of the precision's rounding error.
///
/// A lane adds 16 terms for each 128 dimensions. The tree of sums and the scaling to unit length cost under 16 more.
/// Padding a row does not change the result, since no padding crosses a multiple of 128 dimensions.
pub fn cosine_noise(quads: u32) -> u32 {
    16 * quads.div_ceil(32) + 16
}

/// `1 - cos`, as it comes from the sum of the products.
pub fn cosine_gap(cosine: f32) -> f32 {
    (1.0 - cosine).min(2.0)
}

pub fn is_cosine_noise(gap: f32, quads: u32) -> bool {
    gap <= cosine_noise(quads) as f32 * (f32::EPSILON / 2.0)
}

/// `1 - cos`, unless that is within rounding noise of 0. It is then worked out again as half the squared distance
/// between the unit vectors, which loses no digits and is exactly 0 for an identical row.
fn cosine_distance(cosine: f32, query: impl Fn(u32) -> [f32; 4], quads: u32, row: Row, row_scale: f32) -> f32 {
    let distance = cosine_gap(cosine);
    let is_noise = is_cosine_noise(distance, quads);
    if warp::ballot(is_noise) == 0 {
        return distance;
    }
    let mut squares = 0.0;
    warp::for_each::<TEAM>(quads, |quad| {
        let query_values = query(quad);
        let row_values = row.quad(quad.into());
        unroll!(at in 4 => {
            let difference = query_values[at] - row_values[at] * row_scale;
            squares = fma(difference, difference, squares);
        });
    });
    let squares = warp::team_sum::<TEAM>(squares);
    if is_noise { 0.5 * squares } else { distance }
}

fn lane_sum<const LOADS: usize>(
    query: impl Fn(u32) -> [f32; 4],
    quads: u32,
    row: Row,
    term: impl Fn(f32, f32, f32) -> f32,
) -> f32 {
    const { assert!(matches!(LOADS, 1..=4), "the sum below is unrolled four times") };
    let add = |quad: u32, x: [f32; 4], sum: f32| {
        let q = query(quad);
        term(q[3], x[3], term(q[2], x[2], term(q[1], x[1], term(q[0], x[0], sum))))
    };
    let mut quad = warp::lane() % TEAM;
    let mut sum = 0.0;
    if let Some(words) = row.as_f32_quads() {
        // This loop adds the groups in the same order as the plain one below.
        while quad + (LOADS as u32 - 1) * TEAM < quads {
            let x: [_; LOADS] = core::array::from_fn(|at| words.skip(quad).get(at as u32 * TEAM));
            unroll!(at in 4 => { if let Some(x) = x.get(at) { sum = add(quad + at as u32 * TEAM, *x, sum) } });
            quad += LOADS as u32 * TEAM;
        }
    }
    while quad < quads {
        sum = add(quad, row.quad(quad.into()), sum);
        quad += TEAM;
    }
    sum
}

/// One over the row's length, or 0 for a row shorter than the least normal f32. A team of `LANES` lanes calls.
///
/// The squares are summed in f64, where they neither overflow nor vanish. A team of eight adds them in the order of a
/// whole warp, so a vector gets the same factor as a query and as a row.
pub fn inverse_norm<const LANES: u32>(row: Row, quads: u32) -> f32 {
    const { assert!(LANES == TEAM || LANES == warp::LANES) };
    let mut sums = [0.0; 4];
    warp::for_each::<LANES>(quads, |quad| {
        let squares = row.quad(quad.into()).map(|x| f64::from(x) * f64::from(x)).iter().sum::<f64>();
        // A lane of a small team stands in for four lanes of a warp, which take turns.
        let [current, second, third, fourth] = sums;
        sums =
            if LANES == TEAM { [second, third, fourth, current + squares] } else { [current + squares, 0.0, 0.0, 0.0] };
    });
    // These are the first two levels of the warp's tree, which give the same bits whoever's turn it is.
    let lane_sum = if LANES == TEAM { (sums[0] + sums[2]) + (sums[1] + sums[3]) } else { sums[0] };
    let norm = sqrt_f64(warp::team_sum_f64::<LANES>(lane_sum));
    if norm >= f64::from(f32::MIN_POSITIVE) { (1.0 / norm) as f32 } else { 0.0 }
}
