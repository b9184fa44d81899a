//! Each format's header, checked against the length of its file.

use std::panic::{self, AssertUnwindSafe};
use std::path::Path;

use npyz::{DType, Endianness, NpyHeader, Order, TypeChar};

use super::array::Kind::{Float, Signed, Unsigned};
use super::array::{Number, Table};

#[derive(Clone, Copy)]
enum Format {
    Npy,
    BigAnn(Number),
    /// big-ann ids, which distances may follow.
    Truth(Number),
    Texmex(Number),
}

const SUFFIXES: [(&str, Format); 12] = [
    (".npy", Format::Npy),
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

fn lowercase_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().to_lowercase()
}

fn format_of(path: &Path) -> Option<Format> {
    SUFFIXES.iter().find(|(suffix, _)| lowercase_name(path).ends_with(suffix)).map(|(_, format)| *format)
}

pub fn is_shard(path: &Path) -> bool {
    format_of(path).is_some() && !lowercase_name(path).starts_with('.')
}

pub fn read(path: &Path, bytes: &[u8]) -> Result<Table, String> {
    let Some(format) = format_of(path) else {
        return Err(format!("its name must end in one of {}", SUFFIXES.map(|(suffix, _)| suffix).join(" ")));
    };
    match format {
        _ if bytes.is_empty() => Err("the file is empty".into()),
        Format::Npy => npy(bytes),
        Format::BigAnn(number) => big_ann(bytes, number, &[number.1]),
        Format::Truth(number) => big_ann(bytes, number, &[number.1, number.1 + size_of::<f32>()]),
        Format::Texmex(number) => texmex(bytes, number),
    }
}

fn expected_length(table: &Table, bytes_per_value: usize) -> u128 {
    (table.rows as u128 * table.columns as u128)
        .saturating_mul(bytes_per_value as u128)
        .saturating_add(table.offset as u128)
}

fn wrong_length(table: &Table, length: usize) -> String {
    let expected = expected_length(table, table.number.1);
    let verdict = if (length as u128) < expected { "truncated" } else { "too long" };
    let Table { rows, columns, number: (_, size), .. } = table;
    format!(
        "{verdict}: its header gives {rows} rows of {columns} {size}-byte values, {expected} bytes in all, and it has {length}"
    )
}

/// Two counts of 32 bits, or of 64.
pub fn big_ann(bytes: &[u8], number: Number, bytes_per_value: &[usize]) -> Result<Table, String> {
    let header = |width: usize| {
        let count = |at| bytes[at..at + width].iter().rev().fold(0, |count, byte| count << 8 | usize::from(*byte));
        (bytes.len() >= 2 * width).then(|| Table::row_major(number, count(0), count(width), 2 * width))
    };
    let fits = |table: &Table| bytes_per_value.iter().any(|size| expected_length(table, *size) == bytes.len() as u128);
    let narrow = header(4).ok_or("truncated: it is shorter than its 8-byte header")?;
    // The upper half of a wide row count reads as zero columns.
    let table = header(8).filter(|_| narrow.columns == 0).unwrap_or(narrow);
    if fits(&table) { Ok(table) } else { Err(wrong_length(&table, bytes.len())) }
}

/// Each row starts with its own length.
fn texmex(bytes: &[u8], number: Number) -> Result<Table, String> {
    let dim_of = |row: &[u8]| row.first_chunk().map(|dim| i32::from_le_bytes(*dim));
    let dim = dim_of(bytes).ok_or("truncated: it is shorter than a row's 4-byte header")?;
    if dim <= 0 {
        return Err(format!("row 0 has dimension {dim}"));
    }
    let stride = 4 + dim as usize * number.1;
    for (row, bytes) in bytes.chunks(stride).enumerate() {
        if let Some(other) = dim_of(bytes).filter(|other| *other != dim) {
            return Err(format!("row {row} has dimension {other}, and row 0 has {dim}"));
        }
        if bytes.len() < stride {
            return Err(format!("truncated: row {row} has {} of its {stride} bytes", bytes.len()));
        }
    }
    Ok(Table { strides: (stride, number.1), ..Table::row_major(number, bytes.len() / stride, dim as usize, 4) })
}

fn npy(bytes: &[u8]) -> Result<Table, String> {
    let mut rest = bytes;
    // With overflow checks on, npyz panics on a shape whose product passes 2^64.
    let header = panic::catch_unwind(AssertUnwindSafe(|| NpyHeader::from_reader(&mut rest)));
    let header = header.map_err(|_| "its shape is too large")?;
    let header = header.map_err(|error| format!("its .npy header cannot be read: {error}"))?;
    let unsupported =
        || format!("its dtype is {}, and a plain float or integer type is needed", header.dtype().descr());
    let DType::Plain(dtype) = header.dtype() else { return Err(unsupported()) };
    let number = match (dtype.type_char(), dtype.size_field() as usize) {
        (TypeChar::Float, size @ (2 | 4 | 8)) => (Float, size),
        (TypeChar::Int, size) => (Signed, size),
        (TypeChar::Uint, size) => (Unsigned, size),
        _ => return Err(unsupported()),
    };
    let (rows, columns) = match *header.shape() {
        [columns] => (1, columns as usize),
        [rows, columns] => (rows as usize, columns as usize),
        ref shape => return Err(format!("its shape is {shape:?}, and rows by columns is needed")),
    };
    let mut table = Table::row_major(number, rows, columns, bytes.len() - rest.len());
    if expected_length(&table, number.1) != bytes.len() as u128 {
        return Err(wrong_length(&table, bytes.len()));
    }
    table.big_endian = dtype.endianness() == Endianness::Big;
    if header.order() == Order::Fortran && rows > 1 && columns > 1 {
        table.strides = (number.1, rows * number.1);
    }
    Ok(table)
}
