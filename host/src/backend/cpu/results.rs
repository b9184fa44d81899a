//! Keeping the best k results of a query, and writing them out.

use crate::data::{DeviceNeighbors, MISSING, cost_of, rank_of};
use crate::device::{Memory, Processor};

/// A row with its cost. Results sort by cost, and then by id.
///
/// All three are in one number, which compares without a branch.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ranked(u128);

impl Ranked {
    #[inline]
    pub fn new(cost: f32, id: u64, row: u32) -> Self {
        Self(u128::from(rank_of(cost)) << 96 | u128::from(id) << 32 | u128::from(row))
    }

    #[inline]
    pub fn rank(self) -> u32 {
        (self.0 >> 96) as u32
    }

    #[inline]
    pub fn cost(self) -> f32 {
        cost_of(self.rank())
    }

    #[inline]
    pub fn id(self) -> u64 {
        (self.0 >> 32) as u64
    }

    #[inline]
    pub fn row(self) -> u32 {
        self.0 as u32
    }
}

/// The least `k` of the items that it has been offered.
///
/// Items pile up until there are twice k, and the greater half is then dropped. A heap would read several lines of
/// memory for each item, and those are seldom in the cache when a thread comes back to a query.
pub struct Least<T> {
    k: usize,
    kept: Vec<T>,
    bound: Option<T>,
}

impl<T: Ord + Copy> Least<T> {
    pub fn new(k: usize) -> Self {
        Self { k, kept: Vec::new(), bound: None }
    }

    /// Once there are k, an item that none of them is greater than.
    #[inline]
    pub fn bound(&self) -> Option<T> {
        self.bound
    }

    #[inline]
    pub fn offer(&mut self, item: T) {
        /// Most searches want no more than half this many results, and so allocate once.
        const FIRST_ROOM: usize = 512;
        if self.k == 0 || self.bound.is_some_and(|bound| item >= bound) {
            return;
        }
        let room = self.k.saturating_mul(2);
        if self.kept.capacity() == 0 {
            self.kept.reserve_exact(room.min(FIRST_ROOM));
        }
        self.kept.push(item);
        if self.kept.len() == if self.bound.is_some() { room } else { self.k } {
            self.cut();
        }
    }

    /// Drops all but the least k, and makes the greatest of those the bound.
    pub fn cut(&mut self) {
        if (1..=self.kept.len()).contains(&self.k) {
            self.bound = Some(*self.kept.select_nth_unstable(self.k - 1).1);
            self.kept.truncate(self.k);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.kept.is_empty()
    }

    pub fn clear(&mut self) {
        self.kept.clear();
        self.bound = None;
    }

    /// Takes them out, in no order.
    pub fn take(&mut self) -> Vec<T> {
        self.cut();
        self.bound = None;
        std::mem::take(&mut self.kept)
    }

    /// Takes them out, in ascending order.
    pub fn take_sorted(&mut self) -> Vec<T> {
        let mut items = self.take();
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
            let (own_id, cost) =
                results.get(at).map_or((MISSING, f32::INFINITY), |result| (result.id(), result.cost()));
            *id = own_id;
            *distance = if self.is_negated { 0.0 - cost } else { cost };
        }
    }
}
