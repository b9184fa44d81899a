//! The epilogue of the second pass. It needs the scores only to pick rows, so the evaluation has their registers.

use nearwarp_simt::matrix::{Accumulators, TileFormat, column_of};
use nearwarp_simt::{Arch, Global, Shared, unroll, warp};

use super::costs::{ForTeam, Pairs};
use crate::NONE;
use crate::metric::TEAM;
use crate::score::integers::{reaches, sum_to_reach};
use crate::score::pack::{Biases, is_allowed};
use crate::score::{Epilogue, Product, Schedule, TILE_ROWS, Task, multiply_tiles_of};

/// What becomes of the costs that a second pass works out.
pub trait Judge: Copy {
    /// What a lane holds for one query while it sees a run of rows.
    type Verdict: Copy;

    /// The upper score that a row must reach to matter to a query. It is infinite if the query takes no part.
    fn threshold(&self, query: u32) -> f32;

    /// A query's [shrinkage](crate::score::pack::Mapping::shrinkage).
    fn shrinkage(&self, _query: u32) -> u32 {
        0
    }

    /// Brings near whatever [`Self::offer`] may read for a row.
    fn prefetch(&self, _row: u32) {}

    fn open(&self, query: u32) -> Self::Verdict;

    /// Takes the costs of the lane's row for its team's queries. The row and any query may be [`NONE`]. The whole warp
    /// calls.
    fn offer(&self, verdicts: &mut ForTeam<Self::Verdict>, queries: ForTeam<u32>, row: u32, costs: ForTeam<f32>);
}

/// The warps of a block wait for each other's tiles, so they all evaluate their queues after the same tiles: one in
/// this many. A warp does so sooner only if its queue has no room for another tile.
const TILES_PER_EVALUATION: u32 = 4;
/// A warp's shared memory has its queue, then its queries, their thresholds and shrinkages, and the tile that ends the
/// task. The accumulators leave no registers for these.
const QUEUE_WORDS: u32 = 2 * TILE_ROWS;
const WARP_QUERIES: u32 = 16;
pub const SECOND_PASS_CELLS: u32 = (QUEUE_WORDS + 3 * WARP_QUERIES + 1).div_ceil(4);

#[repr(C)]
#[derive(Clone, Copy)]
pub struct SecondPass<S, J> {
    pub product: Product,
    pub schedule: S,
    pub pairs: Pairs,
    /// The lower biases, where the product has the upper ones. They are present if any query may have been shrunk.
    pub lower_biases: Global<f32>,
    /// The row in each slot of the tiles. If this is absent, slot `s` holds row `s`.
    pub row_of_slot: Global<u32>,
    /// If present, a bit for each slot that holds a row.
    pub live: Global<u32>,
    pub judge: J,
}

impl<S: Schedule, J: Judge> SecondPass<S, J> {
    #[inline(always)]
    pub fn sweep<A: Arch>(self, format: TileFormat) {
        let product = self.product.in_format(format);
        multiply_tiles_of::<A, _>(product, self.schedule, Self { product, ..self })
    }

    fn queue(&self) -> Shared<u32> {
        self.product.epilogue_space().cast().take(QUEUE_WORDS)
    }

    /// The warp's queries, with [`NONE`] for any that takes no part.
    fn queries(&self) -> Shared<u32> {
        self.product.epilogue_space().cast().skip(QUEUE_WORDS)
    }

    /// For each of the warp's queries, the accumulator that reaches its threshold.
    fn thresholds(&self) -> Shared<f32> {
        self.queries().skip(WARP_QUERIES).cast()
    }

    fn shrinkages(&self) -> Shared<u32> {
        self.queries().skip(2 * WARP_QUERIES)
    }

    fn end_tile(&self) -> Shared<u32> {
        self.queries().skip(3 * WARP_QUERIES)
    }

    /// Corrects the scores of any shrunk queries, by adding back part of each row's `|y|²/2`.
    #[inline(always)]
    fn correct(&self, scores: &mut Accumulators, tile: u32) {
        let shrinkages = [0, 8].map(|step| self.shrinkages().get(warp::lane() / 4 + step));
        if warp::ballot(shrinkages[0] | shrinkages[1] != 0) == 0 {
            return;
        }
        // The queue always has room for one more tile, which is free until rows are picked.
        let half_squares = self.queue().skip(QUEUE_WORDS - TILE_ROWS);
        let biases = Biases { upper: self.product.biases, lower: self.lower_biases };
        let first_slot = self.product.tile_at(tile) * TILE_ROWS;
        warp::for_each::<{ warp::LANES }>(TILE_ROWS, |row| half_squares.set(row, biases.half_square(first_slot + row)));
        warp::sync();
        let own_half_squares = half_squares.skip(column_of(warp::lane(), 0));
        unroll!(group in 16 => { unroll!(at in [0 1 4 5] => {
            let half_square = u64::from(own_half_squares.get(column_of(0, (8 * group + at) as u32)));
            unroll!(side in [0 1] => {
                let score = &mut scores[8 * group + at + 2 * side];
                let correction = ((half_square * u64::from(shrinkages[side])) >> 32) as u32;
                *score = f32::from_bits(score.to_bits().wrapping_add(correction));
            });
        }); });
        warp::sync();
    }

    /// A bit for each of eight rows of the tile that reaches the threshold of any of the warp's queries. They are the
    /// rows from `8 * (lane / 4)` on among the 64 that the lane has scores for.
    #[inline(always)]
    fn picked_rows(&self, scores: &Accumulators) -> u32 {
        let format = self.product.pipeline.format;
        let thresholds = [0, 8].map(|step| self.thresholds().get(warp::lane() / 4 + step));
        let mut picked = [0u32; 2];
        unroll!(group in 16 => { unroll!(at in [0 1 4 5] => {
            let element = 8 * group + at;
            let is_hit = reaches(format, scores[element], thresholds[0])
                | reaches(format, scores[element + 2], thresholds[1]);
            picked[group / 8] |= u32::from(is_hit) << (group % 8 * 4 + at / 4 * 2 + at % 2);
        }); });
        unroll!(flip in [4 8 16] => { picked = picked.map(|bits| bits | warp::shuffle_xor(bits, flip as u32)) });
        let half = if warp::lane() < warp::LANES / 2 { picked[0] } else { picked[1] };
        half >> (warp::lane() / 4 % 4 * 8) & 0xff
    }

    /// Evaluates the slots in the queue against all the warp's queries.
    #[inline(always)]
    fn evaluate(&self, queued: u32) {
        let queue = self.queue();
        warp::sync();
        warp::for_each::<{ warp::LANES }>(queued, |at| {
            let slot = queue.get(at);
            let row = || if self.row_of_slot.is_present() { self.row_of_slot.get(slot) } else { slot };
            queue.set(at, if is_allowed(self.live, slot) { row() } else { NONE });
        });
        warp::sync();
        // The queries and the row are read again whenever they are needed, which saves their registers.
        let queries = || self.queries().cast::<ForTeam<u32>>().get(warp::lane() / TEAM);
        let row_at = |at: u32| if at < queued { queue.get(at) } else { NONE };
        // A query or a row that is missing is evaluated as the first one, and its costs are dropped.
        let or_first = |number: u32| if number == NONE { 0 } else { number };
        let mut verdicts = queries().map(|query| self.judge.open(or_first(query)));
        let prefetch = |first: u32| match row_at(first + warp::lane() % TEAM) {
            NONE => (),
            row => {
                self.pairs.prefetch(row);
                self.judge.prefetch(row);
            }
        };
        prefetch(0);
        let mut first = 0;
        while first < queued {
            prefetch(first + TEAM);
            let own_row = || or_first(row_at(first + warp::lane() % TEAM));
            let costs = match self.product.pipeline.format {
                TileFormat::Bits => self.pairs.differing_bits(queries().map(or_first), own_row()),
                _ => self.pairs.costs(queries().map(or_first), own_row()),
            };
            let row = row_at(first + warp::lane() % TEAM);
            self.judge.offer(&mut verdicts, queries(), row, costs);
            first += TEAM;
        }
        warp::sync();
    }
}

impl<S: Schedule, J: Judge> Epilogue for SecondPass<S, J> {
    /// The number of rows in the queue.
    type State = u32;

    fn begin(&self, _: u32, task: Task, place: u32) -> u32 {
        let own = warp::lane() % WARP_QUERIES;
        let place = place - warp::lane() / 4 + own;
        let is_inside = place - task.first_place < task.places;
        let query = if is_inside { self.schedule.query(place) } else { NONE };
        let threshold = if is_inside { self.judge.threshold(query) } else { f32::INFINITY };
        let (query, threshold) = if threshold < f32::INFINITY { (query, threshold) } else { (NONE, f32::NAN) };
        warp::sync();
        if warp::lane() < WARP_QUERIES {
            self.queries().set(own, query);
            self.shrinkages().set(own, if query == NONE { 0 } else { self.judge.shrinkage(query) });
            self.thresholds().set(own, sum_to_reach(self.product.pipeline.format, threshold));
        } else if own == 0 {
            self.end_tile().set(0, task.end_tile);
        }
        warp::sync();
        0
    }

    #[inline(always)]
    fn take(&self, queued: &mut u32, scores: &Accumulators, tile: u32) {
        let mut scores = *scores;
        if self.product.pipeline.format == TileFormat::Int8 && self.lower_biases.is_present() {
            self.correct(&mut scores, tile);
        }
        let mut picked = self.picked_rows(&scores);
        if warp::ballot(picked != 0) != 0 {
            let through = *queued + warp::running_sum(picked.count_ones());
            let first_slot = self.product.tile_at(tile) * TILE_ROWS;
            while picked != 0 {
                let place = warp::lane() / 4 * 8 + picked.trailing_zeros();
                let slot = first_slot + column_of(warp::lane(), place / 2 * 4 + place % 2);
                self.queue().set(through - picked.count_ones(), slot);
                picked &= picked - 1;
            }
            *queued = warp::shuffle(through, warp::LANES - 1);
        }
        // The ballot tells the compiler that all lanes agree, so that it need not spend registers on their parting.
        let is_last = warp::ballot(tile + 1 == self.end_tile().get(0)) != 0;
        let is_due = is_last || (tile + 1).is_multiple_of(TILES_PER_EVALUATION);
        if *queued > QUEUE_WORDS - TILE_ROWS || *queued > 0 && is_due {
            self.evaluate(*queued);
            *queued = 0;
        }
    }
}
