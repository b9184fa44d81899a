//! The passes of an exact search over a set of tiles.

use nearwarp_kernels::exact::{Collect, GatheringSweep, Rerank, Seed, Tighten};
use nearwarp_kernels::score::pack::Biases;
use nearwarp_kernels::score::{ByteRows, Product};
use nearwarp_simt::Global;

use super::pack::queue_mask_biases;
use super::ranking::{QueryBatch, launch_exact_pass, launch_rerank};
use super::second_pass::{order_crowd, queue_rounds};
use super::views::{byte_rows_view, tile_bounds};
use crate::backend::gpu::plan::{CandidatesPlan, ExactPlan, FirstPassPlan};
use crate::base::Result;
use crate::device::Work;
use crate::store::{Normalization, PAGE_ROWS, SlotMatrix, Tiles};

/// Queues the tensor-core pass that finds each query's candidates. Returns the arguments of their ranking in f32,
/// and the product that gives upper scores.
pub fn queue_first_pass(
    matrix: &SlotMatrix,
    tiles: &Tiles,
    batch: &QueryBatch,
    plan: &ExactPlan,
    first_pass: &FirstPassPlan,
    mask: Global<u32>,
    work: &mut Work,
) -> Result<(Rerank, Product)> {
    let QueryBatch { scratch, candidates, .. } = *batch;
    let bounds = tile_bounds(tiles, work);
    let mut biases = bounds.biases;
    if mask.is_present() {
        let [upper, lower] = first_pass.masked_biases.map(|region| region.of(scratch));
        biases = Biases { upper, lower };
        // SAFETY: the plan gave the masked biases whole tiles, and the mask has a bit for each row.
        unsafe { queue_mask_biases(tiles, biases, mask, work) }?;
    }
    let queries = plan.ranking.query_tiles.of(scratch);
    let rows = work.view_if(tiles.values.as_ref()).cast();
    let order = work.view_if(tiles.order.as_ref());
    let live = work.view_if(tiles.live.as_ref());
    let byte_rows = if tiles.values.is_none() { byte_rows_view(matrix, work) } else { ByteRows::ABSENT };
    let gathering = |sweep| GatheringSweep { sweep, queries: batch.plan.batch as u32 };
    let product = |biases| Product { queries, rows, first_tile: 0, byte_rows, biases, order, pipeline: plan.pipeline };
    let rerank = batch.rerank(&first_pass.candidates, bounds.biases, work.view(&tiles.row_of_slot));
    // SAFETY: the plan's sweeps stay within the tiles, and it sized each block's shared memory.
    unsafe {
        if let Some((pass, per_tile)) = &first_pass.seed {
            let product = product(biases.lower);
            let per_tile = *per_tile;
            if byte_rows.is_present() {
                work.launch(Seed { product, schedule: gathering(pass.sweep), candidates, live, per_tile }, pass.grid)?;
            } else {
                let seed = Seed { product, schedule: pass.sweep, candidates, live, per_tile };
                launch_exact_pass(plan.pipeline.format, seed, pass.grid, work)?;
            }
            work.launch(Tighten { seeds: true, ..rerank.tighten }, first_pass.candidates.tighten)?;
        }
        for (number, pass) in first_pass.phases.iter().enumerate() {
            if number > 0 {
                work.launch(rerank.tighten, first_pass.candidates.tighten)?;
            }
            let product = product(biases.upper);
            if byte_rows.is_present() {
                work.launch(Collect { product, schedule: gathering(pass.sweep), candidates, live }, pass.grid)?;
            } else {
                let collect = Collect { product, schedule: pass.sweep, candidates, live };
                launch_exact_pass(plan.pipeline.format, collect, pass.grid, work)?;
            }
        }
    }
    Ok((rerank, product(biases.upper)))
}

/// Queues the ranking of the candidates, and the second pass for the queries that have too many.
///
/// # Safety
/// [`queue_first_pass`] has just returned `rerank` and `product`, for these tiles and this plan.
pub unsafe fn queue_ranking(
    normalization: &Normalization,
    tiles: &Tiles,
    batch: &QueryBatch,
    plan: &CandidatesPlan,
    rerank: Rerank,
    product: Product,
    work: &mut Work,
) -> Result<()> {
    let live = work.view_if(tiles.live.as_ref());
    // SAFETY: the plan sized the shortlists for this grid, and the schedule covers the tiles.
    unsafe {
        launch_rerank(rerank, normalization, plan.rerank.grid, work)?;
        let tile_count = tiles.slots() / PAGE_ROWS;
        let sweep =
            |crowd: &_, work: &mut Work| order_crowd(crowd, batch.scratch, batch.plan.tile_queries, tile_count, work);
        queue_rounds(batch, plan, rerank, sweep, (product, live), launch_exact_pass, work)
    }
}
