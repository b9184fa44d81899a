//! Building a graph to search. A *node* is a row's number, and a node's *list* is its nearest nodes, nearest first.
//!
//! [`StoreLists`] takes the lists from a search of the rows for themselves. [`Prune`] picks each node's forward edges,
//! [`Reverse`] offers them to their targets, and [`Link`] merges the two.

mod codes;
mod copies;
mod entry;
mod islands;
mod link;
mod lists;
mod offers;
mod patch;
mod prune;
mod repair;
mod set;

pub use codes::{Encode, ScalarQuantizer};
pub use copies::{HashRows, MatchRows, ShareEdges};
pub use entry::{BestLandmarks, PackQueries};
pub use islands::{FindRoots, Unite};
pub use link::Link;
pub use lists::{RandomLists, StoreLists};
use nearwarp_simt::Global;
pub use offers::{ListTargets, Reverse};
pub use patch::{ApplyPatch, GatherEdges};
pub use prune::Prune;
pub use repair::{FindBereft, Repair, Splice};
pub use set::NodeSet;

use crate::NONE;

/// The same number of edges for each node. One that is [`NONE`] leads nowhere.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Edges {
    pub targets: Global<u32>,
    pub nodes: u32,
    pub degree: u32,
    /// Words from one node's edges to the next's.
    pub pitch: u32,
    /// If present, each node's row of `patch`, or [`NONE`] if its edges are in `targets`. A change writes edges to the
    /// patch, so that searches of the version before it go on undisturbed.
    pub patch_rows: Global<u32>,
    pub patch: Global<u32>,
}

impl Edges {
    pub fn patch_row(&self, node: u32) -> u32 {
        if self.patch_rows.is_present() { self.patch_rows.get(node) } else { NONE }
    }

    pub fn of(&self, node: u32) -> Global<u32> {
        match self.patch_row(node) {
            NONE => self.targets.row(node, self.pitch),
            row => self.patch.row(row, self.pitch),
        }
    }
}

/// The node at a position of `order`, or with no order, the node with that number. An order that puts near nodes
/// together lets neighbouring blocks share their reads in the L2 cache.
fn node_at(order: Global<u32>, place: u32) -> u32 {
    if order.is_present() { order.get(place) } else { place }
}

/// Spreads nodes over `0..len`.
fn hash(node: u32, len: u32) -> u32 {
    ((u64::from(node.wrapping_mul(0x9e37_79b1)) * u64::from(len)) >> 32) as u32
}
