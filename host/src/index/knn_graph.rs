//! The kNN graph of some rows, exact or at a given recall.
//!
//! The exact graph of many rows starts from an approximate one, which tells each row a radius that holds its k nearest.
//! With the rows sorted by radius, a pair that matters to either of its rows is within the radius of the later one. So
//! the self-join finds them all, and scores each pair once where a search would score it twice.

use super::clusters::Clusters;
use super::knn_at_recall::{RECALL_SAMPLE_ROWS, aim_for, check_recall, knn_at_recall, suits_clusters};
use crate::algo::{
    FoundPairs, KnnParams, PackedRows, RecallSample, SelfJoin, SelfSearch, knn_on_device, search_to_host,
};
use crate::backend::ops_of;
use crate::base::{MAX_DIM, Random, Reporter, Result, at_most, check_ids, parallel, unless_out_of_memory};
use crate::data::{DeviceMatrix, DeviceNeighbors, MatrixView, Neighbors, rank_of};
use crate::device::{Buffer, Device};
use crate::ops::{MaxCosts, NearestLists, PairSink, Request, SearchSettings};
use crate::store::TileOrder;

/// For more neighbours than this, evaluating them takes longer than scoring the pairs that a self-join spares.
const MAX_JOINED_K: usize = 64;
/// The recall of the graph that gives the radii is measured on this many rows.
const RADIUS_SAMPLE_ROWS: usize = 256;
/// That recall. With less, more pairs are evaluated in vain.
const RADIUS_RECALL: f64 = 0.75;
/// A row has room for this many times k rows within its radius. One that has more is searched on its own.
const ROOM_PER_NEIGHBOR: usize = 8;
/// Rows are left to a plain search if the first pass leaves one more than this many candidates for each neighbour.
const MAX_CANDIDATES_PER_NEIGHBOR: usize = 48;
/// The progress of an exact graph is counted in hundredths, of which the radii take this many.
const RADIUS_SHARE: usize = 20;

/// The `k` nearest other rows to each row of `base`. It is exact unless [`KnnParams::recall`] is set.
///
/// The rows need not fit on the device.
///
/// ```
/// use nearwarp::{Device, KnnParams, Matrix, Metric, knn_graph};
///
/// let base = Matrix::new(vec![0.0f32, 5.0, 9.0], 1)?;
/// assert_eq!(knn_graph(&Device::auto()?, &base, 1, &KnnParams::new(Metric::L2))?.ids(), [1, 2, 1]);
/// # Ok::<(), nearwarp::Error>(())
/// ```
pub fn knn_graph<'a>(
    device: &Device,
    base: impl Into<MatrixView<'a>>,
    k: usize,
    params: &KnnParams,
) -> Result<Neighbors> {
    let base = base.into();
    let Some(graph) = by_clusters(device, base, k, params)? else {
        return knn_at_recall(device, base, None, k, params);
    };
    let mut found = Neighbors::missing(base.rows(), k, params.metric.largest_first())?;
    device.blocking(|work| found.download(0, &graph, work))?;
    Ok(found)
}

/// [`knn_graph`], with the results left on the device.
pub fn knn_graph_on_device<'a>(
    device: &Device,
    base: impl Into<MatrixView<'a>>,
    k: usize,
    params: &KnnParams,
) -> Result<DeviceNeighbors> {
    let base = base.into();
    if let Some(graph) = by_clusters(device, base, k, params)? {
        return Ok(graph);
    }
    if params.recall.is_some() {
        return DeviceNeighbors::upload(device, &knn_at_recall(device, base, None, k, params)?);
    }
    let plain = KnnParams { exclude_self: params.exclude_self.or(Some(true)), ..params.clone() };
    knn_on_device(device, base, base, k, &plain)
}

/// The graph, unless a search in parts is the better way to it or the only one that fits.
fn by_clusters(device: &Device, base: MatrixView, k: usize, params: &KnnParams) -> Result<Option<DeviceNeighbors>> {
    check_recall(params)?;
    at_most("the dimension", base.dim(), MAX_DIM)?;
    let rows = base.rows();
    if !suits_clusters(device, base, rows, k, params.metric) {
        return Ok(None);
    }
    params.ids.as_deref().map(|ids| check_ids(ids, rows)).transpose()?;
    params.search.progress.report(0, rows)?;
    let find = || {
        let join = GraphJoin { rows: base.on_device("base", device)?, k, params };
        if let Some(graph) = params.recall.map(|recall| join.at_recall(recall)).transpose()?.flatten() {
            return Ok(Some(graph));
        }
        join.exactly()
    };
    Ok(unless_out_of_memory(find())?.flatten())
}

struct GraphJoin<'a> {
    rows: DeviceMatrix,
    k: usize,
    params: &'a KnnParams,
}

impl GraphJoin<'_> {
    fn device(&self) -> &Device {
        self.rows.device()
    }

    fn excludes_self(&self) -> bool {
        self.params.exclude_self.unwrap_or(true)
    }

    /// The rows, as packed for this many queries.
    fn packed(&self, ids: Option<&[u64]>, queries: usize) -> Result<PackedRows> {
        PackedRows::build(self.device(), self.rows.view(), ids, self.params.metric, queries, TileOrder::Scattered)
    }

    fn sample(&self, count: usize, packed: &PackedRows) -> Result<RecallSample> {
        let chosen = Random::new(0).spread(count, self.rows.rows());
        let queries = self.rows.gather(&chosen)?;
        RecallSample::new(chosen, queries, self.k, packed, &SearchSettings::default())
    }

    /// The graph that clusters give, unless they would have to be probed too widely for the sample to get this recall.
    fn approximate(
        &self,
        (sample, recall): (&RecallSample, f64),
        ids: Option<&Buffer<u64>>,
        progress: &Reporter,
    ) -> Result<Option<DeviceNeighbors>> {
        let clusters = Clusters::new(&self.rows, None, self.params.metric, false, 0)?;
        let (settings, true) = clusters.settings_for(sample, self.k, recall)? else { return Ok(None) };
        let settings = SearchSettings { scratch_limit: self.params.search.scratch_limit, ..settings };
        let graph = DeviceNeighbors::new(self.device(), self.rows.rows(), self.k)?;
        let search = SelfSearch { rows: &self.rows, order: Some(&clusters.order), progress };
        search.fill_results((&clusters.refined(ids), &settings), self.excludes_self(), &graph)?;
        Ok(Some(graph))
    }

    fn at_recall(&self, recall: f64) -> Result<Option<DeviceNeighbors>> {
        let sample = self.sample(RECALL_SAMPLE_ROWS, &self.packed(None, RECALL_SAMPLE_ROWS)?)?;
        let Some(aim) = aim_for(recall, sample.len() * self.k) else { return Ok(None) };
        let ids = self.params.ids.as_deref().map(|ids| self.device().upload(ids)).transpose()?;
        self.approximate((&sample, aim), ids.as_ref(), &self.params.search.progress)
    }

    fn exactly(&self) -> Result<Option<DeviceNeighbors>> {
        if self.k > MAX_JOINED_K || !self.excludes_self() {
            return Ok(None);
        }
        let Some(max_costs) = self.radii()? else { return Ok(None) };
        let graph = DeviceNeighbors::new(self.device(), self.rows.rows(), self.k)?;
        let left = self.join(&max_costs, &graph)?;
        self.search_alone(&left, &graph)?;
        Ok(Some(graph))
    }

    /// For each row, a cost that k other rows are within. It is `None` if a plain search suits the rows better.
    fn radii(&self) -> Result<Option<Vec<f32>>> {
        let device = self.device();
        let count = self.rows.rows();
        let packed = self.packed(None, count)?;
        let sample = self.sample(RADIUS_SAMPLE_ROWS, &packed)?;
        let candidates = match ops_of(device).narrowing() {
            Some(ops) => ops.count_candidates(packed.exact(None), sample.queries(), self.k + 1)?,
            None => Vec::new(),
        };
        let total: usize = candidates.iter().map(|count| *count as usize).sum();
        drop(packed);
        if total > MAX_CANDIDATES_PER_NEIGHBOR * (self.k + 1) * candidates.len() {
            return Ok(None);
        }
        let progress = self.params.search.progress.part(0..RADIUS_SHARE, 100);
        let Some(graph) = self.approximate((&sample, RADIUS_RECALL), None, &progress)? else { return Ok(None) };
        let sign = if self.params.metric.largest_first() { -1.0 } else { 1.0 };
        // A row whose clusters held fewer than k others gets no radius, and is searched on its own.
        let cost_of = |distance: f32| if distance.is_finite() { sign * distance } else { f32::NEG_INFINITY };
        Ok(Some(graph.distances_at(self.k - 1)?.into_iter().map(cost_of).collect()))
    }

    /// Fills in the graph from the pairs within each row's radius. Returns the rows that had too few or too many.
    fn join(&self, max_costs: &[f32], graph: &DeviceNeighbors) -> Result<Vec<u32>> {
        let device = self.device();
        let metric = self.params.metric;
        let key = |(row, cost): (u64, &f32)| u64::from(rank_of(*cost)) << 32 | row;
        let mut keys = Vec::from_iter((0..).zip(max_costs).map(key));
        parallel::sort(&mut keys);
        let order = Vec::from_iter(keys.into_iter().map(|key| key as u32));
        let sorted_costs = device.upload(&Vec::from_iter(order.iter().map(|row| max_costs[*row as usize])))?;
        let sorted = self.rows.gather(&order)?;

        let lists = NearestLists::new(device, order.len(), ROOM_PER_NEIGHBOR * (self.k + 1))?;
        let progress = self.params.search.progress.part(RADIUS_SHARE..100, 100);
        let settings = &SearchSettings { progress, ..self.params.search.clone() };
        let join = SelfJoin {
            device,
            rows: sorted.view(),
            metric,
            settings,
            max_costs: MaxCosts::ByNumber(&sorted_costs),
            split: None,
        };
        join.run(Some(PairSink::Nearest(&lists)), &mut FoundPairs::counting(0), &|_| Ok(()))?;

        let ids = device.upload(&Vec::from_iter(order.iter().map(|row| self.id_of(*row))))?;
        let places = device.upload(&order)?;
        // SAFETY: the order is a permutation of the rows, each of which has a list and a row of the graph.
        device.blocking(|work| unsafe { ops_of(device).keep_nearest(&lists, (&ids, &places), metric, graph, work) })?;
        let is_whole = |count: u32| (self.k..=lists.capacity).contains(&(count as usize));
        let left = order.into_iter().zip(device.read(&lists.counts)?).filter(|(_, count)| !is_whole(*count));
        Ok(left.map(|(row, _)| row).collect())
    }

    fn id_of(&self, row: u32) -> u64 {
        self.params.ids.as_ref().map_or(row.into(), |ids| ids[row as usize])
    }

    /// Fills in some rows of the graph by a plain search.
    fn search_alone(&self, rows: &[u32], graph: &DeviceNeighbors) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        let device = self.device();
        let packed = self.packed(self.params.ids.as_deref(), rows.len())?;
        let queries = self.rows.gather(rows)?;
        let request = Request::new(&self.params.search, rows.len(), self.k + 1);
        let found =
            search_to_host(&packed, &request, queries.view(), &|_| self.params.search.progress.report(100, 100))?;
        let others = |at: usize| found.row(at).filter(move |(id, _)| *id != self.id_of(rows[at])).take(self.k);
        let (ids, distances) = (0..rows.len()).flat_map(others).unzip();
        let others = DeviceNeighbors::upload(device, &Neighbors::from_parts(ids, distances, rows.len(), self.k))?;
        let places = device.upload(rows)?;
        // SAFETY: the rows are those of the graph.
        device.blocking(|work| unsafe { others.scatter(&places, graph, work) })
    }
}
