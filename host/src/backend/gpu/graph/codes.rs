//! Making the compact copy of a graph's rows.

use nearwarp_kernels::graph::{Encode, ScalarQuantizer};
use nearwarp_simt::warp::LANES;

use crate::backend::compact::blank_quantizer;
use crate::backend::gpu::plan::covering_grid;
use crate::backend::gpu::rows_view;
use crate::base::{Compression, Result};
use crate::data::DeviceMatrix;
use crate::device::{Buffer, Work};
use crate::store::CompactRows;

/// With no compact copy, the quantizer has no cells.
pub fn quantizer_view(compact: Option<&CompactRows>, dim: usize, work: &mut Work) -> ScalarQuantizer {
    let Some(compact) = compact else { return blank_quantizer(Compression::None, dim) };
    let centre = work.view(&compact.device_centre).cast();
    ScalarQuantizer { centre, scale: compact.scale, ..blank_quantizer(compact.compression, dim) }
}

/// As [`GraphOps::encode_compact`].
pub fn queue_encode(
    compact: &CompactRows,
    rows: &DeviceMatrix,
    inverse_norms: Option<&Buffer<f32>>,
    codes: &Buffer<u8>,
    work: &mut Work,
) -> Result<()> {
    assert!(rows.rows() * compact.row_bytes(rows.dim()) <= codes.len());
    assert!(inverse_norms.is_none_or(|norms| norms.len() == rows.rows()));
    let encode = Encode {
        rows: rows_view(rows, work),
        count: rows.rows() as u32,
        inverse_norms: work.view_if(inverse_norms),
        quantizer: quantizer_view(Some(compact), rows.dim(), work),
        codes: work.view(codes).cast(),
    };
    // SAFETY: each row has a warp, and room for its codes.
    unsafe { work.launch(encode, covering_grid(rows.rows() * LANES as usize, 256)) }
}
