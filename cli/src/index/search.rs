//! `nearwarp search`.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::{ArgGroup, Args};
use nearwarp::{Filter, IdSet, Index, Labels, MISSING, SearchAlgo, SearchParams, io};

use super::{Keeping, blame};
use crate::input::{Listed, Reading, labels_like};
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
    /// Return only these ids, or if the index has keys, these keys: an array of integers, a boolean for each id, or text
    #[arg(long, value_name = "IDS")]
    allow: Option<PathBuf>,
    /// Never return these
    #[arg(long, value_name = "IDS", conflicts_with = "allow")]
    deny: Option<PathBuf>,
    /// Return only rows that have this label, or if it is given again, any of them
    #[arg(long)]
    label: Vec<String>,
    /// The mean recall to reach, for which the index chooses its own settings
    #[arg(long, conflicts_with = "radius")]
    recall: Option<f64>,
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
    #[arg(long, requires = "naming_column")]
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
    let index = arguments.keeping.open(&arguments.device.open()?, &arguments.index)?;

    // Beside a file of ids, --id-column is about that file, unless the queries' ids are asked for too.
    let reading = &arguments.reading;
    let has_id_file = arguments.allow.is_some() || arguments.deny.is_some();
    let options = if has_id_file && !arguments.query_ids { reading.without_ids() } else { reading.first() };
    let options = options.queries(true).metric(index.metric()).column_order(index.column_names());
    let read = options.read_vectors(&arguments.queries)?;
    let queries = &read.rows;
    let params = arguments.params(&index, read.labels.clone())?;
    let output = output.showing(&read, "--query-ids", arguments.query_ids, "query")?;
    let truth = arguments.truth.as_deref().zip(arguments.k);
    let truth = truth.map(|(path, k)| read_truth(path, reading, queries.rows(), k)).transpose()?;
    let name_the_file = |error| blame(error, &arguments.queries, None);
    if let Some(radius) = arguments.radius {
        let found = index.range_search(queries, radius, &params).map_err(name_the_file)?;
        drop(params);
        return output.write_ranges(&found);
    }
    let found = index.search(queries, arguments.k.unwrap_or(0), &params).map_err(name_the_file)?;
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

/// Passes the rows that have any of one query's labels. A query that has none therefore gets no rows.
fn any_label_of(labels: &Labels, query: usize) -> Filter {
    labels.row(query).map(Filter::label).reduce(|a, b| a | b).unwrap_or_else(|| !Filter::all())
}

impl Arguments {
    fn listed_ids(&self, file: &Path, index: &Index) -> Result<IdSet> {
        Ok(match self.reading.listed(file, false, index)? {
            Listed::Ids(ids) => IdSet::list(ids),
            Listed::Keys(keys) => {
                let ids = index.ids_of(&keys)?;
                let mut absent = keys.iter().zip(&ids).filter(|(_, id)| id.is_none());
                if let Some((first, _)) = absent.next() {
                    let (file, count, first) = (file.display(), 1 + absent.count(), first.to_string());
                    tracing::warn!("{file}: the index lacks {count} of these {} keys, such as {first:?}", keys.len());
                }
                IdSet::list(ids.into_iter().flatten())
            }
        })
    }

    /// `labels` are those of each query, if its file has any.
    fn params(&self, index: &Index, labels: Option<Labels>) -> Result<SearchParams> {
        let listed = |file: &Option<PathBuf>| file.as_deref().map(|file| self.listed_ids(file, index)).transpose();
        let of_ids = listed(&self.allow)?.map(Filter::allow).or(listed(&self.deny)?.map(Filter::deny));
        let flagged = labels_like(self.label.iter().collect(), index);
        let of_flags = (0..flagged.len()).map(|row| any_label_of(&flagged, row)).reduce(|a, b| a | b);
        let filter = of_ids.into_iter().chain(of_flags).reduce(|a, b| a & b);
        let labels = labels.map(|labels| labels_like(labels, index));
        let filters = labels.map(|labels| Vec::from_iter((0..labels.len()).map(|row| any_label_of(&labels, row))));
        Ok(SearchParams::new()
            .with(filter.as_ref(), SearchParams::filter)
            .with(filters.as_deref(), SearchParams::filters)
            .with(self.recall, SearchParams::recall)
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
