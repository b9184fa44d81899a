//! What points cost at their centroids: in total, pair by pair, and as the odds of being drawn.

use super::points::Points;
use crate::algo::{SelectParams, select_k};
use crate::base::{ElementType, Error, Metric, Result};
use crate::data::{DeviceMatrix, Layout};
use crate::device::{Buffer, Work};
use crate::ops::Labelling;
use crate::store::{Centroids, PointPiece};

/// Labels every point, and returns the weighted sum of their costs.
pub fn label_and_total(points: &Points, centroids: &Centroids, labelling: &Labelling) -> Result<f64> {
    let ops = points.ops();
    let total = points.device().blocking(|work| {
        points.visit(work, |piece, work| {
            ops.assign(piece, centroids, &labelling.labels, None, None, work)?;
            ops.measure_costs(piece, centroids, centroids.metric(), labelling, None, work)
        })?;
        ops.total_cost(&labelling.costs, points.device_weights(), work)
    })?;
    Ok(total * points.weight_unit())
}

/// Points drawn without replacement, with odds in proportion to their *mass*, which is weight times cost. A point with
/// a mass of 0 is never drawn.
pub struct Draw {
    pub rows: Vec<u32>,
    /// In an estimate of the total, a drawn point stands for this much mass, or for its own if that is more.
    pub min_mass: f64,
}

impl Draw {
    /// Draws up to `count` points. Without `costs`, every cost is 1.
    pub fn new(points: &Points, costs: Option<&Buffer<f32>>, count: usize, seed: u64) -> Result<Self> {
        let device = points.device();
        let priorities = device.allocate(points.len())?;
        device
            .blocking(|work| points.ops().draw_priorities(costs, points.device_weights(), seed, &priorities, work))?;
        let priorities = DeviceMatrix::assemble(device, priorities, Layout::dense(1, points.len(), ElementType::F32));
        // The best priority that is not drawn gives the mass that the drawn points stand for.
        let best = select_k(device, &priorities, None, count.min(points.len()) + 1, &SelectParams::largest())?;
        let drawn = best.row(0).take(count).filter(|(_, priority)| *priority > 0.0);
        Ok(Self {
            rows: drawn.map(|(row, _)| row as u32).collect(),
            min_mass: f64::from(best.distances()[best.k() - 1].max(0.0)).powi(2),
        })
    }
}

/// The distance from each point to each centroid, point after point.
pub fn all_distances(points: &Points, centroids: &Centroids, metric: Metric) -> Result<Vec<f32>> {
    let device = points.device();
    let width = centroids.len();
    let refuse = |()| Error::invalid("rows", format!("{} x {width} distances do not fit in host memory", points.len()));
    let mut all: Vec<f32> = bytemuck::try_zeroed_vec(points.len() * width).map_err(refuse)?;
    let batch = (device.hardware().scratch_limit(None) / 4 / width).clamp(1, points.len().max(1));
    let buffer = device.allocate(batch * width)?;
    let measure_piece = |piece: &PointPiece, work: &mut Work| {
        let own = &mut all[piece.range.start * width..piece.range.end * width];
        for (number, part) in own.chunks_mut(batch * width).enumerate() {
            let first = number * batch;
            points.ops().distances(piece, first..first + part.len() / width, centroids, metric, &buffer, work)?;
            work.download(&buffer, part)?;
        }
        Ok(())
    };
    device.blocking(|work| points.visit(work, measure_piece))?;
    Ok(all)
}
