//! Starting centroids: random rows, and k-means||.
//!
//! k-means|| draws a few times as many candidates as there are clusters, weights each by the rows nearest to it, and
//! clusters the candidates. Their own seeds come from greedy k-means++, taken many at a time.

use std::collections::BinaryHeap;

use nearwarp_kernels::kmeans::Outcome;

use super::centroids::Centroids;
use super::costs::{Draw, Labelling, distances};
use super::mend::Mender;
use super::points::Points;
use super::rounds::Run;
use crate::device::Buffer;
use crate::matrix::Layout;
use crate::random::Random;
use crate::{DeviceMatrix, ElementType, Result};

const PASSES: usize = 5;
const CANDIDATE_ROUNDS: usize = 10;
/// The host weighs each pair of a step's proposals, so this trades its time against the number of steps.
const MOST_PROPOSALS: usize = 512;
const PROPOSALS_PER_SEED: usize = 4;

/// The centroids at `rows`, which are repeated if they are too few.
fn centroids_at(points: &Points, rows: &[u32], count: usize) -> Result<Centroids> {
    let rows: Vec<u32> = rows.iter().copied().cycle().take(count).collect();
    Centroids::of_rows(points.frame, points.rows.gather(&rows)?.view(), None)
}

pub fn random_rows(points: &Points, clusters: usize, random: &mut Random) -> Result<Centroids> {
    let rows = match points.weights {
        Some(_) => Draw::new(points, None, clusters, random.word())?.rows,
        None => random.spread(clusters, points.len()),
    };
    centroids_at(points, &rows, clusters)
}

/// `poll` may cancel the work.
pub fn parallel(
    points: &Points,
    clusters: usize,
    oversampling: f64,
    random: &mut Random,
    poll: &dyn Fn() -> Result<()>,
) -> Result<Centroids> {
    // However small the factor, the passes give a candidate for each cluster.
    let per_pass = ((oversampling * clusters as f64) as usize).max(clusters.div_ceil(PASSES));
    if per_pass.saturating_mul(PASSES) >= points.len() {
        return greedy(points, clusters, random, poll);
    }
    let mut cover = Cover::new(points, random)?;
    for _ in 0..PASSES {
        poll()?;
        cover.extend(&cover.draw(per_pass, random)?.rows)?;
    }
    let mut masses = vec![0f64; cover.chosen.len()];
    for (row, owner) in points.device().read::<u32>(&cover.owners)?.into_iter().enumerate() {
        masses[owner as usize] += f64::from(points.weight(row));
    }
    let (rows, weights) = (points.rows.gather(&cover.chosen)?, Vec::from_iter(masses.iter().map(|mass| *mass as f32)));
    drop(cover);
    let candidates = &Points::new(points.frame, rows.view(), Some(&weights))?;
    let (centroids, labelling) = (greedy(candidates, clusters, random, poll)?, &Labelling::allocate(candidates)?);
    let run = Run {
        points: candidates,
        centroids: &centroids,
        labelling,
        rounds: CANDIDATE_ROUNDS,
        tol: 0.0,
        report: &|_| poll(),
    };
    run.iterate(Mender::idle())?;
    Ok(centroids)
}

/// A growing choice of rows, with each point's gap to the nearest of them.
struct Cover<'a> {
    points: &'a Points<'a>,
    chosen: Vec<u32>,
    labelling: Labelling,
    /// For each point, that nearest row's place in `chosen`.
    owners: Buffer,
}

impl<'a> Cover<'a> {
    fn new(points: &'a Points, random: &mut Random) -> Result<Self> {
        let (labelling, owners) = (Labelling::allocate(points)?, points.device().allocate::<u32>(points.len())?);
        points.device().blocking(|work| work.fill(&labelling.costs, f32::INFINITY.to_bits()))?;
        let mut cover = Self { points, chosen: Vec::new(), labelling, owners };
        cover.extend(&Draw::new(points, None, 1, random.word())?.rows)?;
        Ok(cover)
    }

    fn draw(&self, count: usize, random: &mut Random) -> Result<Draw> {
        Draw::new(self.points, Some(&self.labelling.costs), count, random.word())
    }

    fn extend(&mut self, rows: &[u32]) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        let (points, newcomers) = (self.points, &centroids_at(self.points, rows, rows.len())?);
        points.device().blocking(|work| {
            points.visit(work, |piece, work| {
                newcomers.assign((points, piece), &self.labelling.labels, None, Outcome::NONE, work)?;
                let owners = Some((&self.owners, self.chosen.len()));
                self.labelling.measure(piece, (newcomers, newcomers.gap_measure()), owners, work)
            })
        })?;
        self.chosen.extend(rows);
        Ok(())
    }

    fn gaps(&self, rows: &[u32]) -> Result<Vec<f32>> {
        let layout = Layout::dense(self.points.len(), 1, ElementType::F32);
        let gaps = DeviceMatrix::assemble(self.points.device(), self.labelling.costs.clone(), layout);
        Ok(gaps.view().gather(rows)?.view().to_host()?.to_f32_vec())
    }
}

fn greedy(points: &Points, clusters: usize, random: &mut Random, poll: &dyn Fn() -> Result<()>) -> Result<Centroids> {
    let mut cover = Cover::new(points, random)?;
    while cover.chosen.len() < clusters {
        poll()?;
        let wanted = (clusters - cover.chosen.len()).min(MOST_PROPOSALS / PROPOSALS_PER_SEED);
        let Draw { rows, least_mass } =
            cover.draw(PROPOSALS_PER_SEED * (wanted + 4).min(MOST_PROPOSALS / PROPOSALS_PER_SEED), random)?;
        if rows.is_empty() {
            break;
        }
        let (proposals, gaps) = (points.rows.gather(&rows)?, cover.gaps(&rows)?);
        let centroids = Centroids::of_rows(points.frame, proposals.view(), None)?;
        let between =
            distances(&Points::new(points.frame, proposals.view(), None)?, &centroids, centroids.gap_measure())?;
        let stands_for =
            |(row, gap): (&u32, &f32)| f64::from(points.weight(*row as usize)).max(least_mass / f64::from(*gap));
        let weights: Vec<f64> = rows.iter().zip(&gaps).map(stands_for).collect();
        // Below this gain, a row that was not proposed may well be better.
        let accepted = most_useful(&between, gaps, &weights, wanted, least_mass / 2.0);
        cover.extend(&Vec::from_iter(accepted.into_iter().map(|proposal| rows[proposal])))?;
    }
    centroids_at(points, &cover.chosen, clusters)
}

/// From 1 to `wanted` proposals: each in turn is the one that most lowers the weighted sum of the proposals' gaps.
fn most_useful(between: &[f32], mut gaps: Vec<f32>, weights: &[f64], wanted: usize, least_gain: f64) -> Vec<usize> {
    let from = |proposal: usize| &between[proposal * weights.len()..][..weights.len()];
    let gain = |proposal, gaps: &[f32]| {
        let closer = from(proposal).iter().zip(gaps).zip(weights).filter(|((distance, gap), _)| distance < gap);
        closer.fold(0.0, |sum, ((distance, gap), weight)| sum + f64::from(gap - distance) * weight)
    };
    // Gains only fall, so one that is still the greatest when it is brought up to date is the greatest. They are not
    // negative, so their bits sort as they do.
    let mut queue: BinaryHeap<_> =
        (0..gaps.len()).map(|proposal| (gain(proposal, &gaps).to_bits(), proposal)).collect();
    let mut accepted = Vec::new();
    while let Some((stale, proposal)) = queue.pop().filter(|_| accepted.len() < wanted) {
        let fresh = gain(proposal, &gaps);
        if fresh.to_bits() < stale {
            queue.push((fresh.to_bits(), proposal));
        } else if fresh > least_gain || accepted.is_empty() {
            gaps.iter_mut().zip(from(proposal)).for_each(|(gap, distance)| *gap = gap.min(*distance));
            accepted.push(proposal);
        } else {
            break;
        }
    }
    accepted
}
