//! Starting centroids: random rows, and k-means||.
//!
//! k-means|| draws a few times as many candidates as there are clusters, weights each by the rows nearest to it, and
//! clusters the candidates. Their own seeds come from greedy k-means++, taken many at a time.

use std::collections::BinaryHeap;

use super::costs::{Draw, all_distances};
use super::points::{Points, centroids_from};
use super::rebalance::Rebalancer;
use super::rounds::Run;
use crate::base::{ElementType, Random, Result};
use crate::data::{DeviceMatrix, Layout};
use crate::device::Buffer;
use crate::ops::{Labelling, NearestSeeds};
use crate::store::Centroids;

const PASSES: usize = 5;
const CANDIDATE_ROUNDS: usize = 10;
/// The host weighs each pair of a step's proposals, so this trades its time against the number of steps.
const MAX_PROPOSALS: usize = 512;
const PROPOSALS_PER_SEED: usize = 4;

/// The centroids at `rows`, which are repeated if they are too few.
fn centroids_at(points: &Points, rows: &[u32], count: usize) -> Result<Centroids> {
    let rows: Vec<u32> = rows.iter().copied().cycle().take(count).collect();
    centroids_from(points.normalization, points.rows.gather(&rows)?.view(), None)
}

pub fn random_rows(points: &Points, clusters: usize, random: &mut Random) -> Result<Centroids> {
    let rows = match points.weights {
        Some(_) => Draw::new(points, None, clusters, random.word())?.rows,
        None => random.spread(clusters, points.len()),
    };
    centroids_at(points, &rows, clusters)
}

/// k-means||. `poll` is called from time to time, and may cancel the work.
pub fn oversampled(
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
    let rows = points.rows.gather(&cover.chosen)?;
    let weights = Vec::from_iter(masses.iter().map(|mass| *mass as f32));
    drop(cover);
    let candidates = &Points::new(points.normalization, rows.view(), Some(&weights))?;
    let centroids = greedy(candidates, clusters, random, poll)?;
    let labelling = &Labelling::allocate(candidates.device(), candidates.len())?;
    let run = Run {
        points: candidates,
        centroids: &centroids,
        labelling,
        rounds: CANDIDATE_ROUNDS,
        tol: 0.0,
        report: &|_| poll(),
    };
    run.iterate(Rebalancer::idle())?;
    Ok(centroids)
}

/// A growing set of seeds, with each point's *gap*, which is its distance to the nearest of them.
struct Cover<'a> {
    points: &'a Points<'a>,
    chosen: Vec<u32>,
    labelling: Labelling,
    /// For each point, the position in `chosen` of its nearest seed.
    owners: Buffer<u32>,
}

impl<'a> Cover<'a> {
    fn new(points: &'a Points, random: &mut Random) -> Result<Self> {
        let labelling = Labelling::allocate(points.device(), points.len())?;
        let owners = points.device().allocate::<u32>(points.len())?;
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
        let points = self.points;
        let newcomers = &centroids_at(self.points, rows, rows.len())?;
        points.device().blocking(|work| {
            points.visit(work, |piece, work| {
                points.ops().assign(piece, newcomers, &self.labelling.labels, None, None, work)?;
                let nearest = Some(NearestSeeds { owners: &self.owners, first_seed: self.chosen.len() });
                points.ops().measure_costs(piece, newcomers, newcomers.gap_metric(), &self.labelling, nearest, work)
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

/// Greedy k-means++, which proposes many seeds at a time and accepts those that lower the cost most.
fn greedy(points: &Points, clusters: usize, random: &mut Random, poll: &dyn Fn() -> Result<()>) -> Result<Centroids> {
    let mut cover = Cover::new(points, random)?;
    while cover.chosen.len() < clusters {
        poll()?;
        let wanted = (clusters - cover.chosen.len()).min(MAX_PROPOSALS / PROPOSALS_PER_SEED);
        let Draw { rows, min_mass } =
            cover.draw(PROPOSALS_PER_SEED * (wanted + 4).min(MAX_PROPOSALS / PROPOSALS_PER_SEED), random)?;
        if rows.is_empty() {
            break;
        }
        let proposals = points.rows.gather(&rows)?;
        let gaps = cover.gaps(&rows)?;
        let centroids = centroids_from(points.normalization, proposals.view(), None)?;
        let between = all_distances(
            &Points::new(points.normalization, proposals.view(), None)?,
            &centroids,
            centroids.gap_metric(),
        )?;
        let stands_for =
            |(row, gap): (&u32, &f32)| f64::from(points.weight(*row as usize)).max(min_mass / f64::from(*gap));
        let weights: Vec<f64> = rows.iter().zip(&gaps).map(stands_for).collect();
        // Below this gain, a row that was not proposed may well be better.
        let accepted = most_useful(&between, gaps, &weights, wanted, min_mass / 2.0);
        cover.extend(&Vec::from_iter(accepted.into_iter().map(|proposal| rows[proposal])))?;
    }
    centroids_at(points, &cover.chosen, clusters)
}

/// Accepts from 1 to `wanted` proposals. Each in turn is the one that most lowers the weighted sum of the proposals'
/// gaps. `between` holds the distance between each pair of proposals.
fn most_useful(between: &[f32], mut gaps: Vec<f32>, weights: &[f64], wanted: usize, min_gain: f64) -> Vec<usize> {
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
        } else if fresh > min_gain || accepted.is_empty() {
            gaps.iter_mut().zip(from(proposal)).for_each(|(gap, distance)| *gap = gap.min(*distance));
            accepted.push(proposal);
        } else {
            break;
        }
    }
    accepted
}
