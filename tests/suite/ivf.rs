//! IVF-Flat: its results are those of an exact search of the lists that it probes.

use nearwarp::{
    Device, DeviceMatrix, DeviceNeighbors, IvfFlatIndex, IvfFlatParams, KnnParams, MISSING, Matrix, Metric,
};
use nearwarp::{Neighbors, SearchParams, knn};
use proptest::prelude::*;

use crate::oracle::verify;
use crate::support::{ELEMENTS, METRICS, assert_fails, blobs, both_targets, cases, device, exact, map, matrix};
use crate::support::{random, scattered_ids, typed};

fn build(device: &Device, base: &Matrix, metric: Metric, lists: usize) -> IvfFlatIndex {
    IvfFlatIndex::build(device, base, None, &IvfFlatParams::new(metric).n_lists(lists).kmeans_n_iters(2)).unwrap()
}

/// What both methods give.
#[track_caller]
fn search(index: &IvfFlatIndex, queries: &Matrix, k: usize, probes: usize) -> Neighbors {
    let params = SearchParams::new().n_probes(probes);
    let [scanned, tiled] =
        [false, true].map(|used| index.search(queries, k, &params.clone().tensor_cores(used)).unwrap());
    assert_eq!(scanned, tiled);
    tiled
}

#[test]
fn probing_every_list_equals_the_flat_index() {
    for (at, element) in ELEMENTS.into_iter().enumerate() {
        let metric = METRICS[at % 3];
        let dim = [24, 7, 130, 16, 33][at];
        let ids = scattered_ids(1500);
        let base = typed(&random(1500, dim, 1), element);
        let queries = typed(&random(12, dim, 2), element);
        let index =
            IvfFlatIndex::build(both_targets()[at % 2], &base, Some(&ids), &IvfFlatParams::new(metric).n_lists(4))
                .unwrap();
        assert_eq!(search(&index, &queries, 10, 1000), exact(&base, Some(&ids), &queries, 10, metric), "{element}");
    }
}

#[test]
fn a_search_is_exact_within_the_nearest_lists() {
    for metric in METRICS {
        let base = random(2000, 20, 3);
        let queries = random(20, 20, 4);
        let index = build(device(), &base, metric, 9);
        let members: Vec<_> = (0..9).map(|list| index.lists().ids(list).unwrap()).collect();
        let probed = knn(device(), &index.lists().centroids().unwrap(), &queries, 3, &KnnParams::new(metric)).unwrap();
        verify(&search(&index, &queries, 7, 3), &base, &queries, metric, |query, row| {
            probed.row(query).any(|(list, _)| members[list as usize].contains(&(row as u64))).then_some(row as u64)
        });
    }
}

#[test]
fn tiles_answer_a_large_batch_without_the_scan() {
    for (device, dim) in both_targets().into_iter().flat_map(|device| [(device, 16), (device, 600)]) {
        let base = blobs(900, dim, 3, 5);
        let queries = blobs(210, dim, 3, 5);
        let index = build(device, &base, Metric::L2, 3);
        let resident = DeviceMatrix::new(device, &queries).unwrap();
        let stream = device.stream().unwrap();
        let mut output = DeviceNeighbors::new(device, 210, 2).unwrap();
        index.search_into(&resident, 2, &SearchParams::new().tensor_cores(true), &mut output, &stream).unwrap();
        assert_eq!(output.queries_left_to_scan(&stream).unwrap(), 0);
        assert_eq!(output.to_host(&stream).unwrap(), exact(&base, None, &queries, 2, Metric::L2));
    }
}

#[test]
fn one_list_holds_nearly_every_row_and_others_none() {
    let centroids = map(&random(6, 8, 6), |row, _, _| 100.0 * row as f32);
    let base = map(&random(5000, 8, 7), |row, _, value| if row == 17 { value + 200.0 } else { value });
    let index =
        IvfFlatIndex::build(device(), &base, None, &IvfFlatParams::new(Metric::L2).centroids(centroids)).unwrap();
    assert_eq!(Vec::from_iter((0..6).map(|list| index.lists().len(list).unwrap())), [4999, 0, 1, 0, 0, 0]);
    let queries = map(&random(3, 8, 8), |row, _, value| value + 100.0 * row as f32);
    assert_eq!(search(&index, &queries, 5, 6), exact(&base, None, &queries, 5, Metric::L2));
    assert_eq!(search(&index, &queries, 2, 1).ids()[2..], [MISSING, MISSING, 17, MISSING]);
}

#[test]
fn many_small_adds_equal_one_large_one() {
    let base = random(1400, 12, 9);
    let queries = random(10, 12, 10);
    let whole = build(device(), &base, Metric::Cosine, 3);
    let params = IvfFlatParams::new(Metric::Cosine).centroids(whole.lists().centroids().unwrap());
    let grown = IvfFlatIndex::build(device(), &matrix(Vec::new(), 12), None, &params).unwrap();
    assert_eq!(search(&grown, &queries, 2, 2).ids(), [MISSING; 20]);
    for edges in [0, 1, 2, 2, 300, 301, 700, 790, 1100, 1400].windows(2) {
        grown.add(base.view().slice(edges[0]..edges[1]).unwrap(), None).unwrap();
    }
    assert!((0..3).all(|list| grown.lists().ids(list).unwrap() == whole.lists().ids(list).unwrap()));
    assert_eq!(search(&grown, &queries, 10, 2), search(&whole, &queries, 10, 2));
}

#[test]
fn far_offsets_duplicates_and_a_large_k() {
    let far = |rows, seed| map(&random(rows, 3, seed), |_, _, value| 4e6 + 3.0 * value);
    let same = map(&random(9000, 3, 11), |row, _, value| if row % 16 == 0 { value } else { 1.0 });
    for (base, queries, k) in [
        (far(1200, 12), far(6, 13), 5),
        (same, matrix(vec![1.0; 6], 3), 5),
        (random(4500, 3, 14), random(2, 3, 15), 4096),
    ] {
        assert_eq!(
            search(&build(device(), &base, Metric::L2, 2), &queries, k, 2),
            exact(&base, None, &queries, k, Metric::L2)
        );
    }
}

#[test]
fn a_small_scratch_limit_gives_the_same_bits() {
    let index = build(device(), &random(1500, 8, 16), Metric::L2, 5);
    let queries = random(40, 8, 17);
    let params = SearchParams::new().n_probes(2).tensor_cores(true).scratch_limit(150_000);
    assert_eq!(index.search(&queries, 3, &params).unwrap(), search(&index, &queries, 3, 2));
}

#[test]
fn the_same_build_twice_is_the_same_index() {
    let [first, second] = [(); 2].map(|()| build(device(), &random(1500, 8, 18), Metric::L2, 5));
    assert_eq!(first.lists().centroids().unwrap().to_f32_vec(), second.lists().centroids().unwrap().to_f32_vec());
    assert!((0..5).all(|list| first.lists().ids(list).unwrap() == second.lists().ids(list).unwrap()));
}

#[test]
fn a_change_waits_for_a_queued_search() {
    let base = random(300, 4, 19);
    let device = device();
    let index = build(device, &base, Metric::L2, 2);
    let queries = random(3, 4, 20);
    index.lists().reserve(1000).unwrap();
    let stream = device.stream().unwrap();
    let mut output = DeviceNeighbors::new(device, 3, 1).unwrap();
    index
        .search_into(&DeviceMatrix::new(device, &queries).unwrap(), 1, &SearchParams::new(), &mut output, &stream)
        .unwrap();
    index.add(&queries, None).unwrap();
    assert_eq!(output.to_host(&stream).unwrap(), exact(&base, None, &queries, 1, Metric::L2));
    assert_eq!(search(&index, &queries, 1, 1).ids(), [300, 301, 302]);
}

#[test]
fn wrong_calls_name_their_argument() {
    let base = random(900, 4, 21);
    let params = IvfFlatParams::new(Metric::L2);
    let refuse = |base: &Matrix, params: IvfFlatParams, words| {
        assert_fails(IvfFlatIndex::build(device(), base, None, &params), words)
    };
    refuse(&base, params.clone().n_lists(901), "n_lists: is 901");
    refuse(&base, params.clone().n_lists(0), "n_lists: is 0");
    refuse(&base, params.clone().kmeans_trainset_fraction(1.5), "kmeans_trainset_fraction");
    refuse(&base, params.clone().centroids(random(2, 5, 1)), "centroids: have dimension 5");
    refuse(&base, params.clone().centroids(random(2, 4, 1)).n_lists(3), "2 centroids are given");
    refuse(&matrix(Vec::new(), 4), params.clone(), "has no rows to train on");
    // With one list, only some rows are trained on.
    for bad in [5, 6, 7, 899] {
        let spoilt = map(&base, |row, column, value| if (row, column) == (bad, 2) { f32::NAN } else { value });
        assert_fails(
            IvfFlatIndex::build(device(), &spoilt, None, &params.clone().n_lists(1)),
            &format!("base: row {bad}, column 2"),
        );
    }
    let index = build(device(), &base, Metric::L2, 2);
    assert_fails(index.search(&base, 1, &SearchParams::new().n_probes(0)), "n_probes");
    assert_fails(
        index.search(&matrix(vec![0.0, 0.0, f32::INFINITY, 0.0], 4), 1, &SearchParams::new()),
        "queries: row 0, column 2",
    );
    assert_fails(index.add(&random(1, 3, 1), None), "rows: have dimension 3");
    assert_fails(index.add(&random(2, 4, 1), Some(&[2000, 899])), "899 is already in the index");
    assert_eq!(index.len(), 900);
}

proptest! {
    #![proptest_config(cases(12))]
    #[test]
    fn any_shape_with_no_settings(rows in 1..700usize, dim in 1..40usize, k in 1..30usize, metric in 0..3usize, seed: u64) {
        let base = random(rows, dim, seed);
        let queries = random(5, dim, !seed);
        let metric = METRICS[metric];
        let index = IvfFlatIndex::build(device(), &base, None, &IvfFlatParams::new(metric)).unwrap();
        // An index this small probes all of its lists.
        prop_assert_eq!(search(&index, &queries, k, index.default_probes(k)), exact(&base, None, &queries, k, metric));
    }
}
