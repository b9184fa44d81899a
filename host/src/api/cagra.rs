//! The CAGRA graph index.

use super::search_params::SearchParams;
use super::verbs::kind_of_index;
use super::walk_params::SearchPlan;
use crate::algo::resolve_filters;
use crate::backend::ops_of;
use crate::base::Result;
use crate::data::{Graph, MatrixView, Neighbors, Tags};
use crate::device::Device;
use crate::index::cagra::{Cagra, CagraParams};
use crate::index::{Guarded, IndexState, Snapshot};
use crate::ops::{Request, SearchSettings};

/// An index that links each row to rows near it, and answers a query by walking along the links.
///
/// A walk may miss neighbours. Each distance that it reports is the exact one.
///
/// ```
/// use nearwarp::{CagraIndex, CagraParams, Device, Matrix, Metric, SearchParams};
///
/// let base = Matrix::new((0..200).map(|value| value as f32).collect(), 1)?;
/// let index = CagraIndex::build(&Device::auto()?, &base, None, &CagraParams::new(Metric::L2).graph_degree(8))?;
/// let found = index.search(&Matrix::new(vec![41.25f32], 1)?, 3, &SearchParams::new().itopk_size(32))?;
/// assert_eq!(found.ids(), [41, 42, 40]);
/// # Ok::<(), nearwarp::Error>(())
/// ```
pub struct CagraIndex(pub(crate) Guarded<Cagra>);

kind_of_index!(CagraIndex, Cagra);

impl CagraIndex {
    /// Builds an index of `base`. Ids are row numbers unless given; given ones are distinct and below 2^63.
    ///
    /// A [`crate::DeviceMatrix`] of the storage type is shared if its address and pitch are multiples of 16 bytes.
    pub fn build<'a>(
        device: &Device,
        base: impl Into<MatrixView<'a>>,
        ids: Option<&[u64]>,
        params: &CagraParams,
    ) -> Result<Self> {
        Self::build_with(device, base, &Tags::of_ids(ids), params)
    }

    /// As [`Self::build`], for rows that have keys or labels.
    pub fn build_with<'a>(
        device: &Device,
        base: impl Into<MatrixView<'a>>,
        tags: &Tags,
        params: &CagraParams,
    ) -> Result<Self> {
        Self::new(device, base.into(), tags, None, params)
    }

    /// Builds an index with a graph that is taken as it is, so the degrees and `build_algo` are not read. Each row's
    /// short edges should come first.
    pub fn from_graph<'a>(
        device: &Device,
        base: impl Into<MatrixView<'a>>,
        ids: Option<&[u64]>,
        graph: &Graph,
        params: &CagraParams,
    ) -> Result<Self> {
        Self::new(device, base.into(), &Tags::of_ids(ids), Some(graph), params)
    }

    fn new(
        device: &Device,
        base: MatrixView,
        tags: &Tags,
        graph: Option<&Graph>,
        params: &CagraParams,
    ) -> Result<Self> {
        Guarded::build(base.rows(), tags, |ids| Cagra::build(device, base, ids, graph, params)).map(Self)
    }

    /// A copy of the graph.
    pub fn graph(&self) -> Result<Graph> {
        self.0.snapshot().state.numbered_graph()
    }

    /// The settings in force. A graph that was given has no intermediate degree and no `build_algo`.
    pub fn params(&self) -> CagraParams {
        let index = &self.0.snapshot().state;
        let Cagra { graph, built, .. } = index;
        let mut params = CagraParams::new(graph.rows.metric).graph_degree(graph.edges.degree);
        (params.build_algo, params.intermediate_graph_degree) = built.unzip();
        params.keep_rows = index.store().format.unusual_place();
        params.compression(graph.compression()).storage(graph.rows.matrix.element_type())
    }

    /// What a search of this many queries would do. Every setting that cannot hold is named in one error.
    pub fn search_plan(&self, queries: usize, k: usize, params: &SearchParams) -> Result<SearchPlan> {
        let index = self.0.snapshot();
        let any_kind: &Snapshot<dyn IndexState> = &*index;
        let resolved = any_kind.resolved(&params.0, queries, k)?.into_owned();
        let settings = SearchSettings { planned_queries: Some(queries), ..resolved };
        settings.query_filters.iter().try_for_each(|filters| filters.check_len("filters", queries))?;
        let graph = &index.state.graph;
        let request = any_kind.request(&settings, queries, k);
        let request = Request { queries, ..resolve_filters(graph.view(), &request)? };
        Ok(SearchPlan { walk: ops_of(self.device()).plan_walk(graph, &request)?, params: SearchParams(settings) })
    }

    /// [`Self::search`], which also gives the number of steps that each query's walk took.
    pub fn search_with_steps<'a>(
        &self,
        queries: impl Into<MatrixView<'a>>,
        k: usize,
        params: &SearchParams,
    ) -> Result<(Neighbors, Vec<u32>)> {
        let queries = queries.into();
        let steps = self.device().upload(&vec![0u32; queries.rows()])?;
        let index = self.guarded().current();
        let found = index.search(queries, k, &*index.resolved(&params.0, queries.rows(), k)?, Some(steps.clone()))?;
        Ok((found, self.device().read(&steps)?))
    }

    /// Waits for the index's queued searches and its persistent kernel, and frees it. Dropping it does as much, and
    /// cannot report their failures.
    pub fn close(self) -> Result<()> {
        self.0.wait_for_queued()?;
        self.0.snapshot().state.servers.stop()
    }
}
