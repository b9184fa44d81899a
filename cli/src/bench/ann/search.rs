//! Timing searches, and scoring their recall.

use std::collections::HashSet;
use std::num::NonZeroUsize;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;
use std::{iter, thread};

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use nearwarp::{
    Device, DeviceMatrix, DeviceNeighbors, Filter, IdSet, Index, KnnParams, MISSING, MatrixView, SearchParams, Stream,
    io,
};
use serde_json::{Map, Value};

use super::Config;
use super::algorithms::Recipe;
use super::chart::Point;
use crate::Setters;
use crate::bench::config::Section;
use crate::bench::report::Measured;
use crate::bench::runner::{MinTime, Stopwatch};

const FILTER_SEED: u64 = 42;
const MAX_THREADS: usize = 1024;

#[derive(Args)]
#[command(next_help_heading = "For configs of indexes")]
pub struct Options {
    /// Only build the indexes, and save each to its `file`
    #[arg(long, conflicts_with = "search")]
    pub build: bool,
    /// Only search the indexes, which --build has saved
    #[arg(long)]
    pub search: bool,
    /// Have --build replace the files that exist, in place of skipping their indexes
    #[arg(long, requires = "build")]
    pub force: bool,
    /// The folder that each index's `file` starts from
    #[arg(long = "index_prefix", default_value = "index", value_name = "FOLDER")]
    pub index_prefix: PathBuf,
    /// Whether one thread searches, or several at once
    #[arg(long, default_value = "latency")]
    mode: Mode,
    /// The numbers of threads in throughput mode, doubling from MIN to MAX; by default from 1 to the CPU's
    #[arg(long, value_name = "MIN[:MAX]", value_parser = thread_range)]
    threads: Option<RangeInclusive<usize>>,
    /// Queue batch after batch, and wait only at the end
    #[arg(long)]
    no_lap_sync: bool,
    /// Draw recall against queries per second, as an SVG
    #[arg(long, value_name = "FILE")]
    pub chart: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Mode {
    Latency,
    Throughput,
}

fn thread_range(text: &str) -> Result<RangeInclusive<usize>> {
    let (least, most) = text.split_once(':').unwrap_or((text, text));
    let least = least.parse()?;
    let most = most.parse()?;
    ensure!(1 <= least && least <= most && most <= MAX_THREADS, "1 <= MIN <= MAX <= {MAX_THREADS} is needed");
    Ok(least..=most)
}

impl Options {
    /// Latency mode has one run, whose name gives no number of threads.
    pub fn thread_counts(&self) -> Vec<Option<usize>> {
        if self.mode == Mode::Latency {
            return vec![None];
        }
        let all = || 1..=thread::available_parallelism().map_or(1, usize::from);
        let (least, most) = self.threads.clone().unwrap_or_else(all).into_inner();
        iter::successors(Some(least), |count| (*count < most).then(|| most.min(2 * count))).map(Some).collect()
    }
}

/// The queries and their true neighbours.
pub struct Workload {
    queries: DeviceMatrix,
    truth: Vec<u64>,
    truth_columns: usize,
    filter: Option<Filter>,
}

impl Workload {
    pub fn load(config: &Config, device: &Device, base: MatrixView) -> Result<Self> {
        let path = config.query_file.display();
        let queries = DeviceMatrix::new(device, &config.dataset.read_vectors(&config.query_file)?)?;
        ensure!(queries.dim() == base.dim(), "{path}: has {} dimensions, and the base {}", queries.dim(), base.dim());
        let mut random = fastrand::Rng::with_seed(FILTER_SEED);
        let passed = |rate: f64| Vec::from_iter((0..base.rows() as u64).filter(|_| random.f64() >= rate));
        let allowed = config.filtering_rate.filter(|rate| *rate > 0.0).map(passed);
        let filter = allowed.clone().map(|rows| Filter::allow(IdSet::list(rows)));
        // A file has the neighbours among all rows, so under a filter they are found anew.
        let (truth, truth_columns) = if let Some(file) = config.truth_file.as_ref().filter(|_| filter.is_none()) {
            let io::IdTable { ids, columns, .. } = io::read_ids(file)?;
            let rows = ids.len() / columns.max(1);
            let file = file.display();
            ensure!(rows == queries.rows(), "{file}: has {rows} rows, and there are {} queries", queries.rows());
            (ids, columns)
        } else {
            let searches = config.entries.iter().flat_map(|entry| &entry.searches);
            let k = searches.map(|search| search.k).max().unwrap_or(0).min(base.rows());
            (exact_ids(device, base, allowed.as_deref(), &queries, k, &KnnParams::new(config.metric))?, k)
        };
        Ok(Self { queries, truth, truth_columns, filter })
    }

    fn params(&self, search: &Search) -> SearchParams {
        search.params.clone().with(self.filter.as_ref(), SearchParams::filter)
    }

    fn recall(&self, index: &Index, search: &Search) -> Result<f64> {
        let wanted = search.k.min(index.len());
        let columns = self.truth_columns;
        ensure!(wanted <= columns, "k is {}, and the ground truth has only {columns} neighbours", search.k);
        let mut hits = 0;
        let params = self.params(search);
        // The plan depends on the size of the batch.
        for first in (0..self.queries.rows()).step_by(search.batch) {
            let batch = self.queries.view().slice(first..self.queries.rows().min(first + search.batch))?;
            for (query, found) in index.search(batch, search.k, &params)?.ids().chunks(search.k).enumerate() {
                let truth: HashSet<_> = self.truth[(first + query) * columns..][..wanted].iter().collect();
                hits += found.iter().filter(|id| **id != MISSING && truth.contains(id)).count();
            }
        }
        let true_ids =
            self.truth.chunks(columns.max(1)).flat_map(|row| &row[..wanted]).filter(|id| **id != MISSING).count();
        Ok(hits as f64 / true_ids.max(1) as f64)
    }
}

/// The true neighbours among the `allowed` rows, or among all. The base need not fit on the device.
fn exact_ids(
    device: &Device,
    base: MatrixView,
    allowed: Option<&[u64]>,
    queries: &DeviceMatrix,
    k: usize,
    params: &KnnParams,
) -> Result<Vec<u64>> {
    let Some(allowed) = allowed else { return Ok(nearwarp::knn(device, base, queries, k, params)?.into_parts().0) };
    let rows = base.select_rows(&Vec::from_iter(allowed.iter().map(|row| *row as u32)))?;
    Ok(nearwarp::knn(device, &rows, queries, k, &params.clone().ids(allowed))?.into_parts().0)
}

pub struct Search {
    pub name: String,
    pub parameters: Map<String, Value>,
    params: SearchParams,
    batch: usize,
    k: usize,
    /// Whether queries come from the host one by one, as the persistent kernel takes them.
    is_served: bool,
}

impl Search {
    pub fn read(
        name: String,
        mut section: Section,
        (batch, k): (NonZeroUsize, NonZeroUsize),
        recipe: &mut Recipe,
        is_on_host: bool,
    ) -> Result<Self> {
        // cuvs-bench takes `batch_size` as another name for `n_queries`.
        if !section.entries.contains_key("n_queries")
            && let Some(batch) = section.optional::<NonZeroUsize>("batch_size")?
        {
            section.entries.insert("n_queries".into(), batch.get().into());
        }
        let mut parameters = section.entries.clone();
        let batch = section.optional("n_queries")?.unwrap_or(batch).get();
        let k = section.optional("k")?.unwrap_or(k).get();
        parameters.extend([("n_queries".into(), batch.into()), ("k".into(), k.into())]);
        let persistent = matches!(recipe, Recipe::Cagra(_)) && section.optional("persistent")?.unwrap_or(false);
        let params = recipe.read_search(&mut section, is_on_host)?.persistent(persistent);
        section.finish();
        Ok(Self { name, parameters, params, batch, k, is_served: persistent && batch == 1 })
    }

    pub fn measure(
        &self,
        index: &Index,
        workload: &Workload,
        timer: MinTime,
        threads: Option<usize>,
        options: &Options,
    ) -> Result<(Measured, Point)> {
        let queries = &workload.queries;
        let device = index.device();
        let threads = threads.unwrap_or(1);
        let batches = NonZeroUsize::new(queries.rows() / self.batch)
            .with_context(|| format!("a batch is {} queries, and there are only {}", self.batch, queries.rows()))?;
        let recall = workload.recall(index, self)?;
        let params = workload.params(self);
        let on_host = self.is_served.then(|| queries.to_host()).transpose()?;
        let queue = |number: usize, output: &mut DeviceNeighbors, stream: &Stream| {
            if let Some(queries) = &on_host {
                return index
                    .search(queries.view().slice(number % batches..number % batches + 1)?, self.k, &params)
                    .map(drop);
            }
            let batch = queries.view().slice(number % batches * self.batch..(number % batches + 1) * self.batch)?;
            index.search_into(batch, self.k, &params, output, stream)
        };
        let warm = |_| {
            let mut output = DeviceNeighbors::new(device, self.batch, self.k)?;
            let stream = device.stream()?;
            queue(0, &mut output, &stream).and(stream.synchronize()).map(|()| (output, stream))
        };
        let lanes = (0..threads).map(warm).collect::<nearwarp::Result<Vec<_>>>()?;
        let serve = |first: usize, (mut output, stream): (DeviceNeighbors, Stream)| -> Result<(u64, Duration)> {
            let started = Stopwatch::start();
            let mut numbers = (first..).step_by(threads);
            let (laps, ()) = timer.repeat(|| {
                queue(numbers.next().unwrap_or(0), &mut output, &stream)?;
                Ok(if options.no_lap_sync { Ok(()) } else { stream.synchronize() }?)
            })?;
            stream.synchronize()?;
            Ok((laps, started.real_time()))
        };
        let started = Stopwatch::start();
        let runs = thread::scope(|scope| {
            let spawn = |(first, lane)| scope.spawn(move || serve(first, lane));
            let running: Vec<_> = lanes.into_iter().enumerate().map(spawn).collect();
            running.into_iter().map(|run| run.join().expect("searches do not panic")).collect::<Result<Vec<_>>>()
        })?;
        let laps: u64 = runs.iter().map(|(laps, _)| laps).sum();
        let measured = started.stop(laps);
        let total = laps as f64 * self.batch as f64;
        let seconds = measured.seconds_each() * laps as f64;
        let latency = runs.iter().map(|(_, time)| time.as_secs_f64()).sum::<f64>() / laps as f64;
        let counted = measured
            .count("Recall", recall)
            .count("Latency", latency)
            .count("GPU", latency)
            .count("end_to_end", seconds)
            .count("total_queries", total)
            .count("items_per_second", total / seconds);
        Ok((counted, Point { recall, queries_per_second: total / seconds }))
    }
}
