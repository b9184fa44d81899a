//! Giving edges to nodes that are new, or that have lost short ones.
//!
//! They get their edges as in a build. A walk finds a node's nearest nodes, those with the fewest detours become its
//! edges, and their reverses are offered to their targets.

use super::{Cagra, PIECE_NODES};
use crate::algo::{PackedRows, queue_merge, queue_search};
use crate::base::{Result, SearchAlgo};
use crate::data::DeviceNeighbors;
use crate::device::{Buffer, RowSet, Work};
use crate::ops::{ListTarget, Request, SearchSettings};
use crate::store::{DeviceGraph, SearchGraph};

/// Up to this many walks finish soonest if several blocks share each.
const MAX_SHARED_WALKS: usize = 32;

impl Cagra {
    /// Links some nodes, in a patch that is this version's own.
    pub(super) fn link(&mut self, damaged: &[u32], new: &[u32]) -> Result<()> {
        let mut nodes = [damaged, new].concat();
        let count = nodes.len();
        if count == 0 {
            return Ok(());
        }
        // New nodes join the ring after a landmark, whose last edge therefore changes too.
        let anchor = self.graph.landmarks.host_nodes[0];
        if damaged.binary_search(&anchor).is_err() {
            nodes.push(anchor);
        }
        let ops = self.ops();
        let device = self.device().clone();
        let unlinked = (new.len() > 1).then(|| self.packed(new)).transpose()?;
        device.blocking(|work| {
            let detached = work.upload_new(&nodes)?;
            let linked = detached.slice(0..count);
            let lists = self.nearest_to(&nodes[..count], &linked, unlinked.as_ref(), work)?;
            let edges = &mut self.graph.edges;
            // SAFETY: these are distinct nodes, and the caller vouches for the patch. Each list is longer than a node's
            // edges less the ring's.
            unsafe {
                let own = ops.detach(edges, &detached, work)?;
                // The nearest nodes are written first, so that detours may pass through these nodes too.
                write_edges(&lists, &own, damaged.len(), work)?;
                ops.splice(edges, anchor, &linked.slice(damaged.len()..count), work)?;
                let chosen = ops.prune(&lists, Some(edges), None, edges.degree - 1, work)?;
                write_edges(&chosen, &own, damaged.len(), work)?;
                ops.relink(edges, &linked, work)
            }
        })
    }

    /// Some nodes' rows, for an exact search that gives nodes. No edge leads to new nodes, so they find each other by
    /// it.
    fn packed(&self, nodes: &[u32]) -> Result<PackedRows> {
        let ids = self.device().upload(&Vec::from_iter(nodes.iter().copied().map(u64::from)))?;
        PackedRows::new(self.graph.rows.matrix.gather(nodes)?, Some(ids), self.asked.metric)
    }

    /// A list of nearest nodes for each of some nodes, from among those that a walk reaches and the `unlinked` ones.
    /// The nodes are given on both sides.
    fn nearest_to(
        &self,
        nodes: &[u32],
        on_device: &Buffer<u32>,
        unlinked: Option<&PackedRows>,
        work: &mut Work,
    ) -> Result<DeviceGraph> {
        let device = self.device();
        let graph = SearchGraph { ids: None, ..self.graph.clone() };
        let degree = graph.edges.degree;
        let k = (degree + degree / 2).max(degree + 1);
        let mut settings = SearchSettings::default();
        settings.walk.itopk_size = Some(k.max(graph.default_itopk));
        settings.walk.algo = Some(SearchAlgo::MultiCta);
        let can_share = || self.ops().plan_walk(&graph, &Request::new(&settings, nodes.len(), k)).is_ok();
        if nodes.len() > MAX_SHARED_WALKS || !can_share() {
            settings.walk.algo = Some(SearchAlgo::SingleCta);
            settings.walk.search_width = Some(2);
        }
        let lists = DeviceGraph::allocate(device, nodes.len(), k - 1)?;
        for (number, piece) in nodes.chunks(PIECE_NODES).enumerate() {
            if number > 0 {
                work.wait_and_release()?;
            }
            let queries = graph.rows.matrix.gather(piece)?;
            let request = Request::new(&settings, piece.len(), k);
            let mut found = DeviceNeighbors::new(device, piece.len(), k)?;
            queue_search(&graph, &request, &queries, &found, work)?;
            if let Some(unlinked) = unlinked {
                let scanned = DeviceNeighbors::new(device, piece.len(), k)?;
                queue_search(unlinked, &request, &queries, &scanned, work)?;
                found = queue_merge([&found, &scanned], graph.rows.metric.largest_first(), work)?;
            }
            let first = number * PIECE_NODES;
            let target = ListTarget { lists: &lists, order: Some(on_device), first, by_position: true, changes: None };
            // SAFETY: the ids are nodes, and each query has a node and a list of one less than k.
            unsafe { self.ops().store_lists(&found, target, work) }?;
        }
        Ok(lists)
    }
}

/// Queues the copying of each list over its node's first edges. The first `damaged` nodes take half of their edges from
/// it, and the others all but the ring's.
///
/// # Safety
/// `own` has a row for each list, and a list is at most one shorter than such a row.
unsafe fn write_edges(lists: &DeviceGraph, own: &DeviceGraph, damaged: usize, work: &mut Work) -> Result<()> {
    for (nodes, count) in [(0..damaged, own.degree / 2), (damaged..lists.nodes, own.degree - 1)] {
        let [from, to] = [lists, own].map(|graph| {
            RowSet::new(&graph.targets.slice(nodes.start * graph.degree..nodes.end * graph.degree), graph.degree)
        });
        // SAFETY: passed on to the caller.
        unsafe { work.copy_rows(&from, &to, nodes.len(), 4 * count) }?;
    }
    Ok(())
}
