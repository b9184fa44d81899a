//! Rows of bytes that the score tile reads where they lie, so that they need no packed copy.

use nearwarp_simt::matrix::{Cell, GROUP_THREADS};
use nearwarp_simt::{Arch, Gathering, Global, Shared, Signal, block, warp};

use super::TILE_ROWS;

/// Rows of whole, aligned cells, by slot. Their biases must be those of a scale of 1.
///
/// Unsigned rows have a centre of 128, but are multiplied as they are, by queries that have had 128 added too. Their
/// biases undo what that adds for each row. What is left is the same for all of a query's scores, and so changes no
/// comparison.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ByteRows {
    /// The rows of the first slots, and then those from `first_len` on, each with the cells from one row to the next.
    pub first: Global<Cell>,
    pub first_stride: u32,
    pub first_len: u32,
    pub later: Global<Cell>,
    pub later_stride: u32,
    pub last_slot: u32,
    pub last_cell: u32,
    pub is_unsigned: bool,
}

impl ByteRows {
    pub const ABSENT: Self = Self {
        first: Global::ABSENT,
        first_stride: 0,
        first_len: 0,
        later: Global::ABSENT,
        later_stride: 0,
        last_slot: 0,
        last_cell: 0,
        is_unsigned: false,
    };

    pub fn is_present(&self) -> bool {
        self.first.is_present()
    }

    /// Starts to copy some slabs of a tile. The whole copying group calls.
    ///
    /// The last row and the last cell stand in for padding. Its biases, or the queries' zeros, keep it out of the
    /// scores.
    #[inline(always)]
    pub(super) fn copy<A: Arch>(&self, tile: u32, (first_slab, slabs): (u32, u32), to: Shared<Cell>, full: Signal) {
        // Eight lanes write one cell of eight rows, which has no bank conflict, and a warp reads 64 bytes of each row.
        let mut row = block::thread() / warp::LANES * 8 + warp::lane() % 8;
        while row < TILE_ROWS {
            let slot = (tile * TILE_ROWS + row).min(self.last_slot);
            let cells = match slot.checked_sub(self.first_len) {
                None => self.first.row(slot, self.first_stride),
                Some(later) => self.later.row(later, self.later_stride),
            };
            let mut slab = warp::lane() / 8;
            while slab < slabs {
                let from = cells.skip((first_slab + slab).min(self.last_cell));
                Gathering::<A>::copy_cell(to.skip(slab * TILE_ROWS + row), from, full);
                slab += warp::LANES / 8;
            }
            row += GROUP_THREADS / warp::LANES * 8;
        }
    }
}
