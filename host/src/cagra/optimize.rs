//! From each node's nearest nodes to a graph that is quick to search.

use nearwarp_kernels::NONE;
use nearwarp_kernels::graph::{Link, Prune, Reverse};
use nearwarp_simt::Global;
use nearwarp_simt::emulator::Grid;

use super::graph::DeviceGraph;
use crate::device::Buffer;
use crate::matrix::{RowSet, copy_rows};
use crate::sort::sort;
use crate::{Device, Result};

/// After a change, most nodes have no offer, and finding that out takes less than starting a block.
const RELINKED_PER_BLOCK: usize = 16;

/// The `degree` edges of each list that have the fewest detours. They are those of all nodes, of which `order` is a
/// permutation, or else of some nodes of a graph, along which paths go `onward`.
pub fn prune(
    device: &Device,
    lists: DeviceGraph,
    onward: Option<&DeviceGraph>,
    order: Option<&Buffer>,
    degree: usize,
) -> Result<DeviceGraph> {
    assert!(degree <= lists.degree);
    let forward = DeviceGraph::allocate(device, lists.nodes, degree)?;
    let grid =
        Grid { blocks: lists.nodes as u32, threads: 128, shared_bytes: Prune::shared_bytes(lists.degree as u32) };
    device.blocking(|work| {
        let prune = Prune {
            lists: lists.view(work),
            onward: onward.unwrap_or(&lists).view(work),
            order: work.view_if(order),
            forward: forward.view(work),
        };
        // SAFETY: each node has a block, with room for its map.
        unsafe { work.launch(prune, grid) }
    })?;
    Ok(forward)
}

/// A graph of the first `degree` forward edges and their reverses, in which every node can be reached from every other.
///
/// One edge of each node makes sure of that: it leads to the next in a ring. Nodes with the same first neighbour are
/// side by side there, so those that it has no room to point back to, such as hundreds of duplicates, form a chain.
pub fn link(device: &Device, forward: &DeviceGraph, order: Option<&Buffer>, degree: usize) -> Result<DeviceGraph> {
    assert!((1..=forward.degree).contains(&degree));
    let (nodes, slots) = (forward.nodes, degree);
    let (offers, firsts) = (device.allocate::<u64>(nodes * slots)?, device.allocate::<u32>(nodes)?);
    let graph = DeviceGraph::allocate(device, nodes, degree)?;
    device.blocking(|work| {
        work.fill(&offers, NONE)?;
        let (order, offers) = (work.view_if(order), work.view(&offers));
        let reverse = Reverse { forward: forward.first(degree, work), order, offers, slots: slots as u32 };
        // SAFETY: each node has a block, a first edge and its slots, and the sort's order is a permutation.
        unsafe {
            work.launch(reverse, reverse_grid(nodes))?;
            copy_rows(&RowSet::new(&forward.targets, 4 * forward.degree), &RowSet::new(&firsts, 4), nodes, 4, work)?;
            let ring = sort(&firsts, nodes, work)?.order;
            let link = Link { reverse, ring: work.view(&ring), graph: graph.view(work) };
            work.launch(link, link_grid(&link, nodes))
        }
    })?;
    Ok(graph)
}

/// Offers the reverses of some nodes' edges, which are new, to their targets.
pub fn relink(device: &Device, graph: &DeviceGraph, nodes: &Buffer) -> Result<()> {
    let slots = graph.degree / 2;
    let offers = device.allocate::<u64>(graph.nodes * slots)?;
    device.blocking(|work| {
        work.fill(&offers, NONE)?;
        let (forward, order, offers) = (graph.first(graph.degree - 1, work), work.view(nodes), work.view(&offers));
        let reverse = Reverse { forward, order, offers, slots: slots as u32 };
        let link = Link { reverse, ring: Global::ABSENT, graph: graph.view(work) };
        // SAFETY: each of the nodes has a block in the first grid, and every node has its slots.
        unsafe {
            work.launch(reverse, reverse_grid(nodes.bytes() / 4))?;
            work.launch(link, link_grid(&link, graph.nodes.div_ceil(RELINKED_PER_BLOCK)))
        }
    })
}

fn reverse_grid(nodes: usize) -> Grid {
    Grid { blocks: nodes as u32, threads: 64, shared_bytes: 0 }
}

fn link_grid(link: &Link, blocks: usize) -> Grid {
    let shared_bytes = Link::shared_bytes(link.graph.degree, link.reverse.slots);
    Grid { blocks: blocks as u32, threads: (shared_bytes / 12).next_multiple_of(32).min(256), shared_bytes }
}
