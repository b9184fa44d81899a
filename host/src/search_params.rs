//! The settings of a search, for every kind of index.

use std::ops::ControlFlow;

use crate::Progress;
use crate::plan::Method;
use crate::progress::Reporter;

/// The settings of a search. What is not set is chosen to suit the data, and an index ignores those of other kinds.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct SearchParams {
    pub(crate) n_probes: Option<usize>,
    pub(crate) refine_ratio: Option<f64>,
    pub(crate) scratch_limit: Option<usize>,
    pub(crate) progress: Reporter,
    pub(crate) row_mask: Option<crate::device::Buffer>,
    pub(crate) method: Option<Method>,
    /// If set, query `q` never gets row `q + own_row`.
    pub(crate) own_row: Option<i64>,
}

impl SearchParams {
    /// Everything automatic.
    pub fn new() -> Self {
        Self::default()
    }

    /// How many of an IVF index's lists each query searches. More than there are means all.
    pub fn n_probes(mut self, lists: usize) -> Self {
        self.n_probes = Some(lists);
        self
    }

    /// Has IVF-PQ take this many times k candidates, and rank them exactly by the rows that it keeps. It is 4 by default
    /// if the index keeps rows. With 1, the results are estimates.
    pub fn refine_ratio(mut self, ratio: f64) -> Self {
        self.refine_ratio = Some(ratio);
        self
    }

    /// Caps the scratch memory, in bytes; 1 GiB by default. A larger batch runs in pieces, down to one query.
    pub fn scratch_limit(mut self, bytes: usize) -> Self {
        self.scratch_limit = Some(bytes);
        self
    }

    /// Has a blocking search call `callback` before its first piece and after each.
    pub fn progress(mut self, callback: impl Fn(Progress) -> ControlFlow<()> + Send + Sync + 'static) -> Self {
        self.progress = Reporter::new(callback);
        self
    }

    /// The settings for the part of a batch that starts at this query.
    pub(crate) fn for_queries_from(&self, first: usize) -> Self {
        Self { own_row: self.own_row.map(|row| row + first as i64), ..self.clone() }
    }
}

#[cfg(feature = "unstable")]
impl SearchParams {
    /// Returns only the rows whose flag is set, by row number.
    pub fn row_mask(mut self, device: &crate::Device, allowed: &[bool]) -> crate::Result<Self> {
        self.row_mask = Some(device.upload(&crate::tiles::mask_words(allowed))?);
        Ok(self)
    }

    /// Whether tensor cores rule rows out, where they can, or every row is evaluated in f32. The results are the same.
    pub fn tensor_cores(mut self, used: bool) -> Self {
        self.method = Some(if used { Method::Tiles } else { Method::Scan });
        self
    }
}
