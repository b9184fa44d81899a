//! Lloyd's rounds. They are queued ahead, and the device stops them; the host steps in only to mend clusters.

use nearwarp_kernels::NONE;
use nearwarp_kernels::kmeans::{Outcome, Update};
use nearwarp_simt::warp;

use super::centroids::Centroids;
use super::costs::Labelling;
use super::mend::Mender;
use super::points::Points;
use super::sums::Sums;
use crate::Result;
use crate::device::Work;
use crate::plan::covering_grid;

const MOST_AHEAD: usize = 16;
/// Progress is reported after about this many multiplications, a twentieth of a second on an H100.
const WORK_AHEAD: usize = 1 << 44;
/// A round of this many multiplications costs more than all the idle rounds that can be queued behind the last.
const LONG_ROUND: usize = 1 << 36;

/// One run of rounds.
pub struct Run<'a> {
    pub points: &'a Points<'a>,
    pub centroids: &'a Centroids,
    pub labelling: &'a Labelling,
    pub rounds: usize,
    pub tol: f64,
    /// Hears how many rounds are done.
    pub report: &'a dyn Fn(usize) -> Result<()>,
}

impl Run<'_> {
    /// Moves the centroids, and returns the number of rounds. The labels are those from before the last move.
    pub fn iterate(&self, mut mender: Mender) -> Result<usize> {
        let Self { points, centroids, rounds, .. } = *self;
        let device = points.device();
        let sums = device.blocking(|work| {
            work.fill(&self.labelling.labels, NONE)?;
            Sums::new(points, centroids, work)
        })?;
        let outcomes = device.allocate::<[u64; Outcome::WORDS]>(MOST_AHEAD)?;
        let round_work = (points.len() * centroids.len()).saturating_mul(points.frame.dim);
        let most_ahead = if points.plan.resident { (WORK_AHEAD / round_work).clamp(1, MOST_AHEAD) } else { 1 };
        let (mut done, mut ahead) = (0, if round_work >= LONG_ROUND { MOST_AHEAD } else { 2 });
        while done < rounds {
            let queued = ahead.min(most_ahead).min(rounds - done);
            let found: Vec<[u64; Outcome::WORDS]> = device.blocking(|work| {
                work.fill(&outcomes, 0)?;
                let mut previous = Outcome::NONE;
                for round in 0..queued {
                    let outcome = Outcome(work.view(&outcomes).row(round, Outcome::WORDS));
                    self.queue_round(&sums, mender.bounds(rounds - (done + round + 1)), previous, outcome, work)?;
                    previous = outcome;
                }
                work.read(&outcomes)
            })?;
            let last = found[..queued].iter().position(|outcome| Outcome::ends_run(*outcome)).unwrap_or(queued - 1);
            let [movement, out_of_bounds] = found[last];
            done += last + 1;
            (self.report)(done)?;
            let mended = out_of_bounds > 0 && mender.mend(self, &sums.read_weights(device)?, rounds - done)?;
            if !mended && movement <= Outcome::TOLERANCE {
                break;
            }
            ahead = if mended { 1 } else { (2 * ahead).min(MOST_AHEAD) };
        }
        Ok(done)
    }

    fn queue_round(
        &self,
        sums: &Sums,
        bounds: [f64; 2],
        previous: Outcome,
        outcome: Outcome,
        work: &mut Work,
    ) -> Result<()> {
        let Self { points, centroids, labelling, .. } = *self;
        points.visit(work, |piece, work| {
            centroids.assign((points, piece), &labelling.labels, Some(sums), previous, work)
        })?;
        let update = Update {
            previous,
            outcome,
            centroids: centroids.view(points.frame.metric.measure(), work),
            quads: centroids.quads() as u32,
            sums: sums.view(work),
            tolerance: self.tol * points.frame.typical_square / points.frame.dim as f64,
            bounds,
        };
        // SAFETY: the sums were sized for these centroids, and the grid has a warp for each.
        unsafe { work.launch(update, covering_grid(centroids.len() * warp::LANES as usize, 128)) }?;
        centroids.repack(work)
    }
}
