//! Keeping a graph connected while nodes are removed and added. Each node's last edge is part of a ring through all
//! nodes.

use nearwarp_simt::warp::{self, LANES};
use nearwarp_simt::{Global, block, kernel};

use super::Edges;
use crate::score::pack::is_allowed;

/// Lists the nodes that stay and have an edge to one that is removed. This is a change's one pass over all the edges,
/// and memory bandwidth bounds it. A team of lanes owns a node.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct FindBereft {
    pub graph: Edges,
    /// A bit for each node that stays.
    pub kept: Global<u32>,
    /// The lowest and the highest removed node. Only targets between them need their bit looked up.
    pub removed: [u32; 2],
    /// Receives the nodes, in any order. The first word counts them, and must start at 0.
    pub bereft: Global<u32>,
}

impl FindBereft {
    pub const TEAM: u32 = 8;
}

kernel!(graph_bereft<A>(FindBereft), threads: 256, blocks: 8, run: |args: FindBereft| {
    let FindBereft { graph, kept, removed: [lowest, highest], bereft } = args;
    let node = block::grid_team::<{ FindBereft::TEAM }>();
    let is_removed = |target: u32| target.wrapping_sub(lowest) <= highest - lowest && !is_allowed(kept, target);
    let mut has_lost = false;
    if node < graph.nodes && is_allowed(kept, node) {
        let edges = graph.of(node);
        if graph.degree.is_multiple_of(4) {
            warp::for_each::<{ FindBereft::TEAM }>(graph.degree / 4, |quad| {
                let [a, b, c, d] = edges.cast::<[u32; 4]>().get(quad);
                has_lost |= is_removed(a) | is_removed(b) | is_removed(c) | is_removed(d);
            });
        } else {
            warp::for_each::<{ FindBereft::TEAM }>(graph.degree, |at| has_lost |= is_removed(edges.get(at)));
        }
    }
    let is_bereft = warp::team_min::<{ FindBereft::TEAM }>((!has_lost).into()) == 0;
    if is_bereft && warp::lane().is_multiple_of(FindBereft::TEAM) {
        bereft.set(1 + bereft.atomic_add(0, 1), node);
    }
});

/// Redirects each edge that leads to a removed node to one of that node's own neighbours. A warp owns a node.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Repair {
    /// The removed nodes still have their edges, and those of `nodes` may be written.
    pub graph: Edges,
    pub nodes: Global<u32>,
    pub count: u32,
    pub kept: Global<u32>,
    pub removed: u32,
    /// Receives the nodes that lost one of their shortest edges, or many edges, in any order. The first word counts
    /// them, and must start at 0.
    pub damaged: Global<u32>,
}

kernel!(graph_repair<A>(Repair), threads: 128, blocks: 8, run: |args: Repair| {
    let item = block::grid_team::<LANES>();
    if item < args.count {
        args.repair(args.nodes.get(item));
    }
});

impl Repair {
    /// The first node that stays along the ring from `node`.
    fn next_in_ring(&self, node: u32) -> u32 {
        let last = self.graph.degree - 1;
        let mut next = self.graph.of(node).get(last);
        let mut hops = 0;
        // A graph that the user gave may have no ring, so the last edges of removed nodes may form a loop.
        while !is_allowed(self.kept, next) {
            next =
                if hops < self.removed { self.graph.of(next).get(last) } else { (next + 1) % self.graph.nodes.max(1) };
            hops += 1;
        }
        next
    }

    fn repair(&self, node: u32) {
        let edges = self.graph.of(node);
        let last = self.graph.degree - 1;
        let next = self.next_in_ring(node);
        let mut lost = 0;
        let mut first_lost = last;
        for first in (0..last).step_by(LANES as usize) {
            let target = if first + warp::lane() < last { edges.get(first + warp::lane()) } else { node };
            let mut gone = warp::ballot(!is_allowed(self.kept, target));
            while gone != 0 {
                let lane = gone.trailing_zeros();
                lost += 1;
                first_lost = first_lost.min(first + lane);
                let substitute = self.substitute(node, warp::shuffle(target, lane), next);
                self.write(node, first + lane, substitute);
                gone &= gone - 1;
            }
        }
        let old_next = edges.get(last);
        if old_next != next {
            self.redirect_repeats(node, old_next, next);
            self.write(node, last, next);
        }
        if warp::lane() == 0 && (first_lost < last.div_ceil(8) || lost > last / 8) {
            self.damaged.set(1 + self.damaged.atomic_add(0, 1), node);
        }
    }

    /// Redirects the node's other edges to `next`, which is about to take the place of `gone` in the ring.
    fn redirect_repeats(&self, node: u32, gone: u32, next: u32) {
        for at in 0..self.graph.degree - 1 {
            if self.graph.of(node).get(at) == next {
                self.write(node, at, self.substitute(node, gone, next));
            }
        }
    }

    /// The first neighbour of `gone` that stays and that `node` has no edge to, or else `next`.
    fn substitute(&self, node: u32, gone: u32, next: u32) -> u32 {
        let edges = self.graph.of(node);
        let last = self.graph.degree - 1;
        for tried in 0..last {
            let onward = self.graph.of(gone).get(tried);
            let mut is_known = onward == node || onward == next || !is_allowed(self.kept, onward);
            warp::for_each::<LANES>(last, |at| is_known |= edges.get(at) == onward);
            if warp::ballot(is_known) == 0 {
                return onward;
            }
        }
        next
    }

    /// Sets one edge, between the warp's reads of the others.
    fn write(&self, node: u32, at: u32, target: u32) {
        warp::sync();
        if warp::lane() == 0 {
            self.graph.of(node).set(at, target);
        }
        warp::sync();
    }
}

/// Puts new nodes into the ring, as one chain. It takes any grid.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Splice {
    pub graph: Edges,
    /// The node of the ring that the chain follows.
    pub anchor: u32,
    pub nodes: Global<u32>,
    pub count: u32,
}

kernel!(graph_splice<A>(Splice), threads: 256, blocks: 8, run: |Splice { graph, anchor, nodes, count }: Splice| {
    let last = graph.degree - 1;
    block::for_each_in_grid(count.into(), |place| {
        let edges = graph.of(nodes.get(place));
        if place + 1 < count.into() {
            return edges.set(last, nodes.get(place + 1));
        }
        edges.set(last, graph.of(anchor).get(last));
        graph.of(anchor).set(last, nodes.get(0));
    })
});
