//! The connected parts of a graph, by union-find. A node's parent is a lower node, or [`NONE`] for a root, so each part's
//! root is its lowest node however the threads run.

use nearwarp_simt::{Global, block, kernel};

use super::Edges;
use crate::NONE;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Unite {
    pub edges: Edges,
    /// They start as [`NONE`].
    pub parents: Global<u32>,
}

kernel!(graph_unite<A>(Unite), threads: 256, blocks: 8, run: |Unite { edges, parents }: Unite| {
    block::for_each_in_grid(edges.nodes.into(), |node| {
        let mut own = node as u32;
        for edge in 0..edges.degree {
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

/// Halves the path on its way.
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

#[repr(C)]
#[derive(Clone, Copy)]
pub struct FindRoots {
    pub united: Unite,
    /// Their number, which starts at 0, and then the roots in any order.
    pub roots: Global<u32>,
}

kernel!(graph_roots<A>(FindRoots), threads: 256, blocks: 8, run: |FindRoots { united, roots }: FindRoots| {
    block::for_each_in_grid(united.edges.nodes.into(), |node| {
        if united.parents.get(node) == NONE {
            roots.set(1 + roots.atomic_add(0, 1), node as u32);
        }
    })
});
