//! `nearwarp kmeans`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};
use nearwarp::io::{self, Vectors};
use nearwarp::{Error, KMeans, KMeansInit, KMeansParams};

use crate::input::{MetricArgument, Reading, naming};
use crate::output::Output;
use crate::{DeviceArgument, Setters, progress, save};

#[derive(Clone, Copy, ValueEnum)]
enum Init {
    /// k-means||, the parallel form of k-means++
    KmeansParallel,
    Random,
}

#[derive(Args)]
pub struct Arguments {
    /// The vectors to cluster: a file, or a folder of shards that are read in name order
    base: PathBuf,
    /// How many clusters to make
    #[arg(long, value_name = "K")]
    n_clusters: usize,
    #[command(flatten)]
    metric: MetricArgument,
    /// Keep the clusters near one size
    #[arg(long)]
    balanced: bool,
    /// The sizes, as multiples of the mean, outside which a balanced fit steps in [default: 0.4 3]
    #[arg(long, num_args = 2, value_names = ["LOWER", "UPPER"], requires = "balanced")]
    size_bounds: Option<Vec<f64>>,
    /// Whether to start from two levels of clusters [default: when balanced, with over 1,024 clusters]
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    hierarchical: Option<bool>,
    /// The seed of every random choice
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// The most rounds [default: 300, or 20 when balanced]
    #[arg(long)]
    max_iter: Option<usize>,
    /// The movement at which the rounds stop, as a share of the data's variance [default: 0.0001]
    #[arg(long)]
    tol: Option<f64>,
    /// How many fits to make; the best is kept
    #[arg(long, default_value_t = 1)]
    n_init: usize,
    /// Where to start from [default: kmeans-parallel, or random when balanced]
    #[arg(long)]
    init: Option<Init>,
    /// Start from the centroids in this file
    #[arg(long, value_name = "FILE", conflicts_with = "init")]
    init_centroids: Option<PathBuf>,
    /// The candidates for each cluster in each pass of kmeans-parallel [default: 2]
    #[arg(long)]
    oversampling_factor: Option<f64>,
    /// A file of vectors that holds one weight for each row
    #[arg(long, value_name = "FILE")]
    weights: Option<PathBuf>,
    /// Also write the centroids, to an .npy or .fbin file
    #[arg(long, value_name = "FILE")]
    centroids_out: Option<PathBuf>,
    /// Add each row's id, from --id-column, to the labels as `id`. Their `row` is its number
    #[arg(long, requires = "naming_column")]
    row_ids: bool,
    /// An .npz, .csv, .parquet or .ibin file. Without it, the labels print as a table
    #[arg(short, long)]
    output: Option<PathBuf>,
    #[command(flatten)]
    device: DeviceArgument,
    #[command(flatten)]
    reading: Reading,
}

pub fn run(arguments: Arguments) -> Result<()> {
    let inputs = || [&arguments.base].into_iter().chain(&arguments.weights);
    let output = Output::new(arguments.output.as_deref(), inputs().chain(&arguments.init_centroids))?;
    if let Some(path) = &arguments.centroids_out {
        io::check_vectors_name(path)?;
        // The new centroids may replace those that the fit started from, to go on from them next time.
        save::check(path, inputs())?;
    }
    let vectors = arguments.metric.checking(arguments.reading.first()).read_vectors(&arguments.base)?;
    let output = output.showing(&vectors, "--row-ids", arguments.row_ids, "row")?;
    let base = &vectors.rows;
    let weights = arguments.read_weights()?;
    let params = arguments.params(&vectors)?.progress(progress::bar("clustering"));
    let fit = KMeans::fit(&arguments.device.open()?, base, weights.as_deref(), &params);
    drop(params);
    let fit = fit.map_err(|error| arguments.name_the_file(error))?;
    let centroids = fit.model.centroids().to_host()?;
    let mut sizes = fit.sizes()?;
    output.write_clusters(&centroids, &fit.labels()?)?;
    arguments.centroids_out.iter().try_for_each(|path| io::write_vectors(path, &centroids))?;

    sizes.sort_unstable();
    let [least, median, most] = [0, sizes.len() / 2, sizes.len() - 1].map(|at| sizes[at]);
    let mean = base.rows() as f64 / sizes.len() as f64;
    let empty = sizes.partition_point(|size| *size == 0);
    eprintln!("inertia: {}\nrounds: {}", fit.inertia, fit.n_iter);
    eprintln!("cluster sizes: {least} to {most}, median {median}, mean {mean:.1}, {empty} empty");
    Ok(())
}

impl Arguments {
    fn read_weights(&self) -> Result<Option<Vec<f32>>> {
        let Some(path) = &self.weights else { return Ok(None) };
        let weights = self.reading.other().read_vectors(path)?.rows;
        ensure!(weights.rows() == 1 || weights.dim() == 1, "{}: weights are one row or one column", path.display());
        Ok(Some(weights.to_f32_vec()))
    }

    fn params(&self, base: &Vectors) -> Result<KMeansParams> {
        let like_base = self.reading.other().column_order(&*base.column_names);
        let init = match (&self.init_centroids, self.init) {
            (Some(path), _) => Some(KMeansInit::Centroids(like_base.read_vectors(path)?.rows)),
            (None, Some(Init::KmeansParallel)) => Some(KMeansInit::KMeansParallel),
            (None, Some(Init::Random)) => Some(KMeansInit::Random),
            (None, None) => None,
        };
        Ok(KMeansParams::new(self.metric.or(base.metric), self.n_clusters)
            .balanced(self.balanced)
            .seed(self.seed)
            .n_init(self.n_init)
            .with(init, KMeansParams::init)
            .with(self.hierarchical, KMeansParams::hierarchical)
            .with(self.max_iter, KMeansParams::max_iter)
            .with(self.tol, KMeansParams::tol)
            .with(self.oversampling_factor, KMeansParams::oversampling_factor)
            .with(self.size_bounds.as_ref(), |params, bounds| params.size_bounds(bounds[0], bounds[1])))
    }

    fn name_the_file(&self, error: Error) -> anyhow::Error {
        let file = match error {
            Error::BadValue { argument, .. } | Error::InvalidArgument { argument, .. } => match argument {
                "rows" | "n_clusters" => Some(&self.base),
                "centroids" => self.init_centroids.as_ref(),
                "weights" => self.weights.as_ref(),
                _ => None,
            },
            Error::LimitExceeded { what: "the dimension", .. } => Some(&self.base),
            _ => None,
        };
        naming(file.map(PathBuf::as_path), error)
    }
}
