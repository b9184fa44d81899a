//! Queueing the second pass, for crowded queries.

use nearwarp_kernels::crowd::{CrowdSweep, OrderCrowd, Pairs, ReserveGroups, SecondPass};
use nearwarp_kernels::exact::{Contest, Enlist, KeepBest, Rerank};
use nearwarp_kernels::score::Product;
use nearwarp_simt::Global;
use nearwarp_simt::emulator::Grid;
use nearwarp_simt::matrix::TileFormat;

use super::ranking::QueryBatch;
use crate::backend::gpu::plan::{CandidatesPlan, CrowdPlan, tile_grid, warp_grid};
use crate::base::Result;
use crate::device::{Hardware, Work};

/// Queues the ordering of the crowded queries, and returns the schedule that takes them past this many tiles.
/// `packed_queries` is the number of queries in each of the first pass's tiles.
///
/// # Safety
/// The plan laid out this scratch, and its crowd has been filled.
pub unsafe fn order_crowd(
    plan: &CrowdPlan,
    scratch: Global<u8>,
    packed_queries: usize,
    tiles: usize,
    work: &mut Work,
) -> Result<CrowdSweep> {
    let hardware = work.device.hardware();
    let crowd = plan.crowd(scratch);
    let sweep = CrowdSweep {
        ordered: plan.ordered.of(scratch),
        tasks: plan.tasks.of(scratch),
        packed_queries: packed_queries as u32,
    };
    let ordering = OrderCrowd {
        crowd,
        sweep,
        task_queries: plan.pipeline.tile_queries(),
        tiles: tiles as u32,
        wanted_tasks: plan.wanted_tasks as u32,
    };
    // SAFETY: both kernels take any grid, and the caller vouches for the rest.
    unsafe {
        work.launch(ReserveGroups { crowd }, crowd_grid(plan.groups, hardware))?;
        work.launch(ordering, crowd_grid(plan.queries, hardware))?;
    }
    Ok(sweep)
}

/// A grid whose threads stride over up to this many items of a crowd. Most often there are none, so it is small.
pub fn crowd_grid(items: usize, hardware: &Hardware) -> Grid {
    hardware.strided_grid(items.min(1024 * hardware.multiprocessors as usize))
}

/// The grid of a second pass, whose number of tasks only the device knows.
pub fn second_pass_grid(plan: &CrowdPlan, work: &Work) -> Grid {
    tile_grid(&plan.pipeline, usize::MAX, work.device.hardware())
}

/// Queues the rounds that follow `rerank`, if the plan has any. `product` and `live` are those of the first pass.
/// `make_schedule` is called once the crowd has been listed, and `launch` picks the kernel for a format.
///
/// # Safety
/// `rerank` was just launched for this batch and plan, and the schedule covers every row of its crowded queries.
pub unsafe fn queue_rounds<S: Copy>(
    batch: &QueryBatch,
    plan: &CandidatesPlan,
    rerank: Rerank,
    make_schedule: impl FnOnce(&CrowdPlan, &mut Work) -> Result<S>,
    (product, live): (Product, Global<u32>),
    launch: unsafe fn(TileFormat, SecondPass<S, Contest>, Grid, &mut Work) -> Result<()>,
    work: &mut Work,
) -> Result<()> {
    let Some(second_pass) = &plan.second_pass else { return Ok(()) };
    let Rerank { ranking, tighten, row_of_slot, .. } = rerank;
    let QueryBatch { candidates, crowd, .. } = *batch;
    // SAFETY: each query has a warp, and the plan has room for them all in the crowd.
    unsafe { work.launch(Enlist { ranking, candidates, crowd }, warp_grid(batch.plan.batch)) }?;
    let schedule = make_schedule(&second_pass.crowd, work)?;
    let pairs = Pairs {
        metric: ranking.metric,
        queries: ranking.query_rows(),
        query_scales: Global::ABSENT,
        rows: ranking.rows,
        row_scales: ranking.inverse_norms,
    };
    let product = Product { pipeline: second_pass.crowd.pipeline, ..product };
    let lower_biases = if candidates.shrinkages.is_present() { tighten.biases.lower } else { Global::ABSENT };
    let pass = SecondPass {
        product,
        schedule,
        pairs,
        lower_biases,
        row_of_slot,
        live,
        judge: Contest { ranking, candidates },
    };
    let grid = second_pass_grid(&second_pass.crowd, work);
    let keeping_grid = Grid { blocks: plan.rerank.grid.blocks.min(4 * grid.blocks), ..plan.rerank.grid };
    for round in 1..=second_pass.rounds {
        let keeping = KeepBest { ranking, candidates, crowd, is_last_round: round == second_pass.rounds };
        // SAFETY: the plan sized both kernels' shared memory, and has a shortlist for each block of the second.
        unsafe {
            launch(product.pipeline.format, pass, grid, work)?;
            work.launch(keeping, keeping_grid)?;
        }
    }
    Ok(())
}
