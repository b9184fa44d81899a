//! Other libraries' index files.

mod faiss_reader;
mod faiss_writer;
mod hierarchy;
mod hnswlib;

use std::io::Write;
use std::path::Path;

use bytemuck::Pod;

pub(crate) use self::faiss_writer::FaissWriter;
pub(crate) use self::hnswlib::write_hnswlib;
use crate::index::Engine;
use crate::{Device, Error, Index, Matrix, Result};

/// Rows are fetched from the device in pieces of about this size.
const PIECE_BYTES: usize = 16 << 20;

/// A file that another library opens. Its text forms are `hnswlib` and `faiss`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ExportFormat {
    /// For a [`crate::CagraIndex`]. Load it with the same dimension and the space `l2`, `ip` or `cosine`.
    Hnswlib,
    /// For the other indexes, under `l2` or `ip`. IVF-PQ must have a codebook for each subspace, and no rotation.
    Faiss,
}

impl ExportFormat {
    pub(crate) fn refuse(self, what: &str) -> Error {
        let library = if self == Self::Faiss { "Faiss" } else { "hnswlib" };
        Error::invalid("format", format!("{library} cannot represent {what}"))
    }
}

/// Reads a flat, IVF-Flat or IVF-PQ index from a file that Faiss wrote, with its ids, lists and codes as they are.
///
/// ```
/// use nearwarp::{Device, ExportFormat, FlatIndex, FlatParams, Matrix, Metric};
///
/// # let folder = tempfile::tempdir()?;
/// let (device, path) = (Device::auto()?, folder.path().join("base.faiss"));
/// let base = Matrix::new(vec![1.0f32, 2.0], 1)?;
/// FlatIndex::build(&device, &base, Some(&[7, 9]), &FlatParams::new(Metric::L2))?.export(&path, ExportFormat::Faiss)?;
/// assert_eq!(nearwarp::import(&device, &path)?.get(&[9])?.to_f32_vec(), [2.0]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn import(device: &Device, path: impl AsRef<Path>) -> Result<Index> {
    faiss_reader::read(device, &crate::io::map(path.as_ref())?).map_err(|error| match error {
        Error::InvalidArgument { .. } | Error::BadValue { .. } | Error::LimitExceeded { .. } => {
            Error::BadFile { path: path.as_ref().into(), problem: error.to_string() }
        }
        other => other.in_file(path.as_ref()),
    })
}

/// What an IVF index has learnt, in plain values.
pub(crate) struct Trained {
    pub centroids: Matrix,
    pub codebooks: Option<Codebooks>,
    pub keeps_rows: bool,
}

pub(crate) struct Codebooks {
    pub subspaces: usize,
    pub bits: u32,
    /// By subspace, code and dimension.
    pub values: Vec<f32>,
}

/// Rows that were filed in lists elsewhere. Rows or codes that the index does not keep are empty.
#[derive(Default)]
pub(crate) struct Filed {
    pub lists: Vec<u32>,
    pub ids: Vec<u64>,
    pub rows: Vec<u8>,
    pub codes: Vec<u8>,
}

fn put<T: Pod>(out: &mut dyn Write, values: &[T]) -> Result<()> {
    out.write_all(bytemuck::cast_slice(values)).map_err(Error::unnamed_io)
}

/// A row of zeros stays as it is.
fn to_unit_length(row: &mut [f32]) {
    let length = row.iter().map(|value| f64::from(*value).powi(2)).sum::<f64>().sqrt().max(f64::MIN_POSITIVE);
    row.iter_mut().for_each(|value| *value = (f64::from(*value) / length) as f32);
}

/// Calls `body` with each piece of the slots, and its rows as f32.
fn for_each_piece(
    index: &dyn Engine,
    slots: &[u32],
    mut body: impl FnMut(&[u32], Vec<f32>) -> Result<()>,
) -> Result<()> {
    let mut pieces = slots.chunks(PIECE_BYTES / (4 * index.dim()));
    pieces.try_for_each(|piece| body(piece, index.rows_in(piece)?.to_f32_vec()))
}
