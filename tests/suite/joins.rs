//! Joins of a set with itself: pairs within a radius, groups of duplicates, and kNN graphs.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use nearwarp::{
    Device, DeviceMatrix, DeviceOptions, ElementType, FlatIndex, FlatParams, JoinParams, KnnParams, Matrix, Metric,
    Neighbors, SearchParams, deduplicate, duplicate_groups, knn, knn_graph, knn_graph_on_device, pairs_within,
};
use proptest::prelude::*;

use crate::oracle::verify_distances;
use crate::support::*;

type Pair = (u64, u64, f32);

/// Every row's distance to every row, by the f32 scan.
fn all_distances(rows: &Matrix, metric: Metric) -> Neighbors {
    let index = FlatIndex::build(device(), rows, None, &FlatParams::new(metric)).unwrap();
    index.search(rows, rows.rows(), &SearchParams::new().tensor_cores(false)).unwrap()
}

fn true_pairs(all: &Neighbors, radius: f32, metric: Metric) -> Vec<Pair> {
    let is_within = |distance: f32| if metric.largest_first() { distance >= radius } else { distance <= radius };
    let of_row = |row: usize| all.row(row).map(move |(other, distance)| (row as u64, other, distance));
    let mut pairs =
        Vec::from_iter((0..all.rows()).flat_map(of_row).filter(|pair| pair.0 < pair.1 && is_within(pair.2)));
    pairs.sort_by_key(|pair| (pair.0, pair.1));
    pairs
}

/// Each row's group and whether it is kept, from the pairs.
fn true_groups(rows: usize, pairs: &[Pair]) -> (Vec<u64>, Vec<bool>) {
    let mut groups = Vec::from_iter(0..rows as u64);
    let mut keep = vec![true; rows];
    for (first, second, _) in pairs {
        keep[*second as usize] = false;
        let [a, b] = [first, second].map(|row| groups[*row as usize]);
        groups.iter_mut().filter(|group| **group == a.max(b)).for_each(|group| *group = a.min(b));
    }
    (groups, keep)
}

#[track_caller]
fn check(device: &Device, rows: &Matrix, radius: f32, params: &JoinParams, truth: &[Pair]) {
    let (first, second, distances) = pairs_within(device, rows, radius, params).unwrap().into_parts();
    let found = Vec::from_iter(first.into_iter().zip(second).zip(distances).map(|((a, b), distance)| (a, b, distance)));
    assert!(found == truth, "{} pairs for {}", found.len(), truth.len());
    assert_eq!(nearwarp::groups_and_keep(device, rows, radius, params).unwrap(), true_groups(rows.rows(), truth));
}

/// Plain rows, a narrow cone, repeated rows with zeros among them, and rows of very different lengths.
fn of_kind(kind: usize, rows: usize, dim: usize, seed: u64) -> Matrix {
    let plain = random(rows, dim, seed);
    let values = plain.to_f32_vec();
    map(&plain, |row, column, value| match kind {
        0 => value,
        1 => 30.0 + value,
        2 if row % 9 == 0 => 0.0,
        2 => values[row % 50 * dim + column],
        _ => value * 10f32.powi(row as i32 % 7 * (row as i32 % 2) - 1),
    })
}

proptest! {
    #![proptest_config(cases(16))]

    /// The radius is a distance that some pair has, so its edge is always tested.
    #[test]
    fn pairs_and_groups_are_those_of_a_scan(
        (rows, dim) in (2..330usize, 1..40usize),
        (kind, metric, target) in (0..4usize, 0..3usize, 0..4usize),
        rank in 1..6usize,
    ) {
        let metric = METRICS[metric];
        let base = of_kind(kind, rows, dim, 1);
        let all = all_distances(&base, metric);
        let (_, radius) = all.row(1).nth(rank.min(rows - 1)).unwrap();
        let device = both_targets().into_iter().chain(int8_targets()).nth(target).unwrap();
        check(device, &base, radius, &JoinParams::new(metric), &true_pairs(&all, radius, metric));
    }
}

#[test]
fn packed_bits_are_joined_too() {
    let base = typed(&random(300, 3, 2), ElementType::U8);
    let truth = true_pairs(&all_distances(&base, Metric::Hamming), 5.0, Metric::Hamming);
    assert!(truth.len() > 50);
    check(device(), &base, 5.0, &JoinParams::new(Metric::Hamming), &truth);
}

/// Rows of whole numbers, of which every tenth is a quarter from the one 503 rows before it.
fn with_near_copies(rows: usize, dim: usize) -> (Matrix, Vec<Pair>) {
    let is_near = |row: usize| row >= 503 && row.is_multiple_of(10);
    let plain = random(rows, dim, 8);
    let values = plain.to_f32_vec();
    let base = map(&plain, |row, column, value| match is_near(row) {
        true => values[(row - 503) * dim + column].round() + if column == 0 { 0.25 } else { 0.0 },
        false => value.round(),
    });
    let pairs = (0..rows).filter(|row| is_near(*row)).map(|row| (row as u64 - 503, row as u64, 0.0625));
    (base, pairs.collect())
}

#[test]
fn rows_that_do_not_fit_are_joined_in_parts() {
    let (base, truth) = with_near_copies(1250, 256);
    let small = open(DeviceOptions::new().memory_limit(1_250_000));
    assert_fails(DeviceMatrix::new(&small, &base), "out of device memory");
    check(&small, &base, 0.1, &JoinParams::new(Metric::L2), &truth);
    let spoilt = map(&base, |row, column, value| if (row, column) == (1200, 5) { f32::NAN } else { value });
    assert_fails(deduplicate(&small, &spoilt, 0.1, &JoinParams::new(Metric::L2)), "base: row 1200, column 5");
}

#[test]
fn a_join_across_two_sets_leaves_out_the_pairs_within_each() {
    let base = random(300, 3, 9);
    let mut truth = true_pairs(&all_distances(&base, Metric::L2), 0.1, Metric::L2);
    truth.retain(|(first, second, _)| *first < 120 && *second >= 120);
    assert!(truth.len() > 10);
    check(device(), &base, 0.1, &JoinParams::new(Metric::L2).across(120), &truth);
}

/// The scratch is small, so that a query has room for far fewer candidates than the groups have rows.
#[test]
fn large_groups_overflow_the_candidates_and_stay_whole() {
    let params = JoinParams::new(Metric::L2).scratch_limit(16 << 20);
    // Two crowds that are nearly equal within themselves, and a last row that joins them.
    let base = map(&random(3000, 4, 3), |row, _, value| match row {
        2999 => 0.5,
        _ => (row % 2) as f32 + 1e-4 * value,
    });
    let keep = deduplicate(device(), &base, 1.1, &params).unwrap();
    assert!(keep.iter().enumerate().all(|(row, keep)| *keep == (row < 2)));
    assert_eq!(duplicate_groups(device(), &base, 1.1, &params).unwrap(), [0; 3000]);
}

#[test]
fn too_many_pairs_are_an_error_that_gives_their_number() {
    let base = matrix(vec![1.0; 1500], 1);
    let params = JoinParams::new(Metric::L2).scratch_limit(1 << 20).result_limit(20_000);
    assert_fails(pairs_within(device(), &base, 0.0, &params), "holds about 1.1e6 pairs, and result_limit, 20000 bytes");
    assert_fails(pairs_within(device(), &base, f32::NAN, &params), "radius: is NaN");
}

#[test]
fn no_rows_and_one_row() {
    let params = JoinParams::new(Metric::Cosine);
    for rows in [0, 1] {
        let base = random(rows, 3, 4);
        assert!(pairs_within(device(), &base, 2.0, &params).unwrap().first().is_empty());
        assert_eq!(deduplicate(device(), &base, 2.0, &params).unwrap(), vec![true; rows]);
    }
}

#[test]
fn a_join_reports_its_progress_and_can_be_cancelled() {
    let base = random(600, 4, 5);
    let last = Arc::new(AtomicU64::new(0));
    let seen = last.clone();
    let params = JoinParams::new(Metric::L2).scratch_limit(4 << 20).progress(move |progress| {
        assert!(seen.swap(progress.done, Ordering::Relaxed) <= progress.done && progress.total == 600 * 601 / 2);
        ControlFlow::Continue(())
    });
    deduplicate(device(), &base, 0.1, &params).unwrap();
    assert_eq!(last.load(Ordering::Relaxed), 600 * 601 / 2);
    let halting =
        params.progress(|progress| if progress.done > 0 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) });
    assert_fails(deduplicate(device(), &base, 0.1, &halting), "cancelled");
}

/// Enough rows for a graph to start from clusters. Their dimension is low, so that few clusters hold the neighbours.
fn clustered_rows(kind: usize) -> Matrix {
    match device().info().ordinal {
        Some(_) => of_kind(kind, 400_000, 8, 6),
        None if is_on_cpu() => of_kind(kind, 40_000, 8, 6),
        None => of_kind(kind, 2100, 3, 6),
    }
}

/// Returns the graph, and whether it came from the self-join, which counts its progress in hundredths.
fn watched_graph(base: &Matrix, k: usize, params: KnnParams) -> (Neighbors, bool) {
    let in_hundredths = Arc::new(AtomicU64::new(0));
    let seen = in_hundredths.clone();
    let params = params.progress(move |progress| {
        seen.fetch_add((progress.total == 100).into(), Ordering::Relaxed);
        ControlFlow::Continue(())
    });
    (knn_graph(device(), base, k, &params).unwrap(), in_hundredths.load(Ordering::Relaxed) > 0)
}

#[test]
fn a_large_exact_graph_is_that_of_a_plain_search() {
    for (kind, metric) in [(0, Metric::L2), (0, Metric::Cosine)] {
        let base = clustered_rows(kind);
        // A few rows repeat so often that their lists overflow.
        let base = map(&base, |row, column, value| if row % 17 == 0 && row < 1500 { column as f32 } else { value });
        let ids = Vec::from_iter((0..base.rows() as u64).rev());
        let params = KnnParams::new(metric).ids(ids);
        let (graph, is_joined) = watched_graph(&base, 4, params.clone());
        assert!(graph == knn(device(), &base, &base, 4, &params.exclude_self(true)).unwrap(), "{metric}");
        assert!(is_joined, "{metric}");
    }
}

#[test]
fn a_graph_reaches_the_recall_that_is_asked_for() {
    let base = clustered_rows(0);
    let truth = knn(device(), &base, &base, 6, &KnnParams::new(Metric::L2).exclude_self(true)).unwrap();
    let params = KnnParams::new(Metric::L2).recall(0.9);
    let graph = knn_graph_on_device(device(), &base, 6, &params).unwrap().to_host(&device().stream().unwrap()).unwrap();
    assert!((0.9..1.0).contains(&recall(&graph, &truth)), "{}", recall(&graph, &truth));
    assert!((0..base.rows()).all(|row| graph.row(row).all(|(id, _)| id != row as u64)));
    verify_distances(&graph, &base, &base, Metric::L2, |id| id as usize);

    for wrong in [0.0, 1.5, f64::NAN] {
        assert_fails(knn_graph(device(), &base, 6, &params.clone().recall(wrong)), "recall: is");
    }
    assert_warns("`recall` is ignored", || knn(device(), &base, &random(1, base.dim(), 7), 1, &params));
}

#[test]
fn a_search_in_parts_reaches_the_recall_that_is_asked_for() {
    let base = clustered_rows(0);
    let params = KnnParams::new(Metric::L2).ids(Vec::from_iter((0..base.rows() as u64).rev()));
    let truth = knn(device(), &base, &base, 6, &params.clone().exclude_self(true)).unwrap();
    let graph = nearwarp::knn_at_recall(device(), base.view(), None, 6, &params.recall(0.9)).unwrap();
    assert!((0.9..1.0).contains(&recall(&graph, &truth)), "{}", recall(&graph, &truth));
    assert!((0..base.rows()).all(|row| graph.row(row).all(|(id, _)| id != (base.rows() - 1 - row) as u64)));
}
