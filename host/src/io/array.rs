//! A table of numbers in a mapped file, and its conversion to vectors or ids.

use std::fs::File;
use std::path::Path;

use memmap2::Mmap;

use super::{IdTable, bad_file, io_error};
use crate::matrix::Layout;
use crate::{ElementType, MISSING, Matrix, Result};

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Float,
    Signed,
    Unsigned,
}

/// A type of number, with its size in bytes: 1, 2, 4 or 8, and at least 2 for a float.
pub type Number = (Kind, usize);

/// Where each number is. A reader returns one only after checking it against the file's length.
#[derive(Clone, Copy)]
pub struct Table {
    pub number: Number,
    pub big_endian: bool,
    pub rows: usize,
    pub columns: usize,
    pub offset: usize,
    /// Bytes to the next row, and to the next column.
    pub strides: (usize, usize),
}

impl Table {
    pub fn row_major(number: Number, rows: usize, columns: usize, offset: usize) -> Self {
        Self { number, big_endian: false, rows, columns, offset, strides: (columns.saturating_mul(number.1), number.1) }
    }
}

pub struct Array {
    file: Mmap,
    table: Table,
}

impl Array {
    pub fn open(path: &Path, header: impl Fn(&Path, &[u8]) -> Result<Table, String>) -> Result<Self> {
        let file = File::open(path).map_err(io_error(path))?;
        // SAFETY: the module's documentation asks that the file not change while it is in use.
        let file = unsafe { Mmap::map(&file) }.map_err(io_error(path))?;
        let table = header(path, &file).map_err(|problem| bad_file(path, problem))?;
        Ok(Self { file, table })
    }

    /// The bits of each number, row after row.
    fn bits(&self) -> impl Iterator<Item = u64> {
        let Table { number: (_, size), big_endian, rows, columns, offset, strides } = self.table;
        (0..rows * columns).map(move |at| {
            let bytes = self.file[offset + at / columns * strides.0 + at % columns * strides.1..][..size].iter();
            let append = |bits, byte: &u8| bits << 8 | u64::from(*byte);
            if big_endian { bytes.fold(0, append) } else { bytes.rev().fold(0, append) }
        })
    }

    fn integer(&self, bits: u64) -> i128 {
        let spare = 64 - 8 * self.table.number.1;
        if self.table.number.0 == Kind::Signed { ((bits << spare) as i64 >> spare).into() } else { bits.into() }
    }

    fn dim(&self) -> Result<usize, String> {
        Some(self.table.columns).filter(|dim| *dim > 0).ok_or("its vectors have no dimensions".into())
    }

    /// The file's own bytes, which hold little-endian rows of `element`.
    pub fn into_matrix_of(self, element: ElementType) -> Result<Matrix, String> {
        let (Table { rows, offset, strides, .. }, dim) = (self.table, self.dim()?);
        Ok(Matrix::from_bytes(self.file, Layout { rows, dim, element, offset, stride: strides.0 }))
    }

    pub fn into_matrix(self) -> Result<Matrix, String> {
        let (Table { number, big_endian, rows, strides, .. }, dim) = (self.table, self.dim()?);
        let element = match number {
            (Kind::Float, 4) => Some(ElementType::F32),
            (Kind::Float, 2) => Some(ElementType::F16),
            (Kind::Signed, 1) => Some(ElementType::I8),
            (Kind::Unsigned, 1) => Some(ElementType::U8),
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
                let round = |bits| {
                    if number.0 == Kind::Float { f64::from_bits(bits) as f32 } else { self.integer(bits) as f32 }
                };
                Matrix::from_bytes(
                    self.bits().map(round).collect::<Vec<_>>(),
                    Layout::dense(rows, dim, ElementType::F32),
                )
            }
        })
    }

    /// The values and the dimension, if they are f64.
    pub fn to_f64(&self) -> Result<Option<(Vec<f64>, usize)>, String> {
        let dim = self.dim()?;
        Ok((self.table.number == (Kind::Float, 8)).then(|| (self.bits().map(f64::from_bits).collect(), dim)))
    }

    pub fn to_ids(&self) -> Result<IdTable, String> {
        if self.table.number.0 == Kind::Float {
            return Err("it holds floating-point numbers, and ids are integers".into());
        }
        let id = |bits| match self.integer(bits) {
            -1 => Ok(MISSING),
            id => u64::try_from(id).map_err(|_| format!("it holds the negative id {id}")),
        };
        Ok(IdTable { ids: self.bits().map(id).collect::<Result<_, _>>()?, columns: self.table.columns })
    }
}
