//! Carrying out an exact search's plan.

use nearwarp_kernels::exact::{Candidates, Collect, PrepareQueries, Ranking, Rerank, Scan, Seed, Tighten};
use nearwarp_kernels::score::Product;
use nearwarp_kernels::score::pack::Biases;
use nearwarp_simt::{Global, warp};

use super::FlatIndex;
use crate::device::Work;
use crate::plan::{ExactPlan, ExactShape, FilterPlan, covering_grid};
use crate::{DeviceMatrix, DeviceNeighbors, Error, MatrixView, Neighbors, Result, SearchParams};

/// A blocking search reports progress after about this many multiplications, a twentieth of a second on an H100.
const WORK_PER_PIECE: usize = 1 << 44;
/// Fewer queries than this would leave the tensor cores waiting for memory.
const LEAST_PIECE: usize = 3072;

/// What every launch for one batch of queries shares.
#[derive(Clone, Copy)]
struct Batch<'a> {
    plan: &'a ExactPlan,
    scratch: Global<u8>,
    ranking: Ranking,
    candidates: Candidates,
    mask: Global<u32>,
}

impl FlatIndex {
    pub(super) fn check_search(&self, queries: MatrixView, params: &SearchParams) -> Result<()> {
        queries.check_dim("queries", "the base", self.dim())?;
        match &params.row_mask {
            Some(mask) if !self.device().owns(mask) || mask.bytes() != 4 * self.len().div_ceil(32) => {
                Err(Error::invalid("row_mask", "must be on the index's device, with a flag for each row"))
            }
            _ => Ok(()),
        }
    }

    /// A blocking search. With `own_row`, query `q` never gets row `q + own_row`. `report` hears how many are done.
    pub(crate) fn search_in_pieces(
        &self,
        queries: MatrixView,
        k: usize,
        params: &SearchParams,
        own_row: Option<i64>,
        report: impl Fn(usize) -> Result<()>,
    ) -> Result<Neighbors> {
        self.check_search(queries, params)?;
        let device = self.device();
        let mut found = Neighbors::missing(queries.rows(), k, self.metric.largest_first())?;
        let by_memory = device.hardware().scratch_limit(params.scratch_limit) / (4 * self.dim() + 12 * k);
        let by_time = (WORK_PER_PIECE / (self.len() * self.dim()).max(1)).max(LEAST_PIECE);
        report(0)?;
        for (first, piece) in queries.pieces(by_memory.min(by_time).max(1)) {
            let piece = piece.on_device("queries", device)?;
            let mut output = DeviceNeighbors::new(device, piece.rows(), k)?;
            device.blocking(|work| {
                self.queue_search(&piece, k, params, own_row.map(|row| row + first as i64), &mut output, work)?;
                found.download(first, &output, work)
            })?;
            report(first + piece.rows())?;
        }
        Ok(found)
    }

    fn shape(&self, queries: usize, k: usize, params: &SearchParams, excludes_own_row: bool) -> ExactShape {
        ExactShape {
            rows: self.len(),
            dim: self.dim(),
            queries,
            k,
            excludes_own_row,
            masked: params.row_mask.is_some(),
            may_filter: !params.without_filter,
            scratch_limit: self.device().hardware().scratch_limit(params.scratch_limit),
        }
    }

    /// The plan for the first batch of a search, to print.
    #[cfg(feature = "unstable")]
    pub fn plan(&self, queries: usize, k: usize, params: &SearchParams) -> impl std::fmt::Debug + use<> {
        ExactPlan::new(self.shape(queries.max(1), k.max(1), params, false), self.device().hardware())
    }

    pub(super) fn queue_search(
        &self,
        queries: &DeviceMatrix,
        k: usize,
        params: &SearchParams,
        own_row: Option<i64>,
        output: &mut DeviceNeighbors,
        work: &mut Work,
    ) -> Result<()> {
        output.claim(self.device(), queries.rows(), k, (k > 0).then_some(self.dim()))?;
        let mut first = 0;
        while first < queries.rows() && k > 0 {
            let shape = self.shape(queries.rows() - first, k, params, own_row.is_some());
            let plan = &ExactPlan::new(shape, self.device().hardware());
            let rows = first..first + plan.batch;
            let scratch = work.scratch(plan.scratch.bytes)?;
            let ranking = Ranking {
                rows: self.rows.kernel_rows(work),
                row_count: self.len() as u32,
                measure: self.metric.measure(),
                inverse_norms: work.view_if(self.tiles.inverse_norms.as_ref()),
                ids: work.view_if(self.ids.as_ref()),
                queries: plan.exact_queries.of(scratch),
                query_count: plan.batch as u32,
                query_quads: 4 * plan.pipeline.steps,
                own_row: own_row.map_or(Ranking::NO_OWN_ROW, |row| row + first as i64),
                space: plan.scan.space(scratch),
                results: output.results(work, rows.clone(), self.metric.largest_first()),
                verdicts: output.verdicts(work, rows.clone()),
                counters: plan.counters.of(scratch),
                left_over: plan.left_over.of(scratch),
            };
            let candidates = Candidates {
                entries: plan.filter.as_ref().map_or(Global::ABSENT, |filter| filter.entries.of(scratch)),
                capacity: plan.filter.as_ref().map_or(0, |filter| filter.capacity as u32),
                counts: plan.counts.of(scratch),
                thresholds: plan.thresholds.of(scratch),
                slacks: plan.slacks.of(scratch),
            };
            let batch = Batch { plan, scratch, ranking, candidates, mask: work.view_if(params.row_mask.as_ref()) };
            let piece = DeviceMatrix::new(self.device(), queries.view().slice(rows)?)?;
            self.queue_batch(batch, &piece, work)?;
            first += plan.batch;
        }
        Ok(())
    }

    fn queue_batch(&self, batch: Batch, queries: &DeviceMatrix, work: &mut Work) -> Result<()> {
        let Batch { plan, scratch, ranking, candidates, mask } = batch;
        let prepare = PrepareQueries {
            queries: queries.kernel_rows(work),
            count: plan.batch as u32,
            frame: self.frame.view(work),
            tile_queries: plan.pipeline.tile_queries(),
            tiles: plan.query_tiles.of(scratch),
            exact: ranking.queries,
            verdicts: ranking.verdicts,
            candidates,
            counters: ranking.counters,
        };
        // SAFETY: the plan sized the scratch for this batch, and the grid has a warp for each padded query.
        unsafe { work.launch(prepare, covering_grid(plan.padded_batch * warp::LANES as usize, 128)) }?;
        if let Some(filter) = &plan.filter {
            self.queue_filter(batch, filter, work)?;
        }
        let scan = Scan {
            ranking,
            all: plan.filter.is_none(),
            mask,
            most_slices: plan.scan_slices as u32,
            partial: plan.scan_partial.of(scratch, false),
        };
        // SAFETY: the plan sized the shortlists and the partial results for this grid.
        unsafe { work.launch(scan, plan.scan.grid) }
    }

    fn queue_filter(&self, batch: Batch, filter: &FilterPlan, work: &mut Work) -> Result<()> {
        let Batch { plan, scratch, ranking, candidates, mask } = batch;
        let row_of_slot = work.view(&self.tiles.row_of_slot);
        let mut biases = self.tiles.biases(work);
        if mask.is_present() {
            let [upper, lower] = filter.masked_biases.map(|region| region.of(scratch));
            biases = Biases { upper, lower };
            // SAFETY: the plan gave the masked biases whole tiles, and the mask's length was checked.
            unsafe { self.tiles.mask_into(biases, mask, work) }?;
        }
        let (queries, rows) = (plan.query_tiles.of(scratch), work.view(&self.tiles.cells));
        let product = |biases, tasks| Product { queries, rows, biases, pipeline: plan.pipeline, tasks };
        let tighten = Tighten { candidates, widths: work.view(&self.tiles.widths), k: filter.k as u32, seeds: 0 };
        // SAFETY: the plan's sweeps stay within the index's tiles, and it sized each list for its seeds and each
        // block's shared memory for the pipeline.
        unsafe {
            if let Some((pass, seeds)) = &filter.seed {
                let product = product(biases.lower, pass.tasks);
                work.launch(Seed { product, sweep: pass.sweep, candidates, queries: ranking.query_count }, pass.grid)?;
                work.launch(Tighten { seeds: *seeds as u32, ..tighten }, filter.tighten)?;
            }
            for (number, pass) in filter.phases.iter().enumerate() {
                if number > 0 {
                    work.launch(tighten, filter.tighten)?;
                }
                work.launch(
                    Collect { product: product(biases.upper, pass.tasks), sweep: pass.sweep, candidates },
                    pass.grid,
                )?;
            }
            let ranking = Ranking { space: filter.rerank.space(scratch), ..ranking };
            work.launch(Rerank { ranking, tighten, row_of_slot }, filter.rerank.grid)
        }
    }
}
