//! Appending rows to inverted lists. The new rows are sorted by list, and [`Runs`] tells the host how many each list
//! gains. Once the host has found pages for them, [`Place`] gives each row a slot.

use nearwarp_simt::{Global, block, kernel};

use super::Lists;

/// Finds where each list's run of the sorted labels ends.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Runs {
    pub labels: Global<u32>,
    pub len: u32,
    /// Receives the list and the end of each run, in any order. The first entry counts them, and must start at 0.
    pub runs: Global<[u32; 2]>,
}

kernel!(ivf_runs<A>(Runs), threads: 256, blocks: 8, run: |Runs { labels, len, runs }: Runs| {
    block::for_each_in_grid(len.into(), |item| {
        let list = labels.get(item);
        let end = item as u32 + 1;
        if end == len || labels.get(end) != list {
            runs.set(1 + runs.cast::<u32>().atomic_add(0, 1), [list, end]);
        }
    })
});

/// Gives each sorted row the slot at which its list goes on. It takes any grid.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Place {
    pub lists: Lists,
    pub labels: Global<u32>,
    pub len: u32,
    /// For each list that gains rows: the offset that its first new row gets, minus that row's number among the sorted.
    pub shifts: Global<u32>,
    pub slots: Global<u32>,
}

kernel!(ivf_place<A>(Place), threads: 256, blocks: 8, run: |Place { lists, labels, len, shifts, slots }: Place| {
    block::for_each_in_grid(len.into(), |item| {
        let list = labels.get(item);
        let [start, _] = lists.heads.get(list);
        slots.set(item, lists.slot(start, shifts.get(list).wrapping_add(item as u32)));
    })
});
