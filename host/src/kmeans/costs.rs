//! What points cost at their centroids: in total, pair by pair, and as the odds of being drawn.

use nearwarp_kernels::kmeans::{Costs, Distances, Outcome, Priorities, Total};
use nearwarp_kernels::metric::{Measure, TEAM};

use super::centroids::Centroids;
use super::points::{Piece, Points};
use crate::device::{Buffer, Work};
use crate::matrix::Layout;
use crate::plan::covering_grid;
use crate::{DeviceMatrix, ElementType, Error, Result, SelectParams, select_k};

/// A label and a cost for each point.
pub struct Labelling {
    pub labels: Buffer,
    pub costs: Buffer,
}

impl Labelling {
    pub fn allocate(points: &Points) -> Result<Self> {
        let device = points.device();
        Ok(Self { labels: device.allocate::<u32>(points.len())?, costs: device.allocate::<f32>(points.len())? })
    }

    /// Queues the costs of a piece at its labels. With `owners`, only a lower cost replaces the one that is there, and
    /// the label plus an offset is noted for it.
    pub fn measure(
        &self,
        piece: &Piece,
        (centroids, measure): (&Centroids, Measure),
        owners: Option<(&Buffer, usize)>,
        work: &mut Work,
    ) -> Result<()> {
        let costs = Costs {
            points: piece.view(work),
            centroids: centroids.view(measure, work),
            labels: work.view(&piece.share(&self.labels)),
            costs: work.view(&piece.share(&self.costs)),
            owners: work.view_if(owners.map(|(owners, _)| piece.share(owners)).as_ref()),
            first_owner: owners.map_or(0, |(_, offset)| offset as u32),
        };
        // SAFETY: the labels are those of these centroids, and the grid has a team for each point.
        unsafe { work.launch(costs, covering_grid(piece.range.len() * TEAM as usize, 256)) }
    }

    /// Labels every point, and returns the weighted sum of their costs.
    pub fn relabel(&self, points: &Points, centroids: &Centroids) -> Result<f64> {
        let count = points.len().div_ceil(Total::PART as usize);
        let parts = points.device().allocate::<f64>(count)?;
        let parts: Vec<f64> = points.device().blocking(|work| {
            points.visit(work, |piece, work| {
                centroids.assign((points, piece), &self.labels, None, Outcome::NONE, work)?;
                self.measure(piece, (centroids, points.frame.metric.measure()), None, work)
            })?;
            let total = Total {
                costs: work.view(&self.costs),
                weights: work.view_if(points.weights.as_ref().map(|weights| &weights.buffer)),
                count: points.len() as u32,
                parts: work.view(&parts),
            };
            // SAFETY: each point has a cost, and each part a warp and a word.
            unsafe { work.launch(total, covering_grid(32 * count, 32)) }?;
            work.read(&parts)
        })?;
        Ok(parts.iter().fold(0.0, |sum, part| sum + part) * points.weight_unit())
    }
}

/// Points drawn without replacement, with odds of their mass: weight times cost. None has a mass of 0.
pub struct Draw {
    pub rows: Vec<u32>,
    /// A drawn point stands for this much mass, or for its own if that is more.
    pub least_mass: f64,
}

impl Draw {
    /// Without `costs`, each is 1.
    pub fn new(points: &Points, costs: Option<&Buffer>, count: usize, seed: u64) -> Result<Self> {
        let (device, len) = (points.device(), points.len());
        let roots = device.allocate::<f32>(len)?;
        device.blocking(|work| {
            let (costs, roots) = (work.view_if(costs), work.view(&roots));
            let weights = work.view_if(points.weights.as_ref().map(|weights| &weights.buffer));
            // SAFETY: each buffer has a word for each point, and the kernel takes any grid.
            unsafe {
                work.launch(
                    Priorities { costs, weights, count: len as u32, seed, roots },
                    device.hardware().strided_grid(len),
                )
            }
        })?;
        let roots = DeviceMatrix::assemble(device, roots, Layout::dense(1, len, ElementType::F32));
        let best = select_k(device, &roots, None, count.min(len) + 1, &SelectParams::largest())?;
        Ok(Self {
            rows: best.row(0).take(count).filter(|(_, root)| *root > 0.0).map(|(row, _)| row as u32).collect(),
            least_mass: f64::from(best.distances()[best.k() - 1].max(0.0)).powi(2),
        })
    }
}

/// The distance from each point to each centroid, point after point.
pub fn distances(points: &Points, centroids: &Centroids, measure: Measure) -> Result<Vec<f32>> {
    let (device, width) = (points.device(), centroids.len());
    let refuse = |()| Error::invalid("rows", format!("{} x {width} distances do not fit in host memory", points.len()));
    let mut all: Vec<f32> = bytemuck::try_zeroed_vec(points.len() * width).map_err(refuse)?;
    let batch = (device.hardware().scratch_limit(None) / 4 / width).clamp(1, points.len().max(1));
    let buffer = device.allocate::<f32>(batch * width)?;
    let measure_piece = |piece: &Piece, work: &mut Work| {
        let mut parts = all[piece.range.start * width..piece.range.end * width].chunks_mut(batch * width).enumerate();
        parts.try_for_each(|(number, part)| {
            let points = piece.view(work).part((number * batch) as u32, (part.len() / width) as u32);
            let distances =
                Distances { points, centroids: centroids.view(measure, work), distances: work.view(&buffer) };
            // SAFETY: the points are within the piece, and each pair has a team and a word.
            unsafe { work.launch(distances, covering_grid(part.len() * TEAM as usize, 256)) }?;
            work.download(&buffer, part)
        })
    };
    device.blocking(|work| points.visit(work, measure_piece))?;
    Ok(all)
}
