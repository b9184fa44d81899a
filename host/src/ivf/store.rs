//! The list store: pages of rows, the device's table of them, and the rows' ids. It does not know what a row holds.

use nearwarp_kernels::exact::Ids;
use nearwarp_kernels::ivf::{Lists, Place, Publish, Runs, SlotFacts, position};
use nearwarp_kernels::score::pack::Biases;
use nearwarp_kernels::slots::Slots;
use nearwarp_simt::warp::LANES;

use super::IdStorage;
use super::directory::{Changes, Directory, Journal, Removal};
use crate::device::{Buffer, Work};
use crate::ids::NewIds;
use crate::limits::{MAX_ROWS, at_most};
use crate::matrix::{RowSet, copy_rows};
use crate::plan::covering_grid;
use crate::planes::{PAGE_ROWS, Plane, PlaneSpec, Planes};
use crate::sort::{Sorted, sort};
use crate::{Device, Error, Result};

/// Slots are numbered in 32 bits.
const MOST_PAGES: usize = MAX_ROWS / PAGE_ROWS;
/// Unless it is to be exact, `reclaim` leaves this share of the pages in use as spare room.
const SLACK_SHARE: usize = 8;
/// The first rows get this share of their pages as spare room, so that a small addition need not copy them all.
const FIRST_SLACK_SHARE: usize = 32;

pub struct Store {
    pub device: Device,
    pub id_storage: IdStorage,
    pub directory: Directory,
    pub planes: Planes,
    heads: Buffer,
    table: Buffer,
    /// Room for a record for each list, so that taking an append back needs no memory.
    updates: Buffer,
}

/// New rows, in the order of their lists.
pub struct Placed {
    pub count: usize,
    pub sorted: Sorted,
    pub slots: Buffer,
}

impl Store {
    /// `payload` is what the index keeps for a row, beyond its id and its biases.
    pub fn new(device: &Device, lists: usize, id_storage: IdStorage, mut payload: Vec<PlaneSpec>) -> Result<Self> {
        payload.extend([Plane::UpperBiases, Plane::LowerBiases, Plane::Widths].map(|plane| plane.of(4)));
        payload.push(PlaneSpec { plane: Plane::Positions, page_bytes: 8, on_host: false });
        payload.extend(match id_storage {
            IdStorage::Device64 => Some(Plane::Ids.of(8)),
            IdStorage::Device32 => Some(Plane::Ids.of(4)),
            IdStorage::Host => Some(PlaneSpec { on_host: true, ..Plane::Ids.of(8) }),
            IdStorage::None => None,
        });
        Self::assemble(device, id_storage, Directory::new(lists), Planes::new(device, payload, 0)?)
    }

    fn assemble(device: &Device, id_storage: IdStorage, directory: Directory, planes: Planes) -> Result<Self> {
        let heads: Vec<_> = (0..directory.lists() as u32)
            .map(|list| directory.head(list))
            .map(|[_, start, len, _]| [start, len])
            .collect();
        Ok(Self {
            heads: device.upload(&heads)?,
            table: device.upload(&directory.table)?,
            updates: device.allocate::<[u32; 4]>(directory.lists())?,
            device: device.clone(),
            id_storage,
            directory,
            planes,
        })
    }

    pub fn lists(&self, work: &mut Work) -> Lists {
        Lists {
            heads: work.view(&self.heads),
            table: work.view(&self.table),
            positions: self.planes.view(Plane::Positions, work),
            count: self.directory.lists() as u32,
        }
    }

    pub fn positions(&self, work: &mut Work) -> Ids {
        Ids { by_tile: self.planes.view(Plane::Positions, work), ..Ids::ROW_NUMBERS }
    }

    /// Positions stand in for ids that are not on the device.
    pub fn ids(&self, work: &mut Work) -> Ids {
        match self.id_storage {
            IdStorage::Device64 => Ids { wide: self.planes.view(Plane::Ids, work), ..Ids::ROW_NUMBERS },
            IdStorage::Device32 => Ids { narrow: self.planes.view(Plane::Ids, work), ..Ids::ROW_NUMBERS },
            IdStorage::Host | IdStorage::None => self.positions(work),
        }
    }

    pub fn facts(&self, work: &mut Work) -> SlotFacts {
        let [upper, lower, widths, inverse_norms] =
            [Plane::UpperBiases, Plane::LowerBiases, Plane::Widths, Plane::InverseNorms]
                .map(|plane| self.planes.view(plane, work));
        SlotFacts { biases: Biases { upper, lower }, widths, inverse_norms }
    }

    pub fn device_bytes(&self) -> usize {
        self.planes.device_bytes() + self.heads.bytes() + self.table.bytes() + self.updates.bytes()
    }

    /// Makes room for `rows` in all, however they fall into lists.
    pub fn reserve(&mut self, rows: usize) -> Result<()> {
        at_most("the number of rows", rows, MAX_ROWS)?;
        let pages = self.most_pages(rows);
        self.grow(pages, pages)
    }

    fn most_pages(&self, rows: usize) -> usize {
        (rows / PAGE_ROWS + self.directory.lists().min(rows)).min(MOST_PAGES)
    }

    /// Makes room for `pages`, and for `roomy` if there is the memory.
    fn grow(&mut self, pages: usize, roomy: usize) -> Result<()> {
        if pages <= self.planes.capacity {
            return Ok(());
        }
        at_most("the number of rows, with each list rounded up to whole pages,", pages * PAGE_ROWS, MAX_ROWS)?;
        let (used, roomy) = (Vec::from_iter(0..self.directory.pages() as u32), roomy.clamp(pages, MOST_PAGES));
        self.planes = self.planes.copy(&used, roomy).or_else(|_| self.planes.copy(&used, pages))?;
        Ok(())
    }

    /// Also puts each list's pages side by side. Returns the bytes of device memory that were freed.
    pub fn reclaim(&mut self, is_exact: bool) -> Result<usize> {
        let pages: Vec<u32> =
            (0..self.directory.lists()).flat_map(|list| self.directory.pages_of(list)).copied().collect();
        let slack = if is_exact { 0 } else { pages.len() / SLACK_SHARE };
        let planes = self.planes.copy(&pages, self.planes.capacity.min(pages.len() + slack))?;
        let packed = Self::assemble(&self.device, self.id_storage, self.directory.packed(), planes)?;
        let freed = self.device_bytes().saturating_sub(packed.device_bytes());
        *self = packed;
        Ok(freed)
    }

    pub fn reset(&mut self) -> Result<()> {
        let directory = Directory::new(self.directory.lists());
        *self = Self::assemble(&self.device, self.id_storage, directory, self.planes.copy(&[], 0)?)?;
        Ok(())
    }

    /// Refuses ids that cannot be kept.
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

    /// Ids that are on the host are copied to the device for as long as `work` needs them.
    pub fn slots(&self, work: &mut Work) -> Result<Slots> {
        let copy = self.planes.on_host(Plane::Ids).map(|ids| work.upload_new(ids)).transpose()?;
        let ids =
            if copy.is_some() { Ids { wide: work.view_if(copy.as_ref()), ..Ids::ROW_NUMBERS } } else { self.ids(work) };
        Ok(Slots { ids, count: (self.directory.pages() * PAGE_ROWS) as u32, lists: self.lists(work) })
    }

    pub fn host_id(&self, slot: u32) -> u64 {
        let ids = self.planes.on_host(Plane::Ids).expect("the ids are on the host");
        bytemuck::pod_read_unaligned(&ids[8 * slot as usize..][..8])
    }

    pub fn ids_of(&self, list: usize) -> Result<Vec<u64>> {
        self.ids_in(&Vec::from_iter(self.directory.slots_of(list)))
    }

    pub fn ids_in(&self, slots: &[u32]) -> Result<Vec<u64>> {
        let bytes = || self.planes.read(Plane::Ids, slots);
        Ok(match self.id_storage {
            IdStorage::Device64 | IdStorage::Host => bytemuck::pod_collect_to_vec(&bytes()?),
            IdStorage::Device32 => {
                bytemuck::pod_collect_to_vec::<_, u32>(&bytes()?).into_iter().map(u64::from).collect()
            }
            IdStorage::None => slots
                .iter()
                .map(|slot| self.directory.place_of(*slot))
                .map(|(list, offset)| position(list, offset))
                .collect(),
        })
    }

    /// Queues the moves of rows, codes and ids, and shortens the lists. It takes no memory.
    ///
    /// # Safety
    /// The directory planned the removal as it is now, and `moves` are its movers and holes.
    pub unsafe fn remove(&mut self, removal: &Removal, moves: &[Buffer; 2], work: &mut Work) -> Result<()> {
        for plane in [Plane::Rows, Plane::Codes, Plane::Ids] {
            let row_bytes = self.planes.row_bytes(plane);
            self.planes.move_on_host(plane, removal.movers.iter().copied().zip(removal.holes.iter().copied()));
            if let Some([from, to]) = self
                .planes
                .on_device(plane)
                .map(|rows| moves.each_ref().map(|slots| RowSet::new(rows, row_bytes).at(slots)))
            {
                // SAFETY: passed on to the caller. No mover is a hole.
                unsafe { copy_rows(&from, &to, removal.holes.len(), row_bytes, work) }?;
            }
        }
        self.directory.shorten(&removal.lens);
        self.publish(removal.lens.iter().map(|(list, _)| *list), work)
    }

    /// Gives a slot at the end of its list to each of some rows, and writes their ids. The caller writes the rest.
    ///
    /// # Safety
    /// There is at least one label, and each is below the number of lists.
    pub unsafe fn append(
        &mut self,
        labels: &Buffer,
        ids: &NewIds,
        first: usize,
        journal: &mut Journal,
    ) -> Result<Placed> {
        let (device, count, lists) = (self.device.clone(), labels.bytes() / 4, self.directory.lists());
        let (runs, slots) = (device.allocate::<[u32; 2]>(1 + count.min(lists))?, device.allocate::<u32>(count)?);
        let ends = device.allocate::<u32>(lists)?;
        let (sorted, mut found) = device.blocking(|work| {
            let sorted = sort(labels, lists, work)?;
            work.fill(&runs.part::<u64>(0..1), 0)?;
            let finding = Runs {
                labels: work.view(&sorted.keys),
                len: count as u32,
                ends: work.view(&ends),
                runs: work.view(&runs),
            };
            // SAFETY: there are no more runs than rows or lists, and the kernel takes any grid.
            unsafe { work.launch(finding, device.hardware().strided_grid(count)) }?;
            Ok((sorted, work.read::<[u32; 2]>(&runs)?))
        })?;
        found.truncate(1 + found[0][0] as usize);
        found[0] = [0, 0];
        found.sort_unstable();
        let gains: Vec<_> = found.windows(2).map(|runs| (runs[1][0], (runs[1][1] - runs[0][1]) as usize)).collect();
        let pages = self.directory.pages_after(&gains);
        let roomy = match self.planes.capacity {
            0 => (pages + pages / FIRST_SLACK_SHARE).min(self.most_pages(count)),
            capacity => capacity * 3 / 2,
        };
        self.grow(pages, roomy)?;
        let mut changes = Changes::default();
        gains.iter().for_each(|(list, gain)| self.directory.extend(*list, *gain, &mut changes, journal));
        device.blocking(|work| {
            self.send(&changes, work)?;
            self.publish(gains.iter().map(|(list, _)| *list), work)?;
            let given = ids.given.filter(|_| self.planes.on_device(Plane::Ids).is_some());
            let given = given.map(|given| work.upload_new(&given[first..first + count])).transpose()?;
            let place = Place {
                lists: self.lists(work),
                labels: work.view(&sorted.keys),
                order: work.view(&sorted.order),
                len: count as u32,
                ends: work.view(&ends),
                slots: work.view(&slots),
                given_ids: work.view_if(given.as_ref()),
                first_id: ids.of(first),
                ids: self.ids(work),
            };
            // SAFETY: the lists now have room for these rows, and the kernel takes any grid.
            unsafe { work.launch(place, device.hardware().strided_grid(count)) }
        })?;
        let placed = Placed { count, sorted, slots };
        if self.id_storage == IdStorage::Host {
            let rows = placed.on_host(&device)?.map(|(slot, row)| (slot, ids.of(first + row).to_ne_bytes()));
            self.planes.write_on_host(Plane::Ids, rows);
        }
        Ok(placed)
    }

    pub fn roll_back(&mut self, journal: Journal) -> Result<()> {
        let lists = self.directory.roll_back(journal);
        self.device.blocking(|work| self.publish(lists.into_iter(), work))
    }

    /// Brings the device's table and positions up to date.
    fn send(&mut self, changes: &Changes, work: &mut Work) -> Result<()> {
        let table = &self.directory.table;
        if 4 * table.len() > self.table.bytes() {
            let longer = self.device.allocate::<u32>(table.len().max(self.table.bytes() / 2))?;
            work.upload(&longer, table)?;
            self.table = longer;
        } else {
            let values: Vec<u32> = changes.entries.iter().map(|entry| table[*entry as usize]).collect();
            scatter(&values, &changes.entries, &self.table, work)?;
        }
        let positions = self.planes.on_device(Plane::Positions).expect("every store has positions");
        scatter(&changes.positions, &changes.pages, positions, work)
    }

    /// The lists are distinct.
    fn publish(&self, lists: impl Iterator<Item = u32>, work: &mut Work) -> Result<()> {
        let updates: Vec<_> = lists.map(|list| self.directory.head(list)).collect();
        work.upload(&self.updates, &updates)?;
        let publish =
            Publish { lists: self.lists(work), updates: work.view(&self.updates), biases: self.facts(work).biases };
        // SAFETY: the device's table has these lists' pages, and the grid has a warp for each.
        unsafe { work.launch(publish, covering_grid(updates.len() * LANES as usize, LANES)) }
    }
}

impl Placed {
    /// Each slot, and the number among the new rows of the one that goes there.
    pub fn on_host(&self, device: &Device) -> Result<impl Iterator<Item = (u32, usize)> + use<>> {
        let (slots, order) = (device.read::<u32>(&self.slots)?, device.read::<u32>(&self.sorted.order)?);
        Ok(slots.into_iter().zip(order.into_iter().map(|row| row as usize)))
    }
}

fn scatter<T: bytemuck::Pod>(values: &[T], places: &[u32], to: &Buffer, work: &mut Work) -> Result<()> {
    let size = size_of::<T>();
    assert!(values.len() == places.len() && places.iter().all(|place| (*place as usize) < to.bytes() / size));
    if values.is_empty() {
        return Ok(());
    }
    let (from, to) =
        (RowSet::new(&work.upload_new(values)?, size), RowSet::new(to, size).at(&work.upload_new(places)?));
    // SAFETY: the places were checked above.
    unsafe { copy_rows(&from, &to, values.len(), size, work) }
}
