//! k-means: the fitted model, and what a fit returns.

mod costs;
mod fit;
mod hierarchy;
mod narrowing;
mod params;
mod points;
mod rebalance;
mod rounds;
mod seeding;

use self::costs::{all_distances, label_and_total};
use self::fit::{fit_centroids, normalization_for};
pub use self::params::{KMeansInit, KMeansParams};
use self::points::Points;
use self::rounds::RoundCount;
use crate::backend::ops_of;
use crate::base::{Error, MAX_CLUSTERS, MAX_DIM, Metric, NO_SLOT, Random, Result, at_most};
use crate::data::{DeviceMatrix, Matrix, MatrixView};
use crate::device::{Buffer, Device};
use crate::ops::Labelling;
use crate::store::{Centroids, RunningSums};

/// Centroids on a device.
///
/// Every method takes rows of any element type, on the host or on the device. Rows that do not fit on the device are
/// streamed through it, with the same result. A row's label is the number of its nearest centroid, exactly; of several,
/// the lowest.
///
/// ```
/// use nearwarp::{Device, KMeans, KMeansParams, Matrix, Metric};
///
/// let rows = Matrix::new(vec![0.0f32, 2.0, 10.0, 12.0], 1)?;
/// let fit = KMeans::fit(&Device::auto()?, &rows, None, &KMeansParams::new(Metric::L2, 2))?;
/// assert_eq!((fit.inertia, fit.sizes()?), (4.0, vec![2, 2]));
/// assert_eq!(fit.model.predict(&rows)?, fit.labels()?);
/// # Ok::<(), nearwarp::Error>(())
/// ```
#[derive(Debug)]
pub struct KMeans {
    centroids: Centroids,
}

/// What a fit returns.
#[derive(Debug)]
#[non_exhaustive]
pub struct Clustering {
    /// The centroids.
    pub model: KMeans,
    /// [`KMeans::cost`] of the rows that were fitted.
    pub inertia: f64,
    /// The number of rounds over all rows and all centroids.
    pub n_iter: usize,
    labels: Buffer<u32>,
}

impl Clustering {
    /// Each row's label, copied from the device.
    pub fn labels(&self) -> Result<Vec<u32>> {
        self.model.device().read(&self.labels)
    }

    /// The number of rows in each cluster.
    pub fn sizes(&self) -> Result<Vec<usize>> {
        let mut sizes = vec![0; self.model.n_clusters()];
        self.labels()?.into_iter().for_each(|label| sizes[label as usize] += 1);
        Ok(sizes)
    }
}

/// What one part of the data adds to a round of a distributed fit.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ClusterSums {
    /// For each cluster in turn, the weighted sum of its rows. Under `cosine` they are taken at unit length.
    pub sums: Vec<f64>,
    /// The weight of each cluster's rows, or with no weights, their number.
    pub counts: Vec<f64>,
}

impl KMeans {
    /// Clusters `rows`. `weights` has one for each row, none negative and not all 0.
    pub fn fit<'a>(
        device: &Device,
        rows: impl Into<MatrixView<'a>>,
        weights: Option<&[f32]>,
        params: &KMeansParams,
    ) -> Result<Clustering> {
        let rows = rows.into();
        let normalization = normalization_for(device, rows, params)?;
        params.warn_of_ignored();
        let fits = if params.given_centroids().is_some() { 1 } else { params.n_init };
        let progress = RoundCount::new(&params.progress, fits.saturating_mul(params.rounds()));
        let poll = || progress.repeat();
        let mut points = Points::new(&normalization, rows, weights)?;
        points.poll = &poll;
        if points.total_weight() == 0.0 {
            return Err(Error::invalid("weights", "are all 0"));
        }
        let mut random = Random::new(params.seed);
        let mut fit_once = |number: usize| -> Result<Clustering> {
            let report = |done: usize| progress.report(number.saturating_mul(params.rounds()).saturating_add(done));
            let labelling = Labelling::allocate(points.device(), points.len())?;
            let label = |points: &Points, centroids: &Centroids| label_and_total(points, centroids, &labelling);
            let (centroids, n_iter, inertia) = fit_centroids(&points, &labelling, params, &mut random, &report, label)?;
            report(params.rounds())?;
            Ok(Clustering { model: Self { centroids }, inertia, n_iter, labels: labelling.labels })
        };
        let first = fit_once(0)?;
        (1..fits).try_fold(first, |best, number| {
            fit_once(number).map(|fit| if fit.inertia < best.inertia { fit } else { best })
        })
    }

    /// The centroids of one fit, without its labels.
    pub(crate) fn train(device: &Device, rows: MatrixView, params: &KMeansParams) -> Result<Self> {
        let normalization = normalization_for(device, rows, params)?;
        let progress = RoundCount::new(&params.progress, params.rounds());
        let poll = || progress.repeat();
        let mut points = Points::new(&normalization, rows, None)?;
        points.poll = &poll;
        let report = |done| progress.report(done);
        let random = &mut Random::new(params.seed);
        let labelling = Labelling::allocate(points.device(), points.len())?;
        let (centroids, ..) = fit_centroids(&points, &labelling, params, random, &report, |_, _| Ok(()))?;
        Ok(Self { centroids })
    }

    /// A model with these centroids, taken as they are.
    pub fn from_centroids<'a>(device: &Device, centroids: impl Into<MatrixView<'a>>, metric: Metric) -> Result<Self> {
        metric.check_is_for_numbers("k-means")?;
        let centroids = centroids.into();
        at_most("the dimension", centroids.dim(), MAX_DIM)?;
        at_most("the number of clusters", centroids.rows(), MAX_CLUSTERS)?;
        if centroids.rows() == 0 {
            return Err(Error::invalid("centroids", "there are none"));
        }
        let ops = ops_of(device);
        let normalization = ops.fit_normalization(device, centroids, metric)?.for_centroids();
        let model = Self { centroids: Centroids::allocate(&normalization, centroids.rows(), None)? };
        ops.set_centroids(&model.centroids, &centroids.on_device("centroids", device)?, false)?;
        Ok(model)
    }

    /// Each row's label.
    pub fn predict<'a>(&self, rows: impl Into<MatrixView<'a>>) -> Result<Vec<u32>> {
        self.device().read(&self.predict_on_device(rows.into())?)
    }

    pub(crate) fn predict_on_device(&self, rows: MatrixView) -> Result<Buffer<u32>> {
        self.label(&self.points(rows, None)?, None)
    }

    pub(crate) fn memory_size(&self) -> usize {
        self.centroids.bytes()
    }

    /// The distance from each row to each centroid, in the metric's units.
    pub fn transform<'a>(&self, rows: impl Into<MatrixView<'a>>) -> Result<Matrix> {
        let distances = all_distances(&self.points(rows.into(), None)?, &self.centroids, self.metric())?;
        Matrix::new(distances, self.n_clusters())
    }

    /// The weighted sum of the rows' distances to their nearest centroids. Under `ip` it is minus the sum of the inner
    /// products, so that less is always better.
    pub fn cost<'a>(&self, rows: impl Into<MatrixView<'a>>, weights: Option<&[f32]>) -> Result<f64> {
        let points = self.points(rows.into(), weights)?;
        label_and_total(&points, &self.centroids, &Labelling::allocate(points.device(), points.len())?)
    }

    /// The sum and the count of the rows that are nearest to each centroid.
    pub fn cluster_sums<'a>(&self, rows: impl Into<MatrixView<'a>>, weights: Option<&[f32]>) -> Result<ClusterSums> {
        let device = self.device();
        let points = self.points(rows.into(), weights)?;
        let sums = device.blocking(|work| points.empty_sums(&self.centroids, work))?;
        self.label(&points, Some(&sums))?;
        let unscaled = |values: Vec<f64>| values.into_iter().map(|value| value * points.weight_unit()).collect();
        Ok(ClusterSums {
            sums: unscaled(sums.read_values(device, self.dim())?),
            counts: unscaled(sums.read_weights(device)?),
        })
    }

    /// The centroids, as f32.
    pub fn centroids(&self) -> &DeviceMatrix {
        &self.centroids.matrix
    }

    /// The number of centroids.
    pub fn n_clusters(&self) -> usize {
        self.centroids.len()
    }

    /// The number of elements in each.
    pub fn dim(&self) -> usize {
        self.centroids.normalization.dim
    }

    /// How nearness is measured.
    pub fn metric(&self) -> Metric {
        self.centroids.normalization.metric
    }

    /// The device that holds the centroids.
    pub fn device(&self) -> &Device {
        &self.centroids.normalization.device
    }

    fn points<'a>(&'a self, rows: MatrixView<'a>, weights: Option<&[f32]>) -> Result<Points<'a>> {
        rows.check_dim("rows", "the model", self.dim())?;
        Points::new(&self.centroids.normalization, rows, weights)
    }

    fn label(&self, points: &Points, sums: Option<&RunningSums>) -> Result<Buffer<u32>> {
        let labels = self.device().allocate::<u32>(points.len())?;
        self.device().blocking(|work| {
            work.fill(&labels, NO_SLOT)?;
            points.visit(work, |piece, work| points.ops().assign(piece, &self.centroids, &labels, sums, None, work))
        })?;
        Ok(labels)
    }
}
