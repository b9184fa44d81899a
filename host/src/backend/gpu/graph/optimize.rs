//! From each node's nearest nodes to a graph that is quick to search.

use nearwarp_kernels::graph::{Link, ListTargets, Prune, Reverse};
use nearwarp_simt::emulator::Grid;
use nearwarp_simt::{Global, warp};

use super::NodeList;
use crate::backend::gpu::{Gpu, edges_view, first_edges, radix_sort};
use crate::base::{NO_SLOT, Result};
use crate::device::{Buffer, Device, RowSet, Work};
use crate::ops::GraphOps;
use crate::store::DeviceGraph;

/// As [`GraphOps::prune`].
pub fn prune_lists(
    lists: &DeviceGraph,
    onward: Option<&DeviceGraph>,
    nodes: Option<&Buffer<u32>>,
    degree: usize,
    work: &mut Work,
) -> Result<DeviceGraph> {
    assert!(degree <= lists.degree);
    let forward = DeviceGraph::allocate(work.device, nodes.map_or(lists.nodes, Buffer::len), degree)?;
    let shared_bytes = Prune::shared_bytes(lists.degree as u32);
    let prune = Prune {
        lists: edges_view(lists, work),
        onward: edges_view(onward.unwrap_or(lists), work),
        order: work.view_if(nodes),
        short_edges: DeviceGraph::short_edges(degree) as u32,
        forward: edges_view(&forward, work),
    };
    // SAFETY: each node has a block, with room for its map.
    unsafe { work.launch(prune, Grid { blocks: forward.nodes as u32, threads: 128, shared_bytes }) }?;
    Ok(forward)
}

/// The node that follows each in a ring through them all.
///
/// The ring is sorted by each node's first neighbour. Nodes that their neighbour has no room to point back to therefore
/// form a chain.
fn ring_of(forward: &DeviceGraph, work: &mut Work) -> Result<Buffer<u32>> {
    let nodes = forward.nodes;
    let first_neighbours = work.device.allocate::<u32>(nodes)?;
    let next = work.device.allocate::<u32>(nodes)?;
    // SAFETY: each node has a first edge, and the sort's order is a permutation of the nodes.
    unsafe {
        work.copy_rows(&forward.row_set(), &RowSet::new(&first_neighbours, 1), nodes, 4)?;
        let order = radix_sort(&first_neighbours, nodes, work)?.order;
        for (from, to) in [(1..nodes, 0..nodes - 1), (0..1, nodes - 1..nodes)] {
            let to = RowSet::new(&next, 1).at(&order.slice(to));
            work.copy_rows(&RowSet::new(&order.slice(from.clone()), 1), &to, from.len(), 4)?;
        }
    }
    Ok(next)
}

/// As [`GraphOps::link`]. The offers of all nodes would take twice the room of the edges, so a large graph is linked in
/// ranges of nodes.
pub fn link_all(
    device: &Device,
    forward: &DeviceGraph,
    order: Option<&Buffer<u32>>,
    graph: &DeviceGraph,
) -> Result<()> {
    /// The offers take at most one part in this many of the device's memory.
    const OFFERS_SHARE: usize = 12;
    let DeviceGraph { nodes, degree, .. } = *graph;
    assert!((1..=forward.degree).contains(&degree) && forward.nodes == nodes);
    assert!(order.is_none_or(|order| order.len() == nodes));
    let ring = device.blocking(|work| ring_of(forward, work))?;
    let room = (device.hardware().memory / OFFERS_SHARE).min(device.available_memory()? / 2);
    let range_nodes = (room / (size_of::<u64>() * degree)).clamp(1, nodes);
    let offers = device.allocate::<u64>(range_nodes * degree)?;
    device.blocking(|work| {
        for first in (0..nodes).step_by(range_nodes) {
            let takers = range_nodes.min(nodes - first);
            work.fill(&offers, u32::MAX)?;
            let reverse = Reverse {
                forward: first_edges(forward, degree, work),
                order: work.view_if(order),
                offers: work.view(&offers),
                slots: degree as u32,
                first_taker: first as u32,
                takers: takers as u32,
            };
            let graph = edges_view(graph, work);
            let link = Link { reverse, ring: work.view(&ring), updated: Global::ABSENT, graph };
            // SAFETY: each grid has a block for each of its nodes, and each node of the range has its slots.
            unsafe {
                work.launch(reverse, reverse_grid(nodes))?;
                work.launch(link, link_grid(&link, takers))?;
            }
        }
        Ok(())
    })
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
    unsafe { Gpu.detach(graph, &linked, work) }?;
    let slots = graph.degree / 2;
    let offers = work.device.allocate::<u64>(linked.len() * slots)?;
    work.fill(&offers, u32::MAX)?;
    let reverse = Reverse {
        forward: first_edges(graph, offered, work),
        order: work.view(nodes),
        offers: work.view(&offers),
        slots: slots as u32,
        first_taker: first_patch_row,
        takers: linked.len() as u32,
    };
    let link = Link { reverse, ring: Global::ABSENT, updated: work.view(&linked), graph: edges_view(graph, work) };
    // SAFETY: each grid has a block for each of its nodes, and every target has just been given its slots.
    unsafe {
        work.launch(reverse, reverse_grid(nodes.len()))?;
        work.launch(link, link_grid(&link, linked.len()))
    }
}

fn reverse_grid(nodes: usize) -> Grid {
    Grid { blocks: nodes as u32, threads: 64, shared_bytes: 0 }
}

fn link_grid(link: &Link, nodes: usize) -> Grid {
    Grid { blocks: nodes as u32, threads: warp::LANES, shared_bytes: link.shared_bytes() }
}
