//! Ranking the best estimates again, by the original rows.

use nearwarp_kernels::ivf::Refine;
use nearwarp_simt::Global;

use super::search::ListSearch;
use crate::backend::gpu::{ids_view, kernel_metric, lists_view, results_view, rows_view};
use crate::base::Result;
use crate::data::{DeviceMatrix, DeviceNeighbors, MISSING};
use crate::device::{Buffer, Work};
use crate::store::SlotLayout;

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
        let rows = self.rows.as_ref().expect("a search that re-ranks was checked to have rows");
        if rows.is_in_file() {
            let slots_of = |positions: &[u64]| {
                let found = positions.iter().filter(|position| **position != MISSING);
                Some(found.map(|position| file.store.directory.slot(*position)).collect())
            };
            let candidates = work.read(&positions)?.chunks(self.shape.candidates).map(slots_of).collect();
            return self.fetched(queries, output).rank(&candidates, work).map(drop);
        }
        let refine = Refine {
            queries: rows_view(queries, work),
            metric: kernel_metric(file.metric()),
            counts_bits: false,
            candidates: work.view(&positions),
            per_query: self.shape.candidates as u32,
            lists: lists_view(&file.store, work),
            rows: rows_view(&rows.first, work),
            gathered: false,
            left_out: Global::ABSENT,
            ids: ids_view(SlotLayout::Lists(&file.store), work),
            space: self.plan.refine.space(work.view(scratch)),
            results: results_view(output, file.metric().largest_first(), work),
        };
        // SAFETY: the candidates are positions in this store, and the plan gave each query a block and a shortlist.
        unsafe { work.launch(refine, self.plan.refine.grid) }
    }
}
