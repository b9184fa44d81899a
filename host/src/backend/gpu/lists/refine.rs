//! Ranking the best estimates again, by the original rows.

use nearwarp_kernels::ivf::Refine;
use rayon::prelude::*;

use super::search::ListSearch;
use crate::backend::gpu::{ids_view, kernel_metric, lists_view, results_view, rows_view};
use crate::base::{KeptRows, Result, parallel};
use crate::data::{DeviceMatrix, DeviceNeighbors, Layout, MISSING};
use crate::device::{Buffer, Work};
use crate::ops::InvertedFile;
use crate::store::{Column, SlotLayout};

impl ListSearch<'_> {
    /// `scratch` is the outer scratch, which holds the candidates' positions.
    pub(super) fn queue_refine(
        &self,
        queries: &DeviceMatrix,
        output: &DeviceNeighbors,
        scratch: &Buffer<u8>,
        work: &mut Work,
    ) -> Result<()> {
        let file = self.file;
        let positions = self.plan.positions.part_of(scratch);
        let rows = match file.stored_rows() {
            Some(stored) => stored,
            None => fetch_from_host(file, &positions, &self.plan.fetched.part_of(scratch), work)?,
        };
        let refine = Refine {
            queries: rows_view(queries, work),
            metric: kernel_metric(file.metric()),
            candidates: work.view(&positions),
            per_query: self.shape.candidates as u32,
            lists: lists_view(&file.store, work),
            rows: rows_view(&rows, work),
            gathered: file.kept_rows() == KeptRows::Host,
            ids: ids_view(SlotLayout::Lists(&file.store), work),
            space: self.plan.refine.space(work.view(scratch)),
            results: results_view(output, file.metric().largest_first(), work),
        };
        // SAFETY: the candidates are positions in this store, and the plan gave each query a block and a shortlist.
        unsafe { work.launch(refine, self.plan.refine.grid) }
    }
}

/// Waits for the positions, and copies their rows from host memory into `to`.
fn fetch_from_host(
    file: &InvertedFile,
    positions: &Buffer<u64>,
    to: &Buffer<u8>,
    work: &mut Work,
) -> Result<DeviceMatrix> {
    let positions = work.read(positions)?;
    let layout = Layout::dense(positions.len(), file.dim, file.storage);
    let directory = &file.store.directory;
    let kept = file.store.columns.on_host(Column::Rows).expect("a search that re-ranks was checked to have rows");
    let mut rows = vec![0u8; layout.span()];
    parallel::for_each(rows.par_chunks_mut(layout.stride).zip(positions), 256, |(row, position)| {
        if position != MISSING {
            row.copy_from_slice(&kept[directory.slot(position) as usize * layout.stride..][..layout.stride]);
        }
    });
    work.upload(to, &rows)?;
    Ok(DeviceMatrix::assemble(file.device(), to.clone(), layout))
}
