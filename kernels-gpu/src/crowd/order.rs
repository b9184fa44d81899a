//! The list of crowded queries, its order, and the schedule that takes them past every row.

use nearwarp_simt::matrix::Cell;
use nearwarp_simt::{Global, block, kernel, warp};

use crate::score::{Schedule, Task};

/// The crowded queries of a batch.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Crowd {
    /// The number of members, then the number of places that groups have reserved, and then each group's size. The
    /// first pass sets them all to 0.
    pub counters: Global<u32>,
    pub groups: u32,
    /// The members, in the order in which they joined.
    pub members: Global<u32>,
    /// Each member's group, and its number there. This is absent if the members need no order.
    pub memberships: Global<[u32; 2]>,
}

const LEN: u32 = 0;
const RESERVED: u32 = 1;

impl Crowd {
    /// With this, there is no second pass.
    pub const ABSENT: Self =
        Self { counters: Global::ABSENT, groups: 0, members: Global::ABSENT, memberships: Global::ABSENT };
    /// The counters that come before the groups' sizes.
    pub const FIXED_COUNTERS: u32 = 2;

    pub fn is_present(&self) -> bool {
        self.counters.is_present()
    }

    pub fn count(&self) -> u32 {
        self.counters.get(LEN)
    }

    fn group_sizes(&self) -> Global<u32> {
        self.counters.skip(Self::FIXED_COUNTERS)
    }

    /// Empties the list. Every thread of the grid calls.
    pub fn clear(&self) {
        if self.is_present() {
            block::for_each_in_grid((Self::FIXED_COUNTERS + self.groups).into(), |at| self.counters.set(at, 0));
        }
    }

    /// Adds a query. Those that give the same `key` will be side by side. One thread calls.
    pub fn join(&self, query: u32, key: u32) {
        let member = self.counters.atomic_add(LEN, 1);
        self.members.set(member, query);
        if self.memberships.is_present() {
            let group = key % self.groups.max(1);
            self.memberships.set(member, [group, self.group_sizes().atomic_add(group, 1)]);
        }
    }
}

/// Replaces each group's size by its first place. It takes any grid.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ReserveGroups {
    pub crowd: Crowd,
}

kernel!(crowd_reserve<A>(ReserveGroups), threads: 256, blocks: 4, run: |ReserveGroups { crowd }: ReserveGroups| {
    block::for_each_in_grid(crowd.groups.into(), |group| {
        let size = crowd.group_sizes().get(group);
        if size > 0 {
            crowd.group_sizes().set(group, crowd.counters.atomic_add(RESERVED, size));
        }
    })
});

/// The schedule that takes every crowded query past every tile of rows, which [`OrderCrowd`] fills in.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct CrowdSweep {
    /// The members, group by group.
    pub ordered: Global<u32>,
    /// The number of tasks, and then the tasks.
    pub tasks: Global<[u32; 4]>,
    /// The queries in one tile of the first pass, from whose tiles they are gathered.
    pub packed_queries: u32,
}

/// Lists the members group by group, and cuts their sweep into tasks. It takes any grid.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct OrderCrowd {
    pub crowd: Crowd,
    pub sweep: CrowdSweep,
    /// The most queries in one task.
    pub task_queries: u32,
    pub tiles: u32,
    /// The rows are cut into enough spans to give this many tasks, if they can be.
    pub wanted_tasks: u32,
}

kernel!(crowd_order<A>(OrderCrowd), threads: 256, blocks: 4, run: order);

fn order(OrderCrowd { crowd, sweep, task_queries, tiles, wanted_tasks }: OrderCrowd) {
    let count = crowd.count();
    block::for_each_in_grid(count.into(), |member| {
        let [group, number] = crowd.memberships.get(member);
        sweep.ordered.set(crowd.group_sizes().get(group) + number, crowd.members.get(member));
    });
    let query_tiles = count.div_ceil(task_queries.max(1));
    let spans = wanted_tasks.div_ceil(query_tiles.max(1));
    let span_tiles = tiles.div_ceil(spans.max(1)).max(1);
    let tasks = query_tiles * tiles.div_ceil(span_tiles);
    block::for_each_in_grid(tasks.into(), |index| {
        let span = index as u32 / query_tiles.max(1);
        // Turning the order with each span keeps a block from meeting the same queries every time.
        let first_place = (index as u32 + span) % query_tiles.max(1) * task_queries;
        let places = task_queries.min(count - first_place);
        let first_tile = span * span_tiles;
        sweep.tasks.set(1 + index, [first_place, places, first_tile, tiles.min(first_tile + span_tiles)]);
    });
    if block::grid_thread() == 0 {
        sweep.tasks.set(0, [tasks, 0, 0, 0]);
    }
}

impl Schedule for CrowdSweep {
    const GATHERS: bool = true;

    fn tasks(&self) -> u32 {
        // The shuffle tells the compiler that all lanes agree, which frees the register of the task's number.
        warp::shuffle(self.tasks.cast().get(0), 0)
    }

    fn task(&self, index: u32, _: u32) -> Task {
        let [first_place, places, first_tile, end_tile] = self.tasks.get(1 + index);
        Task { first_place, places, first_tile, end_tile }
    }

    fn query(&self, place: u32) -> u32 {
        self.ordered.get(place)
    }

    fn cell_of(&self, queries: Global<Cell>, query_cells: u32, query: u32, slab: u32) -> Global<Cell> {
        let within_tile = query % self.packed_queries.max(1);
        queries
            .skip(u64::from(query - within_tile) * u64::from(query_cells))
            .skip(slab * self.packed_queries + within_tile)
    }
}
