//! Making an empty index: its centroids and its codebooks.

use std::sync::Arc;

use super::lengths::Lengths;
use super::params::{Codes, IvfFlatParams, IvfPqParams};
use super::source::TrainingSource;
use super::{Ivf, row_format};
use crate::algo::PackedRows;
use crate::algo::kmeans::{KMeans, KMeansParams};
use crate::backend::ops_of;
use crate::base::{Error, MAX_DIM, MAX_ROWS, Metric, NewIds, Random, Reporter, Result, at_most, largest_value};
use crate::data::{Matrix, MatrixView};
use crate::index::far_queries::FarLimit;
use crate::index::keeping::check_place;
use crate::ops::{Encoding, Int8Use, PqShape, ProductQuantizer, RabitqQuantizer, RabitqShape, Rotation};

/// A build's progress is counted in thousandths, of which training takes this many.
const TRAINING_SHARE: usize = 400;
const ROUNDS: usize = 10;
const SAMPLES_PER_LIST: usize = 256;
/// The bounds on a list's size, as multiples of the mean. They are wider than a balanced fit's own, since evening the
/// lists out costs recall.
const SIZE_BOUNDS: (f64, f64) = (0.25, 4.0);
/// Above this many lists, k-means starts in two levels. That is quicker, but one level gives better lists.
const MAX_FLAT_LISTS: usize = 16_384;

impl Ivf {
    pub fn build(source: TrainingSource, ids: &NewIds, params: &IvfFlatParams, codes: Codes) -> Result<Self> {
        let [training, adding] =
            [0..TRAINING_SHARE, TRAINING_SHARE..1000].map(|span| params.training.progress.part(span, 1000));
        let resident = source.copy_if_ample()?;
        let source =
            TrainingSource { rows: resident.as_ref().map_or(source.rows, |rows| rows.view().into()), ..source };
        let mut ivf = Self::train(source, params, codes, source.rows.rows(), &training)?;
        ivf.add(source.argument, source.rows, ids, None, &adding)?;
        if let Some(ops) = ivf.ops().narrowing().filter(|_| ivf.file.normalization.is_rough()) {
            // Probes are as rough as the results, since ranking the centroids in f32 would take longer than scoring them.
            let centroids = ivf.model.centroids();
            let fitted = ops.fit_int8(centroids, params.metric, Int8Use::Search)?;
            ivf.centroids = PackedRows::with(centroids.clone(), None, fitted.roughened())?;
        }
        Ok(ivf)
    }

    /// An empty index, which chooses a place for its rows as if it were to get `expected_rows`.
    pub fn train(
        source: TrainingSource,
        params: &IvfFlatParams,
        codes: Codes,
        expected_rows: usize,
        progress: &Reporter,
    ) -> Result<Self> {
        let TrainingSource { device, argument, rows } = source;
        params.metric.check_is_for_numbers("an IVF index")?;
        at_most("the dimension", rows.dim(), MAX_DIM)?;
        at_most("the number of rows", rows.rows(), MAX_ROWS)?;
        check_place(params.keep_rows, matches!(codes, Codes::None))?;
        let has_codebooks = matches!(codes, Codes::Pq(_));
        let is_trained = has_codebooks || params.training.centroids.is_none();
        let random = &mut Random::new(params.training.seed);
        // Training takes long, so each kind checks its own settings first.
        let find_centroids = |random: &mut Random| {
            if rows.rows() == 0 && is_trained {
                let remedy =
                    if has_codebooks { "`train` on a sample" } else { "give `centroids`, or `train` on a sample" };
                return Err(Error::invalid(argument, format!("has no rows to train on; to start empty, {remedy}")));
            }
            centroids(source, params, random, progress)
        };
        let (model, encoding) = match codes {
            Codes::None => (find_centroids(random)?, Encoding::Flat),
            Codes::Pq(pq) => {
                let shape = PqShape::new(rows.dim(), pq.pq_dim, pq.pq_bits, pq.codebook_kind)?;
                let (model, quantizer) = train_quantizer(source, find_centroids(random)?, shape, pq, random)?;
                (model, Encoding::Pq(Arc::new(quantizer)))
            }
            Codes::Rabitq(rabitq) => {
                let shape = RabitqShape::new(rows.dim(), rabitq.bits_per_dim)?;
                let model = find_centroids(random)?;
                let rotation = Rotation::random(device, shape.dim(), random)?;
                let quantizer =
                    RabitqQuantizer::new(ops_of(device), shape, params.metric, rotation, model.centroids())?;
                (model, Encoding::Rabitq(Arc::new(quantizer)))
            }
        };
        let storage = params.storage.unwrap_or(rows.element_type());
        let format = row_format(&model, &encoding, (storage, params.id_storage), params.keep_rows, expected_rows)?;
        let chosen = Random::new(0).spread(FarLimit::SAMPLE_ROWS, rows.rows());
        // A rough index serves a join, which sets its own probes.
        let far_limit = match params.training.is_rough {
            true => FarLimit::NONE,
            false => source.with_sample(&chosen, |sample| FarLimit::of(device, sample, params.metric))?,
        };
        Ok(Self {
            far_limit,
            trained_rows: is_trained.then_some(rows.rows()),
            is_rough: params.training.is_rough,
            lengths: Lengths::new(model.centroids(), params.metric),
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
