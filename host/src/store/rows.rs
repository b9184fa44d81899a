//! The row store under every index: columns of pages, the mask of the slots in use, and the rows' ids.

use super::columns::{Column, ColumnSpec, Columns, MAX_PAGES};
use super::file_rows::FileRows;
use super::id_map::IdMap;
use super::mask::SlotMask;
use super::slot_matrix::SlotMatrix;
use super::tiles::PAGE_ROWS;
use super::version::Version;
use crate::base::{ElementType, Error, IdStorage, KeptRows, MAX_ROWS, NewIds, Result, at_most};
use crate::data::{DeviceMatrix, Layout};
use crate::device::{Buffer, Device, RowSet, Side, Work};

/// A store that grows takes one spare page for this many, so that few additions have to map memory.
const SPARE_SHARE: usize = 32;

/// How an index keeps its original rows and their ids.
#[derive(Clone, Copy, Debug)]
pub struct RowFormat {
    pub dim: usize,
    pub element: ElementType,
    /// Each row starts at a multiple of this many bytes, and is padded with zeros.
    pub alignment: usize,
    pub kept: KeptRows,
    pub id_storage: IdStorage,
}

impl RowFormat {
    pub fn row_bytes(&self) -> usize {
        self.dim * self.element.size()
    }

    /// Where the rows are kept, unless that is the device.
    pub fn unusual_place(&self) -> Option<KeptRows> {
        Some(self.kept).filter(|kept| *kept != KeptRows::Device)
    }

    fn layout(&self, rows: usize) -> Layout {
        let stride = self.row_bytes().next_multiple_of(self.alignment);
        Layout { stride, ..Layout::dense(rows, self.dim, self.element) }
    }

    /// The columns of the rows and of their ids, followed by `payload`.
    pub fn columns(&self, payload: &[ColumnSpec]) -> Vec<ColumnSpec> {
        let rows = Column::Rows.of(self.layout(0).stride);
        let rows = match self.kept {
            KeptRows::Device => Some(rows),
            KeptRows::Host => Some(ColumnSpec { side: Side::Host, ..rows }),
            KeptRows::None | KeptRows::File => None,
        };
        // A search that reads a row from the host can read its id there too.
        let is_on_host = self.kept == KeptRows::Host || self.id_storage == IdStorage::Host;
        let ids =
            |bytes| ColumnSpec { side: if is_on_host { Side::Host } else { Side::Device }, ..Column::Ids.of(bytes) };
        let ids = match self.id_storage {
            IdStorage::Device64 | IdStorage::Host => Some(ids(8)),
            IdStorage::Device32 => Some(ids(4)),
            IdStorage::None => None,
        };
        rows.into_iter().chain(ids).chain(payload.iter().copied()).collect()
    }
}

/// One version of an index's rows. Which slot a row gets is up to the store's owner.
#[derive(Clone)]
pub struct RowStore {
    pub device: Device,
    pub format: RowFormat,
    pub columns: Columns,
    pub live: SlotMask,
    /// The number of slots that have been handed out, and the number of them that hold a row.
    pub slots: usize,
    pub len: usize,
    /// A caller's matrix, which holds the rows of the first slots. It is never written to.
    pub shared: Option<DeviceMatrix>,
    /// The rows, if they are kept in a file that has been read to its end.
    pub file: Option<FileRows>,
    pub id_map: IdMap,
    pub version: Version,
}

impl RowStore {
    /// An empty store. `payload` is what the index keeps for a row besides the row itself and its id.
    pub fn new(device: &Device, format: RowFormat, shared: Option<DeviceMatrix>, payload: &[ColumnSpec]) -> Self {
        let mut specs = format.columns(payload);
        if let Some(shared) = &shared {
            specs[0].first_slot = shared.rows();
        }
        Self {
            device: device.clone(),
            format,
            columns: Columns::new(device, &specs),
            live: SlotMask::empty(),
            slots: 0,
            len: 0,
            shared,
            file: None,
            id_map: IdMap::default(),
            version: Version::default(),
        }
    }

    /// The start of the next version.
    pub fn edit(&self) -> Self {
        Self { id_map: self.id_map.inherited(), version: self.version.next(), ..self.clone() }
    }

    /// A store of the same format over other columns, in which no slot holds a row yet.
    pub(super) fn over(&self, columns: Columns) -> Self {
        Self { columns, ..Self::new(&self.device, self.format, None, &[]) }
    }

    /// Refuses to change an index whose rows are in a file.
    pub fn check_changeable(&self) -> Result<()> {
        if self.format.kept == KeptRows::File {
            let problem = "is `file`, so the index cannot be changed: open it with `host` or `device`";
            return Err(Error::invalid("keep_rows", problem));
        }
        Ok(())
    }

    /// Refuses a search that would have to wait for rows from a file, unless it may wait.
    pub fn check_search(&self, may_wait: bool) -> Result<()> {
        if self.format.kept == KeptRows::File && !may_wait {
            return Err(Error::invalid("search_into", "cannot rank rows that are in a file: use `search`"));
        }
        Ok(())
    }

    /// Whether a kernel can find a row by its id, and return that id.
    pub fn has_device_ids(&self) -> bool {
        matches!(self.format.id_storage, IdStorage::Device64 | IdStorage::Device32)
    }

    /// Refuses ids that the store has no way to keep.
    pub fn check_ids(&self, ids: &NewIds) -> Result<()> {
        let problem = match self.format.id_storage {
            IdStorage::None if ids.given.is_some() => {
                "cannot be kept: the index was built with `IdStorage::None`".into()
            }
            IdStorage::Device32 if ids.end > 1 << 32 => {
                format!("{} does not fit in the 32 bits of `IdStorage::Device32`", ids.end - 1)
            }
            _ => return Ok(()),
        };
        Err(Error::invalid("ids", problem))
    }

    /// Makes room for `wanted` pages if there is the memory, and else for the `needed` ones.
    pub fn grow(&mut self, needed: usize, wanted: usize) -> Result<()> {
        if needed <= self.columns.capacity {
            return Ok(());
        }
        at_most("the number of rows, rounded up to whole pages,", needed * PAGE_ROWS, MAX_ROWS)?;
        let wanted = wanted.clamp(needed, MAX_PAGES);
        self.columns
            .grow(wanted)
            .or_else(|error| if wanted > needed { self.columns.grow(needed) } else { Err(error) })?;
        self.live = self.device.blocking(|work| self.live.covering(self.columns.capacity, work))?;
        Ok(())
    }

    /// How many pages to ask for when this many are needed.
    pub fn with_spare(pages: usize) -> usize {
        pages + pages / SPARE_SHARE
    }

    /// Whether the rows are bytes on the device, in the aligned cells of 16 that tensor cores take.
    pub fn has_cells_of_bytes(&self) -> bool {
        const CELL_BYTES: usize = 16;
        let RowFormat { element, kept, dim, .. } = self.format;
        let is_aligned = dim.is_multiple_of(CELL_BYTES) && self.shared.iter().all(|rows| rows.is_aligned(CELL_BYTES));
        element.size() == 1 && kept == KeptRows::Device && is_aligned
    }

    /// The original rows, unless none are kept.
    pub fn matrix(&self) -> Option<SlotMatrix> {
        let own = |buffer, rows| DeviceMatrix::assemble::<u8>(&self.device, buffer, self.format.layout(rows));
        if let Some(file) = &self.file {
            return Some(SlotMatrix { file: Some((file.clone(), self.slots)), ..own(Buffer::empty(), 0).into() });
        }
        let column = self.columns.get(Column::Rows)?;
        Some(match &self.shared {
            Some(shared) => {
                let later = own(column, self.slots.saturating_sub(shared.rows()));
                SlotMatrix { later: Some(later), ..shared.clone().into() }
            }
            None => own(column, self.slots).into(),
        })
    }

    /// Queues the writing of ids. Slot `i` gets the id of the new row `order[i]`, or with no order, of row `i`. The
    /// rows are those of `ids` from `first` on.
    ///
    /// # Safety
    /// The slots are this store's, and `order` is a permutation of as many numbers.
    pub unsafe fn write_ids(
        &self,
        slots: &Buffer<u32>,
        order: Option<&Buffer<u32>>,
        ids: &NewIds,
        first: usize,
        work: &mut Work,
    ) -> Result<()> {
        let id_bytes = self.columns.row_bytes(Column::Ids);
        if id_bytes == 0 {
            return Ok(());
        }
        let first_id = || ids.of(first) as usize;
        let values = match ids.given {
            Some(given) => work.upload_new(&given[first..first + slots.len()])?,
            None => work.counting::<u64>(first_id()..first_id() + slots.len())?,
        };
        let from = RowSet::new(&values, 1);
        let from = if let Some(order) = order { from.at(order) } else { from };
        // SAFETY: passed on to the caller. An id of 32 bits is the first half of one of 64.
        unsafe { work.copy_rows(&from, &self.columns.row_set(Column::Ids).at(slots), slots.len(), id_bytes) }
    }

    /// Queues a mask in which some empty slots hold rows. The rows have yet to be entered in the map of ids.
    ///
    /// # Safety
    /// The slots are this store's.
    pub unsafe fn occupy(&mut self, slots: &Buffer<u32>, work: &mut Work) -> Result<()> {
        // SAFETY: passed on to the caller.
        self.live = unsafe { self.live.with(slots, true, self.columns.capacity, work) }?;
        self.len += slots.len();
        Ok(())
    }

    /// Queues a mask in which some slots that hold rows are empty.
    pub fn vacate(&mut self, slots: &[u32], work: &mut Work) -> Result<()> {
        assert!(slots.iter().all(|slot| (*slot as usize) < self.slots));
        if slots.is_empty() {
            return Ok(());
        }
        let on_device = work.upload_new(slots)?;
        // SAFETY: the slots were checked above.
        self.live = unsafe { self.live.with(&on_device, false, self.columns.capacity, work) }?;
        self.len -= slots.len();
        Ok(())
    }

    /// The ids in some slots of a store that has a column of them.
    pub fn ids_in(&self, slots: &[u32]) -> Result<Vec<u64>> {
        let bytes = self.columns.read(Column::Ids, slots)?;
        Ok(match self.format.id_storage {
            IdStorage::Device32 => bytemuck::pod_collect_to_vec::<_, u32>(&bytes).into_iter().map(u64::from).collect(),
            _ => bytemuck::pod_collect_to_vec(&bytes),
        })
    }

    /// The bytes of device memory that the store holds, shared rows included.
    pub fn device_bytes(&self) -> usize {
        let shared = self.shared.as_ref().map_or(0, DeviceMatrix::bytes_held);
        shared + self.columns.device_bytes() + self.live.0.bytes() + self.id_map.device_bytes()
    }
}
