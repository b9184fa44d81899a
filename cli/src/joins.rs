//! `nearwarp graph` and `nearwarp dedup`, which join a file with itself.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use nearwarp::io::{Vectors, duplicates_format};
use nearwarp::{Error, JoinParams, KnnParams};

use crate::input::{MetricArgument, Reading, naming};
use crate::knn::{ScratchArgument, search_by_ids};
use crate::output::{Output, names_of};
use crate::{DeviceArgument, Setters, progress};

#[derive(Args)]
struct Base {
    /// The vectors: a file, or a folder of shards that are read in name order. They may be larger than the GPU
    base: PathBuf,
    #[command(flatten)]
    metric: MetricArgument,
    #[command(flatten)]
    scratch: ScratchArgument,
    #[command(flatten)]
    device: DeviceArgument,
}

impl Base {
    fn read(&self, reading: &Reading) -> nearwarp::Result<Vectors> {
        self.metric.checking(reading.first()).read_vectors(&self.base)
    }

    fn name_the_file(&self, error: Error) -> anyhow::Error {
        let is_its_fault = matches!(
            error,
            Error::BadValue { .. } | Error::LimitExceeded { .. } | Error::InvalidArgument { argument: "base", .. }
        );
        naming(is_its_fault.then_some(&*self.base), error)
    }
}

#[derive(Args)]
pub struct Graph {
    #[command(flatten)]
    base: Base,
    /// How many neighbours to find for each row
    #[arg(short)]
    k: usize,
    /// The share of the true neighbours to find, which takes less time [default: all of them]
    #[arg(long)]
    recall: Option<f64>,
    /// An .npz, .csv, .parquet or .ibin file. Without it, results print as a table
    #[arg(short, long)]
    output: Option<PathBuf>,
    #[command(flatten)]
    reading: Reading,
}

pub fn graph(Graph { base, k, recall, output, reading }: Graph) -> Result<()> {
    let output = Output::new(output.as_deref(), [&base.base])?;
    let vectors = base.read(&reading)?;
    let output = output.showing(&vectors, "--id-column", names_of(&vectors).is_some(), "query")?;
    let params = KnnParams::new(base.metric.or(vectors.metric))
        .with(recall, KnnParams::recall)
        .with(base.scratch.bytes(), KnnParams::scratch_limit)
        .progress(progress::bar("joining"));
    let device = base.device.open()?;
    let found = search_by_ids(&vectors, params, |params| nearwarp::knn_graph(&device, &vectors.rows, k, params));
    output.write_neighbors(&found.map_err(|error| base.name_the_file(error))?)
}

#[derive(Args)]
pub struct Dedup {
    #[command(flatten)]
    base: Base,
    /// Rows this near or nearer are duplicates: a squared distance for l2, and the least product for ip
    #[arg(long, allow_negative_numbers = true)]
    radius: f32,
    /// Give every pair of duplicates, in place of each row's group
    #[arg(long)]
    pairs: bool,
    /// The most memory that the pairs may take, in MiB [default: 4096]
    #[arg(long, value_name = "MIB", requires = "pairs")]
    result_limit: Option<u32>,
    /// An .npz, .csv or .parquet file. Without it, results print as a table
    #[arg(short, long)]
    output: Option<PathBuf>,
    #[command(flatten)]
    reading: Reading,
}

pub fn dedup(Dedup { base, radius, pairs, result_limit, output, reading }: Dedup) -> Result<()> {
    output.as_deref().map(duplicates_format).transpose()?;
    let output = Output::new(output.as_deref(), [&base.base])?;
    let vectors = base.read(&reading)?;
    let params = JoinParams::new(base.metric.or(vectors.metric))
        .with(base.scratch.bytes(), JoinParams::scratch_limit)
        .with(result_limit.map(|mebibytes| (mebibytes as usize) << 20), JoinParams::result_limit)
        .progress(progress::bar("joining"));
    let device = base.device.open()?;
    if pairs {
        let found = nearwarp::pairs_within(&device, &vectors.rows, radius, &params);
        drop(params);
        return output.write_pairs(&found.map_err(|error| base.name_the_file(error))?, &vectors);
    }
    let found = nearwarp::groups_and_keep(&device, &vectors.rows, radius, &params);
    drop(params);
    let (groups, keep) = found.map_err(|error| base.name_the_file(error))?;
    output.write_groups(&groups, &keep, &vectors)?;
    eprintln!("{} of {} rows are kept", keep.iter().filter(|keep| **keep).count(), keep.len());
    Ok(())
}
