//! Moving edges between a graph and its patch.

use nearwarp_simt::warp::{self, LANES};
use nearwarp_simt::{Global, block, kernel};

use super::Edges;
use crate::NONE;

/// Copies the edges of some nodes, one after another. A warp owns a node.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct GatherEdges {
    pub graph: Edges,
    pub nodes: Global<u32>,
    pub count: u32,
    pub to: Global<u32>,
}

kernel!(graph_gather<A>(GatherEdges), threads: 128, blocks: 16, run: |GatherEdges { graph, nodes, count, to }: GatherEdges| {
    let item = block::grid_team::<LANES>();
    if item < count {
        let edges = graph.of(nodes.get(item));
        warp::for_each::<LANES>(graph.degree, |at| to.row(item, graph.degree).set(at, edges.get(at)));
    }
});

/// Writes the patch's edges over those that they stand for. A thread looks at one node, and its warp does the copying.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ApplyPatch {
    pub graph: Edges,
}

kernel!(graph_apply<A>(ApplyPatch), threads: 256, blocks: 8, run: |ApplyPatch { graph }: ApplyPatch| {
    let own = block::grid_thread() as u32;
    let own_row = if own < graph.nodes { graph.patch_row(own) } else { NONE };
    let mut patched = warp::ballot(own_row != NONE);
    while patched != 0 {
        let lane = patched.trailing_zeros();
        let from = graph.patch.row(warp::shuffle(own_row, lane), graph.pitch);
        let to = graph.targets.row(own - warp::lane() + lane, graph.pitch);
        warp::for_each::<LANES>(graph.degree, |at| to.set(at, from.get(at)));
        patched &= patched - 1;
    }
});
