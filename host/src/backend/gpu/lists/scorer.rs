//! What differs between the encodings of inverted lists, and the encoding that keeps the rows themselves.

use nearwarp_kernels::exact::Rerank;
use nearwarp_kernels::ivf::ScanLists;
use nearwarp_simt::Global;
use nearwarp_simt::emulator::Grid;
use nearwarp_simt::matrix::Cell;

use crate::backend::gpu::plan::{ListsFirstPassPlan, ListsPlan, Payload};
use crate::backend::gpu::{QueryBatch, launch_rerank, pack_lists};
use crate::base::Result;
use crate::data::DeviceMatrix;
use crate::device::{Buffer, Work};
use crate::ops::{Encoding, InvertedFile, Rotation, SourceRows};
use crate::store::Placement;

/// The pages that one pass of the score tile reads.
pub struct PagePiece {
    pub first_page: u32,
    pub end_page: u32,
    /// For each list, how many queries probe it. The pages of a list that none probes need no tiles.
    pub members: Global<u32>,
    /// Whether the previous call asked for the same pages, so that anything it decoded is still there.
    pub is_repeat: bool,
}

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
        file: &InvertedFile,
        slots: &Buffer<u32>,
        rows: Option<SourceRows>,
        work: &mut Work,
    ) -> Result<()>;

    /// The tiles of some pages, from the first of them on.
    ///
    /// # Safety
    /// The batch was prepared with this plan, and the pages are one of the plan's pieces.
    unsafe fn tiles(
        &self,
        file: &InvertedFile,
        batch: &QueryBatch,
        plan: &ListsFirstPassPlan,
        pages: PagePiece,
        work: &mut Work,
    ) -> Result<Global<Cell>>;

    /// Queues the ranking of the first pass's candidates.
    ///
    /// # Safety
    /// As for [`Work::launch`].
    unsafe fn rerank(&self, file: &InvertedFile, rerank: Rerank, grid: Grid, work: &mut Work) -> Result<()>;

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

    unsafe fn tiles(
        &self,
        file: &InvertedFile,
        _: &QueryBatch,
        _: &ListsFirstPassPlan,
        pages: PagePiece,
        work: &mut Work,
    ) -> Result<Global<Cell>> {
        assert!(pages.first_page == 0, "rows need no decoding, so they are one piece");
        Ok(work.view_if(file.store.packed_rows().as_ref()).cast())
    }

    unsafe fn rerank(&self, file: &InvertedFile, rerank: Rerank, grid: Grid, work: &mut Work) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe { launch_rerank(rerank, &file.normalization, grid, work) }
    }

    unsafe fn scan(&self, _: &InvertedFile, scan: ScanLists, plan: &ListsPlan, work: &mut Work) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe { work.launch(scan, plan.ranking.scan.grid) }
    }
}
