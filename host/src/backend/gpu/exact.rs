//! Carrying out an exact search, over all of some rows or over those that a filter passes.

use std::fmt::Debug;

use nearwarp_kernels::exact::Ids;
use nearwarp_kernels::ivf::{Lists, Refine};
use nearwarp_simt::Global;

use super::Gpu;
use super::fetched::{FetchedRanking, read_candidates};
use super::pack::pack_selection;
use super::ranking::{QueryBatch, Searched};
use super::select::queue_select_batch;
use super::sweep::{queue_first_pass, queue_ranking};
use super::views::{ids_view, kernel_metric, normalization_view, results_view, rows_view, slot_rows_view};
use crate::backend::gpu::plan::{ExactPlan, ExactShape, ScratchLayout, ShortlistPlan};
use crate::base::{Method, Metric, Result, get_or_make};
use crate::data::{DeviceMatrix, DeviceNeighbors};
use crate::device::{Buffer, Work};
use crate::ops::{ExactOps, ExactRows, Refinement, Request, Selectable};
use crate::store::{Selection, Tiles};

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
        let mut candidates = None;
        if let Some(first_pass) = &plan.first_pass {
            let (tiles, mask) = tiles_and_mask(rows)?;
            let (rerank, product) =
                queue_first_pass(rows.matrix, tiles, &batch, &plan, first_pass, work.view_if(mask), work)?;
            if rows.matrix.is_in_file() {
                candidates = Some(read_candidates(&batch, &first_pass.candidates, rerank, Some(tiles), work)?);
            } else {
                // SAFETY: this plan's first pass has just run over these tiles.
                unsafe {
                    queue_ranking(rows.normalization, tiles, &batch, &first_pass.candidates, rerank, product, work)
                }?;
            }
        }
        let count = plan.ranking.batch;
        if rows.matrix.is_in_file() {
            let ranking = FetchedRanking::of_exact(rows, queries, output, count);
            let left = candidates.map_or_else(|| Ok((0..count).collect()), |some| ranking.rank(&some, work))?;
            ranking.scan_allowed(rows.selection, &left, work)?;
            return Ok(count);
        }
        let (chosen, mask) = scanned_slots(rows, work);
        // SAFETY: the plan sized the scan's shortlists for its grid, and the batch counts the chosen rows.
        unsafe { work.launch(batch.scan(chosen, mask), plan.ranking.scan.grid) }?;
        Ok(count)
    }

    fn describe_top_k(&self, rows: ExactRows, request: &Request) -> Box<dyn Debug> {
        Box::new(plan_exact(rows, request))
    }

    unsafe fn refine(
        &self,
        Refinement { candidates, rows, metric, ids, left_out }: Refinement,
        queries: &DeviceMatrix,
        output: &DeviceNeighbors,
        work: &mut Work,
    ) -> Result<()> {
        assert!(candidates.rows() == queries.rows() && output.rows() == queries.rows());
        let mut layout = ScratchLayout::default();
        // A block has about a team for every other candidate, unless there are blocks enough to fill the device many times.
        let is_large = queries.rows() > 256 * work.device.hardware().multiprocessors as usize;
        let threads = (if is_large { 1 } else { 4 } * candidates.k()).next_power_of_two().clamp(32, 256);
        let plan = ShortlistPlan::new(&mut layout, queries.rows(), threads, output.k(), threads);
        let refine = Refine {
            queries: rows_view(queries, work),
            metric: kernel_metric(metric),
            counts_bits: metric == Metric::Hamming,
            candidates: work.view(&candidates.ids),
            per_query: candidates.k() as u32,
            lists: Lists::NONE,
            rows: rows_view(rows, work),
            gathered: false,
            left_out: work.view_if(left_out),
            ids: Ids { wide: work.view_if(ids), ..Ids::ROW_NUMBERS },
            space: plan.space(work.scratch(layout.bytes)?),
            results: results_view(output, metric.largest_first(), work),
        };
        // SAFETY: each query has a block and a shortlist, and the caller vouches for the rest.
        unsafe { work.launch(refine, plan.grid) }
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

/// The number of slots that a scan goes through.
fn scanned_count(rows: ExactRows) -> usize {
    rows.selection.map_or(rows.slots.count(), Selection::len)
}

/// The list of the slots that a scan goes through, or with no filter, the mask of those that hold a row.
fn scanned_slots(rows: ExactRows, work: &mut Work) -> (Global<u32>, Global<u32>) {
    match rows.selection {
        Some(selection) => (work.view(&selection.chosen), Global::ABSENT),
        None => (Global::ABSENT, work.view_if(rows.slots.live())),
    }
}

/// The selection, if its rows are to be packed into tiles of their own. When they are most of the rows, masking the
/// others takes little more time, and no memory. The packer cannot read a file.
fn repacked_subset(rows: ExactRows<'_>) -> Option<&Selection> {
    let pays = |selection: &&Selection| rows.tiles.is_none() || 2 * selection.len() < rows.slots.count();
    rows.selection.filter(pays).filter(|_| !rows.matrix.is_in_file())
}

/// The tiles that a first pass goes through, and the mask of those of their rows that it may return.
pub(super) fn tiles_and_mask(rows: ExactRows<'_>) -> Result<(&Tiles, Option<&Buffer<u32>>)> {
    Ok(match repacked_subset(rows) {
        Some(subset) => (tiles_of_subset(rows, subset)?, None),
        None => (rows.tiles.expect("rows with no tiles are scanned"), rows.selection.map(|some| &some.mask)),
    })
}

fn is_read_in_place(rows: ExactRows) -> bool {
    repacked_subset(rows).is_none() && rows.tiles.is_some_and(|tiles| tiles.values.is_none())
}

pub fn plan_exact(rows: ExactRows, request: &Request) -> ExactPlan {
    ExactPlan::new(exact_shape(rows, request), rows.matrix.device().hardware())
}

pub(super) fn exact_shape(rows: ExactRows, request: &Request) -> ExactShape {
    let device = rows.matrix.device();
    let is_repacked = repacked_subset(rows).is_some();
    let masked = rows.selection.is_some() && !is_repacked && rows.tiles.is_some();
    let must_scan = rows.tiles.is_none() && !is_repacked;
    ExactShape {
        rows: if masked { rows.slots.count() } else { scanned_count(rows) },
        dim: rows.matrix.dim(),
        format: rows.normalization.format(),
        queries: request.queries,
        k: request.k,
        excludes_own_row: request.own_row.is_some(),
        masked,
        is_in_place: is_read_in_place(rows),
        is_readable: !rows.matrix.is_in_file(),
        method: if must_scan { Some(Method::Scan) } else { request.settings.method },
        scratch_limit: request.scratch_limit(device),
        radius_capacity: None,
    }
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
        rows: slot_rows_view(rows.matrix, work),
        is_in_place: is_read_in_place(rows),
        count: scanned_count(rows),
        inverse_norms: work.view_if(rows.inverse_norms),
        ids: ids_view(rows.slots, work),
        own_row,
        keeps_status: false,
    };
    let candidates = plan.first_pass.as_ref().map(|first_pass| &first_pass.candidates);
    let scratch = work.scratch(plan.scratch.bytes)?;
    // SAFETY: passed on to the caller.
    unsafe { QueryBatch::prepare(&plan.ranking, candidates, scratch, searched, queries, output, work) }
}

/// The packed copy of the selected rows. It is made on first use, and counts toward the device's cache.
fn tiles_of_subset<'a>(rows: ExactRows<'a>, subset: &'a Selection) -> Result<&'a Tiles> {
    let device = rows.matrix.device();
    get_or_make(&subset.tiles, || {
        // Inverse norms go by the index's slots. Only an index of codes does not have them already.
        let lacks_norms = rows.normalization.metric == Metric::Cosine && rows.inverse_norms.is_none();
        let inverse_norms = lacks_norms.then(|| device.allocate(rows.slots.count())).transpose()?;
        let tiles = Tiles { inverse_norms, ..Tiles::allocate(rows.normalization, subset.len())? };
        device.blocking(|work| pack_selection(rows.matrix, subset, rows.normalization, &tiles, work))?;
        device.cache().charge(tiles.bytes());
        Ok(tiles)
    })
}
