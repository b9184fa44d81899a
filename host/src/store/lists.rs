//! The store of inverted lists: the directory of their pages, and the device's copy of it. It does not know how a row
//! is encoded.

use nearwarp_kernels::ivf::position;

use super::chunks::ChunkedTiles;
use super::columns::{Column, ColumnSpec, MAX_PAGES};
use super::directory::{Directory, Moves, TableChanges};
use super::file_rows::FileRows;
use super::normalization::Normalization;
use super::rows::{RowFormat, RowStore};
use super::tiles::PAGE_ROWS;
use crate::base::{IdStorage, KeptRows, MAX_ROWS, Result, at_most};
use crate::device::{Buffer, Device, Work};

/// Unless it is to be exact, `reclaim` leaves one spare page for this many that are in use.
const SPARE_SHARE: usize = 8;

#[derive(Clone)]
pub struct ListStore {
    pub rows: RowStore,
    pub directory: Directory,
    /// For each list, where its pages start in `table`, and its span. Each version has its own copy of both.
    pub heads: Buffer<[u32; 2]>,
    pub table: Buffer<u32>,
    /// The packed rows, if they are not in a column.
    pub chunks: Option<ChunkedTiles>,
    /// The most rows that room was asked for.
    reserved_rows: usize,
}

/// New rows, sorted by the lists that they go to.
pub struct Grouping {
    /// The list of each sorted row.
    pub labels: Buffer<u32>,
    /// The number of each sorted row among the new rows.
    pub order: Buffer<u32>,
    /// The lists that gain rows, in ascending order, each with the number that it gains.
    pub gains: Vec<(u32, u32)>,
}

/// Where sorted rows go in their lists.
pub struct Destinations {
    /// For each list, the offset of its first new row, minus that row's number among the sorted rows. It wraps.
    pub shifts: Vec<u32>,
    /// The sorted rows that go to other slots than those offsets say, and then their slots.
    pub displaced_rows: Vec<u32>,
    pub displaced_slots: Vec<u32>,
}

/// New rows that have been given slots.
pub struct Placement {
    pub grouping: Grouping,
    /// The slot of each sorted row.
    pub slots: Buffer<u32>,
}

impl Placement {
    pub fn len(&self) -> usize {
        self.slots.len()
    }
}

impl ListStore {
    /// The columns that hold the bounds of each row's scores, for an encoding that needs them.
    pub fn bound_columns() -> [ColumnSpec; 2] {
        [Column::UpperBiases, Column::LowerBiases].map(|column| column.of(size_of::<f32>()))
    }

    /// The columns that a store has for its own sake, after those of `payload`.
    pub fn payload_columns(payload: &[ColumnSpec]) -> Vec<ColumnSpec> {
        let positions = ColumnSpec { page_bytes: size_of::<u64>(), ..Column::Positions.of(0) };
        payload.iter().copied().chain([positions]).collect()
    }

    /// An empty store. `payload` is what the index keeps for a row, besides the row itself and its id.
    pub fn new(device: &Device, lists: usize, format: RowFormat, payload: &[ColumnSpec]) -> Result<Self> {
        Self::of_empty(RowStore::new(device, format, None, &Self::payload_columns(payload)), lists)
    }

    fn of_empty(rows: RowStore, lists: usize) -> Result<Self> {
        let directory = Directory::new(lists);
        let heads = rows.device.upload(&directory.heads())?;
        Ok(Self { heads, table: Buffer::empty(), rows, directory, chunks: None, reserved_rows: 0 })
    }

    /// The start of the next version.
    pub fn edit(&self) -> Self {
        let mut edited = Self { rows: self.rows.edit(), ..self.clone() };
        edited.directory.release(&edited.rows.version);
        edited
    }

    pub fn device_bytes(&self) -> usize {
        let of_chunks = self.chunks.as_ref().map_or(0, ChunkedTiles::device_bytes);
        self.rows.device_bytes() + self.heads.bytes() + self.table.bytes() + of_chunks
    }

    /// The packed rows, in chunks or in whole tiles. Codes, and rows that are read in place, have none.
    pub fn packed_rows(&self) -> Option<Buffer<u8>> {
        self.chunks.as_ref().map(|chunks| chunks.values().clone()).or_else(|| self.rows.columns.get(Column::Tiles))
    }

    /// Makes room for `rows` in all, however they fall into lists.
    pub fn reserve(&mut self, rows: usize) -> Result<()> {
        at_most("the number of rows", rows, MAX_ROWS)?;
        let pages = self.max_pages(rows);
        self.rows.grow(pages, pages)?;
        self.reserved_rows = self.reserved_rows.max(rows);
        self.chunks.as_mut().map_or(Ok(()), |chunks| chunks.reserve(rows, self.directory.lists()))
    }

    /// The most pages that this many rows can take, which is when every list ends in a nearly empty page.
    fn max_pages(&self, rows: usize) -> usize {
        (rows / PAGE_ROWS + self.directory.lists().min(rows)).min(MAX_PAGES)
    }

    /// A copy with fewer spare pages, and with each list's pages side by side.
    pub fn reclaimed(&self, is_exact: bool) -> Result<Self> {
        let pages = Vec::from_iter((0..self.directory.lists()).flat_map(|list| self.directory.pages_of(list)));
        let spare = |used: usize| if is_exact { 0 } else { used / SPARE_SHARE };
        let old = &self.rows;
        let columns = old.columns.copy(&pages, old.columns.capacity.min(pages.len() + spare(pages.len())))?;
        let mut changes = TableChanges::default();
        let mut copy = Self {
            rows: RowStore { len: old.len, slots: pages.len() * PAGE_ROWS, ..old.over(columns) },
            directory: self.directory.packed(&mut changes),
            heads: Buffer::empty(),
            table: Buffer::empty(),
            chunks: None,
            reserved_rows: 0,
        };
        if let Some(old_chunks) = &self.chunks {
            let mut chunks = old_chunks.emptied();
            changes.chunks = chunks.cover(copy.directory.all_spanned_pages())?;
            chunks.grow(old_chunks.capacity().min(chunks.len + spare(chunks.len)))?;
            let columns = &copy.rows.columns;
            // SAFETY: the pages took their entries with them, and every slot that a list spans has a chunk.
            old.device.blocking(|work| unsafe { chunks.fill_from(old_chunks, &changes.chunks, columns, work) })?;
            copy.chunks = Some(chunks);
        }
        old.device.blocking(|work| {
            copy.rows.live = old.live.of_pages(&pages, copy.rows.columns.capacity, work)?;
            copy.send_table(&changes, work)
        })?;
        Ok(copy)
    }

    /// Replaces the columns of the packed rows and their bounds by new ones, in which every slot is ruled out.
    pub fn renew_packed_columns(&mut self, normalization: &Normalization) -> Result<()> {
        let device = &self.rows.device;
        let is_chunked = self.rows.format.kept == KeptRows::Host && normalization.int8.is_some();
        let packed = if is_chunked { Some(ChunkedTiles::table_column()) } else { normalization.tiles_column() };
        let columns = &mut self.rows.columns;
        columns.remove(Column::Tiles);
        columns.remove(Column::Chunks);
        self.chunks = is_chunked.then(|| ChunkedTiles::new(device, normalization.row_bytes()));
        Self::bound_columns().into_iter().chain(packed).try_for_each(|spec| columns.replace(spec))?;
        device.blocking(|work| {
            if let Some(chunks) = &mut self.chunks {
                chunks.reserve(self.reserved_rows, self.directory.lists())?;
                let entries = chunks.cover(self.directory.all_spanned_pages())?;
                chunks.send(&entries, columns, work)?;
            }
            let used = |column| columns.of::<f32>(column).slice(0..self.rows.slots);
            work.fill(&used(Column::UpperBiases), f32::NEG_INFINITY.to_bits())?;
            work.fill(&used(Column::LowerBiases), f32::NEG_INFINITY.to_bits())
        })
    }

    /// A store of the same kind with no rows.
    pub fn emptied(&self) -> Result<Self> {
        let empty = Self::of_empty(self.rows.over(self.rows.columns.copy(&[], 0)?), self.directory.lists())?;
        Ok(Self { chunks: self.chunks.as_ref().map(ChunkedTiles::emptied), ..empty })
    }

    /// The position of a slot that holds a row.
    pub fn position_of(&self, slot: u32) -> u64 {
        let (list, offset) = self.directory.place_of(slot);
        position(list, offset)
    }

    /// The ids in some slots, however they are kept.
    pub fn ids_in(&self, slots: &[u32]) -> Result<Vec<u64>> {
        match self.rows.format.id_storage {
            IdStorage::None => Ok(slots.iter().map(|slot| self.position_of(*slot)).collect()),
            _ => self.rows.ids_in(slots),
        }
    }

    /// Lengthens the lists for new rows, and makes room for them. The device's copy has yet to be told.
    pub fn extend(&mut self, grouping: &Grouping) -> Result<(Destinations, TableChanges)> {
        let mut changes = TableChanges::default();
        let shifts = vec![0; self.directory.lists()];
        let mut destinations = Destinations { shifts, displaced_rows: Vec::new(), displaced_slots: Vec::new() };
        let mut first_row = 0u32;
        for (list, gain) in grouping.gains.iter().copied() {
            destinations.shifts[list as usize] = (self.directory.len(list as usize) as u32).wrapping_sub(first_row);
            for (row, slot) in self.directory.append(list, gain, &mut changes) {
                destinations.displaced_rows.push(first_row + row);
                destinations.displaced_slots.push(slot);
            }
            first_row += gain;
        }
        let pages = self.directory.pages();
        let most = match self.rows.format.kept {
            _ if self.rows.len > 0 => MAX_PAGES,
            // Whoever keeps the rows on the host is short of room on the device.
            KeptRows::Host => pages,
            _ => self.max_pages(first_row as usize),
        };
        self.rows.grow(pages, RowStore::with_spare(pages).min(most))?;
        self.rows.slots = pages * PAGE_ROWS;
        if let Some(chunks) = &mut self.chunks {
            let gained_pages = |(list, gain): &(u32, u32)| {
                self.directory.spanned_pages(*list, self.directory.len(*list as usize) as u32 - gain)
            };
            changes.chunks = chunks.cover(grouping.gains.iter().flat_map(gained_pages))?;
        }
        Ok((destinations, changes))
    }

    /// Queues the update of the device's copy after [`Self::extend`].
    pub fn send_extension(&mut self, changes: &TableChanges, work: &mut Work) -> Result<()> {
        // The mask alone keeps empty slots out of results, but a bias of minus infinity does so sooner.
        for biases in [Column::UpperBiases, Column::LowerBiases].into_iter().filter_map(|it| self.rows.columns.get(it))
        {
            work.fill_rows(&biases, &changes.pages, PAGE_ROWS, f32::NEG_INFINITY)?;
        }
        self.send_table(changes, work)
    }

    /// Queues this version's own copy of the heads, and of the table if that changed.
    fn send_table(&mut self, changes: &TableChanges, work: &mut Work) -> Result<()> {
        self.heads = work.upload_new(&self.directory.heads())?;
        if let Some(chunks) = &self.chunks {
            chunks.send(&changes.chunks, &self.rows.columns, work)?;
        }
        if changes.entries.is_empty() {
            return Ok(());
        }
        self.table = work.copy_new(&self.table, self.directory.table_len)?;
        let values = Vec::from_iter(changes.entries.iter().map(|entry| self.directory.table_entry(*entry)));
        work.scatter(&values, &changes.entries, &self.table)?;
        work.scatter(&changes.positions, &changes.pages, &self.rows.columns.of(Column::Positions))
    }

    /// Queues the removal of the rows in some distinct slots.
    pub fn remove(&mut self, slots: &[u32], work: &mut Work) -> Result<()> {
        self.rows.vacate(slots, work)?;
        self.directory.remove(slots, &self.rows.version);
        self.send_table(&TableChanges::default(), work)
    }

    /// Queues the copying of displaced rows to their homes, where that can be done, and returns their new slots. What
    /// the first pass reads of them has yet to be worked out again, and they have yet to be entered in the map of ids.
    pub fn send_home(&mut self, work: &mut Work) -> Result<Vec<u32>> {
        let Moves { from, to } = self.directory.send_home(&self.rows.version);
        if to.is_empty() {
            return Ok(to);
        }
        let sources = work.upload_new(&from)?;
        let homes = work.upload_new(&to)?;
        let columns = &self.rows.columns;
        for column in [Column::Rows, Column::Codes, Column::Ids].into_iter().filter(|it| columns.row_bytes(*it) > 0) {
            let rows = columns.row_set(column);
            // SAFETY: the directory's slots are the store's. No home is also a source.
            unsafe {
                work.copy_rows(&rows.clone().at(&sources), &rows.at(&homes), to.len(), columns.row_bytes(column))
            }?;
        }
        self.rows.vacate(&from, work)?;
        // SAFETY: as above.
        unsafe { self.rows.occupy(&homes, work) }?;
        self.send_table(&TableChanges::default(), work)?;
        Ok(to)
    }

    /// Has the store read its rows from a file that holds them list after list.
    pub fn read_rows_from(&mut self, file: FileRows) {
        let mut page_starts = vec![0; self.directory.pages()];
        let mut first_row = 0;
        for list in 0..self.directory.lists() {
            for (page, start) in self.directory.pages_of(list).zip((first_row..).step_by(PAGE_ROWS)) {
                page_starts[page as usize] = start as u32;
            }
            first_row += self.directory.len(list);
        }
        self.rows.file = Some(FileRows { page_starts: Some(page_starts.into()), ..file });
    }
}
