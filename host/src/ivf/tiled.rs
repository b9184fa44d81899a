//! Passing lists through the score tile, each against the queries that probe it.

use nearwarp_kernels::exact::{Collect, SEEDS_PER_TILE, Seed, Tighten};
use nearwarp_kernels::ivf::{Inversion, Invert, ListTasks, MakeTasks, Probes, ReserveMembers};
use nearwarp_kernels::pq::{Decode, SLICE_DIMS};
use nearwarp_kernels::score::pack::{Biases, MaskBiases};
use nearwarp_kernels::score::{Product, TILE_ROWS};
use nearwarp_simt::Global;
use nearwarp_simt::emulator::Grid;
use nearwarp_simt::warp::LANES;

use super::Ivf;
use crate::Result;
use crate::batch::Batch;
use crate::device::Work;
use crate::index::{Engine, Selection};
use crate::plan::{ListsFilterPlan, covering_grid, tile_grid};
use crate::planes::Plane;

const DECODING_BLOCKS_PER_MULTIPROCESSOR: usize = 8;

impl Ivf {
    /// Seeds each query's threshold from its nearest lists, and collects candidates from all of them.
    ///
    /// # Safety
    /// The batch was prepared with this plan, and has these probes.
    pub(super) unsafe fn queue_filter(
        &self,
        batch: &Batch,
        plan: &ListsFilterPlan,
        (probes, selection): (Probes, Option<&Selection>),
        work: &mut Work,
    ) -> Result<()> {
        let (Batch { scratch, candidates, .. }, hardware) = (*batch, self.device().hardware());
        let (lists, facts, pages) = (self.store.lists(work), self.store.facts(work), self.store.directory.pages());
        let (count, zeroed) = (lists.count as usize, plan.zeroed.of(scratch));
        let inversion = Inversion {
            counts: zeroed,
            cursors: plan.cursors.of(scratch),
            members: plan.members.of(scratch),
            len: zeroed.skip(2 * count),
        };
        let invert = Invert {
            lists,
            probes,
            queries: batch.plan.batch as u32,
            seed_rows: plan.seed_rows as u32,
            allowed: work.view_if(selection.map(|selection| &selection.by_list)),
            inversion,
            fills: false,
        };
        let warps = |count: usize| covering_grid(count * LANES as usize, 128);
        // SAFETY: the plan has room for every member and task, and the grids have a warp for each query or list.
        unsafe {
            let mut biases = facts.biases;
            if let Some(selection) = selection {
                let mask = work.view(&selection.mask);
                let [upper, lower] = plan.masked_biases.map(|region| region.of(scratch));
                let (count, row_of_slot) = (pages as u32 * TILE_ROWS, Global::ABSENT);
                biases = Biases { upper, lower };
                work.launch(
                    MaskBiases { from: facts.biases, to: biases, row_of_slot, count, mask },
                    covering_grid(count as usize, TILE_ROWS),
                )?;
            }
            work.fill_view(zeroed, plan.zeroed_words, 0)?;
            work.launch(invert, warps(batch.plan.batch))?;
            work.launch(ReserveMembers { inversion, lists: lists.count }, hardware.strided_grid(2 * count))?;
            work.launch(Invert { fills: true, ..invert }, warps(batch.plan.batch))?;
            let mut task_counts = inversion.len;
            for (phase, pipeline) in plan.pipelines.into_iter().enumerate() {
                for first_page in (0..pages).step_by(plan.piece_pages) {
                    let [first_page, end_page] =
                        [first_page, pages.min(first_page + plan.piece_pages)].map(|page| page as u32);
                    // One piece is decoded once, for both phases.
                    if phase == 0 || plan.piece_pages < pages {
                        let members = zeroed.row(if plan.piece_pages < pages { phase } else { 1 }, count);
                        self.queue_decode(batch, plan, members, [first_page, end_page], work)?;
                    }
                    task_counts = task_counts.skip(1);
                    let schedule =
                        ListTasks { members: inversion.members, tasks: plan.tasks.of(scratch), len: task_counts };
                    let (counts, ends, tile_queries) =
                        (zeroed.row(phase, count), inversion.cursors.row(phase, count), pipeline.tile_queries());
                    work.launch(
                        MakeTasks { lists, counts, ends, first_page, end_page, tile_queries, schedule },
                        warps(count),
                    )?;
                    let product = Product {
                        queries: batch.plan.query_tiles.of(scratch),
                        rows: if self.quantizer.is_some() {
                            plan.decoded.of(scratch)
                        } else {
                            self.store.planes.view(Plane::Tiles, work)
                        },
                        first_tile: first_page,
                        biases: [biases.lower, biases.upper][phase],
                        pipeline,
                    };
                    let grid = tile_grid(&pipeline, plan.most_tasks, hardware);
                    match phase {
                        0 => work.launch(Seed { product, schedule, candidates, per_tile: SEEDS_PER_TILE[1] }, grid),
                        _ => work.launch(Collect { product, schedule, candidates }, grid),
                    }?;
                }
                if phase == 0 {
                    work.launch(
                        Tighten { seeds: true, ..batch.tighten(&plan.candidates, facts.widths) },
                        plan.candidates.tighten,
                    )?;
                }
            }
        }
        Ok(())
    }

    /// # Safety
    /// The pages are one of the plan's pieces, and `members` has a count for each list.
    unsafe fn queue_decode(
        &self,
        batch: &Batch,
        plan: &ListsFilterPlan,
        members: Global<u32>,
        [first_page, end_page]: [u32; 2],
        work: &mut Work,
    ) -> Result<()> {
        let Some(quantizer) = &self.quantizer else { return Ok(()) };
        let decode = Decode {
            coded: quantizer.coded(&self.store, work),
            frame: batch.frame,
            inverse_norms: batch.ranking.inverse_norms,
            members,
            first_page,
            end_page,
            tiles: plan.decoded.of(batch.scratch),
        };
        let slices = batch.frame.padded_dim().div_ceil(SLICE_DIMS);
        let wanted = DECODING_BLOCKS_PER_MULTIPROCESSOR as u32 * self.device().hardware().multiprocessors;
        let blocks = slices * (wanted / slices).clamp(1, end_page - first_page);
        // SAFETY: every slice has the same number of blocks, with room for its codewords.
        unsafe {
            work.launch(
                decode,
                Grid { blocks, threads: TILE_ROWS, shared_bytes: (4 * SLICE_DIMS) << quantizer.geometry.bits },
            )
        }
    }
}
