//! Building, changing and searching a graph.

mod beam;
mod codes;
mod copies;
mod edges;
mod link;
mod prune;
mod repair;
mod search;
mod walk;

use std::sync::Arc;

use nearwarp_kernels::random_word;

use self::edges::Edges;
use super::sets::DisjointSets;
use crate::base::{NO_SLOT, Result};
use crate::data::{DeviceMatrix, DeviceNeighbors, MatrixView, Neighbors};
use crate::device::{Buffer, Device, Processor, Work};
use crate::ops::{CopyGroups, ExactOps, ExactRows, GraphOps, ListTarget, QueryServers, Request, WalkSummary};
use crate::store::{CompactRows, DeviceGraph, GraphRows, SearchGraph};

impl GraphOps for Processor {
    unsafe fn store_lists(&self, found: &DeviceNeighbors, target: ListTarget, _: &mut Work) -> Result<()> {
        let lists = Edges::new(self, target.lists);
        let changes = self.collect(found.rows(), lists.degree, |query| {
            let place = target.first + query;
            let node = target.order.map_or(place as u32, |order| self.memory(order).get(place));
            let others = self.memory(&found.ids).row(query, found.k()).iter().filter(|id| **id != u64::from(node));
            // SAFETY: each query has a list of its own.
            let list = unsafe { lists.of_mut(if target.by_position { place as u32 } else { node }) };
            let middle = list.get(lists.degree / 2).copied();
            list.iter_mut().zip(others).for_each(|(entry, id)| *entry = *id as u32);
            u32::from(middle != list.get(lists.degree / 2).copied())
        });
        if let Some(count) = target.changes.map(|count| self.memory(count)) {
            // SAFETY: only this call uses the count.
            unsafe { count.set(0, count.get(0) + changes.iter().sum::<u32>()) }
        }
        Ok(())
    }

    /// The other nodes are cut into as many equal ranges as a list is long, and one is drawn from each.
    fn randomize_lists(&self, _: &Device, lists: &DeviceGraph, seed: u64) -> Result<()> {
        let [nodes, degree] = [lists.nodes, lists.degree].map(|count| count.max(1) as u64);
        let range = ((nodes - 1) / degree).max(1);
        self.for_each(lists.nodes, 10 * lists.degree, |node| {
            // SAFETY: each task has nodes of its own.
            for (at, target) in (0..).zip(unsafe { Edges::new(self, lists).of_mut(node as u32) }) {
                let step = 1 + at * range + random_word(seed, node as u64 * degree + at) % range;
                *target = ((node as u64 + step) % nodes) as u32;
            }
        });
        Ok(())
    }

    fn prune(
        &self,
        lists: &DeviceGraph,
        onward: Option<&DeviceGraph>,
        nodes: Option<&Buffer<u32>>,
        degree: usize,
        work: &mut Work,
    ) -> Result<DeviceGraph> {
        let forward = DeviceGraph::allocate(work.device, nodes.map_or(lists.nodes, Buffer::len), degree)?;
        self.prune_lists([lists, onward.unwrap_or(lists)], nodes.map(|nodes| self.memory(nodes).all()), &forward);
        Ok(forward)
    }

    fn link(
        &self,
        device: &Device,
        forward: &DeviceGraph,
        order: Option<&Buffer<u32>>,
        graph: &DeviceGraph,
    ) -> Result<()> {
        self.link_all(device, forward, order.map(|order| self.memory(order).all()), graph)
    }

    fn find_copies(&self, rows: &DeviceMatrix, min_group: usize) -> Result<Option<Vec<u32>>> {
        Ok(self.originals_of(rows, min_group))
    }

    unsafe fn share_edges(&self, forward: &DeviceGraph, groups: &CopyGroups, _: &mut Work) -> Result<()> {
        self.share_among_copies(Edges::new(self, forward), groups);
        Ok(())
    }

    unsafe fn gather_edges(
        &self,
        graph: &DeviceGraph,
        nodes: &Buffer<u32>,
        to: &Buffer<u32>,
        _: &mut Work,
    ) -> Result<()> {
        let edges = Edges::new(self, graph);
        self.for_each(nodes.len(), 50, |at| {
            // SAFETY: each node has a row of its own in `to`.
            unsafe { self.memory(to).row_mut(at, graph.degree) }.copy_from_slice(edges.of(self.memory(nodes).get(at)))
        });
        Ok(())
    }

    fn apply_patch(&self, graph: &DeviceGraph, _: &mut Work) -> Result<()> {
        let Some(patch) = &graph.patch else { return Ok(()) };
        self.for_each(graph.nodes, 2, |node| {
            if self.memory(&patch.rows).get(node) != NO_SLOT {
                // SAFETY: every version that is in use reads this node's edges from the patch.
                let row = unsafe { self.memory(&graph.targets).row_mut(node, graph.degree) };
                row.copy_from_slice(Edges::new(self, graph).of(node as u32));
            }
        });
        Ok(())
    }

    unsafe fn relink(&self, graph: &mut DeviceGraph, nodes: &Buffer<u32>, work: &mut Work) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe { self.link_changed(graph, self.memory(nodes).all(), work) }
    }

    unsafe fn repair(
        &self,
        graph: &mut DeviceGraph,
        removed: &[u32],
        kept: &Buffer<u32>,
        work: &mut Work,
    ) -> Result<Vec<u32>> {
        // SAFETY: passed on to the caller.
        unsafe { self.redirect_edges(graph, removed, self.memory(kept), work) }
    }

    unsafe fn splice(&self, graph: &DeviceGraph, anchor: u32, nodes: &Buffer<u32>, _: &mut Work) -> Result<()> {
        let edges = Edges::new(self, graph);
        let last = graph.degree - 1;
        let mut next = edges.of(anchor)[last];
        for node in self.memory(nodes).all().iter().rev().chain([&anchor]) {
            // SAFETY: the nodes were detached, so only this change sees their edges.
            unsafe { edges.of_mut(*node)[last] = next };
            next = *node;
        }
        Ok(())
    }

    fn find_islands(&self, rows: &GraphRows, graph: &DeviceGraph) -> Result<Vec<u32>> {
        let parents = rows.device().upload(&vec![NO_SLOT; graph.nodes])?;
        let sets = DisjointSets(self.memory(&parents));
        let edges = Edges::new(self, graph);
        let is_node = |slot: &u32| rows.live.as_ref().is_none_or(|live| self.memory(live).has(*slot));
        self.for_ranges(graph.nodes, 50, |slots| {
            for node in slots.map(|slot| slot as u32).filter(is_node) {
                edges.of(node)[..DeviceGraph::island_edges(graph.degree)]
                    .iter()
                    .for_each(|target| sets.unite(node, *target));
            }
        });
        Ok((0..graph.nodes as u32).filter(|slot| is_node(slot) && sets.0.get(*slot as usize) == NO_SLOT).collect())
    }

    fn encode_compact(
        &self,
        compact: &CompactRows,
        rows: &DeviceMatrix,
        inverse_norms: Option<&Buffer<f32>>,
        codes: &Buffer<u8>,
        _: &mut Work,
    ) -> Result<()> {
        self.encode_rows(compact, rows, inverse_norms.map(|norms| self.memory(norms).all()), self.memory(codes));
        Ok(())
    }

    fn plan_walk(&self, graph: &SearchGraph, request: &Request) -> Result<Option<WalkSummary>> {
        search::plan(graph, request)
    }

    fn walk_graph(
        &self,
        graph: &SearchGraph,
        request: &Request,
        queries: &DeviceMatrix,
        output: &DeviceNeighbors,
        work: &mut Work,
    ) -> Result<usize> {
        match search::plan(graph, request)? {
            Some(plan) => self.walk_batch(graph, &plan, request, queries, output).map(|()| queries.rows()),
            None => self.top_k(ExactRows::of_graph(graph, request), request, queries, output, work),
        }
    }

    fn query_servers(&self) -> Arc<dyn QueryServers> {
        Arc::new(NoServers)
    }
}

/// A single query is walked on its caller's own thread, so there is no delay for a server to spare.
struct NoServers;

impl QueryServers for NoServers {
    fn answer(&self, _: &SearchGraph, _: &Request, _: MatrixView) -> Result<Option<Neighbors>> {
        Ok(None)
    }

    fn stop(&self) -> Result<()> {
        Ok(())
    }
}
