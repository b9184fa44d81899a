//! What differs between the encodings of inverted lists, and the encoding that keeps the rows themselves.

use nearwarp_kernels::exact::{Collect, Rerank};
use nearwarp_kernels::ivf::{ListTasks, Probes, ScanLists};
use nearwarp_kernels::join::{Listing, Verify};
use nearwarp_kernels::listed::ScoreListed;
use nearwarp_simt::emulator::Grid;

use super::search::ListSearch;
use crate::backend::gpu::plan::{ListsFirstPassPlan, ListsPlan, Payload};
use crate::backend::gpu::{QueryBatch, launch_rerank, pack_lists};
use crate::base::Result;
use crate::data::DeviceMatrix;
use crate::device::{Buffer, Work};
use crate::ops::{Encoding, InvertedFile, Rotation, SourceRows};
use crate::store::Placement;

/// How one encoding is written and scored.
pub trait ListScorer {
    /// What a search reads for each row, which the plan weighs.
    fn payload(&self, file: &InvertedFile) -> Payload;

    /// The rotation that queries must go through before they are scored, if any.
    fn query_rotation(&self) -> Option<&Rotation>;

    /// # Safety
    /// As for [`ListOps::encode`].
    unsafe fn encode(
        &self,
        file: &InvertedFile,
        rows: &DeviceMatrix,
        placement: &Placement,
        work: &mut Work,
    ) -> Result<()>;

    /// # Safety
    /// As for [`ListOps::refresh_slots`].
    unsafe fn refresh(
        &self,
        _: &InvertedFile,
        _slots: &Buffer<u32>,
        _: Option<SourceRows>,
        _: &mut Work,
    ) -> Result<()> {
        Ok(())
    }

    /// Queues the first pass, which leaves each query's candidates in the batch. Returns the pass that collected them,
    /// if a second pass could repeat it.
    ///
    /// # Safety
    /// The batch was prepared with this plan, and has these probes.
    unsafe fn first_pass(
        &self,
        search: &ListSearch,
        batch: &QueryBatch,
        plan: &ListsFirstPassPlan,
        probes: Probes,
        work: &mut Work,
    ) -> Result<Option<Collect<ListTasks>>>;

    /// Queues the ranking of the first pass's candidates.
    ///
    /// # Safety
    /// As for [`Work::launch`].
    unsafe fn rerank(
        &self,
        file: &InvertedFile,
        rerank: Rerank,
        plan: &ListsFirstPassPlan,
        work: &mut Work,
    ) -> Result<()>;

    /// Queues the listing of those of the first pass's candidates that are within the radius.
    ///
    /// # Safety
    /// As for [`Work::launch`].
    unsafe fn list_within(
        &self,
        file: &InvertedFile,
        verify: Verify<Listing>,
        grid: Grid,
        work: &mut Work,
    ) -> Result<()>;

    /// Queues the scoring of listed ids.
    ///
    /// # Safety
    /// As for [`Work::launch`].
    unsafe fn score_listed(&self, file: &InvertedFile, listed: ScoreListed, grid: Grid, work: &mut Work) -> Result<()>;

    /// Whether the first pass's scores are the estimates themselves, and so have no slack.
    fn scores_are_estimates(&self) -> bool {
        false
    }

    /// Queues the scan of the probed lists.
    ///
    /// # Safety
    /// As for [`Work::launch`], with the plan's grid for the scan.
    unsafe fn scan(&self, file: &InvertedFile, scan: ScanLists, plan: &ListsPlan, work: &mut Work) -> Result<()>;
}

/// The one place where this back end asks which encoding a file has.
pub fn scorer_of(file: &InvertedFile) -> &dyn ListScorer {
    match &file.encoding {
        Encoding::Flat => &FlatScorer,
        Encoding::Pq(quantizer) => &**quantizer,
        Encoding::Rabitq(quantizer) => &**quantizer,
    }
}

struct FlatScorer;

impl ListScorer for FlatScorer {
    fn payload(&self, file: &InvertedFile) -> Payload {
        Payload::Rows { bytes: file.store.rows.format.row_bytes() }
    }

    fn query_rotation(&self) -> Option<&Rotation> {
        None
    }

    /// The rows are their own encoding, and the index has stored them.
    unsafe fn encode(&self, _: &InvertedFile, _: &DeviceMatrix, _: &Placement, _: &mut Work) -> Result<()> {
        Ok(())
    }

    unsafe fn refresh(
        &self,
        file: &InvertedFile,
        slots: &Buffer<u32>,
        rows: Option<SourceRows>,
        work: &mut Work,
    ) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe { pack_lists(file, slots, rows.expect("an exact encoding is given its rows"), work) }
    }

    unsafe fn first_pass(
        &self,
        search: &ListSearch,
        batch: &QueryBatch,
        plan: &ListsFirstPassPlan,
        probes: Probes,
        work: &mut Work,
    ) -> Result<Option<Collect<ListTasks>>> {
        // Rows need no decoding, so all their pages are one piece.
        let tiles = work.view_if(search.file.store.packed_rows().as_ref()).cast();
        // SAFETY: passed on to the caller.
        unsafe { search.queue_score_passes(|_, _, _| Ok(tiles), batch, plan, probes, work) }
    }

    unsafe fn rerank(
        &self,
        file: &InvertedFile,
        rerank: Rerank,
        plan: &ListsFirstPassPlan,
        work: &mut Work,
    ) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe { launch_rerank(rerank, &file.normalization, plan.candidates.rerank.grid, work) }
    }

    unsafe fn list_within(&self, _: &InvertedFile, verify: Verify<Listing>, grid: Grid, work: &mut Work) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe { work.launch(verify, grid) }
    }

    unsafe fn score_listed(&self, _: &InvertedFile, listed: ScoreListed, grid: Grid, work: &mut Work) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe { work.launch(listed, grid) }
    }

    unsafe fn scan(&self, _: &InvertedFile, scan: ScanLists, plan: &ListsPlan, work: &mut Work) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe { work.launch(scan, plan.ranking.scan.grid) }
    }
}
