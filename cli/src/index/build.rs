//! `nearwarp build`.

use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::{Args, ValueEnum};
use nearwarp::io::{Shards, Vectors};
use nearwarp::{
    BuildAlgo, CagraIndex, CagraParams, CodebookKind, Compression, Device, ElementType, FlatIndex, FlatParams,
    IdStorage, Index, IvfFlatIndex, IvfFlatParams, IvfPqIndex, IvfPqParams, IvfRabitqIndex, IvfRabitqParams, KeptRows,
};

use super::{blame, save_locked};
use crate::input::{MetricArgument, Reading};
use crate::{DeviceArgument, Setters, progress, save};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Kind {
    Flat,
    IvfFlat,
    IvfPq,
    IvfRabitq,
    Cagra,
}

#[derive(Args)]
pub struct Arguments {
    /// The vectors to index: a file, or a folder of shards that are read in name order
    base: PathBuf,
    /// The kind of index
    #[arg(long)]
    kind: Kind,
    /// An id for each row: an integer .npy, or text [default: row numbers]
    #[arg(long, value_name = "FILE")]
    ids: Option<PathBuf>,
    #[command(flatten)]
    metric: MetricArgument,
    /// The type in which rows are kept: f32, f16, bf16, i8 or u8 [default: the file's]
    #[arg(long)]
    storage: Option<ElementType>,
    /// Where the rows themselves are kept: device or host [default: none for codes, and else the device if they fit]
    #[arg(long)]
    keep_rows: Option<KeptRows>,
    /// The seed of every random choice
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// The index file to write
    #[arg(short, long)]
    output: PathBuf,
    #[command(flatten)]
    device: DeviceArgument,
    #[command(flatten)]
    reading: Reading,
    #[command(flatten)]
    lists: Lists,
    #[command(flatten)]
    codes: Codes,
    /// The bits for each dimension, from 1 to 8 [default: 4]
    #[arg(long, help_heading = "For ivf-rabitq")]
    bits_per_dim: Option<u32>,
    #[command(flatten)]
    graph: Graph,
}

#[derive(Args, Default, PartialEq)]
#[command(next_help_heading = "For ivf-flat, ivf-pq and ivf-rabitq")]
struct Lists {
    /// The number of lists [default: the root of the number of rows]
    #[arg(long)]
    n_lists: Option<usize>,
    /// The rounds of k-means [default: 10]
    #[arg(long)]
    kmeans_n_iters: Option<usize>,
    /// The share of the rows that trains [default: up to 256 for each list]
    #[arg(long)]
    kmeans_trainset_fraction: Option<f64>,
    /// Where ids are kept: device64, device32, host or none [default: device64]
    #[arg(long)]
    id_storage: Option<IdStorage>,
}

#[derive(Args, Default, PartialEq)]
#[command(next_help_heading = "For ivf-pq")]
struct Codes {
    /// The number of codes in a row [default: one for 2 dimensions, or above 128, for 4]
    #[arg(long)]
    pq_dim: Option<usize>,
    /// The bits in a code, from 4 to 8 [default: 8]
    #[arg(long)]
    pq_bits: Option<u32>,
    /// What shares a codebook: subspace or cluster [default: subspace]
    #[arg(long)]
    codebook_kind: Option<CodebookKind>,
    /// Turn the rows at random before coding them
    #[arg(long)]
    force_random_rotation: bool,
}

#[derive(Args, Default, PartialEq)]
#[command(next_help_heading = "For cagra")]
struct Graph {
    /// The edges from each row [default: 64]
    #[arg(long)]
    graph_degree: Option<usize>,
    /// The nearest rows that they are chosen from [default: twice as many]
    #[arg(long)]
    intermediate_graph_degree: Option<usize>,
    /// How those are found: exact, clusters, ivf-pq or nn-descent [default: exact or clusters, by size]
    #[arg(long)]
    build_algo: Option<BuildAlgo>,
    /// The bits for each value of the copy that a search walks on: 8, 4 or none [default: as few as keep recall]
    #[arg(long)]
    compression: Option<Compression>,
}

pub fn run(arguments: Arguments) -> Result<()> {
    let Arguments { kind, lists, codes, graph, output, .. } = &arguments;
    let has_lists = !matches!(kind, Kind::Flat | Kind::Cagra);
    match () {
        () if *lists != Lists::default() && !has_lists => {
            bail!("--n-lists, --id-storage and the --kmeans flags are for --kind ivf-flat, ivf-pq and ivf-rabitq")
        }
        () if arguments.bits_per_dim.is_some() && *kind != Kind::IvfRabitq => {
            bail!("--bits-per-dim is for --kind ivf-rabitq")
        }
        () if *codes != Codes::default() && *kind != Kind::IvfPq => {
            bail!("the flags of codes, such as --pq-dim, are for --kind ivf-pq")
        }
        () if *graph != Graph::default() && *kind != Kind::Cagra => {
            bail!("the flags of a graph, such as --graph-degree, are for --kind cagra")
        }
        () => save::check(output, [&arguments.base].into_iter().chain(&arguments.ids))?,
    }
    let id_file = arguments.ids.as_deref();
    let checking = |options| arguments.metric.checking(options);
    // Lists take their rows a shard at a time, so their base may be larger than host memory.
    let (index, column_names) = if has_lists {
        let base = arguments.reading.shards(&arguments.base, id_file, checking)?;
        (arguments.build_lists(&arguments.device.open()?, &base), base.column_names)
    } else {
        let base = arguments.reading.rows(&arguments.base, id_file, checking)?;
        (arguments.build_whole(&arguments.device.open()?, &base), base.column_names)
    };
    let index = index.map_err(|error| blame(error, &arguments.base, id_file))?;
    index.set_column_names(column_names)?;
    save_locked(&index, output)
}

/// The settings that every approximate index takes.
macro_rules! trained {
    ($params:ident, $arguments:ident, $metric:ident) => {
        $params::new($metric)
            .with($arguments.storage, $params::storage)
            .with($arguments.keep_rows, $params::keep_rows)
            .seed($arguments.seed)
            .progress(progress::bar("building"))
    };
}

impl Arguments {
    fn build_lists(&self, device: &Device, base: &Shards) -> nearwarp::Result<Index> {
        let Self { lists, codes, .. } = self;
        let metric = self.metric.or(base.metric);
        let tags = &base.tags();
        macro_rules! listed {
            ($params:ident) => {
                trained!($params, self, metric)
                    .with(lists.n_lists, $params::n_lists)
                    .with(lists.kmeans_n_iters, $params::kmeans_n_iters)
                    .with(lists.kmeans_trainset_fraction, $params::kmeans_trainset_fraction)
                    .with(lists.id_storage, $params::id_storage)
            };
        }
        Ok(match self.kind {
            Kind::IvfPq => {
                let params = listed!(IvfPqParams)
                    .with(codes.pq_dim, IvfPqParams::pq_dim)
                    .with(codes.pq_bits, IvfPqParams::pq_bits)
                    .with(codes.codebook_kind, IvfPqParams::codebook_kind)
                    .force_random_rotation(codes.force_random_rotation);
                IvfPqIndex::build_from_shards(device, base, tags, &params)?.into()
            }
            Kind::IvfRabitq => {
                let params = listed!(IvfRabitqParams).with(self.bits_per_dim, IvfRabitqParams::bits_per_dim);
                IvfRabitqIndex::build_from_shards(device, base, tags, &params)?.into()
            }
            _ => IvfFlatIndex::build_from_shards(device, base, tags, &listed!(IvfFlatParams))?.into(),
        })
    }

    fn build_whole(&self, device: &Device, base: &Vectors) -> nearwarp::Result<Index> {
        let Self { storage, keep_rows, graph, .. } = self;
        let metric = self.metric.or(base.metric);
        let tags = &base.tags();
        if self.kind == Kind::Flat {
            let params =
                FlatParams::new(metric).with(*storage, FlatParams::storage).with(*keep_rows, FlatParams::keep_rows);
            return Ok(FlatIndex::build_with(device, &base.rows, tags, &params)?.into());
        }
        let params = trained!(CagraParams, self, metric)
            .with(graph.graph_degree, CagraParams::graph_degree)
            .with(graph.intermediate_graph_degree, CagraParams::intermediate_graph_degree)
            .with(graph.build_algo, CagraParams::build_algo)
            .with(graph.compression, CagraParams::compression);
        Ok(CagraIndex::build_with(device, &base.rows, tags, &params)?.into())
    }
}
