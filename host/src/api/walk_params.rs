//! The settings of a graph's search, and the plan that they lead to.

use std::fmt;

use super::search_params::SearchParams;
use crate::base::{Error, HashmapMode, Result, SearchAlgo};
use crate::device::Device;
use crate::ops::{StartNodes, WalkSummary};

/// The settings that only a [`crate::CagraIndex`] reads.
impl SearchParams {
    /// How many of the best rows so far a walk keeps: at least k, and rounded up to a multiple of 32. More give better
    /// recall. By default it is 64, or more where k or the data needs it.
    pub fn itopk_size(mut self, rows: usize) -> Self {
        self.0.walk.itopk_size = Some(rows);
        self
    }

    /// How many rows' edges one step follows; 1 by default.
    pub fn search_width(mut self, rows: usize) -> Self {
        self.0.walk.search_width = Some(rows);
        self
    }

    /// Raises the limit on a walk's steps to at least this. A walk that has nothing left to follow ends sooner.
    pub fn min_iterations(mut self, steps: usize) -> Self {
        self.0.walk.min_iterations = steps;
        self
    }

    /// The limit on a walk's steps; by default, about as many as it takes to follow all that it keeps.
    pub fn max_iterations(mut self, steps: usize) -> Self {
        self.0.walk.max_iterations = Some(steps);
        self
    }

    /// How the graph is searched; by default, as suits the batch.
    pub fn algo(mut self, algo: SearchAlgo) -> Self {
        self.0.walk.algo = Some(algo);
        self
    }

    /// Searches a larger batch in pieces of this many queries.
    pub fn max_queries(mut self, queries: usize) -> Self {
        self.0.walk.max_queries = Some(queries);
        self
    }

    /// Has a kernel that stays on the device answer each `search` of one query on the host, which spares it the launch
    /// and the copies. The method becomes [`SearchAlgo::SingleCta`]; if another is named, this is ignored.
    pub fn persistent(mut self, persistent: bool) -> Self {
        self.0.walk.persistent = persistent;
        self
    }

    /// Starts each query's walk at `per_query` rows of the caller's choice. They are row numbers, as in
    /// [`crate::Graph`], and not ids.
    pub fn start_nodes(mut self, device: &Device, nodes: &[u32], per_query: usize) -> Result<Self> {
        if !(1..=1 << 20).contains(&per_query) || !nodes.len().is_multiple_of(per_query) {
            return Err(Error::invalid("start_nodes", "must be the same number for each query, from 1 to 2^20"));
        }
        let end = nodes.iter().max().map_or(0, |last| *last as usize + 1);
        self.0.start_nodes = Some(StartNodes { nodes: device.upload(nodes)?, per_query, end });
        Ok(self)
    }
}

#[cfg(feature = "unstable")]
impl SearchParams {
    /// Where a walk notes the nodes that it has visited; by default in a small table, if one will do.
    pub fn hashmap_mode(mut self, mode: HashmapMode) -> Self {
        self.0.walk.hashmap_mode = Some(mode);
        self
    }

    /// The table has at least 2 to this power of slots; at most 20.
    pub fn hashmap_min_bitlen(mut self, bits: u32) -> Self {
        self.0.walk.hashmap_min_bitlen = Some(bits);
        self
    }

    /// The share of the table that may be full, from 0.1 to 0.9; 0.5 by default.
    pub fn hashmap_max_fill_rate(mut self, share: f64) -> Self {
        self.0.walk.hashmap_max_fill_rate = Some(share);
        self
    }

    /// The threads in a block: a power of two from 64 to 1,024. `MultiKernel` takes at most 512. Unless set, a large
    /// batch has one warp for each query.
    pub fn thread_block_size(mut self, threads: usize) -> Self {
        self.0.walk.thread_block_size = Some(threads);
        self
    }

    /// The lanes that share a compressed row: 4, 8, 16 or 32.
    pub fn team_size(mut self, lanes: usize) -> Self {
        self.0.walk.team_size = Some(lanes);
        self
    }
}

/// What a search of a graph will do, from [`crate::CagraIndex::search_plan`]. It prints as one line.
#[derive(Clone, Debug)]
pub struct SearchPlan {
    pub(super) walk: Option<WalkSummary>,
    pub(super) params: SearchParams,
}

impl SearchPlan {
    /// The method.
    pub fn algo(&self) -> SearchAlgo {
        self.walk.as_ref().map_or(SearchAlgo::Scan, |walk| walk.algo)
    }

    /// Settings with which a batch of any size follows this plan, on the same index and with the same k. A query's
    /// results then do not depend on the batch that it is in.
    pub fn params(&self) -> &SearchParams {
        &self.params
    }

    /// How many rows a walk keeps; 0 for a scan.
    #[cfg(feature = "unstable")]
    pub fn itopk_size(&self) -> usize {
        self.walk.as_ref().map_or(0, |walk| walk.itopk_size)
    }

    /// The limit on a walk's steps; 0 for a scan.
    #[cfg(feature = "unstable")]
    pub fn max_iterations(&self) -> usize {
        self.walk.as_ref().map_or(0, |walk| walk.max_iterations)
    }
}

impl fmt::Display for SearchPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(walk) = &self.walk else { return f.write_str("Scan") };
        let WalkSummary {
            algo,
            batch,
            blocks_per_query,
            threads,
            itopk_size,
            search_width,
            max_iterations,
            refined,
            ..
        } = walk;
        let table = if walk.hashmap_mode == HashmapMode::Small { "small" } else { "full" };
        write!(f, "{algo:?}{}: pieces of {batch} queries, ", if walk.is_persistent { ", persistent" } else { "" })?;
        write!(f, "{blocks_per_query} x {threads} threads a query, itopk_size {itopk_size}, ")?;
        write!(f, "{max_iterations} steps of width {search_width}, {refined} re-ranked, ")?;
        write!(f, "a {table} table of 2^{}", walk.hashmap_bits)
    }
}
