//! Turning each query's lists into each list's queries.

use std::ops::RangeInclusive;

use nearwarp_kernels::ivf::{Inversion, Invert, InvertByBlock, Probes, ReserveMembers};

use super::search::ListSearch;
use crate::backend::gpu::plan::{ListsFirstPassPlan, warp_grid};
use crate::backend::gpu::{QueryBatch, lists_view};
use crate::base::Result;
use crate::device::Work;

/// The first phase seeds each query's threshold from its nearest lists, and the second collects from all its lists.
pub const SEEDING: usize = 0;
pub const COLLECTING: usize = 1;

impl ListsFirstPassPlan {
    /// A search by radius has its thresholds already, and so needs no seeds.
    pub(super) fn phases(&self) -> RangeInclusive<usize> {
        (if self.seed_rows > 0 { SEEDING } else { COLLECTING })..=COLLECTING
    }
}

impl ListSearch<'_> {
    /// Queues the inversion for both phases. The plan's other counters follow its `len`, and are left at 0.
    ///
    /// # Safety
    /// The batch was prepared with this plan, and has these probes.
    pub(super) unsafe fn queue_inversion(
        &self,
        batch: &QueryBatch,
        plan: &ListsFirstPassPlan,
        probes: Probes,
        work: &mut Work,
    ) -> Result<Inversion> {
        let lists = lists_view(&self.file.store, work);
        let keys = 2 * lists.count as usize;
        let zeroed = plan.zeroed.of(batch.scratch);
        let inversion = Inversion {
            counts: zeroed,
            cursors: plan.cursors.of(batch.scratch),
            members: plan.members.of(batch.scratch),
            len: zeroed.skip(keys),
        };
        let counting = Invert {
            lists,
            probes,
            queries: batch.plan.batch as u32,
            seed_rows: plan.seed_rows as u32,
            allowed: work.view_if(self.selection.map(|selection| &selection.by_list)),
            inversion,
            fills: false,
        };
        // SAFETY: the plan has room for every member, and for a block's tally. Otherwise each query has a warp.
        let invert = |args: Invert, work: &mut Work| unsafe {
            match plan.inversion_by_block {
                Some(grid) => work.launch(InvertByBlock(args), grid),
                None => work.launch(args, warp_grid(batch.plan.batch)),
            }
        };
        // SAFETY: the plan laid out the counters, and the kernel takes any grid.
        unsafe {
            work.fill_view(zeroed, plan.zeroed_words, 0)?;
            invert(counting, work)?;
            work.launch(ReserveMembers { inversion, lists: lists.count }, work.device.hardware().strided_grid(keys))?;
        }
        invert(Invert { fills: true, ..counting }, work)?;
        Ok(inversion)
    }
}
