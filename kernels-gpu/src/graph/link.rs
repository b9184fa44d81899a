//! Adding reverse edges to the forward ones.

use nearwarp_simt::{Global, block, kernel};

use super::{Edges, hash, node_at};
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
}

kernel!(graph_reverse<A>(Reverse), threads: 64, blocks: 16, run: |Reverse { forward, order, offers, slots }: Reverse| {
    let source = node_at(order, block::index());
    block::for_each(forward.degree, |rank| {
        let target = forward.of(source).get(rank);
        // This marker loses to every real offer. It only tells `Link` that the source's own edges are new.
        if rank == 0 {
            offers.row(source, slots).atomic_min(0, u64::from(NONE) << 32);
        }
        if target != NONE {
            offers.row(target, slots).atomic_min(hash(source, slots), u64::from(rank) << 32 | u64::from(source));
        }
    })
});

/// Writes each node's final edges: the first half of its forward edges, then the best offers, and then its other
/// forward edges, all without repeats. The last edge leads to the next node of a ring through all nodes. A block takes
/// one node at a time.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Link {
    pub reverse: Reverse,
    /// The nodes in the order of the ring. If this is absent, the graph is being updated in place and already has its
    /// ring. The second half of each node's edges then competes with the new offers, ranked by position.
    pub ring: Global<u32>,
    pub graph: Edges,
}

impl Link {
    /// The shared memory of a block, which holds a node and two copies of a priority for each candidate edge.
    pub const fn shared_bytes(degree: u32, slots: u32) -> u32 {
        12 * (degree + slots).next_multiple_of(4)
    }

    /// The `at`-th candidate edge of a node, and its priority. A lower priority wins, and no two are equal.
    fn choice(&self, node: u32, at: u32) -> (u32, u32) {
        let Reverse { forward, offers, slots, .. } = self.reverse;
        let half = self.graph.degree / 2;
        let ranked = |rank: u32| 1 << 30 | rank << 16 | at;
        match at {
            _ if at < half => (forward.of(node).get(at), at),
            _ if at < forward.degree => {
                (forward.of(node).get(at), if self.ring.is_present() { 2 << 30 | at } else { ranked(at - half) })
            }
            _ if at < forward.degree + slots => {
                let offer = offers.row(node, slots).get(at - forward.degree);
                (if (offer >> 32) as u32 == NONE { NONE } else { offer as u32 }, ranked((offer >> 32) as u32 & 0xfff))
            }
            _ => (NONE, at),
        }
    }
}

kernel!(graph_link<A>(Link), threads: 256, blocks: 4, run: |args: Link| {
    let mut iteration = block::index();
    while iteration < args.graph.nodes {
        link(args, iteration);
        iteration += block::count();
    }
});

/// Links one node. Its first barrier also keeps the previous node's shared memory intact until every thread has read
/// it.
fn link(args: Link, iteration: u32) {
    let Link { reverse, ring, graph } = args;
    let node = node_at(ring, iteration);
    let next = if ring.is_present() {
        ring.get((iteration + 1) % graph.nodes.max(1))
    } else {
        graph.of(node).get(graph.degree - 1)
    };
    let mut has_offers = false;
    block::for_each(reverse.slots, |slot| has_offers |= reverse.offers.row(node, reverse.slots).get(slot) != u64::MAX);
    if !block::sync_any(has_offers) {
        return;
    }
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
