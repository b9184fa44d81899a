//! Starting centroids in two levels: a sample is clustered coarsely, and then all the coarse clusters finely, in one
//! batch. A point meets about the square root of the centroids in place of all of them.

use std::collections::BinaryHeap;

use nearwarp_kernels::score::TILE_ROWS;

use super::centroids::{Batch, Centroids};
use super::costs::Labelling;
use super::mend::Mender;
use super::points::Points;
use super::rounds::Run;
use super::seeding;
use crate::Result;
use crate::plan::PointsPlan;
use crate::random::Random;
use crate::tiles::mask_words;

const SAMPLE_PER_CLUSTER: usize = 128;
/// A fine problem costs a whole tile, so it should nearly fill one.
const LEAST_FINE_CLUSTERS: usize = 160;

/// Runs `rounds` at each level. `poll` may cancel the work.
pub fn two_levels(
    points: &Points,
    clusters: usize,
    rounds: usize,
    random: &mut Random,
    poll: &dyn Fn() -> Result<()>,
) -> Result<Centroids> {
    let coarse = clusters.isqrt().min(clusters.div_ceil(LEAST_FINE_CLUSTERS));
    let groups = coarse_groups(points, &sample(points, clusters, random), coarse, rounds, random, poll)?;
    let problems = Problems::new(points, &groups, clusters, random);
    let rows = points.rows.gather(&problems.rows)?;
    let sorted = &Points::new(points.frame, rows.view(), Some(&problems.weights))?;
    let tile_points = sorted.plan.pipeline.tile_queries() as usize;
    let ranges = (0..sorted.len()).step_by(tile_points).map(|first| problems.ranges[first / PointsPlan::GRAIN]);
    let device = points.device();
    let batch =
        Batch { ranges: device.upload(&Vec::from_iter(ranges))?, live: device.upload(&mask_words(&problems.live))? };
    let centroids = &Centroids::of_rows(points.frame, points.rows.gather(&problems.seeds)?.view(), Some(batch))?;
    let labelling = &Labelling::allocate(sorted)?;
    Run { points: sorted, centroids, labelling, rounds, tol: 0.0, report: &|_| poll() }.iterate(Mender::idle())?;
    let live = (0..).zip(&problems.live).filter(|(_, is_live)| **is_live).map(|(slot, _)| slot);
    Centroids::of_rows(points.frame, centroids.matrix.view().gather(&Vec::from_iter(live))?.view(), None)
}

/// Rows that have weight.
fn sample(points: &Points, clusters: usize, random: &mut Random) -> Vec<u32> {
    let count = SAMPLE_PER_CLUSTER * clusters;
    let Some(weights) = &points.weights else { return random.spread(count, points.len()) };
    let weighty: Vec<u32> =
        (0..).zip(&weights.values).filter(|(_, weight)| **weight > 0.0).map(|(row, _)| row).collect();
    random.spread(count, weighty.len()).into_iter().map(|at| weighty[at as usize]).collect()
}

/// The sample's rows by coarse cluster. No group is empty.
fn coarse_groups(
    all: &Points,
    sample: &[u32],
    coarse: usize,
    rounds: usize,
    random: &mut Random,
    poll: &dyn Fn() -> Result<()>,
) -> Result<Vec<Vec<u32>>> {
    let (copy, weights, own);
    let points = if sample.len() == all.len() {
        all
    } else {
        copy = all.rows.gather(sample)?;
        weights = all.weights.as_ref().map(|_| Vec::from_iter(sample.iter().map(|row| all.weight(*row as usize))));
        own = Points::new(all.frame, copy.view(), weights.as_deref())?;
        &own
    };
    let (centroids, labelling) = (&seeding::random_rows(points, coarse, random)?, &Labelling::allocate(points)?);
    let run = Run { points, centroids, labelling, rounds: rounds.max(1), tol: 0.0, report: &|_| poll() };
    run.iterate(Mender::new(random.word(), None))?;
    let mut groups = vec![Vec::new(); coarse];
    for (row, label) in sample.iter().zip(points.device().read::<u32>(&labelling.labels)?) {
        groups[label as usize].push(*row);
    }
    groups.retain(|group| !group.is_empty());
    Ok(groups)
}

/// The groups side by side, each padded to whole tiles with points of no weight and centroids that are not live.
#[derive(Default)]
struct Problems {
    rows: Vec<u32>,
    weights: Vec<f32>,
    /// For each grain of points, its range of tiles of centroids.
    ranges: Vec<[u32; 2]>,
    seeds: Vec<u32>,
    live: Vec<bool>,
}

impl Problems {
    fn new(points: &Points, groups: &[Vec<u32>], clusters: usize, random: &mut Random) -> Self {
        let weight = |row: &u32| points.weight(*row as usize);
        let masses: Vec<f64> = groups.iter().map(|group| group.iter().map(weight).map(f64::from).sum()).collect();
        let mut all = Self::default();
        for (group, count) in groups.iter().zip(apportion(clusters, &masses)) {
            let padded_rows = all.rows.len() + group.len().next_multiple_of(PointsPlan::GRAIN);
            all.rows.extend(group.iter().cycle().take(padded_rows - all.rows.len()));
            all.weights.extend(group.iter().map(weight));
            all.weights.resize(padded_rows, 0.0);

            let (first, slots) = (all.seeds.len(), count.next_multiple_of(TILE_ROWS as usize));
            all.seeds
                .extend(random.spread(count, group.len()).iter().map(|at| group[*at as usize]).cycle().take(slots));
            all.live.extend((0..slots).map(|slot| slot < count));
            all.ranges
                .resize(padded_rows / PointsPlan::GRAIN, [first, first + slots].map(|slot| slot as u32 / TILE_ROWS));
        }
        all
    }
}

/// One cluster for each group, and each further one for the group whose clusters are then the heaviest.
fn apportion(clusters: usize, masses: &[f64]) -> Vec<usize> {
    let mut counts = vec![1; masses.len()];
    let claim = |group: usize, count: usize| ((masses[group] / (count as f64 + 0.5)).to_bits(), group);
    let mut claims: BinaryHeap<_> = (0..masses.len()).map(|group| claim(group, 1)).collect();
    for _ in masses.len()..clusters {
        let (_, group) = claims.pop().expect("some row has weight");
        counts[group] += 1;
        claims.push(claim(group, counts[group]));
    }
    counts
}
