//! `nearwarp knn`.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use nearwarp::io::{ReadOptions, Vectors};
use nearwarp::{Error, KnnParams, Matrix, Metric, Neighbors, Real, SegmentedMethod, SegmentedParams, Segments};

use crate::input::{QueryReading, Reading, naming};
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
    /// l2 (squared), ip or cosine
    #[arg(long, default_value = "l2")]
    metric: Metric,
    /// Never give query i the base's row i, for a file that is searched for itself
    #[arg(long)]
    exclude_self: bool,
    /// Where each segment of the base starts, and where the last ends: an integer .npy, or text
    #[arg(long, value_name = "FILE", requires = "query_offsets")]
    base_offsets: Option<PathBuf>,
    /// The same for the queries, each of which is then searched for within its own segment
    #[arg(long, value_name = "FILE", requires = "base_offsets")]
    query_offsets: Option<PathBuf>,
    /// How segments are searched: direct, tiled, tensor or spatial [default: by their shape]
    #[arg(long, requires = "base_offsets")]
    method: Option<SegmentedMethod>,
    /// The most scratch memory to use on the device, in MiB [default: 1024]
    #[arg(long, value_name = "MIB")]
    scratch_limit: Option<u32>,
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

pub fn run(arguments: Arguments) -> Result<()> {
    let output = Output::new(arguments.output.as_deref())?;
    let options = [arguments.reading.first(), arguments.query_reading.options(&arguments.reading)];
    let mut base = options[0].read_vectors(&arguments.base)?;
    let queries = options[1].read_vectors(&arguments.queries).map_err(QueryReading::blame)?.rows;
    if let Some((of_base, of_queries)) = arguments.base_offsets.as_ref().zip(arguments.query_offsets.as_ref()) {
        let read = |path| {
            ReadOptions::new().read_id_list(path).map(|offsets| Vec::from_iter(offsets.into_iter().map(|at| at as i64)))
        };
        let offsets = [read(of_base)?, read(of_queries)?];
        let doubles = [options[0].read_f64(&arguments.base)?, options[1].read_f64(&arguments.queries)?];
        if doubles == [None, None] {
            let sides = [Segments::new(&base.rows, &offsets[0]), Segments::new(&queries, &offsets[1])];
            return output.write_neighbors(&with_ids(arguments.search_segments(sides)?, &base));
        }
        let widened = |matrix: &Matrix| (matrix.to_f32_vec().into_iter().map(f64::from).collect(), matrix.dim());
        let [of_base, of_queries] = doubles;
        let values = [of_base.unwrap_or_else(|| widened(&base.rows)), of_queries.unwrap_or_else(|| widened(&queries))];
        let side = |at: usize| Segments::from_f64(&values[at].0, values[at].1, &offsets[at]);
        return output.write_neighbors(&with_ids(arguments.search_segments([side(0)?, side(1)?])?, &base));
    }
    // Ties go by row, so rows that are free to move are put in the order of their ids.
    let mut order = Vec::new();
    if let Some(ids) = base.ids.as_mut().filter(|ids| !ids.is_sorted() && !arguments.exclude_self) {
        order.extend(0..u32::try_from(ids.len())?);
        order.sort_by_key(|row| ids[*row as usize]);
        ids.sort_unstable();
        base.rows = base.rows.select_rows(&order)?;
    }
    let params = KnnParams::new(arguments.metric)
        .exclude_self(arguments.exclude_self)
        .with(arguments.scratch_bytes(), KnnParams::scratch_limit)
        .progress(progress::bar("searching"));
    let mut found = nearwarp::knn(&arguments.device.open()?, &base.rows, &queries, arguments.k, &params);
    drop(params);
    if let Err(Error::BadValue { argument: "base", row, .. }) = &mut found {
        *row = order.get(*row).map_or(*row, |original| *original as usize);
    }
    output.write_neighbors(&with_ids(found.map_err(|error| arguments.name_the_file(error))?, &base))
}

fn with_ids<T: Real>(mut found: Neighbors<T>, base: &Vectors) -> Neighbors<T> {
    base.ids.iter().for_each(|ids| found.map_ids(|row| ids[row as usize]));
    found
}

impl Arguments {
    fn scratch_bytes(&self) -> Option<usize> {
        self.scratch_limit.map(|mebibytes| (mebibytes as usize) << 20)
    }

    fn search_segments<T: Real>(&self, [base, queries]: [Segments<T, i64>; 2]) -> Result<Neighbors<T>> {
        let params = SegmentedParams::new(self.metric)
            .exclude_self(self.exclude_self)
            .with(self.method, SegmentedParams::method)
            .with(self.scratch_bytes(), SegmentedParams::scratch_limit);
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
