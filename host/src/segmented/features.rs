//! Carrying out the method that uses the score tile.

use nearwarp_kernels::exact::{Candidates, Ids, PrepareQueries, Ranking};
use nearwarp_kernels::score::Product;
use nearwarp_kernels::segmented::{CollectInRange, Filtering, Goal, RankListed, SeedInRange, Status};
use nearwarp_kernels::select::{Results, ShortlistSpace};
use nearwarp_simt::Global;
use nearwarp_simt::emulator::Grid;
use nearwarp_simt::warp::LANES;

use super::call::Call;
use crate::Result;
use crate::device::Work;
use crate::frame::Frame;
use crate::plan::{FeaturesPlan, covering_grid, tile_grid};
use crate::tiles::{Order, Tiles};

const RANKING_WARPS: u32 = 8;

impl Call {
    /// # Safety
    /// As for [`Self::queue`], and the plan was made for this call.
    pub(super) unsafe fn queue_features(&self, plan: &FeaturesPlan, goal: Goal, work: &mut Work) -> Result<()> {
        let [points, queries] =
            [&self.points, &self.queries].map(|side| side.matrix().expect("the method takes no f64"));
        let frame = Frame::estimate(work.device, points.view(), self.shape.metric)?;
        let tiles = Tiles::allocate(&frame, points.rows(), Order::Kept)?;
        tiles.pack(points, &frame, Some(&self.status_word(Status::BAD_POINT)), work)?;
        let (scratch, frame, biases, pipeline) =
            (work.scratch(plan.scratch.bytes)?, frame.view(work), tiles.biases(work), plan.pipeline);
        let [counts, verdicts, counters, thresholds, slacks] = plan.words.map(|region| region.of(scratch));
        let candidates = Candidates {
            entries: Global::ABSENT,
            capacity: plan.capacity as u32,
            counts,
            thresholds: thresholds.cast(),
            slacks: slacks.cast(),
        };
        let (query_tiles, exact, tile_queries) =
            (plan.query_tiles.of(scratch), plan.exact_queries.of(scratch), pipeline.tile_queries());
        for first in (0..queries.rows()).step_by(plan.batch) {
            let piece = queries.slice(first..queries.rows().min(first + plan.batch));
            let (count, tasks) = (piece.rows() as u32, piece.rows().div_ceil(tile_queries as usize));
            let prepare = PrepareQueries {
                queries: piece.kernel_rows(work),
                count,
                frame,
                tile_queries,
                tiles: query_tiles,
                exact,
                verdicts,
                candidates,
                counters,
            };
            let (rows, ranges) = (work.view(&tiles.cells), work.view(&self.ranges).skip(first));
            let filtering = |biases| Filtering {
                product: Product { queries: query_tiles, rows, first_tile: 0, biases, pipeline },
                ranges,
                query_count: count,
                candidates,
                listed: plan.listed.of(scratch),
                k: goal.k + u32::from(goal.excludes_self),
            };
            let (ids, values) = (goal.ids.skip(first * self.shape.k), goal.values.cast().skip(first * self.shape.k));
            let ranking = Ranking {
                rows: points.kernel_rows(work),
                row_count: points.rows() as u32,
                measure: frame.measure,
                inverse_norms: work.view_if(tiles.inverse_norms.as_ref()),
                ids: Ids::ROW_NUMBERS,
                queries: exact,
                query_count: count,
                query_quads: 4 * frame.steps,
                own_row: if goal.excludes_self { first as i64 } else { Ranking::NO_OWN_ROW },
                space: ShortlistSpace { keep: goal.k, capacity: 0, spill: Global::ABSENT },
                results: Results { ids, values, width: goal.k, negated: goal.negated, partial: false },
                verdicts,
                counters,
                left_over: Global::ABSENT,
            };
            let first_bad = work.view(&self.status_word(Status::BAD_QUERY));
            let rank = RankListed {
                filtered: filtering(biases.upper),
                ranking,
                first_bad,
                first_position: (first * self.shape.dim) as u64,
            };
            let (grid, warps) = (
                tile_grid(&pipeline, tasks, work.device.hardware()),
                covering_grid(piece.rows() * LANES as usize, RANKING_WARPS * LANES),
            );
            // SAFETY: the plan laid out the scratch for such a piece. Each query, or padded one, has a warp, and a range
            // is within the points.
            unsafe {
                work.launch(prepare, covering_grid(tasks * (tile_queries * LANES) as usize, 128))?;
                work.launch(SeedInRange(filtering(biases.lower)), grid)?;
                work.launch(CollectInRange(rank.filtered), grid)?;
                work.launch(rank, Grid { shared_bytes: RANKING_WARPS * RankListed::WARP_BYTES, ..warps })?;
            }
        }
        Ok(())
    }
}
