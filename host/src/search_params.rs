//! The settings of a search, for every kind of index.

use std::ops::ControlFlow;

use crate::Progress;
use crate::progress::Reporter;

/// The settings of a search. What is not set is chosen to suit the data.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct SearchParams {
    pub(crate) scratch_limit: Option<usize>,
    pub(crate) progress: Reporter,
    pub(crate) row_mask: Option<crate::device::Buffer>,
    pub(crate) without_filter: bool,
}

impl SearchParams {
    /// Everything automatic.
    pub fn new() -> Self {
        Self::default()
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
}

#[cfg(feature = "unstable")]
impl SearchParams {
    /// Returns only the rows whose flag is set, by row number.
    pub fn row_mask(mut self, device: &crate::Device, allowed: &[bool]) -> crate::Result<Self> {
        self.row_mask = Some(device.upload(&crate::tiles::mask_words(allowed))?);
        Ok(self)
    }

    /// Evaluates every row in f32, with no tensor cores. The results are the same, so this is the filter's oracle.
    pub fn without_filter(mut self) -> Self {
        self.without_filter = true;
        self
    }
}
