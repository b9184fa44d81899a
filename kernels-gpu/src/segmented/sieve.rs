//! A quicker scan of f32 in up to four dimensions under `l2`, where offering a point would cost as much as evaluating it.
//!
//! A first pass finds a bound, and a second marks the few points within it. Only those are offered.

use core::ops::RangeInclusive;

use nearwarp_simt::{Global, unroll, warp};

use super::best::Best;
use super::real::Real;

/// Points that are marked in one word, and the groups that each give the bound their nearest.
const RUN: u32 = 32;
/// Points that are marked at once.
const BATCH: u32 = 8;
/// With fewer results, the heap is as quick without a bound. With more, too many would share a group.
const BOUNDED: RangeInclusive<u32> = 6..=28;
const SAMPLE_PER_RESULT: u32 = 64;
const HALVINGS: u32 = 7;

/// Dimensions past `DIMS` are 0, and would add nothing.
pub struct Sieve<const DIMS: usize> {
    pub query: [f32; 4],
    pub points: Global<f32>,
}

impl<const DIMS: usize> Sieve<DIMS> {
    /// Deals with the whole batches among `len` points, which are numbered from `first`, and returns how many points those
    /// are. The whole warp calls, before any other offer.
    pub fn scan(&self, first: u32, len: u32, best: &mut Best<f32>) -> u32 {
        if BOUNDED.contains(&best.wanted()) && len >= 2 * RUN {
            best.tighten(self.bound(len.min(SAMPLE_PER_RESULT * best.wanted()) / RUN, best.wanted()));
        }
        let len = len / BATCH * BATCH;
        for run in 0..warp::max(len).div_ceil(RUN) {
            let mut hits = self.within(run, len.saturating_sub(run * RUN).min(RUN), best.worst.cost);
            while warp::ballot(hits != 0) != 0 {
                if hits != 0 {
                    let at = run * RUN + hits.trailing_zeros();
                    best.offer(true, self.cost(f32::quad(self.points, at)), first + at);
                    hits &= hits - 1;
                }
                best.make_room();
            }
        }
        len
    }

    fn cost(&self, point: [f32; 4]) -> f32 {
        let mut sum = 0.0;
        unroll!(dim in 4 => {
            if dim < DIMS {
                sum = (self.query[dim] - point[dim]).fma(self.query[dim] - point[dim], sum);
            }
        });
        sum
    }

    /// A bit for each of a run's first `len` points that costs at most `bound`.
    fn within(&self, run: u32, len: u32, bound: f32) -> u32 {
        let (mut at, mut hits) = (0, 0);
        while at < len {
            let (points, mut misses) = (self.points.row((run * RUN + at) / BATCH, 4 * BATCH), 0);
            // Signs stand in for comparisons, for which `ptxas` has too few predicates to overlap the loads.
            unroll!(member in [7 6 5 4 3 2 1 0] => {
                misses = misses << 1 | (bound - self.cost(f32::quad(points, member as u32))).to_bits() >> 31;
            });
            (hits, at) = (hits | (misses ^ 0xff) << at, at + BATCH);
        }
        hits
    }

    /// A cost that `wanted` points of the first runs do not pass. Each group's nearest is a different point.
    fn bound(&self, runs: u32, wanted: u32) -> f32 {
        let mut nearest = [f32::INFINITY; RUN as usize];
        // In one loop, the loads would take more registers than there are.
        unroll!(eighth in 8 => {
            for run in 0..runs {
                unroll!(member in 4 => {
                    let group = 4 * eighth + member;
                    nearest[group] = nearest[group].min(self.cost(f32::quad(self.points.row(run, 4 * RUN), group as u32)));
                });
            }
        });
        let (mut low, mut high) = (0.0, nearest.into_iter().fold(0.0, f32::max));
        for _ in 0..HALVINGS {
            let middle = low + 0.5 * (high - low);
            let reaching: u32 = nearest.iter().map(|cost| u32::from(*cost <= middle)).sum();
            (low, high) = if reaching >= wanted { (low, middle) } else { (middle, high) };
        }
        high
    }
}
