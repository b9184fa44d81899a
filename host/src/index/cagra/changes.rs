//! Changing a graph in place. New rows go to slots that no earlier version sees, and new edges go to a patch.

use std::sync::Arc;

use super::Cagra;
use super::rows::{choose_landmarks, edge_column};
use super::tuning::CODE_SAMPLE_ROWS;
use crate::backend::{is_out_of_range, ops_of};
use crate::base::{MAX_GRAPH_ROWS, NO_SLOT, NewIds, Random, Result, at_most};
use crate::data::MatrixView;
use crate::device::{Buffer, RowSet, Work};
use crate::index::Change;
use crate::index::dense::{AddedPiece, add_rows};
use crate::store::{Column, CompactRows, EdgePatch};

/// A graph with fewer rows than this many times its degree is built anew, as is one of which over half is new or gone.
const MIN_REPAIRED_DEGREES: usize = 4;
/// The landmarks are chosen again whenever one row in this many has changed.
const LANDMARK_SHARE: usize = 512;
/// New rows could form an island of their own if they are more than one part in this many of the degree.
const ISLAND_SHARE: usize = 4;

impl Cagra {
    /// As [`IndexState::changed`].
    pub(super) fn after(&self, change: Change) -> Result<Self> {
        let added = change.added.map_or(0, |(rows, _)| rows.rows());
        let kept = self.store.rows.len - change.removed.len();
        at_most("the number of rows in a graph", self.store.rows.slots + added, MAX_GRAPH_ROWS)?;
        let degree = self.graph.edges.degree;
        let can_have_more_edges = self.asked.degrees(kept + added)?[0] > degree;
        let min_kept = (MIN_REPAIRED_DEGREES * degree).max(change.removed.len()).max(added);
        if can_have_more_edges || degree < 2 || kept < min_kept {
            return self.rebuilt(change);
        }

        let mut next = Self { store: self.store.edit(), ..self.clone() };
        let damaged = next.remove(change.removed, added)?;
        let new = change.added.map_or(Ok(Vec::new()), |(rows, ids)| next.add(rows, ids))?;
        next.link(&damaged, &new)?;
        next.drift.changed = self.drift.changed.saturating_add(change.removed.len() + added);
        let period = (next.store.rows.len / LANDMARK_SHARE).max(1);
        if added > degree / ISLAND_SHARE || next.drift.changed / period != self.drift.changed / period {
            next.renew_landmarks()?;
        }
        next.follow_drift()?;
        Ok(next)
    }

    fn rebuilt(&self, change: Change) -> Result<Self> {
        let mut store = self.store.edit();
        store.rows.columns.remove(Column::Edges);
        store.rows.columns.remove(Column::Codes);
        self.device().blocking(|work| store.remove(change.removed, work))?;
        if let Some((rows, ids)) = change.added {
            add_rows(&mut store, "rows", rows, ids, |_| Ok(()))?;
        }
        if !store.is_whole() {
            store = store.compacted(&[Column::InverseNorms])?;
        }
        Self::of_store(store, None, &self.asked)
    }

    /// Starts a patch with room for `added` more nodes, and takes out the removed ones. Returns the nodes that this has
    /// damaged.
    fn remove(&mut self, removed: &[u32], added: usize) -> Result<Vec<u32>> {
        let ops = self.ops();
        let damaged = self.device().clone().blocking(|work| {
            self.start_patch(added, work)?;
            self.store.remove(removed, work)?;
            // SAFETY: the patch is this version's own, and the mask has just lost the removed nodes.
            unsafe { ops.repair(&mut self.graph.edges, removed, &self.store.rows.live.0, work) }
        })?;
        self.follow_store();
        if self.graph.landmarks.host_nodes.iter().any(|node| removed.binary_search(node).is_ok()) {
            self.renew_landmarks()?;
        }
        Ok(damaged)
    }

    /// Gives this version a patch of its own, which starts as any that the last version has.
    fn start_patch(&mut self, added: usize, work: &mut Work) -> Result<()> {
        let ops = self.ops();
        let edges = &mut self.graph.edges;
        // A long save keeps the patch from being applied. Once it is as large as the edges, a copy of those is cheaper.
        if edges.patch.as_ref().is_some_and(|patch| patch.targets.len() > edges.nodes * edges.degree) {
            self.store.rows.columns.replace(edge_column(edges.degree))?;
            let copy = self.store.rows.columns.of(Column::Edges);
            let all = work.counting(0..edges.nodes)?;
            // SAFETY: these are the graph's slots.
            unsafe { ops.gather_edges(edges, &all, &copy, work) }?;
            edges.targets = copy;
            edges.patch = None;
        }
        let inherited = edges.patch.take().unwrap_or(EdgePatch { rows: Buffer::empty(), targets: Buffer::empty() });
        let known = inherited.rows.len().min(edges.nodes);
        let rows = work.copy_new(&inherited.rows.slice(0..known), edges.nodes + added)?;
        work.fill(&rows.slice(known..rows.len()), NO_SLOT)?;
        edges.patch = Some(EdgePatch { rows, ..inherited });
        Ok(())
    }

    /// Writes new rows and their codes, and returns their nodes, which have no edges yet.
    fn add(&mut self, rows: MatrixView, ids: &NewIds) -> Result<Vec<u32>> {
        let device = self.device().clone();
        let compact = self.graph.compact.as_ref();
        let slots = add_rows(&mut self.store, "rows", rows, ids, |piece| {
            compact.map_or(Ok(()), |compact| device.blocking(|work| write_codes(compact, &piece, work)))
        })?;
        let nodes = Vec::from_iter((0..slots.len()).map(|row| slots.slot(row)));
        if let Some(compact) = compact {
            let sample = rows.gather_to_host(&Random::new(0).spread(CODE_SAMPLE_ROWS, rows.rows()))?;
            if is_out_of_range(compact, &sample, self.asked.metric) {
                Arc::make_mut(&mut self.drift.strays).extend(&nodes);
            }
        }
        self.follow_store();
        Ok(nodes)
    }

    fn renew_landmarks(&mut self) -> Result<()> {
        let random = &mut Random::new(self.asked.seed);
        self.graph.landmarks = choose_landmarks(&self.store, &self.graph.rows, &self.graph.edges, random)?;
        Ok(())
    }

    /// As [`IndexState::settled`]: writes the patch into the edges, and frees the slots of removed rows.
    pub(super) fn with_patch_applied(&self) -> Result<Option<Self>> {
        let applies = self.graph.edges.patch.is_some() && self.store.rows.version.is_alone();
        let mut next = self.clone();
        if next.store.release().is_empty() && !applies {
            return Ok(None);
        }
        if applies {
            self.device().blocking(|work| self.ops().apply_patch(&self.graph.edges, work))?;
            next.graph.edges.patch = None;
            next.follow_store();
        }
        Ok(Some(next))
    }

    /// As [`IndexState::compacted`].
    pub(super) fn without_spare(&self) -> Result<Self> {
        if !self.store.has_spare() {
            return Ok(self.clone());
        }
        let mut next = Self { store: self.store.compacted(&[Column::InverseNorms, Column::Codes])?, ..self.clone() };
        let degree = self.graph.edges.degree;
        next.store.rows.columns.replace(edge_column(degree))?;
        next.graph.edges.patch = None;
        next.drift.strays = Arc::default();
        next.follow_store();
        let targets = &next.graph.edges.targets;
        self.for_each_numbered_piece(|first, edges| {
            self.device().blocking(|work| work.upload(&targets.slice(first * degree..targets.len()), &edges))
        })?;
        next.graph.landmarks = self.ops().landmarks_at(&next.graph.rows, &self.numbered_landmarks())?;
        Ok(next)
    }
}

/// Queues the coding of some new rows, into their slots of the store's column.
fn write_codes(compact: &CompactRows, piece: &AddedPiece, work: &mut Work) -> Result<()> {
    let columns = &piece.store.rows.columns;
    let row_bytes = columns.row_bytes(Column::Codes);
    let codes = work.device.allocate(piece.rows.rows() * row_bytes)?;
    ops_of(work.device).encode_compact(compact, piece.rows, piece.inverse_norms, &codes, work)?;
    let to = columns.row_set(Column::Codes).at(piece.slots);
    // SAFETY: there is a code for each of the piece's slots, which are the store's.
    unsafe { work.copy_rows(&RowSet::new(&codes, row_bytes), &to, piece.slots.len(), row_bytes) }
}
