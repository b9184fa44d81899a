//! Planning the code tile: the size of its tasks, and its blocks.

use nearwarp_kernels::code_tile::{
    CodeEpilogue, CodeTileSpace, CollectCodes, MAX_TASK_QUERIES, MAX_THREADS, QUERY_GRAIN, RESIDENT_BLOCKS,
    SEEDS_PER_STRIP, STRIP_ROWS, SeedCodes,
};
use nearwarp_simt::emulator::Grid;

use super::lists::{ListsShape, SEED_ROWS_PER_RESULT, TileNeeds};
use crate::device::Hardware;
use crate::store::PAGE_ROWS;

/// A query seeds from at least one in this many of its probed rows. Its nearest lists give the best threshold for the
/// bytes that they take to read.
const SEED_SHARE: usize = 48;
/// Tasks are short enough for each block to get about this many, so that all end together.
const TASKS_PER_BLOCK: usize = 4;
/// A shorter task spends most of its time on preparing its queries, and a longer one saves no more of that.
const TASK_STRIPS: std::ops::RangeInclusive<usize> = 8..=256;
/// A block whose queries and table take more bytes than this gets the most threads. Fewer blocks then leave room for
/// the L1 cache.
const SMALL_BLOCK_BYTES: u32 = 24 << 10;

/// What an encoding needs of a block's shared memory.
#[derive(Clone, Copy, Debug)]
pub struct CodeShape {
    /// The length of a query.
    pub steps: u32,
    /// The size of the scorer's own table, which comes last.
    pub table_bytes: u32,
}

impl CodeShape {
    fn shared_bytes(&self, threads: u32, task_queries: u32) -> u32 {
        CodeTileSpace::bytes(threads, self.steps, task_queries) + self.table_bytes
    }

    /// The most queries that a task can have. It is 0 if the code tile has no room for any.
    pub fn most_queries(&self, hardware: &Hardware) -> u32 {
        let fitting = |bytes: u32| {
            let fits = |queries: &u32| self.shared_bytes(MAX_THREADS, *queries) <= bytes;
            (1..=MAX_TASK_QUERIES / QUERY_GRAIN).map(|grains| grains * QUERY_GRAIN).rfind(fits)
        };
        // One block alone would leave the multiprocessor idle while it prepares its queries.
        fitting(hardware.shared_bytes / RESIDENT_BLOCKS).or_else(|| fitting(hardware.shared_bytes)).unwrap_or(0)
    }
}

#[derive(Clone, Debug)]
pub struct CodeTilePlan {
    /// The seeding phase, and then the collecting phase.
    pub phases: [CodePhasePlan; 2],
}

#[derive(Clone, Copy, Debug)]
pub struct CodePhasePlan {
    pub task_queries: u32,
    pub task_strips: u32,
    pub grid: Grid,
    max_tasks: usize,
}

impl CodeTilePlan {
    pub fn new(shape: &ListsShape, code: CodeShape, hardware: &Hardware) -> (Self, TileNeeds) {
        let ListsShape { queries, probes, k, .. } = *shape;
        let seed_rows = (SEED_ROWS_PER_RESULT * k).max(probes * shape.mean_len() / SEED_SHARE).min(shape.rows);
        let seed_lists = probes.min(seed_rows.div_ceil(shape.mean_len()));
        let phases = [(seed_lists, SeedCodes::MOST_QUERIES), (probes, CollectCodes::MOST_QUERIES)]
            .map(|(lists, most_queries)| CodePhasePlan::new(shape, queries * lists, most_queries, code, hardware));
        let seeds = 2 * seed_lists * shape.mean_len() / (STRIP_ROWS / SEEDS_PER_STRIP) as usize;
        let max_tasks = phases[0].max_tasks.max(phases[1].max_tasks);
        (Self { phases }, TileNeeds { seed_rows, seeds, max_tasks, counters: 2 * phases.len() })
    }
}

impl CodePhasePlan {
    /// The phase is expected to have this many pairs of a query and a list.
    fn new(shape: &ListsShape, pairs: usize, most_queries: u32, code: CodeShape, hardware: &Hardware) -> Self {
        let ListsShape { lists, queries, probes, .. } = *shape;
        // Lists differ in how often they are probed, so the tile is sized for a popular one.
        let members = (4 * pairs).div_ceil(lists).min(queries).min(most_queries as usize) as u32;
        let task_queries = members.max(1).next_multiple_of(QUERY_GRAIN).min(code.most_queries(hardware));
        let is_small = 32 * code.steps * task_queries + code.table_bytes <= SMALL_BLOCK_BYTES;
        let threads = if is_small { MAX_THREADS / 2 } else { MAX_THREADS };
        let shared_bytes = code.shared_bytes(threads, task_queries);
        let resident = (RESIDENT_BLOCKS * MAX_THREADS / threads).min(hardware.shared_bytes / shared_bytes);
        let blocks = (resident * hardware.multiprocessors) as usize;

        let query_tiles = (pairs / task_queries as usize).max(pairs.min(lists));
        let strips = query_tiles * shape.mean_len().div_ceil(STRIP_ROWS as usize);
        let task_strips = (strips / (TASKS_PER_BLOCK * blocks)).next_power_of_two();
        let task_strips = task_strips.clamp(*TASK_STRIPS.start(), *TASK_STRIPS.end());

        // Any phase may meet every pair. Each list has full tiles of members, and at most one that is not.
        let task_rows = task_strips * STRIP_ROWS as usize;
        let all_parts = shape.pages * PAGE_ROWS / task_rows + lists;
        let longest_parts = (shape.longest_pages * PAGE_ROWS).div_ceil(task_rows);
        let of_full_tiles = queries * probes / task_queries as usize * longest_parts;
        let max_tasks = (of_full_tiles + all_parts.min(queries * probes * longest_parts))
            .min(queries.div_ceil(task_queries as usize) * all_parts);
        let grid = Grid { blocks: blocks.min(max_tasks).max(1) as u32, threads, shared_bytes };
        Self { task_queries, task_strips: task_strips as u32, grid, max_tasks }
    }
}
