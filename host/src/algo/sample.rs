//! A few of the rows as queries, with their true neighbours. A graph's build sets its effort by their recall.

use super::search::{Searchable, search_to_host};
use crate::base::Result;
use crate::data::{DeviceMatrix, Neighbors};
use crate::device::Buffer;
use crate::ops::{Request, SearchSettings};

/// With this many queries, recall is known to about 0.004.
const MAX_QUERIES: usize = 512;
const ROWS_PER_QUERY: usize = 128;

pub struct RecallSample {
    /// The node that each query is, or `NO_SLOT`, on the host and on the device.
    nodes: Vec<u32>,
    device_nodes: Buffer<u32>,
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
        let sign = if exact.rows().metric.largest_first() { -1.0 } else { 1.0 };
        Ok(Self { device_nodes: queries.device().upload(&nodes)?, nodes, queries, truth, sign })
    }

    pub fn queries(&self) -> &DeviceMatrix {
        &self.queries
    }

    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    /// The share of `k` results, besides the query's own row, that are as near as the true k-th. A walk is kept away
    /// from the query's own node, whose edges would give the answer away.
    pub fn recall(&self, index: &dyn Searchable, k: usize, settings: &SearchSettings) -> Result<f64> {
        let left_out = Some(self.device_nodes.clone());
        let request = Request { left_out, ..Request::new(settings, self.nodes.len(), k + 1) };
        let found = search_to_host(index, &request, self.queries.view(), &|_| Ok(()))?;
        let costs = |results: &Neighbors, query: usize| -> Vec<f32> {
            let others = results.row(query).filter(|(id, _)| *id != u64::from(self.nodes[query]));
            others.take(k).map(|(_, value)| self.sign * value).collect()
        };
        let hits = |query| {
            let bound = costs(&self.truth, query)[k - 1];
            costs(&found, query).into_iter().filter(|cost| *cost <= bound).count()
        };
        Ok((0..self.nodes.len()).map(hits).sum::<usize>() as f64 / (self.nodes.len() * k) as f64)
    }
}
