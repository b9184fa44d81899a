//! Building, changing and searching a graph.

mod codes;
mod landmarks;
mod optimize;
mod server;
mod walk;

use std::ops::Range;

use nearwarp_kernels::graph::{FindRoots, RandomLists, Repair, Splice, StoreLists, Unite};

use self::codes::{encode_rows, fit_codes, sample_values, suitable_scale};
use self::optimize::{link_all, link_changed, prune_lists};
use self::server::PersistentKernels;
use self::walk::{queue_walks, walk_plan};
use crate::backend::gpu::plan::{WalkPlan, warp_grid};
use crate::backend::gpu::{Gpu, edges_view, estimate_normalization, first_edges};
use crate::base::{Compression, NO_SLOT, Result};
use crate::data::{DeviceMatrix, DeviceNeighbors};
use crate::device::{Buffer, Device, Work};
use crate::ops::{ExactOps, ExactRows, GraphOps, ListTarget, QueryServers, Request, RowOps, WalkSummary};
use crate::store::{CompactRows, Compaction, DeviceGraph, GraphRows, Landmarks, SearchGraph, TileOrder};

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
        device: &Device,
        lists: DeviceGraph,
        onward: Option<&DeviceGraph>,
        order: Option<&Buffer<u32>>,
        degree: usize,
    ) -> Result<DeviceGraph> {
        prune_lists(device, lists, onward, order, degree)
    }

    fn link(
        &self,
        device: &Device,
        forward: &DeviceGraph,
        order: Option<&Buffer<u32>>,
        degree: usize,
    ) -> Result<DeviceGraph> {
        link_all(device, forward, order, degree)
    }

    fn relink(&self, device: &Device, graph: &DeviceGraph, nodes: &Buffer<u32>) -> Result<()> {
        link_changed(device, graph, nodes)
    }

    fn repair(&self, device: &Device, graph: &DeviceGraph, compaction: &Compaction) -> Result<(DeviceGraph, Vec<u32>)> {
        assert!(graph.nodes == compaction.old_len);
        device.blocking(|work| {
            // SAFETY: these are the old nodes' edges.
            let targets = unsafe { compaction.copy(graph.row_set(), graph.degree, graph.degree, work) }?;
            let repaired = DeviceGraph { targets, nodes: compaction.kept + compaction.added, degree: graph.degree };
            if compaction.kept == compaction.old_len {
                return Ok((repaired, Vec::new()));
            }
            let renumbered = compaction.renumbered(work)?;
            let damaged = NodeList::new(compaction.kept, work)?;
            let repair = Repair {
                old: edges_view(graph, work),
                renumbered: work.view(&renumbered),
                removed: (compaction.old_len - compaction.kept) as u32,
                new: edges_view(&repaired.without_last(compaction.added), work),
                damaged: work.view(&damaged.0),
            };
            // SAFETY: each old node has a number, each that stays has room among the damaged, and any grid will do.
            unsafe { work.launch(repair, device.hardware().strided_grid(compaction.old_len)) }?;
            Ok((repaired, damaged.read_sorted(work)?))
        })
    }

    fn splice(&self, device: &Device, graph: &DeviceGraph, count: usize) -> Result<()> {
        assert!(count < graph.nodes);
        device.blocking(|work| {
            let splice = Splice { graph: edges_view(graph, work), count: count as u32 };
            // SAFETY: the graph has these nodes and at least one other, and any grid will do.
            unsafe { work.launch(splice, device.hardware().strided_grid(count)) }
        })
    }

    fn find_islands(&self, device: &Device, graph: &DeviceGraph) -> Result<Vec<u32>> {
        /// A node's first edges are its short ones.
        const SHORT_EDGES: usize = 8;
        let grid = device.hardware().strided_grid(graph.nodes);
        let parents = device.allocate::<u32>(graph.nodes)?;
        device.blocking(|work| {
            work.fill(&parents, NO_SLOT)?;
            let roots = NodeList::new(graph.nodes, work)?;
            let edges = first_edges(graph, SHORT_EDGES.min(graph.degree / 2), work);
            let united = Unite { edges, parents: work.view(&parents) };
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

    fn landmarks_at(&self, rows: &GraphRows, nodes: &[u32]) -> Result<Landmarks> {
        let device = rows.device();
        let chosen = rows.matrix.gather(nodes)?;
        let normalization = estimate_normalization(device, chosen.view(), rows.metric)?;
        let tiles = RowOps::pack(self, "base", &chosen, &normalization, TileOrder::Kept)?;
        Ok(Landmarks { nodes: device.upload(nodes)?, normalization, tiles })
    }

    fn compress(&self, rows: &GraphRows, compression: Compression) -> Result<Option<CompactRows>> {
        if compression == Compression::None {
            return Ok(None);
        }
        let (centre, scale) = fit_codes(rows, compression)?;
        encode_rows(rows, compression, &centre, scale).map(Some)
    }

    fn compress_with(
        &self,
        rows: &GraphRows,
        compression: Compression,
        centre: &[f32],
        scale: f32,
    ) -> Result<CompactRows> {
        encode_rows(rows, compression, centre, scale)
    }

    fn is_out_of_range(&self, compact: &CompactRows, rows: &GraphRows, nodes: Range<usize>) -> Result<bool> {
        if nodes.is_empty() {
            return Ok(false);
        }
        let centre = &compact.centre[..rows.matrix.dim()];
        Ok(suitable_scale(compact.compression, &sample_values(rows, nodes)?, centre) < compact.scale / 2.0)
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

    fn query_servers(&self) -> Box<dyn QueryServers> {
        Box::new(PersistentKernels::default())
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

    fn read_sorted(&self, work: &mut Work) -> Result<Vec<u32>> {
        let count = work.read(&self.0.slice(0..1))?[0] as usize;
        let mut nodes = work.read(&self.0.slice(1..1 + count))?;
        nodes.sort_unstable();
        Ok(nodes)
    }
}
