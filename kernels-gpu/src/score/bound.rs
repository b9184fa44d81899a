//! How far a tensor-core score can be from what the f32 evaluation implies. `docs/exactness.md` derives it.
//!
//! The error splits into a part for the row and a part for the query, each called a slack. A row's slack goes into its
//! bias, so a long row loosens the first pass for itself alone.

use nearwarp_simt::math::sqrt;

use crate::metric::Metric;

/// The relative error of one f32 rounding.
const ROUNDING: f32 = f32::EPSILON / 2.0;
/// What the bound assumes of tensor cores: for each dimension, this much of the sum of the terms' magnitudes.
pub const TENSOR_ERROR_PER_DIM: f32 = 4.0 * ROUNDING;
/// The least normal f16. Tensor cores align products by their exponent fields, so in that sum a smaller value counts as
/// this much.
pub const MIN_NORMAL_F16: f32 = 1.0 / 16384.0;
/// The usual ratio of an f16 residual to its vector. The bound holds for any value, and is tightest near this one.
const BALANCE: f32 = 1.0 / 4096.0;
/// The longest f16 residual of a unit vector.
const UNIT_RESIDUAL: f32 = 1.01 / 2048.0;
/// This factor covers rounding in the slack's own arithmetic.
const MARGIN: f32 = 1.0 + 1.0 / 256.0;
/// This term covers underflow in the slack's own arithmetic.
const FLOOR: f32 = 1.0 / (1u64 << 60) as f32;

/// The squared length of a normalized vector, and the squared length of the error that rounding it to the tile's format
/// makes.
#[derive(Clone, Copy)]
pub struct Squares {
    pub vector: f32,
    pub residual: f32,
}

impl Squares {
    /// The values for a vector of this squared length whose rounding error is of the usual size.
    pub fn typical(vector: f32) -> Self {
        Self { vector, residual: vector * BALANCE * BALANCE }
    }
}

/// The relative error from everything but the rounding to f16: the tensor cores' sums, the f32 evaluation, centring and
/// the bias.
fn arithmetic_error(padded_dim: u32) -> f32 {
    padded_dim as f32 * (TENSOR_ERROR_PER_DIM + ROUNDING) + 64.0 * ROUNDING
}

/// What counting subnormal values as [`MIN_NORMAL_F16`] can add to the tensor cores' error. It is absolute, and depends
/// only on the sum of the two vectors' lengths, of which `lengths` is the caller's share.
fn subnormal_error(padded_dim: u32, lengths: f32) -> f32 {
    padded_dim as f32 * TENSOR_ERROR_PER_DIM * MIN_NORMAL_F16 * (lengths + MIN_NORMAL_F16)
}

/// The slack of a row in f16, for scores that stand for distances or for products.
pub fn row_slack(scores_distances: bool, squares: Squares, padded_dim: u32) -> f32 {
    let residual = sqrt(squares.residual);
    let length = sqrt(squares.vector) + residual;
    let slack = if scores_distances {
        (BALANCE / 2.0 + arithmetic_error(padded_dim)) * length * length + squares.residual / (2.0 * BALANCE)
    } else {
        residual + (UNIT_RESIDUAL + arithmetic_error(padded_dim)) * length
    };
    // For distances, the query has a slack of this form too. Otherwise it has unit length, and the row covers both.
    let lengths = if scores_distances { length } else { length + 1.0 + UNIT_RESIDUAL };
    (slack + subnormal_error(padded_dim, lengths)) * MARGIN + FLOOR
}

/// The f32 evaluation sums products of whole vectors, so its rounding does not shrink when they are centred. This is
/// that rounding, for terms whose magnitudes add up to at most `magnitude`.
pub fn centring_slack(padded_dim: u32, magnitude: f32) -> f32 {
    sum_slack(padded_dim / 8 + 14, magnitude)
}

/// The rounding of an f32 sum that is this many additions deep.
pub fn sum_slack(depth: u32, magnitude: f32) -> f32 {
    depth as f32 * ROUNDING * magnitude * MARGIN
}

/// A constant that is added to the bias is one more term in the tensor cores' sums.
pub fn lift_slack(lift: f32, padded_dim: u32) -> f32 {
    MARGIN * arithmetic_error(padded_dim) * lift
}

/// The part of a query's slack that is the same in both formats. `gain` is the factor from the metric's units to the
/// score's, which magnifies what the f32 evaluation loses to underflow.
pub fn evaluation_slack(metric: Metric, padded_dim: u32, gain: f64) -> f32 {
    let underflow = (gain * f64::from(padded_dim) * f64::from(f32::from_bits(1))) as f32;
    underflow + if metric == Metric::Cosine { 8.0 * ROUNDING * gain as f32 } else { FLOOR }
}

/// At least the distance from a rounded vector to the one that exact normalization would give.
pub fn residual_length(squares: Squares) -> f32 {
    MARGIN * sqrt(squares.residual) + 4.0 * ROUNDING * sqrt(squares.vector)
}

/// In int8, the product of a long residual and a long vector is split between them in this ratio.
const CLIPPED_BALANCE: f32 = 1.0 / 8.0;

/// The slack of a row or of a query in int8, where the unit is one step of the values. The bound holds for any
/// `typical_length`, and is tightest for vectors that are no longer than that.
pub fn int8_slack(squares: Squares, typical_length: f32, padded_dim: u32) -> f32 {
    let residual = sqrt(squares.residual);
    let length = sqrt(squares.vector) + residual;
    // Rounding errors that are spread evenly over one step have this length.
    let typical_residual = sqrt(padded_dim as f32 / 12.0);
    let more_length = (length - typical_length).max(0.0);
    let more_residual = (residual - typical_residual).max(0.0);
    let rounding = residual * typical_length + typical_residual * more_length;
    let excess = (more_residual * more_residual / CLIPPED_BALANCE + CLIPPED_BALANCE * more_length * more_length) / 2.0;
    (rounding + excess + arithmetic_error(padded_dim) * length * length) * MARGIN + FLOOR
}
