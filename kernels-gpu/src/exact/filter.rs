//! The two endings of the score tile that exact search uses.

use nearwarp_simt::matrix::{Accumulators, column_of};
use nearwarp_simt::{kernel, unroll, warp};

use super::Candidates;
use crate::score::{Ending, Product, TILE_ROWS, Task, multiply_tiles};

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

impl Sweep {
    fn task(&self, index: u32) -> Task {
        let (span, query_tile) = (index / self.query_tiles.max(1), index % self.query_tiles.max(1));
        let start = |span: u32| self.first_tile + span * self.tiles_per_span + span.min(self.longer_spans);
        Task { query_tile, first_tile: start(span), end_tile: start(span + 1) }
    }
}

/// The best of eight consecutive accumulators, for each of the lane's two queries.
fn group_best(scores: &Accumulators, group: usize) -> [f32; 2] {
    [0, 2].map(|side| {
        let at = 8 * group + side;
        scores[at].max(scores[at + 1]).max(scores[at + 4].max(scores[at + 5]))
    })
}

pub const SEEDS_PER_TILE: u32 = 4;

/// Writes each lane's best lower score of each tile. They belong to different rows, so their k-th is a threshold.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Seed {
    pub product: Product,
    pub sweep: Sweep,
    pub candidates: Candidates,
    pub queries: u32,
}

kernel!(score_seed<A>(Seed), threads: crate::score::most_threads::<A>(), blocks: 1, run: |args: Seed| {
    multiply_tiles::<A>(args.product, args)
});

impl Ending for Seed {
    type State = u32;

    fn task(&self, index: u32) -> Task {
        self.sweep.task(index)
    }

    fn begin(&self, _: u32, query: u32) -> u32 {
        query
    }

    fn take(&self, query: &mut u32, scores: &Accumulators, tile: u32) {
        let mut best = [f32::NEG_INFINITY; 2];
        unroll!(group in 16 => {
            let [first, second] = group_best(scores, group);
            best = [best[0].max(first), best[1].max(second)];
        });
        for (query, best) in [(*query, best[0]), (*query + 8, best[1])] {
            if query < self.queries {
                let entries = self.candidates.entries.row(query, self.candidates.capacity);
                entries.set(tile * SEEDS_PER_TILE + warp::lane() % 4, [best.to_bits(), 0]);
            }
        }
    }
}

/// Appends every row whose upper score reaches its query's threshold.
///
/// An append needs a round trip to a global counter, too slow to wait for in every tile. So a lane with a hit puts the
/// whole group of eight scores in its warp's queue in shared memory, and the warp empties a full queue in one go.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Collect {
    pub product: Product,
    pub sweep: Sweep,
    pub candidates: Candidates,
}

kernel!(score_collect<A>(Collect), threads: crate::score::most_threads::<A>(), blocks: 1, run: |args: Collect| {
    multiply_tiles::<A>(args.product, args)
});

pub struct Collector {
    query: u32,
    thresholds: [f32; 2],
    queued: u32,
}

impl Collect {
    /// A record in the queue: eight scores, then the two thresholds, the first query and the first slot.
    const RECORD_CELLS: u32 = 3;
    pub const ENDING_CELLS: u32 = Self::RECORD_CELLS * warp::LANES;

    /// Each lane takes one record.
    fn flush(&self, state: &mut Collector) {
        warp::sync();
        if warp::lane() < state.queued {
            let record = self.product.ending_space().row(warp::lane(), Self::RECORD_CELLS);
            let [first, second, query, slot] = record.get(2);
            let mut hits = 0;
            unroll!(cell in [0 1] => {
                let scores = record.cast::<[f32; 4]>().get(cell);
                unroll!(at in 4 => {
                    let threshold = f32::from_bits(if at < 2 { first } else { second });
                    hits |= u32::from(scores[at] >= threshold) << (4 * cell + at);
                });
            });
            while hits != 0 {
                let element = hits.trailing_zeros();
                let query = query + (element & 2) * 4;
                let at = self.candidates.counts.atomic_add(query, 1);
                if at < self.candidates.capacity {
                    let entry = [record.cast::<u32>().get(element), slot + column_of(0, element)];
                    self.candidates.entries.row(query, self.candidates.capacity).set(at, entry);
                }
                hits &= hits - 1;
            }
        }
        state.queued = 0;
        warp::sync();
    }
}

impl Ending for Collect {
    type State = Collector;

    fn task(&self, index: u32) -> Task {
        self.sweep.task(index)
    }

    fn begin(&self, _: u32, query: u32) -> Collector {
        let thresholds = [query, query + 8].map(|query| self.candidates.thresholds.get(query));
        Collector { query, thresholds, queued: 0 }
    }

    fn take(&self, state: &mut Collector, scores: &Accumulators, tile: u32) {
        let mut groups_hit = 0u32;
        unroll!(group in 16 => {
            let [first, second] = group_best(scores, group);
            if (first >= state.thresholds[0]) | (second >= state.thresholds[1]) {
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
            let record = self.product.ending_space().row(state.queued + warp::rank_in(lanes_hit), Self::RECORD_CELLS);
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
                record.set(2, [state.thresholds[0].to_bits(), state.thresholds[1].to_bits(), state.query, slot]);
            }
            groups_hit ^= lowest;
            state.queued += lanes_hit.count_ones();
        }
    }

    fn end(&self, mut state: Collector) {
        self.flush(&mut state);
    }
}
