//! Starting centroids in two levels: a sample is clustered coarsely, and then all the coarse clusters finely, in one
//! batch. A point meets about the square root of the centroids in place of all of them.

use std::collections::BinaryHeap;

use super::points::{Points, centroids_from};
use super::rebalance::Rebalancer;
use super::rounds::Run;
use super::seeding::random_rows;
use crate::base::{Random, Result};
use crate::ops::Labelling;
use crate::store::{Centroids, PAGE_ROWS, PointLayout, ProblemBatch};

const SAMPLE_PER_CLUSTER: usize = 128;
/// A fine problem costs a whole tile, so it should nearly fill one.
const MIN_FINE_CLUSTERS: usize = 160;

/// Runs `rounds` at each level. `poll` may cancel the work.
pub fn two_levels(
    points: &Points,
    clusters: usize,
    rounds: usize,
    random: &mut Random,
    poll: &dyn Fn() -> Result<()>,
) -> Result<Centroids> {
    let coarse = clusters.isqrt().min(clusters.div_ceil(MIN_FINE_CLUSTERS));
    let groups = coarse_groups(points, &sample(points, clusters, random), coarse, rounds, random, poll)?;
    let problems = Problems::new(points, &groups, clusters, random);
    let rows = points.rows.gather(&problems.rows)?;
    let sorted = &Points::new(points.normalization, rows.view(), Some(&problems.weights))?;
    let tile_points = sorted.layout.tile_points;
    let ranges = (0..sorted.len()).step_by(tile_points).map(|first| problems.ranges[first / PointLayout::GRAIN]);
    let device = points.device();
    let batch = ProblemBatch {
        ranges: device.upload(&Vec::from_iter(ranges))?,
        live: device.upload(&mask_words(&problems.live))?,
    };
    let centroids = &centroids_from(points.normalization, points.rows.gather(&problems.seeds)?.view(), Some(batch))?;
    let labelling = &Labelling::allocate(sorted.device(), sorted.len())?;
    Run { points: sorted, centroids, labelling, rounds, tol: 0.0, report: &|_| poll() }.iterate(Rebalancer::idle())?;
    let live = (0..).zip(&problems.live).filter(|(_, is_live)| **is_live).map(|(slot, _)| slot);
    centroids_from(points.normalization, centroids.matrix.view().gather(&Vec::from_iter(live))?.view(), None)
}

/// A bit for each flag, packed into words from the lowest bit up.
fn mask_words(flags: &[bool]) -> Vec<u32> {
    flags.chunks(32).map(|flags| flags.iter().rev().fold(0, |word, flag| word << 1 | u32::from(*flag))).collect()
}

/// A sample of the rows whose weight is above 0.
fn sample(points: &Points, clusters: usize, random: &mut Random) -> Vec<u32> {
    let count = SAMPLE_PER_CLUSTER * clusters;
    let Some(weights) = &points.weights else { return random.spread(count, points.len()) };
    let weighty: Vec<u32> =
        (0..).zip(&weights.values).filter(|(_, weight)| **weight > 0.0).map(|(row, _)| row).collect();
    random.spread(count, weighty.len()).into_iter().map(|at| weighty[at as usize]).collect()
}

/// Clusters the sample coarsely, and returns the rows of each cluster that has any.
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
        own = Points::new(all.normalization, copy.view(), weights.as_deref())?;
        &own
    };
    let centroids = &random_rows(points, coarse, random)?;
    let labelling = &Labelling::allocate(points.device(), points.len())?;
    let run = Run { points, centroids, labelling, rounds: rounds.max(1), tol: 0.0, report: &|_| poll() };
    run.iterate(Rebalancer::new(random.word(), None))?;
    let mut groups = vec![Vec::new(); coarse];
    for (row, label) in sample.iter().zip(points.device().read::<u32>(&labelling.labels)?) {
        groups[label as usize].push(*row);
    }
    groups.retain(|group| !group.is_empty());
    Ok(groups)
}

/// The fine k-means problems, one for each group, set side by side. Each is padded to whole tiles, with points that
/// have no weight and centroids that are not live.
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
            let padded_rows = all.rows.len() + group.len().next_multiple_of(PointLayout::GRAIN);
            all.rows.extend(group.iter().cycle().take(padded_rows - all.rows.len()));
            all.weights.extend(group.iter().map(weight));
            all.weights.resize(padded_rows, 0.0);

            let first = all.seeds.len();
            let slots = count.next_multiple_of(PAGE_ROWS);
            all.seeds
                .extend(random.spread(count, group.len()).iter().map(|at| group[*at as usize]).cycle().take(slots));
            all.live.extend((0..slots).map(|slot| slot < count));
            all.ranges
                .resize(padded_rows / PointLayout::GRAIN, [first, first + slots].map(|slot| (slot / PAGE_ROWS) as u32));
        }
        all
    }
}

/// Shares the clusters out among groups of these weights. Each group gets one, and each further cluster goes to the
/// group whose clusters are then the heaviest.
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
