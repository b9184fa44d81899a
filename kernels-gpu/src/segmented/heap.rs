//! One thread's best points for its query.
//!
//! They are a heap with the worst on top. A lane that changed its heap at each find would hold up the other 31, so
//! finds wait in a short queue, and the lanes empty their queues together.

use nearwarp_simt::warp::{self, LANES};
use nearwarp_simt::{Anywhere, Global, Shared, block, unroll};

use super::real::{Entry, Real};
use crate::NONE;
use crate::select::MISSING;

/// The length of a lane's queue.
pub const PENDING: u32 = 12;
/// The number of children of a node in the heap. With four, two levels hold a usual k, so lanes seldom differ in how
/// deep they go.
const CHILDREN: u32 = 4;

/// What a search must find, and where it writes that.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ResultSpec {
    /// The most results for a query. The next field is the greatest cost that a result may have.
    pub k: u32,
    pub max_cost: f64,
    /// Whether query `q` never gets point `q`.
    pub excludes_self: bool,
    /// If `counts` is set, this receives each query's number of results, and nothing else is written. Otherwise it
    /// gives where each query's results start. It is absent if every query has a row of `k`.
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
    /// The most entries in one heap.
    pub len: u32,
    /// The heaps' global memory. When results have offsets, it has an entry for each result. Otherwise it holds every
    /// warp's heaps, or is absent if they fit in shared memory after the queues.
    pub spill: Global<u8>,
}

impl Heaps {
    /// The distance between two consecutive entries of one heap. The 32 lanes' heaps are interleaved, and one entry of
    /// padding avoids bank conflicts when a heap is written out.
    pub const STRIDE: u32 = LANES + 1;
}

pub struct TopK<T: Real> {
    spec: ResultSpec,
    heaps: Heaps,
    /// The original number of each point, if the points were sorted.
    names: Global<u32>,
    query: u32,
    heap: Anywhere<T::Packed>,
    len: u32,
    queue: Shared<T::Packed>,
    queued: u32,
    pub worst: Entry<T>,
}

impl<T: Real> TopK<T> {
    /// An empty heap for a query whose segment has this many `points`. A lane that has no query passes [`NONE`].
    pub fn new(spec: ResultSpec, heaps: Heaps, names: Global<u32>, query: u32, points: u32) -> Self {
        let queue =
            block::shared().cast::<T::Packed>().row(block::thread() / LANES, PENDING * LANES).skip(warp::lane());
        let worst = Entry { cost: T::of(spec.max_cost), point: NONE };
        let mut best = Self { spec, heaps, names, query, heap: queue.anywhere(), len: 0, queue, queued: 0, worst };
        if query != NONE && !spec.counts {
            let (first, width) = best.place_of(query);
            (best.heap, best.len) = (best.heap_of(warp::lane(), first), width.min(points));
            (0..best.len).for_each(|at| best.set(at, worst));
        }
        if query == NONE || best.len == 0 && !spec.counts {
            best.close();
        }
        best
    }

    /// How many points it takes to fill the heap, counting the query itself if that will be left out.
    pub fn wanted(&self) -> u32 {
        self.len + u32::from(self.spec.excludes_self)
    }

    /// Starts from a known bound: at least [`Self::wanted`] points cost no more than `bound`. It must be called before
    /// any offer.
    pub fn tighten(&mut self, bound: T) {
        self.worst.cost = if bound < self.worst.cost { bound } else { self.worst.cost };
        (0..self.len).for_each(|at| self.set(at, self.worst));
    }

    fn close(&mut self) {
        self.worst.cost = T::of(f64::NEG_INFINITY);
    }

    /// Where a query's results start, and their number.
    fn place_of(&self, query: u32) -> (u64, u32) {
        let ResultSpec { offsets, k, .. } = self.spec;
        if !offsets.is_present() {
            return (u64::from(query) * u64::from(k), k);
        }
        (offsets.get(query), (offsets.get(query + 1) - offsets.get(query)) as u32)
    }

    fn heap_of(&self, lane: u32, first: u64) -> Anywhere<T::Packed> {
        let spill = self.heaps.spill.cast::<T::Packed>();
        let of_warp = u64::from(self.heaps.len) * u64::from(Heaps::STRIDE);
        let after_queues = block::shared().cast::<T::Packed>().skip(block::threads() * PENDING);
        match () {
            () if self.spec.offsets.is_present() => spill.skip(first).anywhere(),
            () if spill.is_present() => spill.row(block::grid_team::<LANES>(), of_warp).skip(lane).anywhere(),
            () => after_queues.row(block::thread() / LANES, of_warp).skip(lane).anywhere(),
        }
    }

    fn step(&self, at: u32) -> u64 {
        u64::from(at) * u64::from(if self.spec.offsets.is_present() { 1 } else { Heaps::STRIDE })
    }

    fn get(&self, at: u32) -> Entry<T> {
        T::unpack(self.heap.get(self.step(at)))
    }

    fn set(&self, at: u32, entry: Entry<T>) {
        self.heap.set(self.step(at), T::pack(entry))
    }

    /// Queues a point if it could be among the best. There is room for four offers after each [`Self::make_room`].
    pub fn offer(&mut self, is_real: bool, cost: T, point: u32) {
        if is_real & (cost <= self.worst.cost) {
            self.queue.set(self.queued * LANES, T::pack(Entry { cost, point }));
            self.queued += 1;
        }
    }

    /// Empties the queues into the heaps if any is nearly full. The whole warp calls.
    pub fn make_room(&mut self) {
        if warp::ballot(self.queued > PENDING - 4) != 0 {
            self.drain_queue();
        }
    }

    pub fn drain_queue(&mut self) {
        while self.queued > 0 {
            self.queued -= 1;
            let mut entry = T::unpack(self.queue.get(self.queued * LANES));
            entry.point = if self.names.is_present() { self.names.get(entry.point) } else { entry.point };
            if !entry.is_before(self.worst) || self.spec.excludes_self && entry.point == self.query {
                continue;
            }
            if self.spec.counts {
                self.len += 1;
                if self.len == self.spec.k {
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
            let mut child = children[0];
            let mut worse = entries[0];
            unroll!(at in [1 2 3] => {
                (child, worse) = if worse.is_before(entries[at]) { (children[at], entries[at]) } else { (child, worse) }
            });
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
        self.drain_queue();
        if self.spec.counts {
            if self.query != NONE {
                self.spec.offsets.set(self.query, self.len.into());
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
            let (first, width) = self.place_of(warp::shuffle(self.query, lane));
            let len = warp::shuffle(self.len, lane);
            let heap = self.heap_of(lane, first);
            let ids = self.spec.ids.skip(first);
            let values = self.spec.values.cast::<T>().skip(first);
            warp::for_each::<LANES>(width, |at| {
                let entry = if at < len {
                    T::unpack(heap.get(self.step(at)))
                } else {
                    Entry { cost: T::of(f64::INFINITY), point: NONE }
                };
                ids.set(at, if entry.point == NONE { MISSING } else { entry.point.into() });
                values.set(at, if self.spec.negated { T::of(0.0) - entry.cost } else { entry.cost });
            });
        }
        warp::sync();
    }
}
