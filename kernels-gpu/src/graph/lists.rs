//! Filling in the nodes' lists.

use nearwarp_simt::warp::{self, LANES};
use nearwarp_simt::{Global, block, kernel};

use super::{Edges, node_at};
use crate::random_word;
use crate::select::{Key, Results};

/// Stores what some nodes found, without the node itself. A warp owns a node.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct KeepLists {
    /// One result more than a list holds, for each of `count` places in the order, from `first`.
    pub found: Global<u64>,
    pub order: Global<u32>,
    pub first: u32,
    pub count: u32,
    pub lists: Edges,
    /// Whether the lists are those of the places, and not of the nodes.
    pub by_place: bool,
    /// If present, counts the lists whose middle entry changed.
    pub changes: Global<u32>,
}

kernel!(graph_keep<A>(KeepLists), threads: 128, blocks: 8, run: keep_lists);

fn keep_lists(KeepLists { found, order, first, count, lists, by_place, changes }: KeepLists) {
    let query = block::grid_team::<LANES>();
    if query >= count {
        return;
    }
    let (node, found, mut own) = (node_at(order, first + query), found.row(query, lists.degree + 1), lists.degree);
    warp::for_each::<LANES>(lists.degree, |at| own = if found.get(at) == node.into() { at } else { own });
    let (own, list) = (warp::min(own), lists.of(if by_place { first + query } else { node }));
    warp::for_each::<LANES>(lists.degree, |at| {
        let target = found.get(at + u32::from(at >= own)) as u32;
        if changes.is_present() && at == lists.degree / 2 && list.get(at) != target {
            changes.atomic_add(0, 1);
        }
        list.set(at, target);
    });
}

/// The best ids of two searches of different nodes, for the same queries. A thread owns a query.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct MergeFound {
    pub found: [Results; 2],
    pub count: u32,
    pub merged: Global<u64>,
}

kernel!(graph_merge<A>(MergeFound), threads: 64, blocks: 16, run: |MergeFound { found: [first, second], count, merged }: MergeFound| {
    block::for_each_in_grid(count.into(), |query| {
        let key = |results: Results, at: u32| {
            let value = results.values.row(query, results.width).get(at);
            Key::new(if results.negated { -value } else { value }, results.ids.row(query, results.width).get(at))
        };
        let mut of_first = 0;
        for at in 0..first.width {
            let (a, b) = (key(first, of_first), key(second, at - of_first));
            merged.row(query, first.width).set(at, if a.is_before(b) { a.id } else { b.id });
            of_first += u32::from(a.is_before(b));
        }
    })
});

/// Gives each node other nodes at random, one from each of as many equal parts.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct RandomLists {
    pub lists: Edges,
    pub seed: u64,
}

kernel!(graph_random<A>(RandomLists), threads: 256, blocks: 4, run: |RandomLists { lists, seed }: RandomLists| {
    let (nodes, degree) = (u64::from(lists.nodes).max(1), u64::from(lists.degree).max(1));
    block::for_each_in_grid(nodes * degree, |edge| {
        let (node, at, part) = (edge / degree, edge % degree, ((nodes - 1) / degree).max(1));
        lists.of(node as u32).set(at, ((node + 1 + at * part + random_word(seed, edge) % part) % nodes) as u32);
    })
});
