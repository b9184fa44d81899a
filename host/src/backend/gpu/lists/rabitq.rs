//! RaBitQ: encoding rows, and scoring their codes.

use nearwarp_kernels::code_tile::{CodePass, CollectCodes, SeedCodes};
use nearwarp_kernels::exact::{Collect, Rerank};
use nearwarp_kernels::ivf::{ListTasks, Probes, ScanLists};
use nearwarp_kernels::join::{Listing, Verify};
use nearwarp_kernels::listed::ScoreListed;
use nearwarp_kernels::metric::TEAM;
use nearwarp_kernels::rabitq::{
    CodeLayout, EncodeLevels, Estimator, KeepEstimates, OfBits, Quantizer, ScanLevels, ScoreListedLevels, VerifyLevels,
};
use nearwarp_simt::Global;
use nearwarp_simt::emulator::Grid;

use super::code_passes::CodeLauncher;
use super::rotation::{chunk_rows, queue_rotate};
use super::scorer::ListScorer;
use super::search::ListSearch;
use crate::backend::gpu::plan::{ListsFirstPassPlan, ListsPlan, Payload, covering_grid};
use crate::backend::gpu::{QueryBatch, column_view, kernel_metric, lists_view};
use crate::base::{Metric, Result};
use crate::data::DeviceMatrix;
use crate::device::Work;
use crate::ops::{InvertedFile, RabitqQuantizer, Rotation};
use crate::store::{Column, Placement};

fn layout_of(quantizer: &RabitqQuantizer) -> CodeLayout {
    CodeLayout { steps: quantizer.shape.steps as u32, bits: quantizer.shape.bits }
}

fn quantizer_view(quantizer: &RabitqQuantizer, work: &mut Work) -> Quantizer {
    let origins = work.view(&quantizer.origins.bytes()).cast();
    Quantizer { layout: layout_of(quantizer), metric: kernel_metric(quantizer.metric), origins }
}

fn estimator(
    quantizer: &RabitqQuantizer,
    file: &InvertedFile,
    queries: Global<[f32; 4]>,
    work: &mut Work,
) -> Estimator {
    Estimator {
        quantizer: quantizer_view(quantizer, work),
        codes: column_view(&file.store, Column::Codes, work),
        queries,
    }
}

/// Each number of bits has its own kernel for each epilogue.
macro_rules! launchers {
    ($($epilogue:ty: [$($bits:literal)*]),*) => {$(
        impl CodeLauncher<$epilogue> for Estimator {
            unsafe fn launch(pass: CodePass<Self, $epilogue>, grid: Grid, work: &mut Work) -> Result<()> {
                match pass.scorer.quantizer.layout.bits {
                    // SAFETY: passed on to the caller.
                    $($bits => unsafe { work.launch(OfBits::<$bits, _>(pass), grid) },)*
                    _ => unreachable!("the number of bits was checked"),
                }
            }
        }
    )*};
}
launchers!(SeedCodes: [1 2 3 4 5 6 7 8], CollectCodes: [1 2 3 4 5 6 7 8]);

impl ListScorer for RabitqQuantizer {
    fn payload(&self, _: &InvertedFile) -> Payload {
        Payload::Levels(layout_of(self))
    }

    fn query_rotation(&self) -> Option<&Rotation> {
        Some(&self.rotation)
    }

    unsafe fn encode(
        &self,
        file: &InvertedFile,
        rows: &DeviceMatrix,
        placement: &Placement,
        work: &mut Work,
    ) -> Result<()> {
        let chunk_rows = chunk_rows(self.rotation.row_bytes(), placement.len(), work.device);
        let rotated = work.outer_scratch(chunk_rows * self.rotation.row_bytes())?;
        for first in (0..placement.len()).step_by(chunk_rows) {
            let chunk = first..placement.len().min(first + chunk_rows);
            let order = placement.grouping.order.slice(chunk.clone());
            let encode = EncodeLevels {
                quantizer: quantizer_view(self, work),
                usual_spacing: self.usual_spacing(),
                rotated: work.view(&rotated).cast(),
                labels: work.view(&placement.grouping.labels.slice(chunk.clone())),
                slots: work.view(&placement.slots.slice(chunk.clone())),
                count: chunk.len() as u32,
                codes: column_view(&file.store, Column::Codes, work),
            };
            // SAFETY: the grid has a team for each row, and the caller vouches for their order, lists and slots.
            unsafe {
                queue_rotate(&self.rotation, rows, Some(&order), self.metric == Metric::Cosine, &rotated, work)?;
                work.launch(encode, covering_grid(chunk.len() * TEAM as usize, 256))?;
            }
        }
        Ok(())
    }

    unsafe fn first_pass(
        &self,
        search: &ListSearch,
        batch: &QueryBatch,
        plan: &ListsFirstPassPlan,
        probes: Probes,
        work: &mut Work,
    ) -> Result<Option<Collect<ListTasks>>> {
        let estimator = estimator(self, search.file, batch.ranking.queries, work);
        // SAFETY: passed on to the caller.
        unsafe { search.queue_code_passes([estimator; 2], batch, plan, probes, work) }.map(|()| None)
    }

    unsafe fn rerank(
        &self,
        file: &InvertedFile,
        rerank: Rerank,
        plan: &ListsFirstPassPlan,
        work: &mut Work,
    ) -> Result<()> {
        let estimator = estimator(self, file, rerank.ranking.queries, work);
        let keeping = KeepEstimates { estimator, ranking: rerank.ranking, candidates: rerank.tighten.candidates };
        // SAFETY: passed on to the caller.
        unsafe { work.launch(keeping, plan.candidates.rerank.grid) }
    }

    unsafe fn list_within(
        &self,
        file: &InvertedFile,
        verify: Verify<Listing>,
        grid: Grid,
        work: &mut Work,
    ) -> Result<()> {
        let estimator = estimator(self, file, verify.ranking.queries, work);
        // SAFETY: passed on to the caller.
        unsafe { work.launch(VerifyLevels { verify, estimator }, grid) }
    }

    fn scores_are_estimates(&self) -> bool {
        true
    }

    unsafe fn score_listed(&self, file: &InvertedFile, listed: ScoreListed, grid: Grid, work: &mut Work) -> Result<()> {
        let estimator = estimator(self, file, listed.ranking.queries, work);
        let lists = lists_view(&file.store, work);
        // SAFETY: passed on to the caller.
        unsafe { work.launch(ScoreListedLevels { listed, lists, estimator }, grid) }
    }

    unsafe fn scan(&self, file: &InvertedFile, scan: ScanLists, plan: &ListsPlan, work: &mut Work) -> Result<()> {
        let estimator = estimator(self, file, scan.scan.ranking.queries, work);
        // SAFETY: passed on to the caller. The plan made room for the query in shared memory.
        unsafe { work.launch(ScanLevels { scan, estimator, query_start: plan.table_start }, plan.ranking.scan.grid) }
    }
}
