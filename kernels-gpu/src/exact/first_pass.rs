//! The start of an exact search's first pass: the schedule that covers every row, and the epilogue that finds a first
//! threshold.

use nearwarp_simt::matrix::{Accumulators, TileFormat};
use nearwarp_simt::{Arch, Global, Shared, kernel, unroll, warp};

use super::Candidates;
use crate::score::integers::{greatest, score_of};
use crate::score::{Epilogue, Product, Schedule, Task, multiply_tiles_of};

/// Every query tile against a range of row tiles, which is cut into `spans`. Neighbouring tasks share a span, so
/// blocks that run together read the same rows, and all but the first find them in the L2 cache.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sweep {
    pub query_tiles: u32,
    pub first_tile: u32,
    pub spans: u32,
    pub tiles_per_span: u32,
    /// The first this many spans have one tile more.
    pub longer_spans: u32,
}

impl Schedule for Sweep {
    fn tasks(&self) -> u32 {
        self.query_tiles * self.spans
    }

    fn task(&self, index: u32, places: u32) -> Task {
        let span = index / self.query_tiles.max(1);
        let query_tile = index % self.query_tiles.max(1);
        let start = |span: u32| self.first_tile + span * self.tiles_per_span + span.min(self.longer_spans);
        Task { first_place: query_tile * places, places, first_tile: start(span), end_tile: start(span + 1) }
    }
}

/// A [`Sweep`] over [`crate::score::ByteRows`]. Those take a whole group to copy, which then gathers the queries too.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct GatheringSweep {
    pub sweep: Sweep,
    pub queries: u32,
}

impl Schedule for GatheringSweep {
    const GATHERS: bool = true;

    fn tasks(&self) -> u32 {
        self.sweep.tasks()
    }

    fn task(&self, index: u32, places: u32) -> Task {
        let task = self.sweep.task(index, places);
        Task { places: places.min(self.queries - task.first_place), ..task }
    }
}

/// Returns the query at a place of the schedule, and its threshold. That is NaN, which no score reaches, past the
/// task's end and once the query's list has overflowed.
pub(super) fn query_at(schedule: impl Schedule, candidates: &Candidates, task: Task, place: u32) -> (u32, f32) {
    let query = schedule.query(place.min(task.first_place + task.places - 1));
    let threshold = candidates.thresholds.get(query);
    // Other blocks may be appending to the list. A count that is out of date does no harm.
    let has_room = candidates.counts.poll(query) <= candidates.capacity;
    (query, if has_room & (place - task.first_place < task.places) { threshold } else { f32::NAN })
}

/// The best of eight consecutive accumulators, for each of the lane's two queries.
#[inline(always)]
pub(super) fn group_best(format: TileFormat, scores: &Accumulators, group: usize) -> [f32; 2] {
    [0, 2].map(|side| {
        let at = 8 * group + side;
        greatest(format, [scores[at], scores[at + 1], scores[at + 4], scores[at + 5]])
    })
}

/// The arguments of a pass over int8 tiles. Without this wrapper, a pass is over f16.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct OnInt8<P>(pub P);

/// The two choices of how many seeds a tile gives a query. The query's four lanes each give one, or each give eight.
pub const SEEDS_PER_TILE: [u32; 2] = [4, 32];

/// Appends *seeds*: the best lower score of each group of rows. The seeds belong to different rows, so the k-th best of
/// them is a valid first threshold.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Seed<S> {
    pub product: Product,
    pub schedule: S,
    pub candidates: Candidates,
    /// As for [`super::Collect`].
    pub live: Global<u32>,
    /// One of [`SEEDS_PER_TILE`].
    pub per_tile: u32,
}

kernel!(score_seed<A>(Seed<Sweep>), threads: crate::score::max_threads::<A>(), blocks: 1, run: |args: Seed<_>| {
    args.sweep::<A>(TileFormat::F16)
});

kernel!(int8_seed<A>(OnInt8<Seed<Sweep>>), threads: crate::score::max_threads::<A>(), blocks: 1, run: |args: Self| {
    args.0.sweep::<A>(TileFormat::Int8)
});

kernel!(bytes_seed<A>(Seed<GatheringSweep>), threads: crate::score::max_threads::<A>(), blocks: 1, run: |args: Self| {
    args.sweep::<A>(TileFormat::Int8)
});

impl<S: Schedule> Seed<S> {
    #[inline(always)]
    pub fn sweep<A: Arch>(self, format: TileFormat) {
        let product = self.product.in_format(format);
        multiply_tiles_of::<A, _>(product, self.schedule, Self { product, ..self })
    }
}

impl<S> Seed<S> {
    /// For each of the lane's two queries, the query's number and the position of its next seed. They are in shared
    /// memory because the accumulators leave no registers for them.
    fn cursors(&self) -> Shared<[u32; 2]> {
        self.product.epilogue_space().skip(warp::lane()).cast()
    }
}

impl<S: Schedule> Epilogue for Seed<S> {
    type State = ();

    fn begin(&self, _: u32, task: Task, place: u32) {
        unroll!(side in [0 1] => {
            let (query, threshold) = query_at(self.schedule, &self.candidates, task, place + 8 * side as u32);
            let member = warp::lane() % 4;
            let seeds = (task.end_tile - task.first_tile) * self.per_tile;
            let is_wanted = member == 0 && threshold < f32::INFINITY;
            let first =
                if is_wanted { self.candidates.counts.atomic_add(query, seeds) } else { self.candidates.capacity };
            self.cursors().set(side, [query, warp::shuffle(first, warp::lane() - member) + member]);
        });
    }

    fn visible_rows(&self, tile: u32) -> [u32; 8] {
        if !self.live.is_present() {
            return [u32::MAX; 8];
        }
        let halves = self.live.cast::<[u32; 4]>().row(self.product.tile_at(tile), 2);
        let [a, b, c, d] = halves.get(0);
        let [e, f, g, h] = halves.get(1);
        [a, b, c, d, e, f, g, h]
    }

    #[inline(always)]
    fn take(&self, (): &mut (), scores: &Accumulators, _: u32) {
        unroll!(side in [0 1] => {
            let [query, at] = self.cursors().get(side);
            let capacity = self.candidates.capacity;
            let format = self.product.pipeline.format;
            let larger = |a, b| greatest(format, [a, b, a, b]);
            let of_group = |group| group_best(format, scores, group)[side];
            let best = |pair: usize| larger(of_group(2 * pair), of_group(2 * pair + 1));
            let seed = |sum| [score_of(format, sum).to_bits(), 0];
            if at < capacity {
                let entries = self.candidates.entries.row(query, capacity).skip(at);
                let mut first = best(0);
                if self.per_tile == SEEDS_PER_TILE[1] {
                    unroll!(pair in [1 2 3 4 5 6 7] => { entries.set(4 * pair as u32, seed(best(pair))) });
                } else {
                    unroll!(pair in [1 2 3 4 5 6 7] => { first = larger(first, best(pair)) });
                }
                entries.set(0, seed(first));
                self.cursors().set(side, [query, at + self.per_tile]);
            }
        });
    }
}
