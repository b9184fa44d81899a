//! The graph index. Every row uses an index with the default settings.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use nearwarp::{BuildAlgo, CagraIndex, CagraParams, DeviceNeighbors, Index, SearchAlgo, SearchParams};

use crate::Bench;
use crate::data::{Set, SetName};
use crate::recall::{Curve, TRUE_K};
use crate::timing::Measurement;

pub const MOST_STEPS: usize = 512;
/// One query has the whole GPU, so its steps are wide.
const LONE_WIDTH: usize = 8;
const LONE_QUERIES: usize = 1000;
const SERVING_TIME: Duration = Duration::from_millis(300);

fn index(bench: &Bench, set: &Set) -> nearwarp::Result<CagraIndex> {
    CagraIndex::build(&bench.device, &set.base, None, &CagraParams::new(set.metric))
}

/// The effort is the number of nodes that are expanded, and the beam holds as many.
pub fn expanding(nodes: usize, width: usize, k: usize) -> SearchParams {
    SearchParams::new().itopk_size(nodes.max(k)).search_width(width).max_iterations(nodes.div_ceil(width))
}

pub fn build(bench: &mut Bench, name: SetName) -> Result<Measurement> {
    let set = bench.sets.load(&bench.device, name)?;
    let (time, index) = bench.time_making(|| index(bench, &set))?;
    let (bytes, itopk) = (
        index.memory_size() as f64 / index.len() as f64,
        index.search_plan(1, TRUE_K, &SearchParams::new())?.itopk_size(),
    );
    let (index, defaults) = (index.into(), |_| SearchParams::new());
    let curve = Curve::new(&index, &set, (1, 1), &defaults);
    let recall = curve.recall(&SearchParams::new())?;
    ensure!(recall >= 0.95, "recall with the default settings is {recall:.3}");
    Ok(Measurement::milliseconds(time)
        .with("bytes_per_row", bytes)
        .with("default_itopk", itopk as f64)
        .with("default_recall", recall)
        .with("default_ms", curve.time(bench, usize::MAX, &SearchParams::new())?.0))
}

/// The time of a build, and then that of a search at recall 0.95.
pub fn builder(bench: &mut Bench, name: SetName, algo: BuildAlgo) -> Result<Measurement> {
    let (set, started) = (bench.sets.load(&bench.device, name)?, Instant::now());
    let index =
        CagraIndex::build(&bench.device, &set.base, None, &CagraParams::new(set.metric).build_algo(algo))?.into();
    let (time, params) = (started.elapsed(), |nodes| expanding(nodes, 1, TRUE_K));
    let searched = Curve::new(&index, &set, (1, MOST_STEPS), &params).time_at(bench, 0.95)?;
    Ok(Measurement::milliseconds(time.as_secs_f64() * 1e3).with("r95", searched.value))
}

pub fn search(bench: &mut Bench, name: SetName, k: usize, recall: f64) -> Result<Measurement> {
    let set = bench.sets.load(&bench.device, name)?;
    ensure!(set.truth.columns >= k, "the ground truth has fewer than {k} ids a query");
    let (index, params) = (index(bench, &set)?.into(), |nodes| expanding(nodes, 1, k));
    let curve = Curve::new(&index, &set, (1, MOST_STEPS), &params);
    Curve { k, truth: (curve.truth.0, curve.truth.1, k), ..curve }.time_at(bench, recall)
}

/// The least setting at which queries reach recall 0.95 under the plan for a batch of this size.
fn lone_params(
    index: &Index,
    set: &Set,
    batch: usize,
    with: impl Fn(SearchParams) -> SearchParams,
) -> Result<SearchParams> {
    let Index::Cagra(cagra) = index else { unreachable!("it was built here") };
    let width = if batch <= 10 { LONE_WIDTH } else { 2 };
    let planned = |steps| cagra.search_plan(batch, TRUE_K, &with(expanding(steps * width, width, TRUE_K)));
    let params =
        |steps| planned(steps).map_or_else(|_| SearchParams::new().itopk_size(0), |plan| plan.params().clone());
    Ok(params(Curve::new(index, set, (1, MOST_STEPS / width), &params).setting_for(0.95)?))
}

/// The median time of a batch at recall 0.95, over different queries, so that their walks are not in the cache.
fn batch_time(bench: &Bench, index: &Index, set: &Set, batch: usize, params: &SearchParams) -> Result<f64> {
    let batch = batch.min(set.queries.rows());
    let (stream, mut output) = (bench.device.stream()?, DeviceNeighbors::new(&bench.device, batch, TRUE_K)?);
    let mut firsts = (0..=set.queries.rows() - batch).step_by(batch).cycle();
    let mut search = || {
        let first = firsts.next().unwrap_or(0);
        index.search_into(set.queries.view().slice(first..first + batch)?, TRUE_K, params, &mut output, &stream)?;
        stream.synchronize()
    };
    let times = (0..LONE_QUERIES.div_ceil(batch).max(9)).map(|_| timed(&mut search)).collect::<Result<_>>()?;
    Ok(percentiles(times)[0])
}

fn timed<T>(call: impl FnOnce() -> nearwarp::Result<T>) -> Result<Duration> {
    let started = Instant::now();
    Ok(call().map(|_| started.elapsed())?)
}

/// The median and the 99th percentile, in milliseconds.
fn percentiles(mut times: Vec<Duration>) -> [f64; 2] {
    times.sort();
    [50, 99].map(|percent| times[times.len() * percent / 100].as_secs_f64() * 1e3)
}

pub fn small_batches(bench: &mut Bench, name: SetName) -> Result<Measurement> {
    let set = bench.sets.load(&bench.device, name)?;
    let index = index(bench, &set)?.into();
    let time = |batch, algo: Option<SearchAlgo>| {
        let params = lone_params(&index, &set, batch, |params| algo.into_iter().fold(params, SearchParams::algo))?;
        batch_time(bench, &index, &set, batch, &params)
    };
    [
        ("ms_for_10", 10, None),
        ("ms_for_100", 100, None),
        ("ms_for_1000", 1000, None),
        ("single_cta", 1, Some(SearchAlgo::SingleCta)),
        ("racing", 1, Some(SearchAlgo::MultiCtaRacing)),
        ("multi_kernel", 1, Some(SearchAlgo::MultiKernel)),
    ]
    .into_iter()
    .try_fold(Measurement::milliseconds(time(1, None)?), |all, (name, batch, algo)| {
        Ok(all.with(name, time(batch, algo)?))
    })
}

/// The latency of `search` for one query on the host at recall 0.95, with 1 and with 16 callers.
pub fn persistent(bench: &mut Bench, name: SetName) -> Result<Measurement> {
    let set = bench.sets.load(&bench.device, name)?;
    let index: Index = index(bench, &set)?.into();
    let params = lone_params(&index, &set, 1, |params| params.persistent(true))?;
    let call = |query: usize, params: &SearchParams| {
        let query = query % set.host_queries.rows();
        index.search(set.host_queries.view().slice(query..query + 1)?, TRUE_K, params)
    };
    let launched = params.clone().persistent(false).algo(SearchAlgo::SingleCta);
    ensure!(call(0, &params)? == call(0, &launched)?, "the persistent kernel's answer differs");
    let latencies = |callers: usize, params: &SearchParams| -> Result<[f64; 2]> {
        let started = Instant::now();
        let caller = |first: usize| -> Result<Vec<Duration>> {
            let queries =
                (first..).step_by(callers).take_while(|query| *query == first || started.elapsed() < SERVING_TIME);
            queries.map(|query| timed(|| call(query, params))).collect()
        };
        let times = std::thread::scope(|scope| {
            let threads = Vec::from_iter((0..callers).map(|first| scope.spawn(move || caller(first))));
            threads
                .into_iter()
                .map(|thread| thread.join().expect("a search does not panic"))
                .collect::<Result<Vec<_>>>()
        })?;
        Ok(percentiles(times.concat()))
    };
    let ([median, tail], [crowded_median, crowded_tail]) = (latencies(1, &params)?, latencies(16, &params)?);
    Ok(Measurement::milliseconds(median)
        .with("p99", tail)
        .with("median_of_16", crowded_median)
        .with("p99_of_16", crowded_tail)
        .with("launched", latencies(1, &launched)?[0])
        .with("launched_of_16", latencies(16, &launched)?[0]))
}
