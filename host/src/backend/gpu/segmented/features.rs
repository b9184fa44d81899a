//! Carrying out the method that uses the score tile.

use nearwarp_kernels::crowd::Crowd;
use nearwarp_kernels::exact::{Candidates, Ids, PrepareQueries, Ranking};
use nearwarp_kernels::score::{ByteRows, Product};
use nearwarp_kernels::segmented::{CollectInRange, RangePass, RankListed, ResultSpec, Scaled, SeedInRange, Status};
use nearwarp_kernels::select::{Results, ShortlistSpace};
use nearwarp_simt::Global;
use nearwarp_simt::warp::LANES;

use super::call::SegmentedCall;
use crate::backend::gpu::plan::{FeaturesPlan, covering_grid, tile_grid};
use crate::backend::gpu::{
    estimate_normalization, normalization_view, packing_all, packing_grid, queue_normalization, rows_view, tile_bounds,
};
use crate::base::{Metric, Result};
use crate::device::Work;
use crate::store::{TileOrder, Tiles};

impl SegmentedCall<'_> {
    /// # Safety
    /// As for [`Self::queue`], and the plan was made for this call.
    pub(super) unsafe fn queue_features(&self, plan: &FeaturesPlan, spec: ResultSpec, work: &mut Work) -> Result<()> {
        let [points, queries] =
            [&self.points, &self.queries].map(|side| side.matrix().expect("the method takes no f64"));
        // Under the inner product, the host has to decide from the sample whether the rows are centred.
        let (normalization, scale) = match self.shape.metric {
            Metric::InnerProduct => (estimate_normalization(work.device, points.view(), Metric::InnerProduct)?, None),
            metric => queue_normalization(points, metric, work).map(|(found, scale)| (found, Some(scale)))?,
        };
        let scale = work.view_if(scale.as_ref());
        let tiles = Tiles::allocate(&normalization, points.rows())?;
        let first_bad = self.status_word(Status::BAD_POINT);
        let packing = packing_all(points, &normalization, &tiles, TileOrder::Kept, Some(&first_bad), work);
        // SAFETY: the tiles were allocated for these rows.
        unsafe { work.launch(Scaled { packing, scale }, packing_grid(&packing)) }?;
        let scratch = work.scratch(plan.scratch.bytes)?;
        let normalization = normalization_view(&normalization, work);
        let biases = tile_bounds(&tiles, work).biases;
        let pipeline = plan.pipeline;
        let [counts, query_status, counters, thresholds, slacks] = plan.words.map(|region| region.of(scratch));
        let candidates = Candidates {
            entries: Global::ABSENT,
            capacity: plan.capacity as u32,
            counts,
            thresholds: thresholds.cast(),
            slacks: slacks.cast(),
            conversions: Global::ABSENT,
            shrinkages: Global::ABSENT,
        };
        let query_tiles = plan.query_tiles.of(scratch);
        let exact = plan.exact_queries.of(scratch);
        let tile_queries = pipeline.tile_queries();
        for first in (0..queries.rows()).step_by(plan.batch) {
            let piece = queries.slice(first..queries.rows().min(first + plan.batch));
            let count = piece.rows() as u32;
            let tasks = piece.rows().div_ceil(tile_queries as usize);
            let prepare = PrepareQueries {
                queries: rows_view(&piece, work),
                count,
                normalization,
                is_unsigned: false,
                tile_queries,
                tiles: query_tiles,
                exact,
                query_status,
                candidates,
                counters,
                crowd: Crowd::ABSENT,
            };
            let rows = work.view_if(tiles.values.as_ref()).cast();
            let ranges = work.view(&self.ranges).skip(first);
            let range_pass = |biases| RangePass {
                query_tiles: tasks as u32,
                product: Product {
                    queries: query_tiles,
                    rows,
                    first_tile: 0,
                    byte_rows: ByteRows::ABSENT,
                    biases,
                    order: Global::ABSENT,
                    pipeline,
                },
                ranges,
                query_count: count,
                candidates,
                listed: plan.listed.of(scratch),
            };
            let ids = spec.ids.skip(first * self.shape.k);
            let values = spec.values.cast().skip(first * self.shape.k);
            let ranking = Ranking {
                rows: rows_view(points, work).into(),
                row_count: points.rows() as u32,
                metric: normalization.metric,
                counts_bits: false,
                inverse_norms: work.view_if(tiles.inverse_norms.as_ref()),
                ids: Ids::ROW_NUMBERS,
                queries: exact,
                query_count: count,
                query_quads: normalization.quads(),
                own_row: if spec.excludes_self { first as i64 } else { Ranking::NO_OWN_ROW },
                space: ShortlistSpace { keep: spec.k, capacity: 0, spill: Global::ABSENT },
                results: Results { ids, values, width: spec.k, negated: spec.negated, partial: false },
                query_status,
                counters,
                fallback_queries: Global::ABSENT,
            };
            let first_bad = work.view(&self.status_word(Status::BAD_QUERY));
            let (ranking_grid, block_queries) =
                FeaturesPlan::ranking_grid(piece.rows(), spec.k, work.device.hardware());
            let rank = RankListed {
                pass: range_pass(biases.upper),
                ranking,
                block_queries,
                first_bad,
                first_position: (first * self.shape.dim) as u64,
            };
            let grid = tile_grid(&pipeline, tasks, work.device.hardware());
            // SAFETY: the plan laid out the scratch for such a piece. Each query, or padded one, has a warp, and a
            // range is within the points.
            unsafe {
                work.launch(
                    Scaled { packing: prepare, scale },
                    covering_grid(tasks * (tile_queries * LANES) as usize, 128),
                )?;
                for seeding in
                    SeedInRange::for_each_part(range_pass(biases.lower), spec.k + u32::from(spec.excludes_self))
                {
                    work.launch(seeding, grid)?;
                }
                work.launch(CollectInRange(rank.pass), grid)?;
                work.launch(rank, ranking_grid)?;
            }
        }
        Ok(())
    }
}
