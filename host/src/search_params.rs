//! The settings of a search, for every kind of index.

use std::ops::ControlFlow;
use std::sync::Arc;

use crate::cagra::{StartNodes, WalkSettings};
use crate::device::Buffer;
use crate::file::Kind;
use crate::index::{Engine, Selection};
use crate::plan::Method;
use crate::progress::Reporter;
use crate::{Error, Filter, Progress, Result};

/// The settings of a search. What is not set is chosen to suit the data. An index ignores the settings of other kinds
/// of index, and warns once of each.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct SearchParams {
    pub(crate) n_probes: Option<usize>,
    pub(crate) refine_ratio: Option<f64>,
    pub(crate) scratch_limit: Option<usize>,
    pub(crate) progress: Reporter,
    pub(crate) result_limit: Option<usize>,
    pub(crate) filter: Option<Filter>,
    pub(crate) query_filters: Option<Arc<[Filter]>>,
    /// What the filter of the queries at hand passes.
    pub(crate) selection: Option<Arc<Selection>>,
    pub(crate) method: Option<Method>,
    /// If set, query `q` never gets row `q + own_row`.
    pub(crate) own_row: Option<i64>,
    pub(crate) walk: WalkSettings,
    /// The size of batch that a graph's plan is made for, if it is not that of the queries at hand.
    pub(crate) planned_queries: Option<usize>,
    /// The k that an IVF index's probes and candidates are chosen for, if more results than that are fetched.
    pub(crate) planned_k: Option<usize>,
    /// Where the queries at hand start among their filters, and the rows of the next three.
    pub(crate) first_query: usize,
    pub(crate) start_nodes: Option<StartNodes>,
    /// For each query, a node that its walk keeps away from.
    pub(crate) left_out: Option<Buffer>,
    /// Gets the number of steps that each walk took.
    pub(crate) steps: Option<Buffer>,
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

    /// Returns only the ids that a filter passes. The search is widened, or scans those rows, so that recall holds.
    pub fn filter(mut self, filter: &Filter) -> Self {
        self.filter = Some(filter.clone());
        self
    }

    /// The same with one filter for each query. Neighbouring queries that have clones of one are searched together.
    ///
    /// If [`Self::filter`] is set too, a row must pass both.
    pub fn filters(mut self, filters: &[Filter]) -> Self {
        self.query_filters = Some(filters.into());
        self
    }

    /// Caps the bytes of a `range_search`'s results, at 12 for each; 4 GiB by default.
    pub fn result_limit(mut self, bytes: usize) -> Self {
        self.result_limit = Some(bytes);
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

    /// The settings for a batch of only these queries.
    pub(crate) fn for_queries(&self, queries: &[u32]) -> Self {
        let filters_of = |all: &Arc<[Filter]>| queries.iter().map(|query| all[*query as usize].clone()).collect();
        Self { query_filters: self.query_filters.as_ref().map(filters_of), ..self.clone() }
    }

    /// Each setting that only some kinds of index read, and whether it is set and this kind ignores it.
    pub(crate) fn ignored_by(&self, kind: Kind) -> [(&'static str, bool); 10] {
        let has_lists = matches!(kind, Kind::IvfFlat | Kind::IvfPq);
        let has_graph = kind == Kind::Cagra;
        let refines = has_graph || kind == Kind::IvfPq;
        let walk = &self.walk;
        [
            ("n_probes", self.n_probes.is_some() && !has_lists),
            ("refine_ratio", self.refine_ratio.is_some_and(|ratio| ratio != 1.0) && !refines),
            ("itopk_size", walk.itopk_size.is_some() && !has_graph),
            ("search_width", walk.search_width.is_some() && !has_graph),
            ("min_iterations", walk.min_iterations > 0 && !has_graph),
            ("max_iterations", walk.max_iterations.is_some() && !has_graph),
            ("algo", walk.algo.is_some() && !has_graph),
            ("max_queries", walk.max_queries.is_some() && !has_graph),
            ("persistent", walk.persistent && !has_graph),
            ("start_nodes", self.start_nodes.is_some() && !has_graph),
        ]
    }

    pub(crate) fn check_filters(&self, queries: usize) -> Result<()> {
        match self.query_filters.as_ref().filter(|filters| filters.len() != queries) {
            Some(filters) => {
                Err(Error::invalid("filters", format!("there are {} for {queries} queries", filters.len())))
            }
            None => Ok(()),
        }
    }

    /// The settings with the first query's filter applied to an index, and how many of the queries in a row share it.
    pub(crate) fn selecting<E: Engine + ?Sized>(mut self, index: &E, queries: usize) -> Result<(Self, usize)> {
        let filters =
            self.query_filters.as_ref().and_then(|all| all.get(self.first_query..)).filter(|rest| !rest.is_empty());
        let run =
            filters.map_or(queries, |rest| rest.iter().take(queries).take_while(|filter| filter.is(&rest[0])).count());
        match (filters, &self.filter) {
            (Some(rest), batch_filter) => self.selection = Some(rest[0].selection(index, batch_filter.as_ref())?),
            (None, Some(batch_filter)) => self.selection = Some(batch_filter.selection(index, None)?),
            (None, None) => {}
        }
        if filters.is_some() {
            self.planned_queries = Some(run);
        }
        Ok((self, run))
    }

    /// The selection, unless it has all of an index's rows.
    pub(crate) fn narrowing(&self, rows: usize) -> Option<&Selection> {
        self.selection.as_deref().filter(|selection| selection.len() < rows)
    }
}

#[cfg(feature = "unstable")]
impl SearchParams {
    /// Whether tensor cores rule rows out, where they can, or every row is evaluated in f32. The results are the same.
    pub fn tensor_cores(mut self, used: bool) -> Self {
        self.method = Some(if used { Method::Tiles } else { Method::Scan });
        self
    }
}
