//! A hash set of nodes, with open addressing. Its user keeps it from filling up.

use nearwarp_simt::{View, block};

use super::hash;
use crate::NONE;

#[derive(Clone, Copy)]
pub struct NodeSet<const SPACE: u8> {
    pub slots: View<u32, SPACE>,
    /// A power of two, at least 4.
    pub len: u32,
}

impl<const SPACE: u8> NodeSet<SPACE> {
    /// Empties the set. The whole block calls.
    pub fn clear(self) {
        block::for_each(self.len / 4, |at| self.slots.cast().set(at, [NONE; 4]));
    }

    /// Returns the node's new slot, or `None` if it was there already. If several threads insert the same node, exactly
    /// one gets the slot.
    pub fn insert(self, node: u32) -> Option<u32> {
        let (slot, found) = self.probe(node, |slot| self.slots.compare_swap(slot, NONE, node));
        (found == NONE).then_some(slot)
    }

    /// Returns the node's slot, and inserts the node if it has none.
    pub fn entry(self, node: u32) -> u32 {
        self.probe(node, |slot| self.slots.compare_swap(slot, NONE, node)).0
    }

    /// Returns the node's slot, if it is in the set. No thread may be inserting meanwhile.
    pub fn find(self, node: u32) -> Option<u32> {
        let (slot, found) = self.probe(node, |slot| self.slots.get(slot));
        (found != NONE).then_some(slot)
    }

    fn probe(self, node: u32, read: impl Fn(u32) -> u32) -> (u32, u32) {
        let mut slot = hash(node, self.len);
        loop {
            let found = read(slot);
            if (found == NONE) | (found == node) {
                return (slot, found);
            }
            slot = (slot + 1) & (self.len - 1);
        }
    }
}
