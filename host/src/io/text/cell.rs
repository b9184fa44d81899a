//! What one cell holds.

use std::borrow::Cow;

/// What programs write where they have no value.
const NO_VALUE: [&str; 7] = ["", "na", "n/a", "null", "none", "-", "?"];

pub fn number(cell: &str, decimal_comma: bool) -> Option<f64> {
    let cell = match decimal_comma {
        // Beside decimal commas, a point may separate thousands.
        true if cell.contains('.') => return None,
        true => Cow::Owned(cell.replacen(',', ".", 1)),
        false => Cow::Borrowed(cell),
    };
    cell.parse().ok()
}

/// NumPy's `savetxt` writes 3 as 3.000000000000000000e+00.
pub fn integer(cell: &str) -> Option<i64> {
    const EXACT_END: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;
    // A spreadsheet shows a long id as 1.23457E+11, and has then lost its last digits.
    let is_cut = |value: f64| {
        let digits = cell.split(['e', 'E']).next().unwrap_or_default().bytes().filter(u8::is_ascii_digit).count();
        value.abs() >= 10f64.powi(digits as i32).max(1e10)
    };
    let whole =
        || cell.parse::<f64>().ok().filter(|value| value.fract() == 0.0 && value.abs() < EXACT_END && !is_cut(*value));
    cell.parse().ok().or_else(|| whole().map(|value| value as i64))
}

pub fn id(cell: &str) -> Option<u64> {
    integer(cell).and_then(|id| u64::try_from(id).ok())
}

/// One that is written as nothing else.
pub fn plain_integer(cell: &str) -> Option<i64> {
    cell.parse().ok()
}

/// The cells of a vector that is written in one, as `[1, 2]`, or by Postgres as `{1,2}`.
pub fn list(cell: &str) -> Option<impl Iterator<Item = &str>> {
    let inside = |open, close| cell.strip_prefix(open)?.strip_suffix(close);
    let is_separator = |letter: char| letter == ',' || letter.is_whitespace();
    // Braces also hold JSON, and arrays of text.
    let starts_with_number =
        |parts: &&str| parts.split(',').next().is_some_and(|first| number(first.trim(), false).is_some());
    let parts = inside('[', ']').or_else(|| inside('{', '}').filter(starts_with_number))?;
    Some(parts.split(is_separator).filter(|part| !part.is_empty()))
}

/// Whether it is a number in either notation, or a list.
pub fn is_data(cell: &str) -> bool {
    number(cell, false).or_else(|| number(cell, true)).is_some() || list(cell).is_some()
}

/// Whether it is what a program writes for no value, or a spreadsheet for an error.
pub fn stands_for_nothing(cell: &str) -> bool {
    let is_error = cell.starts_with('#') && (cell.ends_with(['!', '?']) || cell == "#N/A");
    is_error || NO_VALUE.iter().any(|marker| cell.eq_ignore_ascii_case(marker))
}

/// Whether it can only be a name.
pub fn is_word(cell: &str) -> bool {
    let starts_as_number =
        cell.trim_start_matches(['-', '+', '.', '−']).starts_with(|letter: char| letter.is_ascii_digit());
    !is_data(cell) && !starts_as_number && !stands_for_nothing(cell)
}

/// Whether each is one more than the last.
pub fn counts_up(values: &[i64]) -> bool {
    values.windows(2).all(|pair| pair[0].checked_add(1) == Some(pair[1]))
}

/// Whether most are numbers that are not written as integers.
pub fn mostly_fractions<'a>(cells: impl Iterator<Item = &'a str>) -> bool {
    let vote = |cell| if is_data(cell) && plain_integer(cell).is_none() { 1 } else { -1 };
    cells.map(vote).sum::<i64>() > 0
}

/// Short, and on one line, for a message.
pub fn shown(cell: &str) -> String {
    format!("`{}`", cell.chars().take(40).flat_map(char::escape_debug).collect::<String>())
}
