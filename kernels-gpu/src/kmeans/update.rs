//! Kernels that move centroids. In each of them a warp owns one centroid, or one pair.

use nearwarp_simt::math::{fma, sqrt, sqrt_f64};
use nearwarp_simt::warp::{self, LANES};
use nearwarp_simt::{Global, block, kernel, unroll};

use super::{Centroids, RoundOutcome, Sums};
use crate::metric::{Metric, inverse_norm};
use crate::rows::Rows;

fn dot(a: [f32; 4], b: [f32; 4]) -> f32 {
    fma(a[3], b[3], fma(a[2], b[2], fma(a[1], b[1], a[0] * b[0])))
}

/// Copies rows over centroids.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct SetCentroids {
    pub rows: Rows,
    pub count: u32,
    /// The centroid that each row becomes. If absent, it is the one with the row's number.
    pub targets: Global<u32>,
    pub centroids: Global<[f32; 4]>,
    pub to_unit_length: bool,
}

kernel!(kmeans_set<A>(SetCentroids), threads: 128, blocks: 8, run: |args: SetCentroids| {
    let source = block::grid_team::<LANES>();
    let quads = args.rows.quads();
    if source < args.count {
        let row = args.rows.row(source.into());
        let scale = if args.to_unit_length { inverse_norm::<LANES>(row, quads) } else { 1.0 };
        let centroid = args.centroids.row(if args.targets.is_present() { args.targets.get(source) } else { source }, quads);
        warp::for_each::<LANES>(quads, |quad| centroid.set(quad, row.quad(quad.into()).map(|value| value * scale)));
    }
});

/// Puts each centroid at its cluster's mean, or at the unit vector in that direction. One with no points stays.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Update {
    pub previous: RoundOutcome,
    pub outcome: RoundOutcome,
    pub centroids: Centroids,
    pub quads: u32,
    pub sums: Sums,
    /// The sum of squared movements at which the run has converged.
    pub tolerance: f64,
    /// The least and the greatest weight that a cluster may have without being counted as out of bounds.
    pub bounds: [f64; 2],
}

kernel!(kmeans_update<A>(Update), threads: 128, blocks: 4, run: update);

fn update(Update { previous, outcome, centroids, quads, sums, tolerance, bounds }: Update) {
    let cluster = block::grid_team::<LANES>();
    if cluster >= centroids.count || previous.ended_run() {
        return;
    }
    let wholes = sums.wholes.row(cluster, 4 * quads);
    let fractions = sums.fractions.row(cluster, 4 * quads);
    let sum = |quad, at: usize| {
        let place = Sums::place(quads, quad, at as u32);
        Sums::to_units(wholes.get(place), fractions.get(place), sums.fraction_steps)
    };
    let weights = sums.weights.row(cluster, 2);
    let weight = Sums::to_units(weights.get(0), weights.get(1), sums.fraction_steps) / sums.weight_units;
    let divisor = if centroids.metric == Metric::L2 {
        weight * sums.value_units
    } else {
        let mut squares = 0.0;
        warp::for_each::<LANES>(quads, |quad| add_squares(&mut squares, |at| sum(quad, at)));
        sqrt_f64(warp::team_sum_f64::<LANES>(squares))
    };
    let centroid = centroids.values.row(cluster, quads);
    let mut movement = 0.0;
    if divisor > 0.0 {
        warp::for_each::<LANES>(quads, |quad| {
            let before = centroid.get(quad);
            let mut after = [0.0; 4];
            unroll!(at in 4 => { after[at] = (sum(quad, at) / divisor) as f32 });
            centroid.set(quad, after);
            add_squares(&mut movement, |at| f64::from(after[at]) - f64::from(before[at]));
        });
    }
    let movement = warp::team_sum_f64::<LANES>(movement);
    if warp::lane() == 0 && movement > 0.0 {
        outcome.0.atomic_add(0, ((movement / tolerance).min(2.0) * RoundOutcome::TOLERANCE as f64) as u64);
    }
    if warp::lane() == 0 && (weight < bounds[0] || weight > bounds[1]) {
        outcome.0.atomic_add(1, 1);
    }
}

fn add_squares(total: &mut f64, term: impl Fn(usize) -> f64) {
    unroll!(at in 4 => {
        let term = term(at);
        *total += term * term;
    });
}

/// Halves large clusters: each pair's two centroids end on either side of where the second one was.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Split {
    pub centroids: Centroids,
    pub quads: u32,
    /// Each pair is a cluster that is given up, and a cluster that is halved.
    pub pairs: Global<[u32; 2]>,
    /// The farthest that either centroid moves from the large cluster's old centroid.
    pub reach: f32,
}

kernel!(kmeans_split<A>(Split), threads: 32, blocks: 16, run: split);

/// The cut is across the line between the two centroids, which is a direction in which the data varies.
fn split(Split { centroids, quads, pairs, reach }: Split) {
    let [spare, large] = pairs.get(block::index()).map(|cluster| centroids.values.row(cluster, quads));
    let total = |term: &dyn Fn(u32) -> f32| {
        let mut total = 0.0;
        warp::for_each::<LANES>(quads, |quad| total += term(quad));
        warp::team_sum::<LANES>(total)
    };
    // On the sphere, only a direction at right angles to the centroid divides its points.
    let along = if centroids.metric == Metric::L2 { 1.0 } else { total(&|quad| dot(spare.get(quad), large.get(quad))) };
    let direction = |quad| {
        let spare = spare.get(quad);
        let large = large.get(quad);
        [0, 1, 2, 3].map(|at| spare[at] - along * large[at])
    };
    let step = (reach / sqrt(total(&|quad| dot(direction(quad), direction(quad))))).min(1.0 / 256.0);
    warp::for_each::<LANES>(quads, |quad| {
        let direction = direction(quad);
        let middle = large.get(quad);
        spare.set(quad, [0, 1, 2, 3].map(|at| fma(step, direction[at], middle[at])));
        large.set(quad, [0, 1, 2, 3].map(|at| fma(-step, direction[at], middle[at])));
    });
}
