//! Fitting int8 to some rows, and the trials that tell whether it suits them.

use nearwarp_kernels::kmeans::RoundOutcome;
use nearwarp_simt::Global;

use super::Gpu;
use super::exact::{plan_exact, prepare_exact};
use super::fit::estimate_int8;
use super::kmeans::queue_assign;
use super::sweep::queue_first_pass;
use crate::base::{Metric, Result};
use crate::data::{DeviceMatrix, DeviceNeighbors};
use crate::ops::{ContenderCounts, ExactRows, Int8Use, NarrowingOps, Request, SearchSettings};
use crate::store::{Centroids, Normalization, PointPiece};

impl NarrowingOps for Gpu {
    fn fit_int8(&self, sample: &DeviceMatrix, metric: Metric, usage: Int8Use) -> Result<Normalization> {
        estimate_int8(sample, metric, usage)
    }

    fn count_candidates(&self, rows: ExactRows, queries: &DeviceMatrix, k: usize) -> Result<Vec<u32>> {
        let device = queries.device();
        let plan = plan_exact(rows, &Request::new(&SearchSettings::default(), queries.rows(), k));
        let (Some(first_pass), Some(tiles)) = (&plan.first_pass, rows.tiles) else { return Ok(Vec::new()) };
        let unused_output = DeviceNeighbors::new(device, queries.rows(), k)?;
        device.blocking(|work| {
            // SAFETY: the plan was just made for these rows and queries.
            let batch = unsafe { prepare_exact(rows, &plan, None, queries, &unused_output, work) }?;
            let (rerank, _) = queue_first_pass(rows.matrix, tiles, &batch, &plan, first_pass, Global::ABSENT, work)?;
            // SAFETY: the plan made this grid for this kernel.
            unsafe { work.launch(rerank.tighten, first_pass.candidates.tighten) }?;
            let counts = plan.ranking.counts.part_of(&work.last_scratch());
            work.read(&counts.slice(0..plan.ranking.batch))
        })
    }

    fn count_contenders(&self, piece: &PointPiece, centroids: &Centroids) -> Result<ContenderCounts> {
        let device = centroids.device();
        let labels = device.allocate(piece.range.end)?;
        device.blocking(|work| {
            let evaluated = work.upload_new(&[0u32])?;
            let counters =
                queue_assign(piece, centroids, &labels, None, RoundOutcome::NONE, work.view(&evaluated), work)?;
            let crowded = counters.map(|counters| work.read(&counters.part_of(&work.last_scratch()).slice(0..1)));
            Ok(ContenderCounts {
                evaluated: work.read(&evaluated)?[0] as usize,
                crowded_points: crowded.transpose()?.map_or(0, |count| count[0] as usize),
            })
        })
    }
}
