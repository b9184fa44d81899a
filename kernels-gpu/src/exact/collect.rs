//! The epilogue that finds candidates.

use core::marker::PhantomData;

use nearwarp_simt::matrix::{Accumulators, Share, TileFormat, column_of};
use nearwarp_simt::{Arch, Global, Shared, block, kernel, unroll, warp};

use super::first_pass::{group_best, query_at};
use super::{Candidates, GatheringSweep, OnInt8, Sweep};
use crate::score::integers::{reaches, score_of, sum_to_reach};
use crate::score::{Epilogue, Product, Schedule, TILE_ROWS, Task, multiply_tiles_of};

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

kernel!(
    bytes_collect<A>(Collect<GatheringSweep>), threads: crate::score::max_threads::<A>(), blocks: 1,
    run: |args: Self| args.sweep::<A>(TileFormat::Int8)
);

/// [`Collect`] as an epilogue, which takes its scores in the share that suits the instruction set.
struct Collecting<S, A>(Collect<S>, PhantomData<A>);

impl<S: Copy, A> Copy for Collecting<S, A> {}
impl<S: Copy, A> Clone for Collecting<S, A> {
    fn clone(&self) -> Self {
        *self
    }
}

struct Collector {
    place: u32,
    queued: u32,
}

/// A record in the queue: eight scores, then the two thresholds, the first place and the first slot.
const RECORD_CELLS: u32 = 3;
/// A bit for each of a record's scores that belongs to the first of its two queries.
const FIRST_QUERY_SCORES: u32 = 0b0011_0011;
const QUEUE_CELLS: u32 = RECORD_CELLS * warp::LANES;
/// The most queries that a warp has. Their thresholds follow its queue.
const WARP_QUERIES: u32 = 32;
pub const COLLECT_CELLS: u32 = QUEUE_CELLS + WARP_QUERIES / 4;

impl<S: Schedule> Collect<S> {
    #[inline(always)]
    pub fn sweep<A: Arch>(self, format: TileFormat) {
        let product = self.product.in_format(format);
        multiply_tiles_of::<A, _>(product, self.schedule, Collecting::<S, A>(Self { product, ..self }, PhantomData))
    }

    /// The bits of the accumulator that reaches the threshold of the query at a place. A warp's places are consecutive,
    /// so their remainders tell them apart.
    fn threshold_of(&self, place: u32) -> Shared<u32> {
        self.product.epilogue_space().skip(QUEUE_CELLS).cast().skip(place % WARP_QUERIES)
    }

    /// The thresholds of the two queries that a group of eight scores belongs to.
    fn thresholds(&self, place: u32) -> [u32; 2] {
        [place, place + 8].map(|place| self.threshold_of(place).get(0))
    }

    /// Appends some of a record's scores to a query's list, and returns whether they fitted. Any room that is left is
    /// filled all the same.
    #[inline(always)]
    fn append(&self, query: u32, scores: Shared<f32>, mut hits: u32, first_slot: u32) -> bool {
        let Candidates { entries, capacity, counts, .. } = self.candidates;
        let mut at = counts.atomic_add(query, hits.count_ones());
        while hits != 0 && at < capacity {
            let element = hits.trailing_zeros();
            let score = score_of(self.product.pipeline.format, scores.get(element));
            entries.row(query, capacity).set(at, [score.to_bits(), first_slot + column_of(0, element)]);
            hits &= hits - 1;
            at += 1;
        }
        hits == 0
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
            if self.live.is_present() {
                // A record's rows are the slots 0, 1, 8 and 9 from its first, and each has a score for both queries.
                let live = self.live.get(slot / 32) >> (slot % 32);
                hits &= (live & 0b11 | live >> 4 & 0b11_0000) * 0b101;
            }
            let mut side = 0;
            while hits != 0 {
                let own = hits & FIRST_QUERY_SCORES << (2 * side);
                if own != 0 && !self.append(self.schedule.query(place + 8 * side), record.cast(), own, slot) {
                    // The list is full, so the warp stops looking for this query's hits.
                    let unreachable = sum_to_reach(format, f32::NAN).to_bits();
                    self.threshold_of(place + 8 * side).compare_swap(0, record.cast().get(8 + side), unreachable);
                }
                hits ^= own;
                side += 1;
            }
        }
        state.queued = 0;
        warp::sync();
    }
}

impl<S: Schedule, A: Arch> Epilogue for Collecting<S, A> {
    type State = Collector;
    const SHARE: Share = A::BEST_SHARE;

    fn begin(&self, _: u32, task: Task, place: u32) -> Collector {
        let Collect { product, schedule, candidates, .. } = self.0;
        if warp::lane() < 16 * Self::SHARE.strips() {
            let own = place - warp::lane() / 4 + warp::lane();
            let (_, threshold) = query_at(schedule, &candidates, task, own);
            self.0.threshold_of(own).set(0, sum_to_reach(product.pipeline.format, threshold).to_bits());
        }
        warp::sync();
        Collector { place, queued: 0 }
    }

    #[inline(always)]
    fn take(&self, state: &mut Collector, scores: &Accumulators, tile: u32) {
        let collect = &self.0;
        let format = collect.product.pipeline.format;
        let strip_groups = 16 / Self::SHARE.strips();
        let mut thresholds = [0; 2];
        let mut groups_hit = 0u32;
        unroll!(group in 16 => {
            if (group as u32).is_multiple_of(strip_groups) {
                thresholds = collect.thresholds(state.place + group as u32 / strip_groups * 16);
            }
            let best = group_best(format, scores, group);
            let is_hit = |side: usize| reaches(format, best[side], f32::from_bits(thresholds[side]));
            if is_hit(0) | is_hit(1) {
                groups_hit |= 1 << group;
            }
        });
        loop {
            let lanes_hit = warp::ballot(groups_hit != 0);
            if lanes_hit == 0 {
                return;
            }
            if state.queued + lanes_hit.count_ones() > warp::LANES {
                collect.flush(state);
            }
            let record = collect.product.epilogue_space().row(state.queued + warp::rank_in(lanes_hit), RECORD_CELLS);
            let lowest = groups_hit & groups_hit.wrapping_neg();
            // Registers cannot be indexed, so every group has its own guarded stores.
            unroll!(group in 16 => {
                unroll!(cell in [0 1] => {
                    let scores = [0, 1, 2, 3].map(|at| scores[8 * group + 4 * cell + at].to_bits());
                    record.set_if(lowest & 1 << group != 0, cell as u32, scores);
                });
            });
            if lowest != 0 {
                let group = lowest.trailing_zeros();
                let place = state.place + group / strip_groups * 16;
                let first_column = Self::SHARE.first_column(block::thread() / warp::LANES);
                let slot = tile * TILE_ROWS + first_column + column_of(warp::lane(), 8 * (group % strip_groups));
                let [first, second] = collect.thresholds(place);
                record.set(2, [first, second, place, slot]);
            }
            groups_hit ^= lowest;
            state.queued += lanes_hit.count_ones();
        }
    }

    fn end(&self, mut state: Collector) {
        self.0.flush(&mut state);
    }
}
