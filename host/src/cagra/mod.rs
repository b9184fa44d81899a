//! The CAGRA graph index.

mod build;
mod changes;
mod codes;
mod descent;
mod engine;
mod file;
mod graph;
mod join;
mod landmarks;
mod optimize;
mod params;
mod rows;
mod sample;
mod search;
mod server;
mod settings;

use self::codes::Codes;
use self::graph::DeviceGraph;
pub use self::graph::Graph;
pub(crate) use self::landmarks::Landmarks;
pub use self::params::{BuildAlgo, CagraParams, Compression};
use self::rows::StoredRows;
use self::server::Servers;
pub use self::settings::{HashmapMode, SearchAlgo, SearchPlan};
pub(crate) use self::settings::{StartNodes, WalkSettings};
use crate::device::{Buffer, Guarded};
use crate::index::{Engine, Roster, kind_of_index};
use crate::{Device, MatrixView, Neighbors, Result, SearchParams};

const DEFAULT_ITOPK: usize = 64;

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
        Cagra::build(device, base.into(), ids, None, params).map(|index| Self(Guarded::new(device, index)))
    }

    /// The same with a graph that is taken as it is, so the degrees and `build_algo` are not read. Each row's short edges
    /// should come first.
    pub fn from_graph<'a>(
        device: &Device,
        base: impl Into<MatrixView<'a>>,
        ids: Option<&[u64]>,
        graph: &Graph,
        params: &CagraParams,
    ) -> Result<Self> {
        Cagra::build(device, base.into(), ids, Some(graph), params).map(|index| Self(Guarded::new(device, index)))
    }

    /// A copy of the graph.
    pub fn graph(&self) -> Result<Graph> {
        self.0.read().graph.download(self.device())
    }

    /// The settings in force. A graph that was given has no intermediate degree and no `build_algo`.
    pub fn params(&self) -> CagraParams {
        let index = self.0.read();
        let mut params = CagraParams::new(index.metric()).graph_degree(index.graph.degree);
        (params.build_algo, params.intermediate_graph_degree) = index.built.unzip();
        params.compression(index.compression()).storage(index.rows.matrix.element_type())
    }

    /// What a search of this many queries would do. Every setting that cannot hold is named in one error.
    pub fn search_plan(&self, queries: usize, k: usize, params: &SearchParams) -> Result<SearchPlan> {
        let params = SearchParams { planned_queries: Some(queries), ..params.clone() };
        let index = self.0.read();
        Ok(SearchPlan { walk: index.walk_plan(queries, k, &params.clone().selecting(&*index, queries)?.0)?, params })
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
        let found = self.search(queries, k, &SearchParams { steps: Some(steps.clone()), ..params.clone() })?;
        Ok((found, self.device().read(&steps)?))
    }

    /// Waits for the index's queued searches and its persistent kernel, and frees it. Dropping it does as much, and
    /// cannot report their failures.
    pub fn close(self) -> Result<()> {
        self.0.write()?.servers.stop()
    }
}

pub(crate) struct Cagra {
    /// First, so that they have stopped before anything is freed.
    servers: Servers,
    rows: StoredRows,
    ids: Option<Buffer>,
    graph: DeviceGraph,
    landmarks: Landmarks,
    codes: Option<Codes>,
    default_itopk: usize,
    /// The builder and its intermediate degree.
    built: Option<(BuildAlgo, usize)>,
    /// The settings with which it would be built again.
    asked: CagraParams,
    /// How many rows have come or gone since the compact copy and the default beam were chosen.
    untuned: usize,
    roster: Roster,
}

impl Cagra {
    fn new(rows: StoredRows, graph: DeviceGraph, landmarks: Landmarks) -> Self {
        let ((servers, ids, codes, built, roster), asked) = (Default::default(), CagraParams::new(rows.metric));
        Self {
            servers,
            rows,
            ids,
            graph,
            landmarks,
            codes,
            default_itopk: DEFAULT_ITOPK,
            built,
            asked,
            untuned: 0,
            roster,
        }
    }

    fn compression(&self) -> Compression {
        self.codes.as_ref().map_or(Compression::None, |codes| codes.compression)
    }
}
