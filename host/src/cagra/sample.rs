//! A few of the rows as queries, with their true neighbours. A build sets its effort by their recall.

use std::ops::Range;

use super::rows::StoredRows;
use crate::device::Buffer;
use crate::flat::Flat;
use crate::index::Engine;
use crate::random::Random;
use crate::{DeviceMatrix, FlatParams, Neighbors, Result, SearchParams};

/// Recall is then known to about 0.004.
const MOST_QUERIES: usize = 512;
const ROWS_PER_QUERY: usize = 128;

pub struct Sample {
    nodes: Buffer,
    queries: DeviceMatrix,
    truth: Neighbors,
    own: Vec<u32>,
    sign: f32,
}

impl Sample {
    /// Of some of the nodes, at least one, for searches of up to `k` results.
    pub fn new(rows: &StoredRows, nodes: Range<usize>, k: usize, random: &mut Random) -> Result<Self> {
        let mut own = random.spread(rows.len().div_ceil(ROWS_PER_QUERY).min(MOST_QUERIES), nodes.len());
        own.iter_mut().for_each(|node| *node += nodes.start as u32);
        let (device, queries) = (rows.device(), rows.matrix.gather(&own)?);
        let all = Flat::build(device, rows.matrix.view(), None, &FlatParams::new(rows.metric))?;
        let truth = all.search_in_pieces(queries.view(), k + 1, &SearchParams::new(), &|_| Ok(()))?;
        let sign = if rows.metric.largest_first() { -1.0 } else { 1.0 };
        Ok(Self { nodes: device.upload(&own)?, queries, truth, own, sign })
    }

    /// Settings that keep a walk away from the query's own node, whose edges would give the answer away.
    pub fn held_out(&self) -> SearchParams {
        SearchParams { left_out: Some(self.nodes.clone()), ..SearchParams::new() }
    }

    /// The share of `k` results, besides the query's own row, that are as near as the true k-th.
    pub fn recall(&self, index: &dyn Engine, k: usize, params: &SearchParams) -> Result<f64> {
        let found = index.search_in_pieces(self.queries.view(), k + 1, params, &|_| Ok(()))?;
        let costs = |results: &Neighbors, query: usize| -> Vec<f32> {
            let others = results.row(query).filter(|(id, _)| *id != u64::from(self.own[query]));
            others.take(k).map(|(_, value)| self.sign * value).collect()
        };
        let hits = |query| {
            let bound = costs(&self.truth, query)[k - 1];
            costs(&found, query).into_iter().filter(|cost| *cost <= bound).count()
        };
        Ok((0..self.own.len()).map(hits).sum::<usize>() as f64 / (self.own.len() * k) as f64)
    }
}
