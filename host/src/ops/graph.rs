//! Building, changing and searching a graph. A *node* is a row's number, and a node's *list* is its nearest nodes.

use std::ops::Range;

use super::exact::ExactRows;
use super::request::Request;
use crate::base::{Compression, HashmapMode, Result, SearchAlgo};
use crate::data::{DeviceMatrix, DeviceNeighbors, MatrixView, Neighbors};
use crate::device::{Buffer, Device, Work};
use crate::store::{CompactRows, Compaction, DeviceGraph, GraphRows, Landmarks, SearchGraph};

/// Which lists some search results become.
#[derive(Clone, Copy)]
pub struct ListTarget<'a> {
    pub lists: &'a DeviceGraph,
    /// Query `q` is the node `order[first + q]`, or with no order, the node `first + q`.
    pub order: Option<&'a Buffer<u32>>,
    pub first: usize,
    /// Whether query `q` fills list `first + q`. If not, it fills the list of its node.
    pub by_position: bool,
    /// If present, counts the lists whose middle entry changed.
    pub changes: Option<&'a Buffer<u32>>,
}

/// What a walk of a graph will do.
#[derive(Clone, Copy, Debug)]
pub struct WalkSummary {
    pub algo: SearchAlgo,
    pub is_persistent: bool,
    /// The most queries in one piece.
    pub batch: usize,
    pub blocks_per_query: usize,
    pub threads: usize,
    pub itopk_size: usize,
    pub search_width: usize,
    pub max_iterations: usize,
    /// How many of the best nodes are ranked exactly.
    pub refined: usize,
    /// Where the visited nodes are noted, and the logarithm of that table's size.
    pub hashmap_mode: HashmapMode,
    pub hashmap_bits: u32,
}

/// Answers single queries on one graph with less delay than a search that is queued, by keeping workers ready.
pub trait QueryServers: Send + Sync {
    /// Returns `None` if the request must be searched in the usual way. `graph` is the same at every call.
    fn answer(&self, graph: &SearchGraph, request: &Request, query: MatrixView) -> Result<Option<Neighbors>>;

    /// Waits for the workers to end. Dropping the servers does that too, but cannot report a failure.
    fn stop(&self) -> Result<()>;
}

pub trait GraphOps {
    /// Stores search results as lists, leaving each node out of its own.
    ///
    /// # Safety
    /// The results' ids are nodes, there is one more in a row than a list holds, and each query has a node and a list.
    unsafe fn store_lists(&self, found: &DeviceNeighbors, target: ListTarget, work: &mut Work) -> Result<()>;

    /// Fills each list with distinct random nodes other than its own. A list must be shorter than the number of nodes.
    fn randomize_lists(&self, device: &Device, lists: &DeviceGraph, seed: u64) -> Result<()>;

    /// The `degree` edges of each list that have the fewest detours. Without `onward`, the lists are those of all
    /// nodes, and `order` may give a permutation to take them in. With it, they are the lists of some nodes of that
    /// graph.
    fn prune(
        &self,
        device: &Device,
        lists: DeviceGraph,
        onward: Option<&DeviceGraph>,
        order: Option<&Buffer<u32>>,
        degree: usize,
    ) -> Result<DeviceGraph>;

    /// A graph of the first `degree` forward edges and their reverses, in which every node can be reached from every
    /// other. `order` may give a permutation to take the nodes in.
    fn link(
        &self,
        device: &Device,
        forward: &DeviceGraph,
        order: Option<&Buffer<u32>>,
        degree: usize,
    ) -> Result<DeviceGraph>;

    /// Offers the reverses of some nodes' edges, which are new, to their targets.
    fn relink(&self, device: &Device, graph: &DeviceGraph, nodes: &Buffer<u32>) -> Result<()>;

    /// The graph of the nodes that stay after a compaction, with room for the new ones. Also returns the nodes that
    /// lost enough edges to need new ones, in ascending order.
    fn repair(&self, device: &Device, graph: &DeviceGraph, compaction: &Compaction) -> Result<(DeviceGraph, Vec<u32>)>;

    /// Puts the last `count` nodes, which are new, into the ring that reaches every node.
    fn splice(&self, device: &Device, graph: &DeviceGraph, count: usize) -> Result<()>;

    /// The lowest node of each *island*, in ascending order. An island is a part of the graph that its short edges do
    /// not leave.
    fn find_islands(&self, device: &Device, graph: &DeviceGraph) -> Result<Vec<u32>>;

    /// Makes these nodes landmarks.
    fn landmarks_at(&self, rows: &GraphRows, nodes: &[u32]) -> Result<Landmarks>;

    /// A compact copy with a centre and a scale that suit a sample of the rows, or `None` if none is asked for.
    fn compress(&self, rows: &GraphRows, compression: Compression) -> Result<Option<CompactRows>>;

    /// A compact copy with this centre and scale. `compression` is not `None`.
    fn compress_with(
        &self,
        rows: &GraphRows,
        compression: Compression,
        centre: &[f32],
        scale: f32,
    ) -> Result<CompactRows>;

    /// Whether a range of the rows lies well beyond what a compact copy's codes can stand for.
    fn is_out_of_range(&self, compact: &CompactRows, rows: &GraphRows, nodes: Range<usize>) -> Result<bool>;

    /// The walk that a request leads to, or `None` if the rows would be scanned. Settings that cannot hold are an
    /// error.
    fn plan_walk(&self, graph: &SearchGraph, request: &Request) -> Result<Option<WalkSummary>>;

    /// Searches the graph for as many of the first queries as the scratch allows, and returns how many that is.
    fn walk_graph(
        &self,
        graph: &SearchGraph,
        request: &Request,
        queries: &DeviceMatrix,
        output: &DeviceNeighbors,
        work: &mut Work,
    ) -> Result<usize>;

    /// Servers for one graph, of which none is running yet.
    fn query_servers(&self) -> Box<dyn QueryServers>;
}

impl<'a> ExactRows<'a> {
    /// A graph's rows, for a search that scans them. Under any filter, even one that passes every row, the rows get a
    /// packed copy and so a first pass.
    pub fn of_graph(graph: &'a SearchGraph, request: &'a Request) -> Self {
        Self {
            matrix: &graph.rows.matrix,
            slots: graph.view().slots,
            inverse_norms: graph.rows.inverse_norms.as_ref(),
            normalization: &graph.landmarks.normalization,
            tiles: None,
            selection: request.selection.as_deref(),
        }
    }
}
