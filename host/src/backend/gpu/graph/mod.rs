//! Building, changing and searching a graph.

mod codes;
mod copies;
mod landmarks;
mod optimize;
mod patch;
mod server;
mod walk;

use std::sync::Arc;

use nearwarp_kernels::graph::{FindRoots, RandomLists, StoreLists, Unite};
use nearwarp_kernels::union_find::DisjointSets;

use self::codes::queue_encode;
use self::copies::{find_copies, share_edges};
use self::optimize::{link_all, link_changed, prune_lists};
use self::patch::{apply_patch, gather_edges, repair, splice};
use self::server::PersistentKernels;
use self::walk::{queue_walks, walk_plan};
use crate::backend::gpu::plan::{WalkPlan, warp_grid};
use crate::backend::gpu::{Gpu, edges_view, first_edges};
use crate::base::{NO_SLOT, Result};
use crate::data::{DeviceMatrix, DeviceNeighbors};
use crate::device::{Buffer, Device, Work};
use crate::ops::{CopyGroups, ExactOps, ExactRows, GraphOps, ListTarget, QueryServers, Request, WalkSummary};
use crate::store::{CompactRows, DeviceGraph, GraphRows, SearchGraph};

impl GraphOps for Gpu {
    unsafe fn store_lists(&self, found: &DeviceNeighbors, target: ListTarget, work: &mut Work) -> Result<()> {
        let storing = StoreLists {
            found: work.view(&found.ids),
            order: work.view_if(target.order),
            first: target.first as u32,
            count: found.rows() as u32,
            lists: edges_view(target.lists, work),
            by_place: target.by_position,
            changes: work.view_if(target.changes),
        };
        // SAFETY: each query has a warp, and the caller vouches for the rest.
        unsafe { work.launch(storing, warp_grid(found.rows())) }
    }

    fn randomize_lists(&self, device: &Device, lists: &DeviceGraph, seed: u64) -> Result<()> {
        device.blocking(|work| {
            let random = RandomLists { lists: edges_view(lists, work), seed };
            // SAFETY: the kernel writes only the lists' own entries, and takes any grid.
            unsafe { work.launch(random, device.hardware().strided_grid(lists.nodes * lists.degree)) }
        })
    }

    fn prune(
        &self,
        lists: &DeviceGraph,
        onward: Option<&DeviceGraph>,
        nodes: Option<&Buffer<u32>>,
        degree: usize,
        work: &mut Work,
    ) -> Result<DeviceGraph> {
        prune_lists(lists, onward, nodes, degree, work)
    }

    fn link(
        &self,
        device: &Device,
        forward: &DeviceGraph,
        order: Option<&Buffer<u32>>,
        graph: &DeviceGraph,
    ) -> Result<()> {
        link_all(device, forward, order, graph)
    }

    fn find_copies(&self, rows: &DeviceMatrix, min_group: usize) -> Result<Option<Vec<u32>>> {
        find_copies(rows, min_group)
    }

    unsafe fn share_edges(&self, forward: &DeviceGraph, groups: &CopyGroups, work: &mut Work) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe { share_edges(forward, groups, work) }
    }

    unsafe fn gather_edges(
        &self,
        graph: &DeviceGraph,
        nodes: &Buffer<u32>,
        to: &Buffer<u32>,
        work: &mut Work,
    ) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe { gather_edges(graph, nodes, to, work) }
    }

    fn apply_patch(&self, graph: &DeviceGraph, work: &mut Work) -> Result<()> {
        apply_patch(graph, work)
    }

    unsafe fn relink(&self, graph: &mut DeviceGraph, nodes: &Buffer<u32>, work: &mut Work) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe { link_changed(graph, nodes, work) }
    }

    unsafe fn repair(
        &self,
        graph: &mut DeviceGraph,
        removed: &[u32],
        kept: &Buffer<u32>,
        work: &mut Work,
    ) -> Result<Vec<u32>> {
        // SAFETY: passed on to the caller.
        unsafe { repair(graph, removed, kept, work) }
    }

    unsafe fn splice(&self, graph: &DeviceGraph, anchor: u32, nodes: &Buffer<u32>, work: &mut Work) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe { splice(graph, anchor, nodes, work) }
    }

    fn find_islands(&self, rows: &GraphRows, graph: &DeviceGraph) -> Result<Vec<u32>> {
        let device = rows.device();
        let grid = device.hardware().strided_grid(graph.nodes);
        let parents = device.allocate::<u32>(graph.nodes)?;
        device.blocking(|work| {
            work.fill(&parents, NO_SLOT)?;
            let roots = NodeList::new(graph.nodes, work)?;
            let edges = first_edges(graph, DeviceGraph::island_edges(graph.degree), work);
            let united = Unite {
                edges,
                live: work.view_if(rows.live.as_ref()),
                sets: DisjointSets { parents: work.view(&parents) },
            };
            let finding = FindRoots { united, roots: work.view(&roots.0) };
            // SAFETY: every edge leads to a node, each node has a parent and room among the roots, and any grid will
            // do.
            unsafe {
                work.launch(united, grid)?;
                work.launch(finding, grid)?;
            }
            roots.read_sorted(work)
        })
    }

    fn encode_compact(
        &self,
        compact: &CompactRows,
        rows: &DeviceMatrix,
        inverse_norms: Option<&Buffer<f32>>,
        codes: &Buffer<u8>,
        work: &mut Work,
    ) -> Result<()> {
        queue_encode(compact, rows, inverse_norms, codes, work)
    }

    fn plan_walk(&self, graph: &SearchGraph, request: &Request) -> Result<Option<WalkSummary>> {
        Ok(walk_plan(graph, request)?.as_ref().map(WalkPlan::summary))
    }

    fn walk_graph(
        &self,
        graph: &SearchGraph,
        request: &Request,
        queries: &DeviceMatrix,
        output: &DeviceNeighbors,
        work: &mut Work,
    ) -> Result<usize> {
        match walk_plan(graph, request)? {
            Some(plan) => queue_walks(graph, &plan, request, queries, output, work),
            None => self.top_k(ExactRows::of_graph(graph, request), request, queries, output, work),
        }
    }

    fn query_servers(&self) -> Arc<dyn QueryServers> {
        Arc::new(PersistentKernels::default())
    }
}

/// Nodes that a kernel appends in any order, after a word that counts them.
struct NodeList(Buffer<u32>);

impl NodeList {
    fn new(capacity: usize, work: &mut Work) -> Result<Self> {
        let words = work.device.allocate(1 + capacity)?;
        work.fill(&words.slice(0..1), 0)?;
        Ok(Self(words))
    }

    /// Waits for the nodes.
    fn nodes(&self, work: &mut Work) -> Result<Buffer<u32>> {
        let count = work.read(&self.0.slice(0..1))?[0] as usize;
        Ok(self.0.slice(1..1 + count))
    }

    fn read_sorted(&self, work: &mut Work) -> Result<Vec<u32>> {
        /// Reading this many words takes less time than a second wait.
        const FIRST_WORDS: usize = 4096;
        let mut words = work.read(&self.0.slice(0..self.0.len().min(FIRST_WORDS)))?;
        let end = 1 + words[0] as usize;
        if end > words.len() {
            words = work.read(&self.0.slice(0..end))?;
        }
        let mut nodes = words[1..end].to_vec();
        nodes.sort_unstable();
        Ok(nodes)
    }
}
