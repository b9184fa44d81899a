//! The store of inverted lists: pages of rows, the device's table of them, and the rows' ids. It does not know how a
//! row is encoded.

use nearwarp_kernels::ivf::position;

use super::columns::{Column, ColumnSpec, Columns};
use super::directory::{Directory, Journal, Removal, TableChanges};
use super::tiles::PAGE_ROWS;
use crate::base::{Error, IdStorage, MAX_ROWS, NewIds, Result, at_most};
use crate::device::{Buffer, Device, RowSet, Work};

/// Slots are numbered in 32 bits.
const MAX_PAGES: usize = MAX_ROWS / PAGE_ROWS;
/// Unless it is to be exact, `reclaim` leaves one spare page for this many that are in use.
const SPARE_SHARE: usize = 8;
/// The first rows get one spare page for this many, so that a small addition need not copy them all.
const FIRST_SPARE_SHARE: usize = 32;

pub struct ListStore {
    pub device: Device,
    pub id_storage: IdStorage,
    pub directory: Directory,
    pub columns: Columns,
    /// For each list, where its pages start in `table`, and its length.
    pub heads: Buffer<[u32; 2]>,
    /// The device's copy of the directory's table.
    pub table: Buffer<u32>,
    /// Room for one update for each list, so that undoing an append needs no allocation.
    pub updates: Buffer<[u32; 4]>,
}

/// New rows, sorted by the lists that they go to.
pub struct Grouping {
    /// The list of each sorted row.
    pub labels: Buffer<u32>,
    /// The number of each sorted row among the new rows.
    pub order: Buffer<u32>,
    /// For each list that gains rows, where its run of sorted rows ends.
    pub ends: Buffer<u32>,
    /// Those lists in ascending order, each with the number of rows that it gains.
    pub gains: Vec<(u32, usize)>,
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

    /// Each slot, with the number among the new rows of the row that goes there.
    pub fn on_host(&self, device: &Device) -> Result<impl Iterator<Item = (u32, usize)> + use<>> {
        let slots = device.read(&self.slots)?;
        let order = device.read(&self.grouping.order)?;
        Ok(slots.into_iter().zip(order.into_iter().map(|row| row as usize)))
    }
}

impl ListStore {
    /// An empty store. `payload` is what the index keeps for a row, besides its id and its bounds.
    pub fn new(device: &Device, lists: usize, id_storage: IdStorage, mut payload: Vec<ColumnSpec>) -> Result<Self> {
        payload.extend([Column::UpperBiases, Column::LowerBiases, Column::Widths].map(|column| column.of(4)));
        payload.push(ColumnSpec { column: Column::Positions, page_bytes: 8, on_host: false });
        payload.extend(match id_storage {
            IdStorage::Device64 => Some(Column::Ids.of(8)),
            IdStorage::Device32 => Some(Column::Ids.of(4)),
            IdStorage::Host => Some(ColumnSpec { on_host: true, ..Column::Ids.of(8) }),
            IdStorage::None => None,
        });
        Self::assemble(device, id_storage, Directory::new(lists), Columns::new(device, payload, 0)?)
    }

    fn assemble(device: &Device, id_storage: IdStorage, directory: Directory, columns: Columns) -> Result<Self> {
        let records = (0..directory.lists() as u32).map(|list| directory.head(list));
        let heads = Vec::from_iter(records.map(|[_, start, len, _]| [start, len]));
        Ok(Self {
            heads: device.upload(&heads)?,
            table: device.upload(&directory.table)?,
            updates: device.allocate(directory.lists())?,
            device: device.clone(),
            id_storage,
            directory,
            columns,
        })
    }

    pub fn device_bytes(&self) -> usize {
        self.columns.device_bytes() + self.heads.bytes() + self.table.bytes() + self.updates.bytes()
    }

    /// Makes room for `rows` in all, however they fall into lists.
    pub fn reserve(&mut self, rows: usize) -> Result<()> {
        at_most("the number of rows", rows, MAX_ROWS)?;
        let pages = self.max_pages(rows);
        self.grow(pages, pages)
    }

    /// The most pages that this many rows can take, which is when every list ends in a nearly empty page.
    fn max_pages(&self, rows: usize) -> usize {
        (rows / PAGE_ROWS + self.directory.lists().min(rows)).min(MAX_PAGES)
    }

    /// Makes room for `wanted` pages if there is the memory, and else for the `needed` ones.
    fn grow(&mut self, needed: usize, wanted: usize) -> Result<()> {
        if needed <= self.columns.capacity {
            return Ok(());
        }
        at_most("the number of rows, with each list rounded up to whole pages,", needed * PAGE_ROWS, MAX_ROWS)?;
        let used = Vec::from_iter(0..self.directory.pages() as u32);
        let wanted = wanted.clamp(needed, MAX_PAGES);
        self.columns = self.columns.copy(&used, wanted).or_else(|_| self.columns.copy(&used, needed))?;
        Ok(())
    }

    /// Gives up spare pages, and puts each list's pages side by side. Returns the bytes of device memory that were
    /// freed.
    pub fn reclaim(&mut self, is_exact: bool) -> Result<usize> {
        let lists = 0..self.directory.lists();
        let pages = Vec::from_iter(lists.flat_map(|list| self.directory.pages_of(list)).copied());
        let spare = if is_exact { 0 } else { pages.len() / SPARE_SHARE };
        let columns = self.columns.copy(&pages, self.columns.capacity.min(pages.len() + spare))?;
        let packed = Self::assemble(&self.device, self.id_storage, self.directory.packed(), columns)?;
        let freed = self.device_bytes().saturating_sub(packed.device_bytes());
        *self = packed;
        Ok(freed)
    }

    /// Drops every row.
    pub fn reset(&mut self) -> Result<()> {
        let directory = Directory::new(self.directory.lists());
        *self = Self::assemble(&self.device, self.id_storage, directory, self.columns.copy(&[], 0)?)?;
        Ok(())
    }

    /// Refuses ids that the store has no way to keep.
    pub fn check_ids(&self, ids: &NewIds) -> Result<()> {
        let problem = match self.id_storage {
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

    /// The id in a slot of a store that keeps its ids on the host.
    pub fn host_id(&self, slot: u32) -> u64 {
        let ids = self.columns.on_host(Column::Ids).expect("the ids are on the host");
        bytemuck::pod_read_unaligned(&ids[8 * slot as usize..][..8])
    }

    /// The ids in some slots, however they are kept.
    pub fn ids_in(&self, slots: &[u32]) -> Result<Vec<u64>> {
        if self.id_storage == IdStorage::None {
            let places = slots.iter().map(|slot| self.directory.place_of(*slot));
            return Ok(places.map(|(list, offset)| position(list, offset)).collect());
        }
        let bytes = self.columns.read(Column::Ids, slots)?;
        Ok(match self.id_storage {
            IdStorage::Device32 => bytemuck::pod_collect_to_vec::<_, u32>(&bytes).into_iter().map(u64::from).collect(),
            _ => bytemuck::pod_collect_to_vec(&bytes),
        })
    }

    /// Lengthens the lists for new rows, and queues the update of the device's table. The lists' heads on the device
    /// have yet to be published.
    pub fn extend(&mut self, grouping: &Grouping, journal: &mut Journal, work: &mut Work) -> Result<()> {
        let mut changes = TableChanges::default();
        for (list, gain) in &grouping.gains {
            self.directory.extend(*list, *gain, &mut changes, journal);
        }
        let table = &self.directory.table;
        if table.len() > self.table.len() {
            let longer = self.device.allocate(table.len().max(2 * self.table.len()))?;
            work.upload(&longer, table)?;
            self.table = longer;
        } else {
            let values = Vec::from_iter(changes.entries.iter().map(|entry| table[*entry as usize]));
            work.scatter(&values, &changes.entries, &self.table)?;
        }
        let positions = self.columns.on_device(Column::Positions).expect("every store has positions");
        work.scatter(&changes.positions, &changes.pages, &positions)
    }

    /// Grows the columns, if need be, so that [`Self::extend`] finds pages for these rows.
    pub fn make_room(&mut self, grouping: &Grouping) -> Result<()> {
        let needed = self.directory.pages_after(&grouping.gains);
        let wanted = match self.columns.capacity {
            0 => (needed + needed / FIRST_SPARE_SHARE).min(self.max_pages(grouping.order.len())),
            capacity => capacity * 3 / 2,
        };
        self.grow(needed, wanted)
    }

    /// Queues the moves of rows, codes and ids into the holes, and shortens the lists. It allocates no device memory.
    /// The lists' heads on the device have yet to be published.
    ///
    /// # Safety
    /// The directory planned the removal as it is now, and `movers` and `holes` are copies of the removal's.
    pub unsafe fn remove(
        &mut self,
        removal: &Removal,
        movers: &Buffer<u32>,
        holes: &Buffer<u32>,
        work: &mut Work,
    ) -> Result<()> {
        for column in [Column::Rows, Column::Codes, Column::Ids] {
            self.columns.move_on_host(column, removal.movers.iter().copied().zip(removal.holes.iter().copied()));
            let Some(bytes) = self.columns.on_device::<u8>(column) else { continue };
            let row_bytes = self.columns.row_bytes(column);
            let rows = RowSet::new(&bytes, row_bytes);
            // SAFETY: passed on to the caller. No mover is also a hole.
            unsafe { work.copy_rows(&rows.clone().at(movers), &rows.at(holes), holes.len(), row_bytes) }?;
        }
        self.directory.shorten(&removal.lens);
        Ok(())
    }
}
