//! The f32 distances from points to centroids, their total, and the sampling that seeding does by them.

use nearwarp_simt::math::sqrt;
use nearwarp_simt::{Global, block, kernel, warp};

use super::points::or_one;
use super::{Centroids, Points};
use crate::metric::{Metric, TEAM};
use crate::random_word;

/// Writes each point's cost at the centroid that it is labelled with. A team owns a point.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Costs {
    pub points: Points,
    pub centroids: Centroids,
    pub labels: Global<u32>,
    pub costs: Global<f32>,
    /// If present, a cost is written only where it is lower than the one that is there. The point's label plus
    /// `first_owner` is then written here.
    pub owners: Global<u32>,
    pub first_owner: u32,
}

kernel!(kmeans_costs<A>(Costs), threads: 256, blocks: 5, run: |args: Costs| {
    let team = block::grid_team::<TEAM>();
    let point = team.min(args.points.count - 1);
    let label = args.labels.get(point);
    let cost = args.centroids.cost(label, &args.points, point);
    if team != point || !block::thread().is_multiple_of(TEAM) {
        return;
    }
    if !args.owners.is_present() {
        args.costs.set(point, cost);
    } else if cost < args.costs.get(point) {
        args.costs.set(point, cost);
        args.owners.set(point, args.first_owner + label);
    }
});

/// The distance from every point to every centroid. A team owns a pair.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Distances {
    pub points: Points,
    pub centroids: Centroids,
    pub distances: Global<f32>,
}

kernel!(
    kmeans_distances<A>(Distances), threads: 256, blocks: 4,
    run: |Distances { points, centroids, distances }: Distances| {
        let team = block::grid_team::<TEAM>();
        let pair = team.min(points.count * centroids.count - 1);
        let cost = centroids.cost(pair % centroids.count.max(1), &points, pair / centroids.count.max(1));
        if team == pair && block::thread().is_multiple_of(TEAM) {
            distances.set(pair, if centroids.metric == Metric::InnerProduct { 0.0 - cost } else { cost });
        }
    }
);

/// The weighted sum of each part of the costs, in one fixed order. A warp owns a part.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Total {
    pub costs: Global<f32>,
    pub weights: Global<f32>,
    pub count: u32,
    pub parts: Global<f64>,
}

impl Total {
    pub const PART: u32 = 1024;
}

kernel!(kmeans_total<A>(Total), threads: 32, blocks: 16, run: |args: Total| {
    let first = block::index() * Total::PART;
    let mut total = 0.0;
    warp::for_each::<{ warp::LANES }>(Total::PART.min(args.count - first), |at| {
        total += f64::from(args.costs.get(first + at)) * f64::from(or_one(args.weights, first + at));
    });
    let total = warp::team_sum_f64::<{ warp::LANES }>(total);
    if warp::lane() == 0 {
        args.parts.set(block::index(), total);
    }
});

/// Priority sampling: the points with the greatest mass over a uniform random number are a sample in proportion to
/// mass, which is weight times cost. This writes square roots, which cannot overflow.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Priorities {
    /// If either is absent, its values are 1.
    pub costs: Global<f32>,
    pub weights: Global<f32>,
    pub count: u32,
    pub seed: u64,
    pub roots: Global<f32>,
}

kernel!(kmeans_priorities<A>(Priorities), threads: 256, blocks: 4, run: |args: Priorities| {
    block::for_each_in_grid(args.count.into(), |point| {
        let uniform = ((random_word(args.seed, point) >> 16) + 1) as f32 / (1u64 << 48) as f32;
        let [cost, weight] = [args.costs, args.weights].map(|values| or_one(values, point as u32));
        args.roots.set(point, sqrt(cost) * sqrt(weight / uniform));
    })
});
