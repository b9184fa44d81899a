//! A few queries with their true neighbours, by whose recall an effort is chosen.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use super::search::{Searchable, search_to_host};
use crate::base::{Metric, Result};
use crate::data::{DeviceMatrix, Neighbors};
use crate::device::Buffer;
use crate::ops::{Request, SearchSettings};

/// With this many queries, recall is known to about 0.004.
const MAX_QUERIES: usize = 512;
const ROWS_PER_QUERY: usize = 128;

pub struct RecallSample {
    /// The id of the row that each query is, and its node on the device. Those of any other query match no row.
    own_ids: Vec<u64>,
    nodes: Buffer<u32>,
    queries: DeviceMatrix,
    truth: Neighbors,
    /// The factor that turns a distance into a cost, which is least for the nearest row.
    sign: f32,
}

impl RecallSample {
    /// How many queries suit a graph of this many rows.
    pub fn size(rows: usize) -> usize {
        rows.div_ceil(ROWS_PER_QUERY).min(MAX_QUERIES)
    }

    /// A sample of these nodes, whose rows are the queries, for searches of up to `k` results. With these settings,
    /// `exact` gives true neighbours as nodes.
    pub fn new(
        nodes: Vec<u32>,
        queries: DeviceMatrix,
        k: usize,
        exact: &dyn Searchable,
        settings: &SearchSettings,
    ) -> Result<Self> {
        let truth = search_to_host(exact, &Request::new(settings, nodes.len(), k + 1), queries.view(), &|_| Ok(()))?;
        let own_ids = nodes.iter().map(|node| u64::from(*node)).collect();
        Self::with_truth(&nodes, own_ids, queries, truth, exact.rows().metric)
    }

    /// A sample whose true neighbours are known. They are at least one more than any search will be asked for.
    pub fn with_truth(
        nodes: &[u32],
        own_ids: Vec<u64>,
        queries: DeviceMatrix,
        truth: Neighbors,
        metric: Metric,
    ) -> Result<Self> {
        let sign = if metric.largest_first() { -1.0 } else { 1.0 };
        Ok(Self { own_ids, nodes: queries.device().upload(nodes)?, queries, truth, sign })
    }

    pub fn queries(&self) -> &DeviceMatrix {
        &self.queries
    }

    pub fn len(&self) -> usize {
        self.own_ids.len()
    }

    /// The search for `k` results besides the query's own row. A walk is kept away from the query's own node, whose edges
    /// would give the answer away.
    pub fn request<'a>(&self, settings: &'a SearchSettings, k: usize) -> Request<'a> {
        Request { left_out: Some(self.nodes.clone()), ..Request::new(settings, self.len(), k + 1) }
    }

    /// For each query, how many of the results of its request are as near as the true k-th. Where their distances are
    /// only estimates, it goes by those of the true neighbours that have their ids.
    pub fn hits(&self, found: &Neighbors, k: usize, are_estimates: bool) -> impl Iterator<Item = usize> {
        let others = move |results: &Neighbors, query: usize| {
            let others = results.row(query).filter(|(id, _)| *id != self.own_ids[query]);
            Vec::from_iter(others.map(|(id, value)| (id, self.sign * value)))
        };
        (0..self.len()).map(move |query| {
            let truth = others(&self.truth, query);
            let (_, bound) = truth[k - 1];
            let true_costs = are_estimates.then(|| HashMap::<u64, f32>::from_iter(truth));
            let true_cost = |(id, cost)| true_costs.as_ref().map_or(Some(cost), |costs| costs.get(&id).copied());
            others(found, query).into_iter().take(k).filter_map(true_cost).filter(|cost| *cost <= bound).count()
        })
    }

    /// The mean share of [`Self::hits`] in a search that gives true distances.
    pub fn recall(&self, index: &dyn Searchable, k: usize, settings: &SearchSettings) -> Result<f64> {
        let found = search_to_host(index, &self.request(settings, k), self.queries.view(), &|_| Ok(()))?;
        Ok(self.hits(&found, k, false).sum::<usize>() as f64 / (self.len() * k) as f64)
    }
}

/// The least of some efforts that is enough, to within a few percent, unless none is. It doubles and then bisects, so it
/// never tries much more than it finds. The first effort is tried even if the range is empty.
pub fn least_enough(
    efforts: RangeInclusive<usize>,
    is_enough: impl Fn(usize) -> Result<bool>,
) -> Result<Option<usize>> {
    let mut enough = *efforts.start();
    let mut too_little = enough - 1;
    while !is_enough(enough)? {
        if enough >= *efforts.end() {
            return Ok(None);
        }
        too_little = enough;
        enough = (2 * enough).min(*efforts.end());
    }
    while enough - too_little > 1 + enough / 48 {
        let middle = too_little.midpoint(enough);
        if is_enough(middle)? { enough = middle } else { too_little = middle }
    }
    Ok(Some(enough))
}
