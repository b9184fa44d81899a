//! How inverted lists represent their rows.
//!
//! An [`Encoding`] says what is stored for a row, in memory and in a file. Each back end matches on it once, to get the
//! code that scores it, so the IVF index itself works the same for all of them.

mod pq;
mod rotation;

use std::sync::Arc;

pub use self::pq::{PqShape, ProductQuantizer};
pub use self::rotation::Rotation;
use crate::base::{IndexKind, KeptRows, Metric, Result};
use crate::data::{DeviceMatrix, Matrix};
use crate::io::index_file::{Reader, Writer};
use crate::ops::Ops;
use crate::store::{Column, ColumnSpec, Normalization, packed_row_bytes};

#[derive(Clone)]
pub enum Encoding {
    /// The rows themselves, with a packed copy for the first pass.
    Flat,
    /// Product quantization of each row's difference from its list's centroid.
    Pq(Arc<ProductQuantizer>),
}

impl Encoding {
    pub fn kind(&self) -> IndexKind {
        match self {
            Self::Flat => IndexKind::IvfFlat,
            Self::Pq(_) => IndexKind::IvfPq,
        }
    }

    /// Whether a search of it gives true distances, which need no re-ranking.
    pub fn is_exact(&self) -> bool {
        matches!(self, Self::Flat)
    }

    /// The column that a search reads, for rows of this dimension.
    pub fn searched_column(&self, dim: usize) -> ColumnSpec {
        match self {
            Self::Flat => Column::Tiles.of(packed_row_bytes(dim)),
            Self::Pq(quantizer) => Column::Codes.of(quantizer.shape.code_bytes()),
        }
    }

    /// The number of codewords in each codebook that was trained, or 0 if there are no codebooks.
    pub fn codewords(&self) -> usize {
        match self {
            Self::Flat => 0,
            Self::Pq(quantizer) => 1 << quantizer.shape.bits,
        }
    }

    pub fn device_bytes(&self) -> usize {
        match self {
            Self::Flat => 0,
            Self::Pq(quantizer) => quantizer.bytes(),
        }
    }

    /// A normalization for the rows as they are scored, from what is known before any row is added.
    pub fn normalization(&self, ops: &dyn Ops, centroids: &DeviceMatrix, metric: Metric) -> Result<Normalization> {
        match self {
            Self::Flat => ops.fit_normalization(centroids.device(), centroids.view(), metric),
            Self::Pq(quantizer) => quantizer.normalization(ops, metric),
        }
    }

    /// The f32 rows that some of a list's rows, or their codes, stand for.
    pub fn decode(&self, list: usize, payload: &Matrix, dim: usize) -> Result<Vec<f32>> {
        match self {
            Self::Flat => Ok(payload.to_f32_vec()),
            Self::Pq(quantizer) => quantizer.decode(list, payload.bytes(), dim),
        }
    }

    /// Writes the encoding's sections of an index file.
    pub fn write(&self, kept: KeptRows, out: &mut Writer) -> Result<()> {
        match self {
            Self::Flat => Ok(()),
            Self::Pq(quantizer) => quantizer.write(if kept == KeptRows::File { KeptRows::Host } else { kept }, out),
        }
    }

    /// Reads what [`Self::write`] wrote for an index of this kind, with the place where its original rows are kept.
    pub fn read(
        ops: &dyn Ops,
        kind: IndexKind,
        centroids: &DeviceMatrix,
        input: &mut Reader,
    ) -> Result<(Self, KeptRows)> {
        if kind == IndexKind::IvfFlat {
            return Ok((Self::Flat, KeptRows::Device));
        }
        let (quantizer, kept) = ProductQuantizer::read(ops, centroids, input)?;
        Ok((Self::Pq(Arc::new(quantizer)), kept))
    }
}
