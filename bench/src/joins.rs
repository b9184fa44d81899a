//! Joins of a set with itself.

use anyhow::{Result, ensure};
use nearwarp::{DeviceMatrix, JoinParams, KnnParams, Matrix, deduplicate, knn, knn_graph_on_device, pairs_within};

use crate::Bench;
use crate::data::SetName;
use crate::recall::Truth;
use crate::timing::Measurement;

const K: usize = 15;
/// A graph is checked by a plain search for this many of its first rows.
const CHECKED_ROWS: usize = 20_000;
/// One row in this many is made a near-copy of the next, by moving each value by up to the second number.
const COPY_SHARE: usize = 20;
const COPY_NOISE: f32 = 0.005;
const LEAST_PRODUCT: f32 = 0.98;

/// The kNN graph, exact or at a recall.
pub fn graph(bench: &mut Bench, name: SetName, recall: Option<f64>) -> Result<Measurement> {
    let set = bench.sets.load(&bench.device, name)?;
    let plain = KnnParams::new(set.metric);
    let params = recall.into_iter().fold(plain.clone(), KnnParams::recall);
    let (time, graph) = bench.time_making(|| knn_graph_on_device(&bench.device, &set.base, K, &params))?;

    let checked = 0..CHECKED_ROWS.min(set.base.rows());
    let found = graph.to_host(&bench.device.stream()?)?;
    let truth = knn(&bench.device, &set.base, set.base.view().slice(checked.clone())?, K, &plain.exclude_self(true))?;
    let reached = Truth { ids: found.ids(), columns: K, scored: K }.recall(&truth, checked.start);
    ensure!(reached >= recall.unwrap_or(1.0), "the graph has recall {reached:.4}");
    Ok(Measurement::milliseconds(time).with("recall", reached))
}

/// All the pairs of near-copies in a set of unit rows.
pub fn pairs(bench: &mut Bench, name: SetName) -> Result<Measurement> {
    let set = bench.sets.load(&bench.device, name)?;
    let dim = set.base.dim();
    let mut values = set.host_base.to_f32_vec();
    let mut random = fastrand::Rng::with_seed(1);
    for rows in values.chunks_exact_mut(COPY_SHARE * dim) {
        let moved =
            Vec::from_iter(rows[dim..2 * dim].iter().map(|value| value + COPY_NOISE * (2.0 * random.f32() - 1.0)));
        let length = moved.iter().map(|value| value * value).sum::<f32>().sqrt();
        rows.iter_mut().zip(moved).for_each(|(value, moved)| *value = moved / length);
    }
    let rows = DeviceMatrix::new(&bench.device, &Matrix::new(values, dim)?)?;
    let params = JoinParams::new(set.metric);
    let (time, pairs) = bench.time_making(|| pairs_within(&bench.device, &rows, LEAST_PRODUCT, &params))?;
    let is_copy = |(first, second): (&u64, &u64)| first.is_multiple_of(COPY_SHARE as u64) && *second == first + 1;
    let copies = pairs.first().iter().zip(pairs.second()).filter(|pair| is_copy(*pair)).count();
    ensure!(copies == rows.rows() / COPY_SHARE, "only {copies} of the near-copies were found");
    let (deduplicating, _) = bench.time_making(|| deduplicate(&bench.device, &rows, LEAST_PRODUCT, &params))?;
    Ok(Measurement::milliseconds(time).with("pairs", pairs.first().len()).with("deduplicate_ms", deduplicating))
}
