//! What a search is asked to do: the user's settings, and the state of one call.

use std::ops::Range;
use std::sync::{Arc, Weak};

use crate::base::{IndexKind, Method, Reporter, WalkSettings};
use crate::device::{Buffer, Device};
use crate::store::{Catalog, Filter, QueryFilters, Selection};

/// The user's settings of a search. They outlive any call, and hold nothing about one.
#[derive(Clone, Debug, Default)]
pub struct SearchSettings {
    pub n_probes: Option<usize>,
    /// Whether the library chose the effort that these settings give. It may then choose the lists as it does by default,
    /// and scan the rows of a graph where that is quicker.
    pub has_own_effort: bool,
    /// Whether that effort was measured on the user's own queries, so that far ones need no second try.
    pub is_tuned: bool,
    /// The recall to reach. An index replaces it with settings before it searches.
    pub recall: Option<f64>,
    pub refine_ratio: Option<f64>,
    pub scratch_limit: Option<usize>,
    pub result_limit: Option<usize>,
    pub progress: Reporter,
    pub filter: Option<Filter>,
    pub query_filters: Option<QueryFilters>,
    /// Each query's label. An index moves these into `query_filters` before it searches.
    pub labels: Option<QueryFilters>,
    pub method: Option<Method>,
    pub walk: WalkSettings,
    pub start_nodes: Option<StartNodes>,
    /// If set, a graph search follows the plan for a batch of this size, whatever its own size is.
    pub planned_queries: Option<usize>,
}

/// The nodes at which the user wants each query's walk to start.
#[derive(Clone, Debug)]
pub struct StartNodes {
    pub nodes: Buffer<u32>,
    pub per_query: usize,
    /// One more than the largest of the nodes.
    pub end: usize,
}

impl SearchSettings {
    /// The settings for a batch that holds only the queries with these numbers.
    pub fn for_queries(&self, queries: &[u32]) -> Self {
        let query_filters = self.query_filters.as_ref().map(|filters| filters.for_queries(queries));
        Self { query_filters, ..self.clone() }
    }

    pub fn is_filtered(&self) -> bool {
        self.filter.is_some() || self.query_filters.is_some()
    }

    /// Whether one search could serve queries with either settings, if each query were given its own filter.
    pub fn can_join(&self, other: &Self) -> bool {
        let effort = |own: &Self| (own.n_probes, own.refine_ratio, own.walk, own.has_own_effort, own.is_tuned);
        let plan = |own: &Self| (own.method, own.planned_queries, own.scratch_limit, own.query_filters.is_some());
        let filters = [self, other].map(|own| own.filter.as_ref().map(Filter::identity));
        effort(self) == effort(other) && plan(self) == plan(other) && filters[0] == filters[1]
    }

    /// The names of the settings that are set, and that this kind of index does not read.
    pub fn ignored_by(&self, kind: IndexKind) -> impl Iterator<Item = &'static str> {
        let has_lists = kind == IndexKind::IvfFlat || kind.has_codes();
        let has_graph = kind == IndexKind::Cagra;
        let refines = has_graph || kind.has_codes();
        let walk = &self.walk;
        let settings = [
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
        ];
        settings.into_iter().filter_map(|(name, is_ignored)| is_ignored.then_some(name))
    }
}

/// One search of some queries. The queries' values travel beside it, since a search is checked and planned before they
/// reach the device.
#[derive(Clone)]
pub struct Request<'a> {
    pub settings: &'a SearchSettings,
    /// The number of queries.
    pub queries: usize,
    pub k: usize,
    /// The version of the index that is searched, under which filters cache the rows that they pass.
    pub version: Weak<()>,
    /// That version's labels. It is absent if the rows are not those of a user's index.
    pub catalog: Option<&'a Catalog>,
    /// The rows that these queries may return. If this is absent, they may return any.
    pub selection: Option<Arc<Selection>>,
    /// The offset of these queries in the caller's batch. It indexes `query_filters`, `start_nodes`, `left_out` and
    /// `steps`.
    pub first_query: usize,
    /// If set, query `q` never gets row `q + own_row`.
    pub own_row: Option<i64>,
    /// The size of batch that a graph's method is chosen for. All the parts of one call then follow the same plan.
    pub planned_queries: usize,
    /// The k that an IVF index's probes and candidates are chosen for. It is below `k` when extra results are fetched
    /// to break ties.
    pub planned_k: usize,
    /// For each of the caller's queries, a node that its walk must not visit.
    pub left_out: Option<Buffer<u32>>,
    /// Receives the number of steps that each of the caller's queries took.
    pub steps: Option<Buffer<u32>>,
}

impl<'a> Request<'a> {
    pub fn new(settings: &'a SearchSettings, queries: usize, k: usize) -> Self {
        Self {
            settings,
            queries,
            k,
            version: Weak::new(),
            catalog: None,
            selection: None,
            first_query: 0,
            own_row: None,
            planned_queries: settings.planned_queries.unwrap_or(queries),
            planned_k: k,
            left_out: None,
            steps: None,
        }
    }

    /// The request for a range of these queries.
    pub fn part(&self, queries: Range<usize>) -> Self {
        Self {
            queries: queries.len(),
            first_query: self.first_query + queries.start,
            own_row: self.own_row.map(|row| row + queries.start as i64),
            ..self.clone()
        }
    }

    /// The size of batch that the method is chosen for, when this many of the queries share a filter.
    pub fn planned_for(&self, queries: usize) -> usize {
        self.settings.planned_queries.unwrap_or(queries)
    }

    /// The selection, unless it holds every one of an index's `rows` and so rules nothing out.
    pub fn narrowing(&self, rows: usize) -> Option<&Selection> {
        self.selection.as_deref().filter(|selection| selection.len() < rows)
    }

    /// The bytes of scratch that the search may use.
    pub fn scratch_limit(&self, device: &Device) -> usize {
        device.hardware().scratch_limit(self.settings.scratch_limit)
    }
}
