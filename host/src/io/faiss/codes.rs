//! Decoding the rows that Faiss stores as codes.

use bytemuck::{pod_collect_to_vec, pod_read_unaligned};
use half::{bf16, f16};

use super::cursor::{Cursor, FaissCodebooks, require, wrong};
use crate::base::Result;

/// How a row is stored.
pub enum Codec {
    F32,
    F16,
    Bf16,
    /// A byte for each value, which is this much more than the value.
    Bytes {
        offset: f32,
    },
    /// Each value is one of evenly spaced levels. `ranges` has the least values and then the widths: one of each, or one
    /// of each for every dimension.
    Levels {
        bits: usize,
        ranges: Vec<f32>,
    },
    Product(FaissCodebooks),
}

/// Codes are packed low bit first, and none has more than 16 bits.
fn code_at(bytes: &[u8], at: usize, bits: usize) -> usize {
    let word = bytes[at * bits / 8..].iter().take(3).rev().fold(0, |word, byte| word << 8 | usize::from(*byte));
    word >> (at * bits % 8) & ((1 << bits) - 1)
}

impl Codec {
    pub fn read_scalar(input: &mut Cursor, dim: usize) -> Result<Self> {
        let [kind, _range_rule, _range_argument] = input.value::<[u32; 3]>()?;
        let sizes = input.value::<[u64; 2]>()?;
        let ranges: Vec<f32> = pod_collect_to_vec(input.vector(size_of::<f32>())?);
        let has_ranges = [2, 2 * dim].contains(&ranges.len());
        let codec = match kind {
            0 | 2 => Self::Levels { bits: 8, ranges },
            1 | 3 => Self::Levels { bits: 4, ranges },
            4 => Self::F16,
            5 => Self::Bytes { offset: 0.0 },
            6 => Self::Levels { bits: 6, ranges },
            7 => Self::Bf16,
            8 => Self::Bytes { offset: 128.0 },
            _ => return Err(wrong(format!("its scalar quantizer has the type {kind}, which cannot be decoded"))),
        };
        let is_trained = has_ranges || !matches!(codec, Self::Levels { .. });
        require(is_trained && sizes == [dim as u64, codec.row_bytes(dim) as u64], "its scalar quantizer is damaged")?;
        Ok(codec)
    }

    pub fn row_bytes(&self, dim: usize) -> usize {
        match self {
            Self::F32 => 4 * dim,
            Self::F16 | Self::Bf16 => 2 * dim,
            Self::Bytes { .. } => dim,
            Self::Levels { bits, .. } => (dim * bits).div_ceil(8),
            Self::Product(books) => books.code_bytes(),
        }
    }

    /// One value of a row of [`Self::row_bytes`].
    pub fn value(&self, row: &[u8], column: usize, dim: usize) -> f32 {
        match self {
            Self::F32 => pod_read_unaligned(&row[4 * column..][..4]),
            Self::F16 => f16::from_bits(code_at(row, column, 16) as u16).into(),
            Self::Bf16 => bf16::from_bits(code_at(row, column, 16) as u16).into(),
            Self::Bytes { offset } => f32::from(row[column]) - offset,
            Self::Levels { bits, ranges } => {
                let (least, widths) = ranges.split_at(ranges.len() / 2);
                let share = (code_at(row, column, *bits) as f32 + 0.5) / ((1 << bits) - 1) as f32;
                least[column % least.len()] + share * widths[column % least.len()]
            }
            Self::Product(FaissCodebooks { subspaces, bits, values }) => {
                let width = dim / subspaces;
                let subspace = column / width;
                values[((subspace << bits) + code_at(row, subspace, *bits as usize)) * width + column % width]
            }
        }
    }
}
