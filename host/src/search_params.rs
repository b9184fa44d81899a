//! The settings of a search, for every kind of index.

use std::ops::ControlFlow;

use crate::cagra::{StartNodes, WalkSettings};
use crate::device::Buffer;
use crate::plan::Method;
use crate::progress::Reporter;
use crate::{Device, Error, Progress, Result};

/// The settings of a search. What is not set is chosen to suit the data, and an index ignores those of other kinds.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct SearchParams {
    pub(crate) n_probes: Option<usize>,
    pub(crate) refine_ratio: Option<f64>,
    pub(crate) scratch_limit: Option<usize>,
    pub(crate) progress: Reporter,
    pub(crate) row_mask: Option<RowMask>,
    pub(crate) method: Option<Method>,
    /// If set, query `q` never gets row `q + own_row`.
    pub(crate) own_row: Option<i64>,
    pub(crate) walk: WalkSettings,
    /// The size of batch that a graph's plan is made for, if it is not that of the queries at hand.
    pub(crate) planned_queries: Option<usize>,
    /// Where the queries at hand start among the rows of the next three.
    pub(crate) first_query: usize,
    pub(crate) start_nodes: Option<StartNodes>,
    /// For each query, a node that its walk keeps away from.
    pub(crate) left_out: Option<Buffer>,
    /// Gets the number of steps that each walk took.
    pub(crate) steps: Option<Buffer>,
}

#[derive(Clone, Debug)]
pub(crate) struct RowMask {
    pub words: Buffer,
    pub rows: usize,
    pub allowed: usize,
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
    ///
    /// CAGRA ranks that many of its best exactly. By default, the coarser its compact copy is, the more it takes.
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

    /// The settings for the part of a batch of `queries` that starts at this query.
    pub(crate) fn for_queries_from(&self, first: usize, queries: usize) -> Self {
        Self {
            own_row: self.own_row.map(|row| row + first as i64),
            first_query: self.first_query + first,
            planned_queries: self.planned_queries.or(Some(queries)),
            ..self.clone()
        }
    }

    pub(crate) fn check_mask(&self, device: &Device, rows: usize) -> Result<()> {
        if self.row_mask.as_ref().is_some_and(|mask| !device.owns(&mask.words) || mask.rows != rows) {
            return Err(Error::invalid("row_mask", "must be on the index's device, with a flag for each row"));
        }
        Ok(())
    }
}

#[cfg(feature = "unstable")]
impl SearchParams {
    /// Returns only the rows whose flag is set, by row number.
    pub fn row_mask(mut self, device: &Device, allowed: &[bool]) -> Result<Self> {
        let words = device.upload(&crate::tiles::mask_words(allowed))?;
        self.row_mask =
            Some(RowMask { words, rows: allowed.len(), allowed: allowed.iter().filter(|flag| **flag).count() });
        Ok(self)
    }

    /// Whether tensor cores rule rows out, where they can, or every row is evaluated in f32. The results are the same.
    pub fn tensor_cores(mut self, used: bool) -> Self {
        self.method = Some(if used { Method::Tiles } else { Method::Scan });
        self
    }
}
