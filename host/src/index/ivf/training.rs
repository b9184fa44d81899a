//! Making an empty index: its centroids and its codebooks.

use std::sync::Arc;

use super::params::{IvfFlatParams, IvfPqParams};
use super::{Ivf, row_format};
use crate::algo::kmeans::{KMeans, KMeansParams};
use crate::backend::ops_of;
use crate::base::{Error, MAX_DIM, MAX_ROWS, Metric, NewIds, Random, Reporter, Result, at_most, largest_value};
use crate::data::{DeviceMatrix, Matrix, MatrixView};
use crate::device::Device;
use crate::index::keeping::check_place;
use crate::ops::{Encoding, PqShape, ProductQuantizer, Rotation};

/// A build's progress is counted in thousandths, of which training takes this many.
const TRAINING_SHARE: usize = 400;
const ROUNDS: usize = 10;
const SAMPLES_PER_LIST: usize = 256;
/// The bounds on a list's size, as multiples of the mean. They are wider than a balanced fit's own, since evening the
/// lists out costs recall.
const SIZE_BOUNDS: (f64, f64) = (0.25, 4.0);
/// Above this many lists, k-means starts in two levels. That is quicker, but one level gives better lists.
const MAX_FLAT_LISTS: usize = 16_384;

/// The rows to train on, and their name in errors.
#[derive(Clone, Copy)]
pub struct TrainingSource<'a> {
    pub device: &'a Device,
    pub argument: &'static str,
    pub rows: MatrixView<'a>,
}

impl TrainingSource<'_> {
    /// Copies rows from the host if the device has ample room for them. They then cross the bus once, and not once for
    /// each sample and once more to be added.
    fn copy_if_ample(&self) -> Result<Option<DeviceMatrix>> {
        const AMPLE_FACTOR: usize = 8;
        let bytes = self.rows.rows() * self.rows.row_bytes();
        let is_copied = self.rows.is_on_host() && AMPLE_FACTOR * bytes <= self.device.available_memory()?;
        is_copied.then(|| self.rows.on_device(self.argument, self.device)).transpose()
    }

    /// Calls `body` with a copy of some rows.
    fn with_sample<T>(&self, chosen: &[u32], body: impl FnOnce(MatrixView) -> Result<T>) -> Result<T> {
        let is_whole = chosen.len() == self.rows.rows() && chosen.is_sorted_by(|a, b| a < b);
        let outcome = if is_whole { body(self.rows) } else { body(self.rows.gather(chosen)?.view()) };
        outcome.map_err(|error| error.about(self.argument, |row| chosen[row] as usize))
    }
}

impl Ivf {
    pub fn build(
        source: TrainingSource,
        ids: &NewIds,
        params: &IvfFlatParams,
        pq: Option<&IvfPqParams>,
    ) -> Result<Self> {
        let [training, adding] =
            [0..TRAINING_SHARE, TRAINING_SHARE..1000].map(|span| params.training.progress.part(span, 1000));
        let resident = source.copy_if_ample()?;
        let source = TrainingSource { rows: resident.as_ref().map_or(source.rows, DeviceMatrix::view), ..source };
        let mut ivf = Self::train(source, params, pq, source.rows.rows(), &training)?;
        ivf.add(source.argument, source.rows, ids, None, &adding)?;
        Ok(ivf)
    }

    /// An empty index, which chooses a place for its rows as if it were to get `expected_rows`.
    pub fn train(
        source: TrainingSource,
        params: &IvfFlatParams,
        pq: Option<&IvfPqParams>,
        expected_rows: usize,
        progress: &Reporter,
    ) -> Result<Self> {
        let TrainingSource { argument, rows, .. } = source;
        at_most("the dimension", rows.dim(), MAX_DIM)?;
        at_most("the number of rows", rows.rows(), MAX_ROWS)?;
        let keep_rows = pq.map(|pq| pq.keep_rows).or(params.keep_rows);
        check_place(keep_rows, pq.is_none())?;
        let shape = pq.map(|pq| PqShape::new(rows.dim(), pq.pq_dim, pq.pq_bits, pq.codebook_kind)).transpose()?;
        if rows.rows() == 0 && (pq.is_some() || params.training.centroids.is_none()) {
            let remedy = if pq.is_some() { "`train` on a sample" } else { "give `centroids`, or `train` on a sample" };
            return Err(Error::invalid(argument, format!("has no rows to train on; to start empty, {remedy}")));
        }
        let random = &mut Random::new(params.training.seed);
        let storage = params.storage.unwrap_or(rows.element_type());
        let model = centroids(source, params, random, progress)?;
        let (model, encoding) = match pq.zip(shape) {
            None => (model, Encoding::Flat),
            Some((pq, shape)) => {
                let (model, quantizer) = train_quantizer(source, model, shape, pq, random)?;
                (model, Encoding::Pq(Arc::new(quantizer)))
            }
        };
        let format = row_format(&model, &encoding, (storage, params.id_storage), keep_rows, expected_rows)?;
        let is_trained = pq.is_some() || params.training.centroids.is_none();
        let is_for_large_k = params.training.is_for_large_k;
        Ok(Self {
            trained_rows: is_trained.then_some(rows.rows()),
            is_for_large_k,
            ..Self::empty(model, encoding, format)?
        })
    }
}

/// Trains codebooks on the residuals of a sample. Also returns the centroids that those are measured from.
fn train_quantizer(
    source: TrainingSource,
    model: KMeans,
    shape: PqShape,
    params: &IvfPqParams,
    random: &mut Random,
) -> Result<(KMeans, ProductQuantizer)> {
    let TrainingSource { device, argument, rows } = source;
    let ops = ops_of(device);
    let is_rotated = params.force_random_rotation || shape.dim() != rows.dim();
    let rotation = if is_rotated {
        Rotation::random(device, shape.dim(), random)?
    } else {
        Rotation::identity(device, shape.dim())?
    };
    source.with_sample(&shape.training_rows(rows.rows(), model.n_clusters(), device, random), |sample| {
        let sample = sample.on_device(argument, device)?;
        let were_given = params.training.centroids.is_some();
        let keeps_length = params.metric == Metric::L2 || params.metric == Metric::InnerProduct && were_given;
        let model = if keeps_length { model } else { shortened(&model, sample.view())? };
        let labels = model.predict_on_device(sample.view())?;
        let quantizer = ProductQuantizer::new(ops, shape, rotation, model.centroids())?;
        // SAFETY: these are the rows that the shape chose, and their labels.
        unsafe { ops.train_codebooks(&quantizer, params.metric, &sample, &labels) }?;
        Ok((model, quantizer))
    })
}

fn centroids(
    source: TrainingSource,
    params: &IvfFlatParams,
    random: &mut Random,
    progress: &Reporter,
) -> Result<KMeans> {
    let training = &params.training;
    let rows = source.rows.rows();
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
        .hierarchical(lists > MAX_FLAT_LISTS)
        .max_iter(training.rounds.unwrap_or(ROUNDS))
        .seed(random.word());
    fit.progress = progress.clone();
    source.with_sample(&random.spread(samples, rows), |sample| KMeans::train(source.device, sample, &fit))
}

/// Under inner product and cosine, centroids are only directions. This gives them the one length that makes the
/// residuals smallest. All get the same length, so no row changes its list.
fn shortened(model: &KMeans, sample: MatrixView) -> Result<KMeans> {
    let mean_cost = model.cost(sample, None)? / sample.rows() as f64;
    let length = if model.metric() == Metric::Cosine { 1.0 - mean_cost } else { -mean_cost };
    let length = if (length as f32).is_normal() { length.abs() } else { 1.0 };
    let mut values = model.centroids().to_host()?.to_f32_vec();
    for row in values.chunks_mut(model.dim()) {
        let norm = row.iter().map(|value| f64::from(*value).powi(2)).sum::<f64>().sqrt().max(f64::MIN_POSITIVE);
        let limit = f64::from(largest_value(model.dim()));
        row.iter_mut().for_each(|value| *value = (f64::from(*value) / norm * length).clamp(-limit, limit) as f32);
    }
    KMeans::from_centroids(model.device(), &Matrix::new(values, model.dim())?, model.metric())
}
