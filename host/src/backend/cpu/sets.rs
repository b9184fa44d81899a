//! A union-find that threads share. Each item's parent is a lower item, or `NO_SLOT` for the lowest of its set.

use std::sync::atomic::Ordering::Relaxed;

use crate::base::NO_SLOT;
use crate::device::Memory;

#[derive(Clone, Copy)]
pub struct DisjointSets<'a>(pub Memory<'a, u32>);

impl DisjointSets<'_> {
    fn parent(self, item: u32) -> u32 {
        self.0.atomic(item as usize).load(Relaxed)
    }

    /// The lowest item of the set. The path to it is halved on the way.
    pub fn root(self, mut item: u32) -> u32 {
        loop {
            let parent = self.parent(item);
            if parent == NO_SLOT {
                return item;
            }
            let grandparent = self.parent(parent);
            if grandparent == NO_SLOT {
                return parent;
            }
            self.0.atomic(item as usize).store(grandparent, Relaxed);
            item = grandparent;
        }
    }

    /// The higher root is hung under the lower, so the outcome does not depend on the order of the calls.
    pub fn unite(self, mut first: u32, mut second: u32) {
        loop {
            first = self.root(first);
            second = self.root(second);
            let higher = self.0.atomic(first.max(second) as usize);
            if first == second || higher.compare_exchange(NO_SLOT, first.min(second), Relaxed, Relaxed).is_ok() {
                return;
            }
        }
    }
}
