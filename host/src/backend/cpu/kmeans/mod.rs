//! The steps of k-means. Each adds in the order that a GPU does, so a fit from one seed gives the same bits on both.

mod assign;
mod centroids;
mod sums;

use std::ops::Range;

use nearwarp_kernels::kmeans::Total;
use nearwarp_kernels::random_word;

use self::assign::{PointCosts, TILE_POINTS};
use super::metric::warp_sum;
use crate::base::{Metric, Result};
use crate::data::{DeviceMatrix, MatrixView};
use crate::device::{Buffer, Device, Processor, Work};
use crate::ops::{ClusterOps, Labelling, NearestSeeds, Round, RowOps};
use crate::store::{Centroids, Normalization, PointLayout, PointPiece, RoundReport, RunningSums};

/// A piece has this many grains of points for each thread. A fit can be cancelled between two pieces.
const GRAINS_PER_THREAD: usize = 16;
/// What a point takes besides its values: its terms, its label, its cost, and its share of what seeding needs.
const POINT_OVERHEAD_BYTES: usize = 48;

impl Processor {
    /// Whether a round that has run has ended the run.
    fn has_ended(&self, report: Option<&Buffer<[u64; 2]>>) -> bool {
        let report = report.map(|report| RoundReport(self.memory(report).get(0)));
        report.is_some_and(|report| report.has_converged() || report.needs_rebalancing())
    }

    fn factor_at(&self, factors: Option<&Buffer<f32>>, at: usize) -> f32 {
        factors.map_or(1.0, |factors| self.memory(factors).get(at))
    }
}

impl ClusterOps for Processor {
    fn lay_out_points(&self, device: &Device, rows: MatrixView) -> Result<PointLayout> {
        let point_bytes = rows.dim() + POINT_OVERHEAD_BYTES + if rows.is_on_host() { rows.row_bytes() } else { 0 };
        let available = device.available_memory()?;
        // Two pieces are held at a time if the points are streamed.
        let grains = (available / 8 / point_bytes / PointLayout::GRAIN).clamp(1, GRAINS_PER_THREAD * self.threads);
        Ok(PointLayout {
            rows: rows.rows(),
            piece_rows: grains * PointLayout::GRAIN,
            tile_points: TILE_POINTS,
            is_resident: rows.rows() * point_bytes <= available / 2,
        })
    }

    fn pack_points(
        &self,
        normalization: &Normalization,
        layout: PointLayout,
        first: usize,
        rows: DeviceMatrix,
        weights: Option<&Buffer<f32>>,
    ) -> Result<PointPiece> {
        self.pack_piece(normalization, layout, first, rows, weights)
    }

    fn set_centroids(&self, centroids: &Centroids, rows: &DeviceMatrix, to_unit_length: bool) -> Result<()> {
        self.check_values("centroids", rows, None)?;
        self.copy_to_centroids(centroids, rows, None, to_unit_length);
        self.repack_centroids(centroids)
    }

    fn replace_centroids(&self, centroids: &Centroids, targets: &[u32], rows: &DeviceMatrix) -> Result<()> {
        self.copy_to_centroids(centroids, rows, Some(targets), centroids.metric() != Metric::L2);
        self.repack_centroids(centroids)
    }

    fn split_clusters(&self, centroids: &Centroids, pairs: &[[u32; 2]], reach: f32) -> Result<()> {
        self.split(centroids, pairs, reach);
        self.repack_centroids(centroids)
    }

    fn assign(
        &self,
        piece: &PointPiece,
        centroids: &Centroids,
        labels: &Buffer<u32>,
        sums: Option<&RunningSums>,
        previous: Option<&Buffer<[u64; 2]>>,
        work: &mut Work,
    ) -> Result<()> {
        if self.has_ended(previous) {
            return Ok(());
        }
        let labels = piece.part_of(labels);
        // Labels that go with sums are those of the last round, which most points keep.
        let last = if sums.is_some() { self.memory(&labels).all() } else { &[] };
        let nearest = self.nearest_centroids(piece, centroids, last);
        if let Some(sums) = sums {
            self.move_points(piece, centroids.metric(), [last, &nearest], sums);
        }
        work.upload(&labels, &nearest)
    }

    fn repack_centroids(&self, centroids: &Centroids) -> Result<()> {
        self.repack(centroids);
        Ok(())
    }

    fn update_centroids(&self, centroids: &Centroids, sums: &RunningSums, round: Round, work: &mut Work) -> Result<()> {
        if self.has_ended(round.previous) {
            return Ok(());
        }
        let RoundReport(report) = self.move_to_means(centroids, sums, round);
        self.repack(centroids);
        work.upload(round.report, &[report])
    }

    fn measure_costs(
        &self,
        piece: &PointPiece,
        centroids: &Centroids,
        metric: Metric,
        labelling: &Labelling,
        nearest: Option<NearestSeeds>,
        _: &mut Work,
    ) -> Result<()> {
        let point_costs = PointCosts::new(self, piece, centroids, metric);
        let costs = self.memory(&labelling.costs);
        self.for_each(piece.range.len(), 20 + piece.rows.dim() / 4, |point| {
            let at = piece.range.start + point;
            let label = self.memory(&labelling.labels).get(at);
            let cost = point_costs.of(point, label);
            if nearest.is_none() || cost < costs.get(at) {
                // SAFETY: each point has a cost and an owner of its own.
                unsafe {
                    costs.set(at, cost);
                    nearest.inspect(|seeds| self.memory(seeds.owners).set(at, seeds.first_seed as u32 + label));
                }
            }
        });
        Ok(())
    }

    fn total_cost(&self, costs: &Buffer<f32>, weights: Option<&Buffer<f32>>, _: &mut Work) -> Result<f64> {
        const PART: usize = Total::PART as usize;
        let term = |at: usize| f64::from(self.memory(costs).get(at)) * f64::from(self.factor_at(weights, at));
        let part_sum =
            |part: usize| warp_sum(PART.min(costs.len() - part * PART), |at, sum: f64| sum + term(part * PART + at));
        Ok(self.collect(costs.len().div_ceil(PART), 2 * PART, part_sum).iter().fold(0.0, |sum, part| sum + part))
    }

    fn draw_priorities(
        &self,
        costs: Option<&Buffer<f32>>,
        weights: Option<&Buffer<f32>>,
        seed: u64,
        priorities: &Buffer<f32>,
        _: &mut Work,
    ) -> Result<()> {
        self.for_each(priorities.len(), 5, |point| {
            let uniform = ((random_word(seed, point as u64) >> 16) + 1) as f32 / (1u64 << 48) as f32;
            let root = self.factor_at(costs, point).sqrt() * (self.factor_at(weights, point) / uniform).sqrt();
            // SAFETY: each point has a priority of its own.
            unsafe { self.memory(priorities).set(point, root) }
        });
        Ok(())
    }

    fn distances(
        &self,
        piece: &PointPiece,
        points: Range<usize>,
        centroids: &Centroids,
        metric: Metric,
        output: &Buffer<f32>,
        _: &mut Work,
    ) -> Result<()> {
        let point_costs = PointCosts::new(self, piece, centroids, metric);
        self.for_each(points.len(), centroids.len() * (5 + piece.rows.dim() / 8), |at| {
            let values = point_costs.point(points.start + at);
            // SAFETY: each point has a row of its own.
            for (centroid, distance) in (0..).zip(unsafe { self.memory(output).row_mut(at, centroids.len()) }) {
                let cost = point_costs.at(&values, centroid);
                *distance = if metric.largest_first() { 0.0 - cost } else { cost };
            }
        });
        Ok(())
    }
}
