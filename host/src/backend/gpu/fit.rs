//! Choosing the centre and the scale with which rows are packed, from a sample of them.

use nearwarp_kernels::score::sample::{Extremes, RobustCentre, Sample, SquaredLengths};
use nearwarp_simt::matrix::TileFormat;
use nearwarp_simt::warp::LANES;

use super::views::rows_view;
use crate::backend::gpu::plan::{covering_grid, warp_grid};
use crate::base::{MAX_ROWS, Metric, Random, Result};
use crate::data::{DeviceMatrix, MatrixView};
use crate::device::{Buffer, Device};
use crate::store::{Int8Range, Normalization};

/// The range of int8 is chosen from about this many rows.
const RANGE_ROWS: usize = 4096;
/// One row in this many may have a value beyond the range that is measured, so that outliers do not set it.
const OUTLIER_SHARE: usize = 1000;
/// The range is made this much wider, for the rows and the queries that the sample did not see.
const HEADROOM: f32 = 1.15;
const INT8_MAX: f32 = 127.0;

/// The values of a centre, which is padded for either format.
fn centre_len(dim: usize) -> usize {
    dim.next_multiple_of(TileFormat::Int8.step_dims() as usize)
}

/// A normalization for f16.
pub fn estimate_normalization(device: &Device, rows: MatrixView, metric: Metric) -> Result<Normalization> {
    let unit = Normalization::unit(device, rows.dim(), metric);
    if metric == Metric::Cosine {
        return Ok(unit);
    }
    let centre = (metric == Metric::L2).then(|| device.allocate(centre_len(rows.dim()))).transpose()?;
    let typical_square = median_square(device, rows, centre.as_ref(), true)?;
    Ok(Normalization { typical_square, centre, ..unit })
}

/// A normalization for int8. The sample has at least one row.
pub fn estimate_int8(sample: &DeviceMatrix, metric: Metric) -> Result<Normalization> {
    let device = sample.device();
    let mut normalization = estimate_normalization(device, sample.view(), metric)?;
    let extremes = measure_extremes(sample, &normalization)?;
    let mut scale = scale_for_range(&extremes);
    let lossless = lossless_mapping(&extremes).filter(|_| metric == Metric::L2);
    if let Some((middle, whole_scale)) = lossless {
        let mut centre = vec![0.0; centre_len(sample.dim())];
        centre[..sample.dim()].fill(middle);
        let centre = device.upload(&centre)?;
        normalization.typical_square = median_square(device, sample.view(), Some(&centre), false)?;
        normalization.centre = Some(centre);
        scale = whole_scale;
    }
    let range = Int8Range { scale, is_lossless: lossless.is_some(), loose_rows: device.upload(&[0])? };
    Ok(Normalization { int8: Some(range), ..normalization })
}

/// The factor that brings the values of nearly every row into the range of int8.
fn scale_for_range(extremes: &[[f32; 4]]) -> f32 {
    let mut largest = Vec::from_iter(extremes.iter().map(|[largest, ..]| *largest));
    let outliers = largest.len() / OUTLIER_SHARE;
    let (_, range, _) = largest.select_nth_unstable_by(outliers, |a, b| b.total_cmp(a));
    Some(INT8_MAX / (HEADROOM * *range)).filter(|scale| scale.is_normal()).unwrap_or(1.0)
}

/// For whole numbers of a small range, a centre and a scale with which int8 holds them exactly.
fn lossless_mapping(extremes: &[[f32; 4]]) -> Option<(f32, f32)> {
    let least = extremes.iter().map(|[_, least, ..]| *least).fold(f32::INFINITY, f32::min);
    let greatest = extremes.iter().map(|[_, _, greatest, _]| *greatest).fold(f32::NEG_INFINITY, f32::max);
    let is_whole = extremes.iter().all(|[.., fraction]| *fraction == 0.0);
    if !is_whole || !(0.0..=255.0).contains(&(greatest - least)) {
        return None;
    }
    let middle = ((least + greatest) / 2.0).ceil();
    let scale = (INT8_MAX / (HEADROOM * (middle - least).max(1.0))).floor();
    if scale > 1.0 {
        return Some((middle, scale));
    }
    // Values that look like bytes keep the whole range of their type, since other rows may use more of it.
    let holds = |centre: &f32| least - centre >= -128.0 && greatest - centre <= INT8_MAX;
    Some(([128.0, 0.0].into_iter().find(holds).unwrap_or(middle), 1.0))
}

/// What [`Extremes`] finds in some of the rows.
fn measure_extremes(rows: &DeviceMatrix, normalization: &Normalization) -> Result<Vec<[f32; 4]>> {
    let step = rows.rows().div_ceil(RANGE_ROWS);
    let count = rows.rows().div_ceil(step);
    let extremes = rows.device().allocate::<[f32; 4]>(count)?;
    rows.device().blocking(|work| {
        let measuring = Extremes {
            rows: rows_view(rows, work),
            count: count as u32,
            step: step as u32,
            centre: work.view_if(normalization.centre.as_ref()).cast(),
            is_cosine: normalization.metric == Metric::Cosine,
            extremes: work.view(&extremes),
        };
        // SAFETY: the last step stays among the rows, and each measured row has a warp and an output.
        unsafe { work.launch(measuring, warp_grid(count)) }?;
        work.read(&extremes)
    })
}

/// The median squared distance of a sample of the rows from `centre`. With `finds_centre`, that is filled in first.
fn median_square(device: &Device, rows: MatrixView, centre: Option<&Buffer<f32>>, finds_centre: bool) -> Result<f64> {
    let len = Sample::LEN as usize;
    let quads = centre_len(rows.dim()) / 4;
    let mut chosen = Random::new(0).spread(len, rows.rows().min(MAX_ROWS));
    if chosen.is_empty() {
        device.blocking(|work| centre.map_or(Ok(()), |centre| work.fill(centre, 0)))?;
        return Ok(1.0);
    }
    let rows = if rows.is_on_host() {
        let gathered = rows.gather(&chosen)?;
        chosen = Vec::from_iter(0..chosen.len() as u32);
        gathered.view().on_device("rows", device)?
    } else {
        rows.resident("rows", device)?
    };
    // The kernels take a sample of a fixed size, so rows are repeated if they are too few.
    let picks = Vec::from_iter((0..len).map(|pick| chosen[pick * chosen.len() / len]));
    let squares = device.allocate::<f64>(len)?;
    let mut squares = device.blocking(|work| {
        let picks = work.upload_new(&picks)?;
        let sample = Sample { rows: rows_view(&rows, work), picks: work.view(&picks) };
        let centre = work.view_if(centre).cast();
        let lengths = SquaredLengths { sample, centre, squares: work.view(&squares) };
        // SAFETY: the picks are among the rows, each quad of the centre has a warp, and each pick a square and a block.
        unsafe {
            if finds_centre && centre.is_present() {
                work.launch(RobustCentre { sample, quads: quads as u32, centre }, warp_grid(quads))?;
            }
            work.launch(lengths, covering_grid(len * LANES as usize, LANES))?;
        }
        work.read(&squares)
    })?;
    squares.retain(|square| square.is_normal());
    squares.sort_unstable_by(f64::total_cmp);
    Ok(squares.get(squares.len().saturating_sub(1) / 2).copied().unwrap_or(1.0))
}

#[cfg(test)]
mod tests {
    use super::lossless_mapping;

    #[test]
    fn small_whole_numbers_map_exactly_into_int8() {
        let mapping = |least: f32, greatest: f32| lossless_mapping(&[[0.0, least, greatest, 0.0]]);
        assert_eq!(mapping(0.0, 200.0), Some((128.0, 1.0)));
        assert_eq!(mapping(-100.0, 90.0), Some((0.0, 1.0)));
        for (least, greatest) in [(0.0, 1.0), (7.0, 7.0), (0.0, 255.0), (1000.0, 1255.0), (-300.0, -290.0)] {
            let (centre, scale) = mapping(least, greatest).unwrap();
            assert!((least - centre) * scale >= -128.0 && (greatest - centre) * scale <= 127.0);
            assert!(centre.fract() == 0.0 && scale.fract() == 0.0);
        }
        assert_eq!(mapping(0.0, 256.0), None);
        assert_eq!(lossless_mapping(&[[0.0, 0.0, 9.0, 0.25]]), None);
    }
}
