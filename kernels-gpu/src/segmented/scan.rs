//! One thread's evaluation of a run of points, four at a time. It adds in the order of [`crate::metric`]'s team.

use nearwarp_simt::warp::{self, LANES};
use nearwarp_simt::{Global, View, unroll};

use super::heap::TopK;
use super::real::Real;
use crate::metric::{Metric, TEAM, cosine_noise};

/// A scan reads this many points past its run, and ignores them.
pub const OVERREAD: u32 = 3;

#[derive(Clone, Copy)]
pub struct Query<T> {
    /// The query's values. Queries are interleaved, so its quads are 32 apart.
    values: Global<T>,
    pub first_quad: [T; 4],
    quads: u32,
    metric: Metric,
}

pub fn add_squares<T: Real>(query: [T; 4], point: [T; 4], mut sum: T) -> T {
    unroll!(at in 4 => { sum = (query[at] - point[at]).fma(query[at] - point[at], sum) });
    sum
}

/// The squared distance between two rows of one quad, whose dimensions from `DIMS` on are 0.
pub fn flat_cost<const DIMS: usize>(query: [f32; 4], point: [f32; 4]) -> f32 {
    let mut sum = 0.0;
    unroll!(dim in 4 => {
        if dim < DIMS {
            sum = (query[dim] - point[dim]).fma(query[dim] - point[dim], sum);
        }
    });
    sum
}

/// The squared distance between two rows, in few registers. The team's eight sums take turns at the front of an array,
/// and their tree gives the same bits however far the array has been rotated.
pub fn squared_distance<T: Real>(quads: u32, quad_of_both: impl Fn(u32) -> [[T; 4]; 2]) -> T {
    let mut sums = [T::of(0.0); TEAM as usize];
    for quad in 0..quads {
        let [front, b, c, d, e, f, g, h] = sums;
        let [query, point] = quad_of_both(quad);
        sums = [b, c, d, e, f, g, h, add_squares(query, point, front)];
    }
    ((sums[0] + sums[4]) + (sums[2] + sums[6])) + ((sums[1] + sums[5]) + (sums[3] + sums[7]))
}

impl<T: Real> Query<T> {
    pub fn new(queries: Global<T>, number: u32, quads: u32, metric: Metric) -> Self {
        let values = queries.row(number / LANES, 4 * LANES * quads).skip(4 * (number % LANES));
        Self { values, first_quad: T::quad(values, 0), quads, metric }
    }

    /// Offers `len` points from the start of `points`, which are numbered from `first`. The whole warp calls, each lane
    /// with its own run.
    pub fn scan<const SPACE: u8>(&self, points: View<T, SPACE>, first: u32, len: u32, best: &mut TopK<T>) {
        for iteration in 0..warp::max(len).div_ceil(4) {
            let at = 4 * iteration;
            if at < len {
                let points_from = |at: u32| points.skip(u64::from(at) * u64::from(4 * self.quads));
                let costs = self.costs_of_four(points_from(at), best.worst.cost);
                let mut noisy = self.noisy_among(costs);
                unroll!(next in 4 => {
                    let is_offered = at + (next as u32) < len && noisy >> next & 1 == 0;
                    best.offer(is_offered, costs[next], first + at + next as u32);
                });
                // As in `crate::metric`, those are worked out again as half the squared distance of the unit vectors.
                while noisy != 0 {
                    let point = at + noisy.trailing_zeros();
                    let squares = self.squared_distance(points_from(point));
                    best.offer(point < len, squares.fma(T::of(0.5), T::of(0.0)), first + point);
                    noisy &= noisy - 1;
                }
            }
            best.make_room();
        }
    }

    /// The costs of four consecutive points. A cost above `bound` may be cut short, and is then only known to be above
    /// it.
    fn costs_of_four<const SPACE: u8>(&self, points: View<T, SPACE>, bound: T) -> [T; 4] {
        let zero = T::of(0.0);
        if self.metric == Metric::L2 {
            if self.quads == 1 {
                return [0, 1, 2, 3].map(|point| add_squares(self.first_quad, T::quad(points, point), zero));
            }
            return self.sums(points, add_squares, |sums| sums.iter().all(|sum| *sum > bound));
        }
        let add_products = |query: [T; 4], point: [T; 4], mut sum: T| {
            unroll!(at in 4 => { sum = query[at].fma(point[at], sum) });
            sum
        };
        let is_cosine = self.metric == Metric::Cosine;
        self.sums(points, add_products, |_| false)
            .map(|sum| if is_cosine { (T::of(1.0) - sum).within(zero, T::of(2.0)) } else { -sum })
    }

    /// A bit for each cosine distance that is within rounding noise of 0.
    fn noisy_among(&self, costs: [T; 4]) -> u32 {
        if self.metric != Metric::Cosine {
            return 0;
        }
        let noise = T::of(f64::from(cosine_noise(self.quads)) * T::ROUNDING);
        (0..4).map(|at| u32::from(costs[at] <= noise) << at).sum()
    }

    pub fn squared_distance<const SPACE: u8>(&self, point: View<T, SPACE>) -> T {
        squared_distance(self.quads, |quad| [T::quad(self.values, quad * LANES), T::quad(point, quad)])
    }

    /// Adds up the terms of four points in the order that a team of eight lanes would, by going through that team's
    /// tree of sums depth first. It stops after any quarter of the tree if `is_hopeless`, since further squares only
    /// add.
    fn sums<const SPACE: u8>(
        &self,
        points: View<T, SPACE>,
        add_quad: impl Fn([T; 4], [T; 4], T) -> T,
        is_hopeless: impl Fn([T; 4]) -> bool,
    ) -> [T; 4] {
        let zeros = [T::of(0.0); 4];
        let plus = |a: [T; 4], b: [T; 4]| [0, 1, 2, 3].map(|at| a[at] + b[at]);
        // The lanes that start at `first`, and are `gap` apart, that have any groups.
        let lanes = |first: u32, gap: u32| (first..self.quads.min(first + 2 * gap)).step_by(gap as usize);
        let mut whole = zeros;
        for odd in lanes(0, 1) {
            let mut half = zeros;
            for pair in lanes(odd, 2) {
                let mut quarter = zeros;
                for mut quad in lanes(pair, 4) {
                    let mut sums = zeros;
                    while quad < self.quads {
                        let query = T::quad(self.values, quad * LANES);
                        unroll!(at in 4 => {
                            sums[at] = add_quad(query, T::quad(points, at as u32 * self.quads + quad), sums[at])
                        });
                        quad += TEAM;
                    }
                    quarter = plus(quarter, sums);
                }
                half = plus(half, quarter);
                if self.quads >= TEAM && is_hopeless(plus(whole, half)) {
                    return plus(whole, half);
                }
            }
            whole = plus(whole, half);
        }
        whole
    }
}
