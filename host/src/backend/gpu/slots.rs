//! Finding the slots of ids, for changes and for filters.

use nearwarp_kernels::exact::Ids;
use nearwarp_kernels::ivf::Lists;
use nearwarp_kernels::slots::{Find, IdList, ListMarked, MarkSlots, Slots};

use super::prefix::counts_to_offsets;
use super::views::{ids_view, lists_view};
use crate::backend::gpu::plan::covering_grid;
use crate::base::{NO_SLOT, Result};
use crate::data::IdSet;
use crate::device::Work;
use crate::store::{Column, PAGE_ROWS, RowView, Selection, SlotLayout};

/// An index's slots with their real ids. Ids that are kept on the host are copied over for as long as `work` needs
/// them.
fn slots_view(rows: RowView, work: &mut Work) -> Result<Slots> {
    let SlotLayout::Lists(store) = rows.slots else {
        return Ok(Slots { ids: ids_view(rows.slots, work), count: rows.len as u32, lists: Lists::NONE });
    };
    let ids = match store.columns.on_host(Column::Ids) {
        Some(bytes) => {
            let copy = work.upload_new(bytes)?;
            Ids { wide: work.view(&copy).cast(), ..Ids::ROW_NUMBERS }
        }
        None => ids_view(rows.slots, work),
    };
    Ok(Slots { ids, count: (store.directory.pages() * PAGE_ROWS) as u32, lists: lists_view(store, work) })
}

fn upload_ids(ascending: &[u64], work: &mut Work) -> Result<IdList> {
    let ids = work.upload_new(ascending)?;
    Ok(IdList { ids: work.view(&ids), len: ascending.len() as u64 })
}

pub fn find_ids(rows: RowView, ids: &[u64], work: &mut Work) -> Result<Vec<u32>> {
    let found = work.device.allocate(ids.len())?;
    work.fill(&found, NO_SLOT)?;
    let find = Find { slots: slots_view(rows, work)?, wanted: upload_ids(ids, work)?, found: work.view(&found) };
    // SAFETY: `found` has a word for each id, and the kernel takes any grid.
    unsafe { work.launch(find, work.device.hardware().strided_grid(find.slots.count as usize)) }?;
    work.read(&found)
}

pub fn mark_slots(
    rows: RowView,
    ids: &IdSet,
    denies: bool,
    within: Option<&Selection>,
    work: &mut Work,
) -> Result<Selection> {
    let device = work.device;
    let slots = slots_view(rows, work)?;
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
        within: work.view_if(within.map(|other| &other.mask)),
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
