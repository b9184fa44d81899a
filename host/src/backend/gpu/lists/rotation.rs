//! Rotating rows, as both kinds of codes need.

use nearwarp_kernels::rotate::Rotate;
use nearwarp_simt::emulator::Grid;
use nearwarp_simt::warp::LANES;

use crate::backend::gpu::rows_view;
use crate::base::{ElementType, Result};
use crate::data::{DeviceMatrix, Layout};
use crate::device::{Buffer, Device, Work};
use crate::ops::Rotation;
use crate::store::padded_dim;

/// The shared memory for a block's rows, unless one row takes more.
const BLOCK_BYTES: u32 = 50 << 10;
/// The scratch for encoding one chunk of rows.
const CHUNK_BYTES: usize = 128 << 20;

/// How many of `rows` to encode at a time, if each takes this much scratch.
pub fn chunk_rows(row_bytes: usize, rows: usize, device: &Device) -> usize {
    (CHUNK_BYTES.min(device.hardware().scratch_limit(None)) / row_bytes).clamp(1, rows)
}

/// Queues the rotation of the rows that `order` lists, or of all of them, into `to`. Returns the rotated rows.
///
/// # Safety
/// Each entry of `order` is the number of a row.
pub unsafe fn queue_rotate(
    rotation: &Rotation,
    rows: &DeviceMatrix,
    order: Option<&Buffer<u32>>,
    to_unit_length: bool,
    to: &Buffer<u8>,
    work: &mut Work,
) -> Result<DeviceMatrix> {
    let count = order.map_or(rows.rows(), Buffer::len);
    let stage_pairs = (rotation.dim / 2).max(1);
    assert!(count * rotation.row_bytes() <= to.len());
    let rotated_quads = padded_dim(rotation.dim) as u32 / 4;
    let held_bytes = 4 * Rotate::held_words(rotated_quads);
    // A few rows are spread over many blocks, since each block's stages run one after another.
    let spread = count / work.device.hardware().multiprocessors as usize;
    let block_rows = 1 << (BLOCK_BYTES / held_bytes).min(spread as u32).clamp(1, LANES).ilog2();
    let rotate = Rotate {
        rows: rows_view(rows, work),
        order: work.view_if(order),
        count: count as u32,
        block_rows,
        to_unit_length,
        pairs: work.view(&rotation.device_pairs),
        stages: (rotation.pairs.len() / stage_pairs) as u32,
        stage_pairs: stage_pairs as u32,
        rotated: work.view(to).cast(),
        rotated_quads,
    };
    let blocks = count.div_ceil(block_rows as usize) as u32;
    // SAFETY: `to` has room, the pairs are within a rotated row, and each block has room for its rows.
    unsafe { work.launch(rotate, Grid { blocks, threads: 256, shared_bytes: block_rows * held_bytes }) }?;
    let layout = Layout { stride: rotation.row_bytes(), ..Layout::dense(count, rotation.dim, ElementType::F32) };
    Ok(DeviceMatrix::assemble(work.device, to.clone(), layout))
}
