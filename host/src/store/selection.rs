//! The rows of one version of an index that a filter passes.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use super::graph::Landmarks;
use super::tiles::Tiles;
use crate::device::{Buffer, Evictable};

pub struct Selection {
    /// A bit for each slot, which is set if its row passes.
    pub mask: Buffer<u32>,
    /// The slots whose rows pass, in ascending order.
    pub chosen: Buffer<u32>,
    /// How many of them are in each list, if the index has lists.
    pub by_list: Buffer<u32>,
    /// A packed copy of just these rows. Like the next two, it is made when a search first needs it.
    pub tiles: OnceLock<Tiles>,
    /// The lists that hold any of these rows, and the total length of those lists.
    pub lists: OnceLock<(Arc<Self>, usize)>,
    /// A sample of these rows, from which walks of a graph start.
    pub landmarks: OnceLock<Landmarks>,
    /// How many queries have searched these rows exactly.
    served: AtomicUsize,
}

impl Selection {
    pub fn new(mask: Buffer<u32>, chosen: Buffer<u32>, by_list: Buffer<u32>) -> Self {
        let (tiles, lists, landmarks, served) = Default::default();
        Self { mask, chosen, by_list, tiles, lists, landmarks, served }
    }

    pub fn served(&self) -> usize {
        self.served.load(Ordering::Relaxed)
    }

    /// Counts this many more queries.
    pub fn serve(&self, queries: usize) {
        self.served.fetch_add(queries, Ordering::Relaxed);
    }

    pub fn len(&self) -> usize {
        self.chosen.len()
    }
}

impl Evictable for Selection {
    fn device_bytes(&self) -> usize {
        let tiles = self.tiles.get().map_or(0, Tiles::bytes);
        let landmarks = self.landmarks.get().map_or(0, Landmarks::bytes);
        self.mask.bytes() + self.chosen.bytes() + self.by_list.bytes() + tiles + landmarks
    }
}
