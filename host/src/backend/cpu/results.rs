//! Keeping the best k results of a query, and writing them out.

use std::collections::BinaryHeap;

use crate::data::{DeviceNeighbors, MISSING, cost_of, rank_of};
use crate::device::{Memory, Processor};

/// A row with its cost. Results sort by cost, and then by id.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ranked {
    pub rank: u32,
    pub id: u64,
    pub row: u32,
}

impl Ranked {
    #[inline]
    pub fn new(cost: f32, id: u64, row: u32) -> Self {
        Self { rank: rank_of(cost), id, row }
    }

    #[inline]
    pub fn cost(self) -> f32 {
        cost_of(self.rank)
    }
}

/// The least `k` of the items that it has been offered.
pub struct Least<T> {
    k: usize,
    kept: BinaryHeap<T>,
}

impl<T: Ord> Least<T> {
    pub fn new(k: usize) -> Self {
        Self { k, kept: BinaryHeap::new() }
    }

    /// The greatest of them, once there are k.
    #[inline]
    pub fn worst(&self) -> Option<&T> {
        self.kept.peek().filter(|_| self.kept.len() == self.k)
    }

    #[inline]
    pub fn offer(&mut self, item: T) {
        /// Most searches want no more results than this, and so allocate once.
        const FIRST_ROOM: usize = 256;
        if self.kept.is_empty() {
            self.kept.reserve_exact(self.k.min(FIRST_ROOM));
        }
        if self.kept.len() < self.k {
            self.kept.push(item);
        } else if let Some(mut worst) = self.kept.peek_mut().filter(|worst| item < **worst) {
            *worst = item;
        }
    }

    pub fn is_empty(&self) -> bool {
        self.kept.is_empty()
    }

    pub fn clear(&mut self) {
        self.kept.clear();
    }

    /// Takes them out, in ascending order.
    pub fn take_sorted(&mut self) -> Vec<T> {
        let mut items = std::mem::take(&mut self.kept).into_vec();
        items.sort_unstable();
        items
    }
}

#[derive(Clone, Copy)]
pub struct Output<'a> {
    ids: Memory<'a, u64>,
    distances: Memory<'a, f32>,
    k: usize,
    is_negated: bool,
}

impl<'a> Output<'a> {
    pub fn new(processor: &Processor, output: &'a DeviceNeighbors, largest_first: bool) -> Self {
        let ids = processor.memory(&output.ids);
        Self { ids, distances: processor.memory(&output.distances), k: output.k(), is_negated: largest_first }
    }

    /// Writes the first k of some sorted results, and pads the row if they are fewer.
    ///
    /// # Safety
    /// Nothing else uses this query's row meanwhile.
    pub unsafe fn write(&self, query: usize, results: &[Ranked]) {
        // SAFETY: passed on to the caller.
        let (ids, distances) = unsafe { (self.ids.row_mut(query, self.k), self.distances.row_mut(query, self.k)) };
        for (at, (id, distance)) in ids.iter_mut().zip(distances).enumerate() {
            let (own_id, cost) = results.get(at).map_or((MISSING, f32::INFINITY), |result| (result.id, result.cost()));
            *id = own_id;
            *distance = if self.is_negated { 0.0 - cost } else { cost };
        }
    }
}
