//! Removing rows from a graph, and linking new ones into it.
//!
//! A node that is new, or has lost short edges, gets its edges as in a build: from its nearest nodes, which a walk finds,
//! by counting detours, and with the reverses offered to their targets.

use nearwarp_kernels::graph::{KeepLists, Mend, MergeFound, Splice};
use nearwarp_simt::Global;
use nearwarp_simt::warp::LANES;

use super::codes::Codes;
use super::graph::DeviceGraph;
use super::landmarks::Landmarks;
use super::rows::{ALIGNMENT, StoredRows};
use super::{Cagra, optimize};
use crate::device::Buffer;
use crate::flat::Flat;
use crate::index::{Change, Engine, Shuffle, counting};
use crate::limits::{MAX_GRAPH_ROWS, at_most};
use crate::matrix::{RowSet, copy_rows};
use crate::plan::covering_grid;
use crate::random::Random;
use crate::{DeviceMatrix, DeviceNeighbors, Result, SearchAlgo, SearchParams};

/// A graph with fewer rows than this many times its degree is built anew, as is one of which over half is new or gone.
const LEAST_MENDED_DEGREES: usize = 4;
/// The compact copy and the default beam are chosen again once this share of the rows has changed.
const RETUNED_SHARE: usize = 4;
const PIECE_NODES: usize = 1 << 16;

impl Cagra {
    /// The index after a change. This one stays as it is.
    pub(super) fn changed(&self, change: Change) -> Result<Self> {
        let (device, storage) = (self.device(), self.rows.matrix.element_type());
        let shuffle = Shuffle::new(device, self.len(), change)?;
        at_most("the number of rows in a graph", shuffle.kept + shuffle.added, MAX_GRAPH_ROWS)?;
        let new =
            change.added.map(|(rows, _)| rows.on_device("rows", device)?.stored_as("rows", storage)).transpose()?;
        let rows = StoredRows::of_padded(shuffle.rows(&self.rows.matrix, new.as_ref(), ALIGNMENT)?, self.metric());
        let rows = rows.map_err(|error| error.about("rows", |row| row - shuffle.kept))?;
        let ids = shuffle.ids(self.ids.as_ref(), change.added.map(|(_, ids)| ids))?;
        let (degree, turnover) = (self.graph.degree, change.removed.len() + shuffle.added);
        let is_lowered = self.asked.degrees(rows.len())?[0] > degree;
        if is_lowered
            || degree < 2
            || shuffle.kept < (LEAST_MENDED_DEGREES * degree).max(change.removed.len()).max(shuffle.added)
        {
            return Ok(Self { ids, ..Self::of(rows, None, &self.asked)? });
        }

        let (graph, damaged) = self.mended(&shuffle)?;
        let random = &mut Random::new(self.asked.seed);
        let landmarks = match change.removed {
            [] => self.landmarks.clone(),
            _ => Landmarks::new(&rows, &graph.without_last(shuffle.added), random)?,
        };
        let codes = self
            .codes
            .as_ref()
            .map(|codes| Codes::with(&rows, codes.compression, &codes.centre, codes.scale))
            .transpose()?;
        let (default_itopk, untuned) = (self.default_itopk, self.untuned.saturating_add(turnover));
        let mut index = Self {
            codes,
            default_itopk,
            untuned,
            built: self.built,
            asked: self.asked.clone(),
            ..Self::new(rows, graph, landmarks)
        };
        if !damaged.is_empty() {
            let nodes = device.upload(&damaged)?;
            index.take_edges(&nodes, index.lists_of(&nodes, None)?, degree / 2)?;
        }
        let new_nodes = shuffle.kept..index.len();
        if let Some(new) = &new {
            index.link_new(new)?;
            index.landmarks = Landmarks::new(&index.rows, &index.graph, random)?;
        }
        // Rows from a region that the copy's range does not cover would all look alike in it.
        let is_astray = index.codes.as_ref().map_or(Ok(false), |codes| codes.misses(&index.rows, new_nodes.clone()))?;
        if is_astray || untuned >= index.len() / RETUNED_SHARE {
            index.retune(if is_astray { new_nodes } else { 0..index.len() })?;
        }
        Ok(Self { ids, ..index })
    }

    /// The graph of the nodes that stay, with room for the new ones; and the nodes that need new edges, ascending.
    fn mended(&self, shuffle: &Shuffle) -> Result<(DeviceGraph, Vec<u32>)> {
        let (device, degree) = (self.device(), self.graph.degree);
        device.blocking(|work| {
            // SAFETY: these are the old nodes' edges.
            let targets =
                unsafe { shuffle.copy(RowSet::new(&self.graph.targets, 4 * degree), 4 * degree, 4 * degree, work) }?;
            let graph = DeviceGraph { targets, nodes: shuffle.kept + shuffle.added, degree };
            if shuffle.kept == shuffle.old_len {
                return Ok((graph, Vec::new()));
            }
            let (renumbered, damaged) = (shuffle.renumbered(work)?, device.allocate::<u32>(1 + shuffle.kept)?);
            work.fill(&damaged.part::<u32>(0..1), 0)?;
            let mend = Mend {
                old: self.graph.view(work),
                renumbered: work.view(&renumbered),
                removed: (shuffle.old_len - shuffle.kept) as u32,
                new: graph.without_last(shuffle.added).view(work),
                damaged: work.view(&damaged),
            };
            // SAFETY: each old node has a number, each that stays has room among the damaged, and any grid will do.
            unsafe { work.launch(mend, device.hardware().strided_grid(shuffle.old_len)) }?;
            let count = work.read::<u32>(&damaged.part::<u32>(0..1))?[0] as usize;
            let mut damaged: Vec<u32> = work.read(&damaged.part::<u32>(1..1 + count))?;
            damaged.sort_unstable();
            Ok((graph, damaged))
        })
    }

    /// The new rows are the last. No edge leads to them yet, so they find each other by an exact search.
    fn link_new(&self, new: &DeviceMatrix) -> Result<()> {
        let (device, first) = (self.device(), self.len() - new.rows());
        let (nodes, ids) = device.blocking(|work| {
            Ok((counting::<u32>(first, new.rows(), work)?, counting::<u64>(first, new.rows(), work)?))
        })?;
        let lists = self.lists_of(&nodes, Some(&Flat::of(new.clone(), Some(ids), self.metric())?))?;
        device.blocking(|work| {
            let splice = Splice { graph: self.graph.view(work), count: new.rows() as u32 };
            // SAFETY: the graph has these nodes and others, and any grid will do.
            unsafe { work.launch(splice, device.hardware().strided_grid(new.rows())) }
        })?;
        self.take_edges(&nodes, lists, self.graph.degree - 1)
    }

    /// The nearest nodes of some nodes, among those that a walk reaches and `others`.
    fn lists_of(&self, nodes: &Buffer, others: Option<&Flat>) -> Result<DeviceGraph> {
        let (device, count, degree) = (self.device(), nodes.bytes() / 4, self.graph.degree);
        let (k, negated) = ((degree + degree / 2).max(degree + 1), self.metric().largest_first());
        let params =
            SearchParams::new().algo(SearchAlgo::SingleCta).itopk_size(k.max(self.default_itopk)).search_width(2);
        let (lists, numbers) = (DeviceGraph::allocate(device, count, k - 1)?, device.read::<u32>(nodes)?);
        for (first, piece) in (0..).step_by(PIECE_NODES).zip(numbers.chunks(PIECE_NODES)) {
            let (queries, count) = (self.rows.matrix.gather(piece)?, piece.len());
            let (walked, scanned, merged) = (
                DeviceNeighbors::new(device, count, k)?,
                DeviceNeighbors::new(device, count, k)?,
                device.allocate::<u64>(count * k)?,
            );
            device.blocking(|work| {
                self.queue_search(&queries, &params, &walked, work)?;
                let found = [&walked, &scanned].map(|found| found.results(work, 0..count, negated));
                let merge = MergeFound { found, count: count as u32, merged: work.view(&merged) };
                let found = if others.is_some() { merge.merged } else { found[0].ids };
                let (order, lists, changes) = (work.view(nodes), lists.view(work), Global::ABSENT);
                let keep = KeepLists {
                    found,
                    order,
                    first: first as u32,
                    count: count as u32,
                    lists,
                    by_place: true,
                    changes,
                };
                // SAFETY: each query has k results from each search, a warp, and a list of one less.
                unsafe {
                    if let Some(others) = others {
                        others.queue_search(&queries, &SearchParams::new(), &scanned, work)?;
                        work.launch(merge, covering_grid(count, 64))?;
                    }
                    work.launch(keep, covering_grid(count * LANES as usize, 128))
                }
            })?;
        }
        Ok(lists)
    }

    /// Writes the best `count` of each list over its node's first edges, and offers their reverses.
    fn take_edges(&self, nodes: &Buffer, lists: DeviceGraph, count: usize) -> Result<()> {
        let (device, graph) = (self.device(), RowSet::new(&self.graph.targets, 4 * self.graph.degree).at(nodes));
        let write = |from: &DeviceGraph| {
            let lists = RowSet::new(&from.targets, 4 * from.degree);
            // SAFETY: each node has a list, of at least `count` edges, which is less than the graph's degree.
            device.blocking(|work| unsafe { copy_rows(&lists, &graph, from.nodes, 4 * count, work) })
        };
        // Detours may pass through these nodes too.
        write(&lists)?;
        write(&optimize::prune(device, lists, Some(&self.graph), None, count)?)?;
        optimize::relink(device, &self.graph, nodes)
    }
}
