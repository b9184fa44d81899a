//! Planning the score tile: its shared memory, and how its work is shared out.

use std::ops::Range;

use nearwarp_kernels::exact::Sweep;
use nearwarp_kernels::score::Pipeline;
use nearwarp_simt::Target;
use nearwarp_simt::emulator::Grid;
use nearwarp_simt::matrix::{GROUP_ROWS, MAX_STEPS, TileFormat};

use crate::device::Hardware;

/// With fewer stages than this, copies no longer hide behind products.
const MIN_STAGES: u32 = 4;

/// Holding queries in shared memory spares L2 traffic, and longer stages spare waits; both compete with the number
/// of stages.
pub fn pipeline(
    format: TileFormat,
    dim: usize,
    queries: usize,
    epilogue_cells: u32,
    gathers: bool,
    hardware: &Hardware,
) -> Pipeline {
    let steps = format.steps(dim) as u32;
    let wanted = queries.div_ceil(GROUP_ROWS as usize).max(1);
    let most = hardware.target.multiplying_groups() as usize;
    let groups = wanted.div_ceil(wanted.div_ceil(most)) as u32;
    let with = |query_slots, longest: u32| {
        let stage_steps = steps.div_ceil(steps.div_ceil(longest));
        let empty = Pipeline { format, steps, groups, query_slots, stages: 0, stage_steps, epilogue_cells, gathers };
        let room = hardware.shared_bytes.saturating_sub(empty.shared_bytes());
        Pipeline { stages: (room / (16 * empty.stage_cells())).min(Pipeline::MAX_STAGES), ..empty }
    };
    let choices = [(2, 4), (1, 4), (1, 2), (0, 4), (0, 3), (0, 2)].map(|(slots, longest)| with(slots, longest));
    // Stages of one step spend so much on their waits that it is better to have one stage too few.
    let last_resort = Some(with(0, 2)).filter(|choice| choice.stages + 1 >= MIN_STAGES).unwrap_or(with(0, 1));
    // A wait costs the portable kernels more, so they also give up a stage to hold both the queries and the longest
    // stages.
    let spares_waits = |choice: &Pipeline| {
        hardware.target == Target::Portable && choice.query_slots == 1 && choice.stage_steps == MAX_STEPS
    };
    choices
        .into_iter()
        .find(|choice| choice.stages + u32::from(spares_waits(choice)) >= MIN_STAGES)
        .unwrap_or(last_resort)
}

#[derive(Clone, Debug)]
pub struct SweepPlan {
    pub sweep: Sweep,
    pub grid: Grid,
}

/// Cuts `tiles` into the number of spans with which the last block finishes soonest.
pub fn sweep(pipeline: &Pipeline, query_tiles: usize, tiles: Range<usize>, hardware: &Hardware) -> SweepPlan {
    let blocks = hardware.multiprocessors as usize;
    // Starting a task costs about as much as one tile.
    let duration = |spans: &usize| (query_tiles * spans).div_ceil(blocks) * (tiles.len().div_ceil(*spans) + 1);
    let spans = (1..=tiles.len().min(blocks)).min_by_key(duration).unwrap_or(1);
    let sweep = Sweep {
        query_tiles: query_tiles as u32,
        first_tile: tiles.start as u32,
        spans: spans as u32,
        tiles_per_span: (tiles.len() / spans) as u32,
        longer_spans: (tiles.len() % spans) as u32,
    };
    SweepPlan { sweep, grid: grid(pipeline, query_tiles * spans, hardware) }
}

pub fn grid(pipeline: &Pipeline, tasks: usize, hardware: &Hardware) -> Grid {
    let blocks = tasks.min(hardware.multiprocessors as usize) as u32;
    Grid { blocks, threads: pipeline.threads(), shared_bytes: pipeline.shared_bytes() }
}
