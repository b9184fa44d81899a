//! The centre and the scale of a graph's compact copy. They are saved with the index, so every back end reads them alike.

use nearwarp_kernels::graph::ScalarQuantizer;
use nearwarp_simt::Global;

use super::ops_of;
use crate::base::{Compression, Metric, Result, to_unit_length};
use crate::data::Matrix;
use crate::device::Buffer;
use crate::store::{CompactRows, GraphRows};

/// A quantizer of the right size, with no centre or scale.
pub fn blank_quantizer(compression: Compression, dim: usize) -> ScalarQuantizer {
    let cells = CompactRows::code_size(compression, dim).map_or(0, |(_, bytes)| bytes as u32 / 16);
    ScalarQuantizer { centre: Global::ABSENT, scale: 0.0, cells, is_4_bit: compression == Compression::Bits4 }
}

/// The centre and the scale for a sample of the rows. The centre is each column's median.
pub fn fit_codes(sample: &Matrix, metric: Metric, compression: Compression) -> (Vec<f32>, f32) {
    let values = &values_to_code(sample, metric);
    let dim = sample.dim();
    let median = |column: usize| {
        let mut column = Vec::from_iter(values.iter().skip(column).step_by(dim).copied());
        let half = column.len() / 2;
        if column.is_empty() { 0.0 } else { *column.select_nth_unstable_by(half, f32::total_cmp).1 }
    };
    let centre = Vec::from_iter((0..dim).map(median));
    let scale = suitable_scale(compression, values, &centre);
    (centre, scale)
}

/// The scale at which the codes span a few standard deviations of a sampled row's values. Sixteen levels are best spent
/// on the median row, and 256 can also cover the long ones.
fn suitable_scale(compression: Compression, sample: &[f32], centre: &[f32]) -> f32 {
    let (quantile, deviations) = if compression == Compression::Bits4 { (0.5, 2.7) } else { (0.98, 4.0) };
    let squares = sample.chunks(centre.len()).map(|row| squared_distance(row, centre));
    let mut squares = Vec::from_iter(squares.filter(|square| *square > 0.0));
    squares.sort_unstable_by(f64::total_cmp);
    let square = squares.get((quantile * squares.len() as f64) as usize).unwrap_or(&1.0);
    let quantizer = blank_quantizer(compression, centre.len());
    let deviation = (square * f64::from(quantizer.rotated_quads()) / f64::from(quantizer.quads())).sqrt();
    ((128.0 / (deviations * deviation)) as f32).min(f32::MAX)
}

/// Whether a sample of rows lies well beyond what a compact copy's codes can stand for.
pub fn is_out_of_range(compact: &CompactRows, sample: &Matrix, metric: Metric) -> bool {
    let centre = &compact.centre[..sample.dim()];
    suitable_scale(compact.compression, &values_to_code(sample, metric), centre) < compact.scale / 2.0
}

/// A compact copy with this centre and scale, whose codes go to `codes`. `compression` is not `None`.
pub fn compress_rows(
    rows: &GraphRows,
    compression: Compression,
    centre: &[f32],
    scale: f32,
    codes: Buffer<u8>,
) -> Result<CompactRows> {
    let device = rows.device();
    let dim = rows.matrix.dim();
    let mut centre = centre.to_vec();
    centre.resize(4 * blank_quantizer(compression, dim).quads() as usize, 0.0);
    let compact = CompactRows { compression, codes, device_centre: device.upload(&centre)?, centre, scale };
    rows.matrix.for_each_part(|first, part| {
        let inverse_norms = rows.inverse_norms.as_ref().map(|norms| norms.slice(first..first + part.rows()));
        let codes = compact.codes.slice(first * compact.row_bytes(dim)..compact.codes.len());
        device.blocking(|work| ops_of(device).encode_compact(&compact, part, inverse_norms.as_ref(), &codes, work))
    })?;
    Ok(compact)
}

fn squared_distance(row: &[f32], centre: &[f32]) -> f64 {
    row.iter().zip(centre).map(|(value, centre)| (f64::from(*value) - f64::from(*centre)).powi(2)).sum()
}

/// The values of some rows as they would be coded: under cosine, at unit length.
fn values_to_code(rows: &Matrix, metric: Metric) -> Vec<f32> {
    let mut values = rows.to_f32_vec();
    if metric == Metric::Cosine {
        values.chunks_mut(rows.dim()).for_each(to_unit_length);
    }
    values
}
