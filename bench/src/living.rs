//! Indexes that are filtered, changed and saved.

use std::time::Instant;

use anyhow::{Result, ensure};
use nearwarp::{
    CagraIndex, CagraParams, DeviceMatrix, Filter, FlatIndex, FlatParams, IdSet, Index, IvfFlatIndex, IvfFlatParams,
    MatrixView, SearchParams,
};

use crate::Bench;
use crate::cagra::{MAX_STEPS, expanding};
use crate::data::{Set, SetName};
use crate::recall::{Curve, TRUE_K, Truth};
use crate::timing::Measurement;

const LISTS: usize = 1024;
const SHARES: [(f64, [&str; 2]); 5] = [
    (0.9, ["random_90", "near_90"]),
    (0.5, ["random_50", "near_50"]),
    (0.1, ["random_10", "near_10"]),
    (0.01, ["random_1", "near_1"]),
    (0.001, ["random_0.1", "near_0.1"]),
];
const RANGE_QUERIES: usize = 1000;

#[derive(Clone, Copy)]
pub enum Kind {
    Flat,
    IvfFlat,
    Cagra,
}

impl Kind {
    fn build(self, bench: &Bench, set: &Set, rows: MatrixView, ids: Option<&[u64]>) -> nearwarp::Result<Index> {
        let device = &bench.device;
        let metric = set.metric;
        Ok(match self {
            Self::Flat => FlatIndex::build(device, rows, ids, &FlatParams::new(metric))?.into(),
            Self::IvfFlat => IvfFlatIndex::build(device, rows, ids, &IvfFlatParams::new(metric).n_lists(LISTS))?.into(),
            Self::Cagra => CagraIndex::build(device, rows, ids, &CagraParams::new(metric))?.into(),
        })
    }
}

/// The true neighbours among the rows with these numbers.
fn truth_among(bench: &Bench, set: &Set, ids: &[u64]) -> Result<Vec<u64>> {
    let rows = set.host_base.select_rows(&Vec::from_iter(ids.iter().map(|id| *id as u32)))?;
    Ok(Kind::Flat
        .build(bench, set, rows.view(), Some(ids))?
        .search(&set.queries, TRUE_K, &SearchParams::new())?
        .into_parts()
        .0)
}

/// The time at recall 0.95. With no settings, recall must be 0.9.
fn r95(bench: &Bench, set: &Set, index: &Index, truth: &[u64], filter: Option<&Filter>) -> Result<f64> {
    let filtered = |params: SearchParams| filter.into_iter().fold(params, SearchParams::filter);
    let params = |effort| {
        filtered(if matches!(index, Index::Cagra(_)) {
            expanding(effort, 1, TRUE_K)
        } else {
            SearchParams::new().n_probes(effort)
        })
    };
    let truth = Truth { ids: truth, columns: TRUE_K, scored: TRUE_K };
    let curve = Curve { truth, ..Curve::new(index, set, MAX_STEPS, &params) };
    let recall = curve.recall(&filtered(SearchParams::new()))?;
    ensure!(recall >= 0.9, "recall with the default settings is {recall:.3}");
    Ok(curve.time_at(bench, 0.95)?.value)
}

/// The worst ratio of the time under a filter to that with none. A detail is the worse of the two indexes' ratios.
pub fn filter(bench: &mut Bench, name: SetName) -> Result<Measurement> {
    let set = bench.sets.load(&bench.device, name)?;
    let mut random = fastrand::Rng::with_seed(1);
    let rows = set.base.rows();
    let mut shuffled = Vec::from_iter(0..rows as u64);
    let seeded = random.usize(..rows);
    let whole = truth_among(bench, &set, &shuffled)?;
    random.shuffle(&mut shuffled);
    let flat = Kind::Flat.build(bench, &set, set.base.view(), None)?;
    let nearest = flat.search(set.base.view().slice(seeded..seeded + 1)?, rows, &SearchParams::new())?.into_parts().0;
    let plain = |kind: Kind| -> Result<_> {
        let index = kind.build(bench, &set, set.base.view(), None)?;
        Ok((r95(bench, &set, &index, &whole, None)?, index))
    };
    let indexes = [plain(Kind::IvfFlat)?, plain(Kind::Cagra)?];
    let mut worst = Measurement::new(0.0, "ratio");
    for (share, (name, order)) in SHARES
        .into_iter()
        .flat_map(|(share, names)| names.into_iter().zip([&shuffled, &nearest]).map(move |pair| (share, pair)))
    {
        let allowed = &order[..(share * rows as f64).ceil() as usize];
        let truth = truth_among(bench, &set, allowed)?;
        let filter = Filter::allow(IdSet::list(allowed.iter().copied()));
        let ratio =
            |(plain, index): &(f64, Index)| r95(bench, &set, index, &truth, Some(&filter)).map(|time| time / plain);
        let ratios = [ratio(&indexes[0])?, ratio(&indexes[1])?];
        worst = Measurement { value: worst.value.max(ratios[0]).max(ratios[1]), ..worst }
            .with(name, ratios[0].max(ratios[1]));
    }
    Ok(worst)
}

/// Adding the last 1% of the rows to an index of the rest, over building that index.
pub fn add(bench: &mut Bench, name: SetName, kind: Kind) -> Result<Measurement> {
    let set = bench.sets.load(&bench.device, name)?;
    let all = set.base.view();
    let split = set.base.rows() - set.base.rows() / 100;
    let old = all.slice(0..split)?;
    let mut times = Vec::new();
    let new = all.slice(split..all.rows())?;
    let (building, mut index) = bench.time_making(|| kind.build(bench, &set, old, None))?;
    for _ in 0..bench.repeats.unwrap_or(5) {
        drop(index);
        index = kind.build(bench, &set, old, None)?;
        let started = Instant::now();
        index.add(new, None)?;
        times.push(started.elapsed().as_secs_f64() * 1e3);
    }
    times.sort_by(f64::total_cmp);
    let after = r95(bench, &set, &index, &truth_among(bench, &set, &Vec::from_iter(0..all.rows() as u64))?, None)?;
    Ok(Measurement::ratio(times[times.len() / 2], building).with("r95_after", after))
}

/// A graph of half of the rows, after half of those were replaced 1% at a time, over a fresh build of the same rows.
pub fn churn(bench: &mut Bench, name: SetName) -> Result<Measurement> {
    let set = bench.sets.load(&bench.device, name)?;
    let all = set.base.view();
    let half = set.base.rows() / 2;
    let index = Kind::Cagra.build(bench, &set, all.slice(0..half)?, None)?;
    let step = half / 100;
    let mut leaving = Vec::from_iter(0..half as u64);
    fastrand::Rng::with_seed(1).shuffle(&mut leaving);
    let started = Instant::now();
    for round in 0..50 {
        ensure!(index.remove(&leaving[round * step..][..step])? == step, "some rows were not found");
        index.add(all.slice(half + round * step..half + (round + 1) * step)?, None)?;
    }
    let each = started.elapsed().as_secs_f64() * 1e3 / 50.0;
    let live = Vec::from_iter(leaving[50 * step..].iter().copied().chain(half as u64..(half + 50 * step) as u64));
    let rows = DeviceMatrix::new(&bench.device, &index.get(&live)?)?;
    let truth = truth_among(bench, &set, &live)?;
    let fresh = Kind::Cagra.build(bench, &set, rows.view(), Some(&live))?;
    let times = [r95(bench, &set, &index, &truth, None)?, r95(bench, &set, &fresh, &truth, None)?];
    Ok(Measurement::ratio(times[0], times[1]).with("ms_a_round", each))
}

/// The time for the first queries, at the radius that holds `held` rows for the median one. It must find 95%.
pub fn range(bench: &mut Bench, name: SetName, kind: Kind, held: usize) -> Result<Measurement> {
    let set = bench.sets.load(&bench.device, name)?;
    let queries = set.queries.view().slice(0..RANGE_QUERIES.min(set.queries.rows()))?;
    let params = SearchParams::new();
    let flat = Kind::Flat.build(bench, &set, set.base.view(), None)?;
    let index = kind.build(bench, &set, set.base.view(), None)?;
    let nearest = flat.search(queries, held, &params)?;
    let mut radii = Vec::from_iter(nearest.distances().chunks(held).map(|row| row[held - 1]));
    radii.sort_by(f32::total_cmp);
    let radius = radii[radii.len() / 2];
    let (time, found) = bench.time_making(|| index.range_search(queries, radius, &params))?;

    // Exact range search is the truth, once its nearest rows are seen to be those of a search for k rows.
    let truth = flat.range_search(queries, radius, &params)?;
    for query in 0..queries.rows() {
        let within = nearest.row(query).filter(|(_, distance)| *distance <= radius);
        ensure!(truth.row(query).take(held).eq(within), "exact range search is wrong for query {query}");
        let mut true_rows = truth.row(query);
        let are_true = found.row(query).all(|row| true_rows.any(|true_row| true_row == row));
        ensure!(are_true, "query {query} has a row that is not within the radius");
    }
    let recall = found.ids().len() as f64 / truth.ids().len() as f64;
    ensure!(recall >= 0.95, "it finds {recall:.3} of the rows");
    Ok(Measurement::search(time, queries.rows())
        .with("recall", recall)
        .with("results_a_query", found.ids().len() as f64 / queries.rows() as f64))
}

/// The time in which 64 threads each get the answers to 1,000 single queries from the host.
pub fn threads(bench: &mut Bench, name: SetName, kind: Kind) -> Result<Measurement> {
    const THREADS: usize = 64;
    const THREAD_QUERIES: usize = 1000;
    let set = bench.sets.load(&bench.device, name)?;
    let index = kind.build(bench, &set, set.base.view(), None)?;
    let queries = set.queries.to_host()?;
    let params = SearchParams::new();
    let search = |number: usize| {
        let query = number % queries.rows();
        index.search(queries.view().slice(query..query + 1)?, TRUE_K, &params)
    };
    // Each thread keeps its last answer.
    let ask = |thread: usize| (1..THREAD_QUERIES).try_fold(search(thread)?, |_, at| search(at * THREADS + thread));
    let (time, answers) = bench.time_making(|| {
        std::thread::scope(|scope| {
            let callers = Vec::from_iter((0..THREADS).map(|thread| scope.spawn(move || ask(thread))));
            callers
                .into_iter()
                .map(|caller| caller.join().expect("a search does not panic"))
                .collect::<Result<Vec<_>, _>>()
        })
    })?;
    for (thread, answer) in answers.iter().enumerate() {
        ensure!(*answer == search((THREAD_QUERIES - 1) * THREADS + thread)?, "an answer differs from the query's own");
    }
    let (alone, _) = bench.time_making(|| search(0))?;
    Ok(Measurement::search(time, THREADS * THREAD_QUERIES).with("one_query_alone", alone))
}

/// The time to save to a temporary file, and to open it.
pub fn file(bench: &mut Bench, name: SetName, kind: Kind) -> Result<Measurement> {
    let set = bench.sets.load(&bench.device, name)?;
    let file = tempfile::NamedTempFile::new()?;
    let index = kind.build(bench, &set, set.base.view(), None)?;
    let params = SearchParams::new();
    let (saving, ()) = bench.time_making(|| index.save(file.path()))?;
    let (opening, opened) = bench.time_making(|| nearwarp::open(&bench.device, file.path()))?;
    ensure!(
        opened.search(&set.queries, TRUE_K, &params)? == index.search(&set.queries, TRUE_K, &params)?,
        "the results differ"
    );
    Ok(Measurement::milliseconds(saving)
        .with("open", opening)
        .with("megabytes", std::fs::metadata(file.path())?.len() as f64 / 1e6))
}
