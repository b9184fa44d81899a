//! Planning a search of each query's own list of ids: its tasks, and as many launches as their costs need to fit.

use nearwarp_kernels::listed::{BLOCK_IDS, Task};
use nearwarp_simt::emulator::Grid;
use nearwarp_simt::matrix::TileFormat;

use super::ranking::{RankingPlan, RankingShape};
use super::scratch::{Region, ScratchLayout};
use super::shortlist::ShortlistPlan;
use crate::device::Hardware;
use crate::ops::ListedGroup;

/// A block scores its rows for a task's queries one after another, so more would leave a few blocks running alone.
const MAX_TASK_QUERIES: usize = 16;
/// The costs of one launch are numbered in 32 bits.
const MAX_COSTS: usize = 1 << 28;
/// A list of more ids than this gets a larger block to choose from its costs.
const MAX_IDS_OF_SMALL_BLOCK: usize = 4096;

#[derive(Clone, Copy)]
pub struct ListedShape {
    /// The dimension of the queries, as they are scored.
    pub dim: usize,
    pub format: TileFormat,
    pub queries: usize,
    pub k: usize,
    pub scratch_limit: usize,
}

pub struct ListedPlan {
    pub ranking: RankingPlan,
    pub launches: Vec<ListedLaunch>,
    pub scratch_bytes: usize,
}

/// Tasks whose costs are in the scratch together. Each launch uses the same scratch again.
pub struct ListedLaunch {
    /// The tasks' words, the task of each block, the task of each member, and the query of each member.
    pub tables: [Vec<u32>; 4],
    pub uploaded: Region<u32>,
    pub costs: Region<f32>,
    pub scoring: Grid,
    pub keeping: ShortlistPlan,
    scratch_bytes: usize,
}

impl ListedPlan {
    pub fn new(shape: ListedShape, groups: &[ListedGroup], hardware: &Hardware) -> Self {
        let ListedShape { dim, format, queries, k, scratch_limit } = shape;
        let mut scratch = ScratchLayout::default();
        let ranking = RankingShape { dim, format, queries, tile_queries: 1, keep: 1, scanned_rows: 0, scratch_limit };
        let ranking = RankingPlan::new(ranking, hardware, &mut scratch);

        let longest = groups.iter().map(|group| group.ids.len()).max().unwrap_or(0);
        let keep = k.min(longest);
        // Besides its costs, a member may need a shortlist in the scratch, of up to four times the keys that it keeps.
        let member_words = |group: &ListedGroup| group.ids.len() + 12 * keep + 16;
        let max_words = (scratch_limit.saturating_sub(scratch.bytes) / size_of::<f32>()).min(MAX_COSTS);
        let mut launches = Vec::new();
        let mut tasks = Vec::new();
        let mut words = 0;
        for group in groups {
            let most = (max_words / member_words(group)).clamp(1, MAX_TASK_QUERIES);
            let even = group.queries.len().div_ceil(group.queries.len().div_ceil(most));
            for queries in group.queries.chunks(even) {
                if words + queries.len() * member_words(group) > max_words && !tasks.is_empty() {
                    launches.push(ListedLaunch::new(&std::mem::take(&mut tasks), keep, scratch));
                    words = 0;
                }
                words += queries.len() * member_words(group);
                tasks.push(ListedGroup { queries, ids: group.ids.clone() });
            }
        }
        launches.push(ListedLaunch::new(&tasks, keep, scratch));
        let scratch_bytes = launches.iter().map(|launch| launch.scratch_bytes).max().unwrap_or(0);
        Self { ranking, launches, scratch_bytes }
    }
}

impl ListedLaunch {
    fn new(tasks: &[ListedGroup], keep: usize, mut scratch: ScratchLayout) -> Self {
        let [mut words, mut task_of_block, mut task_of_member, mut queries] = [const { Vec::new() }; 4];
        let mut costs = 0;
        for (number, group) in (0..).zip(tasks) {
            let task = Task {
                first_id: group.ids.start as u32,
                len: group.ids.len() as u32,
                first_member: queries.len() as u32,
                members: group.queries.len() as u32,
                first_cost: costs,
                first_block: task_of_block.len() as u32,
            };
            words.extend(task.words());
            task_of_block.resize((task.first_block + task.len.div_ceil(BLOCK_IDS)) as usize, number);
            queries.extend(group.queries);
            task_of_member.resize(queries.len(), number);
            costs += task.members * task.len;
        }
        let scoring = Grid { blocks: task_of_block.len() as u32, threads: BLOCK_IDS, shared_bytes: 0 };
        let threads = if tasks.iter().any(|task| task.ids.len() > MAX_IDS_OF_SMALL_BLOCK) { 256 } else { 64 };
        let keeping = ShortlistPlan::new(&mut scratch, queries.len(), threads, keep, 4 * threads);
        let tables = [words, task_of_block, task_of_member, queries];
        let uploaded = scratch.reserve(tables.iter().map(Vec::len).sum());
        let costs = scratch.reserve(costs as usize);
        Self { tables, uploaded, costs, scoring, keeping, scratch_bytes: scratch.bytes }
    }
}
