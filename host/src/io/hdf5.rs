//! HDF5, whose datasets are named by their paths.

use std::io::Cursor;

use bytes::Bytes;
use hdf5_pure::{Dataset, Datatype, DatatypeByteOrder, File, Layout, ReadSeekSource};

use super::array::Kind::{Brain, Float, Signed, Unsigned};
use super::array::{Array, Number, Table};
use super::container::{Container, Entry};
use super::flaw::Outcome;
use super::headers::MOST_INFLATION;

/// Links may lead in a circle, so only this many groups are looked into.
const MOST_GROUPS: usize = 256;

pub struct Hdf5 {
    bytes: Bytes,
    file: File,
}

impl Hdf5 {
    pub fn open(bytes: Bytes) -> Outcome<Self> {
        let file = File::from_source(ReadSeekSource::new(Cursor::new(bytes.clone()))?);
        let file = file.map_err(|error| format!("it is truncated, or no HDF5 file: {error}"))?;
        if file.dataset("size_train").is_ok() {
            return Err("it holds sparse vectors, and dense ones are needed".into());
        }
        Ok(Self { bytes, file })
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
        let (mut entries, mut groups) = (Vec::new(), vec![(String::new(), self.file.root())]);
        for _ in 0..MOST_GROUPS {
            let Some((path, group)) = groups.pop() else { break };
            for name in group.datasets()? {
                let dataset = group.dataset(&name)?;
                let is_integer = matches!(number_of(&dataset), Ok(((Signed | Unsigned, _), _)));
                entries.push(Entry { name: format!("{path}{name}"), rank: dataset.shape()?.len(), is_integer });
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
        let (layout, claimed) = (dataset.layout()?, table.length(number.1));
        let inflation = if dataset.filters().is_empty() { 1 } else { MOST_INFLATION };
        if claimed > self.bytes.len() as u128 * u128::from(inflation) {
            return Err(format!("it claims {claimed} bytes, which the file cannot hold").into());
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
}
