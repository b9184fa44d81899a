//! The steps of a build.

use super::Cagra;
use super::edges::EdgePlan;
use super::params::CagraParams;
use super::rows::{choose_landmarks, edge_column, graph_rows};
use super::tuning::{MIN_TUNED_ROWS, POOR_RECALL, TUNING_K, tune};
use crate::algo::{PackedRows, RecallSample};
use crate::base::{BuildAlgo, Error, MAX_DIM, MAX_GRAPH_ROWS, NewIds, Random, Reporter, Result, at_most};
use crate::data::{Graph, MatrixView};
use crate::device::Device;
use crate::index::dense::DenseShape;
use crate::store::{Column, DenseStore, DeviceGraph, GraphRows, SearchGraph, packed_row_bytes};

impl Cagra {
    /// Builds an index, or with a `given` graph, takes that as it is.
    pub fn build(
        device: &Device,
        base: MatrixView,
        ids: &NewIds,
        given: Option<&Graph>,
        params: &CagraParams,
    ) -> Result<Self> {
        params.metric.check_is_for_numbers("a CAGRA index")?;
        at_most("the dimension", base.dim(), MAX_DIM)?;
        at_most("the number of rows in a graph", base.rows(), MAX_GRAPH_ROWS)?;
        let mut params = params.clone();
        if let Some(given) = given {
            if given.rows() != base.rows() {
                let problem = format!("has {} rows, and the base has {}", given.rows(), base.rows());
                return Err(Error::invalid("graph", problem));
            }
            if params.graph_degree.is_some_and(|degree| degree != given.degree()) {
                tracing::warn!("`graph_degree` is ignored, since the given graph has degree {}", given.degree());
            }
            params.graph_degree = Some(given.degree()).filter(|degree| *degree > 0);
            params.intermediate_graph_degree = None;
        }
        let [degree, _] = params.degrees(base.rows())?;
        params.progress.report(0, 100)?;
        // The build holds a packed copy of the rows, which is larger than the codes that take its place.
        let payload = &[edge_column(degree), Column::Tiles.of(packed_row_bytes(base.dim()))];
        let shape = DenseShape { metric: params.metric, alignment: GraphRows::ALIGNMENT, payload };
        let index = Self::of_store(shape.build(device, base, ids, params.storage, params.keep_rows)?, given, &params)?;
        params.progress.report(100, 100)?;
        Ok(index)
    }

    /// An index of a store whose rows lie in one matrix, with no holes.
    pub(super) fn of_store(mut store: DenseStore, given: Option<&Graph>, params: &CagraParams) -> Result<Self> {
        assert!(store.is_whole());
        let rows = graph_rows(&store, params.metric);
        let matrix = &rows.matrix.first;
        let device = &rows.device().clone();
        let [degree, intermediate] = params.degrees(rows.len)?;
        let random = &mut Random::new(params.seed);
        let plan = (given.is_none() && degree > 0).then(|| EdgePlan::new(&rows, params)).transpose()?;
        let is_tuned = rows.len >= MIN_TUNED_ROWS;
        let take_sample = || {
            let size = RecallSample::size(rows.len);
            let nodes = match plan.as_ref().and_then(EdgePlan::originals) {
                Some(nodes) => random.spread(size, nodes.len()).into_iter().map(|at| nodes[at as usize]).collect(),
                None => store.sample(size, random),
            };
            let queries = matrix.gather(&nodes)?;
            let all = PackedRows::new(matrix.clone(), None, rows.metric)?;
            let settings = plan.as_ref().map(EdgePlan::among_originals).unwrap_or_default();
            RecallSample::new(nodes, queries, intermediate.max(TUNING_K), &all, &settings)
        };
        let sample = (is_tuned || plan.as_ref().is_some_and(EdgePlan::is_clustered)).then(take_sample).transpose()?;

        let degree = given.map_or(degree, Graph::degree);
        store.rows.columns.replace(edge_column(degree))?;
        let edges = DeviceGraph { targets: store.rows.columns.of(Column::Edges), nodes: rows.len, degree, patch: None };
        let built = match (given, &plan) {
            (Some(given), _) => device.blocking(|work| work.upload(&edges.targets, given.edges())).map(|()| None)?,
            (None, Some(plan)) => Some((plan.algo, plan.fill(&edges, &store, sample.as_ref(), random)?)),
            (None, None) => Some((params.build_algo.unwrap_or(BuildAlgo::Exact), intermediate)),
        };
        let has_copies = plan.is_some_and(|plan| plan.groups.is_some());
        let landmarks = choose_landmarks(&store, &rows, &edges, random)?;
        let mut graph = SearchGraph { has_copies, ..SearchGraph::new(rows, edges, landmarks) };
        let recall = tune(&mut graph, &mut store, params.compression, sample.as_ref().filter(|_| is_tuned))?;
        if let Some(recall) = recall.filter(|recall| *recall < POOR_RECALL) {
            let effect = if graph.can_be_packed() { ", so searches with no settings scan every row" } else { "" };
            tracing::warn!(
                "even with a wide beam, this graph finds only {recall:.2} of the nearest rows of a sample{effect}: \
                 raise `graph_degree`, or use a flat index"
            );
        }
        let mut index = Self::new(graph, store, built, CagraParams { progress: Reporter::default(), ..params.clone() });
        index.measure_far_limit()?;
        Ok(index)
    }
}
