//! The packed rows of inverted lists, in chunks of a few slots.
//!
//! On average, half of a list's last page is empty. Chunks leave that part without memory, which saves an eighth when
//! lists have a thousand rows. They are slower to read than whole tiles, so only an index that keeps its rows on the
//! host has them. A page keeps its chunks when it is emptied, for the list that gets it next.

use nearwarp_kernels::score::CHUNK_ROWS;

use super::columns::{Column, ColumnSpec, Columns};
use super::shared_array::SharedArray;
use super::tiles::PAGE_ROWS;
use crate::base::Result;
use crate::device::{Buffer, Device, Growable, RowSet, Side, Work};

const PAGE_CHUNKS: u32 = PAGE_ROWS as u32 / CHUNK_ROWS;
/// Growing adds at least one chunk for this many, so that a device which must copy them to grow does so seldom.
const GROWTH_SHARE: usize = 256;

#[derive(Clone)]
pub struct ChunkedTiles {
    device: Device,
    row_bytes: usize,
    memory: Growable,
    /// The number of chunks that have been handed out. They are numbered from 0.
    pub len: usize,
    /// How many chunks each page has. They cover its first slots.
    counts: SharedArray<u8>,
}

impl ChunkedTiles {
    pub fn new(device: &Device, row_bytes: usize) -> Self {
        let memory = Growable::empty(Side::Device, device.hardware().memory);
        Self { device: device.clone(), row_bytes, memory, len: 0, counts: SharedArray::default() }
    }

    /// Tiles of the same rows' size, with no chunk.
    pub fn emptied(&self) -> Self {
        Self::new(&self.device, self.row_bytes)
    }

    /// The column that says which chunk holds each slot.
    pub fn table_column() -> ColumnSpec {
        ColumnSpec { page_bytes: PAGE_CHUNKS as usize * size_of::<u32>(), ..Column::Chunks.of(0) }
    }

    pub fn values(&self) -> &Buffer<u8> {
        self.memory.buffer()
    }

    pub fn device_bytes(&self) -> usize {
        self.memory.device_bytes()
    }

    fn chunk_bytes(&self) -> usize {
        self.row_bytes * CHUNK_ROWS as usize
    }

    /// The number of chunks that there is room for.
    pub fn capacity(&self) -> usize {
        self.values().len() / self.chunk_bytes()
    }

    pub fn grow(&mut self, chunks: usize) -> Result<()> {
        self.memory = self.memory.grown(&self.device, chunks * self.chunk_bytes())?;
        Ok(())
    }

    /// Makes room for `rows` in all, however they fall into this many lists.
    pub fn reserve(&mut self, rows: usize, lists: usize) -> Result<()> {
        self.grow(rows / CHUNK_ROWS as usize + lists.min(rows))
    }

    /// Gives chunks to the slots in use that have none. Each page comes with the number of its first slots that are in
    /// use. Returns the new chunks' entries in the table, for [`Self::send`].
    pub fn cover(&mut self, pages: impl Iterator<Item = (u32, u32)>) -> Result<Vec<u32>> {
        let mut entries = Vec::new();
        for (page, slots) in pages {
            let had = u32::from(self.counts.get(page as usize));
            let needed = slots.div_ceil(CHUNK_ROWS);
            if needed > had {
                entries.extend((had..needed).map(|at| page * PAGE_CHUNKS + at));
                self.counts.set(page as usize, needed as u8);
            }
        }
        self.len += entries.len();
        let capacity = self.capacity();
        if self.len > capacity {
            self.grow(self.len.max(capacity + capacity / GROWTH_SHARE))?;
        }
        Ok(entries)
    }

    /// Queues the writing of the newest chunks' numbers to their entries in the table.
    pub fn send(&self, entries: &[u32], columns: &Columns, work: &mut Work) -> Result<()> {
        let numbers = Vec::from_iter((self.len - entries.len()) as u32..self.len as u32);
        work.scatter(&numbers, entries, &columns.of(Column::Chunks))
    }

    /// Queues the filling of all the chunks from `old`, while their entries in the table still have its numbers.
    ///
    /// # Safety
    /// `entries` has one for each chunk, and the table holds one of `old`'s chunks at each.
    pub unsafe fn fill_from(&self, old: &Self, entries: &[u32], columns: &Columns, work: &mut Work) -> Result<()> {
        let table = RowSet::new(&columns.of::<u32>(Column::Chunks), 1).at(&work.upload_new(entries)?);
        let sources = self.device.allocate::<u32>(self.len)?;
        let from = RowSet::new(old.values(), self.chunk_bytes()).at(&sources);
        // SAFETY: passed on to the caller.
        unsafe {
            work.copy_rows(&table, &RowSet::new(&sources, 1), self.len, size_of::<u32>())?;
            work.copy_rows(&from, &RowSet::new(self.values(), self.chunk_bytes()), self.len, self.chunk_bytes())
        }
    }
}
