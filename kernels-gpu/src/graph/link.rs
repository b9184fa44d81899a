//! Adding reverse edges to the forward ones.

use nearwarp_simt::{Global, block, kernel};

use super::{Edges, NodeSet, hash, node_at};
use crate::NONE;

/// Offers the reverse of each edge to its target. A hash of the source picks one of the target's slots, and the offer
/// with the lowest rank keeps that slot. Unlike appending, this does not depend on scheduling, and a hub needs no more
/// room than any other node.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Reverse {
    pub forward: Edges,
    pub order: Global<u32>,
    /// There are `slots` offers for each node, each a rank in the high half and a source in the low half. They must
    /// start as all ones.
    pub offers: Global<u64>,
    pub slots: u32,
    /// Only the nodes in this range take offers. If `forward` has a patch, it is a range of the patch's rows.
    pub first_taker: u32,
    pub takers: u32,
}

impl Reverse {
    /// Where a node is in the range. For a node outside it, that is at least `takers`.
    fn taker(&self, node: u32) -> u32 {
        let is_patched = self.forward.patch_rows.is_present();
        (if is_patched { self.forward.patch_row(node) } else { node }).wrapping_sub(self.first_taker)
    }

    fn offers_to(&self, node: u32) -> Global<u64> {
        self.offers.row(self.taker(node), self.slots)
    }
}

kernel!(graph_reverse<A>(Reverse), threads: 64, blocks: 16, run: |args: Reverse| {
    let Reverse { forward, order, slots, .. } = args;
    let source = node_at(order, block::index());
    block::for_each(forward.degree, |rank| {
        let target = forward.of(source).get(rank);
        if target != NONE && args.taker(target) < args.takers {
            args.offers_to(target).atomic_min(hash(source, slots), u64::from(rank) << 32 | u64::from(source));
        }
    })
});

/// Lists some nodes and the targets of their edges, each once. A block owns a node.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ListTargets {
    pub edges: Edges,
    pub nodes: Global<u32>,
    /// A hash set with room for all that may be listed. It must start empty.
    pub seen: Global<u32>,
    pub seen_len: u32,
    /// Receives the nodes, in any order. The first word counts them, and must start at 0.
    pub listed: Global<u32>,
}

kernel!(graph_targets<A>(ListTargets), threads: 64, blocks: 16, run: |args: ListTargets| {
    let source = args.nodes.get(block::index());
    let seen = NodeSet { slots: args.seen, len: args.seen_len };
    block::for_each(args.edges.degree + 1, |at| {
        let node = if at < args.edges.degree { args.edges.of(source).get(at) } else { source };
        if node != NONE && seen.insert(node).is_some() {
            args.listed.set(1 + args.listed.atomic_add(0, 1), node);
        }
    })
});

/// Writes each node's final edges: the first half of its forward edges, then the best offers, and then its other
/// forward edges, all without repeats. The last edge leads to the next node of a ring through all nodes. A block owns a
/// node.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Link {
    pub reverse: Reverse,
    /// For a new graph, the node that follows each in the ring. The nodes that take offers are then linked.
    pub ring: Global<u32>,
    /// For a graph that is being updated, the nodes to link. It has its ring already, and the second half of each
    /// node's edges competes with the new offers, ranked by position.
    pub updated: Global<u32>,
    /// This may be the same memory as the forward edges.
    pub graph: Edges,
}

impl Link {
    /// The shared memory of a block, which holds a node and two copies of a priority for each candidate edge.
    pub const fn shared_bytes(degree: u32, slots: u32) -> u32 {
        12 * (degree + slots).next_multiple_of(4)
    }

    /// The `at`-th candidate edge of a node, and its priority. A lower priority wins, and no two are equal.
    fn choice(&self, node: u32, at: u32) -> (u32, u32) {
        let Reverse { forward, slots, .. } = self.reverse;
        let half = self.graph.degree / 2;
        let ranked = |rank: u32| 1 << 30 | rank << 16 | at;
        match at {
            _ if at < half => (forward.of(node).get(at), at),
            _ if at < forward.degree => {
                (forward.of(node).get(at), if self.updated.is_present() { ranked(at - half) } else { 2 << 30 | at })
            }
            _ if at < forward.degree + slots => {
                let offer = self.reverse.offers_to(node).get(at - forward.degree);
                (if (offer >> 32) as u32 == NONE { NONE } else { offer as u32 }, ranked((offer >> 32) as u32 & 0xfff))
            }
            _ => (NONE, at),
        }
    }
}

kernel!(graph_link<A>(Link), threads: 256, blocks: 4, run: link);

fn link(args: Link) {
    let Link { reverse, ring, updated, graph } = args;
    let node = if updated.is_present() { updated.get(block::index()) } else { reverse.first_taker + block::index() };
    let next = if updated.is_present() { graph.of(node).get(graph.degree - 1) } else { ring.get(node) };
    let choices = Link::shared_bytes(graph.degree, reverse.slots) / 12;
    let [targets, priorities, survivors] = [0, 1, 2].map(|part| block::shared().cast::<u32>().row(part, choices));
    block::for_each(choices, |at| {
        let (target, priority) = args.choice(node, at);
        targets.set(at, target);
        priorities.set(at, priority);
    });
    block::sync();
    block::for_each(choices, |at| {
        let target = targets.get(at);
        let priority = priorities.get(at);
        let mut is_repeat = target == NONE || target == next;
        for quad in 0..choices / 4 {
            let others = targets.cast::<[u32; 4]>().get(quad);
            let theirs = priorities.cast::<[u32; 4]>().get(quad);
            nearwarp_simt::unroll!(at in 4 => { is_repeat |= (others[at] == target) & (theirs[at] < priority) });
        }
        survivors.set(at, if is_repeat { NONE } else { priority });
    });
    block::sync();
    let place_of = |priority: u32| {
        let before = |quad| survivors.cast::<[u32; 4]>().get(quad).map(|other| u32::from(other < priority));
        (0..choices / 4).map(|quad| before(quad).iter().sum::<u32>()).sum::<u32>()
    };
    block::for_each(choices, |at| {
        let priority = survivors.get(at);
        let place = place_of(priority);
        if priority != NONE && place < graph.degree - 1 {
            graph.of(node).set(place, targets.get(at));
        }
        // The ring's edge also fills any room that is left.
        if at == choices - 1 {
            let used = if priority == NONE { place } else { place_of(NONE) };
            (used.min(graph.degree - 1)..graph.degree).for_each(|place| graph.of(node).set(place, next));
        }
    });
}
