//! Adding reverse edges to the forward ones.
//!
//! The reverse of each edge is offered to its target. A hash of the source picks one of the target's places, and the offer
//! with the lowest rank keeps that place. So the outcome does not depend on scheduling, and a hub needs no more room than
//! any other node.

use std::sync::atomic::Ordering::Relaxed;

use super::edges::{Edges, spread};
use crate::backend::cpu::grouping::Groups;
use crate::base::{NO_SLOT, Result};
use crate::device::{Buffer, Device, Processor, Work};
use crate::ops::GraphOps;
use crate::store::DeviceGraph;

/// A place that has no offer. An offer is a rank in the high half and a source in the low half.
const VACANT: u64 = u64::MAX;

/// The offers that some nodes have taken.
struct Offers {
    places: Buffer<u64>,
    per_node: usize,
}

impl Processor {
    /// Offers the reverses of the first `offered` edges of `count` sources. `taker` numbers their `takers` targets.
    fn offer_reverses(
        &self,
        (edges, offered): (Edges, usize),
        (count, source_at): (usize, impl Fn(usize) -> u32 + Sync),
        taker: impl Fn(u32) -> usize + Sync,
        offers: &Offers,
    ) {
        let places = self.memory(&offers.places);
        self.for_each(count, 10 * offered, |at| {
            let source = source_at(at);
            for (rank, target) in (0u64..).zip(&edges.of(source)[..offered]).filter(|(_, target)| **target != NO_SLOT) {
                let offer = rank << 32 | u64::from(source);
                let place = places.atomic(taker(*target) * offers.per_node + spread(source, offers.per_node));
                if offer < place.load(Relaxed) {
                    place.fetch_min(offer, Relaxed);
                }
            }
        });
    }

    /// As [`GraphOps::link`].
    pub(super) fn link_all(
        &self,
        device: &Device,
        forward: &DeviceGraph,
        order: Option<&[u32]>,
        graph: &DeviceGraph,
    ) -> Result<()> {
        let DeviceGraph { nodes, degree, .. } = *graph;
        let forward = Edges::new(self, forward);
        let node_at = |at: usize| order.map_or(at as u32, |order| order[at]);
        let offers = device.blocking(|work| Offers::vacant(nodes, degree, work))?;
        self.offer_reverses((forward, degree), (nodes, node_at), |node| node as usize, &offers);

        // Sorting the ring by each node's first neighbour chains those that their neighbour has no room to point back to.
        let first_neighbours = self.collect(nodes, 10, |node| forward.of(node as u32)[0].min(nodes as u32));
        let ring = Groups::of_keys(&first_neighbours, nodes + 1).items;
        self.for_each(nodes, 30 * degree, |place| {
            let node = ring[place];
            let taken = self.memory(&offers.places).row(node as usize, degree);
            let linked = merge(&forward.of(node)[..degree], taken, ring[(place + 1) % nodes], false);
            // SAFETY: a node's task reads no other node's edges.
            unsafe { Edges::new(self, graph).of_mut(node) }.copy_from_slice(&linked);
        });
        Ok(())
    }

    /// # Safety
    /// As for [`GraphOps::relink`].
    pub(super) unsafe fn link_changed(&self, graph: &mut DeviceGraph, nodes: &[u32], work: &mut Work) -> Result<()> {
        // The ring's edge is not offered.
        let offered = graph.degree - 1;
        let targets = nodes.iter().flat_map(|node| &Edges::new(self, graph).of(*node)[..offered]);
        let mut linked = Vec::from_iter(targets.chain(nodes).copied().filter(|node| *node != NO_SLOT));
        linked.sort_unstable();
        linked.dedup();
        // SAFETY: these are distinct nodes, and the caller vouches for the patch.
        unsafe { self.detach(graph, &work.upload_new(&linked)?, work) }?;
        let edges = Edges::new(self, graph);
        let offers = Offers::vacant(linked.len(), graph.degree / 2, work)?;
        let taker = |node: u32| linked.partition_point(|other| *other < node);
        self.offer_reverses((edges, offered), (nodes.len(), |at| nodes[at]), taker, &offers);
        self.for_each(linked.len(), 30 * graph.degree, |at| {
            // SAFETY: the node was detached, and its task reads no other node's edges.
            let own = unsafe { edges.of_mut(linked[at]) };
            let merged = merge(own, self.memory(&offers.places).row(at, offers.per_node), own[offered], true);
            own.copy_from_slice(&merged);
        });
        Ok(())
    }
}

impl Offers {
    fn vacant(nodes: usize, per_node: usize, work: &mut Work) -> Result<Self> {
        let places = work.device.allocate(nodes * per_node)?;
        work.fill(&places, VACANT as u32)?;
        Ok(Self { places, per_node })
    }
}

/// A node's final edges: the first half of its own, then the best offers, and then its other edges, all without repeats.
/// `next`, which follows it in the ring, fills the rest. In an update, its other edges compete with the offers.
fn merge(own: &[u32], offers: &[u64], next: u32, is_update: bool) -> Vec<u32> {
    let degree = own.len();
    let (first_half, second_half) = own.split_at(degree / 2);
    let first_rank = if is_update { 0 } else { degree as u64 };
    let mut later = Vec::from_iter((first_rank..).zip(second_half).map(|(rank, target)| (rank, *target)));
    later.extend(offers.iter().filter(|offer| **offer != VACANT).map(|offer| (offer >> 32, *offer as u32)));
    later.sort_by_key(|(rank, _)| *rank);
    let mut edges = Vec::with_capacity(degree);
    for target in first_half.iter().copied().chain(later.into_iter().map(|(_, target)| target)) {
        if edges.len() < degree - 1 && target != NO_SLOT && target != next && !edges.contains(&target) {
            edges.push(target);
        }
    }
    edges.resize(degree, next);
    edges
}
