//! Rounding a vector's values to the tile's format, and measuring what that loses.

use nearwarp_simt::math::{fma, from_f16, round, to_f16};
use nearwarp_simt::warp;

use crate::NONE;
use crate::score::bound::{Squares, residual_length};

pub const F16_MAX: f32 = 65504.0;
/// A value beyond this is not even clipped to int8, so that the squares of residuals cannot overflow.
pub(super) const CLIPPED_MAX: f32 = 1e6;

/// What packing one vector found.
pub struct Packed {
    pub squares: Squares,
    /// In int8, the squared length of the rounded vector, and that of the residual's values that were not clipped.
    pub rounded_square: u32,
    rounding_square: f32,
    /// In int8, the sum of the rounded values, which wraps.
    pub(super) rounded_sum: u32,
    /// The first column that is NaN or beyond the limit, or [`NONE`].
    pub bad_column: u32,
    /// Whether the format could take every value.
    pub fits: bool,
}

/// Returns the value, or 0 if f16 cannot hold it.
pub fn within_f16(value: f32) -> f32 {
    if value.abs() <= F16_MAX { value } else { 0.0 }
}

impl Packed {
    pub const NOTHING: Self = Self {
        squares: Squares { vector: 0.0, residual: 0.0 },
        rounded_square: 0,
        rounding_square: 0.0,
        rounded_sum: 0,
        bad_column: NONE,
        fits: true,
    };

    /// Rounds one normalized value to f16, and adds it to the sums of squares.
    pub fn add(&mut self, value: f32) -> u16 {
        self.fits &= value.abs() <= F16_MAX;
        let value = within_f16(value);
        self.add_squares(value, from_f16(to_f16(value)));
        to_f16(value)
    }

    /// The same for int8. A value beyond its range is clipped, which only makes the residual longer.
    pub(super) fn add_byte(&mut self, value: f32) -> u8 {
        let fits = value.abs() <= CLIPPED_MAX;
        self.fits &= fits;
        let rounded = round(value).clamp(-128.0, 127.0);
        if fits {
            self.add_squares(value, rounded);
        }
        let lost = value.clamp(-128.0, 127.0) - rounded;
        self.rounding_square = fma(lost, lost, self.rounding_square);
        let whole = rounded as i32;
        self.rounded_square += (whole * whole) as u32;
        self.rounded_sum = self.rounded_sum.wrapping_add_signed(whole);
        whole as u8
    }

    /// The same for packed bits, which lose nothing. Each bit that is set adds 1 to the squared length.
    pub(super) fn add_bits(&mut self, bytes: [u8; 4]) -> [u8; 4] {
        self.squares.vector += u32::from_le_bytes(bytes).count_ones() as f32;
        bytes
    }

    /// A little more than the length of the residual, which is infinite if the vector did not fit.
    pub fn residual(&self) -> f32 {
        if self.fits { residual_length(self.squares) } else { f32::INFINITY }
    }

    /// The same for the part of the residual that does not come from clipping.
    pub fn rounding(&self) -> f32 {
        residual_length(Squares {
            vector: self.rounded_square as f32 + self.rounding_square,
            residual: self.rounding_square,
        })
    }

    fn add_squares(&mut self, value: f32, rounded: f32) {
        let Squares { vector, residual } = self.squares;
        let lost = value - rounded;
        self.squares = Squares { vector: fma(value, value, vector), residual: fma(lost, lost, residual) };
    }

    /// Combines what the lanes of a team found.
    pub fn of_team<const LANES: u32>(self) -> Self {
        let Squares { vector, residual } = self.squares;
        Self {
            squares: Squares { vector: warp::team_sum::<LANES>(vector), residual: warp::team_sum::<LANES>(residual) },
            rounded_square: warp::team_count::<LANES>(self.rounded_square),
            rounding_square: warp::team_sum::<LANES>(self.rounding_square),
            rounded_sum: warp::team_count::<LANES>(self.rounded_sum),
            bad_column: warp::team_min::<LANES>(self.bad_column),
            fits: warp::team_min::<LANES>(self.fits.into()) == 1,
        }
    }
}
