//! Searching, for each query, a list of ids of its own, such as those of a small label.
//!
//! Queries that share a list make a *task*. [`ScoreListed`] writes the cost of every pair of every task, and reads each
//! row from memory once for a task. [`KeepListed`] then chooses each query's best.

use nearwarp_simt::warp::{self, LANES};
use nearwarp_simt::{Global, block, kernel, unroll};

use crate::NONE;
use crate::exact::{LEFT_TO_SCAN, Ranking};
use crate::metric::{Metric, TEAM, inverse_norm};
use crate::pair_tile::tile_cost;
use crate::score::pack::is_allowed;
use crate::select::{Key, Shortlist, rank_of};
use crate::slots::{IdTable, Slots};

/// A block of [`ScoreListed`] has this many threads, and takes as many ids.
pub const BLOCK_IDS: u32 = 128;
/// A thread of [`KeepListed`] looks at this many costs between two barriers.
const THREAD_COSTS: u32 = 16;

/// Some queries, which are its *members*, and their list of ids.
#[derive(Clone, Copy)]
pub struct Task {
    pub first_id: u32,
    pub len: u32,
    pub first_member: u32,
    pub members: u32,
    /// Its costs are `len` for each member in turn.
    pub first_cost: u32,
    pub first_block: u32,
}

impl Task {
    pub const WORDS: u32 = 6;

    pub fn words(self) -> [u32; Self::WORDS as usize] {
        [self.first_id, self.len, self.first_member, self.members, self.first_cost, self.first_block]
    }
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Tasks {
    /// [`Task::words`] for each task.
    pub words: Global<u32>,
    pub ids: Global<u64>,
    /// Each member's query.
    pub queries: Global<u32>,
    /// The cost is NaN for an id that has no row, or whose row may not be returned.
    pub costs: Global<f32>,
}

impl Tasks {
    fn get(&self, task: u32) -> Task {
        let words = self.words.row(task, Task::WORDS);
        let [first_id, len, first_member, members, first_cost, first_block] =
            [0, 1, 2, 3, 4, 5].map(|at| words.get(at));
        Task { first_id, len, first_member, members, first_cost, first_block }
    }
}

/// A block owns [`BLOCK_IDS`] of a task's ids, for all its members. A thread finds one id's slot, and a team scores it.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ScoreListed {
    pub ranking: Ranking,
    pub tasks: Tasks,
    pub task_of_block: Global<u32>,
    pub slots: Slots,
    pub table: IdTable,
    /// If present, a bit for each slot that may be returned.
    pub mask: Global<u32>,
}

kernel!(listed_rows<A>(ScoreListed), threads: 128, blocks: 6, run: |args: ScoreListed| {
    let ranking = args.ranking;
    if ranking.counts_bits { args.score(|slot| move |query| ranking.cost(query, slot)) } else { args.score_by_tiles() }
});

/// A warp's share of a task.
struct Share {
    task: Task,
    /// The place in the task's list of the warp's first id.
    first: u32,
    /// The slot of this lane's id, or [`NONE`].
    own_slot: u32,
    costs: Global<f32>,
}

impl ScoreListed {
    /// Finds the slot of each lane's id, and writes the costs of those that have none.
    fn share(&self) -> Share {
        let task = self.tasks.get(self.task_of_block.get(block::index()));
        let first = (block::index() - task.first_block) * BLOCK_IDS + warp::index() * LANES;
        let costs = self.tasks.costs.skip(task.first_cost);
        let own_place = first + warp::lane();
        let own_slot =
            if own_place < task.len { self.slot_of(self.tasks.ids.get(task.first_id + own_place)) } else { NONE };
        if own_slot == NONE && own_place < task.len {
            (0..task.members).for_each(|member| costs.row(member, task.len).set(own_place, f32::NAN));
        }
        Share { task, first, own_slot, costs }
    }

    /// The f32 evaluation. A team takes the rows of its own lanes two at a time, and four queries at a time for each two.
    fn score_by_tiles(self) {
        const ROWS: u32 = 2;
        const QUERIES: u32 = TEAM / ROWS;
        let Self { ranking, tasks, .. } = self;
        let Share { task, first, own_slot, costs } = self.share();
        let found = warp::ballot(own_slot != NONE);
        if found == 0 {
            return;
        }
        // A lane with no row borrows another's, whose costs it does not write.
        let slot = warp::shuffle(own_slot, if own_slot == NONE { found.trailing_zeros() } else { warp::lane() });
        let quads = ranking.rows.quads();
        let pair = warp::lane() % TEAM;
        let row_of = |lane: u32| ranking.rows.row(warp::shuffle(slot, lane));
        let prefetch = |first_lane: u32| (0..ROWS).for_each(|at| row_of(first_lane + at).prefetch::<TEAM>());
        prefetch(warp::lane() - pair);
        for step in 0..TEAM / ROWS {
            let first_lane = warp::lane() - pair + step * ROWS;
            let own_lane = first_lane + pair % ROWS;
            if step + 1 < TEAM / ROWS {
                prefetch(first_lane + ROWS);
            }
            if warp::ballot(found >> own_lane & 1 == 1) == 0 {
                continue;
            }
            let rows = [row_of(first_lane), row_of(first_lane + 1)];
            // An index of codes has no column of its rows' lengths.
            let scale_of = |row| if ranking.metric == Metric::Cosine { inverse_norm::<TEAM>(row, quads) } else { 1.0 };
            let scaled = [(rows[0], scale_of(rows[0])), (rows[1], scale_of(rows[1]))];
            for group in 0..task.members.div_ceil(QUERIES) {
                let query_at = |at: u32| {
                    let member = (group * QUERIES + at).min(task.members - 1);
                    ranking.queries.row(tasks.queries.get(task.first_member + member), ranking.query_quads)
                };
                let row_at = |at: u32| if at == 0 { scaled[0] } else { scaled[1] };
                let cost = tile_cost::<{ ROWS as usize }>(ranking.metric, quads, query_at, row_at);
                let member = group * QUERIES + pair / ROWS;
                if member < task.members && found >> own_lane & 1 == 1 {
                    costs.row(member, task.len).set(first + own_lane, cost);
                }
            }
        }
    }

    /// Each team calls `scorer` with a slot that holds a row, and gets the function that gives its cost for a query.
    /// Every lane of the warp makes each of these calls.
    #[inline(always)]
    pub fn score<C: Fn(u32) -> f32>(self, scorer: impl Fn(u32) -> C) {
        const TEAMS: u32 = LANES / TEAM;
        let Self { tasks, .. } = self;
        let Share { task, first, own_slot, costs } = self.share();
        // The teams take the lanes that have found a row, in order.
        let mut waiting = warp::ballot(own_slot != NONE);
        while waiting != 0 {
            let team = warp::lane() / TEAM;
            let from_own = (1..TEAMS).fold(waiting, |left, at| if at <= team { without_lowest(left) } else { left });
            // A team with no row of its own repeats the first team's, since it must join the warp's shuffles.
            let lane = if from_own != 0 { from_own } else { waiting }.trailing_zeros();
            let cost_for = scorer(warp::shuffle(own_slot, lane));
            for member in 0..task.members {
                let cost = cost_for(tasks.queries.get(task.first_member + member));
                if from_own != 0 && warp::lane().is_multiple_of(TEAM) {
                    costs.row(member, task.len).set(first + lane, cost);
                }
            }
            waiting = (0..TEAMS).fold(waiting, |left, _| without_lowest(left));
        }
    }

    fn slot_of(&self, id: u64) -> u32 {
        Some(self.table.find(&self.slots, id))
            .filter(|slot| *slot != NONE && is_allowed(self.mask, *slot))
            .unwrap_or(NONE)
    }
}

fn without_lowest(bits: u32) -> u32 {
    bits & bits.wrapping_sub(1)
}

/// Writes each member's results. A block owns a member.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct KeepListed {
    pub ranking: Ranking,
    pub tasks: Tasks,
    pub task_of_member: Global<u32>,
}

kernel!(listed_best<A>(KeepListed), threads: 256, blocks: 4, run: keep_best);

fn keep_best(KeepListed { ranking, tasks, task_of_member }: KeepListed) {
    let query = tasks.queries.get(block::index());
    let task = tasks.get(task_of_member.get(block::index()));
    let len = if ranking.query_status.get(query) >= LEFT_TO_SCAN { task.len } else { 0 };
    let cost = |place: u32| tasks.costs.get(task.first_cost + (block::index() - task.first_member) * task.len + place);
    let mut list = Shortlist::new(ranking.space);
    let mut first = 0;
    while first < len {
        let place = |bit: u32| first + bit * block::threads() + block::thread();
        let mut costs = [f32::NAN; THREAD_COSTS as usize];
        unroll!(bit in 16 => { if place(bit as u32) < len { costs[bit] = cost(place(bit as u32)) } });
        if first == 0 && len > block::threads() && 2 * ranking.space.keep <= block::threads() {
            let mut least = f32::NAN;
            unroll!(at in 16 => { least = least.min(costs[at]) });
            // With a group for each thread, a thread is asked only for its own.
            list.bound = list.bound_by_minima(block::threads(), |_| rank_of(least));
        }
        let mut pending = 0;
        unroll!(bit in 16 => {
            pending |= u32::from(!costs[bit].is_nan() && rank_of(costs[bit]) <= list.bound.rank) << bit;
        });
        list.offer(pending, |bit| Key::new(cost(place(bit)), tasks.ids.get(task.first_id + place(bit))));
        first += THREAD_COSTS * block::threads();
    }
    list.write(ranking.results, query.into());
}
