//! Recall at the default settings, on the kinds of data that are hard for graphs and for lists.

use nearwarp::{
    BuildAlgo, CagraIndex, CagraParams, Filter, IdSet, IvfFlatIndex, IvfFlatParams, IvfRabitqIndex, IvfRabitqParams,
    KeptRows, Matrix, Metric, Neighbors, SearchParams,
};

use crate::support::*;

/// The share of the results that are as near as the true k-th.
fn recall_with_ties(found: &Neighbors, truth: &Neighbors, metric: Metric) -> f64 {
    let sign = if metric.largest_first() { -1.0 } else { 1.0 };
    let hits = |query: usize| {
        let (_, last) = truth.row(query).last().unwrap();
        found.row(query).filter(|(_, distance)| sign * distance <= sign * last).count()
    };
    (0..truth.rows()).map(hits).sum::<usize>() as f64 / truth.ids().len() as f64
}

fn to_unit_length(rows: &Matrix) -> Matrix {
    let lengths =
        Vec::from_iter(rows.to_f32_vec().chunks(rows.dim()).map(|row| row.iter().map(|x| x * x).sum::<f32>().sqrt()));
    map(rows, |row, _, value| value / lengths[row])
}

#[test]
fn rows_that_each_come_many_times() {
    let distinct = random(60, 8, 1).to_f32_vec();
    let base = map(&random(2400, 8, 1), |row, column, _| distinct[row * 7 % 60 * 8 + column]);
    let queries = random(30, 8, 2);
    let index = CagraIndex::build(device(), &base, None, &CagraParams::new(Metric::L2).graph_degree(16)).unwrap();
    let found = index.search(&queries, 10, &SearchParams::new()).unwrap();
    assert!(recall_with_ties(&found, &exact(&base, None, &queries, 10, Metric::L2), Metric::L2) >= 0.95);

    // No group is lost with its first row.
    let later = SearchParams::new().filter(&Filter::deny(IdSet::range(0..60)));
    assert_eq!(index.search(&queries, 10, &later).unwrap().distances(), found.distances());
    let mut file = Vec::new();
    index.save_to(&mut file).unwrap();
    assert_eq!(
        nearwarp::open_from(device(), &file[..]).unwrap().search(&queries, 10, &SearchParams::new()).unwrap(),
        found
    );
}

/// Each list holds little but its own crowd, so a walk has to start in the right one.
#[test]
fn rows_that_come_in_crowds_of_near_copies() {
    let distinct = random(120, 8, 1).to_f32_vec();
    let base = map(&random(3600, 8, 3), |row, column, noise| distinct[row % 120 * 8 + column] + 1e-3 * noise);
    let queries = random(40, 8, 2);
    let index = CagraIndex::build(device(), &base, None, &CagraParams::new(Metric::L2).graph_degree(16)).unwrap();
    let found = index.search(&queries, 10, &SearchParams::new()).unwrap();
    let share = recall(&found, &exact(&base, None, &queries, 10, Metric::L2));
    assert!(share >= 0.95, "{share}");
}

#[test]
fn rows_that_are_all_the_same() {
    let base = matrix(vec![2.0; 300], 1);
    for algo in [BuildAlgo::Exact, BuildAlgo::Clusters] {
        let params = CagraParams::new(Metric::L2).graph_degree(8).build_algo(algo);
        let index = CagraIndex::build(device(), &base, None, &params).unwrap();
        assert_eq!(index.search(&matrix(vec![1.0], 1), 20, &SearchParams::new()).unwrap().distances(), [1.0; 20]);
    }
}

/// A zero row is nearer to each of these rows than any other is, so zeros would fill every list and every beam.
#[test]
fn rows_find_themselves_among_zero_rows() {
    let unit = to_unit_length(&random(1200, 64, 3));
    let base = map(&unit, |row, _, value| if row % 12 == 0 { 0.0 } else { value });
    let index = CagraIndex::build(device(), &base, None, &CagraParams::new(Metric::L2)).unwrap();
    let found = index.search(base.view().slice(0..60).unwrap(), 10, &SearchParams::new()).unwrap();
    assert!((0..60).filter(|row| row % 12 != 0).all(|row| found.row(row).next() == Some((row as u64, 0.0))));
}

#[test]
fn lists_find_long_rows_under_the_inner_product() {
    // The long rows come after the training, so that no centroid leans toward them.
    let plain = to_unit_length(&random(8400, 12, 5));
    let base = map(&plain, |row, _, value| if row % 840 == 0 { 1000.0 * value } else { value });
    let sample = plain.view().slice(0..1000).unwrap();
    let queries = random(30, 12, 6);
    let truth = exact(&base, None, &queries, 4, Metric::InnerProduct);
    let flat = IvfFlatParams::new(Metric::InnerProduct).n_lists(100).kmeans_n_iters(2);
    let index = IvfFlatIndex::train(device(), sample, &flat).unwrap();
    index.add(&base, None).unwrap();
    let automatic = SearchParams::new();
    let found = index.search(&queries, 4, &automatic).unwrap();
    let by_centroids = index.search(&queries, 4, &SearchParams::new().n_probes(index.default_probes(4))).unwrap();
    let recalls = [&found, &by_centroids].map(|found| recall(found, &truth));
    assert!(recalls[0] >= 0.97 && recalls[1] < 0.95, "{recalls:?}");

    let mut file = Vec::new();
    index.save_to(&mut file).unwrap();
    assert_eq!(nearwarp::open_from(device(), &file[..]).unwrap().search(&queries, 4, &automatic).unwrap(), found);
    let spoilt = map(&queries, |row, column, value| if (row, column) == (4, 7) { f32::NAN } else { value });
    assert_fails(index.search(&spoilt, 4, &automatic), "queries: row 4, column 7");

    let codes = IvfRabitqParams::new(Metric::InnerProduct).n_lists(100).kmeans_n_iters(2).keep_rows(KeptRows::Device);
    let index = IvfRabitqIndex::train(device(), sample, &codes).unwrap();
    index.add(&base, None).unwrap();
    let share = recall(&index.search(&queries, 4, &automatic).unwrap(), &truth);
    assert!(share >= 0.95, "{share}");
}

#[test]
fn a_poor_graph_says_so_and_is_scanned() {
    let base = random(4200, 4, 7);
    let queries = random(3, 4, 8);
    let ring = nearwarp::Graph::new(Vec::from_iter((0..4200).map(|node| (node + 1) % 4200)), 4200).unwrap();
    // A bare ring is useless for walking, which the build can tell.
    let build = || CagraIndex::from_graph(device(), &base, None, &ring, &CagraParams::new(Metric::L2));
    let index = assert_warns("this graph finds only", build);
    for k in [5, 500] {
        assert_eq!(
            index.search(&queries, k, &SearchParams::new()).unwrap(),
            exact(&base, None, &queries, k, Metric::L2)
        );
    }
}

/// The rows lie near a plane, and the last queries far off it.
#[test]
fn far_queries_get_more_effort_at_the_default_settings() {
    let base = map(&random(4200, 8, 11), |_, column, value| if column < 2 { value } else { value / 20.0 });
    let queries = map(&random(24, 8, 12), |row, column, value| match (row, column) {
        (_, ..2) => value / 2.0,
        (..12, _) => value / 20.0,
        _ => 200.0 * value,
    });
    let params = IvfFlatParams::new(Metric::L2).n_lists(64).kmeans_n_iters(2);
    let index = IvfFlatIndex::build(device(), &base, None, &params).unwrap();
    // Smaller indexes have all their rows probed.
    index.add(&base, None).unwrap();
    index.add(&base, None).unwrap();
    let truth = index.search(&queries, 9, &SearchParams::new().n_probes(64)).unwrap();
    let first_try = index.search(&queries, 9, &SearchParams::new().n_probes(index.default_probes(9))).unwrap();
    assert!(recall(&first_try, &truth) < 0.9);
    assert_eq!(index.search(&queries, 9, &SearchParams::new()).unwrap(), truth);

    let mut file = Vec::new();
    index.save_to(&mut file).unwrap();
    let found = nearwarp::open_from(device(), &file[..]).unwrap().search_on_device(&queries, 9, &SearchParams::new());
    assert_eq!(found.unwrap().to_host(&device().stream().unwrap()).unwrap(), truth);

    // A recall is a mean, so a far query among many others gets no second try.
    let index = nearwarp::open_from(quick_device(), &file[..]).unwrap();
    let retried = |rows: &[u32]| {
        let queries = queries.select_rows(rows).unwrap();
        let found = index.search(&queries, 9, &SearchParams::new().recall(0.9)).unwrap();
        let probes = index.calibrations()[0].settings()[0].1 as usize;
        found != index.search(&queries, 9, &SearchParams::new().n_probes(probes)).unwrap()
    };
    let mut rows = Vec::from_iter(12..24);
    assert!(retried(&rows));
    rows.resize(240, 0);
    assert!(!retried(&rows));

    let all_far = queries.select_rows(&[12; 100]).unwrap();
    assert_warns("`tune` the index", || index.search(&all_far, 9, &SearchParams::new().recall(0.9)));
}
