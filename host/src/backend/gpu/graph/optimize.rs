//! From each node's nearest nodes to a graph that is quick to search.

use nearwarp_kernels::graph::{Link, Prune, Reverse};
use nearwarp_simt::Global;
use nearwarp_simt::emulator::Grid;

use crate::backend::gpu::{edges_view, first_edges, radix_sort};
use crate::base::Result;
use crate::device::{Buffer, Device, RowSet};
use crate::store::DeviceGraph;

/// After a change most nodes have no offer, and finding that out takes less time than starting a block would.
const RELINKED_PER_BLOCK: usize = 16;

/// As [`GraphOps::prune`].
pub fn prune_lists(
    device: &Device,
    lists: DeviceGraph,
    onward: Option<&DeviceGraph>,
    order: Option<&Buffer<u32>>,
    degree: usize,
) -> Result<DeviceGraph> {
    assert!(degree <= lists.degree);
    let forward = DeviceGraph::allocate(device, lists.nodes, degree)?;
    let shared_bytes = Prune::shared_bytes(lists.degree as u32);
    let grid = Grid { blocks: lists.nodes as u32, threads: 128, shared_bytes };
    device.blocking(|work| {
        let prune = Prune {
            lists: edges_view(&lists, work),
            onward: edges_view(onward.unwrap_or(&lists), work),
            order: work.view_if(order),
            forward: edges_view(&forward, work),
        };
        // SAFETY: each node has a block, with room for its map.
        unsafe { work.launch(prune, grid) }
    })?;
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
        };
        // SAFETY: each node has a block, a first edge and its slots, and the sort's order is a permutation.
        unsafe {
            work.launch(reverse, reverse_grid(nodes))?;
            work.copy_rows(&forward.row_set(), &RowSet::new(&first_neighbours, 1), nodes, 4)?;
            let ring = radix_sort(&first_neighbours, nodes, work)?.order;
            let link = Link { reverse, ring: work.view(&ring), graph: edges_view(&graph, work) };
            work.launch(link, link_grid(&link, nodes))
        }
    })?;
    Ok(graph)
}

/// As [`GraphOps::relink`].
pub fn link_changed(device: &Device, graph: &DeviceGraph, nodes: &Buffer<u32>) -> Result<()> {
    let slots = graph.degree / 2;
    let offers = device.allocate::<u64>(graph.nodes * slots)?;
    device.blocking(|work| {
        work.fill(&offers, u32::MAX)?;
        let reverse = Reverse {
            // The ring's edge is not offered.
            forward: first_edges(graph, graph.degree - 1, work),
            order: work.view(nodes),
            offers: work.view(&offers),
            slots: slots as u32,
        };
        let link = Link { reverse, ring: Global::ABSENT, graph: edges_view(graph, work) };
        // SAFETY: each of the nodes has a block in the first grid, and every node has its slots.
        unsafe {
            work.launch(reverse, reverse_grid(nodes.len()))?;
            work.launch(link, link_grid(&link, graph.nodes.div_ceil(RELINKED_PER_BLOCK)))
        }
    })
}

fn reverse_grid(nodes: usize) -> Grid {
    Grid { blocks: nodes as u32, threads: 64, shared_bytes: 0 }
}

/// A block has a thread for each candidate edge, up to 256.
fn link_grid(link: &Link, blocks: usize) -> Grid {
    let shared_bytes = Link::shared_bytes(link.graph.degree, link.reverse.slots);
    Grid { blocks: blocks as u32, threads: (shared_bytes / 12).next_multiple_of(32).min(256), shared_bytes }
}
