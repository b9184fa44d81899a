//! How the integer sums of int8 and of bits stand for scores, and what an epilogue does with the sums of any format.
//!
//! An integer accumulator holds the bits of [`ZERO`] plus the score. Products and biases are each within [`LIMIT`], so a
//! real score is never below [`LOWEST`]. The bits of minus infinity are a small negative integer, and with any product
//! added they stay below that. So that one bias rules a row out in every format.

use nearwarp_simt::math::round;
use nearwarp_simt::matrix::TileFormat;

/// The bits of the accumulator whose score is 0.
pub const ZERO: i32 = 1 << 30;
/// The greatest magnitude of a bias, and of a product of 16,384 dimensions.
pub const LIMIT: f32 = (1 << 28) as f32;
const LOWEST: f32 = -2.0 * LIMIT;
/// The upper bias of a row that int8 cannot hold. With any product added, it is above every lower score.
pub const ALWAYS: f32 = 2.01 * LIMIT;

/// The accumulator for a whole score that is not far beyond twice the limit.
pub fn to_sum(score: f32) -> f32 {
    f32::from_bits((ZERO + score as i32) as u32)
}

/// The least whole number that is not below `value`.
pub fn ceiling(value: f32) -> f32 {
    let nearest = round(value);
    if nearest < value { nearest + 1.0 } else { nearest }
}

/// The score in an accumulator.
#[inline(always)]
pub fn score_of(format: TileFormat, sum: f32) -> f32 {
    match format {
        TileFormat::F16 => sum,
        _ if (sum.to_bits() as i32) < ZERO + LOWEST as i32 => f32::NEG_INFINITY,
        _ => (sum.to_bits() as i32 - ZERO) as f32,
    }
}

/// A score that is not above that of an int8 accumulator, however the conversion to f32 rounds.
pub fn score_below(sum: f32) -> f32 {
    let score = score_of(TileFormat::Int8, sum);
    score - score.abs() * f32::EPSILON
}

/// The accumulator that a score must reach to reach `threshold`. None reaches infinity or NaN.
#[inline(always)]
pub fn sum_to_reach(format: TileFormat, threshold: f32) -> f32 {
    match format {
        TileFormat::F16 => threshold,
        _ if threshold <= ALWAYS => to_sum(ceiling(threshold.max(LOWEST))),
        _ => f32::from_bits(i32::MAX as u32),
    }
}

#[inline(always)]
pub fn reaches(format: TileFormat, sum: f32, wanted: f32) -> bool {
    match format {
        TileFormat::F16 => sum >= wanted,
        _ => sum.to_bits() as i32 >= wanted.to_bits() as i32,
    }
}

/// The greatest of four accumulators. Hopper takes the greatest of three integers at once.
#[inline(always)]
pub fn greatest(format: TileFormat, [a, b, c, d]: [f32; 4]) -> f32 {
    match format {
        TileFormat::F16 => a.max(b).max(c.max(d)),
        _ => {
            let [a, b, c, d] = [a, b, c, d].map(|sum| sum.to_bits() as i32);
            f32::from_bits(a.max(b).max(c).max(d) as u32)
        }
    }
}
