//! What the writers of other libraries' files share.

use std::io::Write;

use bytemuck::Pod;

use crate::base::{Error, Metric, Result};
use crate::data::Matrix;

/// Rows are fetched from the device in pieces of about this many bytes.
const PIECE_BYTES: usize = 16 << 20;

/// The rows of an index that is being exported.
#[derive(Clone, Copy)]
pub struct ExportedRows<'a> {
    pub metric: Metric,
    pub dim: usize,
    /// Copies the rows in some slots to the host.
    pub fetch: &'a dyn Fn(&[u32]) -> Result<Matrix>,
}

impl ExportedRows<'_> {
    /// Calls `body` with each piece of the slots, and with that piece's rows as f32.
    pub fn for_each_piece(&self, slots: &[u32], mut body: impl FnMut(&[u32], Vec<f32>) -> Result<()>) -> Result<()> {
        let mut pieces = slots.chunks(PIECE_BYTES / (4 * self.dim));
        pieces.try_for_each(|piece| body(piece, (self.fetch)(piece)?.to_f32_vec()))
    }
}

/// Writes values as they lie in memory.
pub fn put<T: Pod>(out: &mut dyn Write, values: &[T]) -> Result<()> {
    out.write_all(bytemuck::cast_slice(values)).map_err(Error::unnamed_io)
}
