//! The store of an index that has no lists. A row keeps its slot, and new rows fill the slots of removed ones.

use std::ops::Range;

use super::columns::{Column, ColumnSpec, Columns};
use super::numbering::Numbering;
use super::rows::RowStore;
use super::shared_array::SharedStack;
use super::slot_matrix::SlotMatrix;
use super::tiles::PAGE_ROWS;
use super::version::Retired;
use crate::base::{MAX_ROWS, Random, Result, at_most};
use crate::data::DeviceMatrix;
use crate::device::{Buffer, RowSet, Work};

#[derive(Clone)]
pub struct DenseStore {
    pub rows: RowStore,
    pub numbering: Numbering,
    retired: Retired,
    /// The empty slots that no version in use has a row in.
    free: SharedStack,
}

/// The slots of some new rows. The first of them fill holes, and the others follow the store's last slot.
pub struct NewSlots {
    pub reused: Vec<u32>,
    pub appended: Range<usize>,
    /// The slot of each row.
    pub all: Buffer<u32>,
}

impl NewSlots {
    pub fn len(&self) -> usize {
        self.all.len()
    }

    pub fn slot(&self, row: usize) -> u32 {
        self.reused.get(row).copied().unwrap_or_else(|| (self.appended.start + row - self.reused.len()) as u32)
    }
}

impl DenseStore {
    pub fn new(rows: RowStore) -> Self {
        Self { rows, numbering: Numbering::default(), retired: Retired::default(), free: SharedStack::default() }
    }

    /// The start of the next version.
    pub fn edit(&self) -> Self {
        Self { rows: self.rows.edit(), ..self.clone() }
    }

    pub fn matrix(&self) -> SlotMatrix {
        self.rows.matrix().expect("an index with no lists keeps its rows")
    }

    /// The slots of a range of the row numbers.
    pub fn slots_of(&self, numbers: Range<usize>) -> Vec<u32> {
        numbers.map(|number| self.numbering.slot(number as u32)).collect()
    }

    /// The slots of this many rows, or of all, spread evenly over the rows' numbers.
    pub fn sample(&self, count: usize, random: &mut Random) -> Vec<u32> {
        random.spread(count, self.rows.len).into_iter().map(|number| self.numbering.slot(number)).collect()
    }

    /// A copy on the device of the rows with these numbers.
    pub fn gather(&self, numbers: &[u32]) -> Result<DeviceMatrix> {
        self.matrix().gather(&Vec::from_iter(numbers.iter().map(|number| self.numbering.slot(*number))))
    }

    /// The slots that hold no row. Unless there are none, this looks at every slot.
    pub fn holes(&self) -> Vec<u32> {
        let searched = if self.rows.len == self.rows.slots { 0 } else { self.rows.slots as u32 };
        (0..searched).filter(|slot| !self.holds_row(*slot)).collect()
    }

    pub fn holds_row(&self, slot: u32) -> bool {
        let number = self.numbering.number(slot);
        (number as usize) < self.rows.len && self.numbering.slot(number) == slot
    }

    fn shared_slots(&self) -> usize {
        self.rows.shared.as_ref().map_or(0, DeviceMatrix::rows)
    }

    /// Makes room for this many rows in all.
    pub fn reserve(&mut self, rows: usize) -> Result<()> {
        at_most("the number of rows", rows, MAX_ROWS)?;
        let appended = rows.saturating_sub(self.rows.len + self.free.len());
        let pages = (self.rows.slots + appended).div_ceil(PAGE_ROWS);
        self.rows.grow(pages, pages)
    }

    /// Queues the removal of the rows in some distinct slots.
    pub fn remove(&mut self, slots: &[u32], work: &mut Work) -> Result<()> {
        self.numbering.remove(slots, self.rows.len);
        self.retired.add(&self.rows.version, slots);
        self.rows.vacate(slots, work)
    }

    /// Frees the slots of the removed rows that no version in use sees, and returns them. Those of a shared matrix are
    /// never used again, since it must not be written to.
    pub fn release(&mut self) -> Vec<u32> {
        let released = self.retired.release(&self.rows.version);
        let shared_slots = self.shared_slots();
        released.iter().rev().filter(|slot| **slot as usize >= shared_slots).for_each(|slot| self.free.push(*slot));
        released
    }

    /// Hands out slots for this many new rows, and gives them the next numbers. The slots are yet to be occupied.
    pub fn take_slots(&mut self, count: usize) -> Result<NewSlots> {
        let reused = Vec::from_iter(std::iter::from_fn(|| self.free.pop()).take(count));
        let appended = self.rows.slots..self.rows.slots + count - reused.len();
        let pages = appended.end.div_ceil(PAGE_ROWS);
        self.rows.grow(pages, if self.rows.slots == 0 { pages } else { RowStore::with_spare(pages) })?;
        self.rows.slots = appended.end;
        let all = self.rows.device.blocking(|work| {
            let all = work.device.allocate(count)?;
            work.upload(&all, &reused)?;
            work.fill_counting(&all.slice(reused.len()..count), appended.start as u64)?;
            self.clear_padding(&appended, work)?;
            Ok(all)
        })?;
        let slots = NewSlots { reused, appended, all };
        if !self.numbering.is_identity() || self.rows.len + count != self.rows.slots || !slots.reused.is_empty() {
            (0..count).for_each(|row| self.numbering.assign((self.rows.len + row) as u32, slots.slot(row)));
        }
        Ok(slots)
    }

    /// Queues the zeroing of slots that have never held a row, if rows are padded.
    fn clear_padding(&self, slots: &Range<usize>, work: &mut Work) -> Result<()> {
        let stride = self.rows.columns.row_bytes(Column::Rows);
        if stride <= self.rows.format.row_bytes() {
            return Ok(());
        }
        let [start, end] = [slots.start, slots.end].map(|slot| slot.saturating_sub(self.shared_slots()) * stride);
        work.fill(&self.rows.columns.of::<u8>(Column::Rows).slice(start..end), 0)
    }

    /// Queues the copying of some of the new rows, from number `first` on, to their slots. Nothing is copied to a
    /// shared matrix or to a file, since the rows came from there.
    pub fn write_rows(&self, slots: &NewSlots, first: usize, rows: &DeviceMatrix, work: &mut Work) -> Result<()> {
        let format = self.rows.format;
        assert!(
            first + rows.rows() <= slots.len() && rows.dim() == format.dim && rows.element_type() == format.element
        );
        let stride = self.rows.columns.row_bytes(Column::Rows);
        let shared_slots = self.shared_slots();
        if stride == 0 || slots.appended.start < shared_slots {
            return Ok(());
        }
        let column = self.rows.columns.of::<u8>(Column::Rows);
        let reused = slots.reused.iter().skip(first).take(rows.rows());
        let holes = Vec::from_iter(reused.map(|slot| slot - shared_slots as u32));
        let into_holes = RowSet::new(&column, stride).at(&work.upload_new(&holes)?);
        let rest = rows.slice(holes.len()..rows.rows());
        let rest_start = slots.appended.start + first.saturating_sub(slots.reused.len()) - shared_slots;
        let tail = RowSet::new(&column.slice(rest_start * stride..(rest_start + rest.rows()) * stride), stride);
        // SAFETY: the holes are slots of the column, and the slice of it has room for the other rows.
        unsafe {
            work.copy_rows(&rows.row_set(), &into_holes, holes.len(), format.row_bytes())?;
            work.copy_rows(&rest.row_set(), &tail, rest.rows(), format.row_bytes())
        }
    }

    /// Whether the rows lie in the order of their numbers, in one matrix, with no holes.
    pub fn is_whole(&self) -> bool {
        self.numbering.is_identity() && self.rows.len == self.rows.slots && self.matrix().whole().is_some()
    }

    /// Whether [`Self::compacted`] would free any memory.
    pub fn has_spare(&self) -> bool {
        self.rows.len < self.rows.slots || self.rows.columns.capacity > self.rows.len.div_ceil(PAGE_ROWS)
    }

    /// A copy with each row in the slot of its number, and with no spare page. Of the other columns it has only those
    /// that are named, which must lie row by row.
    pub fn compacted(&self, payload: &[Column]) -> Result<Self> {
        let old = &self.rows;
        let is_copied = |spec: &ColumnSpec| spec.column == Column::Ids || payload.contains(&spec.column);
        let copied = Vec::from_iter(old.columns.specs().into_iter().filter(is_copied));
        let payload = Vec::from_iter(copied.iter().copied().filter(|spec| spec.column != Column::Ids));
        let mut copy = Self::new(old.over(Columns::new(&old.device, &old.format.columns(&payload))));
        let slots = copy.take_slots(old.len)?;
        let matrix = self.matrix();
        for first in (0..old.len).step_by(matrix.piece_rows()) {
            let numbers = first..old.len.min(first + matrix.piece_rows());
            let sources = self.slots_of(numbers.clone());
            let rows = matrix.gather(&sources)?;
            old.device.blocking(|work| {
                copy.write_rows(&slots, first, &rows, work)?;
                let sources = work.upload_new(&sources)?;
                copied.iter().try_for_each(|ColumnSpec { column, .. }| {
                    let from = old.columns.row_set(*column).at(&sources);
                    let to = copy.rows.columns.row_set(*column).at(&slots.all.slice(numbers.clone()));
                    // SAFETY: each side is given slots of its own store.
                    unsafe { work.copy_rows(&from, &to, numbers.len(), old.columns.row_bytes(*column)) }
                })
            })?;
        }
        // SAFETY: the copy handed out these slots.
        old.device.blocking(|work| unsafe { copy.rows.occupy(&slots.all, work) })?;
        Ok(copy)
    }
}
