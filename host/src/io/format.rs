//! Telling a file's format by its name, and opening it.

use std::fs::File;
use std::path::Path;

use bytes::Bytes;
use memmap2::Mmap;

use super::array::Kind::{Float, Signed, Unsigned};
use super::array::{Array, Number};
use super::container::Container;
use super::flaw::Outcome;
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
    Text,
}

const SUFFIXES: [(&str, Format); 24] = [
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
    #[cfg(feature = "csv")]
    Text(super::text::Text),
}

impl Format {
    pub fn of(path: &Path) -> Outcome<Self> {
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        let found = SUFFIXES.iter().find(|(suffix, _)| name.ends_with(suffix)).map(|(_, format)| *format);
        found.ok_or_else(|| {
            format!("its name must end in one of {}", SUFFIXES.map(|(suffix, _)| suffix).join(" ")).into()
        })
    }

    /// `path` names the file in warnings.
    pub fn open(self, file: Bytes, path: &Path) -> Outcome<Opened> {
        let one = |table| Opened::One(Array { bytes: file.clone(), table });
        Ok(match self {
            #[cfg(feature = "csv")]
            Self::Text => Opened::Text(super::text::Text::decode(&file, path)?),
            _ if file.is_empty() => return Err("the file is empty".into()),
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
            Self::Hdf5 => Opened::Several(Box::new(super::hdf5::Hdf5::open(file, path)?)),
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
