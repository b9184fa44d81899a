//! Choosing the centre and the scale with which rows are packed, from a sample of them.

use nearwarp_kernels::score::sample::{Extremes, RobustCentre, Sample, SquaredLengths};
use nearwarp_simt::Global;
use nearwarp_simt::matrix::TileFormat;
use nearwarp_simt::warp::LANES;

use super::views::rows_view;
use crate::backend::centring::{SAMPLE_ROWS, Spread, pick_sample};
use crate::backend::gpu::plan::{covering_grid, warp_grid};
use crate::base::{ElementType, Metric, Result};
use crate::data::{DeviceMatrix, MatrixView};
use crate::device::{Buffer, Device};
use crate::ops::Int8Use;
use crate::store::{Int8Range, Normalization};

/// The range of int8 is chosen from about this many rows.
const RANGE_ROWS: usize = 4096;
/// A row that a search clips is a candidate for many queries, so its range is wider than that of nearly every row in
/// the sample.
const SEARCH_RANGE: RangeRule = RangeRule { outlier_share: 1000, headroom: 1.15 };
/// A point that k-means clips costs only its own evaluations, so a finer scale is worth more.
const CLUSTERING_RANGE: RangeRule = RangeRule { outlier_share: 50, headroom: 1.0 };
const INT8_MAX: f32 = 127.0;

#[derive(Clone, Copy)]
struct RangeRule {
    /// One row in this many may have a value beyond the range that is measured, so that outliers do not set it.
    outlier_share: usize,
    /// The range is made this much wider, for the rows and the queries that the sample did not see.
    headroom: f32,
}

/// The values of a centre, which is padded for either format.
fn centre_len(dim: usize) -> usize {
    dim.next_multiple_of(TileFormat::Int8.step_dims() as usize)
}

/// A normalization for f16, or under the Hamming distance for bits.
pub fn estimate_normalization(device: &Device, rows: MatrixView, metric: Metric) -> Result<Normalization> {
    let unit = Normalization::unit(device, rows.dim(), metric);
    if metric == Metric::Hamming {
        return Ok(unit);
    }
    let centre = device.allocate(centre_len(rows.dim()))?;
    Ok(measure_spread(device, rows, metric, &centre, true)?.normalization(unit, centre))
}

/// A normalization for int8. The sample has at least one row.
pub fn estimate_int8(sample: &DeviceMatrix, metric: Metric, usage: Int8Use) -> Result<Normalization> {
    let device = sample.device();
    let is_for_centroids = usage == Int8Use::Clustering;
    let range = |scale, is_lossless| -> Result<Option<Int8Range>> {
        Ok(Some(Int8Range {
            scale,
            is_lossless,
            is_rough: false,
            is_in_place: usage == Int8Use::InPlace,
            loose_rows: device.upload(&[0])?,
            longest_rounding: is_for_centroids.then(|| device.upload(&[u64::MAX])).transpose()?,
        }))
    };
    if usage == Int8Use::InPlace {
        let middle = if sample.element_type() == ElementType::U8 { 128.0 } else { 0.0 };
        return Ok(Normalization { int8: range(1.0, true)?, ..centred_on(sample, metric, middle)? });
    }
    let fitted = estimate_normalization(device, sample.view(), metric)?;
    let extremes = measure_extremes(sample, &fitted)?;
    let rule = if is_for_centroids { CLUSTERING_RANGE } else { SEARCH_RANGE };
    let (centred, int8) = match lossless_mapping(&extremes).filter(|_| metric == Metric::L2) {
        Some((middle, scale)) => (centred_on(sample, metric, middle)?, range(scale, true)?),
        None => (fitted, range(scale_for_range(&extremes, rule), false)?),
    };
    Ok(Normalization { int8, is_for_centroids, ..centred })
}

/// A normalization whose centre has the same value in every column. The metric is not cosine.
fn centred_on(sample: &DeviceMatrix, metric: Metric, middle: f32) -> Result<Normalization> {
    let device = sample.device();
    let mut centre = vec![0.0; centre_len(sample.dim())];
    centre[..sample.dim()].fill(middle);
    let centre = device.upload(&centre)?;
    let spread = measure_spread(device, sample.view(), metric, &centre, false)?;
    Ok(Normalization {
        typical_square: spread.from_centre,
        centre_square: spread.from_origin.map_or(0.0, |(_, centre_square)| centre_square),
        centre: Some(centre),
        ..Normalization::unit(device, sample.dim(), metric)
    })
}

/// The factor that brings the values of nearly every row into the range of int8.
fn scale_for_range(extremes: &[[f32; 4]], rule: RangeRule) -> f32 {
    let mut largest = Vec::from_iter(extremes.iter().map(|[largest, ..]| *largest));
    let outliers = largest.len() / rule.outlier_share;
    let (_, range, _) = largest.select_nth_unstable_by(outliers, |a, b| b.total_cmp(a));
    Some(INT8_MAX / (rule.headroom * *range)).filter(|scale| scale.is_normal()).unwrap_or(1.0)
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
    let scale = (INT8_MAX / (SEARCH_RANGE.headroom * (middle - least).max(1.0))).floor();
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

/// Measures a sample of the rows. With `finds_centre`, the centre is filled in first.
fn measure_spread(
    device: &Device,
    rows: MatrixView,
    metric: Metric,
    centre: &Buffer<f32>,
    finds_centre: bool,
) -> Result<Spread> {
    let len = SAMPLE_ROWS;
    let quads = centre_len(rows.dim()) / 4;
    let needs_origin = metric != Metric::L2;
    let Some((rows, picks)) = pick_sample(device, rows)? else {
        device.blocking(|work| work.fill(centre, 0))?;
        return Ok(Spread::of_no_rows(metric));
    };
    let factors = device.allocate::<f32>(if needs_origin { len } else { 0 })?;
    let from_origin = device.allocate::<f64>(factors.len())?;
    let from_centre = device.allocate::<f64>(len)?;
    device.blocking(|work| {
        let picks = work.upload_new(&picks)?;
        let sample =
            Sample { rows: rows_view(&rows, work), picks: work.view(&picks), is_cosine: metric == Metric::Cosine };
        let factors = work.view_if(needs_origin.then_some(&factors));
        let lengths = SquaredLengths { sample, centre: Global::ABSENT, squares: work.view(&from_origin), factors };
        let centred = SquaredLengths { centre: work.view(centre).cast(), squares: work.view(&from_centre), ..lengths };
        let grid = covering_grid(len * LANES as usize, LANES);
        // SAFETY: the picks are among the rows, each quad of the centre has a warp, and each pick a square and a block.
        unsafe {
            if needs_origin {
                work.launch(lengths, grid)?;
            }
            if finds_centre {
                let finding = RobustCentre { sample, factors, quads: quads as u32, centre: centred.centre };
                work.launch(finding, warp_grid(quads))?;
            }
            work.launch(centred, grid)?;
        }
        let [from_centre, from_origin] = [work.read(&from_centre)?, work.read(&from_origin)?];
        Ok(Spread::new(metric, from_centre, from_origin, &if needs_origin { work.read(centre)? } else { Vec::new() }))
    })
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
