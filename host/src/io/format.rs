//! Telling a file's format by its name, and opening it.

use std::fs::File;
use std::path::Path;

use bytes::Bytes;
use memmap2::Mmap;

use super::array::Kind::{Float, Signed, Unsigned};
use super::array::{Array, Number};
use super::container::Container;
use super::faiss::{FaissRows, take_rows};
use super::flaw::{Flaw, Outcome};
use super::{headers, io_error};
use crate::base::Result;

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Npy,
    BigAnn(Number),
    /// big-ann ids, which distances may follow.
    Truth(Number),
    Texmex(Number),
    Npz,
    Safetensors,
    Parquet,
    Arrow,
    Hdf5,
    Faiss,
    /// A table as text.
    Text,
    /// The same, or a word and its vector on each line.
    TextOrWords,
    Json,
}

const GZIP_SUFFIX: &str = ".gz";

const SUFFIXES: [(&str, Format); 32] = [
    (".npy", Format::Npy),
    (".npz", Format::Npz),
    (".safetensors", Format::Safetensors),
    (".parquet", Format::Parquet),
    (".pq", Format::Parquet),
    (".arrow", Format::Arrow),
    (".arrows", Format::Arrow),
    (".feather", Format::Arrow),
    (".ipc", Format::Arrow),
    (".hdf5", Format::Hdf5),
    (".h5", Format::Hdf5),
    (".csv", Format::Text),
    (".tsv", Format::Text),
    (".txt", Format::TextOrWords),
    (".vec", Format::TextOrWords),
    (".json", Format::Json),
    (".jsonl", Format::Json),
    (".ndjson", Format::Json),
    (".faiss", Format::Faiss),
    (".faissindex", Format::Faiss),
    (".index", Format::Faiss),
    ("fp16.fbin", Format::BigAnn((Float, 2))),
    (".fbin", Format::BigAnn((Float, 4))),
    (".f16bin", Format::BigAnn((Float, 2))),
    (".hbin", Format::BigAnn((Float, 2))),
    (".u8bin", Format::BigAnn((Unsigned, 1))),
    (".i8bin", Format::BigAnn((Signed, 1))),
    (".ibin", Format::Truth((Signed, 4))),
    (".u64bin", Format::Truth((Unsigned, 8))),
    (".fvecs", Format::Texmex((Float, 4))),
    (".bvecs", Format::Texmex((Unsigned, 1))),
    (".ivecs", Format::Texmex((Signed, 4))),
];

/// A file whose header has been read.
pub enum Opened {
    One(Array),
    Several(Box<dyn Container>),
    Faiss(FaissRows),
    #[cfg(feature = "csv")]
    Text(super::text::Text),
}

/// The file's name in lower case.
pub fn folded_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().to_lowercase()
}

pub fn is_gzipped(path: &Path) -> bool {
    folded_name(path).ends_with(GZIP_SUFFIX)
}

impl Format {
    pub fn of(path: &Path) -> Outcome<Self> {
        let name = folded_name(path);
        let name = name.strip_suffix(GZIP_SUFFIX).unwrap_or(&name);
        match SUFFIXES.iter().find(|(suffix, _)| name.ends_with(suffix)).map(|(_, format)| *format) {
            Some(format @ (Self::Text | Self::TextOrWords | Self::Json)) => Ok(format),
            Some(_) if is_gzipped(path) => Err("only text is read from a .gz file; decompress it first".into()),
            Some(format) => Ok(format),
            None => Err(format!("its name must end in one of {}", SUFFIXES.map(|(suffix, _)| suffix).join(" ")).into()),
        }
    }

    /// `path` names the file in warnings.
    pub fn open(self, file: Bytes, path: &Path) -> Outcome<Opened> {
        let one = |table| Opened::One(Array { bytes: file.clone(), table });
        Ok(match self {
            #[cfg(feature = "csv")]
            Self::Text | Self::TextOrWords => Opened::Text(super::text::Text::decode(&file, path)?),
            _ if file.is_empty() => return Err("the file is empty".into()),
            #[cfg(feature = "json")]
            Self::Json => super::json::open(super::text::Text::decode(&file, path)?.content)?,
            Self::Faiss => Opened::Faiss(take_rows(&file).map_err(Flaw::of_unnamed)?),
            Self::Npy => one(headers::npy(&file, file.len())?),
            Self::BigAnn(number) => one(headers::big_ann(&file, number, &[number.1])?),
            Self::Truth(number) => one(headers::big_ann(&file, number, &[number.1, number.1 + size_of::<f32>()])?),
            Self::Texmex(number) => one(headers::texmex(&file, number)?),
            #[cfg(feature = "npz")]
            Self::Npz => Opened::Several(Box::new(super::npz::Npz::open(file)?)),
            #[cfg(feature = "safetensors")]
            Self::Safetensors => Opened::Several(Box::new(super::tensors::Tensors::open(file)?)),
            #[cfg(feature = "parquet")]
            Self::Parquet | Self::Arrow => Opened::Several(Box::new(super::arrow::Columns::open(file, self, path)?)),
            #[cfg(feature = "hdf5")]
            Self::Hdf5 => Opened::Several(Box::new(super::hdf5::Hdf5::open(&file, path)?)),
            #[allow(unreachable_patterns, reason = "it is reached with fewer features")]
            _ => return Err(self.missing_feature().into()),
        })
    }

    pub fn missing_feature(self) -> String {
        let feature = match self {
            Self::Npz => "npz",
            Self::Safetensors => "safetensors",
            Self::Parquet | Self::Arrow => "parquet",
            Self::Hdf5 => "hdf5",
            Self::Json => "json",
            _ => "csv",
        };
        format!("its format needs nearwarp's `{feature}` feature")
    }
}

/// A file's bytes. What cannot be mapped, such as a pipe, is read.
pub fn map(path: &Path) -> Result<Bytes> {
    let file = File::open(path).map_err(io_error(path))?;
    if !file.metadata().map_err(io_error(path))?.is_file() {
        let mut bytes = Vec::new();
        return std::io::Read::read_to_end(&mut &file, &mut bytes).map(|_| bytes.into()).map_err(io_error(path));
    }
    // SAFETY: the module's documentation asks that the file not change while it is in use.
    unsafe { Mmap::map(&file) }.map(Bytes::from_owner).map_err(io_error(path))
}
