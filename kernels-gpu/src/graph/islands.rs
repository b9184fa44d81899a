//! The connected parts of a graph, by union-find. A node's parent is a lower node, or [`NONE`] for a root, so each
//! part's root is its lowest node however the threads run.

use nearwarp_simt::{Global, block, kernel};

use super::Edges;
use crate::NONE;
use crate::score::pack::is_allowed;

/// Joins the two ends of each edge into one component. It takes any grid.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Unite {
    pub edges: Edges,
    /// If present, a bit for each node that is in the graph.
    pub live: Global<u32>,
    /// Each node's parent. All must start as [`NONE`].
    pub parents: Global<u32>,
}

kernel!(graph_unite<A>(Unite), threads: 256, blocks: 8, run: |Unite { edges, live, parents }: Unite| {
    block::for_each_in_grid(edges.nodes.into(), |node| {
        let mut own = node as u32;
        for edge in 0..if is_allowed(live, own) { edges.degree } else { 0 } {
            let mut other = edges.of(node as u32).get(edge);
            loop {
                (own, other) = (root(parents, own), root(parents, other));
                if own == other || parents.compare_swap(own.max(other), NONE, own.min(other)) == NONE {
                    break;
                }
            }
        }
    })
});

/// Returns the root of a node's component, and shortens the path to it by path halving.
fn root(parents: Global<u32>, mut node: u32) -> u32 {
    loop {
        let parent = parents.poll(node);
        if parent == NONE {
            return node;
        }
        let grandparent = parents.poll(parent);
        if grandparent == NONE {
            return parent;
        }
        parents.publish(node, grandparent);
        node = grandparent;
    }
}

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
        if united.parents.get(node) == NONE && is_allowed(united.live, node as u32) {
            roots.set(1 + roots.atomic_add(0, 1), node as u32);
        }
    })
});
