//! Farthest-point sampling, and the first points in a ball. Both read rows as the methods of `threads` prepare them.

use nearwarp_kernels::segmented::{FirstInBall, LEAF_POINTS, ResultSpec, SampleFarthest, Tree};
use nearwarp_simt::warp::LANES;

use super::call::SegmentedCall;
use crate::backend::gpu::plan::{SegmentedShape, ThreadsPlan, covering_grid};
use crate::base::{Result, SegmentedMethod};
use crate::device::{Buffer, Work};
use crate::ops::SegmentSampling;

impl SegmentedCall<'_> {
    /// A plan that only prepares the rows, so it has no room for heaps.
    fn preparation(&self, method: SegmentedMethod, work: &Work) -> ThreadsPlan {
        ThreadsPlan::new(&SegmentedShape { k: 1, ..self.shape }, method, work.device.hardware())
    }

    /// # Safety
    /// The views of `spec` have a row of k for each query.
    pub(super) unsafe fn queue_first_in_ball(&self, spec: ResultSpec, work: &mut Work) -> Result<()> {
        if self.has_no_work() {
            return Ok(());
        }
        let plan = self.preparation(SegmentedMethod::Direct, work);
        // SAFETY: the plan is made for this call, each query has a warp, and the caller vouches for the results.
        unsafe {
            let search = self.queue_preparation(&plan, spec, None, work)?.search;
            work.launch(FirstInBall(search), covering_grid(self.shape.queries * LANES as usize, 256))
        }
    }

    pub(super) fn queue_farthest(&self, sampling: &SegmentSampling, work: &mut Work) -> Result<Buffer<u64>> {
        let SegmentedShape { points, segments, value_bytes, .. } = self.shape;
        assert!(sampling.offsets.len() == segments + 1 && sampling.draws.iter().all(|draws| draws.len() == points));
        let ids = work.device.allocate::<u64>(sampling.count)?;
        work.fill(&ids, u32::MAX)?;
        if self.has_no_work() {
            return Ok(ids);
        }
        // Sorting pays for the same clouds as it does in a search.
        let method = if self.method == SegmentedMethod::Spatial { self.method } else { SegmentedMethod::Direct };
        let plan = self.preparation(method, work);
        // SAFETY: the plan is made for this call.
        let prepared = unsafe { self.queue_preparation(&plan, self.result_spec(f64::INFINITY), None, work) }?;
        let gaps = work.device.allocate(points * value_bytes)?;
        let widest = work.device.allocate((points.div_ceil(LEAF_POINTS as usize) + segments) * 2 * value_bytes)?;
        let sample = SampleFarthest {
            checked: self.checked,
            points: prepared.unsorted_points,
            sorted: prepared.search.points,
            quads: prepared.search.quads,
            is_f64: prepared.search.is_f64,
            tree: prepared.spatial.map_or(Tree::ABSENT, |spatial| spatial.tree),
            sample_offsets: work.view(&sampling.offsets),
            draws: work.view_if(sampling.draws.as_ref()),
            gaps: work.view(&gaps),
            widest: work.view(&widest),
            ids: work.view(&ids),
            id_count: sampling.count as u64,
        };
        // SAFETY: each segment has a block, the sizes were checked or allocated above, and no id is written past the count.
        unsafe { work.launch(sample, self.shape.sampling_grid()) }?;
        Ok(ids)
    }
}
