//! Inverted lists: adding rows to them, and searching those that each query probes.
//!
//! A list is a sequence of pages, each one tile of rows. A row's *slot* is its place among all pages, and its
//! *position* is its list and its offset there.

mod append;
mod inversion;
mod lengths;
mod scan;
mod schedule;

pub use append::{Place, Runs};
pub use inversion::{Inversion, Invert, InvertByBlock, ReserveMembers};
pub use lengths::{AppendLengths, MeasureLists};
use nearwarp_simt::Global;
pub use scan::{Refine, ScanLists};
pub use schedule::{CrowdedLists, ListTasks, MakeTasks};

use crate::score::TILE_ROWS;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Lists {
    /// For each list, where its pages are in `table`, and how many of their slots it covers. Some of those may be
    /// empty.
    pub heads: Global<[u32; 2]>,
    pub table: Global<u32>,
    /// For each page, the position of its first row.
    pub positions: Global<u64>,
    pub count: u32,
}

pub const fn position(list: u32, offset: u32) -> u64 {
    (list as u64) << 32 | offset as u64
}

impl Lists {
    pub const NONE: Self = Self { heads: Global::ABSENT, table: Global::ABSENT, positions: Global::ABSENT, count: 0 };

    /// The slot of a row of the list whose pages start at `start`.
    pub fn slot(&self, start: u32, offset: u32) -> u32 {
        self.table.get(start + offset / TILE_ROWS) * TILE_ROWS + offset % TILE_ROWS
    }

    pub fn list_of(&self, slot: u32) -> u32 {
        (self.positions.get(slot / TILE_ROWS) >> 32) as u32
    }
}

/// The lists that each query probes, nearest first. For a query that was refused, they are all
/// [`crate::select::MISSING`].
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Probes {
    pub lists: Global<u64>,
    pub per_query: u32,
}

impl Probes {
    /// The list and its head, unless it is empty.
    fn get(&self, lists: &Lists, query: u32, probe: u32) -> Option<(u32, [u32; 2])> {
        let list = self.lists.row(query, self.per_query).get(probe) as u32;
        (list < lists.count).then(|| (list, lists.heads.get(list))).filter(|(_, [_, len])| *len > 0)
    }
}
