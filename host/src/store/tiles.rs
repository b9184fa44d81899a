//! The f16 copy of a matrix that tensor cores read, with the bounds that the first pass needs for each row.

use super::normalization::{Normalization, padded_dim};
use crate::base::{Metric, Result};
use crate::device::Buffer;

/// The rows in a tile, and in a page of an inverted list.
pub const PAGE_ROWS: usize = nearwarp_kernels::score::TILE_ROWS as usize;

/// The bytes that one row takes in a tile.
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
    /// The number of rows.
    pub count: usize,
    /// Slot `s` holds row `s * hop % count`.
    pub hop: usize,
    /// The f16 values, in the layout of shared memory.
    pub values: Buffer<u8>,
    pub upper_biases: Buffer<f32>,
    pub lower_biases: Buffer<f32>,
    /// For each slot, its upper bias minus its lower bias.
    pub widths: Buffer<f32>,
    pub row_of_slot: Buffer<u32>,
    /// One over each row's length. It is present only for cosine.
    pub inverse_norms: Option<Buffer<f32>>,
}

impl Tiles {
    /// The most device memory that the tiles take for one row.
    pub fn bytes_per_row(dim: usize) -> usize {
        packed_row_bytes(dim) + 5 * size_of::<f32>()
    }

    /// Room for `count` rows, which are yet to be packed.
    pub fn allocate(normalization: &Normalization, count: usize, order: TileOrder) -> Result<Self> {
        let device = &normalization.device;
        let slots = count.next_multiple_of(PAGE_ROWS);
        Ok(Self {
            count,
            hop: if matches!(order, TileOrder::Scattered) { golden_hop(count) } else { 1 },
            values: device.allocate(slots * packed_row_bytes(normalization.dim))?,
            upper_biases: device.allocate(slots)?,
            lower_biases: device.allocate(slots)?,
            widths: device.allocate(count)?,
            row_of_slot: device.allocate(count)?,
            inverse_norms: (normalization.metric == Metric::Cosine).then(|| device.allocate(count)).transpose()?,
        })
    }

    /// The number of slots, which includes those that pad the last tile.
    pub fn slots(&self) -> usize {
        self.count.next_multiple_of(PAGE_ROWS)
    }

    pub fn bytes(&self) -> usize {
        let bounds = [&self.upper_biases, &self.lower_biases, &self.widths].into_iter().chain(&self.inverse_norms);
        self.values.bytes() + self.row_of_slot.bytes() + bounds.map(Buffer::bytes).sum::<usize>()
    }
}

/// A step that visits each of `count` rows once. Near the golden ratio, every run of steps is evenly spread.
fn golden_hop(count: usize) -> usize {
    fn is_coprime(a: usize, b: usize) -> bool {
        if b == 0 { a == 1 } else { is_coprime(b, a % b) }
    }
    ((count as f64 * 0.618_033_988_75) as usize..count).find(|hop| is_coprime(count, *hop)).unwrap_or(1)
}
