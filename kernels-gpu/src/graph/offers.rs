//! Offering the reverse of each edge to its target.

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

    pub(super) fn offers_to(&self, node: u32) -> Global<u64> {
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
