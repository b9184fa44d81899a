//! The one f32 evaluation of each metric. It adds in the order that a GPU's lanes do, and so gives the same bits.

use std::ops::Add;

use nearwarp_kernels::metric::{cosine_gap, is_cosine_noise};

use super::simd::f32_sum;
use crate::base::Metric;
use crate::device::Instructions;

const WARP_LANES: usize = 32;

/// The cost of a row for a query. Under cosine the query has unit length, and `row_scale` is the row's [`inverse_norm`].
/// Otherwise that is 1.
#[inline]
pub fn cost(instructions: Instructions, metric: Metric, query: &[f32], row: &[f32], row_scale: f32) -> f32 {
    match metric {
        Metric::InnerProduct => -f32_sum::<false>(instructions, query, row, row_scale),
        Metric::Cosine => match cosine_gap(f32_sum::<false>(instructions, query, row, row_scale)) {
            gap if is_cosine_noise(gap, row.len().div_ceil(4) as u32) => {
                0.5 * f32_sum::<true>(instructions, query, row, row_scale)
            }
            gap => gap,
        },
        _ => f32_sum::<true>(instructions, query, row, row_scale),
    }
}

#[inline]
pub fn differing_bits(instructions: Instructions, query: &[u8], row: &[u8]) -> f32 {
    let (query, query_rest) = query.as_chunks();
    let (row, row_rest) = row.as_chunks();
    instructions.run(
        #[inline(always)]
        || {
            let words =
                query.iter().zip(row).map(|(a, b)| (u64::from_ne_bytes(*a) ^ u64::from_ne_bytes(*b)).count_ones());
            let rest = query_rest.iter().zip(row_rest).map(|(a, b)| (a ^ b).count_ones());
            words.chain(rest).fold(0, u32::wrapping_add) as f32
        },
    )
}

/// Adds up `len` items as a warp does. Item `i` goes to lane `i % 32`, and the lanes are added as a tree.
#[inline(always)]
pub fn warp_sum<T: Copy + Default + Add<Output = T>>(len: usize, mut add_item: impl FnMut(usize, T) -> T) -> T {
    let mut lanes = [T::default(); WARP_LANES];
    for item in 0..len {
        lanes[item % WARP_LANES] = add_item(item, lanes[item % WARP_LANES]);
    }
    for half in [16, 8, 4, 2, 1] {
        for lane in 0..half {
            lanes[lane] = lanes[lane] + lanes[lane + half];
        }
    }
    lanes[0]
}

/// A warp's sum of the squares of `dim` terms, if each lane adds its quads' terms one by one.
pub fn warp_sum_of_squares(dim: usize, term: impl Fn(usize) -> f64) -> f64 {
    warp_sum(dim.div_ceil(4), |quad, sum| {
        (4 * quad..dim.min(4 * quad + 4)).fold(sum, |sum, at| sum + term(at) * term(at))
    })
}

/// A warp's sum of the squares of some values, if each lane adds whole quads.
pub fn square_in_f64<T: Copy + Into<f64>>(values: &[T]) -> f64 {
    let square = |quad: &[T]| quad.iter().map(|value| (*value).into() * (*value).into()).sum::<f64>();
    let (quads, rest) = values.as_chunks::<4>();
    warp_sum(values.len().div_ceil(4), |quad, sum| {
        sum + quads.get(quad).map_or_else(|| square(rest), |own| square(own))
    })
}

/// One over the row's length, or 0 for a row shorter than the least normal f32.
pub fn inverse_norm(values: &[f32]) -> f32 {
    let norm = square_in_f64(values).sqrt();
    if norm >= f64::from(f32::MIN_POSITIVE) { (1.0 / norm) as f32 } else { 0.0 }
}

/// What a vector is multiplied by before it is evaluated under a metric.
pub fn scale_under(metric: Metric, values: &[f32]) -> f32 {
    if metric == Metric::Cosine { inverse_norm(values) } else { 1.0 }
}

pub fn scaled(values: &[f32], scale: f32) -> Vec<f32> {
    values.iter().map(|value| value * scale).collect()
}
