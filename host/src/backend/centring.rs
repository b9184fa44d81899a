//! Choosing a centre for some rows from a small sample. k-means takes its tolerance from the sample's spread, so every
//! back end must measure the same rows and draw the same conclusions.

use crate::base::{MAX_ROWS, Metric, Random, Result};
use crate::data::{DeviceMatrix, MatrixView};
use crate::device::{Buffer, Device};
use crate::store::Normalization;

pub const SAMPLE_ROWS: usize = nearwarp_kernels::score::sample::Sample::LEN as usize;
/// Under inner product and cosine, rows are centred if that leaves at most this share of their squared length.
const NARROW_CONE: f64 = 1.0 / 4.0;

/// Rows on the device, and the numbers of [`SAMPLE_ROWS`] of them, which repeat if there are too few. It is `None` if
/// there are no rows.
pub fn pick_sample(device: &Device, rows: MatrixView) -> Result<Option<(DeviceMatrix, Vec<u32>)>> {
    let mut chosen = Random::new(0).spread(SAMPLE_ROWS, rows.rows().min(MAX_ROWS));
    if chosen.is_empty() {
        return Ok(None);
    }
    let rows = if rows.is_on_host() {
        let gathered = rows.gather(&chosen)?;
        chosen = Vec::from_iter(0..chosen.len() as u32);
        gathered.view().on_device("rows", device)?
    } else {
        rows.resident("rows", device)?
    };
    Ok(Some((rows, (0..SAMPLE_ROWS).map(|pick| chosen[pick * chosen.len() / SAMPLE_ROWS]).collect())))
}

/// The median squared distances of a sample of rows, which under cosine are taken at unit length.
pub struct Spread {
    pub from_centre: f64,
    /// That from the origin, and the centre's own. They are absent under L2, to which the origin means nothing.
    pub from_origin: Option<(f64, f64)>,
}

impl Spread {
    /// From each sampled row's two squared distances. Under L2, only the first are looked at.
    pub fn new(metric: Metric, from_centre: Vec<f64>, from_origin: Vec<f64>, centre: &[f32]) -> Self {
        let centre_square = centre.iter().map(|value| f64::from(*value).powi(2)).sum();
        let from_origin = (metric != Metric::L2).then(|| (median(from_origin), centre_square));
        Self { from_centre: median(from_centre), from_origin }
    }

    pub fn of_no_rows(metric: Metric) -> Self {
        Self::new(metric, Vec::new(), Vec::new(), &[])
    }

    /// Fits a unit normalization to this spread. It keeps the centre only if that is worth subtracting.
    pub fn normalization(&self, unit: Normalization, centre: Buffer<f32>) -> Normalization {
        let typical_square = self.from_centre;
        match self.from_origin {
            None => Normalization { typical_square, centre: Some(centre), ..unit },
            Some((from_origin, centre_square)) if typical_square <= NARROW_CONE * from_origin => {
                // The f32 evaluation cannot tell apart rows that are closer than this, so a finer scale would gain nothing.
                let typical_square = typical_square.max(f64::from(f32::EPSILON) * from_origin);
                let centres_queries = unit.metric == Metric::Cosine;
                Normalization { typical_square, centre: Some(centre), centres_queries, centre_square, ..unit }
            }
            Some(_) if unit.metric == Metric::Cosine => unit,
            Some((typical_square, _)) => Normalization { typical_square, ..unit },
        }
    }
}

/// The median of those squares that say something about a scale, or 1 if none do.
fn median(mut squares: Vec<f64>) -> f64 {
    squares.retain(|square| square.is_normal());
    squares.sort_unstable_by(f64::total_cmp);
    squares.get(squares.len().saturating_sub(1) / 2).copied().unwrap_or(1.0)
}
