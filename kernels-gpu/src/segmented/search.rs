//! The methods in which a thread owns a query. Instruction issue bounds them.

use nearwarp_simt::{Global, block, kernel, warp};

use super::heap::{Heaps, ResultSpec, TopK};
use super::real::Real;
use super::scan::{OVERREAD, Query};
use super::threshold_scan::ThresholdScan;
use super::tree::{LEAF_POINTS, Tree};
use crate::NONE;
use crate::metric::Metric;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Search {
    /// The prepared points, and then the prepared queries, which are interleaved.
    pub points: Global<u8>,
    pub queries: Global<u8>,
    pub query_count: u32,
    pub quads: u32,
    pub is_f64: bool,
    pub metric: Metric,
    pub ranges: Global<[u32; 2]>,
    pub spec: ResultSpec,
    pub heaps: Heaps,
}

impl Search {
    pub const MAX_THREADS: u32 = 128;

    /// Calls `visit` for each query of this thread, with its position, its values and its range of points. Every thread
    /// of a block makes the same number of calls. If the two sides are sorted, `orders` gives the original numbers of
    /// the queries and of the points.
    fn for_each_query<T: Real>(&self, orders: [Global<u32>; 2], visit: impl Fn(u32, Query<T>, [u32; 2], &mut TopK<T>)) {
        let mut first = u64::from(block::index()) * u64::from(block::threads());
        while first < self.query_count.into() {
            let place = (first + u64::from(block::thread())).min((self.query_count - 1).into()) as u32;
            let is_real = first + u64::from(block::thread()) == place.into();
            let [start, end] = self.ranges.get(place);
            let (number, start) = match () {
                () if !is_real => (NONE, end),
                () if orders[0].is_present() => (orders[0].get(place), start),
                () => (place, start),
            };
            let mut best = TopK::new(self.spec, self.heaps, orders[1], number, end - start);
            visit(place, Query::new(self.queries.cast(), place, self.quads, self.metric), [start, end], &mut best);
            best.write();
            first += u64::from(block::count()) * u64::from(block::threads());
        }
    }

    /// The same search with one quad and `l2` as constants, which lets the compiler drop the general code.
    pub(super) fn flat(self) -> Self {
        Self { quads: 1, metric: Metric::L2, ..self }
    }

    pub(super) fn points_from<T: Real>(&self, first: u32) -> Global<T> {
        self.points.cast().skip(u64::from(first) * u64::from(4 * self.quads))
    }
}

/// Declares the kernel of a method, for both precisions.
macro_rules! method {
    ($name:ident($args:ty), blocks: $blocks:literal) => {
        kernel!($name<A>($args), threads: Search::MAX_THREADS, blocks: $blocks, run: |args: $args| {
            if args.search.is_f64 { args.run::<f64>() } else { args.run::<f32>() }
        });
    };
}

/// Each thread reads its points from global memory. With `IS_FLAT`, they have up to four dimensions under `l2`, which
/// takes half the registers.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Direct<const IS_FLAT: bool> {
    pub search: Search,
}

method!(brute_direct(Direct<false>), blocks: 4);
method!(spatial_direct(Direct<true>), blocks: 7);

impl<const IS_FLAT: bool> Direct<IS_FLAT> {
    fn run<T: Real>(self) {
        let search = if IS_FLAT { self.search.flat() } else { self.search };
        search.for_each_query::<T>([Global::ABSENT; 2], |_, query, [start, end], best| {
            query.scan(search.points_from(start), start, end - start, best)
        })
    }
}

/// [`Direct`] for f32 in up to four dimensions under `l2`, with segments that are long enough for a [`ThresholdScan`].
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Thresholded {
    pub search: Search,
    pub dim: u32,
}

kernel!(spatial_thresholded<A>(Thresholded), threads: Search::MAX_THREADS, blocks: 6, run: |args: Thresholded| {
    if args.dim <= 3 { args.run::<3>() } else { args.run::<4>() }
});

impl Thresholded {
    fn run<const DIMS: usize>(self) {
        let search = self.search.flat();
        search.for_each_query::<f32>([Global::ABSENT; 2], |_, query, [start, end], best| {
            let scan = ThresholdScan::<DIMS> { query: query.first_quad, points: search.points_from(start) };
            let rest = start + scan.scan(start, end - start, best);
            query.scan(search.points_from(rest), rest, end - rest, best)
        })
    }
}

/// The block copies its queries' points into shared memory, a tile at a time.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Tiled {
    pub search: Search,
    pub tile_offset: u32,
    /// The points in a tile, not counting those that a scan reads past its end.
    pub tile_points: u32,
}

method!(brute_tiled(Tiled), blocks: 4);

impl Tiled {
    fn run<T: Real>(self) {
        let search = self.search;
        let tile = block::shared().skip(self.tile_offset).cast::<T>();
        search.for_each_query::<T>([Global::ABSENT; 2], |place, query, [start, end], best| {
            // Every thread works out the block's first query from its own place.
            let first_query = place - place % block::threads();
            let last_query = first_query.saturating_add(block::threads() - 1).min(search.query_count - 1);
            let [mut first, _] = search.ranges.get(first_query);
            let [_, block_end] = search.ranges.get(last_query);
            while first < block_end {
                let len = self.tile_points.min(block_end - first);
                let from = start.clamp(first, first + len);
                let to = end.clamp(first, first + len);
                if block::sync_any(from < to) {
                    let points = search.points_from::<T>(first);
                    block::for_each((len + OVERREAD) * search.quads, |quad| {
                        T::set_quad(tile, quad, T::quad(points, quad))
                    });
                    block::sync();
                    query.scan(tile.skip((from - first) * 4 * search.quads), from, to - from, best);
                }
                first += len;
            }
        })
    }
}

/// Points and queries are in the order of a curve through space, so a warp's queries need much the same leaves.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Spatial {
    pub search: Search,
    pub tree: Tree,
    pub query_order: Global<u32>,
    /// The position that each query would have among the sorted points. It is absent if the queries are the points.
    pub homes: Global<u32>,
    /// A query first scans this many leaves on either side of its own, which gives it a bound to prune by.
    pub reach: u32,
}

method!(spatial_search(Spatial), blocks: 6);

impl Spatial {
    fn run<T: Real>(self) {
        let search = self.search.flat();
        search.for_each_query::<T>([self.query_order, self.tree.order], |place, query, [start, end], best| {
            let home = if self.homes.is_present() { self.homes.get(place) } else { place } / LEAF_POINTS;
            let around = |leaf: u32| leaf.saturating_mul(LEAF_POINTS).max(start).min(end);
            let near = [around(home.saturating_sub(self.reach)), around(home + self.reach + 1)];
            let mut run = near;
            let mut walk = self.tree.walk();
            loop {
                query.scan(search.points_from(run[0]), run[0], run[1] - run[0], best);
                if warp::ballot(run != near) == 0 {
                    best.drain_queue();
                }
                let Some(next) = walk.next_leaf(&self.tree, query.first_quad, ([start, end], near), best.worst) else {
                    return;
                };
                run = next;
            }
        })
    }
}
