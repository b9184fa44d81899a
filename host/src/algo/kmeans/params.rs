//! The settings of a fit.

use std::ops::ControlFlow;

use crate::base::{Error, MAX_CLUSTERS, Metric, Progress, Reporter, Result, at_most};
use crate::data::{DeviceMatrix, Matrix, MatrixView};

/// Above this many clusters, two levels cost less than one.
const MAX_FLAT_CLUSTERS: usize = 1024;
const DEFAULT_OVERSAMPLING: f64 = 2.0;
const DEFAULT_SIZE_BOUNDS: (f64, f64) = (0.4, 3.0);

/// Where a fit starts from.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum KMeansInit {
    /// k-means||, the parallel form of k-means++.
    KMeansParallel,
    /// Rows drawn at random.
    Random,
    /// These centroids, one for each cluster.
    Centroids(Matrix),
    /// The same, already on the fit's device, as an earlier model's are.
    DeviceCentroids(DeviceMatrix),
}

/// The settings of [`crate::KMeans::fit`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct KMeansParams {
    pub(super) n_clusters: usize,
    pub(super) metric: Metric,
    max_iter: Option<usize>,
    pub(super) tol: f64,
    pub(super) n_init: usize,
    pub(super) seed: u64,
    pub(super) init: Option<KMeansInit>,
    pub(super) oversampling_factor: f64,
    pub(super) balanced: bool,
    hierarchical: Option<bool>,
    pub(super) size_bounds: (f64, f64),
    pub(crate) progress: Reporter,
}

impl KMeansParams {
    /// Lloyd's algorithm, with everything else automatic. Under `ip` and `cosine`, centroids have unit length.
    pub fn new(metric: Metric, n_clusters: usize) -> Self {
        Self {
            n_clusters,
            metric,
            max_iter: None,
            tol: 1e-4,
            n_init: 1,
            seed: 0,
            init: None,
            oversampling_factor: DEFAULT_OVERSAMPLING,
            balanced: false,
            hierarchical: None,
            size_bounds: DEFAULT_SIZE_BOUNDS,
            progress: Reporter::default(),
        }
    }

    /// The most rounds: 300 by default, or 20 for a balanced fit. With 0, the starting centroids are returned.
    pub fn max_iter(mut self, rounds: usize) -> Self {
        self.max_iter = Some(rounds);
        self
    }

    /// Stops once the centroids' squared movements in a round add up to at most this share of the data's typical
    /// variance in one dimension; 0.0001 by default.
    pub fn tol(mut self, share: f64) -> Self {
        self.tol = share;
        self
    }

    /// Fits this many times, and keeps the fit with the least inertia; once by default.
    pub fn n_init(mut self, fits: usize) -> Self {
        self.n_init = fits;
        self
    }

    /// The seed of every random choice; 0 by default.
    pub fn seed(mut self, seed: u64) -> Self {
        self.seed = seed;
        self
    }

    /// Where to start from: k-means|| by default, or random rows for a balanced fit.
    pub fn init(mut self, init: KMeansInit) -> Self {
        self.init = Some(init);
        self
    }

    /// Each of the five passes of k-means|| draws this many candidates for each cluster; 2 by default.
    pub fn oversampling_factor(mut self, factor: f64) -> Self {
        self.oversampling_factor = factor;
        self
    }

    /// Keeps clusters near one size, by giving up small ones to halve large ones.
    pub fn balanced(mut self, balanced: bool) -> Self {
        self.balanced = balanced;
        self
    }

    /// The sizes, as multiples of the mean, outside which a balanced fit steps in; 0.4 and 3 by default.
    pub fn size_bounds(mut self, lower: f64, upper: f64) -> Self {
        self.size_bounds = (lower, upper);
        self
    }

    /// Starts by clustering a sample coarsely and then each coarse cluster finely, so that a third as many rounds over
    /// all centroids are enough. By default, a balanced fit of over 1,024 clusters does, unless `init` is set.
    pub fn hierarchical(mut self, hierarchical: bool) -> Self {
        self.hierarchical = Some(hierarchical);
        self
    }

    /// Calls `callback` with the rounds that are done, and the most that there can be.
    pub fn progress(mut self, callback: impl Fn(Progress) -> ControlFlow<()> + Send + Sync + 'static) -> Self {
        self.progress = Reporter::new(callback);
        self
    }

    pub(super) fn rounds(&self) -> usize {
        self.max_iter.unwrap_or(if self.balanced { 20 } else { 300 })
    }

    pub(super) fn given_centroids(&self) -> Option<MatrixView<'_>> {
        match &self.init {
            Some(KMeansInit::Centroids(given)) => Some(given.view()),
            Some(KMeansInit::DeviceCentroids(given)) => Some(given.view()),
            _ => None,
        }
    }

    pub(super) fn is_hierarchical(&self) -> bool {
        self.hierarchical.unwrap_or(self.balanced && self.init.is_none() && self.n_clusters > MAX_FLAT_CLUSTERS)
    }

    /// Warns of each setting that the others leave with no effect.
    pub(super) fn warn_of_ignored(&self) {
        let is_parallel = match self.init {
            Some(KMeansInit::KMeansParallel) => true,
            Some(_) => false,
            None => !self.balanced && !self.is_hierarchical(),
        };
        if self.n_init > 1 && self.given_centroids().is_some() {
            tracing::warn!("`n_init` is ignored, since every fit from the given centroids would be the same");
        }
        if self.oversampling_factor != DEFAULT_OVERSAMPLING && !is_parallel {
            tracing::warn!("`oversampling_factor` is ignored, since the fit does not start from k-means||");
        }
        if self.size_bounds != DEFAULT_SIZE_BOUNDS && !self.balanced {
            tracing::warn!("`size_bounds` is ignored, since the fit is not `balanced`");
        }
    }

    pub(super) fn check(&self, rows: usize, dim: usize) -> Result<()> {
        let require =
            |holds: bool, argument, problem: &str| holds.then_some(()).ok_or_else(|| Error::invalid(argument, problem));
        let clusters = self.n_clusters;
        let (lower, upper) = self.size_bounds;
        self.metric.check_is_for_numbers("k-means")?;
        at_most("the number of clusters", clusters, MAX_CLUSTERS)?;
        require(clusters > 0, "n_clusters", "must be at least 1")?;
        require(clusters <= rows, "n_clusters", &format!("is {clusters}, and there are only {rows} rows"))?;
        require(self.n_init > 0, "n_init", "must be at least 1")?;
        require((0.0..f64::INFINITY).contains(&self.tol), "tol", "must be finite, and not negative")?;
        let factor = self.oversampling_factor;
        require(factor > 0.0 && factor.is_finite(), "oversampling_factor", "must be finite, and above 0")?;
        require((0.0..1.0).contains(&lower) && upper > 1.0, "size_bounds", "must be from 0 to under 1, and above 1")?;
        require(!self.is_hierarchical() || self.init.is_none(), "init", "cannot be set for a hierarchical fit")?;
        let Some(given) = self.given_centroids() else { return Ok(()) };
        let problem = format!("are {} x {}, and {clusters} x {dim} are needed", given.rows(), given.dim());
        require((given.rows(), given.dim()) == (clusters, dim), "centroids", &problem)
    }
}
