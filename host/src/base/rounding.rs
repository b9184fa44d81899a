//! Telling when rounding rows to a narrower type loses them, as int8 does to vectors of unit length.

use super::element::ElementType;
use super::error::Result;
use super::random::Random;

/// The rows that are compared before and after rounding.
const SAMPLE_ROWS: usize = 64;
/// A row is lost if its squared error is at least this share of its squared length. Rounding values that are uniform
/// from 0 to 1 to integers gives 0.25.
const LOST_ROW_ERROR: f64 = 0.2;
/// A squared error above this share of the rows' variance changes which of them are nearest.
const COARSE_ERROR: f64 = 0.01;

/// The rows, out of this many, that [`check`] should be given.
pub fn sample(rows: usize) -> Vec<u32> {
    Random::new(0).spread(SAMPLE_ROWS, rows)
}

/// Compares rows of `dim` values with what they became as `element`. If most are lost, the error says so. A lesser loss
/// is a warning that starts with `subject`.
pub fn check(subject: &str, given: &[f64], rounded: &[f32], dim: usize, element: ElementType) -> Result<(), String> {
    let mut nonzero_rows = 0;
    let mut lost_rows = 0;
    let mut total_error = 0.0;
    for (given, rounded) in given.chunks(dim).zip(rounded.chunks(dim)) {
        let error: f64 = given.iter().zip(rounded).map(|(before, after)| (before - f64::from(*after)).powi(2)).sum();
        // A value that is not finite is refused elsewhere, by its row and column.
        if !error.is_finite() || given.iter().all(|value| *value == 0.0) {
            continue;
        }
        let square: f64 = given.iter().map(|value| value * value).sum();
        nonzero_rows += 1;
        lost_rows += usize::from(error >= LOST_ROW_ERROR * square);
        total_error += error;
    }
    let remedy = match element {
        ElementType::F32 => "centre and scale the values first",
        _ => "scale them to that type's range first, or keep a wider type",
    };
    if 2 * lost_rows > nonzero_rows {
        return Err(format!("rounding to {element} would lose most of the values; {remedy}"));
    }
    let is_coarse = || spread(given, dim).is_some_and(|spread| total_error > COARSE_ERROR * spread);
    if lost_rows > 0 || total_error > 0.0 && is_coarse() {
        tracing::warn!("{subject}: rounding to {element} moves rows enough to change their neighbours; {remedy}");
    }
    Ok(())
}

/// The sum of the rows' squared distances from their mean, unless they are all equal.
fn spread(values: &[f64], dim: usize) -> Option<f64> {
    let rows = (values.len() / dim) as f64;
    let of_column = |column: usize| {
        // Measuring from the first row keeps the digits of columns that lie far from 0.
        let offsets = || values[column..].iter().step_by(dim).map(|value| value - values[column]);
        offsets().map(|offset| offset * offset).sum::<f64>() - offsets().sum::<f64>().powi(2) / rows
    };
    Some((0..dim).map(of_column).sum()).filter(|spread| *spread > 0.0)
}

/// [`check`] for values that were rounded to f32 on the host. `value_at` gives the original at a row and a column.
pub fn check_f32(
    subject: &str,
    rounded: &[f32],
    dim: usize,
    value_at: impl Fn(usize, usize) -> f64,
) -> Result<(), String> {
    let rows = sample(rounded.len() / dim);
    let places = || rows.iter().flat_map(|row| (0..dim).map(move |column| (*row as usize, column)));
    let before = Vec::from_iter(places().map(|(row, column)| value_at(row, column)));
    let after = Vec::from_iter(places().map(|(row, column)| rounded[row * dim + column]));
    check(subject, &before, &after, dim, ElementType::F32)
}
