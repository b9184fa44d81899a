//! Removing rows from a graph, and linking new ones into it.
//!
//! A node that is new, or has lost short edges, gets its edges as in a build. A walk finds its nearest nodes, those
//! with the fewest detours become its edges, and their reverses are offered to their targets.

use super::Cagra;
use super::rows::{choose_landmarks, zero_padded_rows};
use crate::algo::{PackedRows, added_rows, queue_merge, queue_search};
use crate::base::{MAX_GRAPH_ROWS, Random, Result, SearchAlgo, at_most};
use crate::data::{DeviceMatrix, DeviceNeighbors};
use crate::device::Buffer;
use crate::ops::{ListTarget, Request, SearchSettings};
use crate::store::{Change, CompactRows, Compaction, DeviceGraph, GraphRows, SearchGraph};

/// A graph with fewer rows than this many times its degree is built anew, as is one of which over half is new or gone.
const MIN_REPAIRED_DEGREES: usize = 4;
/// The compact copy and the default beam are chosen again once one row in this many has changed.
const RETUNED_SHARE: usize = 4;
const PIECE_NODES: usize = 1 << 16;

impl Cagra {
    /// The index after a change. This one stays as it is.
    pub(super) fn changed(&self, change: Change) -> Result<Self> {
        let old = &self.graph;
        let compaction = Compaction::new(self.device(), old.rows.len(), change)?;
        at_most("the number of rows in a graph", compaction.kept + compaction.added, MAX_GRAPH_ROWS)?;
        let added = added_rows(change, &old.rows.matrix)?;
        let matrix = compaction.rows(&old.rows.matrix, added.as_ref(), GraphRows::ALIGNMENT)?;
        // The old rows were checked before, so a bad value is in a new one.
        let rows = zero_padded_rows(matrix, old.rows.metric);
        let rows = rows.map_err(|error| error.about("rows", |row| row - compaction.kept))?;
        let ids = compaction.ids(old.ids.as_ref(), change.added.map(|(_, ids)| ids))?;

        let degree = old.edges.degree;
        let can_have_more_edges = self.asked.degrees(rows.len())?[0] > degree;
        let min_kept = (MIN_REPAIRED_DEGREES * degree).max(change.removed.len()).max(compaction.added);
        let mut index = if can_have_more_edges || degree < 2 || compaction.kept < min_kept {
            Self::of_rows(rows, None, &self.asked)?
        } else {
            self.repaired(rows, &compaction, added.as_ref())?
        };
        // The searches so far needed the ids to be the rows' numbers.
        index.graph.ids = ids;
        Ok(index)
    }

    /// An index of the rows after a compaction, which keeps as many of this graph's edges as it can.
    fn repaired(&self, rows: GraphRows, compaction: &Compaction, added: Option<&DeviceMatrix>) -> Result<Self> {
        let ops = self.ops();
        let old = &self.graph;
        let removed = compaction.old_len - compaction.kept;
        let (edges, damaged) = ops.repair(self.device(), &old.edges, compaction)?;
        let random = &mut Random::new(self.asked.seed);
        let landmarks = match removed {
            0 => old.landmarks.clone(),
            _ => choose_landmarks(&rows, &edges.without_last(compaction.added), random)?,
        };
        let recode = |old: &CompactRows| ops.compress_with(&rows, old.compression, &old.centre, old.scale);
        let compact = old.compact.as_ref().map(recode).transpose()?;
        let graph = SearchGraph { rows, ids: None, edges, landmarks, compact, default_itopk: old.default_itopk };
        let mut index = Self::new(graph, self.built, self.asked.clone());
        index.untuned = self.untuned.saturating_add(removed + compaction.added);

        if !damaged.is_empty() {
            let nodes = self.device().upload(&damaged)?;
            index.take_edges(&nodes, index.nearest_to(&nodes, None)?, old.edges.degree / 2)?;
        }
        if let Some(added) = added {
            index.link_new(added)?;
            index.graph.landmarks = choose_landmarks(&index.graph.rows, &index.graph.edges, random)?;
        }
        // New rows from a region that the compact copy's range does not cover would all look alike in it.
        let len = index.graph.rows.len();
        let is_out_of_range = |compact| ops.is_out_of_range(compact, &index.graph.rows, compaction.kept..len);
        if index.graph.compact.as_ref().map_or(Ok(false), is_out_of_range)? {
            index.retune(compaction.kept..len)?;
        } else if index.untuned >= len / RETUNED_SHARE {
            index.retune(0..len)?;
        }
        Ok(index)
    }

    /// Links in the new rows, which are the last. No edge leads to them yet, so they find each other by an exact
    /// search.
    fn link_new(&self, added: &DeviceMatrix) -> Result<()> {
        let SearchGraph { rows, edges, .. } = &self.graph;
        let numbers = rows.len() - added.rows()..rows.len();
        let nodes = self.device().blocking(|work| work.counting::<u32>(numbers.clone()))?;
        let ids = self.device().blocking(|work| work.counting::<u64>(numbers))?;
        let lists = self.nearest_to(&nodes, Some(&PackedRows::new(added.clone(), Some(ids), rows.metric)?))?;
        self.ops().splice(self.device(), edges, added.rows())?;
        self.take_edges(&nodes, lists, edges.degree - 1)
    }

    /// A list of nearest nodes for each of some nodes, from among those that a walk reaches and the `unlinked` ones.
    fn nearest_to(&self, nodes: &Buffer<u32>, unlinked: Option<&PackedRows>) -> Result<DeviceGraph> {
        let device = self.device();
        let SearchGraph { rows, edges, default_itopk, .. } = &self.graph;
        let k = (edges.degree + edges.degree / 2).max(edges.degree + 1);
        let mut settings = SearchSettings::default();
        settings.walk.algo = Some(SearchAlgo::SingleCta);
        settings.walk.itopk_size = Some(k.max(*default_itopk));
        settings.walk.search_width = Some(2);
        let lists = DeviceGraph::allocate(device, nodes.len(), k - 1)?;
        for (number, piece) in device.read(nodes)?.chunks(PIECE_NODES).enumerate() {
            let queries = rows.matrix.gather(piece)?;
            let request = Request::new(&settings, piece.len(), k);
            device.blocking(|work| {
                let mut found = DeviceNeighbors::new(device, piece.len(), k)?;
                queue_search(self, &request, &queries, &found, work)?;
                if let Some(unlinked) = unlinked {
                    let scanned = DeviceNeighbors::new(device, piece.len(), k)?;
                    queue_search(unlinked, &request, &queries, &scanned, work)?;
                    found = queue_merge([&found, &scanned], rows.metric.largest_first(), work)?;
                }
                let first = number * PIECE_NODES;
                let target = ListTarget { lists: &lists, order: Some(nodes), first, by_position: true, changes: None };
                // SAFETY: the ids are nodes, and each query has a node and a list of one less than k.
                unsafe { self.ops().store_lists(&found, target, work) }
            })?;
        }
        Ok(lists)
    }

    /// Writes the best `count` of each list over its node's first edges, and offers their reverses.
    fn take_edges(&self, nodes: &Buffer<u32>, lists: DeviceGraph, count: usize) -> Result<()> {
        let device = self.device();
        let edges = &self.graph.edges;
        let own_edges = edges.row_set().at(nodes);
        let write = |from: &DeviceGraph| {
            // SAFETY: each node has a list of at least `count` edges, which is less than the graph's degree.
            device.blocking(|work| unsafe { work.copy_rows(&from.row_set(), &own_edges, from.nodes, 4 * count) })
        };
        // The nearest nodes are written first, so that detours may pass through these nodes too.
        write(&lists)?;
        write(&self.ops().prune(device, lists, Some(edges), None, count)?)?;
        self.ops().relink(device, edges, nodes)
    }
}
