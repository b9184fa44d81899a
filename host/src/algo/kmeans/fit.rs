//! One fit, from its seeds to its last round.

use super::hierarchy::two_levels;
use super::narrowing::{int8_normalization, repacked};
use super::params::{KMeansInit, KMeansParams};
use super::points::{Points, centroids_from};
use super::rebalance::Rebalancer;
use super::rounds::Run;
use super::seeding::{oversampled, random_rows};
use crate::backend::ops_of;
use crate::base::{MAX_DIM, Metric, Random, Result, at_most, unless_out_of_memory};
use crate::data::MatrixView;
use crate::device::Device;
use crate::ops::Labelling;
use crate::store::{Centroids, Normalization};

/// A hierarchical fit runs one round in this many over all the centroids.
const FLAT_SHARE: usize = 3;

pub fn normalization_for(device: &Device, rows: MatrixView, params: &KMeansParams) -> Result<Normalization> {
    at_most("the dimension", rows.dim(), MAX_DIM)?;
    params.check(rows.rows(), rows.dim())?;
    // Under the inner product the centroids will have unit length, so only the rows' directions matter.
    let fitted_metric = if params.metric == Metric::L2 { Metric::L2 } else { Metric::Cosine };
    let fitted = ops_of(device).fit_normalization(device, rows, fitted_metric)?;
    Ok(Normalization { metric: params.metric, ..fitted }.for_centroids())
}

/// Seeds the centroids and runs the rounds. Returns the centroids, the number of rounds that ran over all of them, and
/// what `finish` made of them. `report` hears how many of the rounds that `params` asks for are done.
pub fn fit_centroids<T>(
    points: &Points,
    labelling: &Labelling,
    params: &KMeansParams,
    random: &mut Random,
    report: &dyn Fn(usize) -> Result<()>,
    finish: impl FnOnce(&Points, &Centroids) -> Result<T>,
) -> Result<(Centroids, usize, T)> {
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
    let run = |points: &Points, centroids: &Centroids| -> Result<(usize, T)> {
        let done = Run { points, centroids, labelling, rounds, tol: params.tol, report }.iterate(rebalancer)?;
        Ok((done, finish(points, centroids)?))
    };
    let int8 = int8_normalization(points, &centroids, rounds)?;
    // Without room for another copy of the points, the rounds run in f16. They give the same results.
    let narrow_points = int8.as_ref().map(|int8| unless_out_of_memory(points.repacked(int8))).transpose()?.flatten();
    let Some(narrow_points) = narrow_points else {
        return run(points, &centroids).map(|(done, finished)| (centroids, done, finished));
    };
    let (done, finished) = run(&narrow_points, &repacked(points, &centroids, narrow_points.normalization)?)?;
    // A model stays in f16, which suits whatever rows it is later given.
    points.ops().repack_centroids(&centroids)?;
    Ok((centroids, done, finished))
}
