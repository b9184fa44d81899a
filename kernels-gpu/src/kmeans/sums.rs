//! Each cluster's sum and weight, in fixed point.
//!
//! Integer sums do not depend on their order, so they repeat bit for bit however the work is scheduled or cut, and a
//! point that leaves a cluster takes out exactly what it brought. A round therefore reads only the points that moved.
//! They are grouped by cluster first, so that a run of them costs one atomic for each dimension.

use nearwarp_simt::{Global, block, kernel, unroll, warp};

use super::points::or_one;
use super::{Points, RoundOutcome};
use crate::NONE;
use crate::metric::Metric;

/// A number is two words: whole units, and a fraction. The fraction keeps ordinary points precise beside huge ones.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Sums {
    /// For each cluster, the first elements of its groups of four, then the second ones, and so on.
    pub wholes: Global<u64>,
    pub fractions: Global<u64>,
    /// For each cluster, the whole units and the fraction of its weight.
    pub weights: Global<u64>,
    /// The number of units that stands for a value of 1, and then for a weight of 1. Both are powers of two, small
    /// enough that no sum overflows.
    pub value_units: f64,
    pub weight_units: f64,
    /// Steps of the fraction in a unit.
    pub fraction_steps: f64,
}

impl Sums {
    /// A term of at least this many units is already as precise as an f32, so its fraction is dropped, which saves an
    /// atomic.
    pub const PRECISE: f64 = (1 << 27) as f64;

    /// Where a dimension is within a cluster's words.
    pub fn place(quads: u32, quad: u32, element: u32) -> u32 {
        element * quads + quad
    }

    pub fn to_units(whole: u64, fraction: u64, fraction_steps: f64) -> f64 {
        whole as i64 as f64 + fraction as i64 as f64 / fraction_steps
    }

    /// Adds a term's fraction to memory at once, and returns its whole units for the caller to accumulate.
    fn split(&self, units: f64, fraction: Global<u64>) -> u64 {
        let whole = units as i64;
        if units.abs() < Self::PRECISE && units != whole as f64 {
            fraction.atomic_add(0, ((units - whole as f64) * self.fraction_steps) as i64 as u64);
        }
        whole as u64
    }

    /// Adds each lane's weight to its cluster's. The whole warp calls, and a lane with no entry passes a weight of 0.
    /// Entries of one cluster are in neighbouring lanes, so each run takes one atomic.
    fn add_weights(&self, cluster: u32, weight: f32) {
        let words = self.weights.row(cluster, 2);
        let mut total = self.split(f64::from(weight) * self.weight_units, words.skip(1));
        for step in 0..RUN.ilog2() {
            let lane = (warp::lane() + (1 << step)) % warp::LANES;
            let [low, high] = [total as u32, (total >> 32) as u32].map(|half| warp::shuffle(half, lane));
            if warp::shuffle(cluster, lane) == cluster && lane > warp::lane() {
                total = total.wrapping_add(u64::from(high) << 32 | u64::from(low));
            }
        }
        if warp::shuffle(cluster, warp::lane().saturating_sub(1)) != cluster || warp::lane() == 0 {
            words.atomic_add(0, total);
        }
    }
}

/// The changes of label among one piece of the points.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Moves {
    /// For each point, the cluster that it left, which is [`NONE`] at first and its label if it stayed.
    pub sources: Global<u32>,
    /// For each cluster, the number of points that enter or leave it. It is zero between rounds.
    pub counts: Global<u32>,
    pub cursors: Global<u32>,
    /// The distance between two clusters' counts or cursors, in words. Spacing them out helps because atomics on one
    /// cache line run one at a time.
    pub spacing: u32,
    /// The number of entries.
    pub len: Global<u32>,
    /// Each entry is a point and a cluster. The point has the bit [`LEAVES`] if it leaves that cluster, and else it
    /// enters.
    pub entries: Global<[u32; 2]>,
}

const LEAVES: u32 = 1 << 31;

impl Moves {
    pub const ABSENT: Self = Self {
        sources: Global::ABSENT,
        counts: Global::ABSENT,
        cursors: Global::ABSENT,
        spacing: 0,
        len: Global::ABSENT,
        entries: Global::ABSENT,
    };

    pub(super) fn note(&self, point: u32, from: u32, to: u32) {
        self.sources.set(point, from);
        if from != to {
            self.counts.atomic_add(to * self.spacing, 1);
            if from != NONE {
                self.counts.atomic_add(from * self.spacing, 1);
            }
        }
        if point == 0 {
            self.len.set(0, 0);
        }
    }
}

/// Gives each cluster its range of the entries, in any order. A thread owns a cluster.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Reserve {
    pub moves: Moves,
    pub clusters: u32,
}

kernel!(kmeans_reserve<A>(Reserve), threads: 256, blocks: 4, run: |Reserve { moves, clusters }: Reserve| {
    block::for_each_in_grid(clusters.into(), |cluster| {
        let at = cluster as u32 * moves.spacing;
        let count = moves.counts.get(at);
        if count > 0 {
            moves.cursors.set(at, moves.len.atomic_add(0, count));
            moves.counts.set(at, 0);
        }
    })
});

/// Writes the entries. A thread owns a point.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Scatter {
    pub previous: RoundOutcome,
    pub points: u32,
    pub labels: Global<u32>,
    pub moves: Moves,
}

kernel!(kmeans_scatter<A>(Scatter), threads: 256, blocks: 6, run: scatter);

fn scatter(Scatter { previous, points, labels, moves }: Scatter) {
    let point = block::grid_team::<1>();
    if point >= points || previous.ended_run() {
        return;
    }
    let from = moves.sources.get(point);
    let to = labels.get(point);
    if from == to {
        return;
    }
    // Both atomics are issued before either result is used, so their latencies overlap.
    let place_in = |cluster| moves.cursors.atomic_add(cluster * moves.spacing, 1);
    let entering = place_in(to);
    let leaving = if from == NONE { 0 } else { place_in(from) };
    moves.entries.set(entering, [point, to]);
    if from != NONE {
        moves.entries.set(leaving, [point | LEAVES, from]);
    }
}

/// Adds the entries to the sums. A warp takes 128 dimensions of a run of entries. Bandwidth bounds it.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Accumulate {
    pub previous: RoundOutcome,
    pub points: Points,
    pub metric: Metric,
    pub moves: Moves,
    pub sums: Sums,
}

kernel!(kmeans_accumulate<A>(Accumulate), threads: 256, blocks: accumulating_blocks::<A>(), run: accumulate);

/// The portable code needs a few more registers than three blocks would leave it.
#[cfg(target_arch = "nvptx64")]
const fn accumulating_blocks<A: nearwarp_simt::Arch>() -> u32 {
    if matches!(A::TARGET, nearwarp_simt::Target::Hopper) { 3 } else { 2 }
}

/// A longer run saves atomics, and a shorter one waits for fewer loads in a row.
const RUN: u32 = 16;

fn accumulate(Accumulate { previous, points, metric, moves, sums }: Accumulate) {
    let len = if previous.ended_run() { 0 } else { moves.len.get(0) };
    let quads = points.rows.quads();
    let slices = quads.div_ceil(warp::LANES).max(1);
    let mut task = block::grid_team::<{ warp::LANES }>();
    while task < len.div_ceil(RUN) * slices {
        let first = task / slices * RUN;
        let quad = task % slices * warp::LANES + warp::lane();
        let run = RUN.min(len - first);
        let [entry, my_cluster] = moves.entries.get(first + warp::lane().min(run - 1));
        let my_point = entry & !LEAVES;
        let my_weight = or_one(points.weights, my_point) * if entry == my_point { 1.0 } else { -1.0 };
        let my_scale = if metric == Metric::Cosine { points.inverse_norms.get(my_point) } else { 1.0 };
        if task.is_multiple_of(slices) {
            sums.add_weights(my_cluster, if warp::lane() < run { my_weight } else { 0.0 });
        }
        let mut totals = [0u64; 4];
        for batch in 0..run.div_ceil(4) {
            let mut members = [0; 4];
            unroll!(member in 4 => { members[member] = warp::shuffle(my_point, 4 * batch + member as u32) });
            let batch_values = points.rows.quad_of_four(members, quad.min(quads - 1));
            unroll!(member in 4 => {
                let iteration = 4 * batch + member as u32;
                let cluster = warp::shuffle(my_cluster, iteration);
                let next = warp::shuffle(my_cluster, iteration + 1);
                let weight = warp::shuffle_f32(my_weight, iteration);
                let scale = warp::shuffle_f32(my_scale, iteration);
                if iteration < run && quad < quads {
                    let factor = f64::from(weight) * sums.value_units;
                    let wholes = sums.wholes.row(cluster, 4 * quads);
                    let fractions = sums.fractions.row(cluster, 4 * quads);
                    unroll!(at in 4 => {
                        let place = Sums::place(quads, quad, at as u32);
                        let units = f64::from(batch_values[member][at] * scale) * factor;
                        totals[at] = totals[at].wrapping_add(sums.split(units, fractions.skip(place)));
                    });
                    if iteration + 1 == run || next != cluster {
                        unroll!(at in 4 => {
                            wholes.atomic_add(Sums::place(quads, quad, at as u32), core::mem::take(&mut totals[at]));
                        });
                    }
                }
            });
        }
        task += block::count() * (block::threads() / warp::LANES);
    }
}
