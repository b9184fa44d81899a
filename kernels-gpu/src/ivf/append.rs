//! Appending rows to inverted lists. The new rows are sorted by list, and [`Runs`] tells the host how many each list
//! gains. Once the host has found pages for them, [`Publish`] updates the lists and [`Place`] gives each row a slot.

use nearwarp_simt::{Global, block, kernel, warp};

use super::Lists;
use crate::exact::Ids;
use crate::score::TILE_ROWS;
use crate::score::pack::Biases;

/// Finds where each list's run of the sorted labels ends.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Runs {
    pub labels: Global<u32>,
    pub len: u32,
    /// Receives the end of each list's run.
    pub ends: Global<u32>,
    /// Receives the list and the end of each run, in any order. The first entry counts them, and must start at 0.
    pub runs: Global<[u32; 2]>,
}

kernel!(ivf_runs<A>(Runs), threads: 256, blocks: 8, run: |Runs { labels, len, ends, runs }: Runs| {
    block::for_each_in_grid(len.into(), |item| {
        let list = labels.get(item);
        let end = item as u32 + 1;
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
    /// For each list that changed: its number, where its pages start in the table, its length, and a word of padding.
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
    /// For each sorted row, its number among the new rows.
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
        let list = args.labels.get(item);
        let row = args.order.get(item);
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
