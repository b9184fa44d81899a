//! Carrying out an exact search's plan, over all of some rows or those that a filter passes.

use nearwarp_kernels::exact::{Collect, CountWithin, Ids, Seed, Tighten};
use nearwarp_kernels::score::Product;
use nearwarp_kernels::score::pack::Biases;
use nearwarp_simt::Global;
use nearwarp_simt::emulator::Grid;

use crate::batch::{Batch, Searched};
use crate::device::{Buffer, Work};
use crate::frame::Frame;
use crate::index::{Selection, made};
use crate::plan::{ExactPlan, ExactShape, FilterPlan, Method};
use crate::tiles::Tiles;
use crate::{DeviceMatrix, DeviceNeighbors, Result, SearchParams};

/// Rows to search exactly. Any index that keeps its rows on the device can lend them.
pub struct Exact<'a> {
    pub rows: &'a DeviceMatrix,
    pub inverse_norms: Option<&'a Buffer>,
    pub frame: &'a Frame,
    /// Those of all the rows, if there are any.
    pub tiles: Option<&'a Tiles>,
    /// It must be given if a row may be an empty slot.
    pub selection: Option<&'a Selection>,
}

impl<'a> Exact<'a> {
    fn len(&self) -> usize {
        self.selection.map_or(self.rows.rows(), Selection::len)
    }

    /// The selection, if its rows are to have tiles of their own. Where they are most of the rows, masking the others
    /// takes little more time and no memory.
    fn subset(&self) -> Option<&'a Selection> {
        self.selection.filter(|selection| self.tiles.is_none() || 2 * selection.len() < self.rows.rows())
    }

    pub fn plan(&self, queries: usize, k: usize, params: &SearchParams) -> ExactPlan {
        let (hardware, masked) = (self.rows.device().hardware(), self.selection.is_some() && self.subset().is_none());
        let shape = ExactShape {
            rows: if masked { self.rows.rows() } else { self.len() },
            dim: self.rows.dim(),
            queries,
            k,
            excludes_own_row: params.own_row.is_some(),
            masked,
            method: if self.tiles.is_none() && self.selection.is_none() { Some(Method::Scan) } else { params.method },
            scratch_limit: hardware.scratch_limit(params.scratch_limit),
        };
        ExactPlan::new(shape, hardware)
    }

    /// Queues the check and the conversion of the first queries. The plan was made by [`Self::plan`] for them.
    pub fn prepare<'p>(
        &self,
        (plan, ids, own_row): (&'p ExactPlan, Ids, Option<i64>),
        queries: &DeviceMatrix,
        output: &DeviceNeighbors,
        work: &mut Work,
    ) -> Result<Batch<'p>> {
        let searched = Searched {
            frame: self.frame.view(work),
            rows: self.rows.kernel_rows(work),
            count: self.len(),
            inverse_norms: work.view_if(self.inverse_norms),
            ids,
            own_row,
        };
        let plans =
            (&plan.ranking, plan.filter.as_ref().map(|filter| &filter.candidates), work.scratch(plan.scratch.bytes)?);
        // SAFETY: the plan was made for these queries and these rows.
        unsafe { Batch::prepare(plans, searched, queries, output, work) }
    }

    /// As [`crate::index::Engine::queue_batch`]. `ids` come from `work`, and are those of the rows.
    pub fn queue_batch(
        &self,
        ids: Ids,
        queries: &DeviceMatrix,
        params: &SearchParams,
        output: &DeviceNeighbors,
        work: &mut Work,
    ) -> Result<usize> {
        let plan = self.plan(queries.rows(), output.k(), params);
        let batch = self.prepare((&plan, ids, params.own_row), queries, output, work)?;
        if let Some(filter) = &plan.filter {
            let (tiles, mask) = match self.subset() {
                Some(subset) => (self.tiles_of(subset)?, None),
                None => (
                    self.tiles.expect("with no tiles, the plan scans"),
                    self.selection.map(|selection| &selection.mask),
                ),
            };
            queue_filter(tiles, &batch, (&plan, filter), work.view_if(mask), work)?;
        }
        let scan = batch.scan(work.view_if(self.selection.map(|selection| &selection.chosen)));
        // SAFETY: the plan sized the scan's shortlists for its grid, and the chosen rows are as many as it counts.
        unsafe { work.launch(scan, plan.ranking.scan.grid) }.map(|()| plan.ranking.batch)
    }

    /// The f16 copy of the selected rows, which is made on first use and counts toward the device's cache.
    fn tiles_of(&self, subset: &'a Selection) -> Result<&'a Tiles> {
        if let Some(tiles) = subset.tiles.get() {
            return Ok(tiles);
        }
        let tiles = made(&subset.tiles, || Tiles::of_chosen(self.rows, &subset.chosen, self.frame))?;
        self.rows.device().cache().charge(tiles.bytes());
        Ok(tiles)
    }

    /// Adds to `total` the rows that cost at most `most_cost` for each of the first queries. Returns how many it took.
    pub fn queue_count(
        &self,
        queries: &DeviceMatrix,
        most_cost: f32,
        total: &Buffer,
        work: &mut Work,
    ) -> Result<usize> {
        let plan = self.plan(queries.rows(), 1, &SearchParams { method: Some(Method::Scan), ..SearchParams::new() });
        let (count, unused) = (plan.ranking.batch, DeviceNeighbors::new(work.device, plan.ranking.batch, 1)?);
        let ranking = self.prepare((&plan, Ids::ROW_NUMBERS, None), queries, &unused, work)?.ranking;
        let chosen = work.view_if(self.selection.map(|selection| &selection.chosen));
        let slices = (8 * work.device.hardware().multiprocessors as usize).div_ceil(count);
        let grid = Grid { blocks: (count * slices) as u32, threads: 256, shared_bytes: 0 };
        let counting = CountWithin { ranking, chosen, most_cost, total: work.view(total) };
        // SAFETY: the queries were prepared, each has as many blocks, and the chosen rows are as many as it counts.
        unsafe { work.launch(counting, grid) }.map(|()| count)
    }
}

fn queue_filter(
    tiles: &Tiles,
    batch: &Batch,
    (plan, filter): (&ExactPlan, &FilterPlan),
    mask: Global<u32>,
    work: &mut Work,
) -> Result<()> {
    let Batch { scratch, candidates, .. } = *batch;
    let mut biases = tiles.biases(work);
    if mask.is_present() {
        let [upper, lower] = filter.masked_biases.map(|region| region.of(scratch));
        biases = Biases { upper, lower };
        // SAFETY: the plan gave the masked biases whole tiles, and the mask has a bit for each row.
        unsafe { tiles.mask_into(biases, mask, work) }?;
    }
    let (queries, rows) = (plan.ranking.query_tiles.of(scratch), work.view(&tiles.cells));
    let product = |biases| Product { queries, rows, first_tile: 0, biases, pipeline: plan.pipeline };
    let rerank = batch.rerank(&filter.candidates, work.view(&tiles.widths), work.view(&tiles.row_of_slot));
    // SAFETY: the plan's sweeps stay within the tiles, and it sized each block's shared memory.
    unsafe {
        if let Some((pass, per_tile)) = &filter.seed {
            let seed = Seed { product: product(biases.lower), schedule: pass.sweep, candidates, per_tile: *per_tile };
            work.launch(seed, pass.grid)?;
            work.launch(Tighten { seeds: true, ..rerank.tighten }, filter.candidates.tighten)?;
        }
        for (number, pass) in filter.phases.iter().enumerate() {
            if number > 0 {
                work.launch(rerank.tighten, filter.candidates.tighten)?;
            }
            work.launch(Collect { product: product(biases.upper), schedule: pass.sweep, candidates }, pass.grid)?;
        }
        work.launch(rerank, filter.candidates.rerank.grid)
    }
}
