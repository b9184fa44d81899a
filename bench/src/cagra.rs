//! The graph index. Every row uses an index with the default settings.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use nearwarp::{BuildAlgo, CagraIndex, CagraParams, Index, KnnParams, SearchAlgo, SearchParams, knn};

use crate::Bench;
use crate::data::{Set, SetName};
use crate::recall::{self, Curve, SMALL_BATCH_RECALL, TRUE_K, Truth, check_sample};
use crate::timing::{Measurement, percentile, timed};

pub const MAX_STEPS: usize = 512;
/// A few queries have the whole GPU to themselves, so their steps are wide.
const FEW_QUERIES: usize = 10;
const WIDE_STEP: usize = 8;
const SERVING_TIME: Duration = Duration::from_millis(300);

fn index(bench: &Bench, set: &Set) -> nearwarp::Result<CagraIndex> {
    CagraIndex::build(&bench.device, &set.base, None, &CagraParams::new(set.metric))
}

/// The effort is the number of nodes that are expanded, and the beam holds as many.
pub fn expanding(nodes: usize, width: usize, k: usize) -> SearchParams {
    SearchParams::new().itopk_size(nodes.max(k)).search_width(width).max_iterations(nodes.div_ceil(width))
}

fn curve_of<'a>(index: &'a Index, set: &'a Set) -> Curve<'a> {
    Curve::new(index, set, MAX_STEPS, &|nodes| expanding(nodes, 1, TRUE_K))
}

pub fn build(bench: &mut Bench, name: SetName) -> Result<Measurement> {
    let set = bench.sets.load(&bench.device, name)?;
    let (time, index) = bench.time_making(|| index(bench, &set))?;
    let bytes = index.memory_size() as f64 / index.len() as f64;
    let itopk = index.search_plan(1, TRUE_K, &SearchParams::new())?.itopk_size();
    let by_default = curve_of(&index.into(), &set).time(bench, &SearchParams::new())?;
    ensure!(by_default.recall >= 0.95, "recall with the default settings is {:.3}", by_default.recall);
    Ok(Measurement::milliseconds(time)
        .with("bytes_per_row", bytes)
        .with("default_itopk", itopk)
        .with("default_recall", by_default.recall)
        .with("default_ms", by_default.milliseconds))
}

/// The time of a build, and then that of a search at recall 0.95.
pub fn builder(bench: &mut Bench, name: SetName, algo: BuildAlgo) -> Result<Measurement> {
    let set = bench.sets.load(&bench.device, name)?;
    let params = CagraParams::new(set.metric).build_algo(algo);
    let (time, index) = bench.time_making(|| CagraIndex::build(&bench.device, &set.base, None, &params))?;
    let searched = curve_of(&index.into(), &set).time_at(bench, 0.95)?;
    Ok(Measurement::milliseconds(time).with("r95", searched.value))
}

pub fn search(bench: &mut Bench, name: SetName, k: usize, recall: f64) -> Result<Measurement> {
    let set = bench.sets.load(&bench.device, name)?;
    ensure!(set.truth.columns >= k, "the ground truth has fewer than {k} ids a query");
    let index = index(bench, &set)?.into();
    let params = |nodes| expanding(nodes, 1, k);
    let truth = Truth { scored: k, ..Truth::of(&set) };
    Curve { k, truth, ..Curve::new(&index, &set, MAX_STEPS, &params) }.time_at(bench, recall)
}

/// A search for many neighbours at the default settings.
pub fn large_k(bench: &mut Bench, name: SetName, queries: usize, k: usize) -> Result<Measurement> {
    let set = bench.sets.load(&bench.device, name)?;
    let index = index(bench, &set)?.into();
    let queries = set.queries.view().slice(0..queries)?;
    let exact = knn(&bench.device, &set.base, queries, k, &KnnParams::new(set.metric))?;
    let truth = Truth { ids: exact.ids(), columns: k, scored: k };
    let point = Curve { queries, k, truth, ..curve_of(&index, &set) }.time(bench, &SearchParams::new())?;
    ensure!(point.recall >= 0.95, "recall with the default settings is {:.3}", point.recall);
    Ok(Measurement::search(point.milliseconds, queries.rows()).with("recall", point.recall))
}

pub fn curve(bench: &mut Bench, name: SetName) -> Result<Measurement> {
    let set = bench.sets.load(&bench.device, name)?;
    curve_of(&index(bench, &set)?.into(), &set).trace(bench, 8)
}

/// The least effort at which queries reach recall 0.95 under the plan for a batch of this size.
fn params_for_batch(
    index: &Index,
    set: &Set,
    batch: usize,
    adjust: impl Fn(SearchParams) -> SearchParams,
) -> Result<SearchParams> {
    let Index::Cagra(cagra) = index else { unreachable!("it was built here") };
    let width = if batch <= FEW_QUERIES { WIDE_STEP } else { 2 };
    let params = |steps| {
        let wanted = adjust(expanding(steps * width, width, TRUE_K));
        // Settings that cannot be planned are passed on, for the search to report.
        cagra.search_plan(batch, TRUE_K, &wanted).map_or(wanted, |plan| plan.params().clone())
    };
    let steps = Curve::new(index, set, MAX_STEPS / width, &params).setting_for(SMALL_BATCH_RECALL)?;
    Ok(params(steps))
}

pub fn small_batches(bench: &mut Bench, name: SetName) -> Result<Measurement> {
    let set = bench.sets.load(&bench.device, name)?;
    let index = index(bench, &set)?.into();
    let time = |batch, algo: Option<SearchAlgo>| {
        let params = params_for_batch(&index, &set, batch, |params| algo.into_iter().fold(params, SearchParams::algo))?;
        curve_of(&index, &set).time_small_batch(bench, batch, &params)
    };
    Ok(recall::small_batches(|batch| time(batch, None))?
        .with("single_cta", time(1, Some(SearchAlgo::SingleCta))?)
        .with("racing", time(1, Some(SearchAlgo::MultiCtaRacing))?)
        .with("multi_kernel", time(1, Some(SearchAlgo::MultiKernel))?))
}

/// The latency of `search` for one query on the host at recall 0.95, with 1 and with 16 callers.
pub fn persistent(bench: &mut Bench, name: SetName) -> Result<Measurement> {
    let set = bench.sets.load(&bench.device, name)?;
    let index: Index = index(bench, &set)?.into();
    let persistent = params_for_batch(&index, &set, 1, |params| params.persistent(true))?;
    let launched = persistent.clone().persistent(false).algo(SearchAlgo::SingleCta);
    let first = set.host_queries.view().slice(0..1)?;
    ensure!(
        index.search(first, TRUE_K, &persistent)? == index.search(first, TRUE_K, &launched)?,
        "the persistent kernel's answer differs"
    );
    let mut alone = latencies(&index, &set, 1, &persistent)?;
    let mut crowded = latencies(&index, &set, 16, &persistent)?;
    Ok(Measurement::search(percentile(&mut alone, 50), 1)
        .with("p99", percentile(&mut alone, 99))
        .with("median_of_16", percentile(&mut crowded, 50))
        .with("p99_of_16", percentile(&mut crowded, 99))
        .with("launched", percentile(&mut latencies(&index, &set, 1, &launched)?, 50))
        .with("launched_of_16", percentile(&mut latencies(&index, &set, 16, &launched)?, 50))
        .with("by_default", percentile(&mut latencies(&index, &set, 1, &SearchParams::new().persistent(true))?, 50))
        .with("launched_by_default", percentile(&mut latencies(&index, &set, 1, &SearchParams::new())?, 50)))
}

/// The time of each call, while some threads take turns at the queries. The answers are scored afterwards.
fn latencies(index: &Index, set: &Set, callers: usize, params: &SearchParams) -> Result<Vec<Duration>> {
    let queries = set.host_queries.view();
    let started = Instant::now();
    let caller = |first: usize| {
        let mut calls = Vec::new();
        for query in (first..).step_by(callers).map(|turn| turn % queries.rows()) {
            let (found, time) = timed(|| index.search(queries.slice(query..query + 1)?, TRUE_K, params))?;
            calls.push((query, found, time));
            if started.elapsed() >= SERVING_TIME {
                break;
            }
        }
        anyhow::Ok(calls)
    };
    let by_caller: Result<Vec<_>> = std::thread::scope(|scope| {
        let threads = Vec::from_iter((0..callers).map(|first| scope.spawn(move || caller(first))));
        threads.into_iter().map(|thread| thread.join().expect("a search does not panic")).collect()
    });
    let calls = by_caller?.concat();
    let truth = Truth::of(set);
    let recall: f64 = calls.iter().map(|(query, found, _)| truth.recall(found, *query)).sum();
    check_sample(recall / calls.len() as f64, calls.len().min(queries.rows()))?;
    Ok(calls.into_iter().map(|(.., time)| time).collect())
}
