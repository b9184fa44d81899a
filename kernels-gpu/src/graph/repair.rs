//! Keeping a graph connected while nodes are removed and added. Each node's last edge is part of a ring through all
//! nodes.

use nearwarp_simt::{Global, block, kernel};

use super::Edges;
use crate::NONE;

/// Renumbers the edges of the nodes that stay. An edge to a removed node is redirected to one of that node's own
/// neighbours. A thread owns an old node.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Repair {
    pub old: Edges,
    /// Each old node's new number, or [`NONE`].
    pub renumbered: Global<u32>,
    pub removed: u32,
    /// The repaired graph. It must start as a copy of the old edges of the nodes that stay.
    pub new: Edges,
    /// Receives the nodes that lost one of their shortest edges, or many edges, in any order. The first word counts
    /// them, and must start at 0.
    pub damaged: Global<u32>,
}

kernel!(graph_repair<A>(Repair), threads: 256, blocks: 4, run: |args: Repair| {
    block::for_each_in_grid(args.old.nodes.into(), |old| {
        let node = args.renumbered.get(old);
        if node != NONE {
            args.repair(node);
        }
    })
});

impl Repair {
    fn repair(&self, node: u32) {
        let edges = self.new.of(node);
        let last = self.new.degree - 1;
        // A graph that the user gave may have no ring, so the last edges of removed nodes may form a loop.
        let mut next = edges.get(last);
        let mut hops = 0;
        while self.renumbered.get(next) == NONE && hops <= self.removed {
            (next, hops) = (self.old.of(next).get(last), hops + 1);
        }
        let next = if hops > self.removed { (node + 1) % self.new.nodes.max(1) } else { self.renumbered.get(next) };
        let mut lost = 0;
        let mut first_lost = last;
        for at in 0..last {
            let target = self.renumbered.get(edges.get(at));
            if target == NONE {
                (lost, first_lost) = (lost + 1, first_lost.min(at));
            }
        }
        // The edges before `done` have been renumbered, and the later ones still hold old numbers.
        let leads_to = |target: u32, done: u32| {
            (0..last).any(|at| target == if at < done { edges.get(at) } else { self.renumbered.get(edges.get(at)) })
        };
        for at in 0..last {
            let gone = edges.get(at);
            let mut tried = 0;
            let mut target = Some(self.renumbered.get(gone)).filter(|target| *target != next).unwrap_or(NONE);
            while target == NONE && tried < last {
                let onward = self.renumbered.get(self.old.of(gone).get(tried));
                let is_new = onward != NONE && onward != node && onward != next && !leads_to(onward, at);
                (target, tried) = (if is_new { onward } else { NONE }, tried + 1);
            }
            edges.set(at, if target == NONE { next } else { target });
        }
        edges.set(last, next);
        if first_lost < last.div_ceil(8) || lost > last / 8 {
            self.damaged.set(1 + self.damaged.atomic_add(0, 1), node);
        }
    }
}

/// Puts new nodes into the ring after node 0, as one chain.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Splice {
    pub graph: Edges,
    /// The number of new nodes, which are the last nodes of the graph.
    pub count: u32,
}

kernel!(graph_splice<A>(Splice), threads: 256, blocks: 8, run: |Splice { graph, count }: Splice| {
    let node = |place: u64| graph.nodes - count + place as u32;
    let last = graph.degree - 1;
    block::for_each_in_grid(count.into(), |place| {
        if place + 1 < count.into() {
            return graph.of(node(place)).set(last, node(place + 1));
        }
        graph.of(node(place)).set(last, graph.of(0).get(last));
        graph.of(0).set(last, node(0));
    })
});
