//! A few of the rows as queries, with their true neighbours. A build sets its effort by their recall.

use std::ops::Range;

use crate::algo::{PackedRows, Searchable, search_to_host};
use crate::base::{Random, Result};
use crate::data::{DeviceMatrix, Neighbors};
use crate::device::Buffer;
use crate::ops::{Request, SearchSettings};
use crate::store::GraphRows;

/// With this many queries, recall is known to about 0.004.
const MAX_QUERIES: usize = 512;
const ROWS_PER_QUERY: usize = 128;

pub struct RecallSample {
    /// The node that each query is, on the host and on the device.
    nodes: Vec<u32>,
    device_nodes: Buffer<u32>,
    queries: DeviceMatrix,
    truth: Neighbors,
    /// The factor that turns a distance into a cost, which is least for the nearest row.
    sign: f32,
}

impl RecallSample {
    /// A sample of a range of the nodes, which is not empty, for searches of up to `k` results.
    pub fn new(rows: &GraphRows, among: Range<usize>, k: usize, random: &mut Random) -> Result<Self> {
        let mut nodes = random.spread(rows.len().div_ceil(ROWS_PER_QUERY).min(MAX_QUERIES), among.len());
        nodes.iter_mut().for_each(|node| *node += among.start as u32);
        let queries = rows.matrix.gather(&nodes)?;
        let all = PackedRows::new(rows.matrix.clone(), None, rows.metric)?;
        let settings = SearchSettings::default();
        let truth = search_to_host(&all, &Request::new(&settings, nodes.len(), k + 1), queries.view(), &|_| Ok(()))?;
        let sign = if rows.metric.largest_first() { -1.0 } else { 1.0 };
        Ok(Self { device_nodes: rows.device().upload(&nodes)?, nodes, queries, truth, sign })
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
