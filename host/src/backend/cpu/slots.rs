//! Going between slots and ids, for results, changes and filters.

use std::sync::atomic::Ordering;

use nearwarp_kernels::random_word;

use super::pass::{rows_before, set_bits};
use crate::base::{Error, IdStorage, NO_SLOT, Result};
use crate::data::IdSet;
use crate::device::{Buffer, Memory, Processor};
use crate::store::{Column, IdTable, PAGE_ROWS, RowStore, RowView, Selection, SlotLayout};

const WORD_SLOTS: usize = u32::BITS as usize;
/// A read that misses the caches takes about this many nanoseconds.
const MISS_NANOS: usize = 50;

/// Where the id of each slot is.
#[derive(Clone, Copy)]
pub enum Ids<'a> {
    RowNumbers,
    Wide(Memory<'a, u64>),
    Narrow(Memory<'a, u32>),
    /// The position of each page's first row.
    Positions(Memory<'a, u64>),
}

impl<'a> Ids<'a> {
    /// The real ids. A store that keeps none has positions as its ids.
    fn of_store(processor: &Processor, store: &'a RowStore) -> Self {
        let column = |column| processor.memory(store.columns.bytes(column).expect("the format has this column"));
        match store.format.id_storage {
            IdStorage::Device64 | IdStorage::Host => Self::Wide(column(Column::Ids).cast()),
            IdStorage::Device32 => Self::Narrow(column(Column::Ids).cast()),
            IdStorage::None => Self::positions(processor, store),
        }
    }

    /// What a search returns for each slot. The index looks up ids that are kept on the host by their positions.
    pub fn of_results(processor: &Processor, slots: SlotLayout<'a>) -> Self {
        match slots {
            SlotLayout::Dense { ids, .. } => ids.map_or(Self::RowNumbers, |ids| Self::Wide(processor.memory(ids))),
            SlotLayout::Lists(store) if store.rows.format.id_storage == IdStorage::Host => {
                Self::positions(processor, &store.rows)
            }
            SlotLayout::Lists(store) => Self::of_store(processor, &store.rows),
        }
    }

    pub fn positions(processor: &Processor, store: &'a RowStore) -> Self {
        Self::Positions(processor.memory(store.columns.bytes(Column::Positions).expect("lists have positions")).cast())
    }

    #[inline]
    pub fn of(&self, slot: u32) -> u64 {
        let slot = slot as usize;
        match self {
            Self::RowNumbers => slot as u64,
            Self::Wide(ids) => ids.get(slot),
            Self::Narrow(ids) => ids.get(slot).into(),
            Self::Positions(firsts) => firsts.get(slot / PAGE_ROWS) + (slot % PAGE_ROWS) as u64,
        }
    }
}

/// The entries of a table that an id tries in turn. Each id has its own sequence, so one that is replaced very often slows
/// no other.
fn places_for(id: u64, len: usize) -> impl Iterator<Item = usize> {
    (0..).map(move |attempt| (random_word(random_word(0, id), attempt) % len as u64) as usize)
}

impl Processor {
    /// Enters some of a store's slots in a table that has room for them.
    fn enter(&self, store: &RowStore, slots: &[u32], table: &IdTable) {
        let ids = Ids::of_store(self, store);
        let entries = self.memory(&table.entries);
        self.for_each(slots.len(), MISS_NANOS, |at| {
            let slot = slots[at];
            let takes = |place: usize| {
                let found = entries.atomic(place).compare_exchange(NO_SLOT, slot, Ordering::Relaxed, Ordering::Relaxed);
                found.is_ok() || found == Err(slot)
            };
            places_for(ids.of(slot), entries.len()).any(takes);
        });
    }

    /// As [`crate::ops::RowOps::enter_ids`].
    pub(super) fn enter_new_ids(&self, store: &mut RowStore, slots: &Buffer<u32>) {
        let mut id_map = std::mem::take(&mut store.id_map);
        id_map.make_room(slots.len()).inspect(|table| self.enter(store, self.memory(slots).all(), table));
        store.id_map = id_map;
    }

    /// A table of those of the store's rows whose ids pass a test.
    fn make_table(&self, store: &RowStore, passes: impl Fn(u64) -> bool + Sync) -> Result<IdTable> {
        let ids = Ids::of_store(self, store);
        let slots = slots_in(&self.mark(store.slots, Some(&store.live.0), |slot| passes(ids.of(slot))));
        let table = store.device.blocking(|work| IdTable::new(slots.len(), work))?;
        self.enter(store, &slots, &table);
        Ok(table)
    }

    /// As [`crate::ops::RowOps::find_slots`].
    pub(super) fn find_ids(&self, store: &RowStore, wanted: &[u64]) -> Result<Vec<u32>> {
        if wanted.is_empty() {
            return Ok(Vec::new());
        }
        let partial_table;
        let table = match self.whole_table(store) {
            // An index that fills the memory must still be able to lose rows, so a scan finds just those that are wanted.
            Err(Error::OutOfMemory { .. }) => {
                let set = IdSet::list(wanted.iter().copied());
                partial_table = self.make_table(store, |id| set.contains(id))?;
                &partial_table
            }
            table => table?,
        };
        let find = self.finder(store, table);
        Ok(self.collect(wanted.len(), 2 * MISS_NANOS, |at| find(wanted[at])))
    }

    /// The store's own table, which the first call makes.
    pub(super) fn whole_table<'a>(&self, store: &'a RowStore) -> Result<&'a IdTable> {
        store.id_map.table(|| self.make_table(store, |_| true))
    }

    /// A function that gives the slot of an id, or `NO_SLOT`.
    pub(super) fn finder<'a>(&self, store: &'a RowStore, table: &'a IdTable) -> impl Fn(u64) -> u32 + Sync + use<'a> {
        let ids = Ids::of_store(self, store);
        let live = self.memory(&store.live.0);
        let entries = self.memory(&table.entries);
        move |id| {
            // A later version may have entered slots that this one does not have.
            let holds_id = |slot: u32| (slot as usize) < store.slots && live.has(slot) && ids.of(slot) == id;
            let mut slots = places_for(id, entries.len()).map(|place| entries.atomic(place).load(Ordering::Relaxed));
            slots.find(|slot| *slot == NO_SLOT || holds_id(*slot)).expect("a table always has vacant entries")
        }
    }

    /// A bit for each of `count` slots, which is set if it is live and passes a test.
    fn mark(&self, count: usize, live: Option<&Buffer<u32>>, passes: impl Fn(u32) -> bool + Sync) -> Vec<u32> {
        self.collect(count.div_ceil(WORD_SLOTS), 4 * WORD_SLOTS, |word| {
            let held = rows_before(count, word) & live.map_or(u32::MAX, |live| self.memory(live).get(word));
            set_bits(held).map(|place| u32::from(passes((word * WORD_SLOTS + place) as u32)) << place).sum()
        })
    }

    /// As [`crate::ops::RowOps::select_slots`].
    pub(super) fn mark_slots(
        &self,
        rows: RowView,
        set: &IdSet,
        denies: bool,
        within: Option<&Buffer<u32>>,
    ) -> Result<Selection> {
        let lists = if let SlotLayout::Lists(store) = rows.slots { Some(store) } else { None };
        let ids = lists.map_or_else(|| Ids::of_results(self, rows.slots), |store| Ids::of_store(self, &store.rows));
        let considered = within.or(rows.slots.live());
        let mask = self.mark(rows.slots.count(), considered, |slot| set.contains(ids.of(slot)) != denies);
        let mut by_list = vec![0u32; lists.map_or(0, |store| store.directory.lists())];
        if let Some(store) = lists {
            for (word, bits) in mask.iter().enumerate().filter(|(_, bits)| **bits != 0) {
                let (list, _) = store.directory.place_of((word * WORD_SLOTS) as u32);
                by_list[list as usize] += bits.count_ones();
            }
        }
        let device = rows.device;
        Ok(Selection::new(device.upload(&mask)?, device.upload(&slots_in(&mask))?, device.upload(&by_list)?))
    }
}

/// The slots whose bits are set, in ascending order.
fn slots_in(mask: &[u32]) -> Vec<u32> {
    let of_word = |(word, bits): (usize, &u32)| set_bits(*bits).map(move |place| (word * WORD_SLOTS + place) as u32);
    mask.iter().enumerate().flat_map(of_word).collect()
}
