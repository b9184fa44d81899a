//! From each node's nearest nodes to a graph that is quick to search.

use nearwarp_kernels::graph::{Link, ListTargets, Prune, Reverse};
use nearwarp_simt::emulator::Grid;

use super::NodeList;
use super::patch::detach;
use crate::backend::gpu::{edges_view, first_edges, radix_sort};
use crate::base::{NO_SLOT, Result};
use crate::device::{Buffer, Device, RowSet, Work};
use crate::store::DeviceGraph;

/// As [`GraphOps::prune`].
pub fn prune_lists(
    lists: DeviceGraph,
    onward: Option<&DeviceGraph>,
    order: Option<&Buffer<u32>>,
    degree: usize,
    work: &mut Work,
) -> Result<DeviceGraph> {
    assert!(degree <= lists.degree);
    let forward = DeviceGraph::allocate(work.device, lists.nodes, degree)?;
    let shared_bytes = Prune::shared_bytes(lists.degree as u32);
    let prune = Prune {
        lists: edges_view(&lists, work),
        onward: edges_view(onward.unwrap_or(&lists), work),
        order: work.view_if(order),
        forward: edges_view(&forward, work),
    };
    // SAFETY: each node has a block, with room for its map.
    unsafe { work.launch(prune, Grid { blocks: lists.nodes as u32, threads: 128, shared_bytes }) }?;
    Ok(forward)
}

/// As [`GraphOps::link`].
///
/// The last edge of each node leads to the next node of a ring, so every node can be reached. The ring is sorted by
/// each node's first neighbour. Nodes that their neighbour has no room to point back to, such as hundreds of
/// duplicates, therefore form a chain.
pub fn link_all(
    device: &Device,
    forward: &DeviceGraph,
    order: Option<&Buffer<u32>>,
    degree: usize,
) -> Result<DeviceGraph> {
    assert!((1..=forward.degree).contains(&degree));
    let nodes = forward.nodes;
    let offers = device.allocate::<u64>(nodes * degree)?;
    let first_neighbours = device.allocate::<u32>(nodes)?;
    let graph = DeviceGraph::allocate(device, nodes, degree)?;
    device.blocking(|work| {
        work.fill(&offers, u32::MAX)?;
        let reverse = Reverse {
            forward: first_edges(forward, degree, work),
            order: work.view_if(order),
            offers: work.view(&offers),
            slots: degree as u32,
            first_patch_row: 0,
        };
        // SAFETY: each node has a block, a first edge and its slots, and the sort's order is a permutation.
        unsafe {
            work.launch(reverse, reverse_grid(nodes))?;
            work.copy_rows(&forward.row_set(), &RowSet::new(&first_neighbours, 1), nodes, 4)?;
            let ring = radix_sort(&first_neighbours, nodes, work)?.order;
            let link = Link { reverse, nodes: work.view(&ring), is_update: false, graph: edges_view(&graph, work) };
            work.launch(link, link_grid(&link, nodes))
        }
    })?;
    Ok(graph)
}

/// # Safety
/// As for [`GraphOps::relink`].
pub unsafe fn link_changed(graph: &mut DeviceGraph, nodes: &Buffer<u32>, work: &mut Work) -> Result<()> {
    // The ring's edge is not offered.
    let offered = graph.degree - 1;
    let most_linked = graph.nodes.min(nodes.len() * graph.degree);
    let seen = work.device.allocate::<u32>((most_linked + most_linked / 2).next_power_of_two().max(4))?;
    work.fill(&seen, NO_SLOT)?;
    let linked = NodeList::new(most_linked, work)?;
    let listing = ListTargets {
        edges: first_edges(graph, offered, work),
        nodes: work.view(nodes),
        seen: work.view(&seen),
        seen_len: seen.len() as u32,
        listed: work.view(&linked.0),
    };
    // SAFETY: each of the nodes has a block, and the set and the list have room for them and for their targets.
    unsafe { work.launch(listing, reverse_grid(nodes.len())) }?;
    let linked = linked.nodes(work)?;

    let first_patch_row = graph.patch.as_ref().map_or(0, |patch| patch.targets.len() / graph.degree) as u32;
    // SAFETY: the kernel listed nodes of this graph, and the caller vouches for the patch.
    unsafe { detach(graph, &linked, work) }?;
    let slots = graph.degree / 2;
    let offers = work.device.allocate::<u64>(linked.len() * slots)?;
    work.fill(&offers, u32::MAX)?;
    let reverse = Reverse {
        forward: first_edges(graph, offered, work),
        order: work.view(nodes),
        offers: work.view(&offers),
        slots: slots as u32,
        first_patch_row,
    };
    let link = Link { reverse, nodes: work.view(&linked), is_update: true, graph: edges_view(graph, work) };
    // SAFETY: each grid has a block for each of its nodes, and every target has just been given its slots.
    unsafe {
        work.launch(reverse, reverse_grid(nodes.len()))?;
        work.launch(link, link_grid(&link, linked.len()))
    }
}

fn reverse_grid(nodes: usize) -> Grid {
    Grid { blocks: nodes as u32, threads: 64, shared_bytes: 0 }
}

/// A block has a thread for each candidate edge, up to 256.
fn link_grid(link: &Link, blocks: usize) -> Grid {
    let shared_bytes = Link::shared_bytes(link.graph.degree, link.reverse.slots);
    Grid { blocks: blocks as u32, threads: (shared_bytes / 12).next_multiple_of(32).min(256), shared_bytes }
}
