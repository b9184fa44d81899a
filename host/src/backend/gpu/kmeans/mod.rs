//! The steps of k-means.

mod assign;
mod centroids;

use std::ops::Range;

use nearwarp_kernels::kmeans::{Costs, Distances, Priorities, Split, Total, Update};
use nearwarp_kernels::metric::TEAM;
use nearwarp_simt::Global;

pub use self::assign::queue_assign;
use self::assign::{outcome_view, pack_piece, points_view, sums_view};
use self::centroids::{centroids_view, queue_repack, queue_set_centroids};
use crate::backend::gpu::plan::{covering_grid, plan_points, warp_grid};
use crate::backend::gpu::{Gpu, pack_tiles, run_checked};
use crate::base::{Metric, Result, value_out_of_range};
use crate::data::{DeviceMatrix, MatrixView};
use crate::device::{Buffer, Device, Work};
use crate::ops::{ClusterOps, Labelling, NearestSeeds, Round};
use crate::store::{Centroids, Normalization, PointLayout, PointPiece, RunningSums, TileOrder, packed_row_bytes};

impl ClusterOps for Gpu {
    fn lay_out_points(&self, device: &Device, rows: MatrixView) -> Result<PointLayout> {
        let copied_bytes = if rows.is_on_host() { rows.row_bytes() } else { 0 };
        let available = device.available_for(rows.rows() * (copied_bytes + packed_row_bytes(rows.dim())))?;
        Ok(plan_points(rows.rows(), rows.dim(), copied_bytes, available, device.hardware()))
    }

    fn pack_points(
        &self,
        normalization: &Normalization,
        layout: PointLayout,
        first: usize,
        rows: DeviceMatrix,
        weights: Option<&Buffer<f32>>,
    ) -> Result<PointPiece> {
        pack_piece(normalization, layout, first, rows, weights)
    }

    fn set_centroids(&self, centroids: &Centroids, rows: &DeviceMatrix, to_unit_length: bool) -> Result<()> {
        let refuse = |row, column| value_out_of_range("centroids", row, column, rows.dim());
        run_checked(rows, refuse, |first_bad, work| {
            // Packing checks the rows as they were given, since scaling would spread a NaN along its row.
            pack_tiles(rows, &centroids.normalization, &centroids.tiles, TileOrder::Kept, Some(first_bad), work)?;
            // SAFETY: packing has asserted that the rows have the centroids' shape.
            unsafe { queue_set_centroids(centroids, rows, None, to_unit_length, work) }
        })
    }

    fn replace_centroids(&self, centroids: &Centroids, targets: &[u32], rows: &DeviceMatrix) -> Result<()> {
        assert!(rows.rows() == targets.len() && rows.dim() == centroids.matrix.dim());
        assert!(targets.iter().all(|target| (*target as usize) < centroids.len()));
        centroids.device().blocking(|work| {
            let targets = work.upload_new(targets)?;
            // SAFETY: the rows and their targets were checked above.
            unsafe { queue_set_centroids(centroids, rows, Some(&targets), centroids.metric() != Metric::L2, work) }
        })
    }

    fn split_clusters(&self, centroids: &Centroids, pairs: &[[u32; 2]], reach: f32) -> Result<()> {
        assert!(pairs.as_flattened().iter().all(|cluster| (*cluster as usize) < centroids.len()));
        centroids.device().blocking(|work| {
            let device_pairs = work.upload_new(pairs)?;
            let split = Split {
                centroids: centroids_view(centroids, centroids.metric(), work),
                quads: centroids.quads() as u32,
                pairs: work.view(&device_pairs),
                reach,
            };
            // SAFETY: the clusters were checked above, and the grid has a warp for each pair.
            unsafe { work.launch(split, covering_grid(32 * pairs.len(), 32)) }?;
            queue_repack(centroids, work)
        })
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
        queue_assign(piece, centroids, labels, sums, outcome_view(previous, work), Global::ABSENT, work).map(drop)
    }

    fn repack_centroids(&self, centroids: &Centroids) -> Result<()> {
        centroids.device().blocking(|work| queue_repack(centroids, work))
    }

    fn update_centroids(&self, centroids: &Centroids, sums: &RunningSums, round: Round, work: &mut Work) -> Result<()> {
        assert!(sums.clusters == centroids.len() && sums.quads == centroids.quads());
        let update = Update {
            previous: outcome_view(round.previous, work),
            outcome: outcome_view(Some(round.report), work),
            centroids: centroids_view(centroids, centroids.metric(), work),
            quads: centroids.quads() as u32,
            sums: sums_view(sums, work),
            tolerance: round.tolerance,
            bounds: round.weight_bounds,
        };
        // SAFETY: the sums have the centroids' shape, and the grid has a warp for each centroid.
        unsafe { work.launch(update, warp_grid(centroids.len())) }?;
        queue_repack(centroids, work)
    }

    fn measure_costs(
        &self,
        piece: &PointPiece,
        centroids: &Centroids,
        metric: Metric,
        labelling: &Labelling,
        nearest: Option<NearestSeeds>,
        work: &mut Work,
    ) -> Result<()> {
        let costs = Costs {
            points: points_view(piece, work),
            centroids: centroids_view(centroids, metric, work),
            labels: work.view(&piece.part_of(&labelling.labels)),
            costs: work.view(&piece.part_of(&labelling.costs)),
            owners: work.view_if(nearest.map(|nearest| piece.part_of(nearest.owners)).as_ref()),
            first_owner: nearest.map_or(0, |nearest| nearest.first_seed as u32),
        };
        // SAFETY: the labels were assigned by these centroids, and the grid has a team for each point.
        unsafe { work.launch(costs, covering_grid(piece.range.len() * TEAM as usize, 256)) }
    }

    fn total_cost(&self, costs: &Buffer<f32>, weights: Option<&Buffer<f32>>, work: &mut Work) -> Result<f64> {
        assert!(weights.is_none_or(|weights| weights.len() == costs.len()));
        let parts = work.device.allocate::<f64>(costs.len().div_ceil(Total::PART as usize))?;
        let total = Total {
            costs: work.view(costs),
            weights: work.view_if(weights),
            count: costs.len() as u32,
            parts: work.view(&parts),
        };
        // SAFETY: each part has a warp, and a word for its sum.
        unsafe { work.launch(total, covering_grid(32 * parts.len(), 32)) }?;
        Ok(work.read(&parts)?.iter().fold(0.0, |sum, part| sum + part))
    }

    fn draw_priorities(
        &self,
        costs: Option<&Buffer<f32>>,
        weights: Option<&Buffer<f32>>,
        seed: u64,
        priorities: &Buffer<f32>,
        work: &mut Work,
    ) -> Result<()> {
        assert!(costs.into_iter().chain(weights).all(|factors| factors.len() == priorities.len()));
        let drawing = Priorities {
            costs: work.view_if(costs),
            weights: work.view_if(weights),
            count: priorities.len() as u32,
            seed,
            roots: work.view(priorities),
        };
        // SAFETY: each buffer has a word for each point, and the kernel takes any grid.
        unsafe { work.launch(drawing, work.device.hardware().strided_grid(priorities.len())) }
    }

    fn distances(
        &self,
        piece: &PointPiece,
        points: Range<usize>,
        centroids: &Centroids,
        metric: Metric,
        output: &Buffer<f32>,
        work: &mut Work,
    ) -> Result<()> {
        let pairs = points.len() * centroids.len();
        assert!(points.end <= piece.range.len() && pairs <= output.len());
        let distances = Distances {
            points: points_view(piece, work).part(points.start as u32, points.len() as u32),
            centroids: centroids_view(centroids, metric, work),
            distances: work.view(output),
        };
        // SAFETY: the points are within the piece, and each pair has a team and a word.
        unsafe { work.launch(distances, covering_grid(pairs * TEAM as usize, 256)) }
    }
}
