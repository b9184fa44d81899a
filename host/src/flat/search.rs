//! Carrying out an exact search's plan.

use std::fmt::Debug;

use nearwarp_kernels::exact::{Collect, Ids, Seed, Tighten};
use nearwarp_kernels::score::Product;
use nearwarp_kernels::score::pack::Biases;
use nearwarp_simt::Global;

use super::Flat;
use crate::batch::{Batch, Searched};
use crate::device::{Buffer, Work};
use crate::index::Engine;
use crate::plan::{ExactPlan, ExactShape, FilterPlan};
use crate::{Device, DeviceMatrix, DeviceNeighbors, Metric, Result, SearchParams};

impl Engine for Flat {
    fn device(&self) -> &Device {
        self.rows.device()
    }

    fn metric(&self) -> Metric {
        self.frame.metric
    }

    fn dim(&self) -> usize {
        self.rows.dim()
    }

    fn len(&self) -> usize {
        self.rows.rows()
    }

    fn memory_size(&self) -> usize {
        self.rows.bytes_held() + self.ids.as_ref().map_or(0, Buffer::bytes) + self.frame.bytes() + self.tiles.bytes()
    }

    fn check_search(&self, _: usize, _: usize, params: &SearchParams, _: bool) -> Result<()> {
        params.check_mask(self.device(), self.len())
    }

    fn plan(&self, queries: usize, k: usize, params: &SearchParams) -> Result<Box<dyn Debug>> {
        Ok(Box::new(self.exact_plan(queries, k, params)))
    }

    fn queue_batch(
        &self,
        queries: &DeviceMatrix,
        params: &SearchParams,
        output: &DeviceNeighbors,
        work: &mut Work,
    ) -> Result<usize> {
        let plan = self.exact_plan(queries.rows(), output.k(), params);
        let (scratch, mask) =
            (work.scratch(plan.scratch.bytes)?, work.view_if(params.row_mask.as_ref().map(|mask| &mask.words)));
        let searched = Searched {
            frame: self.frame.view(work),
            rows: self.rows.kernel_rows(work),
            count: self.len(),
            inverse_norms: work.view_if(self.tiles.inverse_norms.as_ref()),
            ids: Ids { wide: work.view_if(self.ids.as_ref()), ..Ids::ROW_NUMBERS },
            own_row: params.own_row,
        };
        let plans = (&plan.ranking, plan.filter.as_ref().map(|filter| &filter.candidates), scratch);
        // SAFETY: the plan was made for these queries and this index, and sized the scan's shortlists for its grid.
        unsafe {
            let batch = Batch::prepare(plans, searched, queries, output, work)?;
            if let Some(filter) = &plan.filter {
                self.queue_filter(&batch, &plan, filter, mask, work)?;
            }
            work.launch(batch.scan(mask), plan.ranking.scan.grid)?;
        }
        Ok(plan.ranking.batch)
    }
}

impl Flat {
    fn exact_plan(&self, queries: usize, k: usize, params: &SearchParams) -> ExactPlan {
        let hardware = self.device().hardware();
        let shape = ExactShape {
            rows: self.len(),
            dim: self.dim(),
            queries,
            k,
            excludes_own_row: params.own_row.is_some(),
            masked: params.row_mask.is_some(),
            method: params.method,
            scratch_limit: hardware.scratch_limit(params.scratch_limit),
        };
        ExactPlan::new(shape, hardware)
    }

    fn queue_filter(
        &self,
        batch: &Batch,
        plan: &ExactPlan,
        filter: &FilterPlan,
        mask: Global<u32>,
        work: &mut Work,
    ) -> Result<()> {
        let Batch { scratch, candidates, .. } = *batch;
        let mut biases = self.tiles.biases(work);
        if mask.is_present() {
            let [upper, lower] = filter.masked_biases.map(|region| region.of(scratch));
            biases = Biases { upper, lower };
            // SAFETY: the plan gave the masked biases whole tiles, and the mask's length was checked.
            unsafe { self.tiles.mask_into(biases, mask, work) }?;
        }
        let (queries, rows) = (plan.ranking.query_tiles.of(scratch), work.view(&self.tiles.cells));
        let product = |biases| Product { queries, rows, first_tile: 0, biases, pipeline: plan.pipeline };
        let rerank =
            batch.rerank(&filter.candidates, work.view(&self.tiles.widths), work.view(&self.tiles.row_of_slot));
        // SAFETY: the plan's sweeps stay within the index's tiles, and it sized each block's shared memory.
        unsafe {
            if let Some((pass, per_tile)) = &filter.seed {
                let seed =
                    Seed { product: product(biases.lower), schedule: pass.sweep, candidates, per_tile: *per_tile };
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
}
