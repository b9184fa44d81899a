//! Choosing forward edges: those of a node's list with the fewest detours.
//!
//! A detour to the node of rank `r` is a path of two edges whose ranks are both lower. A block owns a node, and looks
//! up each neighbour's neighbours in a map from node to rank, so the work is quadratic in the length of a list.

use nearwarp_simt::warp::{self, LANES};
use nearwarp_simt::{Global, block, kernel, unroll};

use super::{Edges, NodeSet, node_at};
use crate::NONE;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Prune {
    pub lists: Edges,
    /// The edges that give the second step of a detour. If they are not `lists` itself, `order` is absent.
    pub onward: Edges,
    pub order: Global<u32>,
    /// This many of a list's first nodes count as having no detour.
    pub short_edges: u32,
    /// Receives each block's chosen edges: those with the fewest detours first, and of those, the nearest first.
    pub forward: Edges,
}

impl Prune {
    /// The size of the hash map. It is kept nearly empty, since a warp waits for its longest probe.
    const fn map_slots(len: u32) -> u32 {
        8 * len.next_power_of_two()
    }

    /// The shared memory of a block: the map's nodes and ranks, the node's list, and a sort key for each entry of it.
    pub const fn shared_bytes(len: u32) -> u32 {
        8 * (Self::map_slots(len) + len)
    }
}

kernel!(graph_prune<A>(Prune), threads: 128, blocks: 12, run: prune);

fn prune(Prune { lists, onward, order, short_edges, forward }: Prune) {
    const DETOUR: u32 = 1 << 16;
    let node = node_at(order, block::index());
    let len = lists.degree;
    let slots = Prune::map_slots(lists.degree);
    let map = NodeSet { slots: block::shared().cast(), len: slots };
    let ranks = map.slots.skip(slots);
    let list = map.slots.skip(2 * slots);
    let keys = map.slots.skip(2 * slots + len);
    map.clear();
    block::sync();
    block::for_each(len, |rank| {
        let target = lists.of(node).get(rank);
        let slot = if target == NONE { None } else { map.insert(target) };
        slot.inspect(|slot| ranks.set(*slot, rank));
        list.set(rank, target);
        keys.set(rank, rank + if slot.is_some() { 0 } else { len * DETOUR });
    });
    block::sync();
    let mut via = warp::index();
    while via < len && list.get(via) != NONE {
        let degree = onward.degree;
        let onward = onward.of(list.get(via));
        let mut first = warp::lane();
        while first < degree {
            let targets =
                [0, 1, 2, 3].map(|at| first + at * LANES).map(|at| if at < degree { onward.get(at) } else { NONE });
            unroll!(at in 4 => {
                let is_detour = |rank: &u32| *rank >= short_edges.max(via.max(first + at as u32 * LANES) + 1);
                if let Some(rank) = map.find(targets[at]).map(|slot| ranks.get(slot)).filter(is_detour) {
                    keys.atomic_add(rank, DETOUR);
                }
            });
            first += 4 * LANES;
        }
        via += block::threads() / LANES;
    }
    block::sync();
    block::for_each(len, |rank| {
        let key = keys.get(rank);
        let place = (0..len).map(|other| u32::from(keys.get(other) < key)).sum::<u32>();
        if place < forward.degree {
            forward.of(block::index()).set(place, list.get(rank));
        }
    });
}
