//! Carrying out an exact search, over all of some rows or over those that a filter passes.

use std::fmt::Debug;

use nearwarp_kernels::exact::{Collect, CountWithin, Seed, Tighten};
use nearwarp_kernels::score::Product;
use nearwarp_kernels::score::pack::Biases;
use nearwarp_simt::Global;
use nearwarp_simt::emulator::Grid;

use super::Gpu;
use super::pack::{PackTarget, queue_mask_biases, queue_pack};
use super::ranking::{QueryBatch, Searched};
use super::select::queue_select_batch;
use super::views::{ids_view, normalization_view, rows_view, tile_bounds};
use crate::backend::gpu::plan::{ExactPlan, ExactShape, FirstPassPlan};
use crate::base::{Method, Result, get_or_make};
use crate::data::{DeviceMatrix, DeviceNeighbors};
use crate::device::{Buffer, Work};
use crate::ops::{ExactOps, ExactRows, Request, SearchSettings, Selectable};
use crate::store::{Selection, TileOrder, Tiles};

impl ExactOps for Gpu {
    fn top_k(
        &self,
        rows: ExactRows,
        request: &Request,
        queries: &DeviceMatrix,
        output: &DeviceNeighbors,
        work: &mut Work,
    ) -> Result<usize> {
        let plan = plan_exact(rows, request);
        // SAFETY: the plan was just made for these rows and queries.
        let batch = unsafe { prepare_exact(rows, &plan, request.own_row, queries, output, work) }?;
        if let Some(first_pass) = &plan.first_pass {
            let (tiles, mask) = match repacked_subset(rows) {
                Some(subset) => (tiles_of_subset(rows, subset)?, None),
                None => (rows.tiles.expect("rows with no tiles are scanned"), rows.selection.map(|some| &some.mask)),
            };
            queue_first_pass(tiles, &batch, &plan, first_pass, work.view_if(mask), work)?;
        }
        let scan = batch.scan(work.view_if(rows.selection.map(|selection| &selection.chosen)));
        // SAFETY: the plan sized the scan's shortlists for its grid, and the batch counts the chosen rows.
        unsafe { work.launch(scan, plan.ranking.scan.grid) }?;
        Ok(plan.ranking.batch)
    }

    fn describe_top_k(&self, rows: ExactRows, request: &Request) -> Box<dyn Debug> {
        Box::new(plan_exact(rows, request))
    }

    fn count_within(
        &self,
        rows: ExactRows,
        queries: &DeviceMatrix,
        max_cost: f32,
        total: &Buffer<u64>,
        work: &mut Work,
    ) -> Result<usize> {
        let settings = SearchSettings { method: Some(Method::Scan), ..SearchSettings::default() };
        let plan = plan_exact(rows, &Request::new(&settings, queries.rows(), 1));
        let count = plan.ranking.batch;
        let unused_output = DeviceNeighbors::new(work.device, count, 1)?;
        // SAFETY: the plan was just made for these rows and queries.
        let ranking = unsafe { prepare_exact(rows, &plan, None, queries, &unused_output, work) }?.ranking;
        let chosen = work.view_if(rows.selection.map(|selection| &selection.chosen));
        let counting = CountWithin { ranking, chosen, max_cost, total: work.view(total) };
        let blocks_per_query = (8 * work.device.hardware().multiprocessors as usize).div_ceil(count);
        let grid = Grid { blocks: (count * blocks_per_query) as u32, threads: 256, shared_bytes: 0 };
        // SAFETY: the queries were prepared, each has the same number of blocks, and the batch counts the chosen rows.
        unsafe { work.launch(counting, grid) }?;
        Ok(count)
    }

    fn select_k(&self, input: Selectable, output: &DeviceNeighbors, work: &mut Work) -> Result<()> {
        assert!(output.rows() == input.values.rows());
        assert!(input.ids.is_none_or(|ids| ids.len() == input.values.rows() * input.values.dim()));
        let mut first = 0;
        while first < output.rows() && output.k() > 0 {
            first += queue_select_batch(input, first, output, work)?;
        }
        Ok(())
    }
}

/// The number of rows that may be returned.
fn allowed_rows(rows: ExactRows) -> usize {
    rows.selection.map_or(rows.matrix.rows(), Selection::len)
}

/// The selection, if its rows are to be packed into tiles of their own. When they are most of the rows, masking the
/// others takes little more time, and no memory.
fn repacked_subset(rows: ExactRows<'_>) -> Option<&Selection> {
    rows.selection.filter(|selection| rows.tiles.is_none() || 2 * selection.len() < rows.matrix.rows())
}

pub fn plan_exact(rows: ExactRows, request: &Request) -> ExactPlan {
    let device = rows.matrix.device();
    let masked = rows.selection.is_some() && repacked_subset(rows).is_none();
    let must_scan = rows.tiles.is_none() && rows.selection.is_none();
    let shape = ExactShape {
        rows: if masked { rows.matrix.rows() } else { allowed_rows(rows) },
        dim: rows.matrix.dim(),
        queries: request.queries,
        k: request.k,
        excludes_own_row: request.own_row.is_some(),
        masked,
        method: if must_scan { Some(Method::Scan) } else { request.settings.method },
        scratch_limit: request.scratch_limit(device),
    };
    ExactPlan::new(shape, device.hardware())
}

/// Queues the check and the conversion of the first queries.
///
/// # Safety
/// [`plan_exact`] made the plan for these rows, these queries and the k of `output`.
pub unsafe fn prepare_exact<'a>(
    rows: ExactRows,
    plan: &'a ExactPlan,
    own_row: Option<i64>,
    queries: &DeviceMatrix,
    output: &DeviceNeighbors,
    work: &mut Work,
) -> Result<QueryBatch<'a>> {
    let searched = Searched {
        normalization: normalization_view(rows.normalization, work),
        rows: rows_view(rows.matrix, work),
        count: allowed_rows(rows),
        inverse_norms: work.view_if(rows.inverse_norms),
        ids: ids_view(rows.slots, work),
        own_row,
    };
    let candidates = plan.first_pass.as_ref().map(|first_pass| &first_pass.candidates);
    let scratch = work.scratch(plan.scratch.bytes)?;
    // SAFETY: passed on to the caller.
    unsafe { QueryBatch::prepare(&plan.ranking, candidates, scratch, searched, queries, output, work) }
}

/// The f16 copy of the selected rows. It is made on first use, and counts toward the device's cache.
fn tiles_of_subset<'a>(rows: ExactRows, subset: &'a Selection) -> Result<&'a Tiles> {
    let device = rows.matrix.device();
    get_or_make(&subset.tiles, || {
        // The index has the rows' inverse norms already.
        let tiles = Tiles::allocate(rows.normalization, subset.len(), TileOrder::Scattered)?;
        let tiles = Tiles { inverse_norms: None, ..tiles };
        let target = PackTarget::Tiles(&tiles);
        // SAFETY: a selection's slots are among its index's rows.
        device.blocking(|work| unsafe {
            queue_pack(rows.matrix, Some(&subset.chosen), rows.normalization, target, None, work)
        })?;
        device.cache().charge(tiles.bytes());
        Ok(tiles)
    })
}

/// Queues the tensor-core pass that finds each query's candidates, and their ranking in f32.
fn queue_first_pass(
    tiles: &Tiles,
    batch: &QueryBatch,
    plan: &ExactPlan,
    first_pass: &FirstPassPlan,
    mask: Global<u32>,
    work: &mut Work,
) -> Result<()> {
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
    let rows = work.view(&tiles.values).cast();
    let product = |biases| Product { queries, rows, first_tile: 0, biases, pipeline: plan.pipeline };
    let rerank = batch.rerank(&first_pass.candidates, bounds.widths, work.view(&tiles.row_of_slot));
    // SAFETY: the plan's sweeps stay within the tiles, and it sized each block's shared memory.
    unsafe {
        if let Some((pass, per_tile)) = &first_pass.seed {
            let seed = Seed { product: product(biases.lower), schedule: pass.sweep, candidates, per_tile: *per_tile };
            work.launch(seed, pass.grid)?;
            work.launch(Tighten { seeds: true, ..rerank.tighten }, first_pass.candidates.tighten)?;
        }
        for (number, pass) in first_pass.phases.iter().enumerate() {
            if number > 0 {
                work.launch(rerank.tighten, first_pass.candidates.tighten)?;
            }
            work.launch(Collect { product: product(biases.upper), schedule: pass.sweep, candidates }, pass.grid)?;
        }
        work.launch(rerank, first_pass.candidates.rerank.grid)
    }
}
