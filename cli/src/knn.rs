//! `nearwarp knn`.

use std::path::PathBuf;

use anyhow::{Result, anyhow};
use clap::Args;
use nearwarp::{Error, KnnParams, Metric, io};

use crate::output::Output;
use crate::{DeviceArgument, progress};

#[derive(Args)]
pub struct Arguments {
    /// The vectors to search: a file, or a folder of shards that are read in name order
    base: PathBuf,
    /// The vectors to search for
    queries: PathBuf,
    /// How many neighbours to find for each query
    #[arg(short)]
    k: usize,
    /// l2 (squared), ip or cosine
    #[arg(long, default_value = "l2")]
    metric: Metric,
    /// Never give query i the base's row i, for a file that is searched for itself
    #[arg(long)]
    exclude_self: bool,
    /// The most scratch memory to use on the device, in MiB [default: 1024]
    #[arg(long, value_name = "MIB")]
    scratch_limit: Option<u32>,
    /// An .npz or .csv file. Without it, results print as a table
    #[arg(short, long)]
    output: Option<PathBuf>,
    #[command(flatten)]
    device: DeviceArgument,
}

pub fn run(arguments: Arguments) -> Result<()> {
    let output = Output::new(arguments.output.as_deref())?;
    let (base, queries) = (io::read_vectors(&arguments.base)?, io::read_vectors(&arguments.queries)?);
    let mut params =
        KnnParams::new(arguments.metric).exclude_self(arguments.exclude_self).progress(progress::bar("searching"));
    if let Some(mebibytes) = arguments.scratch_limit {
        params = params.scratch_limit((mebibytes as usize) << 20);
    }
    let found = nearwarp::knn(&arguments.device.open()?, &base, &queries, arguments.k, &params);
    drop(params);
    output.write_neighbors(&found.map_err(|error| arguments.name_the_file(error))?)
}

impl Arguments {
    fn name_the_file(&self, error: Error) -> anyhow::Error {
        let file = match error {
            Error::BadValue { argument: "queries", .. } | Error::InvalidArgument { argument: "queries", .. } => {
                &self.queries
            }
            Error::BadValue { .. } | Error::LimitExceeded { what: "the dimension", .. } => &self.base,
            _ => return error.into(),
        };
        anyhow!("{}: {error}", file.display())
    }
}
