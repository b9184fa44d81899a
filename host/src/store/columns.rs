//! Growable storage in pages of 256 rows. Each thing that is kept for a row lies in a column of its own.

use super::tiles::PAGE_ROWS;
use crate::base::{MAX_ROWS, Result};
use crate::device::{Buffer, Device, Growable, RowSet, Side};

/// Slots are numbered in 32 bits.
pub const MAX_PAGES: usize = MAX_ROWS / PAGE_ROWS;
/// The most addresses that one column reserves. Should it outgrow them, it is copied.
const MAX_RESERVED_BYTES: usize = 1 << 40;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Column {
    Rows,
    Tiles,
    Codes,
    Edges,
    UpperBiases,
    LowerBiases,
    InverseNorms,
    RowOfSlot,
    Ids,
    /// The position of each page's first row. It has one entry for a page, and not one for a row.
    Positions,
    /// The chunk that holds each few slots' packed rows, where chunks take the place of [`Self::Tiles`].
    Chunks,
}

#[derive(Clone, Copy, Debug)]
pub struct ColumnSpec {
    pub column: Column,
    pub page_bytes: usize,
    pub side: Side,
    /// The column starts at this slot. Something else holds what the earlier slots need.
    pub first_slot: usize,
}

impl Column {
    /// This column on the device, with this many bytes for each row.
    pub fn of(self, row_bytes: usize) -> ColumnSpec {
        ColumnSpec { column: self, page_bytes: row_bytes * PAGE_ROWS, side: Side::Device, first_slot: 0 }
    }
}

impl ColumnSpec {
    fn bytes(&self, pages: usize) -> usize {
        (pages * self.page_bytes).saturating_sub(self.first_slot * self.page_bytes / PAGE_ROWS)
    }

    /// The bytes of device memory that a page of all these columns takes.
    pub fn device_page_bytes(specs: impl IntoIterator<Item = Self>) -> usize {
        specs.into_iter().filter(|spec| spec.side == Side::Device).map(|spec| spec.page_bytes).sum()
    }
}

/// Clones share the columns' memory, and growing one leaves the others as they are.
#[derive(Clone)]
pub struct Columns {
    device: Device,
    /// The number of pages that there is room for.
    pub capacity: usize,
    columns: Vec<(ColumnSpec, Growable)>,
}

impl Columns {
    /// Columns with room for no page yet.
    pub fn new(device: &Device, specs: &[ColumnSpec]) -> Self {
        let mut columns = Self { device: device.clone(), capacity: 0, columns: Vec::new() };
        let page_bytes = ColumnSpec::device_page_bytes(specs.iter().copied());
        columns.columns = specs.iter().map(|spec| (*spec, columns.memory_for(spec, page_bytes))).collect();
        columns
    }

    /// Empty memory for a column, which can grow until pages of `page_bytes` fill the device.
    fn memory_for(&self, spec: &ColumnSpec, page_bytes: usize) -> Growable {
        // Addresses cost nothing, and a page shrinks by up to half if its rows are packed again as int8.
        let max_pages = (2 * self.device.hardware().memory / page_bytes.max(1)).min(MAX_PAGES);
        Growable::empty(spec.side, spec.bytes(max_pages).min(MAX_RESERVED_BYTES))
    }

    pub fn specs(&self) -> Vec<ColumnSpec> {
        self.columns.iter().map(|(spec, _)| *spec).collect()
    }

    /// Makes room for this many pages. On an error, nothing has grown.
    pub fn grow(&mut self, pages: usize) -> Result<()> {
        let grown =
            |(spec, memory): &(ColumnSpec, Growable)| Ok((*spec, memory.grown(&self.device, spec.bytes(pages))?));
        if pages > self.capacity {
            self.columns = self.columns.iter().map(grown).collect::<Result<_>>()?;
            self.capacity = pages;
        }
        Ok(())
    }

    /// Adds a column whose values are yet to be written, in place of any of the same kind.
    pub fn replace(&mut self, spec: ColumnSpec) -> Result<()> {
        self.remove(spec.column);
        let page_bytes = ColumnSpec::device_page_bytes(self.specs().into_iter().chain([spec]));
        let memory = self.memory_for(&spec, page_bytes).grown(&self.device, spec.bytes(self.capacity))?;
        self.columns.push((spec, memory));
        Ok(())
    }

    pub fn remove(&mut self, column: Column) {
        self.columns.retain(|(spec, _)| spec.column != column);
    }

    /// New columns with room for `capacity` pages, which start with copies of these pages.
    pub fn copy(&self, pages: &[u32], capacity: usize) -> Result<Self> {
        assert!(pages.len() <= capacity && pages.iter().all(|page| (*page as usize) < self.capacity));
        assert!(self.columns.iter().all(|(spec, _)| spec.first_slot == 0));
        let mut copy = Self::new(&self.device, &self.specs());
        copy.grow(capacity)?;
        self.device.blocking(|work| {
            let chosen = work.upload_new(pages)?;
            self.columns.iter().zip(&copy.columns).try_for_each(|((spec, from), (_, to))| {
                let from = RowSet::new(from.buffer(), spec.page_bytes).at(&chosen);
                let to = RowSet::new(to.buffer(), spec.page_bytes);
                // SAFETY: both sides have these pages, as was checked above.
                unsafe { work.copy_rows(&from, &to, pages.len(), spec.page_bytes) }
            })
        })?;
        Ok(copy)
    }

    fn find(&self, column: Column) -> Option<&(ColumnSpec, Growable)> {
        self.columns.iter().find(|(spec, _)| spec.column == column)
    }

    /// The bytes of one row in a column, or 0 if there is no such column.
    pub fn row_bytes(&self, column: Column) -> usize {
        self.find(column).map_or(0, |(spec, _)| spec.page_bytes / PAGE_ROWS)
    }

    pub fn bytes(&self, column: Column) -> Option<&Buffer<u8>> {
        self.find(column).map(|(_, memory)| memory.buffer())
    }

    /// A column as values of type `T`, if there is one. Kernels can reach it on either side.
    pub fn get<T>(&self, column: Column) -> Option<Buffer<T>> {
        self.bytes(column).map(Buffer::cast)
    }

    /// A column that the caller knows to be there.
    pub fn of<T>(&self, column: Column) -> Buffer<T> {
        self.get(column).expect("the caller knows its columns")
    }

    /// A column's rows, as one side of a copy.
    pub fn row_set(&self, column: Column) -> RowSet {
        RowSet::new(&self.of::<u8>(column), self.row_bytes(column))
    }

    /// Copies the rows in some slots to the host.
    pub fn read(&self, column: Column, slots: &[u32]) -> Result<Vec<u8>> {
        assert!(slots.iter().all(|slot| (*slot as usize) < self.capacity * PAGE_ROWS));
        assert!(self.find(column).is_some_and(|(spec, _)| spec.first_slot == 0));
        let row_bytes = self.row_bytes(column);
        self.device.blocking(|work| {
            let from = self.row_set(column).at(&work.upload_new(slots)?);
            let rows = self.device.allocate::<u8>(slots.len() * row_bytes)?;
            // SAFETY: the slots were checked above, and the copy has room for them.
            unsafe { work.copy_rows(&from, &RowSet::new(&rows, row_bytes), slots.len(), row_bytes) }?;
            work.read(&rows)
        })
    }

    pub fn device_bytes(&self) -> usize {
        self.columns.iter().map(|(_, memory)| memory.device_bytes()).sum()
    }
}
