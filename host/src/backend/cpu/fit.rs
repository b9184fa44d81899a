//! Measuring the centre and the spread of a sample of rows, to the same bits as a GPU does.

use super::metric::{scale_under, scaled, warp_sum_of_squares};
use super::vectors::Vectors;
use crate::backend::centring::{Spread, pick_sample};
use crate::base::{Metric, Result};
use crate::data::MatrixView;
use crate::device::{Device, Processor};
use crate::store::Normalization;

pub fn estimate_normalization(
    processor: &Processor,
    device: &Device,
    rows: MatrixView,
    metric: Metric,
) -> Result<Normalization> {
    let dim = rows.dim();
    let unit = Normalization::unit(device, dim, metric);
    if metric == Metric::Hamming {
        return Ok(unit);
    }
    let Some((rows, picks)) = pick_sample(device, rows)? else {
        return Ok(Spread::of_no_rows(metric).normalization(unit, device.upload(&vec![0.0; dim])?));
    };
    let vectors = Vectors::new(processor, &rows);
    let sample = picks.iter().map(|pick| vectors.get(*pick as usize));
    let sample = Vec::from_iter(sample.map(|values| scaled(&values, scale_under(metric, &values))));
    let centre = Vec::from_iter((0..dim).map(|column| robust_middle(sample.iter().map(|row| row[column]).collect())));
    let squares_from = |origin: &[f32]| {
        let square = |row: &Vec<f32>| warp_sum_of_squares(dim, |at| f64::from(row[at]) - f64::from(origin[at]));
        sample.iter().map(square).collect()
    };
    let spread = Spread::new(metric, squares_from(&centre), squares_from(&vec![0.0; dim]), &centre);
    Ok(spread.normalization(unit, device.upload(&centre)?))
}

/// Takes medians of three until one value is left, so that a few huge ones do not move it.
fn robust_middle(mut values: Vec<f32>) -> f32 {
    while values.len() > 1 {
        values = values.as_chunks().0.iter().map(|[a, b, c]| a.min(*b).max(a.max(*b).min(*c))).collect();
    }
    values[0]
}
