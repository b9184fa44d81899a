//! Appending. The new rows are sorted by list; the host learns of their [`Runs`] and finds pages for them; and
//! [`Publish`] and [`Place`] give each a slot.

use nearwarp_simt::matrix::Cell;
use nearwarp_simt::{Global, block, kernel, warp};

use super::Lists;
use crate::exact::Ids;
use crate::metric::TEAM;
use crate::rows::Rows;
use crate::score::TILE_ROWS;
use crate::score::pack::{Biases, Frame, Packed};

/// Finds where each list's run of the sorted labels ends.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Runs {
    pub labels: Global<u32>,
    pub len: u32,
    /// By list.
    pub ends: Global<u32>,
    /// The number of runs, which starts at 0, and then each one's list and end, in any order.
    pub runs: Global<[u32; 2]>,
}

kernel!(ivf_runs<A>(Runs), threads: 256, blocks: 8, run: |Runs { labels, len, ends, runs }: Runs| {
    block::for_each_in_grid(len.into(), |item| {
        let (list, end) = (labels.get(item), item as u32 + 1);
        if end == len || labels.get(end) != list {
            ends.set(list, end);
            runs.set(1 + runs.cast::<u32>().atomic_add(0, 1), [list, end]);
        }
    })
});

/// Sets some lists' heads, and takes the spare slots of their last pages out of searches. A warp owns a list.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Publish {
    pub lists: Lists,
    /// A list, its head, and a spare word.
    pub updates: Global<[u32; 4]>,
    pub biases: Biases,
}

kernel!(ivf_publish<A>(Publish), threads: 32, blocks: 16, run: |Publish { lists, updates, biases }: Publish| {
    let [list, start, len, _] = updates.get(block::index());
    if warp::lane() == 0 {
        lists.heads.set(list, [start, len]);
    }
    warp::for_each::<{ warp::LANES }>(len.wrapping_neg() % TILE_ROWS, |spare| {
        let slot = lists.slot(start, len + spare);
        biases.upper.set(slot, f32::NEG_INFINITY);
        biases.lower.set(slot, f32::NEG_INFINITY);
    })
});

/// Gives each sorted row its slot, at the end of its list, and writes its id there.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Place {
    pub lists: Lists,
    pub labels: Global<u32>,
    /// Each one's number among the new rows.
    pub order: Global<u32>,
    pub len: u32,
    pub ends: Global<u32>,
    pub slots: Global<u32>,
    /// If absent, ids count from `first_id`.
    pub given_ids: Global<u64>,
    pub first_id: u64,
    pub ids: Ids,
}

kernel!(ivf_place<A>(Place), threads: 256, blocks: 8, run: |args: Place| {
    block::for_each_in_grid(args.len.into(), |item| {
        let (list, row) = (args.labels.get(item), args.order.get(item));
        let [start, len] = args.lists.heads.get(list);
        let slot = args.lists.slot(start, len - (args.ends.get(list) - item as u32));
        args.slots.set(item, slot);
        let id = if args.given_ids.is_present() { args.given_ids.get(row) } else { args.first_id + u64::from(row) };
        if args.ids.wide.is_present() {
            args.ids.wide.set(slot, id);
        } else if args.ids.narrow.is_present() {
            args.ids.narrow.set(slot, id as u32);
        }
    })
});

/// What the filter needs to know of each slot.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct SlotFacts {
    pub biases: Biases,
    pub widths: Global<f32>,
    /// For cosine only.
    pub inverse_norms: Global<f32>,
}

impl SlotFacts {
    pub fn record(&self, slot: u32, frame: &Frame, packed: &Packed, factor: f32) {
        let (upper, lower) = frame.row_biases(packed);
        self.biases.upper.set(slot, upper);
        self.biases.lower.set(slot, lower);
        self.widths.set(slot, upper - lower);
        if self.inverse_norms.is_present() {
            self.inverse_norms.set(slot, factor);
        }
    }
}

/// Makes the f16 copy of the rows in some slots. A team owns a slot.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct PackSlots {
    pub rows: Rows,
    pub slots: Global<u32>,
    pub len: u32,
    pub frame: Frame,
    pub tiles: Global<Cell>,
    pub facts: SlotFacts,
}

kernel!(ivf_pack<A>(PackSlots), threads: 256, blocks: 4, run: |args: PackSlots| {
    // Teams past the end write the last slot's bits again.
    let slot = args.slots.get(block::grid_team::<TEAM>().min(args.len - 1));
    let (packed, factor) = args.frame.pack_row(args.rows.row(slot.into()), args.tiles, slot);
    if block::thread().is_multiple_of(TEAM) {
        args.facts.record(slot, &args.frame, &packed, factor);
    }
});
