//! Changing an index that keeps one row in each slot. The change is made on a copy, which then takes the index's place.

use crate::base::{NO_SLOT, NewIds, Result};
use crate::data::{DeviceMatrix, Layout, MatrixView};
use crate::device::{Buffer, Device, RowSet, Work};

/// One call's change to an index, which happens whole or not at all.
#[derive(Clone, Copy)]
pub struct Change<'a> {
    /// The slots whose rows are removed, in ascending order.
    pub removed: &'a [u32],
    /// The rows that are added, with their ids.
    pub added: Option<(MatrixView<'a>, &'a NewIds<'a>)>,
}

/// Where rows go in a change. The last rows that stay fill the holes of those that leave, and the new rows follow.
pub struct Compaction<'a> {
    device: &'a Device,
    pub old_len: usize,
    pub kept: usize,
    pub added: usize,
    removed: Buffer<u32>,
    /// The rows that move, and the hole that each one fills.
    movers: Buffer<u32>,
    holes: Buffer<u32>,
}

impl<'a> Compaction<'a> {
    pub fn new(device: &'a Device, old_len: usize, change: Change) -> Result<Self> {
        let removed = change.removed;
        assert!(removed.last().is_none_or(|last| (*last as usize) < old_len));
        let kept = old_len - removed.len();
        let (holes, beyond) = removed.split_at(removed.partition_point(|slot| (*slot as usize) < kept));
        let movers = Vec::from_iter((kept as u32..old_len as u32).filter(|slot| beyond.binary_search(slot).is_err()));
        Ok(Self {
            device,
            old_len,
            kept,
            added: change.added.map_or(0, |(rows, _)| rows.rows()),
            removed: device.upload(removed)?,
            movers: device.upload(&movers)?,
            holes: device.upload(holes)?,
        })
    }

    /// Copies `width` elements of each old row that stays into rows of `stride` elements, and leaves room for the new
    /// rows.
    ///
    /// # Safety
    /// `old` has the old rows.
    pub unsafe fn copy<T>(&self, old: RowSet, width: usize, stride: usize, work: &mut Work) -> Result<Buffer<T>> {
        let buffer = self.device.allocate::<T>((self.kept + self.added) * stride)?;
        let new = RowSet::new(&buffer, stride);
        let row_bytes = width * size_of::<T>();
        if stride > width {
            work.fill(&buffer, 0)?;
        }
        // SAFETY: the movers are old rows, and the holes are among the rows that are kept.
        unsafe {
            work.copy_rows(&old, &new, self.kept, row_bytes)?;
            work.copy_rows(&old.at(&self.movers), &new.at(&self.holes), self.holes.len(), row_bytes)?;
        }
        Ok(buffer)
    }

    /// The rows that stay, followed by the new ones, which must be of the same type. Each is padded with zeros to a
    /// multiple of `alignment` bytes.
    pub fn rows(&self, old: &DeviceMatrix, new: Option<&DeviceMatrix>, alignment: usize) -> Result<DeviceMatrix> {
        assert!(old.rows() == self.old_len && new.map_or(0, DeviceMatrix::rows) == self.added);
        let dense = Layout::dense(self.kept + self.added, old.dim(), old.element_type());
        let row_bytes = dense.row_bytes();
        let stride = row_bytes.next_multiple_of(alignment);
        let buffer = self.device.blocking(|work| {
            // SAFETY: the number of old rows was checked above.
            let buffer = unsafe { self.copy::<u8>(old.row_set(), row_bytes, stride, work) }?;
            if let Some(new) = new {
                let tail = RowSet::new(&buffer.slice(self.kept * stride..buffer.len()), stride);
                // SAFETY: the number of new rows was checked above, and the copy has room for them.
                unsafe { work.copy_rows(&new.row_set(), &tail, self.added, row_bytes) }?;
            }
            Ok(buffer)
        })?;
        Ok(DeviceMatrix::assemble(self.device, buffer, Layout { stride, ..dense }))
    }

    /// The ids after the change. `None` stands for ids that are row numbers, both before and after.
    pub fn ids(&self, old: Option<&Buffer<u64>>, new: Option<&NewIds>) -> Result<Option<Buffer<u64>>> {
        let new_are_row_numbers = new.is_none_or(|new| new.given.is_none() && new.of(0) == self.kept as u64);
        if old.is_none() && self.movers.is_empty() && new_are_row_numbers {
            return Ok(None);
        }
        self.device.blocking(|work| {
            let old = old.cloned().map_or_else(|| work.counting(0..self.old_len), Ok)?;
            assert!(old.len() == self.old_len);
            // SAFETY: the number of old ids was just checked.
            let ids = unsafe { self.copy(RowSet::new(&old, 1), 1, 1, work) }?;
            let tail = ids.slice(self.kept..self.kept + self.added);
            match new {
                Some(NewIds { given: Some(given), .. }) => work.upload(&tail, given)?,
                Some(counted) => work.fill_counting(&tail, counted.of(0))?,
                None => {}
            }
            Ok(Some(ids))
        })
    }

    /// Each old row's new number, or `NO_SLOT` if it is removed.
    pub fn renumbered(&self, work: &mut Work) -> Result<Buffer<u32>> {
        let numbers = work.counting(0..self.old_len)?;
        let numbers_at = |places| RowSet::new(&numbers, 1).at(places);
        // A stride of 0 repeats the one word.
        let no_slot = RowSet::new(&work.upload_new(&[NO_SLOT])?, 0);
        // SAFETY: the movers and the removed rows are old rows.
        unsafe {
            work.copy_rows(&RowSet::new(&self.holes, 1), &numbers_at(&self.movers), self.holes.len(), 4)?;
            work.copy_rows(&no_slot, &numbers_at(&self.removed), self.removed.len(), 4)?;
        }
        Ok(numbers)
    }
}
