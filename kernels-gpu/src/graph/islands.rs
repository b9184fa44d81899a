//! The connected parts of a graph.

use nearwarp_simt::{Global, block, kernel};

use super::Edges;
use crate::NONE;
use crate::score::pack::is_allowed;
use crate::union_find::DisjointSets;

/// Joins the two ends of each edge into one component. It takes any grid.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Unite {
    pub edges: Edges,
    /// If present, a bit for each node that is in the graph.
    pub live: Global<u32>,
    pub sets: DisjointSets,
}

kernel!(graph_unite<A>(Unite), threads: 256, blocks: 8, run: |Unite { edges, live, sets }: Unite| {
    block::for_each_in_grid(edges.nodes.into(), |node| {
        let node = node as u32;
        for edge in 0..if is_allowed(live, node) { edges.degree } else { 0 } {
            sets.unite(node, edges.of(node).get(edge));
        }
    })
});

/// Lists the root of each component, once [`Unite`] has run.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct FindRoots {
    pub united: Unite,
    /// The first word counts the roots, and must start at 0. The roots follow, in any order.
    pub roots: Global<u32>,
}

kernel!(graph_roots<A>(FindRoots), threads: 256, blocks: 8, run: |FindRoots { united, roots }: FindRoots| {
    block::for_each_in_grid(united.edges.nodes.into(), |node| {
        if united.sets.parents.get(node) == NONE && is_allowed(united.live, node as u32) {
            roots.set(1 + roots.atomic_add(0, 1), node as u32);
        }
    })
});
