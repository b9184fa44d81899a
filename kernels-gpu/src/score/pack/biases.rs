//! The biases of packed rows, and masking rows out by them.

use nearwarp_simt::matrix::TileFormat;
use nearwarp_simt::{Global, block, kernel};

use super::{Normalization, Packed};
use crate::score::integers;

/// The value that each slot's accumulator starts from. Minus infinity takes a slot out of every search.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Biases {
    /// Starting from this bias gives the *upper score*, which is at least the true score minus the query's slack.
    pub upper: Global<f32>,
    /// Starting from this bias gives the *lower score*, which is at most the true score plus the query's slack.
    pub lower: Global<f32>,
}

impl Biases {
    /// A little more than `|y|²/2`, for a slot of int8 under l2. It is 0 for one that is ruled out or always passes.
    pub fn half_square(&self, slot: u32) -> u32 {
        let (upper, lower) = (self.upper.get(slot), self.lower.get(slot));
        let doubled = (2 * integers::ZERO as u32 + 12).wrapping_sub(upper.to_bits().wrapping_add(lower.to_bits()));
        if upper.min(lower) > f32::NEG_INFINITY { doubled / 2 } else { 0 }
    }

    /// Adds to the slack of a slot of f16.
    pub fn widen(&self, slot: u32, slack: f32) {
        self.upper.set(slot, self.upper.get(slot) + slack);
        self.lower.set(slot, self.lower.get(slot) - slack);
    }

    /// A slot's upper bias minus its lower one.
    pub fn width(&self, format: TileFormat, slot: u32) -> f32 {
        let (upper, lower) = (self.upper.get(slot), self.lower.get(slot));
        match format {
            TileFormat::Int8 | TileFormat::Bits if lower > f32::NEG_INFINITY => {
                upper.to_bits().wrapping_sub(lower.to_bits()) as f32
            }
            _ => upper - lower,
        }
    }
}

/// What the first pass needs to know about each packed row, besides its values.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct RowBounds {
    pub biases: Biases,
    /// One over each row's length, by row and not by slot. It is present only for cosine.
    pub inverse_norms: Global<f32>,
}

impl RowBounds {
    /// Stores the bounds of a row that was packed into `slot`, and returns their width, or for rough scores the
    /// width that they would need. `factor` is its inverse norm.
    pub fn record(&self, slot: u32, row: u32, normalization: &Normalization, packed: &Packed, factor: f32) -> f32 {
        if normalization.rounds_distances {
            let bias = f32::from_bits(integers::ZERO as u32 - packed.rounded_square / 2);
            self.biases.upper.set(slot, bias);
            self.biases.lower.set(slot, packed.residual());
            return 0.0;
        }
        let (upper, lower) = normalization.row_biases(packed, factor);
        self.biases.upper.set(slot, normalization.start_of(upper));
        self.biases.lower.set(slot, normalization.start_of(lower));
        if self.inverse_norms.is_present() {
            self.inverse_norms.set(row, factor);
        }
        match normalization.is_rough {
            true if packed.fits => 2.0 * normalization.row_slack(packed.squares),
            true => f32::INFINITY,
            false => upper - lower,
        }
    }
}

/// Whether a row's bit is set in a mask. An absent mask allows every row.
pub fn is_allowed(mask: Global<u32>, row: u32) -> bool {
    !mask.is_present() || mask.get(row / 32) >> (row % 32) & 1 == 1
}

/// Copies biases, taking out the rows that a mask does not allow. A thread owns a slot.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct MaskBiases {
    pub from: Biases,
    pub to: Biases,
    /// The row in each slot of the tiles. If this is absent, slot `s` holds row `s`.
    pub row_of_slot: Global<u32>,
    pub count: u32,
    pub mask: Global<u32>,
}

kernel!(rows_mask<A>(MaskBiases), threads: crate::score::TILE_ROWS, blocks: 4, run: mask_biases);

fn mask_biases(args: MaskBiases) {
    let slot = block::grid_thread();
    let row = || if args.row_of_slot.is_present() { args.row_of_slot.get(slot) } else { slot as u32 };
    let allowed = slot < args.count.into() && is_allowed(args.mask, row());
    for (from, to) in [(args.from.upper, args.to.upper), (args.from.lower, args.to.lower)] {
        to.set(slot, if allowed { from.get(slot) } else { f32::NEG_INFINITY });
    }
}
