//! Ranking the best estimates again, by the rows that IVF-PQ keeps.

use nearwarp_kernels::ivf::Refine;
use rayon::prelude::*;

use super::Ivf;
use crate::device::{Buffer, Work};
use crate::index::Engine;
use crate::matrix::Layout;
use crate::plan::{ProbePlan, ProbeShape};
use crate::planes::Plane;
use crate::{DeviceMatrix, DeviceNeighbors, MISSING, Result, parallel};

impl Ivf {
    pub(super) fn queue_refine(
        &self,
        (shape, plan, outer): (&ProbeShape, &ProbePlan, &Buffer),
        queries: &DeviceMatrix,
        output: &DeviceNeighbors,
        work: &mut Work,
    ) -> Result<()> {
        let (positions, stored) = (plan.positions.part_of(outer), self.stored_rows());
        let gathered = stored.is_none();
        let rows = stored.map_or_else(|| self.fetch(&positions, &plan.fetched.part_of(outer), work), Ok)?;
        let refine = Refine {
            queries: queries.kernel_rows(work),
            measure: self.metric().measure(),
            candidates: work.view(&positions),
            per_query: shape.candidates as u32,
            lists: self.store.lists(work),
            rows: rows.kernel_rows(work),
            gathered,
            ids: self.store.ids(work),
            space: plan.refine.space(work.view(outer)),
            results: output.results(work, 0..plan.batch, self.metric().largest_first()),
        };
        // SAFETY: the candidates are positions in this store, and the plan gave each query a block and a shortlist.
        unsafe { work.launch(refine, plan.refine.grid) }
    }

    /// Waits for the positions, and copies their rows from host memory.
    fn fetch(&self, positions: &Buffer, to: &Buffer, work: &mut Work) -> Result<DeviceMatrix> {
        let positions: Vec<u64> = work.read(positions)?;
        let (layout, directory) = (Layout::dense(positions.len(), self.dim(), self.storage), &self.store.directory);
        let (kept, mut rows) =
            (self.store.planes.on_host(Plane::Rows).expect("the search was checked"), vec![0u8; layout.span()]);
        parallel::for_each(rows.par_chunks_mut(layout.stride).zip(positions), 256, |(row, position)| {
            if position != MISSING {
                row.copy_from_slice(&kept[directory.slot(position) as usize * layout.stride..][..layout.stride]);
            }
        });
        work.upload(to, &rows)?;
        Ok(DeviceMatrix::assemble(self.device(), to.clone(), layout))
    }
}
