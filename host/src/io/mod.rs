//! Reading vectors and ids from files, and writing results. A file's name tells its format, in either case.
//!
//! | Format | Names | Feature |
//! |---|---|---|
//! | NumPy | `.npy` | |
//! | big-ann-benchmarks | `.fbin`, `.f16bin`, `.hbin`, `.fp16.fbin`, `.u8bin`, `.i8bin`; for ids `.ibin`, `.u64bin` | |
//! | TEXMEX | `.fvecs`, `.bvecs`, `.ivecs` | |
//! | NumPy's archive | `.npz` | `npz` |
//! | safetensors | `.safetensors` | `safetensors` |
//! | Faiss's indexes, for their rows | `.faiss`, `.faissindex`, `.index` | |
//! | Parquet and Arrow | `.parquet`, `.pq`, `.arrow`, `.arrows`, `.feather`, `.ipc` | `parquet` |
//! | HDF5, as ann-benchmarks writes it | `.hdf5`, `.h5` | `hdf5` |
//! | Tables as text, which may be compressed as `.gz` | `.csv`, `.tsv`, `.txt` | `csv` |
//! | Word vectors of GloVe, word2vec and fastText, likewise | `.txt`, `.vec` | `csv` |
//! | JSON and JSON Lines, likewise | `.json`, `.jsonl`, `.ndjson` | `json` |
//!
//! The `formats` feature brings all of them. Files are mapped into memory, so one must not change while a [`Matrix`]
//! read from it is in use. If another program shortens it meanwhile, the system ends this process with `SIGBUS`.
//!
//! ```
//! use nearwarp::{Matrix, io};
//!
//! # let folder = tempfile::tempdir()?;
//! let path = folder.path().join("base.npy");
//! io::write_vectors(&path, &Matrix::new(vec![1.0f32, 2.0, 3.0, 4.0], 2)?)?;
//! assert_eq!(io::read_vectors(&path)?.row_f32(1), Some(vec![3.0, 4.0]));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![cfg_attr(not(feature = "formats"), allow(dead_code, unused_variables, reason = "other formats' readers use them"))]

mod array;
#[cfg(feature = "parquet")]
mod arrow;
#[cfg(feature = "parquet")]
mod arrow_frames;
#[cfg(feature = "parquet")]
mod arrow_names;
mod container;
mod dimensions;
pub(crate) mod export;
pub(crate) mod faiss;
mod flaw;
mod format;
#[cfg(feature = "hdf5")]
mod hdf5;
mod headers;
pub(crate) mod hnswlib;
pub(crate) mod index_file;
#[cfg(feature = "json")]
mod json;
#[cfg(feature = "npz")]
mod npz;
#[cfg(feature = "npz")]
mod npz_writer;
mod options;
#[cfg(feature = "parquet")]
mod parquet_table;
mod read;
mod replace;
mod row_tags;
mod shards;
mod streamed;
mod table;
#[cfg(feature = "safetensors")]
mod tensors;
#[cfg(feature = "csv")]
mod text;
mod write;
#[cfg(feature = "unstable")]
mod write_duplicates;

use std::path::Path;

use crate::base::{Error, Result};
use crate::data::Matrix;

pub(crate) use self::format::map;
pub use self::options::ReadOptions;
pub use self::read::{IdTable, Vectors, read_big_ann};
pub use self::shards::shard_files;
pub use self::write::{ResultFormat, write_clusters, write_neighbors, write_ranges, write_vectors};
// These serve the command and the Python package.
#[cfg(not(feature = "unstable"))]
pub(crate) use self::{replace::replace_file, streamed::Shards};
#[cfg(feature = "unstable")]
pub use self::{
    replace::{check_writable, replace_file},
    streamed::Shards,
    table::RowNames,
    write::{Destination, check_vectors_name, write_named_clusters, write_named_neighbors, write_named_ranges},
    write_duplicates::{duplicates_format, write_groups, write_pairs},
};

/// Reads a file of vectors, or a folder of such files in name order. [`ReadOptions`] has the settings.
///
/// f64 values, and integers wider than a byte, are rounded to f32. It is an error if that loses most of them.
pub fn read_vectors(path: impl AsRef<Path>) -> Result<Matrix> {
    ReadOptions::new().read_vectors(path).map(|vectors| vectors.rows)
}

/// Reads rows of integer ids, such as a ground truth. The distances that may follow them in an `.ibin` are ignored.
pub fn read_ids(path: impl AsRef<Path>) -> Result<IdTable> {
    ReadOptions::new().read_ids(path)
}

fn io_error(path: &Path) -> impl Fn(std::io::Error) -> Error {
    |cause| Error::Io { path: path.into(), cause }
}
