//! Searching for a recall in place of an effort.

use nearwarp::{
    CagraIndex, CagraParams, FlatIndex, FlatParams, Index, IvfFlatIndex, IvfFlatParams, IvfPqIndex, IvfPqParams,
    IvfRabitqIndex, IvfRabitqParams, KeptRows, KnnParams, Matrix, Metric, OpenParams, SearchParams, knn, open_from,
};

use crate::living::{build, bytes_of};
use crate::support::*;

const K: usize = 10;

fn embeddings(rows: usize, seed: u64) -> Matrix {
    widened(&random(rows, 12, seed), 32)
}

fn lists_of(base: &Matrix) -> IvfFlatIndex {
    IvfFlatIndex::build(quick_device(), base, Some(&scattered_ids(base.rows())), &IvfFlatParams::new(Metric::L2))
        .unwrap()
}

fn recall_at(index: &Index, queries: &Matrix, params: &SearchParams) -> f64 {
    let ids = index.ids().unwrap();
    let exact = KnnParams::new(index.metric()).ids(&ids[..]);
    let truth = knn(quick_device(), &index.get(&ids).unwrap(), queries, K, &exact).unwrap();
    recall(&index.search(queries, K, params).unwrap(), &truth)
}

#[test]
fn other_queries_reach_the_recall_with_little_to_spare() {
    let device = quick_device();
    let base = embeddings(12_000, 1);
    let queries = embeddings(2000, 2);
    let indexes: [Index; _] = [
        lists_of(&base).into(),
        IvfPqIndex::build(device, &base, None, &IvfPqParams::new(Metric::Cosine).pq_dim(8).keep_rows(KeptRows::Host))
            .unwrap()
            .into(),
        CagraIndex::build(device, &base, None, &CagraParams::new(Metric::InnerProduct).graph_degree(16))
            .unwrap()
            .into(),
    ];
    for index in &indexes {
        for wanted in [0.8, 0.95] {
            let reached = recall_at(index, &queries, &SearchParams::new().recall(wanted));
            assert!(reached >= wanted - 0.01, "{index:?} reached {reached} for {wanted}");
        }
        // So few rows of a graph may be scanned, so the settings themselves are tried.
        let least = index.calibrations()[0];
        assert!((0.8..0.87).contains(&least.measured) && !least.settings().is_empty(), "{least}");
        assert_eq!(recall_at(index, &embeddings(20, 2), &SearchParams::new().recall(1.0)), 1.0);
    }
}

#[test]
fn copies_of_the_rows_do_not_pass_for_good_recall() {
    let distinct = embeddings(1000, 1);
    let base = distinct.select_rows(&Vec::from_iter((0..12_000).map(|row| row % 1000))).unwrap();
    let queries = embeddings(1000, 2);
    let truth = knn(quick_device(), &base, &queries, K, &KnnParams::new(Metric::L2)).unwrap();
    let index = IvfFlatIndex::build(quick_device(), &base, None, &IvfFlatParams::new(Metric::L2)).unwrap();
    let reached = recall(&index.search(&queries, K, &SearchParams::new().recall(0.95)).unwrap(), &truth);
    assert!(reached >= 0.94, "{reached}");
}

#[test]
fn tuning_to_a_few_queries_leaves_room_for_their_luck() {
    let base = embeddings(12_000, 1);
    let queries = embeddings(2000, 2);
    // With one result, a query finds all its neighbours or none, so a sample's recall varies the most.
    let truth = knn(quick_device(), &base, &queries, 1, &KnnParams::new(Metric::L2)).unwrap();
    let index = IvfFlatIndex::build(quick_device(), &base, None, &IvfFlatParams::new(Metric::L2)).unwrap();
    let params = SearchParams::new().recall(0.8);
    for seed in 3..43 {
        index.tune(&embeddings(100, seed), 1, &params).unwrap();
        let reached = recall(&index.search(&queries, 1, &params).unwrap(), &truth);
        assert!(reached >= 0.79, "{reached} with seed {seed}");
    }
}

#[test]
fn codes_with_no_rows_reach_a_recall_or_refuse_it() {
    let device = quick_device();
    let base = embeddings(12_000, 1);
    let queries = embeddings(2000, 2);
    let truth = knn(device, &base, &queries, K, &KnnParams::new(Metric::L2)).unwrap();
    let of_bits =
        |bits| IvfRabitqIndex::build(device, &base, None, &IvfRabitqParams::new(Metric::L2).bits_per_dim(bits));
    let reached = recall(&of_bits(8).unwrap().search(&queries, K, &SearchParams::new().recall(0.95)).unwrap(), &truth);
    assert!((0.94..0.98).contains(&reached), "{reached}");

    let coarse: [Index; _] = [
        of_bits(3).unwrap().into(),
        IvfPqIndex::build(device, &base, None, &IvfPqParams::new(Metric::L2)).unwrap().into(),
    ];
    for index in coarse {
        assert_fails(index.search(&queries, K, &SearchParams::new().recall(0.99)), "these codes reach about 0.");
        let best = recall(&index.search(&queries, K, &SearchParams::new().n_probes(usize::MAX)).unwrap(), &truth);
        let told = index.calibrations()[0];
        assert!(!told.is_reached() && (told.measured - best).abs() < 0.03, "{told}, and it is {best}");
    }
}

#[test]
fn tuning_follows_queries_that_are_unlike_the_rows_and_is_saved() {
    let index = Index::from(lists_of(&embeddings(12_000, 1)));
    let [sample, queries] = [2, 3].map(|seed| map(&random(1000, 32, seed), |_, _, value| 3.0 * value));
    let params = SearchParams::new().recall(0.95);
    index.tune_on_rows(K, &params).unwrap();
    let on_rows = index.calibrations();
    index.tune(&sample, K, &SearchParams::new()).unwrap();
    let tuned = index.calibrations();
    assert!(tuned.len() == 3 && tuned[1].is_tuned && tuned[1].settings() != on_rows[0].settings(), "{tuned:?}");
    assert!(recall_at(&index, &queries, &params) >= 0.94);

    // The queries are saved too, so another k is measured on them.
    let opened = open_from(quick_device(), &bytes_of(&index)[..]).unwrap();
    assert_eq!(opened.calibrations(), tuned);
    opened.search(&queries, 3, &params).unwrap();
    assert!(opened.calibrations().iter().any(|known| known.k == 3 && known.is_tuned));
}

#[test]
fn a_calibration_is_renewed_as_the_rows_change() {
    // The first rows lie in clusters, each of which one list holds, and the later ones do not.
    let lists = lists_of(&blobs(4000, 32, 63, 1));
    lists.tune_on_rows(K, &SearchParams::new().recall(0.95)).unwrap();
    let before = lists.calibrations()[0];
    lists.add(&random(3, 32, 2), None).unwrap();
    assert_eq!(lists.calibrations(), [before]);
    lists.add(&map(&random(8000, 32, 3), |_, _, value| 20.0 * value), None).unwrap();
    let grown = lists.calibrations()[0];
    assert!(grown.settings()[0].1 > 4.0 * before.settings()[0].1, "{before} became {grown}");
    lists.retrain(&IvfFlatParams::new(Metric::L2).n_lists(4)).unwrap();
    assert!(lists.calibrations()[0].settings()[0].1 <= 4.0);
}

#[test]
fn a_calibration_of_a_few_codes_still_holds_after_one_more_row() {
    let base = embeddings(60, 1);
    let params = IvfRabitqParams::new(Metric::L2).n_lists(8).keep_rows(KeptRows::Device);
    let index = Index::from(IvfRabitqIndex::build(quick_device(), &base, None, &params).unwrap());
    let params = SearchParams::new().recall(0.99);
    index.tune_on_rows(K, &params).unwrap();
    index.add(&embeddings(1, 3), None).unwrap();
    assert!(recall_at(&index, &embeddings(300, 2), &params) >= 0.98);
}

#[test]
fn the_cpu_measures_again_a_walk_that_was_measured_on_a_gpu() {
    let cpu = nearwarp::Device::cpu().unwrap();
    let index = open_from(&cpu, &include_bytes!("../fixtures/v4-cagra.nw")[..]).unwrap();
    let saved = index.calibrations();
    let search = |recall| index.search(&random(1, 6, 1), 4, &SearchParams::new().recall(recall)).unwrap();
    // This recall takes a scan, which is the same on any device.
    search(0.99);
    assert_eq!(index.calibrations(), saved);
    search(0.9);
    assert!(!index.calibrations().contains(&saved[0]));
}

#[test]
fn what_was_measured_with_the_rows_is_dropped_with_them() {
    let params = IvfRabitqParams::new(Metric::L2).bits_per_dim(1).keep_rows(KeptRows::Device);
    let base = embeddings(2000, 1);
    let index = IvfRabitqIndex::build(quick_device(), &base, None, &params).unwrap();
    index.tune_on_rows(K, &SearchParams::new().recall(0.9)).unwrap();
    let file = tempfile::NamedTempFile::new().unwrap();
    index.save(&file).unwrap();
    let opened = nearwarp::open_with(quick_device(), &file, &OpenParams::new().keep_rows(KeptRows::None)).unwrap();
    assert_fails(opened.search(&base, K, &SearchParams::new().recall(0.9)), "build the index with `keep_rows`");
}

#[test]
fn a_recall_is_checked_on_every_kind_and_suits_any_size() {
    let base = random(8, 3, 1);
    let flat = FlatIndex::build(device(), &base, None, &FlatParams::new(Metric::L2)).unwrap();
    for recall in [0.0, 95.0, f64::NAN] {
        assert_fails(flat.search(&base, 1, &SearchParams::new().recall(recall)), "must be above 0 and at most 1");
    }
    let params = SearchParams::new().recall(0.99);
    assert_fails(flat.search(&base, 1, &params.clone().n_probes(4)), "`n_probes` cannot be set too");
    assert_fails(flat.search(&base, 1, &params.clone().itopk_size(64)), "`itopk_size` cannot be set too");
    assert_fails(flat.tune(&random(2, 4, 1), 1, &params), "queries: have dimension 4");
    assert_fails(flat.tune(&matrix(vec![0.0, 1.0, f32::NAN], 3), 1, &params), "queries: row 0, column 2");
    for kind in 1..5 {
        let index = build(device(), kind, &base, None, Metric::L2).unwrap();
        let some = params.clone().filter(&nearwarp::Filter::deny(nearwarp::IdSet::list([1])));
        for (k, params) in [(0, &params), (2, &params), (20, &params), (20, &some)] {
            assert_eq!(index.search(&base, k, params).unwrap(), flat.search(&base, k, params).unwrap(), "kind {kind}");
        }
    }
}
