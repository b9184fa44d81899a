//! Turning each list's members into tasks for the score tile, and the passes that take those tasks.
//!
//! The order of tasks depends on scheduling, and no result depends on that order.

use nearwarp_simt::matrix::TileFormat;
use nearwarp_simt::warp::{self, LANES};
use nearwarp_simt::{Global, block, kernel};

use super::Lists;
use crate::crowd::{Crowd, SecondPass};
use crate::exact::{Collect, Contest, OnInt8, Seed};
use crate::score::{Chunks, Schedule, TILE_ROWS, Task};

/// A longer task spares gathering its queries again, and a shorter one evens out the blocks' work.
const MAX_TASK_TILES: u32 = 8;

/// The schedule of a search of lists, which [`MakeTasks`] fills in on the device.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ListTasks {
    pub members: Global<u32>,
    pub tasks: Global<[u32; 4]>,
    /// The number of tasks, which starts at 0.
    pub len: Global<u32>,
    pub chunks: Chunks,
}

impl Schedule for ListTasks {
    const GATHERS: bool = true;

    fn tasks(&self) -> u32 {
        self.len.get(0)
    }

    fn task(&self, index: u32, _: u32) -> Task {
        let [first_place, places, first_tile, end_tile] = self.tasks.get(index);
        Task { first_place, places, first_tile, end_tile }
    }

    fn query(&self, place: u32) -> u32 {
        self.members.get(place)
    }

    fn chunks(&self) -> Chunks {
        self.chunks
    }
}

/// The schedule of a second pass over lists. It repeats the tasks of the collecting phase, if any query is crowded. A
/// list's members are alike already, so they keep their order.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct CrowdedLists {
    pub tasks: ListTasks,
    pub crowd: Crowd,
}

impl Schedule for CrowdedLists {
    const GATHERS: bool = true;

    fn tasks(&self) -> u32 {
        if self.crowd.count() == 0 { 0 } else { self.tasks.tasks() }
    }

    fn task(&self, index: u32, places: u32) -> Task {
        self.tasks.task(index, places)
    }

    fn query(&self, place: u32) -> u32 {
        self.tasks.query(place)
    }

    fn chunks(&self) -> Chunks {
        self.tasks.chunks
    }
}

/// Makes one phase's tasks for a range of pages: each tile of a list's members, against each run of its pages that lie
/// side by side. A warp owns a list. Tasks on one run are neighbours, so they share its reads in the L2 cache.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct MakeTasks {
    pub lists: Lists,
    /// The number of members of each list in this phase, and then where they end.
    pub counts: Global<u32>,
    pub ends: Global<u32>,
    pub first_page: u32,
    pub end_page: u32,
    pub tile_queries: u32,
    /// The tasks cover one of this many parts of each list: the first, rounded up to whole pages.
    pub list_parts: u32,
    pub schedule: ListTasks,
}

kernel!(ivf_tasks<A>(MakeTasks), threads: 128, blocks: 8, run: make_tasks);

fn make_tasks(MakeTasks { lists, counts, ends, first_page, end_page, tile_queries, list_parts, schedule }: MakeTasks) {
    let list = block::grid_team::<LANES>();
    if list >= lists.count || counts.get(list) == 0 {
        return;
    }
    let [start, len] = lists.heads.get(list);
    let count = counts.get(list);
    let end_place = ends.get(list);
    let pages = len.div_ceil(TILE_ROWS * list_parts.max(1));
    let query_tiles = count.div_ceil(tile_queries.max(1));
    let mut at = 0;
    while at < pages {
        let page = lists.table.get(start + (at + warp::lane()).min(pages - 1));
        let first_tile = warp::shuffle(page, 0);
        let is_inside = |page| (first_page..end_page).contains(&page);
        let continues = page == first_tile + warp::lane() && is_inside(page) == is_inside(first_tile);
        let run = warp::ballot(continues).trailing_ones();
        let run = run.div_ceil(run.div_ceil(MAX_TASK_TILES).max(1));
        at += run;
        if is_inside(first_tile) {
            let first_task =
                warp::shuffle(if warp::lane() == 0 { schedule.len.atomic_add(0, query_tiles) } else { 0 }, 0);
            warp::for_each::<LANES>(query_tiles, |tile| {
                let left = count - tile * tile_queries;
                schedule
                    .tasks
                    .set(first_task + tile, [end_place - left, left.min(tile_queries), first_tile, first_tile + run]);
            });
        }
    }
}

kernel!(ivf_seed<A>(Seed<ListTasks>), threads: crate::score::max_threads::<A>(), blocks: 1, run: |args: Self| {
    args.sweep::<A>(TileFormat::F16)
});

kernel!(ivf_collect<A>(Collect<ListTasks>), threads: crate::score::max_threads::<A>(), blocks: 1, run: |args: Self| {
    args.sweep::<A>(TileFormat::F16)
});

kernel!(
    lists8_seed<A>(OnInt8<Seed<ListTasks>>), threads: crate::score::max_threads::<A>(), blocks: 1,
    run: |args: Self| args.0.sweep::<A>(TileFormat::Int8)
);

kernel!(
    lists8_collect<A>(OnInt8<Collect<ListTasks>>), threads: crate::score::max_threads::<A>(), blocks: 1,
    run: |args: Self| args.0.sweep::<A>(TileFormat::Int8)
);

kernel!(
    second_lists<A>(SecondPass<CrowdedLists, Contest>), threads: crate::score::max_threads::<A>(), blocks: 1,
    run: |args: Self| args.sweep::<A>(TileFormat::F16)
);

kernel!(
    second8_lists<A>(OnInt8<SecondPass<CrowdedLists, Contest>>), threads: crate::score::max_threads::<A>(), blocks: 1,
    run: |args: Self| args.0.sweep::<A>(TileFormat::Int8)
);
