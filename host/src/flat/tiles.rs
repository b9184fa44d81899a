//! The f16 copy of an index's rows, and what the filter needs to know about each.

use nearwarp_kernels::metric::TEAM;
use nearwarp_kernels::score::TILE_ROWS;
use nearwarp_kernels::score::pack::{Biases, Frame, PackRows};
use nearwarp_simt::matrix::STEP_DIMS;

use crate::device::{Buffer, Work};
use crate::limits::{largest_value, value_out_of_range};
use crate::plan::covering_grid;
use crate::{DeviceMatrix, Metric, Result};

/// Rows that the centre and the scale are estimated from. They affect speed alone, never results.
const SAMPLE_ROWS: usize = 255;

#[derive(Debug)]
pub struct Tiles {
    metric: Metric,
    dim: usize,
    centre: Option<Buffer>,
    scale: f32,
    pub cells: Buffer,
    upper_biases: Buffer,
    lower_biases: Buffer,
    pub widths: Buffer,
    pub row_of_slot: Buffer,
    pub inverse_norms: Option<Buffer>,
}

fn padded(dim: usize) -> usize {
    dim.next_multiple_of(STEP_DIMS as usize)
}

impl Tiles {
    pub fn bytes_per_row(dim: usize) -> usize {
        2 * padded(dim) + 5 * size_of::<f32>()
    }

    pub fn build(rows: &DeviceMatrix, metric: Metric) -> Result<Self> {
        let (device, count, dim) = (rows.device(), rows.rows(), rows.dim());
        let slots = count.next_multiple_of(TILE_ROWS as usize);
        let sample = DeviceMatrix::new(device, rows.view().sample(SAMPLE_ROWS))?.to_host()?.to_f32_vec();
        let centre = if metric == Metric::L2 { median_row(&sample, dim) } else { vec![0.0; dim] };
        let tiles = Self {
            metric,
            dim,
            scale: if metric == Metric::Cosine { 1.0 } else { unit_scale(&sample, &centre[..dim]) },
            centre: (metric == Metric::L2).then(|| device.upload(&centre)).transpose()?,
            cells: device.allocate::<u16>(slots * padded(dim))?,
            upper_biases: device.allocate::<f32>(slots)?,
            lower_biases: device.allocate::<f32>(slots)?,
            widths: device.allocate::<f32>(count)?,
            row_of_slot: device.allocate::<u32>(count)?,
            inverse_norms: (metric == Metric::Cosine).then(|| device.allocate::<f32>(count)).transpose()?,
        };
        let refuse = |row, column| value_out_of_range("base", row, column, dim);
        rows.checked(refuse, |first_bad, work| {
            let pack = PackRows {
                rows: rows.kernel_rows(work),
                count: count as u32,
                hop: golden_hop(count) as u32,
                frame: tiles.frame(work),
                tiles: work.view(&tiles.cells),
                biases: tiles.biases(work),
                widths: work.view(&tiles.widths),
                row_of_slot: work.view(&tiles.row_of_slot),
                inverse_norms: work.view_if(tiles.inverse_norms.as_ref()),
                first_bad: work.view(first_bad),
            };
            // SAFETY: the buffers were sized above for these slots, and the grid has a team for each.
            unsafe { work.launch(pack, covering_grid(slots * TEAM as usize, 256)) }
        })?;
        Ok(tiles)
    }

    pub fn frame(&self, work: &mut Work) -> Frame {
        Frame {
            centre: work.view_if(self.centre.as_ref()),
            scale: self.scale,
            limit: largest_value(self.dim),
            steps: padded(self.dim) as u32 / STEP_DIMS,
            measure: self.metric.measure(),
        }
    }

    pub fn biases(&self, work: &mut Work) -> Biases {
        Biases { upper: work.view(&self.upper_biases), lower: work.view(&self.lower_biases) }
    }

    pub fn bytes(&self) -> usize {
        let always = [&self.cells, &self.upper_biases, &self.lower_biases, &self.widths, &self.row_of_slot];
        always.into_iter().chain(&self.centre).chain(&self.inverse_norms).map(Buffer::bytes).sum()
    }
}

fn median(mut values: Vec<f64>) -> Option<f64> {
    let middle = values.len().checked_sub(1)? / 2;
    Some(*values.select_nth_unstable_by(middle, f64::total_cmp).1)
}

/// The median of each column, padded with zeros. Unlike the mean, a few huge rows do not move it.
fn median_row(sample: &[f32], dim: usize) -> Vec<f32> {
    let column = |column| sample.chunks(dim).filter_map(|row| row.get(column)).map(|value| f64::from(*value)).collect();
    (0..padded(dim)).map(|at| median(column(at)).unwrap_or(0.0) as f32).collect()
}

/// The power of two that brings the median row near unit length. f16 then holds rows from a thousandth of that
/// length to 65,000 times it.
fn unit_scale(sample: &[f32], centre: &[f32]) -> f32 {
    let squares = |row: &[f32]| row.iter().zip(centre).map(|(x, c)| (f64::from(*x) - f64::from(*c)).powi(2)).sum();
    let lengths = sample.chunks(centre.len()).map(squares).filter(|square: &f64| square.is_normal()).collect();
    2f32.powi((-median(lengths).unwrap_or(1.0).log2() / 2.0).clamp(-120.0, 120.0) as i32)
}

/// A step that visits each of `count` rows once. Near the golden ratio, every run of steps is evenly spread.
fn golden_hop(count: usize) -> usize {
    fn is_coprime(a: usize, b: usize) -> bool {
        if b == 0 { a == 1 } else { is_coprime(b, a % b) }
    }
    ((count as f64 * 0.618_033_988_75) as usize..count).find(|hop| is_coprime(count, *hop)).unwrap_or(1)
}
