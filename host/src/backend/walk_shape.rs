//! What a search of a graph has to do, and the rules for it that hold on any device.

use std::ops::RangeInclusive;

use super::ops_of;
use crate::base::{MAX_K, Result, SearchAlgo, WalkSettings, at_most};
use crate::ops::Request;
use crate::store::{CompactRows, SearchGraph, Selection};

/// Up to this k, a search with no settings walks any graph that has a good recall.
pub const MAX_ALWAYS_WALKED_K: usize = 128;
/// The logarithm of the largest set of visited nodes that may be asked for, and how full it may be allowed to get.
pub const MAX_HASHMAP_BITS: u32 = 20;
pub const FILL_RATES: RangeInclusive<f64> = 0.1..=0.9;
const MIN_ALLOWED_EDGES: usize = 12;
const MIN_REFINED: usize = 16;
/// Copies of one row may take one part in this many of the beam, or k places if that is more.
const TIED_SHARE: usize = 6;

#[derive(Clone, Copy, Debug)]
pub struct WalkShape {
    pub rows: usize,
    /// How many of the rows the filter passes.
    pub allowed: usize,
    pub degree: usize,
    pub dim: usize,
    pub row_bytes: usize,
    /// The bits of a coded value, and the bytes of a coded row.
    pub code: Option<(usize, usize)>,
    pub landmarks: usize,
    /// The `itopk_size` that the data needs for a small k.
    pub default_itopk: usize,
    /// Whether some row comes many times.
    pub has_copies: bool,
    /// Whether a scan may keep a packed copy of the rows.
    pub can_be_packed: bool,
    /// The number of queries to search now, and then the size of batch that the method is chosen for.
    pub queries: usize,
    pub planned_queries: usize,
    pub k: usize,
    pub given_starts: Option<usize>,
    /// Whether the library chose the beam, for a recall that a scan reaches too.
    pub has_own_effort: bool,
    pub refine_ratio: Option<f64>,
    pub scratch_limit: usize,
}

impl WalkShape {
    pub fn new(graph: &SearchGraph, request: &Request) -> Result<Self> {
        at_most("k", request.k, MAX_K)?;
        let device = graph.rows.device();
        let nodes = graph.rows.len;
        let dim = graph.rows.matrix.dim();
        Ok(Self {
            rows: nodes,
            allowed: request.narrowing(nodes).map_or(nodes, Selection::len),
            degree: graph.edges.degree,
            dim,
            row_bytes: graph.rows.padded.row_bytes(),
            code: CompactRows::code_size(graph.compression(), dim),
            landmarks: ops_of(device).landmarks_for(graph, request)?.len(),
            default_itopk: graph.default_itopk,
            has_copies: graph.has_copies,
            can_be_packed: graph.can_be_packed(),
            queries: request.queries,
            planned_queries: request.planned_queries,
            k: request.k,
            given_starts: request.settings.start_nodes.as_ref().map(|starts| starts.per_query),
            has_own_effort: request.settings.has_own_effort,
            refine_ratio: request.settings.refine_ratio,
            scratch_limit: request.scratch_limit(device),
        })
    }

    /// What is wrong with the settings, whatever the method.
    pub fn problems(&self, settings: &WalkSettings) -> Vec<String> {
        let is_power_within = |size: usize, least, most| size.is_power_of_two() && (least..=most).contains(&size);
        let problems = [
            settings
                .itopk_size
                .filter(|size| *size < self.k)
                .map(|size| format!("itopk_size is {size}, and must be at least k, {}", self.k)),
            (settings.search_width == Some(0)).then(|| "search_width must be at least 1".into()),
            (settings.max_queries == Some(0)).then(|| "max_queries must be at least 1".into()),
            self.refine_ratio
                .filter(|ratio| !(1.0..f64::INFINITY).contains(ratio))
                .map(|_| "refine_ratio must be finite, and at least 1".into()),
            (settings.thread_block_size.filter(|size| !is_power_within(*size, 64, 1024)))
                .map(|size| format!("thread_block_size is {size}, and must be a power of two from 64 to 1024")),
            (settings.team_size.filter(|size| !is_power_within(*size, 4, 32)))
                .map(|size| format!("team_size is {size}, and must be 4, 8, 16 or 32")),
            (settings.hashmap_min_bitlen.filter(|bits| *bits > MAX_HASHMAP_BITS))
                .map(|bits| format!("hashmap_min_bitlen is {bits}, and must be at most {MAX_HASHMAP_BITS}")),
            (settings.hashmap_max_fill_rate.filter(|rate| !FILL_RATES.contains(rate)))
                .map(|rate| format!("hashmap_max_fill_rate is {rate}, and must be from 0.1 to 0.9")),
        ];
        problems.into_iter().flatten().collect()
    }

    pub fn is_filtered(&self) -> bool {
        self.allowed < self.rows
    }

    /// The bytes that a walk reads for each node.
    pub fn walked_bytes(&self) -> usize {
        self.code.map_or(self.row_bytes, |(_, bytes)| bytes)
    }

    /// The beam for a search that sets none.
    pub fn automatic_itopk(&self) -> usize {
        self.default_itopk.max(self.k.saturating_mul(2).min(SearchGraph::WIDEST_ITOPK)).max(self.k + self.k / 4)
    }

    /// Whether the user has left the method and the effort to the library.
    pub fn is_free(&self, settings: &WalkSettings) -> bool {
        *settings == WalkSettings::default() || self.has_own_effort && settings.algo.is_none()
    }

    /// Whether the rows are scanned, whatever a walk would be like.
    pub fn is_scanned(&self, settings: &WalkSettings, is_scan_quicker: bool) -> bool {
        let may_scan = self.is_free(settings) && self.can_be_packed && self.given_starts.is_none();
        let is_poor = self.default_itopk == SearchGraph::WIDEST_ITOPK;
        let prefers_scan = match self.has_own_effort {
            true => is_scan_quicker,
            false => is_poor || self.k > MAX_ALWAYS_WALKED_K && is_scan_quicker,
        };
        self.allowed == 0 || settings.algo == Some(SearchAlgo::Scan) || may_scan && prefers_scan
    }

    /// The beam that keeps recall under the filter.
    pub fn widened(&self, itopk: usize) -> usize {
        let passed = self.allowed as f64 / self.rows as f64;
        let wider = self.k as f64 / passed + itopk.saturating_sub(self.k) as f64 / passed.sqrt();
        if self.is_filtered() { wider.ceil() as usize } else { itopk }
    }

    /// A walk keeps to the allowed rows, so it needs enough of its edges to lead to them. It is also no quicker than a scan
    /// if it would meet them all.
    pub fn can_walk_under_filter(&self, itopk: usize) -> bool {
        let edges = self.degree * self.allowed / self.rows;
        edges >= MIN_ALLOWED_EDGES && itopk.saturating_mul(self.degree) < self.allowed
    }

    /// How many of a beam's nodes may have the same cost, or 0 if any number may.
    pub fn max_ties(&self, itopk: usize) -> usize {
        if self.has_copies { self.k.max(itopk / TIED_SHARE).min(itopk) } else { 0 }
    }

    /// How many of the beam's best nodes are ranked in f32. Coarser codes need more, and so does a wider beam.
    pub fn refined(&self, itopk: usize) -> usize {
        let (ratio, share) = match self.code {
            Some((4, _)) => (3.0, 2),
            Some(_) => (1.5, 4),
            None => (1.0, usize::MAX),
        };
        let by_ratio = |ratio: f64| (self.k as f64 * ratio).ceil() as usize;
        self.refine_ratio.map_or(by_ratio(ratio).max(itopk / share).max(MIN_REFINED), by_ratio).clamp(1, itopk)
    }
}
