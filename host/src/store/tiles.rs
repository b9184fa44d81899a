//! The packed copy of a matrix that tensor cores read, with the bounds that the first pass needs for each row.

use std::ops::Range;

use super::normalization::{Normalization, padded_dim};
use crate::base::{Metric, Result};
use crate::device::Buffer;

/// The rows in a tile, and in a page of an inverted list.
pub const PAGE_ROWS: usize = nearwarp_kernels::score::TILE_ROWS as usize;

/// The bytes that one row takes in a tile of f16, which is never less than in one of int8.
pub fn packed_row_bytes(dim: usize) -> usize {
    size_of::<u16>() * padded_dim(dim)
}

/// The order in which rows go into tiles.
#[derive(Clone, Copy, Debug)]
pub enum TileOrder {
    /// Row `r` goes to slot `r`.
    Kept,
    /// The rows are scattered, so that any run of slots is a fair sample of them.
    Scattered,
}

#[derive(Clone, Debug)]
pub struct Tiles {
    /// The number of slots, less those that pad the last tile.
    pub count: usize,
    /// The values, in the layout of shared memory. They are absent if the rows are read where they lie.
    pub values: Option<Buffer<u8>>,
    pub upper_biases: Buffer<f32>,
    pub lower_biases: Buffer<f32>,
    pub row_of_slot: Buffer<u32>,
    /// One over each row's length. It is present only for cosine.
    pub inverse_norms: Option<Buffer<f32>>,
    /// A bit for each slot of the tiles that holds a row. If this is absent, the biases alone say which do.
    pub live: Option<Buffer<u32>>,
    /// The order in which a search takes the tiles. If this is absent, it takes them as they lie.
    pub order: Option<Buffer<u32>>,
}

/// Consecutive rows that are packed together, into the slots of the tiles that have the same numbers.
#[derive(Clone, Copy, Debug)]
pub struct TileRun {
    pub first: usize,
    pub count: usize,
    /// Counting both from `first`, slot `s` holds row `s * hop % count`.
    pub hop: usize,
    /// The factor that undoes the hop.
    hop_back: usize,
}

impl TileRun {
    pub fn new(rows: Range<usize>, order: TileOrder) -> Self {
        let hop = if matches!(order, TileOrder::Scattered) { golden_hop(rows.len()) } else { 1 };
        Self { first: rows.start, count: rows.len(), hop, hop_back: modular_inverse(hop, rows.len().max(1)) }
    }

    /// The slot of the tiles that one of the run's rows is in.
    pub fn slot_of(&self, row: usize) -> usize {
        self.first + (row - self.first) * self.hop_back % self.count
    }

    /// The row in each of the run's slots.
    pub fn rows(self) -> impl Iterator<Item = usize> {
        (0..self.count).map(move |slot| self.first + slot * self.hop % self.count)
    }
}

impl Tiles {
    /// The most device memory that the tiles take for one row.
    pub fn bytes_per_row(dim: usize) -> usize {
        packed_row_bytes(dim) + 4 * size_of::<f32>()
    }

    /// Room for `count` rows, which are yet to be packed.
    pub fn allocate(normalization: &Normalization, count: usize) -> Result<Self> {
        let device = &normalization.device;
        let slots = count.next_multiple_of(PAGE_ROWS);
        Ok(Self {
            count,
            values: Some(device.allocate(slots * normalization.row_bytes())?),
            upper_biases: device.allocate(slots)?,
            lower_biases: device.allocate(slots)?,
            row_of_slot: device.allocate(count)?,
            inverse_norms: (normalization.metric == Metric::Cosine).then(|| device.allocate(count)).transpose()?,
            live: None,
            order: None,
        })
    }

    /// The number of slots, which includes those that pad the last tile.
    pub fn slots(&self) -> usize {
        self.count.next_multiple_of(PAGE_ROWS)
    }

    pub fn bytes(&self) -> usize {
        let bounds = [&self.upper_biases, &self.lower_biases].into_iter().chain(&self.inverse_norms);
        self.values.as_ref().map_or(0, Buffer::bytes)
            + self.row_of_slot.bytes()
            + bounds.map(Buffer::bytes).sum::<usize>()
    }
}

/// A step that visits each of `count` rows once. Near the golden ratio, every run of steps is evenly spread.
fn golden_hop(count: usize) -> usize {
    fn is_coprime(a: usize, b: usize) -> bool {
        if b == 0 { a == 1 } else { is_coprime(b, a % b) }
    }
    ((count as f64 * 0.618_033_988_75) as usize..count).find(|hop| is_coprime(count, *hop)).unwrap_or(1)
}

/// The number that gives 1 when it is multiplied by `value` modulo `modulus`, by Euclid's algorithm. The two are
/// coprime.
fn modular_inverse(value: usize, modulus: usize) -> usize {
    let mut remainders = (modulus as i64, value as i64);
    let mut factors = (0, 1);
    while remainders.1 > 1 {
        let quotient = remainders.0 / remainders.1;
        remainders = (remainders.1, remainders.0 - quotient * remainders.1);
        factors = (factors.1, factors.0 - quotient * factors.1);
    }
    i64::rem_euclid(factors.1, modulus as i64) as usize
}

#[cfg(test)]
mod tests {
    use super::{TileOrder, TileRun};

    #[test]
    fn a_run_finds_the_slot_of_each_row() {
        for count in [1, 2, 3, 256, 1000, 4099] {
            let run = TileRun::new(7..7 + count, TileOrder::Scattered);
            assert!(run.rows().map(|row| run.slot_of(row)).eq(7..7 + count), "{count} rows");
        }
    }
}
