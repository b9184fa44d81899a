//! Between rounds: refilling empty clusters, and for a balanced fit, giving up small ones to halve large ones.

use std::collections::HashSet;

use super::costs::Draw;
use super::rounds::Run;
use crate::base::{Random, Result};
use crate::device::Work;
use crate::store::PointPiece;

/// After this many refills in a row that leave no fewer clusters empty, there are too few distinct rows.
const PATIENCE: usize = 3;
/// The halves of a cluster need this many rounds to move apart.
const SETTLING_ROUNDS: usize = 2;
/// A half with this share of the whole shows that the cluster does not divide.
const UNDIVIDED: f64 = 0.99;
/// How far each half starts from the middle, as a share of a typical row's length.
const REACH: f64 = 1.0 / 128.0;

pub struct Rebalancer {
    random: Random,
    /// The least and the greatest weight that a cluster may have, if the fit is balanced.
    balance: Option<[f64; 2]>,
    refills_left: usize,
    last_empty: usize,
    /// The halves that the last splits made, each with the weight that its cluster had before.
    halves: Vec<(u32, f64)>,
    /// Clusters that did not divide, such as copies of one row.
    solid: HashSet<u32>,
}

impl Rebalancer {
    pub fn new(seed: u64, balance: Option<[f64; 2]>) -> Self {
        let random = Random::new(seed);
        Self {
            random,
            balance,
            refills_left: PATIENCE,
            last_empty: usize::MAX,
            halves: Vec::new(),
            solid: HashSet::new(),
        }
    }

    /// A rebalancer that never moves a centroid.
    pub fn idle() -> Self {
        Self { refills_left: 0, ..Self::new(0, None) }
    }

    /// The weights outside which a round must stop for [`Self::rebalance`].
    pub fn bounds(&self, rounds_left: usize) -> [f64; 2] {
        let least = if self.refills_left > 0 { f64::MIN_POSITIVE } else { 0.0 };
        match self.balance {
            Some([lower, upper]) if rounds_left >= SETTLING_ROUNDS => [lower.max(least), upper],
            _ => [least, f64::INFINITY],
        }
    }

    /// Refills empty clusters and splits large ones, given each one's weight. Returns whether any centroid moved.
    pub fn rebalance(&mut self, run: &Run, weights: &[f64], rounds_left: usize) -> Result<bool> {
        let weight = |cluster: &u32| weights[*cluster as usize];
        let undivided = |(half, before): (u32, f64)| (weight(&half) > UNDIVIDED * before).then_some(half);
        self.solid.extend(self.halves.drain(..).filter_map(undivided));
        let (empty, occupied): (Vec<u32>, Vec<u32>) =
            (0..weights.len() as u32).partition(|cluster| weight(cluster) == 0.0);
        let refilled = self.refill(run, &empty)?;
        let pairs = self.pair_off(occupied, weights, self.bounds(rounds_left));
        self.halves.extend(pairs.iter().flat_map(|pair| pair.map(|half| (half, weight(&pair[1])))));
        if !pairs.is_empty() {
            let reach = (REACH * run.points.normalization.typical_square.sqrt()) as f32;
            run.points.ops().split_clusters(run.centroids, &pairs, reach)?;
        }
        Ok(refilled || !pairs.is_empty())
    }

    /// Puts each empty cluster at a point that is drawn as k-means++ would.
    fn refill(&mut self, run: &Run, empty: &[u32]) -> Result<bool> {
        if empty.is_empty() || self.refills_left == 0 {
            self.last_empty = usize::MAX;
            return Ok(false);
        }
        let Run { points, centroids, labelling, .. } = *run;
        let ops = points.ops();
        let measure = |piece: &PointPiece, work: &mut Work| {
            ops.measure_costs(piece, centroids, centroids.gap_metric(), labelling, None, work)
        };
        points.device().blocking(|work| points.visit(work, measure))?;
        let rows = Draw::new(points, Some(&labelling.costs), empty.len(), self.random.word())?.rows;
        self.refills_left = match empty.len() < self.last_empty {
            _ if rows.is_empty() => 0,
            true => PATIENCE,
            false => self.refills_left - 1,
        };
        self.last_empty = empty.len();
        let drawn = points.rows.gather(&rows)?.view().on_device("rows", points.device())?;
        ops.replace_centroids(centroids, &empty[..rows.len()], &drawn)?;
        Ok(!rows.is_empty())
    }

    /// Pairs the smallest clusters with the largest. It goes on while either of a pair is out of bounds, and each half
    /// of the large one would outweigh the small one.
    fn pair_off(&self, mut clusters: Vec<u32>, weights: &[f64], [lower, upper]: [f64; 2]) -> Vec<[u32; 2]> {
        let weight = |cluster: u32| weights[cluster as usize];
        clusters.sort_by(|a, b| weight(*a).total_cmp(&weight(*b)));
        let largest = clusters.iter().rev().filter(|cluster| !self.solid.contains(cluster));
        let helps = |[small, large]: &[u32; 2]| {
            (weight(*small) < lower || weight(*large) > upper) && weight(*large) > 2.0 * weight(*small)
        };
        clusters.iter().zip(largest).map(|(small, large)| [*small, *large]).take_while(helps).collect()
    }
}
