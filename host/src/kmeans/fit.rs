//! One fit, from its seeds to its last round.

use super::centroids::Centroids;
use super::costs::Labelling;
use super::mend::Mender;
use super::points::Points;
use super::rounds::Run;
use super::{KMeansInit, KMeansParams, hierarchy, seeding};
use crate::frame::Frame;
use crate::limits::{MAX_DIM, at_most};
use crate::random::Random;
use crate::{Device, MatrixView, Metric, Result};

/// The share of the rounds that a hierarchical fit runs over all centroids.
const FLAT_SHARE: usize = 3;

pub fn frame_for(device: &Device, rows: MatrixView, params: &KMeansParams) -> Result<Frame> {
    at_most("the dimension", rows.dim(), MAX_DIM)?;
    params.check(rows.rows(), rows.dim())?;
    let frame = match params.metric {
        Metric::L2 => Frame::estimate(device, rows, Metric::L2)?,
        metric => Frame::unit(device, rows.dim(), metric),
    };
    Ok(frame.lifted())
}

/// Returns the centroids and the number of rounds over all of them. `report` hears how many of `params`' are done.
pub fn centroids(
    points: &Points,
    labelling: &Labelling,
    params: &KMeansParams,
    random: &mut Random,
    report: &dyn Fn(usize) -> Result<()>,
) -> Result<(Centroids, usize)> {
    let (clusters, most_rounds, poll) = (params.n_clusters, params.rounds(), &|| report(0));
    poll()?;
    let centroids = match &params.init {
        Some(KMeansInit::Centroids(given)) => Centroids::of_rows(points.frame, given.view(), None),
        Some(KMeansInit::DeviceCentroids(given)) => Centroids::of_rows(points.frame, given.view(), None),
        Some(KMeansInit::Random) => seeding::random_rows(points, clusters, random),
        None if params.is_hierarchical() => hierarchy::two_levels(points, clusters, most_rounds, random, poll),
        None if params.balanced => seeding::random_rows(points, clusters, random),
        _ => seeding::parallel(points, clusters, params.oversampling_factor, random, poll),
    }?;
    let rounds = if params.is_hierarchical() { most_rounds.div_ceil(FLAT_SHARE) } else { most_rounds };
    let (mean, (lower, upper)) = (points.total_weight() / clusters as f64, params.size_bounds);
    let mender = Mender::new(random.word(), params.balanced.then_some([lower * mean, upper * mean]));
    let report = &|done| report(most_rounds - rounds + done);
    let done = Run { points, centroids: &centroids, labelling, rounds, tol: params.tol, report }.iterate(mender)?;
    Ok((centroids, done))
}
