//! `nearwarp bench`: runs a config of cuVS's benchmarks, with Google Benchmark's flags and output.

mod ann;
mod config;
mod dataset;
mod kmeans;
mod report;
mod runner;

use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Args;
use nearwarp::{Device, DeviceOptions};

use self::config::{Override, Section};
use self::report::{Format, Report};
use self::runner::{Filter, MinTime, Runner};
use crate::{DeviceName, save};

#[derive(Args)]
#[command(rename_all = "snake_case")]
pub struct Arguments {
    /// A JSON config
    config: PathBuf,
    /// The folder that the config's relative paths start from
    #[arg(long, default_value = "data", value_name = "FOLDER")]
    data_prefix: PathBuf,
    /// Run each case once for each of these values of a parameter. Several give the cross product
    #[arg(long, value_name = "KEY:V1:V2")]
    override_kv: Vec<Override>,
    /// Give freed device memory back to the driver at once
    #[arg(long)]
    no_pool: bool,
    /// Run the cases whose name matches, or with a leading `-`, those whose name does not
    #[arg(long, default_value = "all", value_name = "REGEX", allow_hyphen_values = true)]
    benchmark_filter: Filter,
    /// Repeat each case for this long, as in 2s, or this often, as in 10x
    #[arg(long, default_value = "0.5s", value_name = "TIME")]
    benchmark_min_time: MinTime,
    /// Measure each case this many times, and add the mean, the median and the spread
    #[arg(long, default_value = "1", value_name = "N")]
    benchmark_repetitions: NonZeroUsize,
    /// Also write the results to this file
    #[arg(long, value_name = "FILE")]
    benchmark_out: Option<PathBuf>,
    /// That file's format
    #[arg(long, default_value = "json", value_name = "FORMAT")]
    benchmark_out_format: Format,
    #[command(flatten)]
    device: DeviceName,
    #[command(flatten)]
    ann: ann::Options,
}

enum Config {
    Clustering(kmeans::Config),
    Indexes(ann::Config),
}

impl Config {
    fn data_files(&self) -> Vec<&PathBuf> {
        match self {
            Self::Clustering(config) => vec![&config.dataset.base_file],
            Self::Indexes(config) => config.data_files().collect(),
        }
    }

    fn read(arguments: &Arguments) -> Result<Self> {
        let root = Section::open(&arguments.config)?;
        if root.entries.contains_key("index") {
            return Ok(Self::Indexes(ann::Config::read(root, arguments)?));
        }
        ensure!(root.entries.contains_key("clustering"), "it has neither `index` nor `clustering`");
        ensure!(arguments.ann.chart.is_none(), "it is a config of k-means, and --chart draws searches");
        Ok(Self::Clustering(kmeans::Config::read(root, arguments)?))
    }
}

pub fn run(arguments: Arguments) -> Result<()> {
    save::check_distinct(arguments.benchmark_out.as_deref(), arguments.ann.chart.as_deref())?;
    let config = Config::read(&arguments).with_context(|| arguments.config.display().to_string())?;
    for output in arguments.benchmark_out.iter().chain(&arguments.ann.chart) {
        save::check(output, config.data_files().into_iter().chain([&arguments.config]))?;
    }
    let device = Device::open(&arguments.device.device, &DeviceOptions::new().pool(!arguments.no_pool))?;
    let mut runner = Runner { arguments: &arguments, report: Report::new(&device), cases: 0, failures: 0 };
    let lines = match &config {
        Config::Clustering(config) => config.run(&device, &mut runner).map(|()| Vec::new())?,
        Config::Indexes(config) => config.run(&device, &mut runner)?,
    };
    ensure!(runner.cases > 0, "no case matches --benchmark_filter");
    if let Some(path) = &arguments.benchmark_out {
        save::write(path, |out| runner.report.write(arguments.benchmark_out_format, out))?;
    }
    ensure!(runner.failures < runner.cases, "every case failed");
    if let Some(path) = &arguments.ann.chart {
        save::write(path, |out| ann::chart::write(runner.report.dataset(), &lines, out))?;
    }
    Ok(())
}
