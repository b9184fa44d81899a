//! `nearwarp knn`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;
use nearwarp::io::{ReadOptions, Vectors};
use nearwarp::{Error, KnnParams, Matrix, Metric, Neighbors, Real, SegmentedMethod, SegmentedParams, Segments};

use crate::input::{MetricArgument, QueryReading, Reading, naming};
use crate::output::Output;
use crate::{DeviceArgument, Setters, progress};

#[derive(Args)]
pub struct Arguments {
    /// The vectors to search: a file, or a folder of shards that are read in name order
    base: PathBuf,
    /// The vectors to search for
    queries: PathBuf,
    /// How many neighbours to find for each query
    #[arg(short)]
    k: usize,
    #[command(flatten)]
    metric: MetricArgument,
    /// Never give query i the base's row i, for a file that is searched for itself
    #[arg(long)]
    exclude_self: bool,
    /// Add each query's id, from --id-column, to the results as `query_id`. Their `query` is its row number
    #[arg(long, requires = "naming_column")]
    query_ids: bool,
    /// Where each segment of the base starts, and where the last ends: an integer .npy, or text
    #[arg(long, value_name = "FILE", requires = "query_offsets")]
    base_offsets: Option<PathBuf>,
    /// The same for the queries, each of which is then searched for within its own segment
    #[arg(long, value_name = "FILE", requires = "base_offsets")]
    query_offsets: Option<PathBuf>,
    /// How segments are searched: direct, tiled, tensor or spatial [default: by their shape]
    #[arg(long, requires = "base_offsets")]
    method: Option<SegmentedMethod>,
    #[command(flatten)]
    scratch: ScratchArgument,
    /// An .npz, .csv, .parquet or .ibin file. Without it, results print as a table
    #[arg(short, long)]
    output: Option<PathBuf>,
    #[command(flatten)]
    device: DeviceArgument,
    #[command(flatten)]
    reading: Reading,
    #[command(flatten)]
    query_reading: QueryReading,
}

#[derive(Args)]
pub struct ScratchArgument {
    /// The most scratch memory to use on the device, in MiB [default: 1024]
    #[arg(long, value_name = "MIB")]
    scratch_limit: Option<u32>,
}

impl ScratchArgument {
    pub fn bytes(&self) -> Option<usize> {
        self.scratch_limit.map(|mebibytes| (mebibytes as usize) << 20)
    }
}

pub fn run(arguments: Arguments) -> Result<()> {
    let offset_files = arguments.base_offsets.iter().chain(&arguments.query_offsets);
    let inputs = [&arguments.base, &arguments.queries].into_iter().chain(offset_files);
    let output = Output::new(arguments.output.as_deref(), inputs)?;

    let base_options = arguments.metric.checking(arguments.reading.first());
    let base = base_options.read_vectors(&arguments.base)?;
    let metric = arguments.metric.or(base.metric);
    let query_options = arguments.query_reading.options(&arguments.reading, arguments.query_ids);
    let query_options = query_options.column_order(&*base.column_names);
    let queries = query_options.read_vectors(&arguments.queries).map_err(QueryReading::blame)?;
    let output = output.showing(&queries, "--query-ids", arguments.query_ids, "query")?;

    let Some((of_base, of_queries)) = arguments.base_offsets.as_ref().zip(arguments.query_offsets.as_ref()) else {
        return output.write_neighbors(&arguments.search(&base, &queries.rows, metric)?);
    };
    let offsets = [read_offsets(of_base)?, read_offsets(of_queries)?];
    let doubles = [base_options.read_f64(&arguments.base)?, query_options.read_f64(&arguments.queries)?];
    if doubles == [None, None] {
        let sides = [Segments::new(&base.rows, &offsets[0]), Segments::new(&queries.rows, &offsets[1])];
        return output.write_neighbors(&with_ids(arguments.search_segments(sides, metric)?, &base));
    }
    let widened = |matrix: &Matrix| (matrix.to_f32_vec().into_iter().map(f64::from).collect(), matrix.dim());
    let [of_base, of_queries] = doubles;
    let values = [of_base.unwrap_or_else(|| widened(&base.rows)), of_queries.unwrap_or_else(|| widened(&queries.rows))];
    let side = |at: usize| Segments::from_f64(&values[at].0, values[at].1, &offsets[at]);
    output.write_neighbors(&with_ids(arguments.search_segments([side(0)?, side(1)?], metric)?, &base))
}

/// Offsets start with 0, so that first line is never taken for a header.
fn read_offsets(path: &Path) -> Result<Vec<i64>> {
    let offsets = ReadOptions::new().zero_is_header(false).read_id_list(path)?;
    Ok(offsets.into_iter().map(|at| at as i64).collect())
}

fn with_ids<T: Real>(mut found: Neighbors<T>, base: &Vectors) -> Neighbors<T> {
    base.ids.iter().for_each(|ids| found.map_ids(|row| ids[row as usize]));
    base.keys.iter().for_each(|keys| found.set_keys(keys));
    found
}

/// Calls `search`, and gives its results the base's ids or keys if it has any.
pub fn search_by_ids(
    base: &Vectors,
    params: KnnParams,
    search: impl FnOnce(&KnnParams) -> nearwarp::Result<Neighbors>,
) -> nearwarp::Result<Neighbors> {
    let Some(ids) = &base.ids else { return search(&params).map(|found| with_ids(found, base)) };
    // Ties go by id, but a column of ids may repeat some. So the search is given each row's rank in their order.
    let mut by_id = Vec::from_iter(0..ids.len());
    by_id.sort_by_key(|row| ids[*row]);
    let mut ranks = vec![0; ids.len()];
    by_id.iter().enumerate().for_each(|(rank, row)| ranks[*row] = rank as u64);
    let mut found = search(&params.ids(ranks))?;
    found.map_ids(|rank| ids[by_id[rank as usize]]);
    Ok(found)
}

impl Arguments {
    fn search(&self, base: &Vectors, queries: &Matrix, metric: Metric) -> Result<Neighbors> {
        let params = KnnParams::new(metric)
            .exclude_self(self.exclude_self)
            .with(self.scratch.bytes(), KnnParams::scratch_limit)
            .progress(progress::bar("searching"));
        let device = self.device.open()?;
        let found = search_by_ids(base, params, |params| nearwarp::knn(&device, &base.rows, queries, self.k, params));
        found.map_err(|error| self.name_the_file(error))
    }

    fn search_segments<T: Real>(&self, [base, queries]: [Segments<T, i64>; 2], metric: Metric) -> Result<Neighbors<T>> {
        let params = SegmentedParams::new(metric)
            .exclude_self(self.exclude_self)
            .with(self.method, SegmentedParams::method)
            .with(self.scratch.bytes(), SegmentedParams::scratch_limit);
        let found = nearwarp::segmented_knn(&self.device.open()?, &base, &queries, self.k, &params);
        Ok(found.map_err(|error| self.name_the_file(error))?.to_host()?)
    }

    fn name_the_file(&self, error: Error) -> anyhow::Error {
        let file = match error {
            Error::BadValue { argument: "queries", .. } | Error::InvalidArgument { argument: "queries", .. } => {
                Some(&self.queries)
            }
            Error::BadValue { .. } | Error::LimitExceeded { what: "the dimension", .. } => Some(&self.base),
            Error::InvalidArgument { argument: "point offsets", .. } => self.base_offsets.as_ref(),
            Error::InvalidArgument { argument: "query offsets", .. } => self.query_offsets.as_ref(),
            _ => None,
        };
        naming(file.map(PathBuf::as_path), error)
    }
}
