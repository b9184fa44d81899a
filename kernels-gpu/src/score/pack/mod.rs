//! Making tiles from rows of any type.
//!
//! A tile is a sequence of *slabs*, each holding 16 bytes of all its rows. That is the layout of shared memory
//! too, so any run of dimensions is one contiguous copy.

mod biases;
mod normalization;
mod rounding;

pub use biases::{Biases, MaskBiases, RowBounds, is_allowed};
use nearwarp_simt::matrix::Cell;
use nearwarp_simt::{Global, block, kernel};
pub use normalization::{Mapping, Normalization};
pub use rounding::{F16_MAX, Packed, within_f16};

use super::{CHUNK_ROWS, Chunks, TILE_ROWS};
use crate::NONE;
use crate::metric::TEAM;
use crate::rows::{Format, SlotRows};

/// A row in int8 is *loose* if its slack is more than this share of a typical squared length. It is then a candidate
/// for most queries.
const LOOSE_SLACK: f32 = 1.0 / 8.0;

/// Packs rows into tiles, for every kind of index. A team of eight lanes owns a slot.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct PackRows {
    pub rows: SlotRows,
    /// The number of rows to pack.
    pub count: u32,
    /// Item `i` takes position `i * hop % count`. A hop near the golden ratio makes any run of slots a fair sample of
    /// the rows, however they were sorted.
    pub hop: u32,
    /// The row at each position. If this is absent, the rows count from `first`.
    pub chosen: Global<u32>,
    /// The slot of each item. If this is absent, the slots count from `first`.
    pub slots: Global<u32>,
    pub first: u32,
    /// The items from `count` up to this number pad the last tile, and get biases that rule them out.
    pub padded_count: u32,
    /// If present, receives the row of each slot. If absent, searches will find each row at its slot's number.
    pub row_of_slot: Global<u32>,
    pub normalization: Normalization,
    /// This is absent for [`super::ByteRows`], which need only their bounds.
    pub tiles: Global<Cell>,
    /// If present, the tiles are stored in these chunks.
    pub chunks: Chunks,
    pub bounds: RowBounds,
    /// If present, this is lowered to the position of the first element that is NaN or beyond the limit.
    pub first_bad: Global<u64>,
    /// If present, counts the rows that are loose.
    pub loose_rows: Global<u32>,
    /// If present, this is lowered to the inverted bits of each row's [`Packed::rounding`].
    pub longest_rounding: Global<u64>,
}

kernel!(rows_pack<A>(PackRows), threads: 256, blocks: 4, run: pack_rows);

impl PackRows {
    /// Where a slot's first cell is, and how many cells apart its others are.
    fn cells_of(&self, slot: u32) -> (Global<Cell>, u32) {
        if self.chunks.is_present() {
            return (self.chunks.cells_of(self.tiles, 2 * self.normalization.steps, slot), CHUNK_ROWS);
        }
        let is_copied = self.tiles.is_present();
        (if is_copied { self.normalization.cells_of(self.tiles, TILE_ROWS, slot) } else { Global::ABSENT }, TILE_ROWS)
    }
}

fn pack_rows(args: PackRows) {
    // Teams past the end repeat the last item, so that every lane reaches the shuffles.
    let team = block::grid_team::<TEAM>();
    let item = team.min(args.padded_count - 1);
    let position = (u64::from(item) * u64::from(args.hop) % u64::from(args.count.max(1))) as u32;
    let row = if args.chosen.is_present() { args.chosen.get(position) } else { args.first + position };
    let slot = if args.slots.is_present() { args.slots.get(item) } else { args.first + item };
    let (packed, factor) = args.normalization.pack_row(args.rows.row(row), args.cells_of(slot));
    if !block::thread().is_multiple_of(TEAM) || team > item {
        return;
    }
    if item >= args.count {
        args.bounds.biases.upper.set(slot, f32::NEG_INFINITY);
        args.bounds.biases.lower.set(slot, f32::NEG_INFINITY);
        return;
    }
    let is_mapped = args.row_of_slot.is_present();
    let width = args.bounds.record(slot, if is_mapped { row } else { slot }, &args.normalization, &packed, factor);
    if !args.tiles.is_present() && args.rows.first.format == Format::U8 {
        // Tensor cores will add 128 times the sum of the row's unsigned values to each of its scores.
        let excess = 128 * packed.rounded_sum.wrapping_add(128 * args.rows.first.dim as u32);
        let reduce = |biases: Global<f32>| biases.set(slot, f32::from_bits(biases.get(slot).to_bits() - excess));
        reduce(args.bounds.biases.upper);
        reduce(args.bounds.biases.lower);
    }
    let typical_length = args.normalization.typical_length;
    if args.loose_rows.is_present() && width > 2.0 * LOOSE_SLACK * typical_length * typical_length {
        args.loose_rows.atomic_add(0, 1);
    }
    if args.longest_rounding.is_present() {
        args.longest_rounding.atomic_min(0, (!packed.rounding().to_bits()).into());
    }
    if is_mapped {
        args.row_of_slot.set(slot, row);
    }
    if packed.bad_column != NONE && args.first_bad.is_present() {
        args.first_bad.atomic_min(0, u64::from(row) * args.rows.first.dim + u64::from(packed.bad_column));
    }
}
