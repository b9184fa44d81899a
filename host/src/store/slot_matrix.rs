//! An index's original rows by slot, wherever they are kept.

use super::file_rows::FileRows;
use super::tiles::Tiles;
use crate::base::{ElementType, NO_SLOT, Result};
use crate::data::{DeviceMatrix, Layout, Matrix};
use crate::device::{Device, RowSet};

/// Rows that pass through the device do so in pieces of at most this size.
const PIECE_BYTES: usize = 64 << 20;

#[derive(Clone, Debug)]
pub struct SlotMatrix {
    /// The rows of the first slots. If the rows are in a file, this has none, and only says what they are like.
    pub first: DeviceMatrix,
    /// The rows of the other slots, if the first are in a matrix that the index shares with its caller.
    pub later: Option<DeviceMatrix>,
    /// The file that holds all the rows, and their number of slots. No kernel can read it.
    pub file: Option<(FileRows, usize)>,
}

impl From<DeviceMatrix> for SlotMatrix {
    fn from(first: DeviceMatrix) -> Self {
        Self { first, later: None, file: None }
    }
}

impl SlotMatrix {
    pub fn device(&self) -> &Device {
        self.first.device()
    }

    pub fn dim(&self) -> usize {
        self.first.dim()
    }

    pub fn element_type(&self) -> ElementType {
        self.first.element_type()
    }

    pub fn row_bytes(&self) -> usize {
        self.first.view().row_bytes()
    }

    /// The number of slots, which includes those that hold no row.
    pub fn slots(&self) -> usize {
        let in_file = self.file.as_ref().map_or(0, |(_, slots)| *slots);
        self.first.rows() + self.later.as_ref().map_or(0, DeviceMatrix::rows) + in_file
    }

    pub fn is_in_file(&self) -> bool {
        self.file.is_some()
    }

    /// Whether a scan may keep a packed copy of this many of the rows, beside an index that has none.
    pub fn can_be_packed(&self, len: usize) -> bool {
        /// The copy may take one part in this many of the device's memory.
        const PACKED_SHARE: usize = 8;
        let room = self.device().hardware().memory / PACKED_SHARE;
        !self.is_in_file() && len * Tiles::bytes_per_row(self.dim()) <= room
    }

    /// The rows as one matrix, if that is how they lie.
    pub fn whole(&self) -> Option<&DeviceMatrix> {
        (self.first.rows() == self.slots()).then_some(&self.first)
    }

    /// How many rows to hold on the device at a time, when they pass through it.
    pub fn piece_rows(&self) -> usize {
        (PIECE_BYTES.min(self.device().hardware().scratch_limit(None)) / self.row_bytes()).max(1)
    }

    /// Calls `body` with consecutive parts that kernels can read, each with the number of its first slot.
    pub fn for_each_part(&self, mut body: impl FnMut(usize, &DeviceMatrix) -> Result<()>) -> Result<()> {
        if !self.is_in_file() {
            body(0, &self.first)?;
            return self.later.as_ref().map_or(Ok(()), |later| body(self.first.rows(), later));
        }
        (0..self.slots()).step_by(self.piece_rows()).try_for_each(|first| {
            let end = self.slots().min(first + self.piece_rows());
            body(first, &self.gather(&Vec::from_iter(first as u32..end as u32))?)
        })
    }

    /// A copy on the device of the rows in these slots. For `NO_SLOT`, it has a row of any values.
    pub fn gather(&self, slots: &[u32]) -> Result<DeviceMatrix> {
        assert!(slots.iter().all(|slot| *slot == NO_SLOT || (*slot as usize) < self.slots()));
        let device = self.device();
        let layout = Layout::dense(slots.len(), self.dim(), self.element_type());
        if let Some((file, _)) = &self.file {
            return Ok(DeviceMatrix::assemble(device, device.upload(&file.gather(slots))?, layout));
        }
        let copy = device.allocate::<u8>(layout.span())?;
        device.blocking(|work| {
            self.for_each_part(|first, part| {
                let own = |slot: &u32| slot.checked_sub(first as u32).filter(|row| (*row as usize) < part.rows());
                let rows = Vec::from_iter(slots.iter().map(|slot| own(slot).unwrap_or(NO_SLOT)));
                let from = part.row_set().at(&work.upload_new(&rows)?);
                // SAFETY: the rows that are copied are this part's, and the copy has room for them.
                unsafe { work.copy_rows(&from, &RowSet::new(&copy, layout.stride), slots.len(), layout.stride) }
            })
        })?;
        Ok(DeviceMatrix::assemble(device, copy, layout))
    }

    /// A copy on the host of the rows in these slots.
    pub fn fetch(&self, slots: &[u32]) -> Result<Matrix> {
        let layout = Layout::dense(slots.len(), self.dim(), self.element_type());
        if let Some((file, _)) = &self.file {
            return Ok(Matrix::from_bytes(file.gather(slots), layout));
        }
        let mut bytes = vec![0u8; layout.span()];
        self.fetch_into(slots, &mut bytes)?;
        Ok(Matrix::from_bytes(bytes, layout))
    }

    /// As [`Self::fetch`], into memory of just that size.
    pub fn fetch_into(&self, slots: &[u32], bytes: &mut [u8]) -> Result<()> {
        if let Some((file, _)) = &self.file {
            bytes.copy_from_slice(&file.gather(slots));
            return Ok(());
        }
        let pieces = slots.chunks(self.piece_rows()).zip(bytes.chunks_mut(self.piece_rows() * self.row_bytes()));
        for (slots, bytes) in pieces {
            let rows = self.gather(slots)?;
            self.device().blocking(|work| work.download(&rows.bytes(), bytes))?;
        }
        Ok(())
    }
}
