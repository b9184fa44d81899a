//! The second pass of k-means, for points that many centroids contend for.

use nearwarp_simt::matrix::TileFormat;
use nearwarp_simt::{Global, block, kernel, warp};

use super::ChooseLabels;
use crate::NONE;
use crate::crowd::{CrowdSweep, Judge, SecondPass};
use crate::exact::OnInt8;
use crate::metric::TEAM;
use crate::score::TILE_ROWS;
use crate::select::rank_of;

/// Keeps the nearest centroid of each crowded point.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Nearest {
    /// For each point, the score that its nearest centroid reaches.
    pub thresholds: Global<f32>,
    /// For each point, the rank of its least cost so far in the high word, and that centroid in the low one.
    pub best: Global<u64>,
    /// As [`super::Spans::ranges`], for tiles of `tile_points` points.
    pub ranges: Global<[u32; 2]>,
    pub tile_points: u32,
}

impl Nearest {
    /// Readies a point for the second pass.
    pub(super) fn admit(&self, point: u32, threshold: f32) {
        // The lowest threshold is finite, so that centroids with a bias of minus infinity never pass.
        self.thresholds.set(point, threshold.max(f32::MIN));
        self.best.set(point, u64::MAX);
    }
}

impl Judge for Nearest {
    /// The best that the lane has seen, in the form of [`Self::best`].
    type Verdict = u64;

    fn threshold(&self, point: u32) -> f32 {
        self.thresholds.get(point)
    }

    fn open(&self, _: u32) -> u64 {
        u64::MAX
    }

    fn offer(&self, best: &mut u64, point: u32, centroid: u32, cost: f32) {
        if self.ranges.is_present() {
            let [first, end] = self.ranges.get(point / self.tile_points.max(1));
            if !(first..end).contains(&(centroid / TILE_ROWS)) {
                return;
            }
        }
        *best = (u64::from(rank_of(cost)) << 32 | u64::from(centroid)).min(*best);
    }

    fn close(&self, best: u64, point: u32) {
        let rank = (best >> 32) as u32;
        if warp::team_min::<TEAM>(rank) == rank && point != NONE {
            self.best.atomic_min(point, best);
        }
    }
}

kernel!(
    second_points<A>(SecondPass<CrowdSweep, Nearest>), threads: crate::score::max_threads::<A>(), blocks: 1,
    run: |args: Self| args.sweep::<A>(TileFormat::F16)
);

kernel!(
    second8_points<A>(OnInt8<SecondPass<CrowdSweep, Nearest>>), threads: crate::score::max_threads::<A>(), blocks: 1,
    run: |args: Self| args.0.sweep::<A>(TileFormat::Int8)
);

/// Gives the crowded points the labels that the second pass found. It takes any grid.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct LabelCrowd(pub ChooseLabels);

kernel!(kmeans_crowd<A>(LabelCrowd), threads: 256, blocks: 4, run: |LabelCrowd(args): LabelCrowd| {
    block::for_each_in_grid(args.crowd.count().into(), |member| {
        let point = args.crowd.members.get(member);
        args.record(point, args.nearest.best.get(point) as u32);
    })
});
