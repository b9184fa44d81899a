//! Disjoint sets that any number of threads may unite at once.

use nearwarp_simt::{Global, block, kernel};

use crate::NONE;

/// Each item's parent is a lower item, or [`NONE`] for a root. So a set's root is its lowest item, however the threads
/// run. All parents start as [`NONE`].
#[repr(C)]
#[derive(Clone, Copy)]
pub struct DisjointSets {
    pub parents: Global<u32>,
}

impl DisjointSets {
    /// Returns the root of an item's set, and shortens the path to it by path halving.
    pub fn root(&self, mut item: u32) -> u32 {
        loop {
            let parent = self.parents.poll(item);
            if parent == NONE {
                return item;
            }
            let grandparent = self.parents.poll(parent);
            if grandparent == NONE {
                return parent;
            }
            self.parents.publish(item, grandparent);
            item = grandparent;
        }
    }

    pub fn unite(&self, mut first: u32, mut second: u32) {
        loop {
            first = self.root(first);
            second = self.root(second);
            if first == second || self.parents.compare_swap(first.max(second), NONE, first.min(second)) == NONE {
                return;
            }
        }
    }
}

/// Writes the root of some items' sets. It takes any grid.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct FindSets {
    pub sets: DisjointSets,
    /// If this is absent, the items count from 0.
    pub items: Global<u32>,
    pub len: u32,
    pub roots: Global<u32>,
}

kernel!(join_sets<A>(FindSets), threads: 256, blocks: 8, run: |FindSets { sets, items, len, roots }: FindSets| {
    block::for_each_in_grid(len.into(), |at| {
        roots.set(at, sets.root(if items.is_present() { items.get(at) } else { at as u32 }))
    })
});
