//! Writing and moving centroids. Only the fit that owns them does so, and it then packs them again.

use nearwarp_kernels::kmeans::{RoundOutcome, Sums};

use crate::backend::cpu::metric::{inverse_norm, warp_sum, warp_sum_of_squares};
use crate::backend::cpu::rows::PackTarget;
use crate::backend::cpu::vectors::Vectors;
use crate::base::Metric;
use crate::data::DeviceMatrix;
use crate::device::Processor;
use crate::ops::Round;
use crate::store::{Centroids, RoundReport, RunningSums, TileOrder, TileRun};

impl Processor {
    /// One centroid's values, with their padding.
    ///
    /// # Safety
    /// Nothing else uses this centroid meanwhile.
    #[allow(clippy::mut_from_ref, reason = "the caller vouches that it is the only user")]
    unsafe fn centroid<'a>(&self, centroids: &'a Centroids, number: usize) -> &'a mut [f32] {
        // SAFETY: passed on to the caller.
        unsafe { self.memory(&centroids.values).row_mut(number, centroids.quads()) }.as_flattened_mut()
    }

    pub(super) fn repack(&self, centroids: &Centroids) {
        let run = TileRun::new(0..centroids.len(), TileOrder::Kept);
        // SAFETY: no search runs while the centroids move.
        unsafe { self.pack_into(&centroids.matrix, run, &centroids.normalization, PackTarget::of(&centroids.tiles)) }
    }

    /// Copies rows over the centroids with the distinct numbers `targets`, or over the first ones.
    pub(super) fn copy_to_centroids(
        &self,
        centroids: &Centroids,
        rows: &DeviceMatrix,
        targets: Option<&[u32]>,
        to_unit_length: bool,
    ) {
        let vectors = Vectors::new(self, rows);
        self.for_each(rows.rows(), rows.dim(), |row| {
            let values = vectors.get(row);
            let scale = if to_unit_length { inverse_norm(&values) } else { 1.0 };
            // SAFETY: each row has a centroid of its own.
            let centroid = unsafe { self.centroid(centroids, targets.map_or(row, |targets| targets[row] as usize)) };
            centroid.iter_mut().zip(values.iter()).for_each(|(own, value)| *own = value * scale);
        });
    }

    /// Puts each centroid at its cluster's mean, or at the unit vector in that direction. One with no points stays.
    pub(super) fn move_to_means(&self, centroids: &Centroids, sums: &RunningSums, round: Round) -> RoundReport {
        let width = 4 * sums.quads;
        let reports = self.collect(centroids.len(), 4 * width, |cluster| {
            let [wholes, fractions] =
                [&sums.wholes, &sums.fractions].map(|words| self.memory(words).row(cluster, width));
            let sum = |at: usize| {
                let place = Sums::place(sums.quads as u32, at as u32 / 4, at as u32 % 4) as usize;
                Sums::to_units(wholes[place], fractions[place], sums.point_units)
            };
            let weights = self.memory(&sums.weights).row(cluster, 2);
            let weight = Sums::to_units(weights[0], weights[1], sums.point_units) / sums.point_units;
            let divisor = match centroids.metric() {
                Metric::L2 => weight * sums.value_units,
                _ => warp_sum_of_squares(width, sum).sqrt(),
            };
            let mut movement = 0.0;
            if divisor > 0.0 {
                // SAFETY: each task has clusters of its own.
                let centroid = unsafe { self.centroid(centroids, cluster) };
                let mean = Vec::from_iter((0..width).map(|at| (sum(at) / divisor) as f32));
                movement = warp_sum_of_squares(width, |at| f64::from(mean[at]) - f64::from(centroid[at]));
                centroid.copy_from_slice(&mean);
            }
            let share = if movement > 0.0 { (movement / round.tolerance).min(2.0) } else { 0.0 };
            let is_out_of_bounds = weight < round.weight_bounds[0] || weight > round.weight_bounds[1];
            [(share * RoundOutcome::TOLERANCE as f64) as u64, is_out_of_bounds.into()]
        });
        RoundReport([0, 1].map(|word| reports.iter().map(|report| report[word]).sum()))
    }

    /// As [`crate::ops::ClusterOps::split_clusters`]. The cut is across the line between the two centroids, which is a
    /// direction in which the data varies.
    pub(super) fn split(&self, centroids: &Centroids, pairs: &[[u32; 2]], reach: f32) {
        /// Neither centroid moves more than this share of the way to the other.
        const MAX_STEP: f32 = 1.0 / 256.0;
        for pair in pairs {
            // SAFETY: no cluster appears twice.
            let [spare, large] = pair.map(|cluster| unsafe { self.centroid(centroids, cluster as usize) });
            // On the sphere, only a direction at right angles to the centroid divides its points.
            let along = if centroids.metric() == Metric::L2 { 1.0 } else { warp_product(spare, large) };
            let direction = Vec::from_iter(spare.iter().zip(&*large).map(|(spare, large)| spare - along * large));
            let step = (reach / warp_product(&direction, &direction).sqrt()).min(MAX_STEP);
            for ((spare, large), direction) in spare.iter_mut().zip(large).zip(direction) {
                *spare = step.mul_add(direction, *large);
                *large = (-step).mul_add(direction, *large);
            }
        }
    }
}

/// The product of two vectors of whole quads, as a warp adds it up.
fn warp_product(first: &[f32], second: &[f32]) -> f32 {
    warp_sum(first.len() / 4, |quad, sum: f32| {
        let [a, b] = [first, second].map(|values| &values[4 * quad..]);
        sum + (1..4).fold(a[0] * b[0], |product, at| a[at].mul_add(b[at], product))
    })
}
