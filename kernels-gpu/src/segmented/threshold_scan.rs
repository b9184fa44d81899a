//! A quicker scan of f32 in up to four dimensions under `l2`, where offering a point would cost as much as evaluating
//! it.
//!
//! A first pass finds a bound, and a second marks the few points within it. Only those are offered.

use core::ops::RangeInclusive;

use nearwarp_simt::{Global, unroll, warp};

use super::heap::TopK;
use super::real::Real;
use super::scan::flat_cost;

/// The number of points whose hits fit in one word. It is also the number of groups whose nearest points give the
/// bound.
const RUN: u32 = 32;
/// The number of points that are tested at once.
const BATCH: u32 = 8;
/// The numbers of results for which a bound pays. With fewer, the heap is as quick without one. With more, too many of
/// the best would share a group.
const BOUNDED: RangeInclusive<u32> = 6..=28;
const SAMPLE_PER_RESULT: u32 = 64;
const HALVINGS: u32 = 7;

/// One query's scan. It skips the dimensions from `DIMS` on, which are 0.
pub struct ThresholdScan<const DIMS: usize> {
    pub query: [f32; 4],
    pub points: Global<f32>,
}

impl<const DIMS: usize> ThresholdScan<DIMS> {
    /// Scans as many whole batches as there are among `len` points, which are numbered from `first`. Returns how many
    /// points that covered. The whole warp calls, before any other offer.
    pub fn scan(&self, first: u32, len: u32, best: &mut TopK<f32>) -> u32 {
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
        flat_cost::<DIMS>(self.query, point)
    }

    /// A bit for each of a run's first `len` points that costs at most `bound`.
    fn within(&self, run: u32, len: u32, bound: f32) -> u32 {
        let mut at = 0;
        let mut hits = 0;
        while at < len {
            let points = self.points.row((run * RUN + at) / BATCH, 4 * BATCH);
            let mut misses = 0;
            // Signs stand in for comparisons, for which `ptxas` has too few predicates to overlap the loads.
            unroll!(member in [7 6 5 4 3 2 1 0] => {
                misses = misses << 1 | (bound - self.cost(f32::quad(points, member as u32))).to_bits() >> 31;
            });
            (hits, at) = (hits | (misses ^ 0xff) << at, at + BATCH);
        }
        hits
    }

    /// A cost that at least `wanted` points of the first runs do not exceed. It comes from the nearest point of each
    /// group, and those are all different points.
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
        let mut low = 0.0;
        let mut high = nearest.into_iter().fold(0.0, f32::max);
        for _ in 0..HALVINGS {
            let middle = low + 0.5 * (high - low);
            let reaching: u32 = nearest.iter().map(|cost| u32::from(*cost <= middle)).sum();
            (low, high) = if reaching >= wanted { (low, middle) } else { (middle, high) };
        }
        high
    }
}
