//! The second pass of k-means, for points that many centroids contend for.

use nearwarp_simt::matrix::TileFormat;
use nearwarp_simt::{Global, block, kernel, unroll, warp};

use super::ChooseLabels;
use crate::NONE;
use crate::crowd::{CrowdSweep, ForTeam, Judge, SecondPass};
use crate::exact::OnInt8;
use crate::metric::TEAM;
use crate::score::{ByteRows, TILE_ROWS};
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
    /// Whether a centroid belongs to a point's own problem.
    fn meets(&self, point: u32, centroid: u32) -> bool {
        let own_tiles = || self.ranges.get(point / self.tile_points.max(1));
        let [first, end] = if self.ranges.is_present() { own_tiles() } else { [0, NONE] };
        (first..end).contains(&(centroid / TILE_ROWS))
    }

    /// Readies a point for the second pass.
    pub(super) fn admit(&self, point: u32, threshold: f32) {
        // The lowest threshold is finite, so that centroids with a bias of minus infinity never pass.
        self.thresholds.set(point, threshold.max(f32::MIN));
        self.best.set(point, u64::MAX);
    }
}

impl Judge for Nearest {
    type Verdict = ();

    fn threshold(&self, point: u32) -> f32 {
        self.thresholds.get(point)
    }

    fn open(&self, _: u32) {}

    #[inline(always)]
    fn offer(&self, _: &mut ForTeam<()>, points: ForTeam<u32>, centroid: u32, costs: ForTeam<f32>) {
        unroll!(at in 4 => {
            let counts = centroid != NONE && points[at] != NONE && self.meets(points[at], centroid);
            let rank = if counts { rank_of(costs[at]) } else { u32::MAX };
            let is_least = warp::team_min::<TEAM>(rank) == rank;
            let contender = if counts && is_least { centroid } else { NONE };
            if warp::team_min::<TEAM>(contender) == contender && contender != NONE {
                self.best.atomic_min(points[at], u64::from(rank) << 32 | u64::from(centroid));
            }
        });
    }
}

kernel!(
    second_points<A>(SecondPass<CrowdSweep, Nearest>), threads: crate::score::max_threads::<A>(), blocks: 1,
    run: |args: Self| args.sweep::<A>(TileFormat::F16)
);

kernel!(
    second8_points<A>(OnInt8<SecondPass<CrowdSweep, Nearest>>), threads: crate::score::max_threads::<A>(), blocks: 1,
    run: |OnInt8(mut args): Self| {
        // Centroids are always packed, and no point is shrunk. Saying so in constants frees registers.
        args.lower_biases = Global::ABSENT;
        args.product.byte_rows = ByteRows::ABSENT;
        args.sweep::<A>(TileFormat::Int8)
    }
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
