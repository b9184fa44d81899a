//! Choosing the centre and the scale with which rows are packed, from a sample of them.

use nearwarp_kernels::score::sample::{Extremes, RobustCentre, Sample, SquaredLengths};
use nearwarp_kernels::segmented::ChooseScale;
use nearwarp_simt::Global;
use nearwarp_simt::matrix::TileFormat;
use nearwarp_simt::warp::LANES;

use super::views::rows_view;
use crate::backend::centring::{SAMPLE_ROWS, Spread, pick_sample};
use crate::backend::gpu::plan::{covering_grid, warp_grid};
use crate::base::{ElementType, Metric, Result};
use crate::data::{DeviceMatrix, MatrixView};
use crate::device::{Buffer, Device, Work};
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

/// A normalization for f16 under L2 or cosine, which is found without waiting. It always has a centre, and its scale is
/// not its own, but the one in the buffer. There is at least one row.
pub fn queue_normalization(
    rows: &DeviceMatrix,
    metric: Metric,
    work: &mut Work,
) -> Result<(Normalization, Buffer<f32>)> {
    let centre = work.device.allocate(centre_len(rows.dim()))?;
    let scale = work.device.allocate(1)?;
    let [squares, _] = queue_lengths(rows, None, metric, &centre, true, work)?;
    // The f32 evaluation cannot tell apart unit rows that are closer than this, so a finer scale would gain nothing.
    let least_square = if metric == Metric::Cosine { f32::EPSILON.into() } else { 0.0 };
    let choosing = ChooseScale { squares: work.view(&squares), least_square, scale: work.view(&scale) };
    // SAFETY: each pick has a square, and the kernel takes one warp.
    unsafe { work.launch(choosing, covering_grid(1, LANES)) }?;
    let unit = Normalization::unit(work.device, rows.dim(), metric);
    Ok((Normalization { centre: Some(centre), centres_queries: true, ..unit }, scale))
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
    let Some((rows, picks)) = pick_sample(device, rows)? else {
        device.blocking(|work| work.fill(centre, 0))?;
        return Ok(Spread::of_no_rows(metric));
    };
    device.blocking(|work| {
        let picks = work.upload_new(&picks)?;
        let [from_centre, from_origin] = queue_lengths(&rows, Some(&picks), metric, centre, finds_centre, work)?;
        let centre = if metric == Metric::L2 { Vec::new() } else { work.read(centre)? };
        Ok(Spread::new(metric, work.read(&from_centre)?, work.read(&from_origin)?, &centre))
    })
}

/// Queues the measuring of a sample's squared distances from the centre, and unless the metric is L2, from the origin.
/// There is at least one row, and any picks are among the rows.
fn queue_lengths(
    rows: &DeviceMatrix,
    picks: Option<&Buffer<u32>>,
    metric: Metric,
    centre: &Buffer<f32>,
    finds_centre: bool,
    work: &mut Work,
) -> Result<[Buffer<f64>; 2]> {
    let quads = centre_len(rows.dim()) / 4;
    let needs_origin = metric != Metric::L2;
    let factors = needs_origin.then(|| work.device.allocate::<f32>(SAMPLE_ROWS)).transpose()?;
    let from_origin = if needs_origin { work.device.allocate(SAMPLE_ROWS)? } else { Buffer::empty() };
    let from_centre = work.device.allocate(SAMPLE_ROWS)?;
    let sample = Sample {
        rows: rows_view(rows, work),
        picks: work.view_if(picks),
        row_count: rows.rows() as u32,
        is_cosine: metric == Metric::Cosine,
    };
    let factors = work.view_if(factors.as_ref());
    let lengths = SquaredLengths { sample, centre: Global::ABSENT, squares: work.view(&from_origin), factors };
    let centred = SquaredLengths { centre: work.view(centre).cast(), squares: work.view(&from_centre), ..lengths };
    let grid = covering_grid(SAMPLE_ROWS * LANES as usize, LANES);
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
    Ok([from_centre, from_origin])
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
