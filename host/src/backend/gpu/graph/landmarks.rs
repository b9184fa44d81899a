//! Choosing where walks start.

use nearwarp_kernels::exact::Sweep;
use nearwarp_kernels::graph::{BestLandmarks, PackQueries};
use nearwarp_kernels::score::{ByteRows, Product, Schedule};
use nearwarp_simt::Global;

use crate::backend::gpu::plan::{EntryPlan, WalkSpace, tile_grid, warp_grid};
use crate::backend::gpu::{normalization_view, rows_view};
use crate::base::Result;
use crate::data::DeviceMatrix;
use crate::device::Work;
use crate::store::Landmarks;

/// Queues the scoring of the landmarks on tensor cores, which fills in the space's start nodes.
///
/// # Safety
/// The plan was made for these landmarks, and the space laid out the scratch for these queries.
pub unsafe fn queue_best_landmarks(
    landmarks: &Landmarks,
    plan: &EntryPlan,
    queries: &DeviceMatrix,
    space: &WalkSpace,
    scratch: Global<u8>,
    work: &mut Work,
) -> Result<()> {
    let pipeline = plan.pipeline;
    let padded_queries = plan.padded(queries.rows());
    let pack = PackQueries {
        queries: rows_view(queries, work),
        count: queries.rows() as u32,
        normalization: normalization_view(&landmarks.normalization, work),
        tile_queries: pipeline.tile_queries(),
        tiles: space.query_tiles.of(scratch),
    };
    let rows = work.view_if(landmarks.tiles.values.as_ref()).cast();
    let biases = work.view(&landmarks.tiles.lower_biases);
    let best = BestLandmarks {
        product: Product {
            queries: pack.tiles,
            rows,
            first_tile: 0,
            byte_rows: ByteRows::ABSENT,
            biases,
            order: Global::ABSENT,
            pipeline,
        },
        sweep: Sweep { query_tiles: padded_queries as u32 / pack.tile_queries, ..plan.sweep },
        landmarks: work.view(&landmarks.nodes),
        starts: space.start_nodes.of(scratch),
    };
    // SAFETY: the first grid has a warp for each padded query, and the caller vouches for the rest.
    unsafe {
        work.launch(pack, warp_grid(padded_queries))?;
        work.launch(best, tile_grid(&pipeline, best.sweep.tasks() as usize, work.device.hardware()))
    }
}
