//! The steps of k-means.

use std::ops::Range;

use crate::base::{Metric, Result};
use crate::data::{DeviceMatrix, MatrixView};
use crate::device::{Buffer, Device, Work};
use crate::store::{Centroids, Normalization, PointLayout, PointPiece, RunningSums};

/// A label and a cost for each point.
pub struct Labelling {
    pub labels: Buffer<u32>,
    pub costs: Buffer<f32>,
}

impl Labelling {
    pub fn allocate(device: &Device, points: usize) -> Result<Self> {
        Ok(Self { labels: device.allocate(points)?, costs: device.allocate(points)? })
    }
}

/// Where seeding keeps each point's nearest seed while it adds more seeds.
#[derive(Clone, Copy)]
pub struct NearestSeeds<'a> {
    pub owners: &'a Buffer<u32>,
    /// The number of the first of the seeds that are being added.
    pub first_seed: usize,
}

/// One of Lloyd's rounds. Rounds are queued ahead, and each does nothing if the one before it ended the run.
#[derive(Clone, Copy)]
pub struct Round<'a> {
    /// The report of the round before, unless this is the first that was queued.
    pub previous: Option<&'a Buffer<[u64; 2]>>,
    /// Receives this round's [`RoundReport`]. It must start as zeros.
    pub report: &'a Buffer<[u64; 2]>,
    /// The sum of the centroids' squared movements at which the run has converged.
    pub tolerance: f64,
    /// The least and the greatest weight that a cluster may have.
    pub weight_bounds: [f64; 2],
}

pub trait ClusterOps {
    /// How to cut these points into pieces, given the device's free memory.
    fn lay_out_points(&self, device: &Device, rows: MatrixView) -> Result<PointLayout>;

    /// Checks and packs the piece that starts at point `first`. `weights` has one for each of all the points.
    fn pack_points(
        &self,
        normalization: &Normalization,
        layout: PointLayout,
        first: usize,
        rows: DeviceMatrix,
        weights: Option<&Buffer<f32>>,
    ) -> Result<PointPiece>;

    /// Checks a row for each centroid, and makes those rows the centroids.
    fn set_centroids(&self, centroids: &Centroids, rows: &DeviceMatrix, to_unit_length: bool) -> Result<()>;

    /// Moves the centroids with the numbers `targets` to `rows`, at unit length unless the metric is L2.
    fn replace_centroids(&self, centroids: &Centroids, targets: &[u32], rows: &DeviceMatrix) -> Result<()>;

    /// For each pair, gives up the first cluster to halve the second. Both centroids end within `reach` of where the
    /// second one was. No cluster may appear twice.
    fn split_clusters(&self, centroids: &Centroids, pairs: &[[u32; 2]], reach: f32) -> Result<()>;

    /// Labels each point of a piece with its nearest centroid, exactly, unless the `previous` round ended the run. With
    /// `sums`, each point whose label changes moves from its old cluster's sum to its new one's.
    fn assign(
        &self,
        piece: &PointPiece,
        centroids: &Centroids,
        labels: &Buffer<u32>,
        sums: Option<&RunningSums>,
        previous: Option<&Buffer<[u64; 2]>>,
        work: &mut Work,
    ) -> Result<()>;

    /// Makes the centroids' tiles from their values as those are now.
    fn repack_centroids(&self, centroids: &Centroids) -> Result<()>;

    /// Moves each centroid to the mean of its cluster.
    fn update_centroids(&self, centroids: &Centroids, sums: &RunningSums, round: Round, work: &mut Work) -> Result<()>;

    /// Writes the cost of each point of a piece at the centroid that it is labelled with. With `nearest`, a cost is
    /// written only if it is lower than the one that is there, and the point's owner is then updated too.
    fn measure_costs(
        &self,
        piece: &PointPiece,
        centroids: &Centroids,
        metric: Metric,
        labelling: &Labelling,
        nearest: Option<NearestSeeds>,
        work: &mut Work,
    ) -> Result<()>;

    /// Waits, and returns the weighted sum of the costs. They are always added in the same order.
    fn total_cost(&self, costs: &Buffer<f32>, weights: Option<&Buffer<f32>>, work: &mut Work) -> Result<f64>;

    /// Fills in a random priority for each point, such that those with the highest are a sample in proportion to weight
    /// times cost. A priority is the square root of that product over a uniform number. Absent factors are 1.
    fn draw_priorities(
        &self,
        costs: Option<&Buffer<f32>>,
        weights: Option<&Buffer<f32>>,
        seed: u64,
        priorities: &Buffer<f32>,
        work: &mut Work,
    ) -> Result<()>;

    /// Writes the distance from each of a range of a piece's points to each centroid, point after point.
    fn distances(
        &self,
        piece: &PointPiece,
        points: Range<usize>,
        centroids: &Centroids,
        metric: Metric,
        output: &Buffer<f32>,
        work: &mut Work,
    ) -> Result<()>;
}
