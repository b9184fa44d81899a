//! Reading vectors and ids from files. A file's name tells its format.
//!
//! | Name | Vectors | Ids |
//! |---|---|---|
//! | NumPy | `.npy` | `.npy` |
//! | big-ann-benchmarks | `.fbin`, `.f16bin`, `.hbin`, `.fp16.fbin`, `.u8bin`, `.i8bin` | `.ibin`, `.u64bin` |
//! | TEXMEX | `.fvecs`, `.bvecs`, `.ivecs` | `.ivecs` |
//!
//! Files are mapped into memory, so one must not change while a [`Matrix`] read from it is in use.

mod array;
mod headers;
mod replace;

use std::fs;
use std::path::{Path, PathBuf};

use self::array::{Array, Kind};
pub use self::replace::replace_file;
use crate::matrix::Layout;
use crate::{ElementType, Error, Matrix, Result};

/// Reads a file of vectors, or a folder of such files in name order.
///
/// f64 values, and integers wider than a byte, are rounded to f32.
pub fn read_vectors(path: impl AsRef<Path>) -> Result<Matrix> {
    let path = path.as_ref();
    if path.is_dir() {
        read_shards(path)
    } else {
        Array::open(path, headers::read)?.into_matrix().map_err(|problem| bad_file(path, problem))
    }
}

/// Reads a file of f64 vectors with no rounding, for [`crate::Segments::from_f64`]: its values and its dimension. Any other
/// file or folder gives `None`.
pub fn read_f64(path: impl AsRef<Path>) -> Result<Option<(Vec<f64>, usize)>> {
    let path = path.as_ref();
    if path.is_dir() {
        Ok(None)
    } else {
        Array::open(path, headers::read)?.to_f64().map_err(|problem| bad_file(path, problem))
    }
}

/// Reads a big-ann-benchmarks file whose elements have this type, whatever its name.
pub fn read_big_ann(path: impl AsRef<Path>, element: ElementType) -> Result<Matrix> {
    let path = path.as_ref();
    let array =
        Array::open(path, |_, bytes| headers::big_ann(bytes, (Kind::Unsigned, element.size()), &[element.size()]))?;
    array.into_matrix_of(element).map_err(|problem| bad_file(path, problem))
}

/// Ids in rows of equal length, such as the true neighbours of each query.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct IdTable {
    /// Row after row. A file's -1 is [`crate::MISSING`].
    pub ids: Vec<u64>,
    /// The length of a row.
    pub columns: usize,
}

/// Reads a file of integer ids. The distances that may follow them in an `.ibin` are ignored.
pub fn read_ids(path: impl AsRef<Path>) -> Result<IdTable> {
    let path = path.as_ref();
    Array::open(path, headers::read)?.to_ids().map_err(|problem| bad_file(path, problem))
}

fn bad_file(path: &Path, problem: impl Into<String>) -> Error {
    Error::BadFile { path: path.into(), problem: problem.into() }
}

fn io_error(path: &Path) -> impl Fn(std::io::Error) -> Error {
    |cause| Error::Io { path: path.into(), cause }
}

/// The files that [`read_vectors`] reads for this path: a folder's shards in name order, or else the path itself.
pub fn shard_files(path: impl AsRef<Path>) -> Result<Vec<PathBuf>> {
    let folder = path.as_ref();
    if !folder.is_dir() {
        return Ok(vec![folder.into()]);
    }
    let entries = fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> = entries.map_err(io_error(folder))?;
    // Notes, checksums and the hidden files that other programs leave are not shards.
    paths.retain(|path| headers::is_shard(path));
    paths.sort();
    if paths.is_empty() { Err(bad_file(folder, "the folder holds no files of vectors")) } else { Ok(paths) }
}

fn read_shards(folder: &Path) -> Result<Matrix> {
    let paths = shard_files(folder)?;
    let shards: Vec<Matrix> = paths.iter().map(read_vectors).collect::<Result<_>>()?;
    let first = &shards[0];
    let kind = |shard: &Matrix| format!("{} x {}", shard.dim(), shard.element_type());
    if let Some((path, odd)) = paths.iter().zip(&shards).find(|(_, shard)| kind(shard) != kind(first)) {
        return Err(bad_file(path, format!("its rows are {}, and the first shard's are {}", kind(odd), kind(first))));
    }
    let layout = Layout::dense(shards.iter().map(Matrix::rows).sum(), first.dim(), first.element_type());
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(layout.span()).map_err(|_| bad_file(folder, "the shards do not fit in host memory"))?;
    for shard in &shards {
        (0..shard.rows()).for_each(|row| bytes.extend_from_slice(shard.row_bytes(row)));
    }
    Ok(Matrix::from_bytes(bytes, layout))
}
