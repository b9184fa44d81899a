//! Searching by label, and by filters that combine labels and ids.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use nearwarp::{
    DeviceMatrix, DeviceNeighbors, Filter, FlatIndex, FlatParams, IdSet, IdStorage, Index, IvfFlatIndex, IvfFlatParams,
    IvfPqIndex, IvfPqParams, IvfRabitqIndex, IvfRabitqParams, KeptRows, Keys, Labels, MISSING, Matrix, Metric,
    Neighbors, SearchParams, Tags,
};

use crate::living::{KINDS, build_tagged, thorough};
use crate::oracle::verify;
use crate::support::*;

/// On the emulator, the largest label of this many rows is too long to be scored row by row, and the others are not.
const ROWS: usize = 500;
const DIM: usize = 32;
const LARGE: u64 = 0;

/// Most rows have the large label, some have several, and some have none.
fn labels_of(id: u64) -> Vec<u64> {
    [(id % 10 < 9).then_some(LARGE), (id % 4 != 1).then_some(1 + id % 7), (id == 33).then_some(9)]
        .into_iter()
        .flatten()
        .collect()
}

fn labelled(kind: usize, base: &Matrix, metric: Metric, place: KeptRows) -> Index {
    build_tagged(device(), kind, base.view(), &Tags::new().labels(&all_labels()), metric, place).unwrap()
}

fn all_labels() -> Labels {
    let mut labels = Labels::default();
    (0..ROWS as u64).for_each(|id| labels.push(labels_of(id)));
    labels
}

fn ids_of(found: &Neighbors, query: usize) -> BTreeSet<u64> {
    found.row(query).map(|(id, _)| id).filter(|id| *id != MISSING).collect()
}

#[test]
fn each_query_gets_the_best_rows_of_its_own_label() {
    let base = random(ROWS, DIM, 1);
    // The label 8 is unknown. More queries have the label 3 than one task takes.
    let wanted = Vec::from_iter([5, LARGE, 9, 8, 1, LARGE, 5].into_iter().chain([3; 18]).chain([LARGE]));
    let queries = random(wanted.len(), DIM, 2);
    for kind in 0..KINDS {
        let metric = METRICS[kind % 3];
        let index = labelled(kind, &base, metric, [KeptRows::Device, KeptRows::Host][kind / 4]);
        let params = thorough().labels(wanted.iter().copied());
        let found = index.search(&queries, 6, &params).unwrap();
        verify(&found, &base, &queries, metric, |query, row| {
            Some(row as u64).filter(|id| labels_of(*id).contains(&wanted[query]))
        });
        if kind == 0 {
            assert_eq!(index.search(&queries, 6, &params.clone().scratch_limit(9000)).unwrap(), found);
            let stream = device().stream().unwrap();
            let mut output = DeviceNeighbors::new(device(), queries.rows(), 6).unwrap();
            index
                .search_into(&DeviceMatrix::new(device(), &queries).unwrap(), 6, &params, &mut output, &stream)
                .unwrap();
            assert_eq!(output.to_host(&stream).unwrap(), found);
        }
    }
}

#[test]
fn codes_with_no_rows_give_a_label_the_estimates_of_a_filter() {
    // Both kinds pad rows of this dimension.
    let base = random(ROWS, 35, 1);
    let wanted = [5, 9, 8, 1, 5];
    let queries = random(wanted.len(), 35, 2);
    let labels = all_labels();
    let tags = &Tags::new().labels(&labels);
    let of_metric = |(at, metric): (usize, Metric)| -> [Index; 2] {
        let pq = IvfPqParams::new(metric).n_lists(5).pq_dim([35, 9, 7][at]).pq_bits(4).force_random_rotation(at == 0);
        let rabitq = IvfRabitqParams::new(metric).n_lists(5).bits_per_dim([1, 7, 8][at]);
        [
            IvfPqIndex::build_with(device(), &base, tags, &pq.kmeans_n_iters(2)).unwrap().into(),
            IvfRabitqIndex::build_with(device(), &base, tags, &rabitq.kmeans_n_iters(2)).unwrap().into(),
        ]
    };
    for index in METRICS.into_iter().enumerate().flat_map(of_metric) {
        let found = index.search(&queries, 5, &SearchParams::new().labels(wanted)).unwrap();
        for (query, label) in wanted.into_iter().enumerate() {
            let ids = Filter::allow(IdSet::list((0..ROWS as u64).filter(|id| labels_of(*id).contains(&label))));
            let own = queries.view().slice(query..query + 1).unwrap();
            let filtered = index.search(own, 5, &SearchParams::new().n_probes(ROWS).filter(&ids)).unwrap();
            assert!(found.row(query).eq(filtered.row(0)), "{index:?}, query {query}");
        }
    }
}

#[test]
fn rows_of_any_type_and_ids_in_any_place_have_labels() {
    let labels = Labels::from_iter((0..200).map(|row| row % 3));
    let tags = Tags::new().labels(&labels);
    let params = SearchParams::new().labels([2, 0]);
    let owns = |query: usize, row: usize| (row % 3 == [2, 0][query]).then_some(row as u64);
    for element in ELEMENTS {
        let [base, queries] = [200, 2].map(|rows| typed(&random(rows, 7, rows as u64), element));
        let index = FlatIndex::build_with(device(), &base, &tags, &FlatParams::new(Metric::Cosine)).unwrap();
        verify(&index.search(&queries, 70, &params).unwrap(), &base, &queries, Metric::Cosine, owns);
    }
    let [base, queries] = [200, 2].map(|rows| random(rows, 7, rows as u64));
    let index = FlatIndex::build_with(device(), &base, &tags, &FlatParams::new(Metric::Cosine)).unwrap();
    let found = index.search(&base, 1, &SearchParams::new().labels((0..200).map(|row| row % 3))).unwrap();
    assert!(found.ids().iter().copied().eq(0..200) && found.distances() == [0.0; 200]);
    for storage in [IdStorage::Device32, IdStorage::Host] {
        let settings = IvfFlatParams::new(Metric::L2).n_lists(2).id_storage(storage);
        let index = IvfFlatIndex::build_with(device(), &base, &tags, &settings).unwrap();
        verify(&index.search(&queries, 4, &params).unwrap(), &base, &queries, Metric::L2, owns);
    }
    let bits = Matrix::new(Vec::from_iter(0..200u8), 1).unwrap();
    let index = FlatIndex::build_with(device(), &bits, &tags, &FlatParams::new(Metric::Hamming)).unwrap();
    let found = index.search(&Matrix::new(vec![3u8, 255], 1).unwrap(), 1, &params).unwrap();
    assert_eq!((found.ids(), found.distances()), (&[2, 63][..], &[1.0, 2.0][..]));
}

#[test]
fn a_bad_query_or_a_wrong_count_is_named() {
    let index = labelled(0, &random(ROWS, DIM, 1), Metric::L2, KeptRows::Device);
    let queries = map(&random(4, DIM, 2), |row, column, value| if (row, column) == (2, 5) { f32::NAN } else { value });
    for labels in [[1, 2, 3, 4], [LARGE, 1, LARGE, 1]] {
        assert_fails(index.search(&queries, 3, &SearchParams::new().labels(labels)), "queries: row 2, column 5");
    }
    assert_fails(index.search(&queries, 3, &SearchParams::new().labels([1, 2])), "labels: there are 2 for 4 queries");
    let deep = (0..40).fold(Filter::label(1), |inner, label| !(inner | Filter::label(label)));
    let doubled = (0..20).fold(Filter::label(1), |inner, _| &inner | &inner);
    for filter in [deep, doubled] {
        assert_fails(
            index.search(&random(1, DIM, 2), 3, &SearchParams::new().filter(&filter)),
            "filter: has more than",
        );
    }
}

/// A filter, with the ids below [`ROWS`] that it passes.
fn random_filter(depth: usize, dice: &mut fastrand::Rng) -> (Filter, BTreeSet<u64>) {
    let all = || 0..ROWS as u64;
    let number = dice.u64(..10);
    match dice.usize(..if depth == 0 { 4 } else { 9 }) {
        0 | 1 => (Filter::label(number), all().filter(|id| labels_of(*id).contains(&number)).collect()),
        2 => (Filter::allow(IdSet::range(40 * number..1 << 40)), all().skip(40 * number as usize).collect()),
        3 => (Filter::allow(IdSet::list([3, 3, 999, 10 + number])), [3, 10 + number].into()),
        operator => {
            let [(a, of_a), (b, of_b)] = [(); 2].map(|()| random_filter(depth - 1, dice));
            match operator {
                4 => (!a, all().filter(|id| !of_a.contains(id)).collect()),
                5 | 6 => (a & b, &of_a & &of_b),
                _ => (a | b, &of_a | &of_b),
            }
        }
    }
}

#[test]
fn filters_combine_and_all_that_are_given_must_pass() {
    let index = labelled(1, &random(ROWS, 2, 1), Metric::L2, KeptRows::Device);
    let queries = random(3, 2, 2);
    let mut dice = fastrand::Rng::with_seed(1);
    for round in 0..if is_on_cpu() { 200 } else { 8 } {
        let [(batch, of_batch), (own, of_own)] = [(); 2].map(|()| random_filter(3, &mut dice));
        let labels = [(); 3].map(|()| dice.u64(..8));
        let mut params = thorough().filter(&batch);
        let mut expected = [(); 3].map(|()| of_batch.clone());
        if round % 2 == 1 {
            params = params.filters(&[own.clone(), Filter::all(), own]);
            [0, 2].into_iter().for_each(|query| expected[query].retain(|id| of_own.contains(id)));
        }
        if round % 4 >= 2 {
            params = params.labels(labels);
            (0..3).for_each(|query| expected[query].retain(|id| labels_of(*id).contains(&labels[query])));
        }
        let found = index.search(&queries, ROWS, &params).unwrap();
        let within = index.range_search(&queries, f32::MAX, &params).unwrap();
        for (query, expected) in expected.iter().enumerate() {
            assert_eq!(ids_of(&found, query), *expected, "round {round}, query {query}");
            assert!(within.row(query).eq(found.row(query).take(expected.len())), "round {round}, query {query}");
        }
    }
}

#[test]
fn recall_holds_from_a_tenant_of_one_row_to_one_of_most() {
    let device = quick_device();
    let sizes = [1, 30, 1000, 100_000];
    let mut tenants = Vec::from_iter((0..sizes.len()).flat_map(|tenant| std::iter::repeat_n(tenant, sizes[tenant])));
    fastrand::Rng::with_seed(1).shuffle(&mut tenants);
    // The rows are wide, so that large labels are not scored row by row, and they vary in few directions.
    let [base, queries] = [tenants.len(), 250].map(|rows| widened(&random(rows, 6, rows as u64), 32));
    let params = SearchParams::new().labels((0..queries.rows()).map(|query| query % sizes.len()));
    let labels = Labels::from_iter(tenants);
    let tags = Tags::new().labels(&labels);
    let search = |index: Index| index.search(&queries, 10, &params).unwrap();
    let truth = search(FlatIndex::build_with(device, &base, &tags, &FlatParams::new(Metric::L2)).unwrap().into());
    let graph = nearwarp::CagraParams::new(Metric::L2).graph_degree(16).build_algo(nearwarp::BuildAlgo::Clusters);
    for found in [
        search(IvfFlatIndex::build_with(device, &base, &tags, &IvfFlatParams::new(Metric::L2)).unwrap().into()),
        search(nearwarp::CagraIndex::build_with(device, &base, &tags, &graph).unwrap().into()),
    ] {
        for (tenant, size) in sizes.into_iter().enumerate() {
            let own = (tenant..queries.rows()).step_by(sizes.len());
            let hits: usize = own.clone().map(|query| (&ids_of(&found, query) & &ids_of(&truth, query)).len()).sum();
            assert!(hits as f64 >= 0.95 * (own.len() * size.min(10)) as f64, "{hits} hits among {size} rows");
        }
    }
}

/// Each key's tenant. A row's first value is its key, so that a row that comes with another's key shows too.
type Tenants = BTreeMap<u64, u64>;

fn rows_of(keys: &[u64], seed: u64) -> Matrix {
    map(&random(keys.len(), DIM, seed), |row, column, value| if column == 0 { keys[row] as f32 } else { value / 64.0 })
}

/// The keys that each query found, which is at the origin.
fn keys_by_query(found: &Neighbors) -> Vec<BTreeSet<u64>> {
    let keys = Vec::from_iter(found.keys().zip(found.distances()).map(|(key, distance)| {
        let key: u64 = key?.to_string().parse().unwrap();
        assert!((distance.sqrt() - key as f32).abs() < 0.5, "key {key} is at {distance}");
        Some(key)
    }));
    keys.chunks(found.k()).map(|row| row.iter().flatten().copied().collect()).collect()
}

#[test]
fn no_query_sees_outside_its_label_while_rows_change_hands() {
    const WANTED: [u64; 4] = [2, LARGE, 1, 2];
    let steps = if is_on_cpu() { 150 } else { 3 };
    let tenant_for = |dice: &mut fastrand::Rng| dice.u64(..40).saturating_sub(36);
    let origins = matrix(vec![0.0; WANTED.len() * DIM], DIM);
    let hidden = Filter::deny(IdSet::range(0..5));
    for kind in 0..KINDS {
        let mut dice = fastrand::Rng::with_seed(kind as u64);
        let mut tenants = Tenants::from_iter((0..ROWS as u64).map(|key| (key, tenant_for(&mut dice))));
        let keys = Vec::from_iter(tenants.keys().copied());
        let (all_keys, labels) = (Keys::from_iter(keys.clone()), Labels::from_iter(tenants.values().copied()));
        let tags = Tags::new().keys(&all_keys).labels(&labels);
        let index =
            build_tagged(device(), kind, rows_of(&keys, 0).view(), &tags, Metric::L2, KeptRows::Device).unwrap();

        // Every version that has been or is about to be published. The first five keys never change, and keep their ids.
        let versions = Mutex::new(vec![tenants.clone()]);
        let is_over = AtomicBool::new(false);
        let watch = |queries: usize| {
            let params = thorough().labels(WANTED[..queries].iter().copied()).filter(&hidden);
            let is_seen = |tenants: &Tenants, found: &[BTreeSet<u64>]| {
                let own = |label| tenants.range(5..).filter(move |(_, own)| **own == label).map(|(key, _)| key);
                found.iter().zip(WANTED).all(|(keys, label)| keys.iter().eq(own(label)))
            };
            let mut is_last = false;
            while !std::mem::replace(&mut is_last, is_over.load(Ordering::Acquire)) {
                let earliest = versions.lock().unwrap().len().saturating_sub(if is_last { 1 } else { 2 });
                let found = index.search(origins.view().slice(0..queries).unwrap(), ROWS + 40, &params).unwrap();
                let found = keys_by_query(&found);
                assert!(versions.lock().unwrap()[earliest..].iter().any(|own| is_seen(own, &found)), "kind {kind}");
            }
        };
        std::thread::scope(|scope| {
            for queries in [WANTED.len(), 1, 1, 1].into_iter().take(if is_on_cpu() { 4 } else { 1 }) {
                scope.spawn(move || watch(queries));
            }
            let outcome = (1..=steps).try_for_each(|step| {
                let keys = Vec::from_iter(BTreeSet::from_iter((0..6).map(|_| dice.u64(5..ROWS as u64 + 40))));
                let removes = step % 3 == 0;
                for key in &keys {
                    _ = if removes { tenants.remove(key) } else { tenants.insert(*key, dice.u64(..3)) };
                }
                versions.lock().unwrap().push(tenants.clone());
                let named = Keys::from_iter(keys.iter().copied());
                if removes {
                    return index.remove_keys(&named).map(drop);
                }
                let labels = Labels::from_iter(keys.iter().map(|key| tenants[key]));
                index.upsert_with(&rows_of(&keys, step), &Tags::new().keys(&named).labels(&labels))
            });
            is_over.store(true, Ordering::Release);
            outcome.unwrap();
        });
    }
}

#[test]
fn a_label_that_is_gone_does_not_find_the_one_that_took_its_number() {
    let rows = random(1, 3, 1);
    let index = FlatIndex::build(device(), &rows, None, &FlatParams::new(Metric::L2)).unwrap();
    let found = |label| index.search(&rows, 1, &SearchParams::new().label(label)).unwrap().ids()[0];
    for (old, new) in [("a", "b"), ("b", "c"), ("c", "a"), ("a", "d")] {
        index.upsert_with(&rows, &Tags::new().ids(&[0]).labels(&Labels::from_iter([new]))).unwrap();
        assert_eq!([found(old), found(new)], [nearwarp::MISSING, 0]);
    }
}

#[test]
fn hundreds_of_labels_in_one_batch() {
    let base = random(600, 5, 1);
    let queries = random(400, 5, 2);
    let labels = Labels::from_iter((0..600).map(|row| row % 300));
    let index = FlatIndex::build_with(device(), &base, &Tags::new().labels(&labels), &FlatParams::new(Metric::L2));
    let label_of = |query: usize| query * 7 % 300;
    let found = index.unwrap().search(&queries, 2, &SearchParams::new().labels((0..400).map(label_of))).unwrap();
    verify(&found, &base, &queries, Metric::L2, |query, row| (row % 300 == label_of(query)).then_some(row as u64));
}

#[test]
fn a_long_label_keeps_its_best_among_ties_and_among_few_rows_that_pass() {
    const LONG_ROWS: usize = 6000;
    let coarse = random(LONG_ROWS, 2, 1).to_f32_vec().into_iter().map(|value| (8.0 * value).round());
    let base = Matrix::new(Vec::from_iter(coarse), 2).unwrap();
    let queries = random(1, 2, 2);
    let label_of = |row: usize| u64::from(row < 1500);
    let labels = Labels::from_iter((0..LONG_ROWS).map(label_of));
    let tags = Tags::new().labels(&labels);
    let index = FlatIndex::build_with(device(), &base, &tags, &FlatParams::new(Metric::L2)).unwrap();
    for (label, step, k) in [(1, 1, 1), (1, 1, 10), (1, 1, 32), (1, 128, 10), (0, 1, 100), (0, 256, 10)] {
        let denied = IdSet::list((0..LONG_ROWS as u64).filter(|id| id % step != 0));
        let found = index.search(&queries, k, &SearchParams::new().label(label).filter(&Filter::deny(denied))).unwrap();
        verify(&found, &base, &queries, Metric::L2, |_, row| {
            Some(row as u64).filter(|id| label_of(row) == label && id % step == 0)
        });
    }
}
