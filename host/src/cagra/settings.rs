//! The settings of a graph's search, and the plan that they lead to.

use std::fmt;

use crate::device::Buffer;
use crate::plan::WalkPlan;
use crate::{Device, Error, Result, SearchParams};

/// How a graph is searched.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum SearchAlgo {
    /// One block for each query, with an `itopk_size` of up to 1,024. It suits large batches.
    SingleCta,
    /// Several blocks for each query, which merge their findings after each step. It suits small batches.
    MultiCta,
    /// Several blocks for each query, which race to expand nodes. Its results vary from run to run.
    MultiCtaRacing,
    /// One launch for each step, with any `itopk_size`.
    MultiKernel,
    /// No walk: every allowed row is evaluated, so the results are exact.
    Scan,
}

/// Where a walk notes the nodes that it has visited.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[cfg_attr(not(feature = "unstable"), allow(dead_code))]
pub enum HashmapMode {
    /// In a table in shared memory, which is reset from time to time.
    Small,
    /// In a table in global memory.
    Full,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct WalkSettings {
    pub itopk_size: Option<usize>,
    pub search_width: Option<usize>,
    pub min_iterations: usize,
    pub max_iterations: Option<usize>,
    pub algo: Option<SearchAlgo>,
    pub max_queries: Option<usize>,
    pub persistent: bool,
    pub hashmap_mode: Option<HashmapMode>,
    pub hashmap_min_bitlen: Option<u32>,
    pub hashmap_max_fill_rate: Option<f64>,
    pub thread_block_size: Option<usize>,
    pub team_size: Option<usize>,
}

#[derive(Clone, Debug)]
pub(crate) struct StartNodes {
    pub nodes: Buffer,
    pub per_query: usize,
    /// They are all below this.
    pub end: usize,
}

/// The settings that only a [`crate::CagraIndex`] reads.
impl SearchParams {
    /// How many of the best rows so far a walk keeps: at least k, and rounded up to a multiple of 32. More give better
    /// recall. By default it is 64, or more where k or the data needs it.
    pub fn itopk_size(mut self, rows: usize) -> Self {
        self.walk.itopk_size = Some(rows);
        self
    }

    /// How many rows' edges one step follows; 1 by default.
    pub fn search_width(mut self, rows: usize) -> Self {
        self.walk.search_width = Some(rows);
        self
    }

    /// Raises the limit on a walk's steps to at least this. A walk that has nothing left to follow ends sooner.
    pub fn min_iterations(mut self, steps: usize) -> Self {
        self.walk.min_iterations = steps;
        self
    }

    /// The limit on a walk's steps; by default, about as many as it takes to follow all that it keeps.
    pub fn max_iterations(mut self, steps: usize) -> Self {
        self.walk.max_iterations = Some(steps);
        self
    }

    /// How the graph is searched; by default, as suits the batch.
    pub fn algo(mut self, algo: SearchAlgo) -> Self {
        self.walk.algo = Some(algo);
        self
    }

    /// Searches a larger batch in pieces of this many queries.
    pub fn max_queries(mut self, queries: usize) -> Self {
        self.walk.max_queries = Some(queries);
        self
    }

    /// Has a kernel that stays on the device answer each `search` of one query on the host, which spares it the launch
    /// and the copies. The method becomes [`SearchAlgo::SingleCta`]; if another is named, this is ignored.
    pub fn persistent(mut self, persistent: bool) -> Self {
        self.walk.persistent = persistent;
        self
    }

    /// Starts each query's walk at `per_query` rows of the caller's choice. They are row numbers, as in
    /// [`crate::Graph`], and not ids.
    pub fn start_nodes(mut self, device: &Device, nodes: &[u32], per_query: usize) -> Result<Self> {
        if !(1..=1 << 20).contains(&per_query) || !nodes.len().is_multiple_of(per_query) {
            return Err(Error::invalid("start_nodes", "must be the same number for each query, from 1 to 2^20"));
        }
        let end = nodes.iter().max().map_or(0, |last| *last as usize + 1);
        self.start_nodes = Some(StartNodes { nodes: device.upload(nodes)?, per_query, end });
        Ok(self)
    }
}

#[cfg(feature = "unstable")]
impl SearchParams {
    /// Where a walk notes the nodes that it has visited; by default in a small table, if one will do.
    pub fn hashmap_mode(mut self, mode: HashmapMode) -> Self {
        self.walk.hashmap_mode = Some(mode);
        self
    }

    /// The table has at least 2 to this power of slots; at most 20.
    pub fn hashmap_min_bitlen(mut self, bits: u32) -> Self {
        self.walk.hashmap_min_bitlen = Some(bits);
        self
    }

    /// The share of the table that may be full, from 0.1 to 0.9; 0.5 by default.
    pub fn hashmap_max_fill_rate(mut self, share: f64) -> Self {
        self.walk.hashmap_max_fill_rate = Some(share);
        self
    }

    /// The threads in a block: a power of two from 64 to 1,024. `MultiKernel` takes at most 512. Unless set, a large
    /// batch has one warp for each query.
    pub fn thread_block_size(mut self, threads: usize) -> Self {
        self.walk.thread_block_size = Some(threads);
        self
    }

    /// The lanes that share a compressed row: 4, 8, 16 or 32.
    pub fn team_size(mut self, lanes: usize) -> Self {
        self.walk.team_size = Some(lanes);
        self
    }
}

/// What a search of a graph will do, from [`crate::CagraIndex::search_plan`]. It prints as one line.
#[derive(Clone, Debug)]
pub struct SearchPlan {
    pub(super) walk: Option<WalkPlan>,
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
        self.walk.as_ref().map_or(0, |walk| walk.beam.len as usize)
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
        let WalkPlan { algo, batch, blocks_per_query, threads, beam, max_iterations, visited, refined, .. } = walk;
        write!(f, "{algo:?}{}: pieces of {batch} queries, ", if walk.is_persistent { ", persistent" } else { "" })?;
        write!(f, "{blocks_per_query} x {threads} threads a query, itopk_size {}, ", beam.len)?;
        write!(f, "{max_iterations} steps of width {}, {refined} re-ranked, ", beam.width)?;
        write!(f, "a {} table of 2^{}", if visited.is_small { "small" } else { "full" }, visited.bits)
    }
}
