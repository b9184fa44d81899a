//! One thread's best points for its query.
//!
//! They are a heap with the worst on top. A lane that changed its heap at each find would hold up the other 31, so finds
//! wait in a short queue, and the lanes empty their queues together.

use nearwarp_simt::warp::{self, LANES};
use nearwarp_simt::{Anywhere, Global, Shared, block, unroll};

use super::real::{Entry, Real};
use crate::NONE;
use crate::select::MISSING;

/// The length of a lane's queue.
pub const PENDING: u32 = 12;
/// Of a node in a heap. Two levels then hold a usual k, and lanes seldom differ in how deep they go.
const CHILDREN: u32 = 4;

/// What a search yields.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Goal {
    /// The most points for a query, and the greatest cost that one may have.
    pub k: u32,
    pub most_cost: f64,
    /// Whether query `q` never gets point `q`.
    pub excludes_self: bool,
    /// If `counts` is set, each query's number of points goes here, and nothing else is written. Otherwise these are
    /// where the queries' results start, or are absent for rows of `k`.
    pub offsets: Global<u64>,
    pub counts: bool,
    pub ids: Global<u64>,
    pub values: Global<u8>,
    /// Whether a value is minus its cost.
    pub negated: bool,
}

/// Where the heaps are. Shared memory starts with the queues.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Heaps {
    /// The most entries in one.
    pub len: u32,
    /// For results with offsets, an entry for each. Otherwise the heaps of every warp, or absent if they follow the
    /// queues.
    pub spill: Global<u8>,
}

impl Heaps {
    /// Entries from one level of a warp's heaps to the next. The odd one spreads a heap over the banks, for writing.
    pub const STRIDE: u32 = LANES + 1;
}

pub struct Best<T: Real> {
    goal: Goal,
    heaps: Heaps,
    /// Absent, or each point's number.
    names: Global<u32>,
    query: u32,
    heap: Anywhere<T::Packed>,
    len: u32,
    queue: Shared<T::Packed>,
    queued: u32,
    pub worst: Entry<T>,
}

impl<T: Real> Best<T> {
    /// `query` is [`NONE`] for a lane that has none, and its segment has this many `points`.
    pub fn new(goal: Goal, heaps: Heaps, names: Global<u32>, query: u32, points: u32) -> Self {
        let queue =
            block::shared().cast::<T::Packed>().row(block::thread() / LANES, PENDING * LANES).skip(warp::lane());
        let worst = Entry { cost: T::of(goal.most_cost), point: NONE };
        let mut best = Self { goal, heaps, names, query, heap: queue.anywhere(), len: 0, queue, queued: 0, worst };
        if query != NONE && !goal.counts {
            let (first, width) = best.place_of(query);
            (best.heap, best.len) = (best.heap_of(warp::lane(), first), width.min(points));
            (0..best.len).for_each(|at| best.set(at, worst));
        }
        if query == NONE || best.len == 0 && !goal.counts {
            best.close();
        }
        best
    }

    /// How many points the heap is waiting for, with the query itself if that will not count.
    pub fn wanted(&self) -> u32 {
        self.len + u32::from(self.goal.excludes_self)
    }

    /// Before any offer: [`Self::wanted`] points are known to cost at most `bound`.
    pub fn tighten(&mut self, bound: T) {
        self.worst.cost = if bound < self.worst.cost { bound } else { self.worst.cost };
        (0..self.len).for_each(|at| self.set(at, self.worst));
    }

    fn close(&mut self) {
        self.worst.cost = T::of(f64::NEG_INFINITY);
    }

    /// Where a query's results start, and their number.
    fn place_of(&self, query: u32) -> (u64, u32) {
        let Goal { offsets, k, .. } = self.goal;
        if !offsets.is_present() {
            return (u64::from(query) * u64::from(k), k);
        }
        (offsets.get(query), (offsets.get(query + 1) - offsets.get(query)) as u32)
    }

    fn heap_of(&self, lane: u32, first: u64) -> Anywhere<T::Packed> {
        let (spill, of_warp) =
            (self.heaps.spill.cast::<T::Packed>(), u64::from(self.heaps.len) * u64::from(Heaps::STRIDE));
        let after_queues = block::shared().cast::<T::Packed>().skip(block::threads() * PENDING);
        match () {
            () if self.goal.offsets.is_present() => spill.skip(first).anywhere(),
            () if spill.is_present() => spill.row(block::grid_team::<LANES>(), of_warp).skip(lane).anywhere(),
            () => after_queues.row(block::thread() / LANES, of_warp).skip(lane).anywhere(),
        }
    }

    fn step(&self, at: u32) -> u64 {
        u64::from(at) * u64::from(if self.goal.offsets.is_present() { 1 } else { Heaps::STRIDE })
    }

    fn get(&self, at: u32) -> Entry<T> {
        T::unpack(self.heap.get(self.step(at)))
    }

    fn set(&self, at: u32, entry: Entry<T>) {
        self.heap.set(self.step(at), T::pack(entry))
    }

    /// There is room for four offers after each [`Self::make_room`].
    pub fn offer(&mut self, is_real: bool, cost: T, point: u32) {
        if is_real & (cost <= self.worst.cost) {
            self.queue.set(self.queued * LANES, T::pack(Entry { cost, point }));
            self.queued += 1;
        }
    }

    /// The whole warp calls.
    pub fn make_room(&mut self) {
        if warp::ballot(self.queued > PENDING - 4) != 0 {
            self.settle();
        }
    }

    pub fn settle(&mut self) {
        while self.queued > 0 {
            self.queued -= 1;
            let mut entry = T::unpack(self.queue.get(self.queued * LANES));
            entry.point = if self.names.is_present() { self.names.get(entry.point) } else { entry.point };
            if !entry.is_before(self.worst) || self.goal.excludes_self && entry.point == self.query {
                continue;
            }
            if self.goal.counts {
                self.len += 1;
                if self.len == self.goal.k {
                    self.close();
                }
            } else {
                self.replace_top(entry, self.len);
                self.worst = self.get(0);
            }
        }
    }

    fn replace_top(&self, entry: Entry<T>, len: u32) {
        let mut hole = 0;
        while hole < len.saturating_sub(1).div_ceil(CHILDREN) {
            let children = [1, 2, 3, 4].map(|child| (CHILDREN * hole + child).min(len - 1));
            let entries = children.map(|child| self.get(child));
            let (mut child, mut worse) = (children[0], entries[0]);
            unroll!(at in [1 2 3] => { (child, worse) = if worse.is_before(entries[at]) { (children[at], entries[at]) } else { (child, worse) } });
            if !entry.is_before(worse) {
                break;
            }
            self.set(hole, worse);
            hole = child;
        }
        self.set(hole, entry);
    }

    /// Each lane sorts its heap, and the warp writes them one after another.
    pub fn write(mut self) {
        self.settle();
        if self.goal.counts {
            if self.query != NONE {
                self.goal.offsets.set(self.query, self.len.into());
            }
            return;
        }
        for end in (1..self.len).rev() {
            let last = self.get(end);
            self.set(end, self.get(0));
            self.replace_top(last, end);
        }
        warp::sync();
        for lane in 0..warp::ballot(self.query != NONE).count_ones() {
            let ((first, width), len) = (self.place_of(warp::shuffle(self.query, lane)), warp::shuffle(self.len, lane));
            let (heap, ids, values) =
                (self.heap_of(lane, first), self.goal.ids.skip(first), self.goal.values.cast::<T>().skip(first));
            warp::for_each::<LANES>(width, |at| {
                let entry = if at < len {
                    T::unpack(heap.get(self.step(at)))
                } else {
                    Entry { cost: T::of(f64::INFINITY), point: NONE }
                };
                ids.set(at, if entry.point == NONE { MISSING } else { entry.point.into() });
                values.set(at, if self.goal.negated { T::of(0.0) - entry.cost } else { entry.cost });
            });
        }
        warp::sync();
    }
}
