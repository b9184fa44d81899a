//! Building, changing and searching a graph. A *node* is a row's slot, and a node's *list* is its nearest nodes.

use std::sync::Arc;

use super::exact::ExactRows;
use super::request::Request;
use super::rows::RowOps;
use crate::base::{HashmapMode, Random, Result, SearchAlgo, get_or_make};
use crate::data::{DeviceMatrix, DeviceNeighbors, MatrixView, Neighbors};
use crate::device::{Buffer, Device, RowSet, Work};
use crate::store::{CompactRows, DeviceGraph, GraphRows, Landmarks, SearchGraph, TileOrder};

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

/// Nodes in groups of equal rows. The lowest of each group is its *original*, and the others are *copies*.
pub struct CopyGroups {
    pub originals: Vec<u32>,
    pub copies: Vec<u32>,
    /// All the nodes, group after group.
    pub members: Vec<u32>,
    /// For each node, where its group starts among the members, the group's size, the node's place in it, and a 0.
    pub places: Vec<[u32; 4]>,
}

impl CopyGroups {
    /// `original_of` is as [`GraphOps::find_copies`] gives it.
    pub fn new(original_of: &[u32]) -> Self {
        let mut places = vec![[0; 4]; original_of.len()];
        for (node, original) in original_of.iter().enumerate() {
            let size = &mut places[*original as usize][1];
            *size += 1;
            places[node][2] = *size - 1;
        }
        let (originals, copies): (Vec<u32>, Vec<u32>) =
            (0..original_of.len() as u32).partition(|node| original_of[*node as usize] == *node);
        let mut start = 0;
        for original in &originals {
            let [own_start, size, ..] = &mut places[*original as usize];
            *own_start = start;
            start += *size;
        }
        let mut members = vec![0; original_of.len()];
        for (node, original) in original_of.iter().enumerate() {
            let [start, size, ..] = places[*original as usize];
            let place = places[node][2];
            places[node] = [start, size, place, 0];
            members[(start + place) as usize] = node as u32;
        }
        Self { originals, copies, members, places }
    }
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

pub trait GraphOps: RowOps {
    /// Stores search results as lists, leaving each node out of its own.
    ///
    /// # Safety
    /// The results' ids are nodes, there is one more in a row than a list holds, and each query has a node and a list.
    unsafe fn store_lists(&self, found: &DeviceNeighbors, target: ListTarget, work: &mut Work) -> Result<()>;

    /// Fills each list with distinct random nodes other than its own. A list must be shorter than the number of nodes.
    fn randomize_lists(&self, device: &Device, lists: &DeviceGraph, seed: u64) -> Result<()>;

    /// The `degree` edges of each list that are short or have the fewest detours. Without `onward`, the lists are those of all
    /// nodes, and `nodes` may choose some. With it, they are the lists of some nodes of that graph.
    fn prune(
        &self,
        lists: &DeviceGraph,
        onward: Option<&DeviceGraph>,
        nodes: Option<&Buffer<u32>>,
        degree: usize,
        work: &mut Work,
    ) -> Result<DeviceGraph>;

    /// Fills `graph` with the first forward edges and their reverses, so that every node can be reached from every
    /// other. The two may be the same memory. `order` may give a permutation to take the nodes in.
    fn link(
        &self,
        device: &Device,
        forward: &DeviceGraph,
        order: Option<&Buffer<u32>>,
        graph: &DeviceGraph,
    ) -> Result<()>;

    /// For each row, the lowest row that is equal to it. It is `None` unless some row comes at least `min_group` times.
    fn find_copies(&self, rows: &DeviceMatrix, min_group: usize) -> Result<Option<Vec<u32>>>;

    /// Gives every node forward edges, where only the originals have any.
    ///
    /// # Safety
    /// The groups are those of the graph's nodes, and the originals' edges lead to originals or nowhere.
    unsafe fn share_edges(&self, forward: &DeviceGraph, groups: &CopyGroups, work: &mut Work) -> Result<()>;

    /// Copies the edges of some nodes to the start of `to`, one after another.
    ///
    /// # Safety
    /// The nodes are the graph's.
    unsafe fn gather_edges(
        &self,
        graph: &DeviceGraph,
        nodes: &Buffer<u32>,
        to: &Buffer<u32>,
        work: &mut Work,
    ) -> Result<()>;

    /// Gives some distinct nodes the next rows of the graph's patch, with their edges as they are. Returns those rows,
    /// which may then be written.
    ///
    /// # Safety
    /// The nodes are the graph's, and it has a patch whose `rows` no other version shares.
    unsafe fn detach(&self, graph: &mut DeviceGraph, nodes: &Buffer<u32>, work: &mut Work) -> Result<DeviceGraph> {
        let mut patch = graph.patch.clone().expect("the caller gave the graph a patch");
        let degree = graph.degree;
        let rows = patch.targets.len() / degree..patch.targets.len() / degree + nodes.len();
        patch.targets = work.copy_new(&patch.targets, rows.end * degree)?;
        let targets = patch.targets.slice(rows.start * degree..rows.end * degree);
        let numbers = work.counting::<u32>(rows)?;
        // SAFETY: the caller vouches for the nodes, and the patch has an entry for each.
        unsafe {
            self.gather_edges(graph, nodes, &targets, work)?;
            work.copy_rows(&RowSet::new(&numbers, 1), &RowSet::new(&patch.rows, 1).at(nodes), nodes.len(), 4)?;
        }
        graph.patch = Some(patch);
        Ok(DeviceGraph { targets, nodes: nodes.len(), degree, patch: None })
    }

    /// Writes the patch's edges over those that they stand for.
    fn apply_patch(&self, graph: &DeviceGraph, work: &mut Work) -> Result<()>;

    /// Offers the reverses of some nodes' edges, which are new, to their targets. It waits.
    ///
    /// # Safety
    /// As for [`Self::detach`].
    unsafe fn relink(&self, graph: &mut DeviceGraph, nodes: &Buffer<u32>, work: &mut Work) -> Result<()>;

    /// Redirects the edges that lead to some ascending `removed` nodes. Returns the nodes that lost enough edges to
    /// need new ones, in ascending order. It waits.
    ///
    /// # Safety
    /// As for [`Self::detach`]. `kept` has a bit for each slot, which is set for the nodes that stay, and some do.
    unsafe fn repair(
        &self,
        graph: &mut DeviceGraph,
        removed: &[u32],
        kept: &Buffer<u32>,
        work: &mut Work,
    ) -> Result<Vec<u32>>;

    /// Puts new nodes into the ring that reaches every node, after `anchor`.
    ///
    /// # Safety
    /// All these nodes were detached, and the anchor is in the ring.
    unsafe fn splice(&self, graph: &DeviceGraph, anchor: u32, nodes: &Buffer<u32>, work: &mut Work) -> Result<()>;

    /// The lowest node of each *island*, in ascending order. An island is a part of the graph that its short edges do
    /// not leave.
    fn find_islands(&self, rows: &GraphRows, graph: &DeviceGraph) -> Result<Vec<u32>>;

    /// Makes these nodes landmarks.
    fn landmarks_at(&self, rows: &GraphRows, nodes: &[u32]) -> Result<Landmarks> {
        let device = rows.device();
        let chosen = rows.matrix.gather(nodes)?;
        let normalization = self.fit_normalization(device, chosen.view(), rows.metric)?;
        let tiles = self.pack("base", &chosen, &normalization, TileOrder::Kept)?;
        Ok(Landmarks { nodes: device.upload(nodes)?, host_nodes: nodes.into(), normalization, tiles })
    }

    /// The landmarks for a request. Under a filter they are a sample of the nodes that it passes, which is cached with it.
    fn landmarks_for<'a>(&self, graph: &'a SearchGraph, request: &'a Request) -> Result<&'a Landmarks> {
        let Some(selection) = request.narrowing(graph.rows.len) else { return Ok(&graph.landmarks) };
        get_or_make(&selection.landmarks, || {
            let device = graph.rows.device();
            let allowed = device.read(&selection.chosen)?;
            let picks = Random::new(0).spread(Landmarks::sample_size(graph.rows.len), allowed.len());
            let nodes = Vec::from_iter(picks.into_iter().map(|pick| allowed[pick as usize]));
            let landmarks = self.landmarks_at(&graph.rows, &nodes)?;
            device.cache().charge(landmarks.bytes());
            Ok(landmarks)
        })
    }

    /// Writes the codes that a compact copy gives some rows to the start of `codes`. `inverse_norms` is for cosine.
    fn encode_compact(
        &self,
        compact: &CompactRows,
        rows: &DeviceMatrix,
        inverse_norms: Option<&Buffer<f32>>,
        codes: &Buffer<u8>,
        work: &mut Work,
    ) -> Result<()>;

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
    fn query_servers(&self) -> Arc<dyn QueryServers>;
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
