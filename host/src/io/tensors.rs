//! safetensors.

use bytes::Bytes;
use safetensors::tensor::Metadata;
use safetensors::{Dtype, SafeTensors};

use super::array::Kind::{Brain, Float, Signed, Unsigned};
use super::array::{Array, Number, Table};
use super::container::{Container, Entry};
use super::flaw::Outcome;

pub struct Tensors {
    /// What follows the header.
    data: Bytes,
    metadata: Metadata,
}

impl Tensors {
    pub fn open(file: Bytes) -> Outcome<Self> {
        let header = SafeTensors::read_metadata(&file);
        let (len, metadata) = header.map_err(|error| format!("it is truncated, or no safetensors file: {error}"))?;
        Ok(Self { data: file.slice(size_of::<u64>() + len..), metadata })
    }
}

fn number_of(dtype: Dtype) -> Option<Number> {
    let kind = match dtype {
        Dtype::F16 | Dtype::F32 | Dtype::F64 => Float,
        Dtype::BF16 => Brain,
        Dtype::I8 | Dtype::I16 | Dtype::I32 | Dtype::I64 => Signed,
        Dtype::U8 | Dtype::U16 | Dtype::U32 | Dtype::U64 => Unsigned,
        _ => return None,
    };
    Some((kind, dtype.bitsize() / 8))
}

impl Container for Tensors {
    fn entries(&self) -> Outcome<Vec<Entry>> {
        let mut entries = Vec::from_iter(self.metadata.tensors().into_iter().map(|(name, info)| Entry {
            name,
            rank: info.shape.len(),
            is_integer: matches!(number_of(info.dtype), Some((Signed | Unsigned, _))),
            ..Entry::default()
        }));
        entries.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(entries)
    }

    fn load(&self, name: &str) -> Outcome<Array> {
        let info = self.metadata.info(name).ok_or("it is missing")?;
        let number = number_of(info.dtype).ok_or_else(|| format!("its type, {}, cannot be read", info.dtype))?;
        let table = Table::of_shape(number, &Vec::from_iter(info.shape.iter().map(|len| *len as u64)), 0)?;
        Array::checked(self.data.slice(info.data_offsets.0..info.data_offsets.1), table)
    }
}
