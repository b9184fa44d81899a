//! The settings of a search, for every kind of index.

use std::ops::ControlFlow;

#[cfg(feature = "unstable")]
use crate::base::Method;
use crate::base::{Progress, Reporter};
use crate::data::Label;
use crate::ops::SearchSettings;
use crate::store::{Filter, QueryFilters};

/// The settings of a search. What is not set is chosen to suit the data. An index ignores the settings of other kinds
/// of index, and warns once of each.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct SearchParams(pub(crate) SearchSettings);

impl SearchParams {
    /// Everything automatic.
    pub fn new() -> Self {
        Self::default()
    }

    /// The mean recall to reach. The index chooses its settings and its method, so setting `n_probes`, `itopk_size` or
    /// the like is an error. So is a recall that codes with no rows cannot reach.
    ///
    /// The first search for a recall and a k measures what it takes, unless `tune` has. That is saved with the index,
    /// and is measured again as the rows change.
    pub fn recall(mut self, recall: f64) -> Self {
        self.0.recall = Some(recall);
        self
    }

    /// How many of an IVF index's lists each query searches. More than there are means all.
    pub fn n_probes(mut self, lists: usize) -> Self {
        self.0.n_probes = Some(lists);
        self
    }

    /// Has an index of codes take this many times k candidates, and rank them exactly by the rows that it keeps. If it
    /// keeps any, the default is 4, and more for IVF-RaBitQ with 1 or 2 bits. With 1, the results are estimates.
    ///
    /// CAGRA ranks that many of its best exactly. By default, the coarser its compact copy is, the more it takes.
    pub fn refine_ratio(mut self, ratio: f64) -> Self {
        self.0.refine_ratio = Some(ratio);
        self
    }

    /// Returns only the rows that a filter passes. The search is widened, or scans those rows, so that recall holds.
    pub fn filter(mut self, filter: &Filter) -> Self {
        self.0.filter = Some(filter.clone());
        self
    }

    /// Gives each query its own filter, or [`Filter::all`] for none. Queries that have clones of one are searched
    /// together, wherever they are in the batch.
    ///
    /// A row must pass whichever are set of this, [`Self::filter`] and [`Self::labels`].
    pub fn filters(mut self, filters: &[Filter]) -> Self {
        self.0.query_filters = Some(QueryFilters::of_filters(filters));
        self
    }

    /// Gives each query a label, and returns only rows that have it. One that the index does not know has no rows.
    pub fn labels<'a>(mut self, labels: impl IntoIterator<Item = impl Into<Label<'a>>>) -> Self {
        self.0.labels = Some(QueryFilters::of_labels(labels.into_iter().map(Into::into)));
        self
    }

    /// As [`Self::labels`], with the same label for every query.
    pub fn label<'a>(mut self, label: impl Into<Label<'a>>) -> Self {
        self.0.labels = Some(QueryFilters::for_all(Filter::label(label)));
        self
    }

    /// Caps the bytes of a `range_search`'s results, at 12 for each; 4 GiB by default.
    pub fn result_limit(mut self, bytes: usize) -> Self {
        self.0.result_limit = Some(bytes);
        self
    }

    /// Caps the scratch memory, in bytes; 1 GiB by default. A larger batch runs in pieces, down to one query.
    pub fn scratch_limit(mut self, bytes: usize) -> Self {
        self.0.scratch_limit = Some(bytes);
        self
    }

    /// Has a blocking search call `callback` before its first piece and after each.
    pub fn progress(mut self, callback: impl Fn(Progress) -> ControlFlow<()> + Send + Sync + 'static) -> Self {
        self.0.progress = Reporter::new(callback);
        self
    }
}

#[cfg(feature = "unstable")]
impl SearchParams {
    /// Whether tensor cores rule rows out, where they can, or every row is evaluated in f32. The results are the same.
    pub fn tensor_cores(mut self, used: bool) -> Self {
        self.0.method = Some(if used { Method::Tiles } else { Method::Scan });
        self
    }
}
