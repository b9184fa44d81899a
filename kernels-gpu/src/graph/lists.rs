//! Filling in each node's list of its nearest nodes.

use nearwarp_simt::warp::{self, LANES};
use nearwarp_simt::{Global, block, kernel};

use super::{Edges, node_at};
use crate::random_word;

/// Stores search results as the nodes' lists, leaving each node out of its own list. A warp owns a node.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct StoreLists {
    /// The results of `count` queries, with one more result than a list holds. Query `q` is node `order[first + q]`.
    pub found: Global<u64>,
    pub order: Global<u32>,
    pub first: u32,
    pub count: u32,
    pub lists: Edges,
    /// Whether query `q` fills list `first + q`. If not, it fills the list of its node.
    pub by_place: bool,
    /// If present, counts the lists whose middle entry changed.
    pub changes: Global<u32>,
}

kernel!(graph_store<A>(StoreLists), threads: 128, blocks: 8, run: store_lists);

fn store_lists(StoreLists { found, order, first, count, lists, by_place, changes }: StoreLists) {
    let query = block::grid_team::<LANES>();
    if query >= count {
        return;
    }
    let node = node_at(order, first + query);
    let found = found.row(query, lists.degree + 1);
    let mut own = lists.degree;
    warp::for_each::<LANES>(lists.degree, |at| own = if found.get(at) == node.into() { at } else { own });
    let own = warp::min(own);
    let list = lists.of(if by_place { first + query } else { node });
    warp::for_each::<LANES>(lists.degree, |at| {
        let target = found.get(at + u32::from(at >= own)) as u32;
        if changes.is_present() && at == lists.degree / 2 && list.get(at) != target {
            changes.atomic_add(0, 1);
        }
        list.set(at, target);
    });
}

/// Gives each node a list of random other nodes. The nodes are cut into as many equal ranges as a list is long, and one
/// is drawn from each, so there are no repeats.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct RandomLists {
    pub lists: Edges,
    pub seed: u64,
}

kernel!(graph_random<A>(RandomLists), threads: 256, blocks: 4, run: |RandomLists { lists, seed }: RandomLists| {
    let nodes = u64::from(lists.nodes).max(1);
    let degree = u64::from(lists.degree).max(1);
    block::for_each_in_grid(nodes * degree, |edge| {
        let node = edge / degree;
        let at = edge % degree;
        let part = ((nodes - 1) / degree).max(1);
        lists.of(node as u32).set(at, ((node + 1 + at * part + random_word(seed, edge) % part) % nodes) as u32);
    })
});
