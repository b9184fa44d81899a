//! Tiles that are stored in small chunks, so that the empty part of a list's last page takes no memory.

use nearwarp_simt::matrix::Cell;
use nearwarp_simt::{Arch, Gathering, Global, Shared, Signal, block};

use super::TILE_ROWS;

/// A chunk holds the rows of this many consecutive slots. It is laid out like a tile of that many rows.
pub const CHUNK_ROWS: u32 = 8;

/// Which chunk holds each slot's packed row.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Chunks {
    /// The chunk of each [`CHUNK_ROWS`] slots. Slots that hold no row may have any number, or one that only a later
    /// version of the index has.
    pub table: Global<u32>,
    pub last: u32,
}

impl Chunks {
    pub const ABSENT: Self = Self { table: Global::ABSENT, last: 0 };

    pub fn is_present(&self) -> bool {
        self.table.is_present()
    }

    /// Where the first cell of a slot's row is. A row has `row_cells` of them, which lie [`CHUNK_ROWS`] cells apart.
    pub fn cells_of(&self, chunks: Global<Cell>, row_cells: u32, slot: u32) -> Global<Cell> {
        let chunk = self.table.get(slot / CHUNK_ROWS).min(self.last);
        chunks.row(chunk, row_cells * CHUNK_ROWS).skip(slot % CHUNK_ROWS)
    }

    /// Starts to copy some slabs of a tile. The whole copying group calls.
    #[inline(always)]
    pub(super) fn copy<A: Arch>(
        &self,
        (chunks, row_cells): (Global<Cell>, u32),
        tile: u32,
        (first_slab, slabs): (u32, u32),
        (to, full): (Shared<Cell>, Signal),
    ) {
        let mut row = block::thread();
        while row < TILE_ROWS {
            let cells = self.cells_of(chunks, row_cells, tile * TILE_ROWS + row).skip(first_slab * CHUNK_ROWS);
            for slab in 0..slabs {
                Gathering::<A>::copy_cell(to.skip(slab * TILE_ROWS + row), cells.skip(slab * CHUNK_ROWS), full);
            }
            row += Gathering::<A>::COPY_THREADS;
        }
    }
}
