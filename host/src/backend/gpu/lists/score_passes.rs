//! Passing lists through the score tile, each against the queries that probe it.

use nearwarp_kernels::exact::{Collect, Seed, Tighten};
use nearwarp_kernels::ivf::{ListTasks, MakeTasks, Probes};
use nearwarp_kernels::score::pack::{Biases, MaskBiases};
use nearwarp_kernels::score::{ByteRows, Product, TILE_ROWS};
use nearwarp_simt::Global;
use nearwarp_simt::matrix::Cell;

use super::inversion::{COLLECTING, SEEDING};
use super::search::ListSearch;
use crate::backend::gpu::plan::{ListTile, ListsFirstPassPlan, ScoreTilePlan, covering_grid, tile_grid, warp_grid};
use crate::backend::gpu::{QueryBatch, byte_rows_view, chunks_view, launch_in_format, list_bounds, lists_view};
use crate::base::Result;
use crate::device::Work;
use crate::store::PAGE_ROWS;

/// The pages that one pass of the score tile reads.
pub struct PagePiece {
    pub first_page: u32,
    pub end_page: u32,
    /// For each list, how many queries probe it. The pages of a list that none probes need no tiles.
    pub members: Global<u32>,
    /// Whether the previous call asked for the same pages, so that anything it decoded is still there.
    pub is_repeat: bool,
}

impl ListSearch<'_> {
    /// Queues both phases, which leave each query's candidates in the batch. Returns the last pass that collected, if
    /// there are any pages. `tiles_of` gives the tiles of some pages, from the first of them on.
    ///
    /// # Safety
    /// The batch was prepared with this plan, and has these probes.
    pub(super) unsafe fn queue_score_passes(
        &self,
        tiles_of: impl Fn(&ScoreTilePlan, PagePiece, &mut Work) -> Result<Global<Cell>>,
        batch: &QueryBatch,
        plan: &ListsFirstPassPlan,
        probes: Probes,
        work: &mut Work,
    ) -> Result<Option<Collect<ListTasks>>> {
        let ListTile::Score(tile) = &plan.tile else { unreachable!("the plan was made for this encoding") };
        let QueryBatch { scratch, candidates, .. } = *batch;
        let store = &self.file.store;
        let lists = lists_view(store, work);
        let live = work.view(&store.rows.live.0);
        let list_count = store.directory.lists();
        let pages = store.directory.pages();
        let is_one_piece = tile.piece_pages >= pages;
        let in_place = self.rows.as_ref().filter(|_| self.file.normalization.is_in_place());
        let byte_rows = in_place.map_or(ByteRows::ABSENT, |rows| byte_rows_view(rows, work));
        let chunks = chunks_view(store, work);
        let mut last_pass = None;
        // SAFETY: the plan has room for every member and task, and the grids have a warp for each query or list.
        unsafe {
            let biases = self.queue_biases(tile, scratch, work)?;
            let inversion = self.queue_inversion(batch, plan, probes, work)?;
            let mut task_count = inversion.len;
            for phase in plan.phases() {
                let pipeline = tile.pipelines[phase];
                let counts = inversion.counts.row(phase, list_count);
                for first_page in (0..pages).step_by(tile.piece_pages) {
                    let end_page = pages.min(first_page + tile.piece_pages) as u32;
                    let first_page = first_page as u32;
                    // A single piece is decoded once for both phases, so it must cover the lists of the wider one.
                    let members = if is_one_piece { inversion.counts.row(COLLECTING, list_count) } else { counts };
                    let is_repeat = is_one_piece && phase > *plan.phases().start();
                    let piece = PagePiece { first_page, end_page, members, is_repeat };
                    let rows = tiles_of(tile, piece, work)?;

                    // Each pass has its own word, already zeroed, in which to count its tasks.
                    task_count = task_count.skip(1);
                    let tasks = plan.tasks.of(scratch);
                    let schedule = ListTasks { members: inversion.members, tasks, len: task_count, chunks };
                    let ends = inversion.cursors.row(phase, list_count);
                    let tile_queries = pipeline.tile_queries();
                    let list_parts = if phase == SEEDING { tile.seed_parts as u32 } else { 1 };
                    let making =
                        MakeTasks { lists, counts, ends, first_page, end_page, tile_queries, list_parts, schedule };
                    work.launch(making, warp_grid(list_count))?;

                    let queries = batch.plan.query_tiles.of(scratch);
                    let product = |biases| Product {
                        queries,
                        rows,
                        first_tile: first_page,
                        byte_rows,
                        biases,
                        order: Global::ABSENT,
                        pipeline,
                    };
                    let grid = tile_grid(&pipeline, plan.max_tasks, work.device.hardware());
                    if phase == SEEDING {
                        let per_tile = tile.seeds_per_tile;
                        let seed = Seed { product: product(biases.lower), schedule, candidates, live, per_tile };
                        launch_in_format(pipeline.format, seed, grid, work)?;
                    } else {
                        let collect = Collect { product: product(biases.upper), schedule, candidates, live };
                        launch_in_format(pipeline.format, collect, grid, work)?;
                        last_pass = Some(collect);
                    }
                }
                if phase == SEEDING {
                    let tighten = batch.tighten(&plan.candidates, list_bounds(store, work).biases);
                    work.launch(Tighten { seeds: true, ..tighten }, plan.candidates.tighten)?;
                }
            }
        }
        Ok(last_pass)
    }

    /// The store's biases, or under a filter, a copy of them in which the rows that it rejects are taken out.
    ///
    /// # Safety
    /// The plan laid out this scratch.
    unsafe fn queue_biases(&self, plan: &ScoreTilePlan, scratch: Global<u8>, work: &mut Work) -> Result<Biases> {
        let from = list_bounds(&self.file.store, work).biases;
        let Some(selection) = self.selection else { return Ok(from) };
        let [upper, lower] = plan.masked_biases.map(|region| region.of(scratch));
        let slots = self.file.store.directory.pages() * PAGE_ROWS;
        let to = Biases { upper, lower };
        let masking =
            MaskBiases { from, to, row_of_slot: Global::ABSENT, count: slots as u32, mask: work.view(&selection.mask) };
        // SAFETY: the copy and the mask cover every slot, and the grid has a thread for each.
        unsafe { work.launch(masking, covering_grid(slots, TILE_ROWS)) }?;
        Ok(to)
    }
}
