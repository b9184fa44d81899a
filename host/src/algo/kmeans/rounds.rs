//! Lloyd's rounds. They are queued ahead, and the device stops them. The host steps in only to rebalance clusters.

use std::cell::Cell;

use super::points::Points;
use super::rebalance::Rebalancer;
use crate::base::{NO_SLOT, Reporter, Result};
use crate::device::{Buffer, Work};
use crate::ops::{Labelling, Round};
use crate::store::{Centroids, RoundReport, RunningSums};

/// The most rounds that are queued at a time.
const MAX_AHEAD: usize = 16;
/// A round of this many multiplications costs more than all the skipped rounds that can be queued behind the last.
const LONG_ROUND: usize = 1 << 36;

/// The progress of a call, in rounds. A long round repeats the last report, so that it can be cancelled too.
pub struct RoundCount<'a> {
    reporter: &'a Reporter,
    done: Cell<usize>,
    total: usize,
}

impl<'a> RoundCount<'a> {
    pub fn new(reporter: &'a Reporter, total: usize) -> Self {
        Self { reporter, done: Cell::new(0), total }
    }

    pub fn report(&self, done: usize) -> Result<()> {
        self.done.set(done);
        self.repeat()
    }

    pub fn repeat(&self) -> Result<()> {
        self.reporter.report(self.done.get(), self.total)
    }
}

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
    pub fn iterate(&self, mut rebalancer: Rebalancer) -> Result<usize> {
        let Self { points, centroids, rounds, .. } = *self;
        let device = points.device();
        let sums = device.blocking(|work| {
            work.fill(&self.labelling.labels, NO_SLOT)?;
            points.empty_sums(centroids, work)
        })?;
        let reports = device.allocate::<[u64; 2]>(MAX_AHEAD)?;
        let round_work = (points.len() * centroids.len()).saturating_mul(points.normalization.dim);
        let max_ahead = if points.layout.is_resident {
            (device.hardware().work_per_piece / round_work).clamp(1, MAX_AHEAD)
        } else {
            1
        };
        let mut ahead = if round_work >= LONG_ROUND { MAX_AHEAD } else { 2 };
        let mut done = 0;
        while done < rounds {
            let queued = ahead.min(max_ahead).min(rounds - done);
            let found = device.blocking(|work| {
                work.fill(&reports, 0)?;
                for round in 0..queued {
                    self.queue_round(&sums, &reports, round, rebalancer.bounds(rounds - (done + round + 1)), work)?;
                }
                work.read(&reports.slice(0..queued))
            })?;
            let ends_run =
                |words: &[u64; 2]| RoundReport(*words).has_converged() || RoundReport(*words).needs_rebalancing();
            let last = found.iter().position(ends_run).unwrap_or(queued - 1);
            let report = RoundReport(found[last]);
            done += last + 1;
            (self.report)(done)?;
            let was_rebalanced =
                report.needs_rebalancing() && rebalancer.rebalance(self, &sums.read_weights(device)?, rounds - done)?;
            if !was_rebalanced && report.has_converged() {
                break;
            }
            ahead = if was_rebalanced { 1 } else { (2 * ahead).min(MAX_AHEAD) };
        }
        Ok(done)
    }

    /// Queues the round that writes `reports[number]`.
    fn queue_round(
        &self,
        sums: &RunningSums,
        reports: &Buffer<[u64; 2]>,
        number: usize,
        weight_bounds: [f64; 2],
        work: &mut Work,
    ) -> Result<()> {
        let Self { points, centroids, labelling, .. } = *self;
        let ops = points.ops();
        let previous = number.checked_sub(1).map(|before| reports.slice(before..number));
        let round = Round {
            previous: previous.as_ref(),
            report: &reports.slice(number..number + 1),
            tolerance: self.tol * points.normalization.typical_square / points.normalization.dim as f64,
            weight_bounds,
        };
        points.visit(work, |piece, work| {
            ops.assign(piece, centroids, &labelling.labels, Some(sums), round.previous, work)
        })?;
        ops.update_centroids(centroids, sums, round, work)
    }
}
