//! Keeping a graph whole while nodes come and go. Each node's last edge is that of the ring.

use nearwarp_simt::{Global, block, kernel};

use super::Edges;
use crate::NONE;

/// Renumbers the edges of the nodes that stay. One to a removed node goes on to one of that node's own neighbours.
/// A thread owns an old node.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Mend {
    pub old: Edges,
    /// Each old node's new number, or [`NONE`].
    pub renumbered: Global<u32>,
    pub removed: u32,
    /// It starts as a copy of the old edges of the nodes that stay.
    pub new: Edges,
    /// A count that starts at 0, and then the nodes that lost a short edge or many, in any order.
    pub damaged: Global<u32>,
}

kernel!(graph_mend<A>(Mend), threads: 256, blocks: 4, run: |args: Mend| {
    block::for_each_in_grid(args.old.nodes.into(), |old| {
        let node = args.renumbered.get(old);
        if node != NONE {
            args.mend(node);
        }
    })
});

impl Mend {
    fn mend(&self, node: u32) {
        let (edges, last) = (self.new.of(node), self.new.degree - 1);
        // A graph that was given may have no ring, and so a loop of removed nodes.
        let (mut next, mut hops) = (edges.get(last), 0);
        while self.renumbered.get(next) == NONE && hops <= self.removed {
            (next, hops) = (self.old.of(next).get(last), hops + 1);
        }
        let next = if hops > self.removed { (node + 1) % self.new.nodes.max(1) } else { self.renumbered.get(next) };
        let (mut lost, mut first_lost) = (0, last);
        for at in 0..last {
            let target = self.renumbered.get(edges.get(at));
            if target == NONE {
                (lost, first_lost) = (lost + 1, first_lost.min(at));
            }
        }
        // Until its turn, an edge keeps its old number.
        let leads_to = |target: u32, done: u32| {
            (0..last).any(|at| target == if at < done { edges.get(at) } else { self.renumbered.get(edges.get(at)) })
        };
        for at in 0..last {
            let (gone, mut tried) = (edges.get(at), 0);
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
    /// They are the graph's last.
    pub count: u32,
}

kernel!(graph_splice<A>(Splice), threads: 256, blocks: 8, run: |Splice { graph, count }: Splice| {
    let (node, last) = (|place: u64| graph.nodes - count + place as u32, graph.degree - 1);
    block::for_each_in_grid(count.into(), |place| {
        if place + 1 < count.into() {
            return graph.of(node(place)).set(last, node(place + 1));
        }
        graph.of(node(place)).set(last, graph.of(0).get(last));
        graph.of(0).set(last, node(0));
    })
});
