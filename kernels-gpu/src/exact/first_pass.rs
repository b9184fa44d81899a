//! The first pass of an exact search: the two epilogues that find candidates, and the schedule that covers every row.

use nearwarp_simt::matrix::{Accumulators, TileFormat, column_of};
use nearwarp_simt::{Arch, Global, Shared, kernel, unroll, warp};

use super::Candidates;
use crate::score::integers::{greatest, reaches, score_of, sum_to_reach};
use crate::score::pack::is_allowed;
use crate::score::{Epilogue, Product, Schedule, TILE_ROWS, Task, multiply_tiles_of};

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

/// Returns the query at a place of the schedule, and its threshold. Past the task's end the threshold is NaN, which no
/// score reaches.
fn query_at(schedule: impl Schedule, candidates: &Candidates, task: Task, place: u32) -> (u32, f32) {
    let query = schedule.query(place.min(task.first_place + task.places - 1));
    (query, if place - task.first_place < task.places { candidates.thresholds.get(query) } else { f32::NAN })
}

/// The best of eight consecutive accumulators, for each of the lane's two queries.
#[inline(always)]
fn group_best(format: TileFormat, scores: &Accumulators, group: usize) -> [f32; 2] {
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
    /// As for [`Collect`].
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

/// Appends every row whose upper score reaches its query's threshold.
///
/// An append needs a round trip to a global counter, too slow to wait for in every tile. So a lane with a hit puts the
/// whole group of eight scores in its warp's queue in shared memory, and the warp empties a full queue in one go.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Collect<S> {
    pub product: Product,
    pub schedule: S,
    pub candidates: Candidates,
    /// If present, a bit for each slot that holds a row in the version that is searched. Other slots may have any bias,
    /// since another version may use them. Hits are rare, so only they are checked.
    pub live: Global<u32>,
}

kernel!(score_collect<A>(Collect<Sweep>), threads: crate::score::max_threads::<A>(), blocks: 1, run: |args: Self| {
    args.sweep::<A>(TileFormat::F16)
});

kernel!(
    int8_collect<A>(OnInt8<Collect<Sweep>>), threads: crate::score::max_threads::<A>(), blocks: 1,
    run: |args: Self| args.0.sweep::<A>(TileFormat::Int8)
);

pub struct Collector {
    place: u32,
    /// The accumulators that reach the two queries' thresholds.
    thresholds: [f32; 2],
    queued: u32,
}

/// A record in the queue: eight scores, then the two thresholds, the first place and the first slot.
const RECORD_CELLS: u32 = 3;
pub const COLLECT_CELLS: u32 = RECORD_CELLS * warp::LANES;

impl<S: Schedule> Collect<S> {
    #[inline(always)]
    pub fn sweep<A: Arch>(self, format: TileFormat) {
        let product = self.product.in_format(format);
        multiply_tiles_of::<A, _>(product, self.schedule, Self { product, ..self })
    }

    /// Moves the hits in the warp's queue to the queries' candidate lists. Each lane takes one record.
    #[inline(always)]
    fn flush(&self, state: &mut Collector) {
        let format = self.product.pipeline.format;
        warp::sync();
        if warp::lane() < state.queued {
            let record = self.product.epilogue_space().row(warp::lane(), RECORD_CELLS);
            let [first, second, place, slot] = record.get(2);
            let mut hits = 0;
            unroll!(cell in [0 1] => {
                let scores = record.cast::<[f32; 4]>().get(cell);
                unroll!(at in 4 => {
                    let threshold = f32::from_bits(if at < 2 { first } else { second });
                    hits |= u32::from(reaches(format, scores[at], threshold)) << (4 * cell + at);
                });
            });
            let slot = self.product.tile_at(slot / TILE_ROWS) * TILE_ROWS + slot % TILE_ROWS;
            while hits != 0 {
                let element = hits.trailing_zeros();
                let query = self.schedule.query(place + (element & 2) * 4);
                let slot = slot + column_of(0, element);
                let at =
                    if is_allowed(self.live, slot) { self.candidates.counts.atomic_add(query, 1) } else { u32::MAX };
                if at < self.candidates.capacity {
                    let entry = [score_of(format, record.cast::<f32>().get(element)).to_bits(), slot];
                    self.candidates.entries.row(query, self.candidates.capacity).set(at, entry);
                }
                hits &= hits - 1;
            }
        }
        state.queued = 0;
        warp::sync();
    }
}

impl<S: Schedule> Epilogue for Collect<S> {
    type State = Collector;

    fn begin(&self, _: u32, task: Task, place: u32) -> Collector {
        let threshold_at = |place| query_at(self.schedule, &self.candidates, task, place).1;
        let thresholds =
            [place, place + 8].map(|place| sum_to_reach(self.product.pipeline.format, threshold_at(place)));
        Collector { place, thresholds, queued: 0 }
    }

    #[inline(always)]
    fn take(&self, state: &mut Collector, scores: &Accumulators, tile: u32) {
        let format = self.product.pipeline.format;
        let mut groups_hit = 0u32;
        unroll!(group in 16 => {
            let [first, second] = group_best(format, scores, group);
            if reaches(format, first, state.thresholds[0]) | reaches(format, second, state.thresholds[1]) {
                groups_hit |= 1 << group;
            }
        });
        loop {
            let lanes_hit = warp::ballot(groups_hit != 0);
            if lanes_hit == 0 {
                return;
            }
            if state.queued + lanes_hit.count_ones() > warp::LANES {
                self.flush(state);
            }
            let record = self.product.epilogue_space().row(state.queued + warp::rank_in(lanes_hit), RECORD_CELLS);
            let lowest = groups_hit & groups_hit.wrapping_neg();
            // Registers cannot be indexed, so every group has its own guarded stores.
            unroll!(group in 16 => {
                unroll!(cell in [0 1] => {
                    let scores = [0, 1, 2, 3].map(|at| scores[8 * group + 4 * cell + at].to_bits());
                    record.set_if(lowest & 1 << group != 0, cell as u32, scores);
                });
            });
            if lowest != 0 {
                let slot = tile * TILE_ROWS + column_of(warp::lane(), 8 * lowest.trailing_zeros());
                record.set(2, [state.thresholds[0].to_bits(), state.thresholds[1].to_bits(), state.place, slot]);
            }
            groups_hit ^= lowest;
            state.queued += lanes_hit.count_ones();
        }
    }

    fn end(&self, mut state: Collector) {
        self.flush(&mut state);
    }
}
