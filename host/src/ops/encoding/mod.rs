//! How inverted lists represent their rows.
//!
//! An [`Encoding`] says what is stored for a row, in memory and in a file. Each back end matches on it once, to get the
//! code that scores it, so the IVF index itself works the same for all of them.

mod pq;
mod rabitq;
mod rotation;

use std::sync::Arc;

pub use self::pq::{PqShape, ProductQuantizer};
pub use self::rabitq::{RabitqQuantizer, RabitqShape};
pub use self::rotation::Rotation;
use crate::base::{IndexKind, KeptRows, Metric, Result};
use crate::data::{DeviceMatrix, Matrix};
use crate::io::index_file::{Header, Reader, Writer, code_of, from_code};
use crate::ops::Ops;
use crate::store::{Column, ColumnSpec, ListStore, Normalization};

#[derive(Clone)]
pub enum Encoding {
    /// The rows themselves, with a packed copy for the first pass.
    Flat,
    /// Product quantization of each row's difference from its list's centroid.
    Pq(Arc<ProductQuantizer>),
    /// A few bits for each dimension of that difference, once it is rotated.
    Rabitq(Arc<RabitqQuantizer>),
}

/// Where a file says that the rows behind its codes are kept. Rows that were in a file go to the host.
const KEPT_ROWS: &[KeptRows] = &[KeptRows::None, KeptRows::Device, KeptRows::Host];

fn word_of_kept_rows(kept: KeptRows) -> u64 {
    code_of(KEPT_ROWS, if kept == KeptRows::File { KeptRows::Host } else { kept })
}

fn read_kept_rows(word: usize) -> Result<KeptRows> {
    from_code(KEPT_ROWS, word, "place for rows")
}

impl Encoding {
    pub fn kind(&self) -> IndexKind {
        match self {
            Self::Flat => IndexKind::IvfFlat,
            Self::Pq(_) => IndexKind::IvfPq,
            Self::Rabitq(_) => IndexKind::IvfRabitq,
        }
    }

    /// Whether a search of it gives true distances, which need no re-ranking.
    pub fn is_exact(&self) -> bool {
        matches!(self, Self::Flat)
    }

    /// The columns that a search reads, if a packed row takes this many bytes.
    pub fn searched_columns(&self, packed_bytes: usize, metric: Metric) -> Vec<ColumnSpec> {
        let values = match self {
            Self::Flat => Column::Tiles.of(packed_bytes),
            Self::Pq(quantizer) => Column::Codes.of(quantizer.shape.code_bytes()),
            // These codes hold all that their estimates need.
            Self::Rabitq(quantizer) => return vec![Column::Codes.of(quantizer.shape.code_bytes())],
        };
        let norms = (metric == Metric::Cosine).then(|| Column::InverseNorms.of(size_of::<f32>()));
        [values].into_iter().chain(norms).chain(ListStore::bound_columns()).collect()
    }

    /// How many estimates for each result are re-ranked by default. Coarser codes need more for the same recall.
    pub fn usual_refine_ratio(&self) -> f64 {
        match self {
            Self::Rabitq(quantizer) if quantizer.shape.bits == 1 => 24.0,
            Self::Rabitq(quantizer) if quantizer.shape.bits == 2 => 8.0,
            _ => 4.0,
        }
    }

    /// The number of codewords in each codebook that was trained, or 0 if there are no codebooks.
    pub fn codewords(&self) -> usize {
        match self {
            Self::Flat | Self::Rabitq(_) => 0,
            Self::Pq(quantizer) => 1 << quantizer.shape.bits,
        }
    }

    pub fn device_bytes(&self) -> usize {
        match self {
            Self::Flat => 0,
            Self::Pq(quantizer) => quantizer.bytes(),
            Self::Rabitq(quantizer) => quantizer.bytes(),
        }
    }

    /// A normalization for the rows as they are scored, from what is known before any row is added.
    pub fn normalization(&self, ops: &dyn Ops, centroids: &DeviceMatrix, metric: Metric) -> Result<Normalization> {
        match self {
            Self::Flat => ops.fit_normalization(centroids.device(), centroids.view(), metric),
            Self::Pq(quantizer) => quantizer.normalization(ops, metric),
            Self::Rabitq(quantizer) => Ok(Normalization::unit(centroids.device(), quantizer.rotation.dim, metric)),
        }
    }

    /// The f32 rows that some of a list's rows, or their codes, stand for.
    pub fn decode(&self, list: usize, payload: &Matrix, dim: usize) -> Result<Vec<f32>> {
        match self {
            Self::Flat => Ok(payload.to_f32_vec()),
            Self::Pq(quantizer) => quantizer.decode(list, payload.bytes(), dim),
            Self::Rabitq(quantizer) => quantizer.decode(list, payload.bytes(), dim),
        }
    }

    /// Refuses codes from a file that no rows could have given.
    pub fn check_codes(&self, codes: &[u8]) -> Result<()> {
        match self {
            Self::Flat | Self::Pq(_) => Ok(()),
            Self::Rabitq(quantizer) => quantizer.check_codes(codes),
        }
    }

    /// Writes the encoding's sections of an index file.
    pub fn write(&self, kept: KeptRows, out: &mut Writer) -> Result<()> {
        match self {
            Self::Flat => Ok(()),
            Self::Pq(quantizer) => quantizer.write(kept, out),
            Self::Rabitq(quantizer) => quantizer.write(kept, out),
        }
    }

    /// Reads what [`Self::write`] wrote for an index of this kind, with the place where its original rows are kept.
    pub fn read(
        ops: &dyn Ops,
        header: &Header,
        centroids: &DeviceMatrix,
        input: &mut Reader,
    ) -> Result<(Self, KeptRows)> {
        match header.kind {
            IndexKind::IvfPq => {
                let (quantizer, kept) = ProductQuantizer::read(ops, centroids, input)?;
                Ok((Self::Pq(Arc::new(quantizer)), kept))
            }
            IndexKind::IvfRabitq => {
                let (quantizer, kept) = RabitqQuantizer::read(ops, centroids, header.metric, input)?;
                Ok((Self::Rabitq(Arc::new(quantizer)), kept))
            }
            _ => Ok((Self::Flat, KeptRows::Device)),
        }
    }
}
