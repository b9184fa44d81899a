//! Keeping a graph connected while nodes are removed. Each node's last edge is part of a ring through all nodes.

use super::edges::Edges;
use crate::base::Result;
use crate::device::{Memory, Processor, Work};
use crate::ops::GraphOps;
use crate::store::DeviceGraph;

struct Repair<'a> {
    /// The removed nodes still have their edges.
    edges: Edges<'a>,
    kept: Memory<'a, u32>,
    slots: u32,
    removed: usize,
}

impl Processor {
    /// # Safety
    /// As for [`GraphOps::repair`].
    pub(super) unsafe fn redirect_edges(
        &self,
        graph: &mut DeviceGraph,
        removed: &[u32],
        kept: Memory<u32>,
        work: &mut Work,
    ) -> Result<Vec<u32>> {
        let (Some(lowest), Some(highest)) = (removed.first(), removed.last()) else { return Ok(Vec::new()) };
        let edges = Edges::new(self, graph);
        let is_between = |target: &u32| target.wrapping_sub(*lowest) <= highest - lowest;
        let has_lost = |node: &u32| {
            let targets = edges.of(*node);
            // A loop with no early exit becomes vectors, and spares most nodes the lookups.
            targets.iter().fold(false, |any, target| any | is_between(target))
                && targets.iter().any(|target| is_between(target) && !kept.has(*target))
        };
        let bereft_among = |slots: std::ops::Range<usize>| {
            Vec::from_iter(slots.map(|slot| slot as u32).filter(|slot| kept.has(*slot)).filter(has_lost))
        };
        let bereft = self.map(graph.nodes, graph.degree / 4, bereft_among).concat();
        // SAFETY: these are distinct nodes, and the caller vouches for the patch.
        unsafe { self.detach(graph, &work.upload_new(&bereft)?, work) }?;

        let repair = Repair { edges: Edges::new(self, graph), kept, slots: graph.nodes as u32, removed: removed.len() };
        let damaged = self.collect(bereft.len(), 10 * graph.degree, |at| {
            // SAFETY: the node was detached, and other tasks read only their own nodes' edges and those of removed ones.
            repair.redirect(bereft[at], unsafe { repair.edges.of_mut(bereft[at]) }).then_some(bereft[at])
        });
        Ok(damaged.into_iter().flatten().collect())
    }
}

impl Repair<'_> {
    /// The first node that stays along the ring, from `next` on.
    fn next_in_ring(&self, mut next: u32) -> u32 {
        let mut hops = 0;
        while !self.kept.has(next) {
            // A graph that the user gave may have no ring, so the last edges of removed nodes may form a loop.
            next =
                if hops < self.removed { self.edges.of(next)[self.edges.degree - 1] } else { (next + 1) % self.slots };
            hops += 1;
        }
        next
    }

    /// Redirects each edge that leads to a removed node to one of that node's own neighbours. Returns whether the node lost
    /// one of its shortest edges, or many.
    fn redirect(&self, node: u32, edges: &mut [u32]) -> bool {
        let (old_next, others) = edges.split_last_mut().expect("a graph that is repaired has edges");
        let next = self.next_in_ring(*old_next);
        let substitute = |gone: u32, others: &[u32]| {
            let is_new =
                |onward: &u32| ![node, next].contains(onward) && self.kept.has(*onward) && !others.contains(onward);
            self.edges.of(gone)[..others.len()].iter().copied().find(is_new).unwrap_or(next)
        };
        let lost = Vec::from_iter((0..others.len()).filter(|at| !self.kept.has(others[*at])));
        for at in &lost {
            others[*at] = substitute(others[*at], others);
        }
        // The new edge of the ring must not repeat another.
        for at in 0..others.len() {
            if others[at] == next && *old_next != next {
                others[at] = substitute(*old_next, others);
            }
        }
        *old_next = next;
        lost.first().is_some_and(|first| *first < others.len().div_ceil(8)) || lost.len() > others.len() / 8
    }
}
