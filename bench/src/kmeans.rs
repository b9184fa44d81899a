//! The `kmeans/` rows. All are under `l2`.

use anyhow::{Result, ensure};
use nearwarp::{Clustering, DeviceMatrix, KMeans, KMeansInit, KMeansParams, KnnParams, Metric, knn};

use crate::Bench;
use crate::data::{Set, SetName};
use crate::timing::Measurement;

const ROUNDS: usize = 10;
/// How far the inertia may be from cuVS's.
const INERTIA_TOLERANCE: f64 = 0.001;

/// Times a fit, and holds its labels to an exact search among its centroids.
fn timed(bench: &Bench, set: &Set, params: &KMeansParams) -> Result<(f64, Clustering)> {
    let (time, fit) = bench.time_making(|| KMeans::fit(&bench.device, &set.base, None, params))?;
    let checked = set.base.view().slice(0..bench.check_queries.min(set.base.rows()))?;
    let nearest = knn(&bench.device, fit.model.centroids(), checked, 1, &KnnParams::new(Metric::L2))?;
    let wrong = nearest.ids().iter().zip(fit.labels()?).position(|(id, label)| *id != u64::from(label));
    ensure!(wrong.is_none(), "row {wrong:?} is not labelled with its nearest centroid");
    Ok((time, fit))
}

/// Ten rounds from the first rows, and the final labels. `reference` is cuVS's inertia.
pub fn lloyd(bench: &mut Bench, name: SetName, clusters: usize, reference: Option<f64>) -> Result<Measurement> {
    let set = bench.sets.load(&bench.device, name)?;
    let first = DeviceMatrix::new(&bench.device, set.host_base.view().slice(0..clusters)?)?;
    let params =
        KMeansParams::new(Metric::L2, clusters).init(KMeansInit::DeviceCentroids(first)).max_iter(ROUNDS).tol(0.0);
    let (time, fit) = timed(bench, &set, &params)?;
    let excess = reference.map_or(0.0, |reference| fit.inertia / reference - 1.0);
    ensure!(excess.abs() <= INERTIA_TOLERANCE, "the inertia is {}, {:+.2}% from cuVS's", fit.inertia, 100.0 * excess);
    Ok(Measurement::milliseconds(time).with("inertia", fit.inertia).with("rounds", fit.n_iter as f64))
}

/// In a default fit, the time before the first round over that of the rounds.
pub fn seeding(bench: &mut Bench, name: SetName, clusters: usize) -> Result<Measurement> {
    let set = bench.sets.load(&bench.device, name)?;
    let params = KMeansParams::new(Metric::L2, clusters);
    let (seeding, _) = timed(bench, &set, &params.clone().max_iter(0))?;
    let (whole, fit) = timed(bench, &set, &params)?;
    Ok(Measurement::ratio(seeding, whole - seeding).with("inertia", fit.inertia).with("rounds", fit.n_iter as f64))
}

/// A default balanced fit, whose sizes must be within 4 times the mean, and inertia within 2% of a default Lloyd fit's.
pub fn balanced(bench: &mut Bench, name: SetName, clusters: usize) -> Result<Measurement> {
    let set = bench.sets.load(&bench.device, name)?;
    let params = KMeansParams::new(Metric::L2, clusters);
    let (time, fit) = timed(bench, &set, &params.clone().balanced(true))?;
    let excess = fit.inertia / KMeans::fit(&bench.device, &set.base, None, &params)?.inertia - 1.0;
    let shares = fit.sizes()?.into_iter().map(|size| (size * clusters) as f64 / set.base.rows() as f64);
    let (least, most) = shares.fold((1f64, 1f64), |(least, most), share| (least.min(share), most.max(share)));
    ensure!(
        least >= 0.25 && most <= 4.0 && excess <= 0.02,
        "sizes are {least:.2} to {most:.2} times the mean, and the inertia {:+.2}% from Lloyd's",
        100.0 * excess
    );
    Ok(Measurement::milliseconds(time).with("least_size", least).with("most_size", most).with("excess_inertia", excess))
}
