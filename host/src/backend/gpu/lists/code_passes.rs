//! Passing lists through the code tile, each against the queries that probe it.

use std::marker::PhantomData;

use nearwarp_kernels::code_tile::{CodePass, CodeTasks, CollectCodes, MakeCodeTasks, SeedCodes};
use nearwarp_kernels::exact::Tighten;
use nearwarp_kernels::ivf::Probes;
use nearwarp_simt::emulator::Grid;

use super::inversion::SEEDING;
use super::search::ListSearch;
use crate::backend::gpu::plan::{ListTile, ListsFirstPassPlan, warp_grid};
use crate::backend::gpu::{QueryBatch, list_bounds, lists_view};
use crate::base::Result;
use crate::device::Work;

/// A scorer of codes that has a kernel for the epilogue `E`.
pub trait CodeLauncher<E>: Copy {
    /// # Safety
    /// As for [`Work::launch`].
    unsafe fn launch(pass: CodePass<Self, E>, grid: Grid, work: &mut Work) -> Result<()>;
}

impl ListSearch<'_> {
    /// Queues both phases, which leave each query's candidates in the batch. Each phase has its own scorer.
    ///
    /// # Safety
    /// The batch was prepared with this plan, and has these probes. The scorers are those of its queries and this store.
    pub(super) unsafe fn queue_code_passes<S: CodeLauncher<SeedCodes> + CodeLauncher<CollectCodes>>(
        &self,
        scorers: [S; 2],
        batch: &QueryBatch,
        plan: &ListsFirstPassPlan,
        probes: Probes,
        work: &mut Work,
    ) -> Result<()> {
        let ListTile::Code(tile) = &plan.tile else { unreachable!("the plan was made for this encoding") };
        let lists = lists_view(&self.file.store, work);
        let mask = work.view(self.allowed_slots());
        let candidates = batch.candidates;
        // SAFETY: the plan has room for every member and task, and for each block's queries.
        unsafe {
            let inversion = self.queue_inversion(batch, plan, probes, work)?;
            for phase in plan.phases() {
                let scorer = scorers[phase];
                let own = &tile.phases[phase];
                let tasks = CodeTasks {
                    lists,
                    members: inversion.members,
                    tasks: plan.tasks.of(batch.scratch),
                    counters: inversion.len.skip(1).row(phase, 2),
                    task_queries: own.task_queries,
                    task_strips: own.task_strips,
                };
                let counts = inversion.counts.row(phase, lists.count);
                let ends = inversion.cursors.row(phase, lists.count);
                work.launch(MakeCodeTasks { tasks, counts, ends }, warp_grid(lists.count as usize))?;
                if phase == SEEDING {
                    let epilogue = PhantomData::<SeedCodes>;
                    S::launch(CodePass { scorer, tasks, candidates, mask, epilogue }, own.grid, work)?;
                    let tighten = batch.tighten(&plan.candidates, list_bounds(&self.file.store, work).biases);
                    work.launch(Tighten { seeds: true, ..tighten }, plan.candidates.tighten)?;
                } else {
                    let epilogue = PhantomData::<CollectCodes>;
                    S::launch(CodePass { scorer, tasks, candidates, mask, epilogue }, own.grid, work)?;
                }
            }
        }
        Ok(())
    }
}
