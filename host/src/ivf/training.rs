//! Making an empty index: its centroids and its codebooks.

use super::quantizer::{Geometry, Quantizer};
use super::rotation::Rotation;
use super::{Ivf, IvfFlatParams, IvfPqParams, KeptRows};
use crate::ids::NewIds;
use crate::index::Change;
use crate::limits::{MAX_DIM, MAX_ROWS, at_most};
use crate::progress::Reporter;
use crate::random::Random;
use crate::{Device, Error, KMeans, KMeansParams, Matrix, MatrixView, Metric, Result};

/// Progress is counted in thousandths, of which training takes these.
const TRAINING_SHARE: usize = 400;
const ROUNDS: usize = 10;
const SAMPLES_PER_LIST: usize = 256;
/// Wider than those of a balanced fit, since evening the lists out costs recall.
const SIZE_BOUNDS: (f64, f64) = (0.25, 4.0);
/// Two levels are quicker, and one gives better lists while it is affordable.
const MOST_FLAT_LISTS: usize = 16_384;

/// The rows to train on, and their name in errors.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    pub device: &'a Device,
    pub argument: &'static str,
    pub rows: MatrixView<'a>,
}

impl Source<'_> {
    /// Calls `body` with a copy of some rows.
    fn with_sample<T>(&self, chosen: &[u32], body: impl FnOnce(MatrixView) -> Result<T>) -> Result<T> {
        let is_whole = chosen.len() == self.rows.rows() && chosen.is_sorted_by(|a, b| a < b);
        let outcome = if is_whole { body(self.rows) } else { body(self.rows.gather(chosen)?.view()) };
        outcome.map_err(|error| error.about(self.argument, |row| chosen[row] as usize))
    }
}

impl Ivf {
    pub fn build(source: Source, ids: &NewIds, params: &IvfFlatParams, pq: Option<&IvfPqParams>) -> Result<Self> {
        let [training, adding] =
            [0..TRAINING_SHARE, TRAINING_SHARE..1000].map(|span| params.training.progress.part(span, 1000));
        let mut ivf = Self::train(source, params, pq, &training)?;
        ivf.change(Change { removed: &[], added: Some((source.rows, ids)) }, source.argument, &adding)?;
        ivf.roster.next_id = ids.end;
        Ok(ivf)
    }

    pub fn train(
        source: Source,
        params: &IvfFlatParams,
        pq: Option<&IvfPqParams>,
        progress: &Reporter,
    ) -> Result<Self> {
        let Source { device, argument, rows } = source;
        at_most("the dimension", rows.dim(), MAX_DIM)?;
        at_most("the number of rows", rows.rows(), MAX_ROWS)?;
        let geometry = pq.map(|pq| Geometry::new(rows.dim(), pq)).transpose()?;
        if rows.rows() == 0 && (pq.is_some() || params.training.centroids.is_none()) {
            let remedy = if pq.is_some() { "`train` on a sample" } else { "give `centroids`, or `train` on a sample" };
            return Err(Error::invalid(argument, format!("has no rows to train on; to start empty, {remedy}")));
        }
        let (random, storage) = (&mut Random::new(params.training.seed), params.storage.unwrap_or(rows.element_type()));
        let model = centroids(source, params, random, progress)?;
        let Some((pq, geometry)) = pq.zip(geometry) else {
            let trained_rows = params.training.centroids.is_none().then_some(rows.rows());
            return Ok(Self {
                trained_rows,
                ..Self::assemble(model, None, KeptRows::Device, storage, params.id_storage)?
            });
        };
        let rotation = match pq.force_random_rotation || geometry.dim() != rows.dim() {
            true => Rotation::random(device, geometry.dim(), random),
            false => Rotation::new(device, geometry.dim(), Vec::new()),
        }?;
        let (model, quantizer) =
            source.with_sample(&geometry.sample(rows.rows(), model.n_clusters(), device, random), |sample| {
                let sample = sample.on_device(argument, device)?;
                let keeps_length = model.metric() == Metric::L2
                    || model.metric() == Metric::InnerProduct && params.training.centroids.is_some();
                let model = if keeps_length { model } else { shortened(&model, sample.view())? };
                let (labels, quantizer) = (
                    model.predict_on_device(sample.view())?,
                    Quantizer::new(geometry, rotation, model.centroids(), params.metric)?,
                );
                // SAFETY: these are the chosen rows, and their labels.
                unsafe { quantizer.train(&sample, &labels) }.map(|()| (model, quantizer))
            })?;
        let ivf = Self::assemble(model, Some(quantizer), pq.keep_rows, storage, params.id_storage)?;
        Ok(Self { trained_rows: Some(rows.rows()), ..ivf })
    }
}

fn centroids(source: Source, params: &IvfFlatParams, random: &mut Random, progress: &Reporter) -> Result<KMeans> {
    let (training, rows) = (&params.training, source.rows.rows());
    if let Some(given) = &training.centroids {
        given.view().check_dim("centroids", &format!("the {}", source.argument), source.rows.dim())?;
        if let Some(lists) = params.n_lists.filter(|lists| *lists != given.rows()) {
            return Err(Error::invalid("n_lists", format!("is {lists}, and {} centroids are given", given.rows())));
        }
        if training.rounds.is_some() || training.share.is_some() {
            tracing::warn!("`kmeans_n_iters` and `kmeans_trainset_fraction` are ignored, since `centroids` are given");
        }
        return KMeans::from_centroids(source.device, given, params.metric);
    }
    let lists = params.n_lists.unwrap_or(rows.isqrt());
    if !(1..=rows).contains(&lists) {
        return Err(Error::invalid("n_lists", format!("is {lists}, and must be from 1 to the number of rows, {rows}")));
    }
    let samples = match training.share {
        None => SAMPLES_PER_LIST * lists,
        Some(share) if share > 0.0 && share <= 1.0 => lists.max((share * rows as f64) as usize),
        Some(_) => return Err(Error::invalid("kmeans_trainset_fraction", "must be above 0, and at most 1")),
    };
    let mut fit = KMeansParams::new(params.metric, lists)
        .balanced(true)
        .size_bounds(SIZE_BOUNDS.0, SIZE_BOUNDS.1)
        .hierarchical(lists > MOST_FLAT_LISTS)
        .max_iter(training.rounds.unwrap_or(ROUNDS))
        .seed(random.word());
    fit.progress = progress.clone();
    source.with_sample(&random.spread(samples, rows), |sample| KMeans::train(source.device, sample, &fit))
}

/// Centroids that are directions, at the one length that leaves the least residuals. No row changes its list.
fn shortened(model: &KMeans, sample: MatrixView) -> Result<KMeans> {
    let mean_cost = model.cost(sample, None)? / sample.rows() as f64;
    let length = if model.metric() == Metric::Cosine { 1.0 - mean_cost } else { -mean_cost };
    let length = if (length as f32).is_normal() { length.abs() } else { 1.0 };
    let mut values = model.centroids().to_host()?.to_f32_vec();
    for row in values.chunks_mut(model.dim()) {
        let norm = row.iter().map(|value| f64::from(*value).powi(2)).sum::<f64>().sqrt().max(f64::MIN_POSITIVE);
        let limit = f64::from(crate::limits::largest_value(model.dim()));
        row.iter_mut().for_each(|value| *value = (f64::from(*value) / norm * length).clamp(-limit, limit) as f32);
    }
    KMeans::from_centroids(model.device(), &Matrix::new(values, model.dim())?, model.metric())
}
