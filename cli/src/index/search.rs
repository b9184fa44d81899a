//! `nearwarp search`.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::{ArgGroup, Args};
use nearwarp::{Filter, IdSet, MISSING, SearchAlgo, SearchParams, io};

use super::{Keeping, blame};
use crate::input::Reading;
use crate::output::Output;
use crate::{DeviceArgument, Setters, progress};

#[derive(Args)]
#[command(group(ArgGroup::new("wanted").required(true).args(["k", "radius"])))]
pub struct Arguments {
    /// The index file
    index: PathBuf,
    /// The vectors to search for
    queries: PathBuf,
    /// How many neighbours to find for each query
    #[arg(short)]
    k: Option<usize>,
    /// Find every row within this: for l2 a squared distance, and for ip the least product
    #[arg(long, allow_hyphen_values = true)]
    radius: Option<f32>,
    /// Return only these ids: an integer .npy, or text
    #[arg(long, value_name = "IDS")]
    allow: Option<PathBuf>,
    /// Never return these ids
    #[arg(long, value_name = "IDS", conflicts_with = "allow")]
    deny: Option<PathBuf>,
    /// Print the recall against each query's true ids in this file
    #[arg(long, value_name = "FILE", conflicts_with = "radius")]
    truth: Option<PathBuf>,
    /// For IVF, the lists that each query searches
    #[arg(long)]
    n_probes: Option<usize>,
    /// For IVF-PQ, IVF-RaBitQ and CAGRA, the candidates that are re-ranked for each result
    #[arg(long)]
    refine_ratio: Option<f64>,
    /// For CAGRA, the best rows that a walk keeps
    #[arg(long)]
    itopk_size: Option<usize>,
    /// For CAGRA, the rows expanded in a step
    #[arg(long)]
    search_width: Option<usize>,
    /// For CAGRA, the limit on a walk's steps
    #[arg(long)]
    max_iterations: Option<usize>,
    /// For CAGRA, how the graph is searched: single-cta, multi-cta, multi-kernel or scan [default: by the batch]
    #[arg(long)]
    algo: Option<SearchAlgo>,
    /// The most memory for the results of a radius, in MiB [default: 4096]
    #[arg(long, value_name = "MIB", requires = "radius")]
    result_limit: Option<u32>,
    /// Add each query's id, from --id-column, to the results as `query_id`. Their `query` is its row number
    #[arg(long, requires = "id_column")]
    query_ids: bool,
    /// An .npz, .csv, .parquet or .ibin file. Without it, results print as a table
    #[arg(short, long)]
    output: Option<PathBuf>,
    #[command(flatten)]
    keeping: Keeping,
    #[command(flatten)]
    device: DeviceArgument,
    #[command(flatten)]
    reading: Reading,
}

pub fn run(arguments: Arguments) -> Result<()> {
    let optional_inputs = [&arguments.allow, &arguments.deny, &arguments.truth].into_iter().flatten();
    let inputs = [&arguments.index, &arguments.queries].into_iter().chain(optional_inputs);
    let output = Output::new(arguments.output.as_deref(), inputs)?;
    let params = arguments.params()?;
    let index = arguments.keeping.open(&arguments.device.open()?, &arguments.index)?;

    // Beside a file of ids, --id-column is about that file, unless the queries' ids are asked for too.
    let reading = &arguments.reading;
    let has_id_file = arguments.allow.is_some() || arguments.deny.is_some();
    let options = if has_id_file && !arguments.query_ids { reading.without_ids() } else { reading.first() };
    let options = options.queries(true).metric(index.metric()).column_order(index.column_names());
    let io::Vectors { rows: queries, ids: query_ids, .. } = options.read_vectors(&arguments.queries)?;
    let output = output.showing(query_ids.as_deref(), "--query-ids", arguments.query_ids, "query")?;
    let truth = arguments.truth.as_deref().zip(arguments.k);
    let truth = truth.map(|(path, k)| read_truth(path, reading, queries.rows(), k)).transpose()?;
    let name_the_file = |error| blame(error, &arguments.queries, None);
    if let Some(radius) = arguments.radius {
        let found = index.range_search(&queries, radius, &params).map_err(name_the_file)?;
        drop(params);
        return output.write_ranges(&found);
    }
    let found = index.search(&queries, arguments.k.unwrap_or(0), &params).map_err(name_the_file)?;
    drop(params);
    if let Some(truth) = truth {
        let hits: usize = truth
            .iter()
            .enumerate()
            .map(|(query, truth)| found.row(query).filter(|(id, _)| truth.contains(id)).count())
            .sum();
        let wanted: usize = truth.iter().map(HashSet::len).sum();
        eprintln!("recall: {:.4}", if wanted == 0 { 1.0 } else { hits as f64 / wanted as f64 });
    }
    output.write_neighbors(&found)
}

/// Each query's first `k` ids.
fn read_truth(path: &Path, reading: &Reading, queries: usize, k: usize) -> Result<Vec<HashSet<u64>>> {
    let io::IdTable { ids, columns, .. } = reading.layout().lenient(true).read_ids(path)?;
    let rows = ids.len() / columns.max(1);
    ensure!(
        rows == queries && columns >= k,
        "{}: has {rows} rows of {columns} ids, and {queries} of at least {k} are needed",
        path.display()
    );
    Ok(ids.chunks(columns.max(1)).map(|row| row[..k].iter().copied().filter(|id| *id != MISSING).collect()).collect())
}

impl Arguments {
    fn params(&self) -> Result<SearchParams> {
        let listed = |file: &Option<PathBuf>| {
            file.as_deref().map(|file| self.reading.id_list(file, false).map(IdSet::list)).transpose()
        };
        let filter = listed(&self.allow)?.map(Filter::allow).or(listed(&self.deny)?.map(Filter::deny));
        Ok(SearchParams::new()
            .with(filter.as_ref(), SearchParams::filter)
            .with(self.n_probes, SearchParams::n_probes)
            .with(self.refine_ratio, SearchParams::refine_ratio)
            .with(self.itopk_size, SearchParams::itopk_size)
            .with(self.search_width, SearchParams::search_width)
            .with(self.max_iterations, SearchParams::max_iterations)
            .with(self.algo, SearchParams::algo)
            .with(self.result_limit.map(|mebibytes| (mebibytes as usize) << 20), SearchParams::result_limit)
            .progress(progress::bar("searching")))
    }
}
