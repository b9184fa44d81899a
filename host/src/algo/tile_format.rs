//! Choosing between f16 and int8 for the first pass.
//!
//! int8 has twice the speed and half the size, but a wider bound, so more rows are left for the ranking in f32. How
//! many more depends on the data, so it is measured: a few of the rows are searched for in a sample of them.

use std::ops::RangeInclusive;

use super::PackedRows;
use crate::backend::ops_of;
use crate::base::{Error, KeptRows, Metric, Random, Result};
use crate::data::DeviceMatrix;
use crate::device::Device;
use crate::ops::{Int8Use, NarrowingOps};
use crate::store::{Int8Range, Normalization, RowFormat};

/// From this dimension on, a pass over all the rows is bound by its products, so int8 makes it quicker.
pub const MIN_QUICKER_INT8_DIM: usize = 96;
/// With fewer rows than this, a search is mostly launches, and int8 would save nothing.
const MIN_ROWS: usize = 1 << 16;
/// Up to this dimension, a row takes one step in both formats.
const MAX_ONE_STEP_DIM: usize = 16;
/// Products with longer rows of unsigned bytes could pass the limit of a score.
const MAX_IN_PLACE_DIM: usize = 8192;
/// The sample is one row in this many. Rows that int8 cannot tell apart are then noticed if they come in groups that
/// would overflow a query's candidates.
const SAMPLE_SHARE: usize = 64;
const MIN_SAMPLE_ROWS: usize = 4096;
const MAX_SAMPLE_VALUES: usize = 1 << 26;
/// A normalization for f16 needs no trial, and so a smaller sample.
const F16_SAMPLE_ROWS: usize = 1024;
const TRIAL_QUERIES: usize = 64;
const TRIAL_K: usize = 10;
/// int8 is taken if the trial leaves a query at most this many candidates, on average. More rows leave more candidates,
/// and int8 saves more on them, so from a million rows on the limit grows with their square root.
const MAX_TRIAL_CANDIDATES: RangeInclusive<usize> = 96..=512;

/// Whether an index would gain from int8, if that makes its search quicker from `min_dim` dimensions on.
pub fn wants_int8(format: RowFormat, min_dim: usize) -> bool {
    match format.kept {
        // Rows are kept on the host to save the device's memory, which int8 does at any dimension.
        KeptRows::Host => true,
        // Reading more candidates from a file costs far more than int8 saves.
        KeptRows::File => false,
        _ => format.dim >= min_dim,
    }
}

/// Rows for which a format is to be chosen.
pub struct FormatChoice<'a> {
    pub device: &'a Device,
    pub metric: Metric,
    pub rows: usize,
    pub dim: usize,
    /// Whether the caller would gain from int8, if it suits the rows.
    pub is_wanted: bool,
    /// Whether tensor cores could read the rows where they lie, as `RowStore::has_cells_of_bytes` says.
    pub has_cells_of_bytes: bool,
}

impl FormatChoice<'_> {
    /// A normalization for int8, if that format is to be used. `gather` copies the rows with the given numbers.
    pub fn int8(&self, gather: impl FnOnce(&[u32]) -> Result<DeviceMatrix>) -> Result<Option<Normalization>> {
        let Some(ops) = ops_of(self.device).narrowing().filter(|_| self.metric != Metric::Hamming) else {
            return Ok(None);
        };
        let forced = self.device.forces_int8();
        let is_long_enough = self.dim > MAX_ONE_STEP_DIM;
        let may_pay = self.is_wanted && self.rows >= MIN_ROWS && is_long_enough;
        let may_be_in_place = self.has_cells_of_bytes && self.metric != Metric::Cosine && self.dim <= MAX_IN_PLACE_DIM;
        if self.rows == 0 || !forced.unwrap_or(may_pay || may_be_in_place && self.rows >= MIN_SAMPLE_ROWS) {
            return Ok(None);
        }
        let count = (self.rows / SAMPLE_SHARE).min(MAX_SAMPLE_VALUES / self.dim).max(MIN_SAMPLE_ROWS);
        let sample = gather(&Random::new(0).spread(count, self.rows))?;
        let usages = [(Int8Use::InPlace, may_be_in_place), (Int8Use::Search, may_pay || forced.is_some())];
        for (usage, _) in usages.into_iter().filter(|(_, is_possible)| *is_possible) {
            let normalization = ops.fit_int8(&sample, self.metric, usage)?;
            if forced.is_some() || passes_trial(ops, sample.clone(), &normalization, self.rows)? {
                return Ok(Some(normalization));
            }
        }
        Ok(None)
    }

    /// A normalization for f16, or under the Hamming distance for bits. `gather` is as for [`Self::int8`].
    pub fn f16(&self, gather: impl FnOnce(&[u32]) -> Result<DeviceMatrix>) -> Result<Normalization> {
        let sample = gather(&Random::new(0).spread(F16_SAMPLE_ROWS, self.rows))?;
        ops_of(self.device).fit_normalization(self.device, sample.view(), self.metric)
    }
}

fn passes_trial(
    ops: &dyn NarrowingOps,
    sample: DeviceMatrix,
    normalization: &Normalization,
    rows: usize,
) -> Result<bool> {
    let device = &normalization.device;
    let queries = sample.gather(&Random::new(1).spread(TRIAL_QUERIES, sample.rows()))?;
    // The trial counts its loose rows apart from those of the index, and packs its sample.
    let loose_rows = device.upload(&[0])?;
    let int8 = normalization.int8.clone().map(|range| Int8Range { loose_rows, is_in_place: false, ..range });
    let packed = match PackedRows::with(sample, None, Normalization { int8, ..normalization.clone() }) {
        // Packing all the rows finds the value again, and says where it is.
        Err(Error::BadValue { .. }) => return Ok(false),
        packed => packed?,
    };
    // Each query also finds itself.
    let counts = ops.count_candidates(packed.exact(None), &queries, TRIAL_K + 1)?;
    let total: usize = counts.iter().map(|count| *count as usize).sum();
    let (least, most) = MAX_TRIAL_CANDIDATES.into_inner();
    let limit = (least * rows.isqrt() / 1000).clamp(least, most);
    Ok(!counts.is_empty() && total <= limit * counts.len())
}

/// How many rows are *loose*, which means so far outside the range of int8 that they are candidates for most queries.
#[derive(Clone, Copy, PartialEq)]
pub enum LooseRows {
    Few,
    /// A new index should use f16. One that has int8 may keep it, so that it does not switch back and forth.
    Many,
    TooMany,
}

impl LooseRows {
    /// Every query ranks every loose row in f32, so only a small number can be borne.
    pub fn among(rows: usize, normalization: &Normalization) -> Result<Self> {
        let few = 256 + rows / 65_536;
        Ok(match normalization.loose_rows()? {
            loose if loose <= few || normalization.device.forces_int8().is_some() => Self::Few,
            loose if loose <= 2 * few => Self::Many,
            _ => Self::TooMany,
        })
    }
}
