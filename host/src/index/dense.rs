//! Changing an index that keeps one row in each slot. The change is made on a copy, which then takes the index's place.

use nearwarp_kernels::NONE;
use nearwarp_kernels::slots::Count;
use nearwarp_simt::Global;

use super::Change;
use crate::device::{Buffer, Work};
use crate::ids::NewIds;
use crate::matrix::{Layout, RowSet, copy_rows};
use crate::{Device, DeviceMatrix, Result};

/// Where rows go. The last that stay fill the holes of those that leave, and the new ones follow.
pub struct Shuffle<'a> {
    device: &'a Device,
    pub old_len: usize,
    pub kept: usize,
    pub added: usize,
    removed: Buffer,
    /// The rows that move, and their holes.
    moves: [Buffer; 2],
}

impl<'a> Shuffle<'a> {
    pub fn new(device: &'a Device, old_len: usize, change: Change) -> Result<Self> {
        assert!(change.removed.last().is_none_or(|last| (*last as usize) < old_len));
        let (removed, kept) = (change.removed, old_len - change.removed.len());
        let (holes, beyond) = removed.split_at(removed.partition_point(|slot| (*slot as usize) < kept));
        let movers = Vec::from_iter((kept as u32..old_len as u32).filter(|slot| beyond.binary_search(slot).is_err()));
        let (removed, moves) = (device.upload(removed)?, [device.upload(&movers)?, device.upload(holes)?]);
        Ok(Self { device, old_len, kept, added: change.added.map_or(0, |(rows, _)| rows.rows()), removed, moves })
    }

    /// A copy of `row_bytes` of each old row that stays, at a new stride, with room for the new rows.
    ///
    /// # Safety
    /// `old` has the old rows.
    pub unsafe fn copy(&self, old: RowSet, row_bytes: usize, stride: usize, work: &mut Work) -> Result<Buffer> {
        let buffer = self.device.allocate::<u8>((self.kept + self.added) * stride)?;
        let (new, [movers, holes]) = (RowSet::new(&buffer, stride), &self.moves);
        if stride > row_bytes {
            work.fill(&buffer, 0)?;
        }
        // SAFETY: the movers are old rows, and the holes are among those that are kept.
        unsafe {
            copy_rows(&old, &new, self.kept, row_bytes, work)?;
            copy_rows(&old.at(movers), &new.at(holes), holes.bytes() / 4, row_bytes, work).map(|()| buffer)
        }
    }

    /// The rows that stay and the new ones, which are of their type. Each is padded with zeros to `alignment` bytes.
    pub fn rows(&self, old: &DeviceMatrix, new: Option<&DeviceMatrix>, alignment: usize) -> Result<DeviceMatrix> {
        assert!(old.rows() == self.old_len && new.map_or(0, DeviceMatrix::rows) == self.added);
        let row_bytes = old.view().row_bytes();
        let layout = Layout {
            stride: row_bytes.next_multiple_of(alignment),
            ..Layout::dense(self.kept + self.added, old.dim(), old.element_type())
        };
        // SAFETY: the numbers of rows were checked, and the copy has room for the new ones.
        let buffer = self.device.blocking(|work| unsafe {
            let buffer = self.copy(old.row_set(), row_bytes, layout.stride, work)?;
            let tail = RowSet::new(&buffer.part::<u8>(self.kept * layout.stride..buffer.bytes()), layout.stride);
            new.map_or(Ok(()), |new| copy_rows(&new.row_set(), &tail, self.added, row_bytes, work)).map(|()| buffer)
        })?;
        Ok(DeviceMatrix::assemble(self.device, buffer, layout))
    }

    /// Absent ids are row numbers, before and after.
    pub fn ids(&self, old: Option<&Buffer>, new: Option<&NewIds>) -> Result<Option<Buffer>> {
        let counts_on = new.is_none_or(|new| new.given.is_none() && new.of(0) == self.kept as u64);
        if old.is_none() && self.moves[0].bytes() == 0 && counts_on {
            return Ok(None);
        }
        self.device.blocking(|work| {
            let old = old.cloned().map_or_else(|| counting::<u64>(0, self.old_len, work), Ok)?;
            assert!(old.bytes() == 8 * self.old_len);
            // SAFETY: that was checked.
            let ids = unsafe { self.copy(RowSet::new(&old, 8), 8, 8, work) }?;
            let tail = ids.part::<u64>(self.kept..self.kept + self.added);
            match new.map(|new| (new.given, new.of(0))) {
                Some((Some(given), _)) => work.upload(&tail, given),
                Some((None, first)) => count_into::<u64>(&tail, first, work),
                None => Ok(()),
            }?;
            Ok(Some(ids))
        })
    }

    /// Each old row's new number, or `NONE`.
    pub fn renumbered(&self, work: &mut Work) -> Result<Buffer> {
        let (numbers, [movers, holes]) = (counting::<u32>(0, self.old_len, work)?, &self.moves);
        let (none, at) = (work.upload_new(&[NONE])?, |places| RowSet::new(&numbers, 4).at(places));
        // SAFETY: the movers and the removed rows are old rows, and a stride of 0 repeats the one word.
        unsafe {
            copy_rows(&RowSet::new(holes, 4), &at(movers), holes.bytes() / 4, 4, work)?;
            copy_rows(&RowSet::new(&none, 0), &at(&self.removed), self.removed.bytes() / 4, 4, work)?;
        }
        Ok(numbers)
    }
}

/// `len` numbers from `first`, as `u32` or `u64`.
pub fn counting<T>(first: usize, len: usize, work: &mut Work) -> Result<Buffer> {
    let numbers = work.device.allocate::<T>(len)?;
    count_into::<T>(&numbers, first as u64, work).map(|()| numbers)
}

fn count_into<T>(numbers: &Buffer, first: u64, work: &mut Work) -> Result<()> {
    let (len, view) = (numbers.bytes() / size_of::<T>(), work.view::<u32>(numbers));
    let (wide, narrow) = if size_of::<T>() == 8 { (view.cast(), Global::ABSENT) } else { (Global::ABSENT, view) };
    // SAFETY: the buffer has this many numbers, and the kernel takes any grid.
    unsafe { work.launch(Count { wide, narrow, first, len: len as u64 }, work.device.hardware().strided_grid(len)) }
}
