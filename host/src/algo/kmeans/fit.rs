//! One fit, from its seeds to its last round.

use super::hierarchy::two_levels;
use super::params::{KMeansInit, KMeansParams};
use super::points::{Points, centroids_from};
use super::rebalance::Rebalancer;
use super::rounds::Run;
use super::seeding::{oversampled, random_rows};
use crate::backend::ops_of;
use crate::base::{MAX_DIM, Metric, Random, Result, at_most};
use crate::data::MatrixView;
use crate::device::Device;
use crate::ops::Labelling;
use crate::store::{Centroids, Normalization};

/// A hierarchical fit runs one round in this many over all the centroids.
const FLAT_SHARE: usize = 3;

pub fn normalization_for(device: &Device, rows: MatrixView, params: &KMeansParams) -> Result<Normalization> {
    at_most("the dimension", rows.dim(), MAX_DIM)?;
    params.check(rows.rows(), rows.dim())?;
    let normalization = match params.metric {
        // The centroids will have unit length, whatever that of the rows.
        Metric::InnerProduct => Normalization::unit(device, rows.dim(), Metric::InnerProduct),
        metric => ops_of(device).fit_normalization(device, rows, metric)?,
    };
    Ok(normalization.lifted())
}

/// Seeds the centroids and runs the rounds. Returns the centroids, and the number of rounds that ran over all of them.
/// `report` hears how many of the rounds that `params` asks for are done.
pub fn fit_centroids(
    points: &Points,
    labelling: &Labelling,
    params: &KMeansParams,
    random: &mut Random,
    report: &dyn Fn(usize) -> Result<()>,
) -> Result<(Centroids, usize)> {
    let clusters = params.n_clusters;
    let max_rounds = params.rounds();
    let poll = &|| report(0);
    poll()?;
    let centroids = match &params.init {
        Some(KMeansInit::Centroids(given)) => centroids_from(points.normalization, given.view(), None),
        Some(KMeansInit::DeviceCentroids(given)) => centroids_from(points.normalization, given.view(), None),
        Some(KMeansInit::Random) => random_rows(points, clusters, random),
        None if params.is_hierarchical() => two_levels(points, clusters, max_rounds, random, poll),
        None if params.balanced => random_rows(points, clusters, random),
        _ => oversampled(points, clusters, params.oversampling_factor, random, poll),
    }?;
    let rounds = if params.is_hierarchical() { max_rounds.div_ceil(FLAT_SHARE) } else { max_rounds };
    let mean = points.total_weight() / clusters as f64;
    let (lower, upper) = params.size_bounds;
    let rebalancer = Rebalancer::new(random.word(), params.balanced.then_some([lower * mean, upper * mean]));
    let report = &|done| report(max_rounds - rounds + done);
    let done = Run { points, centroids: &centroids, labelling, rounds, tol: params.tol, report }.iterate(rebalancer)?;
    Ok((centroids, done))
}
