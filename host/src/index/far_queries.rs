//! Telling which queries lie far from all rows, or point away from them.
//!
//! Many rows are about as near as the nearest to such a query, so the effort that suits other queries misses too much.
//! A blocking search at the default settings tries those queries again with more.

use crate::algo::{KnnParams, search_parts};
use crate::backend::ops_of;
use crate::base::{Metric, Result};
use crate::data::{DeviceMatrix, MatrixView};
use crate::device::Device;
use crate::io::index_file::{Reader, Writer, corrupt};
use crate::ops::SearchSettings;

/// A far query gets this many times the default probes, or the default beam.
pub const FAR_EFFORT: usize = 5;
/// In an index of fewer rows, ordinary queries would often seem far, and the default effort covers much of it anyway.
pub const MIN_ROWS: usize = 4096;

/// A recall is a mean. Up to one far query in this many cannot move it much, and a second try would double the time.
pub const NEGLIGIBLE_SHARE: usize = 20;
/// A search for a recall advises tuning once it has this many far queries, which are enough to tune to.
pub const MIN_QUERIES_TO_TUNE: usize = 100;

/// A query is far if its nearest row in the whole index costs more than this. It is what a typical row's nearest costs
/// in a mere handful of rows.
#[derive(Clone, Copy)]
pub struct FarLimit(f32);

impl FarLimit {
    /// No query is far.
    pub const NONE: Self = Self(f32::INFINITY);
    pub const SAMPLE_ROWS: usize = 128;
    const MIN_SAMPLE_ROWS: usize = 32;

    /// The limit for rows of which these are a fair sample, of at most [`Self::SAMPLE_ROWS`].
    pub fn of(device: &Device, sample: MatrixView, metric: Metric) -> Result<Self> {
        if sample.rows() < Self::MIN_SAMPLE_ROWS {
            return Ok(Self::NONE);
        }
        let sample = sample.on_device("base", device)?;
        let nearest = search_parts(device, sample.view(), None, 1, &KnnParams::new(metric), |part| part.exactly())?;
        let mut costs = costs_of(nearest.distances(), || Ok(sample.clone()), metric)?;
        costs.sort_unstable_by(f32::total_cmp);
        Ok(Self(costs[costs.len() / 2]))
    }

    /// The limit that a cost must pass by more than rounding could explain.
    pub fn with_margin(self) -> Self {
        Self(self.0 + 1e-4 * self.0.abs())
    }

    pub fn exists(&self) -> bool {
        self.0 < f32::INFINITY
    }

    /// The numbers of the far queries, from each one's distance to the nearest row that was found.
    pub fn exceeded_by(
        &self,
        device: &Device,
        queries: MatrixView,
        nearest: &[f32],
        metric: Metric,
    ) -> Result<Vec<u32>> {
        let mut far = Vec::new();
        for (first, piece) in queries.pieces(device.hardware().scratch_limit(None) / queries.row_bytes() + 1) {
            let nearest = &nearest[first..first + piece.rows()];
            let costs = costs_of(nearest, || piece.on_device("queries", device), metric)?;
            far.extend((first as u32..).zip(costs).filter(|(_, cost)| *cost > self.0).map(|(number, _)| number));
        }
        Ok(far)
    }

    pub fn write(&self, out: &mut Writer) -> Result<()> {
        out.section(b"FAR ", &[self.0])
    }

    pub fn read(input: &mut Reader) -> Result<Self> {
        if input.version < 3 {
            return Ok(Self::NONE);
        }
        let limit = input.values::<f32>(b"FAR ", 1)?[0];
        if limit.is_nan() { Err(corrupt("section FAR holds no number")) } else { Ok(Self(limit)) }
    }
}

/// Costs that compare from one query to another. A product is therefore that of a query of unit length.
fn costs_of(distances: &[f32], queries: impl FnOnce() -> Result<DeviceMatrix>, metric: Metric) -> Result<Vec<f32>> {
    if metric != Metric::InnerProduct {
        return Ok(distances.to_vec());
    }
    let queries = queries()?;
    let device = queries.device();
    let inverse_norms = device.allocate(queries.rows())?;
    ops_of(device).check_values("queries", &queries, Some(&inverse_norms))?;
    Ok(device.read(&inverse_norms)?.into_iter().zip(distances).map(|(inverse, product)| -product * inverse).collect())
}

/// What an index does about far queries in one search.
pub struct SecondTry {
    pub limit: FarLimit,
    pub settings: SearchSettings,
}
