//! Each format's header, checked against the length of its file.

use npyz::{DType, Endianness, NpyHeader, Order, TypeChar};

use super::array::Kind::{Flag, Float, Signed, Unsigned};
use super::array::{Number, Table};
use super::flaw::Outcome;

/// NumPy itself reads none that is longer than 10,000 bytes.
pub const MAX_NPY_HEADER: usize = 10_240;
/// Deflate makes no more than this of each byte.
pub const MAX_INFLATION: u64 = 1032;

/// Two counts of 32 bits, or of 64.
pub fn big_ann(bytes: &[u8], number: Number, bytes_per_value: &[usize]) -> Outcome<Table> {
    let header = |width: usize| {
        let count = |at| bytes[at..at + width].iter().rev().fold(0, |count, byte| count << 8 | usize::from(*byte));
        (bytes.len() >= 2 * width).then(|| Table::row_major(number, count(0), count(width), 2 * width))
    };
    let fits = |table: &Table| bytes_per_value.iter().any(|size| table.length(*size) == bytes.len() as u128);
    let narrow = header(4).ok_or("truncated: it is shorter than its 8-byte header")?;
    // The upper half of a wide row count reads as zero columns.
    let table = header(8).filter(|_| narrow.columns == 0).unwrap_or(narrow);
    if fits(&table) { Ok(table) } else { table.check_length(bytes.len()) }
}

/// Each row starts with its own length.
pub fn texmex(bytes: &[u8], number: Number) -> Outcome<Table> {
    let dim_of = |row: &[u8]| row.first_chunk().map(|dim| i32::from_le_bytes(*dim));
    let dim = dim_of(bytes).ok_or("truncated: it is shorter than a row's 4-byte header")?;
    if dim <= 0 {
        return Err(format!("row 0 has dimension {dim}").into());
    }
    let stride = 4 + dim as usize * number.1;
    for (row, bytes) in bytes.chunks(stride).enumerate() {
        if let Some(other) = dim_of(bytes).filter(|other| *other != dim) {
            return Err(format!("row {row} has dimension {other}, and row 0 has {dim}").into());
        }
        if bytes.len() < stride {
            return Err(format!("truncated: row {row} has {} of its {stride} bytes", bytes.len()).into());
        }
    }
    Ok(Table { strides: (stride, number.1), ..Table::row_major(number, bytes.len() / stride, dim as usize, 4) })
}

/// From the start of a file of this length.
pub fn npy(start: &[u8], length: usize) -> Outcome<Table> {
    // npyz allocates what a header claims, and takes exponential time over nested brackets.
    let text = match start.strip_prefix(b"\x93NUMPY") {
        Some([1, _, a, b, rest @ ..]) => rest.get(..usize::from(u16::from_le_bytes([*a, *b]))),
        Some([_, _, a, b, c, d, rest @ ..]) => rest.get(..u32::from_le_bytes([*a, *b, *c, *d]) as usize),
        _ => return Err("its .npy header cannot be read: it does not start as one".into()),
    };
    let text = text.ok_or("truncated: it is shorter than its header")?;
    if text.len() > MAX_NPY_HEADER || text.iter().filter(|byte| b"([{".contains(byte)).count() > 3 {
        return Err("its dtype is a structure, and a plain float or integer type is needed".into());
    }
    let mut rest = start;
    // With overflow checks on, npyz panics on a shape whose product passes 2^64.
    let sizes =
        text.split(|byte| !byte.is_ascii_digit()).filter_map(|digits| str::from_utf8(digits).ok()?.parse::<f64>().ok());
    if sizes.filter(|size| *size > 0.0).product::<f64>() >= 2f64.powi(63) {
        return Err("its shape is too large".into());
    }
    let header =
        NpyHeader::from_reader(&mut rest).map_err(|error| format!("its .npy header cannot be read: {error}"))?;
    let unsupported =
        || format!("its dtype is {}, and a plain float or integer type is needed", header.dtype().descr());
    let DType::Plain(dtype) = header.dtype() else { return Err(unsupported().into()) };
    let number = match (dtype.type_char(), dtype.size_field() as usize) {
        (TypeChar::Float, size @ (2 | 4 | 8 | 16)) => (Float, size),
        (TypeChar::Int, size) => (Signed, size),
        (TypeChar::Uint, size) => (Unsigned, size),
        (TypeChar::Bool, 1) => (Flag, 1),
        _ => return Err(unsupported().into()),
    };
    let mut table = Table::of_shape(number, header.shape(), start.len() - rest.len())?.check_length(length)?;
    table.big_endian = dtype.endianness() == Endianness::Big;
    if header.order() == Order::Fortran && table.rows > 1 && table.columns > 1 {
        table.strides = (number.1, table.rows * number.1);
    }
    Ok(table)
}
