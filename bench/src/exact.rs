//! The `exact/` rows.

use anyhow::{Context, Result, ensure};
use nearwarp::{
    DeviceMatrix, DeviceNeighbors, FlatIndex, FlatParams, Matrix, MatrixView, Metric, Neighbors, SearchParams,
};
use rayon::prelude::*;

use crate::Bench;
use crate::data::{Set, SetName};
use crate::timing::Measurement;

const OUTLIERS: usize = 100;
const OUTLIER_FACTOR: f32 = 10_000.0;

struct Run {
    milliseconds: f64,
    found: Neighbors,
    left_to_scan: usize,
}

fn timed(bench: &Bench, index: &FlatIndex, queries: MatrixView, k: usize) -> Result<Run> {
    let stream = bench.device.stream()?;
    let mut output = DeviceNeighbors::new(&bench.device, queries.rows(), k)?;
    let params = SearchParams::new();
    let milliseconds = bench.time(&stream, || index.search_into(queries, k, &params, &mut output, &stream))?;
    output.status(&stream)?;
    Ok(Run { milliseconds, found: output.to_host(&stream)?, left_to_scan: output.queries_left_to_scan(&stream)? })
}

pub fn search(bench: &mut Bench, name: SetName, batch: usize, k: usize) -> Result<Measurement> {
    let set = bench.sets.load(&bench.device, name)?;
    let index = FlatIndex::build(&bench.device, &set.base, None, &FlatParams::new(set.metric))?;
    let run = timed(bench, &index, set.queries.view().slice(0..batch.min(set.queries.rows()))?, k)?;
    check_against_truth(&set, &run.found)?;
    Ok(Measurement::search(run.milliseconds, run.found.rows()).with("queries_left_to_scan", run.left_to_scan))
}

/// One query through a call that waits, checks the query and allocates its results, as Python's do.
pub fn blocking(bench: &mut Bench, name: SetName, on_device: bool) -> Result<Measurement> {
    let set = bench.sets.load(&bench.device, name)?;
    let params = SearchParams::new();
    let index = FlatIndex::build(&bench.device, &set.base, None, &FlatParams::new(set.metric))?;
    let (milliseconds, found) = if on_device {
        let query = set.queries.view().slice(0..1)?;
        let (milliseconds, found) = bench.time_making(|| index.search_on_device(query, 10, &params))?;
        (milliseconds, found.to_host(&bench.device.stream()?)?)
    } else {
        let query = set.host_queries.view().slice(0..1)?;
        bench.time_making(|| index.search(query, 10, &params))?
    };
    check_against_truth(&set, &found).map(|()| Measurement::search(milliseconds, 1))
}

/// The time with a few very long rows, over the time without.
pub fn outliers(bench: &mut Bench, name: SetName) -> Result<Measurement> {
    let set = bench.sets.load(&bench.device, name)?;
    let mut values = set.host_base.to_f32_vec();
    let dim = set.base.dim();
    for row in fastrand::Rng::with_seed(1).choose_multiple(0..set.base.rows(), OUTLIERS) {
        values[row * dim..][..dim].iter_mut().for_each(|value| *value *= OUTLIER_FACTOR);
    }
    let with = timed_against_scan(bench, &set, MatrixView::new(&values, dim)?, Metric::L2)?;
    Ok(Measurement::ratio(with, timed_against_scan(bench, &set, set.base.view(), Metric::L2)?))
}

/// The time for each row on a whole set, over that on its first tenth.
pub fn growth(bench: &mut Bench, name: SetName) -> Result<Measurement> {
    let whole = search(bench, name, usize::MAX, 10)?.value;
    let set = bench.sets.load(&bench.device, name)?;
    let rows = set.base.rows().div_ceil(10);
    let tenth = timed_against_scan(bench, &set, set.base.view().slice(0..rows)?, set.metric)?;
    Ok(Measurement::ratio(whole * rows as f64 / set.base.rows() as f64, tenth))
}

/// Searches rows of random bits, and holds the first queries' answers to a count on the host.
pub fn hamming(bench: &mut Bench, rows: usize, bits: usize, queries: usize) -> Result<Measurement> {
    const CHECKED_QUERIES: usize = 32;
    let words = bits / u64::BITS as usize;
    let mut random = fastrand::Rng::with_seed(1);
    let [base, queries] = [rows, queries].map(|count| Vec::from_iter((0..count * words).map(|_| random.u64(..))));
    let resident = |values: &[u64]| {
        DeviceMatrix::new(&bench.device, MatrixView::new(bytemuck::cast_slice::<_, u8>(values), bits / 8)?)
    };
    let index = FlatIndex::build(&bench.device, &resident(&base)?, None, &FlatParams::new(Metric::Hamming))?;
    let run = timed(bench, &index, resident(&queries)?.view(), 10)?;
    queries.par_chunks(words).take(CHECKED_QUERIES).enumerate().try_for_each(|(number, query)| {
        let distance = |row: &[u64]| row.iter().zip(query).map(|(x, q)| (x ^ q).count_ones()).sum::<u32>();
        let mut all = Vec::from_iter(base.chunks(words).map(distance).zip(0u64..));
        let (best, ..) = all.select_nth_unstable(run.found.k());
        best.sort_unstable();
        let truth = best.iter().map(|(distance, row)| (*row, *distance as f32));
        ensure!(run.found.row(number).eq(truth), "query {number} differs from the count on the host");
        Ok(())
    })?;
    Ok(Measurement::search(run.milliseconds, run.found.rows()).with("queries_left_to_scan", run.left_to_scan))
}

/// Times a base that has no published truth, and holds it to the plain f32 scan, bit for bit.
fn timed_against_scan(bench: &Bench, set: &Set, base: MatrixView, metric: Metric) -> Result<f64> {
    let index = FlatIndex::build(&bench.device, base, None, &FlatParams::new(metric))?;
    let run = timed(bench, &index, set.queries.view(), 10)?;
    let checked = set.queries.view().slice(0..bench.check_queries.min(set.queries.rows()))?;
    let truth = index.search(checked, 10, &SearchParams::new().tensor_cores(false))?;
    (0..truth.rows()).try_for_each(|query| {
        ensure!(run.found.row(query).eq(truth.row(query)), "query {query} differs from the f32 scan");
        Ok(())
    })?;
    Ok(run.milliseconds)
}

/// The f64 value of a metric, and the most that f32 rounding could move it.
fn evaluate(metric: Metric, query: &[f32], row: &[f32]) -> (f64, f64) {
    let sum =
        |term: fn(f64, f64) -> f64| query.iter().zip(row).map(|(q, x)| term((*q).into(), (*x).into())).sum::<f64>();
    let rounding = (query.len() as f64 / 8.0 + 16.0) * f64::from(f32::EPSILON) / 2.0;
    match metric {
        Metric::L2 => (sum(|q, x| (q - x).powi(2)), rounding * sum(|q, x| (q - x).powi(2))),
        Metric::InnerProduct => (sum(|q, x| q * x), rounding * sum(|q, x| (q * x).abs())),
        _ => {
            (1.0 - sum(|q, x| q * x) / (sum(|q, _| q * q) * sum(|_, x| x * x)).sqrt().max(f64::MIN_POSITIVE), rounding)
        }
    }
}

fn row_of(matrix: &Matrix, row: u64) -> Result<Vec<f32>> {
    matrix.row_f32(row as usize).with_context(|| format!("there is no row {row}"))
}

/// At each rank, our row must be as near as the true one, ties and f32 rounding aside, and report its own distance.
fn check_against_truth(set: &Set, found: &Neighbors) -> Result<()> {
    ensure!(found.k() <= set.truth.columns, "the ground truth has only {} ids a query", set.truth.columns);
    (0..found.rows()).into_par_iter().try_for_each(|query| {
        let values = row_of(&set.host_queries, query as u64)?;
        let truth = &set.truth.ids[query * set.truth.columns..];
        for (rank, ((id, reported), true_id)) in found.row(query).zip(truth).enumerate() {
            let (ours, slack) = evaluate(set.metric, &values, &row_of(&set.host_base, id)?);
            let (best, true_slack) = evaluate(set.metric, &values, &row_of(&set.host_base, *true_id)?);
            ensure!((ours - best).abs() <= slack + true_slack, "query {query}, rank {rank}: row {id}, not {true_id}");
            ensure!((ours - f64::from(reported)).abs() <= slack, "query {query}, rank {rank}: {reported}, not {ours}");
            ensure!(found.row(query).take(rank).all(|(earlier, _)| earlier != id), "query {query} has row {id} twice");
        }
        Ok(())
    })
}
