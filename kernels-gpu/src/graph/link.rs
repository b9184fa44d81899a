//! Merging a node's forward edges with the reverse edges that were offered to it.
//!
//! The forward edges are in order already, and a node has few offers. So only the offers are sorted, and a hash map
//! finds the repeats.

use nearwarp_simt::warp::{self, LANES};
use nearwarp_simt::{Global, Shared, block, kernel};

use super::{Edges, NodeSet, Reverse};
use crate::NONE;

/// Writes each node's final edges: the first half of its forward edges, then the best offers, and then its other
/// forward edges, all without repeats. The last edge leads to the next node of a ring through all nodes. A block of one
/// warp owns a node.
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

/// The offers that a node has taken. A key is a rank in the high half and a number in the low half, so no two are equal.
#[derive(Clone, Copy)]
struct Offers {
    keys: Shared<u32>,
    sources: Shared<u32>,
    len: u32,
}

const RANK_SHIFT: u32 = 16;

impl Offers {
    fn count_below(&self, limit: u32) -> u32 {
        (0..self.len).map(|offer| u32::from(self.keys.get(offer) < limit)).sum()
    }
}

impl Link {
    /// The most candidates that a node can have for its edges.
    fn max_candidates(&self) -> u32 {
        self.reverse.forward.degree + self.reverse.slots
    }

    /// The size of the hash map, which is at most half full.
    fn map_slots(&self) -> u32 {
        2 * self.max_candidates().next_power_of_two()
    }

    /// The shared memory of a block: the map's nodes and places, the offers' keys and sources, and the candidates.
    pub fn shared_bytes(&self) -> u32 {
        4 * (2 * self.map_slots() + 2 * self.reverse.slots + self.max_candidates())
    }

    /// Copies a node's offers to `space`, without the slots that are vacant.
    fn take_offers(&self, node: u32, space: Shared<u32>) -> Offers {
        let slots = self.reverse.slots;
        let offered = self.reverse.offers_to(node);
        let mut offers = Offers { keys: space, sources: space.skip(slots), len: 0 };
        for round in 0..slots.div_ceil(LANES) {
            let slot = round * LANES + warp::lane();
            let offer = if slot < slots { offered.get(slot) } else { u64::MAX };
            let rank = (offer >> 32) as u32;
            let taken = warp::ballot(rank != NONE);
            if rank != NONE {
                let number = offers.len + warp::rank_in(taken);
                offers.keys.set(number, rank << RANK_SHIFT | number);
                offers.sources.set(number, offer as u32);
            }
            offers.len += taken.count_ones();
        }
        offers
    }

    /// Lists the targets of a node's forward edges and the sources of its offers, best first. Of an edge and an offer
    /// with the same rank, the edge comes first.
    fn merge(&self, node: u32, offers: Offers, candidates: Shared<u32>) {
        let forward = self.reverse.forward;
        let edges = forward.of(node);
        let half = self.graph.degree / 2;
        let is_update = self.updated.is_present();
        warp::for_each::<LANES>(forward.degree, |at| {
            let target = edges.get(at);
            let better_offers = match at.checked_sub(half) {
                None => 0,
                Some(rank) if is_update => offers.count_below(rank << RANK_SHIFT),
                Some(_) => offers.len,
            };
            candidates.set(at + better_offers, target);
        });
        warp::for_each::<LANES>(offers.len, |offer| {
            let key = offers.keys.get(offer);
            let better_edges = if is_update { forward.degree.min(half + (key >> RANK_SHIFT) + 1) } else { half };
            candidates.set(better_edges + offers.count_below(key), offers.sources.get(offer));
        });
    }
}

kernel!(graph_link<A>(Link), threads: 32, blocks: 32, run: link);

fn link(args: Link) {
    let Link { reverse, ring, updated, graph } = args;
    let node = if updated.is_present() { updated.get(block::index()) } else { reverse.first_taker + block::index() };
    let edges = graph.of(node);
    let ring_edge = graph.degree - 1;
    let next = if updated.is_present() { edges.get(ring_edge) } else { ring.get(node) };

    // The map gives each node's first place among the candidates.
    let map = NodeSet { slots: block::shared().cast(), len: args.map_slots() };
    let first_places = map.slots.skip(map.len);
    let candidates = first_places.skip(map.len);
    map.clear();
    block::for_each(map.len / 4, |quad| first_places.cast().set(quad, [u32::MAX; 4]));
    let offers = args.take_offers(node, candidates.skip(args.max_candidates()));
    warp::sync();
    args.merge(node, offers, candidates);
    warp::sync();

    // Most nodes have all their edges before the last candidates are looked at.
    let len = reverse.forward.degree + offers.len;
    let mut first = 0;
    let mut written = 0;
    while first < len && written < ring_edge {
        let place = first + warp::lane();
        let target = if place < len { candidates.get(place) } else { NONE };
        let slot = (target != NONE && target != next).then(|| map.entry(target));
        slot.inspect(|slot| first_places.atomic_min(*slot, place));
        warp::sync();
        let is_kept = slot.is_some_and(|slot| first_places.get(slot) == place);
        let kept = warp::ballot(is_kept);
        let edge = written + warp::rank_in(kept);
        if is_kept && edge < ring_edge {
            edges.set(edge, target);
        }
        written += kept.count_ones();
        first += LANES;
        warp::sync();
    }
    // The ring's edge also fills any room that is left.
    let written = written.min(ring_edge);
    warp::for_each::<LANES>(graph.degree - written, |spare| edges.set(written + spare, next));
}
