//! Changing a graph's edges in its patch, where no earlier version of the graph looks.

use nearwarp_kernels::graph::{ApplyPatch, FindBereft, GatherEdges, Repair, Splice};

use super::NodeList;
use crate::backend::gpu::plan::{covering_grid, warp_grid};
use crate::backend::gpu::{Gpu, edges_view};
use crate::base::Result;
use crate::device::{Buffer, Work};
use crate::ops::GraphOps;
use crate::store::DeviceGraph;

/// # Safety
/// As for [`GraphOps::gather_edges`].
pub unsafe fn gather_edges(graph: &DeviceGraph, nodes: &Buffer<u32>, to: &Buffer<u32>, work: &mut Work) -> Result<()> {
    assert!(nodes.len() * graph.degree <= to.len());
    let count = nodes.len() as u32;
    let gather = GatherEdges { graph: edges_view(graph, work), nodes: work.view(nodes), count, to: work.view(to) };
    // SAFETY: each node has a warp and room for its edges, and the caller vouches for the nodes.
    unsafe { work.launch(gather, warp_grid(nodes.len())) }
}

pub fn apply_patch(graph: &DeviceGraph, work: &mut Work) -> Result<()> {
    let applying = ApplyPatch { graph: edges_view(graph, work) };
    // SAFETY: each node has a thread.
    unsafe { work.launch(applying, covering_grid(graph.nodes, 256)) }
}

/// # Safety
/// As for [`GraphOps::repair`].
pub unsafe fn repair(
    graph: &mut DeviceGraph,
    removed: &[u32],
    kept: &Buffer<u32>,
    work: &mut Work,
) -> Result<Vec<u32>> {
    let (Some(lowest), Some(highest)) = (removed.first(), removed.last()) else { return Ok(Vec::new()) };
    let kept = work.view(kept);
    let bereft = NodeList::new(graph.nodes, work)?;
    let finding =
        FindBereft { graph: edges_view(graph, work), kept, removed: [*lowest, *highest], bereft: work.view(&bereft.0) };
    // SAFETY: each node has a team, a bit and room in the list.
    unsafe { work.launch(finding, covering_grid(graph.nodes * FindBereft::TEAM as usize, 256)) }?;
    let bereft = bereft.nodes(work)?;
    // SAFETY: the kernel listed nodes of this graph, and the caller vouches for the patch.
    unsafe { Gpu.detach(graph, &bereft, work) }?;
    let damaged = NodeList::new(bereft.len(), work)?;
    let repair = Repair {
        graph: edges_view(graph, work),
        nodes: work.view(&bereft),
        count: bereft.len() as u32,
        kept,
        removed: removed.len() as u32,
        damaged: work.view(&damaged.0),
    };
    // SAFETY: each of the nodes has a warp, and room among the damaged.
    unsafe { work.launch(repair, warp_grid(bereft.len())) }?;
    damaged.read_sorted(work)
}

/// # Safety
/// As for [`GraphOps::splice`].
pub unsafe fn splice(graph: &DeviceGraph, anchor: u32, nodes: &Buffer<u32>, work: &mut Work) -> Result<()> {
    let splice = Splice { graph: edges_view(graph, work), anchor, nodes: work.view(nodes), count: nodes.len() as u32 };
    // SAFETY: the caller vouches for the nodes, and any grid will do.
    unsafe { work.launch(splice, work.device.hardware().strided_grid(nodes.len())) }
}
