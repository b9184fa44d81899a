//! The steps of a build.

use super::Cagra;
use super::clusters::join_by_clusters;
use super::descent::join_by_descent;
use super::params::CagraParams;
use super::rows::{adopt, choose_landmarks, edge_column, graph_rows};
use super::sample::RecallSample;
use super::tuning::{MIN_TUNED_ROWS, TUNING_K, adopt_codes, tune};
use crate::algo::{PackedRows, SelfJoin};
use crate::backend::ops_of;
use crate::base::{BuildAlgo, Error, MAX_DIM, MAX_GRAPH_ROWS, NewIds, Random, Reporter, Result, at_most};
use crate::data::{Graph, MatrixView};
use crate::device::Device;
use crate::index::dense::DenseShape;
use crate::ops::SearchSettings;
use crate::store::{Column, DenseStore, DeviceGraph, GraphRows, SearchGraph, packed_row_bytes};

/// Up to this many multiplications, the exact join takes no longer than clustering does.
const MAX_EXACT_WORK: f64 = 1e13;
/// A build's progress is counted in hundredths, of which finding the nearest rows takes this many.
const JOIN_SHARE: usize = 80;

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
        let [degree, intermediate] = params.degrees(rows.len)?;
        let device = &rows.device().clone();
        let ops = ops_of(device);
        let random = &mut Random::new(params.seed);
        let exact_work = (rows.len as f64).powi(2) * matrix.dim().max(64) as f64;
        let automatic = if exact_work <= MAX_EXACT_WORK { BuildAlgo::Exact } else { BuildAlgo::Clusters };
        let algo = params.build_algo.unwrap_or(automatic);
        let is_clustered = given.is_none() && degree > 0 && matches!(algo, BuildAlgo::Clusters | BuildAlgo::IvfPq);
        let is_tuned = rows.len >= MIN_TUNED_ROWS;
        let take_sample = || {
            let nodes = store.sample(RecallSample::size(rows.len), random);
            let all = PackedRows::new(matrix.clone(), None, rows.metric)?;
            RecallSample::new(&rows, nodes, intermediate.max(TUNING_K), &all, &SearchSettings::default())
        };
        let sample = (is_clustered || is_tuned).then(take_sample).transpose()?;
        let edges = match given {
            Some(given) => DeviceGraph::upload(device, given)?,
            None if degree == 0 => DeviceGraph::allocate(device, rows.len, 0)?,
            None => {
                let lists = DeviceGraph::allocate(device, rows.len, intermediate)?;
                let progress = &params.progress.part(0..JOIN_SHARE, 100);
                let join = SelfJoin { rows: matrix, lists: &lists, progress };
                let mut order = None;
                if let Some(sample) = sample.as_ref().filter(|_| is_clustered) {
                    let is_quantized = algo == BuildAlgo::IvfPq;
                    let kept = store.rows.format.kept;
                    order = Some(join_by_clusters(join, rows.metric, is_quantized, kept, sample, random.word())?);
                } else if algo == BuildAlgo::NnDescent {
                    join_by_descent(join, &store, &rows, random.word())?;
                } else {
                    let all = PackedRows::new(matrix.clone(), None, rows.metric)?;
                    join.run(&all, &SearchSettings::default(), None, None)?;
                }
                let forward = device.blocking(|work| ops.prune(lists, None, order.as_ref(), degree, work))?;
                ops.link(device, &forward, order.as_ref(), degree)?
            }
        };
        adopt(&mut store, edge_column(edges.degree), &edges.targets)?;
        let edges = DeviceGraph { targets: store.rows.columns.of(Column::Edges), ..edges };
        let landmarks = choose_landmarks(&store, &rows, &edges, random)?;
        let mut graph = SearchGraph::new(rows, edges, landmarks);
        tune(&mut graph, &store, params.compression, sample.as_ref().filter(|_| is_tuned))?;
        adopt_codes(&mut store, &graph)?;
        let built = given.is_none().then_some((algo, intermediate));
        Ok(Self::new(graph, store, built, CagraParams { progress: Reporter::default(), ..params.clone() }))
    }
}
