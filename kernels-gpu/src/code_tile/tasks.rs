//! Cutting the lists and their members into tasks.

use nearwarp_simt::warp::{self, LANES};
use nearwarp_simt::{Global, block, kernel};

use super::{QUERY_GRAIN, STRIP_ROWS};
use crate::ivf::Lists;

/// One phase's tasks. Each is some members of a list, against some strips of its rows.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct CodeTasks {
    pub lists: Lists,
    pub members: Global<u32>,
    /// Each task's first place among the members, its number of them, its list and its first strip.
    pub tasks: Global<[u32; 4]>,
    /// The number of tasks, and then how many have been handed out after each block's first. Both start at 0.
    pub counters: Global<u32>,
    /// The most queries and strips in a task.
    pub task_queries: u32,
    pub task_strips: u32,
}

#[derive(Clone, Copy)]
pub struct CodeTask {
    pub first_place: u32,
    pub places: u32,
    pub list: u32,
    /// Where the list's pages start in their table.
    pub start: u32,
    pub first_strip: u32,
    pub strips: u32,
}

impl CodeTask {
    /// The places that are multiplied, some of which may be past the task's end.
    pub(super) fn padded_places(&self) -> u32 {
        self.places.next_multiple_of(QUERY_GRAIN)
    }
}

impl CodeTasks {
    pub(super) fn len(&self) -> u32 {
        self.counters.get(0)
    }

    /// The number of a task that no block has had. It may be past the last.
    pub(super) fn claim(&self) -> u32 {
        block::count() + self.counters.atomic_add(1, 1)
    }

    pub(super) fn get(&self, index: u32) -> CodeTask {
        let [first_place, places, list, first_strip] = self.tasks.get(index);
        let [start, span] = self.lists.heads.get(list);
        let strips = self.task_strips.min(span.div_ceil(STRIP_ROWS) - first_strip);
        // The shuffles show the compiler that all lanes agree, so that these need none of a thread's own registers.
        let [places, start, first_strip, strips] =
            [places, start, first_strip, strips].map(|value| warp::shuffle(value, 0));
        CodeTask { first_place, places, list, start, first_strip, strips }
    }

    /// The query at a place. Places past the task's end repeat its last query.
    pub(super) fn query(&self, task: &CodeTask, place: u32) -> u32 {
        self.members.get(task.first_place + place.min(task.places - 1))
    }

    /// The slot of a row, counting from the task's first.
    pub(super) fn slot(&self, task: &CodeTask, row: u32) -> u32 {
        self.lists.slot(task.start, task.first_strip * STRIP_ROWS + row)
    }
}

/// Fills in the tasks. A warp owns a list. Tasks on the same strips are neighbours, so they share their reads in the L2
/// cache.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct MakeCodeTasks {
    pub tasks: CodeTasks,
    /// The number of members of each list in this phase, and then where they end.
    pub counts: Global<u32>,
    pub ends: Global<u32>,
}

kernel!(ivf_code_tasks<A>(MakeCodeTasks), threads: 128, blocks: 8, run: make_tasks);

fn make_tasks(MakeCodeTasks { tasks, counts, ends }: MakeCodeTasks) {
    let CodeTasks { lists, task_queries, task_strips, .. } = tasks;
    let list = block::grid_team::<LANES>();
    if list >= lists.count || counts.get(list) == 0 {
        return;
    }
    let count = counts.get(list);
    let [_, span] = lists.heads.get(list);
    let query_tiles = count.div_ceil(task_queries.max(1)).max(1);
    let len = query_tiles * span.div_ceil((task_strips * STRIP_ROWS).max(1));
    let first = warp::shuffle(if warp::lane() == 0 { tasks.counters.atomic_add(0, len) } else { 0 }, 0);
    warp::for_each::<LANES>(len, |at| {
        let left = count - at % query_tiles * task_queries;
        let first_strip = at / query_tiles * task_strips;
        tasks.tasks.set(first + at, [ends.get(list) - left, left.min(task_queries), list, first_strip]);
    });
}
