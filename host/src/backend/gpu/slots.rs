//! Finding the slots of ids, for changes and for filters.

use nearwarp_kernels::ivf::Lists;
use nearwarp_kernels::slots::{EnterIds, Find, IdList, IdTable as KernelIdTable, ListMarked, MarkSlots, Slots};

use super::prefix::counts_to_offsets;
use super::views::{ids_view, lists_view, stored_ids_view};
use crate::backend::gpu::plan::covering_grid;
use crate::base::{Error, Result};
use crate::data::IdSet;
use crate::device::{Buffer, Work};
use crate::store::{IdTable, RowStore, RowView, Selection, SlotLayout};

/// A store's slots with their real ids.
pub fn store_view(store: &RowStore, work: &mut Work) -> Slots {
    let ids = stored_ids_view(store, work);
    Slots { ids, count: store.slots as u32, live: work.view(&store.live.0), lists: Lists::NONE }
}

fn slots_view(slots: SlotLayout, work: &mut Work) -> Slots {
    match slots {
        SlotLayout::Lists(store) => Slots { lists: lists_view(store, work), ..store_view(&store.rows, work) },
        SlotLayout::Dense { count, live, .. } => {
            Slots { ids: ids_view(slots, work), count: count as u32, live: work.view_if(live), lists: Lists::NONE }
        }
    }
}

pub fn table_view(table: &IdTable, work: &mut Work) -> KernelIdTable {
    KernelIdTable { entries: work.view(&table.entries), len: table.entries.len() as u64 }
}

fn upload_ids(ascending: &[u64], work: &mut Work) -> Result<IdList> {
    let ids = work.upload_new(ascending)?;
    Ok(IdList { ids: work.view(&ids), len: ascending.len() as u64 })
}

/// Queues the entering of some slots in a table that has room for them, or with none chosen, of all that hold a row.
///
/// # Safety
/// The chosen slots are the store's.
unsafe fn enter(slots: Slots, chosen: Option<&Buffer<u32>>, table: &IdTable, work: &mut Work) -> Result<()> {
    let len = chosen.map_or(slots.count as usize, Buffer::len);
    let entering = EnterIds { slots, chosen: work.view_if(chosen), len: len as u32, table: table_view(table, work) };
    // SAFETY: the caller vouches for the slots, and the kernel takes any grid.
    unsafe { work.launch(entering, work.device.hardware().strided_grid(len)) }
}

/// As [`RowOps::enter_ids`].
pub unsafe fn enter_new(store: &mut RowStore, chosen: &Buffer<u32>, work: &mut Work) -> Result<()> {
    let slots = store_view(store, work);
    let Some(table) = store.id_map.make_room(chosen.len()) else { return Ok(()) };
    // SAFETY: passed on to the caller.
    unsafe { enter(slots, Some(chosen), table, work) }
}

/// A table of the chosen slots, or of all that hold a row. It waits, so that other streams may use the table.
///
/// # Safety
/// The chosen slots are the store's.
unsafe fn make_table(store: &RowStore, chosen: Option<&Buffer<u32>>, work: &mut Work) -> Result<IdTable> {
    let table = IdTable::new(chosen.map_or(store.len, Buffer::len), work)?;
    // SAFETY: passed on to the caller.
    unsafe { enter(store_view(store, work), chosen, &table, work) }?;
    work.wait().map(|()| table)
}

/// The store's own table, which the first call makes.
pub fn whole_table<'a>(store: &'a RowStore, work: &mut Work) -> Result<&'a IdTable> {
    // SAFETY: no slots are chosen.
    store.id_map.table(|| unsafe { make_table(store, None, work) })
}

pub fn find_ids(store: &RowStore, ids: &[u64], work: &mut Work) -> Result<Vec<u32>> {
    let slots = store_view(store, work);
    let partial_table;
    let table = match whole_table(store, work) {
        // An index that fills the device must still be able to lose rows, so a scan finds just those that are wanted.
        Err(Error::OutOfMemory { .. }) => {
            let marked = mark(slots, &IdSet::list(ids.iter().copied()), false, None, work)?;
            // SAFETY: the marked slots are the store's.
            partial_table = unsafe { make_table(store, Some(&marked.chosen), work) }?;
            &partial_table
        }
        table => table?,
    };
    let wanted = work.upload_new(ids)?;
    let found = work.device.allocate(ids.len())?;
    let table = table_view(table, work);
    let find = Find { slots, table, wanted: work.view(&wanted), len: ids.len() as u64, found: work.view(&found) };
    // SAFETY: `found` has a word for each id, and the kernel takes any grid.
    unsafe { work.launch(find, work.device.hardware().strided_grid(ids.len())) }?;
    work.read(&found)
}

pub fn mark_slots(
    rows: RowView,
    ids: &IdSet,
    denies: bool,
    within: Option<&Buffer<u32>>,
    work: &mut Work,
) -> Result<Selection> {
    mark(slots_view(rows.slots, work), ids, denies, within, work)
}

fn mark(slots: Slots, ids: &IdSet, denies: bool, within: Option<&Buffer<u32>>, work: &mut Work) -> Result<Selection> {
    let device = work.device;
    let words = slots.count.div_ceil(32) as usize;
    let bits = (!ids.bits.is_empty()).then(|| work.upload_new(&ids.bits)).transpose()?;
    let mask = device.allocate(words)?;
    let counts = device.allocate(words + 1)?;
    let by_list = device.allocate(slots.lists.count as usize)?;
    work.fill(&by_list, 0)?;
    let marking = MarkSlots {
        slots,
        listed: upload_ids(&ids.listed, work)?,
        range: [ids.range.start, ids.range.end],
        bits: work.view_if(bits.as_ref()),
        denies,
        within: work.view_if(within),
        mask: work.view(&mask),
        counts: work.view(&counts),
        by_list: work.view(&by_list),
    };
    // SAFETY: each slot has a thread, and each 32 slots have a word of the mask and a count.
    unsafe { work.launch(marking, covering_grid(slots.count as usize, 256)) }?;
    let chosen = device.allocate(counts_to_offsets(&counts, work)? as usize)?;
    let listing =
        ListMarked { mask: marking.mask, words: words as u32, offsets: marking.counts, chosen: work.view(&chosen) };
    // SAFETY: `chosen` has room for every marked slot, and the kernel takes any grid.
    unsafe { work.launch(listing, device.hardware().strided_grid(32 * words)) }?;
    Ok(Selection::new(mask, chosen, by_list))
}
