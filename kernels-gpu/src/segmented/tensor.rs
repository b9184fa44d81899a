//! Segmented search on tensor cores, for rows of many dimensions. It is the first pass of an exact search, with each
//! query kept to its own range of points.
//!
//! One pass of the score tile sets each query's threshold, and a second lists the points that reach it, which f32
//! ranks. A task has all the points of its queries, so four lanes own a query, and nothing is atomic.
//!
//! For a large k, the first pass runs once for each of a few parts of the points, and finds a score that a share of k
//! reach in that part. The least of those scores is the threshold.

use nearwarp_simt::matrix::{Accumulators, column_of};
use nearwarp_simt::warp::{self, LANES};
use nearwarp_simt::{Global, Shared, kernel, unroll};

use crate::NONE;
use crate::exact::Candidates;
use crate::score::{Epilogue, Product, Schedule, TILE_ROWS, Task, multiply_tiles};
use crate::select::{cost_of, rank_of};

/// What both passes over the tiles share. It is also their schedule.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct RangePass {
    pub product: Product,
    pub ranges: Global<[u32; 2]>,
    pub query_count: u32,
    pub query_tiles: u32,
    /// The queries' counts, thresholds and slacks. The candidates themselves go to `listed`, which has room for
    /// `capacity` points for each query.
    pub candidates: Candidates,
    pub listed: Global<u32>,
}

impl RangePass {
    /// The number of seeds of a query. Seed `s` is its best score among the points whose number is `s` modulo this.
    pub const SEEDS: u32 = 64;
    /// The shared memory of a warp: each lane's state for its two queries, and then its seeds or its hits.
    pub const EPILOGUE_CELLS: u32 = LANES * (2 + 2 * Self::SEEDS / 16);

    /// The state of one of a lane's two queries: its range, the bits of its threshold, and its count or its place. It
    /// is in shared memory because the accumulators leave no registers for it.
    fn state(&self, side: usize) -> Shared<[u32; 4]> {
        self.cell(side)
    }

    fn cell(&self, at: usize) -> Shared<[u32; 4]> {
        self.product.epilogue_space().skip(at as u32 * LANES + warp::lane())
    }

    /// Loads the state of the lane's two queries. The range is left empty for a place past the last query, and for a
    /// query that the first pass cannot serve.
    fn load_state(&self, place: u32) -> u32 {
        unroll!(side in [0 1] => {
            let query = place + 8 * side as u32;
            let threshold = self.candidates.thresholds.get(query);
            let [start, end] = if threshold < f32::INFINITY { self.ranges.get(query) } else { [0; 2] };
            self.state(side).set(0, [start, end, threshold.to_bits(), 0]);
        });
        place
    }
}

impl Schedule for RangePass {
    fn tasks(&self) -> u32 {
        self.query_tiles
    }

    fn task(&self, index: u32, places: u32) -> Task {
        let first_place = index * places;
        let last = ((index + 1) * places).min(self.query_count) - 1;
        let first_tile = self.ranges.get(first_place)[0] / TILE_ROWS;
        let end_tile = self.ranges.get(last)[1].div_ceil(TILE_ROWS);
        Task { first_place, places, first_tile, end_tile }
    }
}

/// The accumulator that holds a lane's `at`-th score, of 64, for one of its two queries.
const fn element(side: usize, at: usize) -> usize {
    at / 2 * 4 + 2 * side + at % 2
}

/// A bit for each of those scores whose point is in the range.
fn in_range(range: [u32; 2], tile: u32) -> u64 {
    let [before_start, before_end] = range.map(|edge| {
        let columns = edge.saturating_sub(tile * TILE_ROWS + column_of(warp::lane(), 0)).min(TILE_ROWS);
        1u64.unbounded_shl(columns / 8 * 2 + (columns % 8).min(2)).wrapping_sub(1)
    });
    before_end & !before_start
}

/// Combines the values of the four lanes that own a query.
fn of_owners(value: u32, combine: impl Fn(u32, u32) -> u32) -> u32 {
    let value = combine(value, warp::shuffle_xor(value, 1));
    combine(value, warp::shuffle_xor(value, 2))
}

/// Sets each query's threshold from its seeds in one part of the points, unless an earlier part set a lower one.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct SeedInRange {
    pub pass: RangePass,
    /// How many of the part's points must reach the threshold.
    pub k: u32,
    /// A bit for each of a lane's 64 scores that is in the part.
    part: u64,
    is_first_part: bool,
}

kernel!(features_seed<A>(SeedInRange), threads: crate::score::max_threads::<A>(), blocks: 1, run: |args: SeedInRange| {
    multiply_tiles::<A, _>(args.pass.product, args.pass, args)
});

impl SeedInRange {
    /// With more than this, too many of a part's best would share a seed.
    const MAX_PART_K: u32 = RangePass::SEEDS * 3 / 4;
    /// A part is made of quarters of each tile, since a quarter has one point for each seed.
    const MAX_PARTS: u32 = TILE_ROWS / RangePass::SEEDS;
    pub const MAX_K: u32 = Self::MAX_PARTS * Self::MAX_PART_K;

    /// The launches that set thresholds which `k` points reach. It is from 1 to [`Self::MAX_K`].
    pub fn for_each_part(pass: RangePass, k: u32) -> impl Iterator<Item = Self> {
        let parts = k.div_ceil(Self::MAX_PART_K).next_power_of_two();
        (0..parts).map(move |part| {
            let quarters = (part..Self::MAX_PARTS).step_by(parts as usize);
            let scores = quarters.map(|quarter| u64::from(u16::MAX) << (16 * quarter)).sum();
            Self { pass, k: k.div_ceil(parts), part: scores, is_first_part: part == 0 }
        })
    }

    /// Four of this lane's 16 seeds for a query.
    fn seeds(&self, side: usize, quad: usize) -> Shared<[f32; 4]> {
        self.pass.cell(2 + 4 * side + quad).cast()
    }
}

impl Epilogue for SeedInRange {
    type State = ();

    fn begin(&self, _: u32, _: Task, place: u32) {
        unroll!(at in 8 => { self.seeds(at / 4, at % 4).set(0, [f32::MIN; 4]) });
        self.pass.load_state(place);
        self.pass.state(0).cast().set(3, place);
    }

    fn take(&self, (): &mut (), scores: &Accumulators, tile: u32) {
        unroll!(side in [0 1] => {
            let allowed = in_range(self.pass.state(side).cast().get(0), tile) & self.part;
            unroll!(quad in 4 => {
                // Without a barrier here, the compiler loads all the seeds at once, and runs out of registers.
                warp::sync();
                let mut seeds = self.seeds(side, quad).get(0);
                unroll!(member in 16 => {
                    let at = member / 4 * 16 + 4 * quad + member % 4;
                    if allowed >> at & 1 == 1 {
                        seeds[at % 4] = seeds[at % 4].max(scores[element(side, at)]);
                    }
                });
                self.seeds(side, quad).set(0, seeds);
            });
        });
    }

    /// Bisects for a score that k seeds reach. Stopping early only leaves it a little low.
    fn end(&self, (): ()) {
        const HALVINGS: u32 = 12;
        let place = self.pass.state(0).cast::<u32>().get(3);
        for side in 0..2 {
            let seeds = [0, 1, 2, 3].map(|quad| self.seeds(side, quad).get(0).map(rank_of));
            let seeds = seeds.as_flattened();
            let unseeded = rank_of(f32::MIN);
            let reaching =
                |bound: u32| of_owners(seeds.iter().map(|seed| u32::from(*seed >= bound)).sum(), u32::wrapping_add);
            let mut low = of_owners(
                seeds.iter().fold(NONE, |least, seed| if *seed > unseeded { least.min(*seed) } else { least }),
                u32::min,
            );
            let mut high = of_owners(seeds.iter().fold(0, |most, seed| most.max(*seed)), u32::max);
            let has_enough = reaching(low) >= self.k;
            for _ in 0..HALVINGS {
                let middle = low.midpoint(high);
                (low, high) = if reaching(middle) >= self.k { (middle, high) } else { (low, middle) };
            }
            let query = place + 8 * side as u32;
            let [start, end] = self.pass.state(side).cast::<[u32; 2]>().get(0);
            if start < end && warp::lane().is_multiple_of(4) {
                let Candidates { thresholds, slacks, .. } = self.pass.candidates;
                let own = if has_enough { (cost_of(low) - 2.0 * slacks.get(query)).max(f32::MIN) } else { f32::MIN };
                thresholds.set(query, if self.is_first_part { own } else { own.min(thresholds.get(query)) });
            }
        }
    }
}

/// Lists the points that reach each query's threshold.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct CollectInRange(pub RangePass);

kernel!(
    features_collect<A>(CollectInRange), threads: crate::score::max_threads::<A>(), blocks: 1,
    run: |args: CollectInRange| {
        multiply_tiles::<A, _>(args.0.product, args.0, args)
    }
);

impl Epilogue for CollectInRange {
    type State = u32;

    fn begin(&self, _: u32, _: Task, place: u32) -> u32 {
        self.0.load_state(place)
    }

    fn take(&self, place: &mut u32, scores: &Accumulators, tile: u32) {
        // The hits pass through shared memory, so that the scores' registers are free for what follows.
        unroll!(side in [0 1] => { unroll!(half in [0 1] => {
            let threshold = self.0.state(side).cast::<f32>().get(2);
            let mut hits = 0u32;
            unroll!(quad in 8 => { unroll!(member in 4 => {
                if scores[element(side, 32 * half + 4 * quad + member)] >= threshold {
                    hits |= 1 << (4 * quad + member);
                }
            }); });
            self.0.cell(2).cast().set(2 * side + half, hits);
        }); });
        unroll!(side in [0 1] => {
            let count = self.0.state(side).cast::<u32>().skip(3);
            let allowed = in_range(self.0.state(side).cast().get(0), tile);
            let mut hits = self.0.cell(2).cast::<u64>().get(side) & allowed;
            let own = hits.count_ones();
            let capacity = self.0.candidates.capacity;
            let partner = warp::shuffle_xor(own, 1);
            let others = warp::shuffle_xor(own + partner, 2);
            let mut next = count.get(0) + (warp::lane() & 1) * partner + (warp::lane() >> 1 & 1) * others;
            count.set(0, count.get(0) + own + partner + others);
            while hits != 0 && next < capacity {
                let column = column_of(warp::lane(), element(0, hits.trailing_zeros() as usize) as u32);
                self.0.listed.row(*place + 8 * side as u32, capacity).set(next, tile * TILE_ROWS + column);
                (hits, next) = (hits & (hits - 1), next + 1);
            }
        });
    }

    fn end(&self, place: u32) {
        unroll!(side in [0 1] => {
            let [start, end, _, count] = self.0.state(side).get(0);
            if start < end && warp::lane().is_multiple_of(4) {
                self.0.candidates.counts.set(place + 8 * side as u32, count);
            }
        });
    }
}
