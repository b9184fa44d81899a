//! Choosing forward edges: those of a node's list with the fewest detours.
//!
//! A detour to the node of rank `r` is a path of two edges whose ranks are both lower.

use super::edges::{Edges, spread};
use crate::backend::cpu::simd::prefetch;
use crate::base::NO_SLOT;
use crate::device::Processor;
use crate::store::DeviceGraph;

/// The table of ranks has this many buckets. It fits in the first cache, and few of a list's nodes share a bucket.
const BUCKETS: usize = 1 << 13;

/// The rank of each node of one list. Rank 0 can have no detour, so it also stands for a node that is not there.
struct Ranks {
    /// The highest rank in each bucket, and for each rank, the next lower one in its bucket.
    highest: Box<[u16; BUCKETS]>,
    next_lower: Vec<u16>,
}

impl Ranks {
    /// Adds to `detours` those that lead through the node of rank `via`, whose edges these are.
    fn count_detours(&self, list: &[u32], (via, edges): (usize, &[u32]), suspects: &mut [u16], detours: &mut [u32]) {
        // Which edges lead back into the list cannot be predicted, so they are gathered with no branch.
        let mut count = 0;
        for (step, target) in edges.iter().enumerate() {
            suspects[count] = step as u16;
            count += usize::from(usize::from(self.highest[spread(*target, BUCKETS)]) > via.max(step));
        }
        for step in suspects[..count].iter().map(|step| usize::from(*step)) {
            let mut rank = usize::from(self.highest[spread(edges[step], BUCKETS)]);
            while rank > 0 && list[rank] != edges[step] {
                rank = self.next_lower[rank].into();
            }
            detours[rank] += u32::from(rank > via.max(step));
        }
    }
}

impl Processor {
    /// As [`crate::ops::GraphOps::prune`], into `forward`.
    pub(super) fn prune_lists(&self, graphs: [&DeviceGraph; 2], nodes: Option<&[u32]>, forward: &DeviceGraph) {
        /// Edges are asked for this many nodes ahead.
        const PREFETCHED: usize = 4;
        let [lists, onward] = graphs.map(|graph| Edges::new(self, graph));
        let len = lists.degree;
        let short_edges = DeviceGraph::short_edges(forward.degree);
        self.for_ranges(forward.nodes, len * onward.degree, |places| {
            let mut ranks = Ranks { highest: Box::new([0; BUCKETS]), next_lower: vec![0; len] };
            let mut suspects = vec![0; onward.degree];
            for place in places {
                let list = lists.of(nodes.map_or(place as u32, |nodes| nodes[place]));
                let found = &list[..list.iter().position(|node| *node == NO_SLOT).unwrap_or(len)];
                for (rank, node) in found.iter().enumerate() {
                    ranks.next_lower[rank] = std::mem::replace(&mut ranks.highest[spread(*node, BUCKETS)], rank as u16);
                }
                let mut detours = vec![0; len];
                for (via, node) in found.iter().enumerate() {
                    found.get(via + PREFETCHED).inspect(|later| prefetch(onward.of(**later)));
                    ranks.count_detours(found, (via, onward.of(*node)), &mut suspects, &mut detours);
                }
                found.iter().for_each(|node| ranks.highest[spread(*node, BUCKETS)] = 0);
                detours[..short_edges].fill(0);
                detours[found.len()..].fill(len as u32);

                let mut keys = Vec::from_iter((0..).zip(detours).map(|(rank, detours)| detours << 16 | rank));
                keys.sort_unstable();
                // SAFETY: the graph is new, and each task has rows of its own.
                let chosen = unsafe { Edges::new(self, forward).of_mut(place as u32) };
                chosen.iter_mut().zip(keys).for_each(|(edge, key)| *edge = list[key as u16 as usize]);
            }
        });
    }
}
