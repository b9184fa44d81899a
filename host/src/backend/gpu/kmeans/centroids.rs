//! Writing centroids, and keeping their tiles in step.

use nearwarp_kernels::kmeans as kernels;
use nearwarp_kernels::kmeans::SetCentroids;

use crate::backend::gpu::plan::warp_grid;
use crate::backend::gpu::{kernel_metric, pack_tiles, queue_mask_biases, rows_view, tile_bounds};
use crate::base::{Metric, Result};
use crate::data::DeviceMatrix;
use crate::device::{Buffer, Work};
use crate::store::{Centroids, TileOrder};

pub fn centroids_view(centroids: &Centroids, metric: Metric, work: &mut Work) -> kernels::Centroids {
    kernels::Centroids {
        values: work.view(&centroids.values),
        count: centroids.len() as u32,
        inverse_norms: work.view_if(centroids.tiles.inverse_norms.as_ref()),
        metric: kernel_metric(metric),
    }
}

/// Queues the copying of rows over the centroids with the numbers `targets`, or over the first ones.
///
/// # Safety
/// The rows have the centroids' dimension, and each has a centroid to go to.
pub unsafe fn queue_set_centroids(
    centroids: &Centroids,
    rows: &DeviceMatrix,
    targets: Option<&Buffer<u32>>,
    to_unit_length: bool,
    work: &mut Work,
) -> Result<()> {
    let setting = SetCentroids {
        rows: rows_view(rows, work),
        count: rows.rows() as u32,
        targets: work.view_if(targets),
        centroids: work.view(&centroids.values),
        to_unit_length,
    };
    // SAFETY: the grid has a warp for each row, and the caller vouches for the rest.
    unsafe { work.launch(setting, warp_grid(rows.rows())) }?;
    queue_repack(centroids, work)
}

/// Queues the packing of the centroids' tiles, which must follow every change to their values.
pub fn queue_repack(centroids: &Centroids, work: &mut Work) -> Result<()> {
    pack_tiles(&centroids.matrix, &centroids.normalization, &centroids.tiles, TileOrder::Kept, None, work)?;
    let Some(batch) = &centroids.batch else { return Ok(()) };
    let biases = tile_bounds(&centroids.tiles, work).biases;
    let live = work.view(&batch.live);
    // SAFETY: these are the tiles' own biases, and a batch has a bit for each centroid.
    unsafe { queue_mask_biases(&centroids.tiles, biases, live, work) }
}
