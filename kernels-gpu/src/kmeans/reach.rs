//! How far an int8 score can be behind the best, and its centroid still be the nearest. `docs/exactness.md` derives it.
//!
//! With the right bias, an int8 score gives the exact distance between the rounded point and the rounded centroid. That
//! is within the two residuals of the true distance, which is a much tighter bound than the one for products.

use nearwarp_simt::math::fma;

use crate::score::integers::ZERO;

/// This factor covers the rounding of the f32 evaluation, and that of the arithmetic here.
const MARGIN: f32 = 1.0 + 1.0 / 1024.0;
/// No two vectors of int8 are this far apart, in squared steps.
const MAX_SQUARE: u32 = 1 << 30;

/// The least accumulator that a point's nearest centroid can have, if some centroid's is `best`.
///
/// `point_square` is the rounded point's squared length. The nearest centroid is at most `spread` further from it than
/// that one, once all are rounded. The result never falls as `best` grows, nor grows with `spread`.
#[inline(always)]
pub fn least_sum(best: f32, point_square: u32, spread: f32) -> f32 {
    let origin = point_square + 2 * ZERO as u32;
    // The bias was rounded up, by at most a half.
    let square = (origin + 1).wrapping_sub(best.to_bits() << 1) as f32;
    // Halving the exponent gives a root that is up to 6% too large, and never too small.
    let distance = f32::from_bits(square.to_bits().div_ceil(2) + (1f32.to_bits() >> 1));
    let reach = MARGIN * fma(spread, fma(2.0, distance, spread), square);
    f32::from_bits((origin - (reach as u32).min(MAX_SQUARE - 1) - 1) / 2)
}
