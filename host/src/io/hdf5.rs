//! HDF5, whose datasets are named by their paths.

use std::io::Cursor;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use hdf5_pure::{Dataset, Datatype, DatatypeByteOrder, File, Layout, ReadSeekSource};

use super::array::Kind::{Brain, Float, Signed, Unsigned};
use super::array::{Array, Number, Table};
use super::container::{Container, Entry};
use super::flaw::Outcome;
use super::headers::MAX_INFLATION;

/// Links may lead in a circle, so only this many groups are looked into.
const MAX_GROUPS: usize = 256;

pub struct Hdf5 {
    bytes: Bytes,
    file: File,
    path: PathBuf,
}

impl Hdf5 {
    pub fn open(bytes: Bytes, path: &Path) -> Outcome<Self> {
        let file = File::from_source(ReadSeekSource::new(Cursor::new(bytes.clone()))?);
        let file = file.map_err(|error| format!("it is truncated, or no HDF5 file: {error}"))?;
        if file.dataset("size_train").is_ok() {
            return Err("it holds sparse vectors, and dense ones are needed".into());
        }
        Ok(Self { bytes, file, path: path.into() })
    }

    /// Checks a chunked dataset's sizes, which its reader would allocate. Returns whether every chunk was written.
    fn check_chunks(&self, dataset: &Dataset, chunk_shape: &[u64], value_bytes: usize) -> Outcome<bool> {
        let shape = dataset.shape()?;
        if chunk_shape.len() != shape.len() || chunk_shape.contains(&0) {
            return Err("it is damaged: its chunks do not suit its shape".into());
        }
        let chunk_bytes = chunk_shape.iter().fold(value_bytes as u64, |bytes, len| bytes.saturating_mul(*len));
        let chunks = dataset.chunks()?;
        for chunk in &chunks {
            let is_inside = chunk.address.saturating_add(chunk.storage_size) <= self.bytes.len() as u64;
            let has_size = match dataset.filters().is_empty() {
                true => chunk.storage_size == chunk_bytes,
                false => chunk_bytes <= self.bytes.len() as u64 * MAX_INFLATION,
            };
            if !is_inside || !has_size {
                return Err(format!("it claims chunks of {chunk_bytes} bytes, which the file does not hold").into());
            }
        }
        let across = shape.iter().zip(chunk_shape).map(|(len, chunk_len)| len.div_ceil(*chunk_len));
        Ok(chunks.len() as u64 >= across.fold(1, u64::saturating_mul))
    }
}

/// And whether it is big-endian.
fn number_of(dataset: &Dataset) -> Outcome<(Number, bool)> {
    let (kind, size, order) = match dataset.datatype()? {
        Datatype::FixedPoint { size: size @ (1 | 2 | 4 | 8), byte_order, layout } => {
            (if layout.signed { Signed } else { Unsigned }, size, byte_order)
        }
        Datatype::FloatingPoint { size: 2, byte_order, layout } if layout.exponent_size == 8 => (Brain, 2, byte_order),
        Datatype::FloatingPoint { size: size @ (2 | 4 | 8), byte_order, .. } => (Float, size, byte_order),
        _ => return Err(format!("its type is {}, and a plain float or integer is needed", dataset.dtype()?).into()),
    };
    Ok(((kind, size as usize), order == DatatypeByteOrder::BigEndian))
}

impl Container for Hdf5 {
    fn entries(&self) -> Outcome<Vec<Entry>> {
        let mut entries = Vec::new();
        let mut groups = vec![(String::new(), self.file.root())];
        for _ in 0..MAX_GROUPS {
            let Some((path, group)) = groups.pop() else { break };
            for name in group.datasets()? {
                let dataset = group.dataset(&name)?;
                let is_integer = matches!(number_of(&dataset), Ok(((Signed | Unsigned, _), _)));
                let rank = dataset.shape()?.len();
                entries.push(Entry { name: format!("{path}{name}"), rank, is_integer, is_text: false });
            }
            for name in group.groups()? {
                groups.push((format!("{path}{name}/"), group.group(&name)?));
            }
        }
        Ok(entries)
    }

    fn load(&self, name: &str) -> Outcome<Array> {
        let dataset = self.file.dataset(name)?;
        let (number, big_endian) = number_of(&dataset)?;
        let table = Table { big_endian, ..Table::of_shape(number, &dataset.shape()?, 0)? };
        let layout = dataset.layout()?;
        let claimed = table.length(number.1);
        let inflation = if dataset.filters().is_empty() { 1 } else { MAX_INFLATION };
        if claimed > self.bytes.len() as u128 * u128::from(inflation) {
            return Err(format!("it claims {claimed} bytes, which the file cannot hold").into());
        }
        let is_written = match &layout {
            Layout::Chunked { chunk_shape, .. } => self.check_chunks(&dataset, chunk_shape, number.1)?,
            Layout::Contiguous { address: None, .. } => claimed == 0,
            Layout::Contiguous { size, .. } | Layout::Compact { size } if u128::from(*size) != claimed => {
                return Err(format!("it is damaged: its shape needs {claimed} bytes, and it has {size}").into());
            }
            _ => true,
        };
        if !is_written {
            tracing::warn!("{}: parts of `{name}` were never written, and read as its fill value", self.path.display());
        }
        let bytes = match layout {
            Layout::Contiguous { address: Some(start), .. } if self.bytes.starts_with(b"\x89HDF") => {
                let rest = self.bytes.slice(self.bytes.len().min(start as usize)..);
                rest.slice(..rest.len().min(claimed as usize))
            }
            _ => dataset.read_raw()?.into(),
        };
        Array::checked(bytes, table)
    }

    /// ann-benchmarks writes this attribute.
    fn distance(&self) -> Option<String> {
        self.file.root().attrs().ok()?.get("distance")?.as_str().map(String::from)
    }
}
