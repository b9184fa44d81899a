//! A table of numbers in a file, and its conversion to vectors or ids.

use bytemuck::Pod;
use bytes::Bytes;
use half::{bf16, f16};

use super::IdTable;
use super::flaw::Outcome;
use crate::base::{ElementType, Result, rounding};
use crate::data::{Layout, MISSING, Matrix};

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Float,
    /// bfloat16.
    Brain,
    Signed,
    Unsigned,
    /// A boolean, as a byte of 0 or 1.
    Flag,
}

/// A type of number, with its size in bytes: 1, 2, 4 or 8; for a float at least 2, or 16 for x86's long double.
pub type Number = (Kind, usize);

/// Where each number is. A reader returns one only after checking it against the file's length.
#[derive(Clone, Copy)]
pub struct Table {
    pub number: Number,
    pub big_endian: bool,
    /// The number of axes that the file gave it. One axis is one row.
    pub rank: usize,
    pub rows: usize,
    pub columns: usize,
    pub offset: usize,
    /// Bytes to the next row, and to the next column.
    pub strides: (usize, usize),
}

impl Table {
    pub fn row_major(number: Number, rows: usize, columns: usize, offset: usize) -> Self {
        let strides = (columns.saturating_mul(number.1), number.1);
        Self { number, big_endian: false, rank: 2, rows, columns, offset, strides }
    }

    pub fn of_shape(number: Number, shape: &[u64], offset: usize) -> Outcome<Self> {
        match *shape {
            [columns] => Ok(Self { rank: 1, ..Self::row_major(number, 1, columns as usize, offset) }),
            [rows, columns] => Ok(Self::row_major(number, rows as usize, columns as usize, offset)),
            _ => Err(format!("its shape is {shape:?}, and rows by columns is needed").into()),
        }
    }

    /// That of a file with this many bytes for each value.
    pub fn length(&self, bytes_per_value: usize) -> u128 {
        (self.rows as u128 * self.columns as u128)
            .saturating_mul(bytes_per_value as u128)
            .saturating_add(self.offset as u128)
    }

    pub fn check_length(self, length: usize) -> Outcome<Self> {
        let expected = self.length(self.number.1);
        let Self { rows, columns, number: (_, size), .. } = self;
        if expected == length as u128 {
            return Ok(self);
        }
        let verdict = if (length as u128) < expected { "truncated" } else { "too long" };
        Err(format!(
            "{verdict}: its header gives {rows} rows of {columns} {size}-byte values, \
             {expected} bytes in all, and it has {length}"
        )
        .into())
    }
}

pub struct Array {
    pub bytes: Bytes,
    pub table: Table,
}

struct Words<T>(Vec<T>);

impl<T: Pod> AsRef<[u8]> for Words<T> {
    fn as_ref(&self) -> &[u8] {
        bytemuck::cast_slice(&self.0)
    }
}

/// The x87 format: 64 bits of significand with its leading 1, and then the sign and 15 bits of exponent.
fn long_double(bits: u128) -> f64 {
    let significand = bits as u64;
    let exponent = (bits >> 64) as i32 & 0x7fff;
    let is_negative = bits >> 79 & 1 == 1;
    let magnitude = match (exponent, significand >> 63) {
        (0, _) => 0.0,
        (0x7fff, _) | (_, 0) => f64::NAN,
        _ => significand as f64 / 2f64.powi(63) * 2f64.powi(exponent - 0x3fff),
    };
    if is_negative { -magnitude } else { magnitude }
}

impl Array {
    pub fn checked(bytes: Bytes, table: Table) -> Outcome<Self> {
        Ok(Self { table: table.check_length(bytes.len())?, bytes })
    }

    pub fn of_words<T: Pod + Send>(words: Vec<T>, table: Table) -> Self {
        Self { bytes: Bytes::from_owner(Words(words)), table }
    }

    /// The bits of each number, row after row.
    fn bits(&self) -> impl Iterator<Item = u128> {
        let Table { rows, columns, .. } = self.table;
        (0..rows * columns).map(move |at| self.bits_at(at / columns, at % columns))
    }

    fn bits_at(&self, row: usize, column: usize) -> u128 {
        let Table { number: (_, size), big_endian, offset, strides, .. } = self.table;
        let bytes = self.bytes[offset + row * strides.0 + column * strides.1..][..size].iter();
        let append = |bits, byte: &u8| bits << 8 | u128::from(*byte);
        if big_endian { bytes.fold(0, append) } else { bytes.rev().fold(0, append) }
    }

    fn integer(&self, bits: u128) -> i128 {
        let bits = bits as u64;
        let spare = 64 - 8 * self.table.number.1;
        if self.table.number.0 == Kind::Signed { ((bits << spare) as i64 >> spare).into() } else { bits.into() }
    }

    /// Of a float of 8 bytes or more.
    fn double(&self, bits: u128) -> f64 {
        if self.table.number.1 == 8 { f64::from_bits(bits as u64) } else { long_double(bits) }
    }

    /// The numbers, row after row.
    pub fn values(&self) -> impl Iterator<Item = f64> {
        self.bits().map(|bits| match self.table.number {
            (Kind::Brain, _) => bf16::from_bits(bits as u16).into(),
            (Kind::Float, 2) => f16::from_bits(bits as u16).into(),
            (Kind::Float, 4) => f32::from_bits(bits as u32).into(),
            (Kind::Float, _) => self.double(bits),
            _ => self.integer(bits) as f64,
        })
    }

    fn dim(&self) -> Outcome<usize> {
        Some(self.table.columns).filter(|dim| *dim > 0).ok_or("its vectors have no dimensions".into())
    }

    /// The file's own bytes, which hold little-endian rows of `element`.
    pub fn into_matrix_of(self, element: ElementType) -> Outcome<Matrix> {
        let Table { rows, offset, strides, .. } = self.table;
        let dim = self.dim()?;
        Ok(Matrix::from_bytes(self.bytes, Layout { rows, dim, element, offset, stride: strides.0 }))
    }

    /// Values of a type that a matrix cannot have are rounded to f32. `subject` names them if that loses much.
    pub fn into_matrix(self, subject: &str) -> Outcome<Matrix> {
        let Table { number, big_endian, rows, strides, .. } = self.table;
        let dim = self.dim()?;
        let element = match number {
            (Kind::Float, 4) => Some(ElementType::F32),
            (Kind::Float, 2) => Some(ElementType::F16),
            (Kind::Brain, _) => Some(ElementType::Bf16),
            (Kind::Signed, 1) => Some(ElementType::I8),
            (Kind::Unsigned | Kind::Flag, 1) => Some(ElementType::U8),
            _ => None,
        };
        Ok(match element {
            Some(element) if !big_endian && strides.1 == number.1 => self.into_matrix_of(element)?,
            Some(element) => {
                let bytes: Vec<u8> =
                    self.bits().flat_map(|bits| bits.to_le_bytes().into_iter().take(number.1)).collect();
                Matrix::from_bytes(bytes, Layout::dense(rows, dim, element))
            }
            None => {
                let round =
                    |bits| if number.0 == Kind::Float { self.double(bits) as f32 } else { self.integer(bits) as f32 };
                let rounded = Vec::from_iter(self.bits().map(round));
                rounding::check_f32(subject, &rounded, dim, |row, column| {
                    let bits = self.bits_at(row, column);
                    if number.0 == Kind::Float { self.double(bits) } else { self.integer(bits) as f64 }
                })?;
                Matrix::from_bytes(rounded, Layout::dense(rows, dim, ElementType::F32))
            }
        })
    }

    /// The values and the dimension, if they are f64.
    pub fn to_f64(&self) -> Outcome<Option<(Vec<f64>, usize)>> {
        let dim = self.dim()?;
        let is_wide = matches!(self.table.number, (Kind::Float, 8..));
        Ok(is_wide.then(|| (self.values().collect(), dim)))
    }

    pub fn to_ids(&self) -> Outcome<IdTable> {
        if matches!(self.table.number.0, Kind::Float | Kind::Brain) && self.table.rows * self.table.columns > 0 {
            return Err("it holds floating-point numbers, and ids are integers".into());
        }
        let id = |bits| match self.integer(bits) {
            -1 => Ok(MISSING),
            id => u64::try_from(id).map_err(|_| format!("it holds the negative id {id}")),
        };
        Ok(IdTable { ids: self.bits().map(id).collect::<Result<_, _>>()?, columns: self.table.columns })
    }
}
