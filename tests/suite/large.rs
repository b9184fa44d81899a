//! Sizes that only a GPU can take. Each names the small test that reaches the same code on the emulator.

use nearwarp::{CagraIndex, CagraParams};
use nearwarp::{DeviceOptions, FlatIndex, FlatParams, KnnParams, MAX_DIM, Matrix, Metric, SearchParams, SelectParams};
use nearwarp::{Index, IvfFlatIndex, IvfFlatParams, IvfPqIndex, IvfPqParams, KMeans, KMeansParams, knn, select_k};
use rayon::prelude::*;

use crate::oracle::check;
use crate::support::{METRICS, both_targets, device, exact, map, open, random, recall, require_gpu};
use crate::{kmeans, select};

fn random_bytes(len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    bytes.par_chunks_mut(1 << 20).enumerate().for_each(|(seed, part)| fastrand::Rng::with_seed(seed as u64).fill(part));
    bytes
}

/// Twin: `contract::every_element_type_with_queries_of_another`.
#[test]
#[ignore = "it needs a GPU"]
fn more_than_four_billion_elements() {
    require_gpu();
    let rows = 17_000_000;
    let dim = 256;
    let base = Matrix::new(random_bytes(rows * dim), dim).unwrap();
    let last = base.view().slice(rows - 3..rows).unwrap();
    let index = FlatIndex::build(device(), &base, None, &FlatParams::new(Metric::L2)).unwrap();
    let found = index.search(last, 2, &SearchParams::new()).unwrap();
    assert!((0..3).all(|query| found.row(query).next() == Some(((rows - 3 + query) as u64, 0.0))));
    assert_eq!(found, index.search(last, 2, &SearchParams::new().tensor_cores(false)).unwrap());
}

/// Twin: `select::few_rows_are_cut_into_slices`.
#[test]
#[ignore = "it needs a GPU"]
fn a_row_of_more_than_four_billion_values() {
    require_gpu();
    let columns = (1 << 32) + 1000;
    let mut values = vec![0u8; columns];
    (values[columns - 1], values[1 << 31]) = (9, 5);
    let found = select_k(device(), &Matrix::new(values, columns).unwrap(), None, 3, &SelectParams::largest()).unwrap();
    assert_eq!(found.ids(), [columns as u64 - 1, 1 << 31, 0]);
    device().release_scratch();
}

/// Twins: `first_pass::several_phases` and `first_pass::resident_and_streamed_queries`.
#[test]
#[ignore = "it needs a GPU"]
fn full_grids_equal_the_scan() {
    require_gpu();
    for (metric, (rows, dim, k)) in
        METRICS.into_iter().zip([(300_000, 128, 100), (60_000, 768, 10), (200_000, 50, 1000)])
    {
        let base = random(rows, dim, 1);
        let queries = random(1500, dim, 2);
        for device in both_targets() {
            let index = FlatIndex::build(device, &base, None, &FlatParams::new(metric)).unwrap();
            let [filtered, scanned] = [SearchParams::new(), SearchParams::new().tensor_cores(false)]
                .map(|params| index.search(&queries, k, &params).unwrap());
            assert!(filtered == scanned, "{metric}");
        }
    }
    check(device(), &random(1000, MAX_DIM, 3), &random(20, MAX_DIM, 4), 5, Metric::L2);
}

/// Twin: `memory::a_base_larger_than_the_device_gives_the_same_bits`.
#[test]
#[ignore = "it needs a GPU"]
fn parts_that_are_large_enough_to_be_staged() {
    require_gpu();
    let base = Matrix::new(random_bytes(4_000_000 * 100), 100).unwrap();
    let queries = random(3000, 100, 5);
    let small = open(DeviceOptions::new().memory_limit(300 << 20));
    let params = KnnParams::new(Metric::InnerProduct);
    assert!(
        knn(&small, &base, &queries, 400, &params).unwrap() == knn(device(), &base, &queries, 400, &params).unwrap()
    );
}

/// Twin: `select::any_k`.
#[test]
#[ignore = "it needs a GPU"]
fn several_levels_of_slices() {
    require_gpu();
    select::check_on(device(), &random(1, 6_000_000, 6), None, 1024, true);
    select::check_on(device(), &random(1, 3_000_000, 7), None, 50_000, false);
}

/// Twin: `kmeans::several_tiles_of_centroids_with_ties`.
#[test]
#[ignore = "it needs a GPU"]
fn full_grids_of_k_means() {
    require_gpu();
    for (metric, (rows, dim, clusters)) in
        METRICS.into_iter().zip([(200_000, 50, 3000), (30_000, 768, 1500), (100_000, 128, 300)])
    {
        let rows = random(rows, dim, 8);
        let params = KMeansParams::new(metric, clusters).max_iter(5);
        let [own, portable] = both_targets().map(|device| kmeans::bits(&kmeans::check(device, &rows, None, &params)));
        let streamed = KMeans::fit(&open(DeviceOptions::new().memory_limit(60 << 20)), &rows, None, &params).unwrap();
        assert!(own == portable && own == kmeans::bits(&streamed), "{metric}");
    }
}

/// Twin: `kmeans::two_levels_come_close_to_one`.
#[test]
#[ignore = "it needs a GPU"]
fn a_million_clusters() {
    require_gpu();
    let params = KMeansParams::new(Metric::L2, 1 << 20).balanced(true).max_iter(3);
    let fit = kmeans::check(device(), &random(3 << 20, 16, 9), None, &params);
    assert!(fit.sizes().unwrap().iter().filter(|size| **size == 0).count() < 1000);
}

/// Twins: `ivf::probing_every_list_equals_the_flat_index` and `pq::estimates_are_distances_to_the_decoded_rows`.
#[test]
#[ignore = "it needs a GPU"]
fn full_grids_of_lists_equal_their_scans() {
    require_gpu();
    for (metric, (rows, dim, lists)) in
        METRICS.into_iter().zip([(300_000, 50, 100_000), (40_000, 768, 64), (200_000, 128, 300)])
    {
        let base = random(rows, dim, 10);
        let queries = random(1000, dim, 11);
        for device in both_targets() {
            let flat = IvfFlatParams::new(metric).n_lists(lists).kmeans_n_iters(2);
            let pq = IvfPqParams::new(metric).n_lists(lists).kmeans_n_iters(2).pq_dim(16);
            let indexes: [Index; 2] = [
                IvfFlatIndex::build(device, &base, None, &flat).unwrap().into(),
                IvfPqIndex::build(device, &base, None, &pq).unwrap().into(),
            ];
            for index in indexes {
                let params = SearchParams::new().n_probes(20);
                let [tiled, scanned] =
                    [true, false].map(|used| index.search(&queries, 10, &params.clone().tensor_cores(used)).unwrap());
                assert!(tiled == scanned, "{index:?}");
            }
        }
    }
}

/// Twin: `nearly_every_row_is_sent_to_its_nearest_list`, among the library's own tests.
#[test]
#[ignore = "it needs a GPU"]
fn rows_find_their_way_among_more_than_100_000_lists() {
    require_gpu();
    let base = random(2_000_000, 8, 1);
    let params = IvfFlatParams::new(Metric::L2).n_lists(120_000);
    let index = IvfFlatIndex::build(device(), &base, None, &params).unwrap();
    let queries = base.view().slice(0..10_000).unwrap();
    let found = index.search(queries, 1, &SearchParams::new().n_probes(1)).unwrap();
    let at_home = found.ids().iter().zip(0..).filter(|(id, row)| *id == row).count();
    assert!(at_home >= 9700, "{at_home}");
    let spoilt = Matrix::new(vec![f32::NAN; 8], 8).unwrap();
    assert!(index.add(&spoilt, None).unwrap_err().to_string().contains("rows: row 0, column 0"));
}

/// It has no twin, since on the emulator a search's scratch would outweigh the lists.
#[test]
#[ignore = "it needs a GPU"]
fn a_graph_whose_lists_do_not_fit_chooses_its_edges_in_place() {
    require_gpu();
    let base = random(6_000_000, 8, 1);
    let queries = random(1000, 8, 2);
    // The edges take 1.5 GB, and lists of the default length would take twice as much again.
    let small = open(DeviceOptions::new().memory_limit(4 << 30));
    let index = CagraIndex::build(&small, &base, None, &CagraParams::new(Metric::L2)).unwrap();
    assert_eq!(index.params().intermediate_graph_degree, Some(64));
    let found = index.search(&queries, 10, &SearchParams::new()).unwrap();
    assert!(recall(&found, &exact(&base, None, &queries, 10, Metric::L2)) >= 0.95);
}

/// Twin: `hard_graphs::far_queries_get_more_effort_at_the_default_settings`.
#[test]
#[ignore = "it needs a GPU"]
fn a_graph_tries_again_for_queries_that_point_away() {
    require_gpu();
    let base = map(&random(500_000, 24, 1), |_, _, value| value.abs());
    let queries = map(&random(1000, 24, 2), |_, _, value| -value.abs());
    let truth = exact(&base, None, &queries, 10, Metric::Cosine);
    let index = CagraIndex::build(device(), &base, None, &CagraParams::new(Metric::Cosine)).unwrap();
    let first_try =
        SearchParams::new().itopk_size(index.search_plan(1000, 10, &SearchParams::new()).unwrap().itopk_size());
    let recalls =
        [SearchParams::new(), first_try].map(|params| recall(&index.search(&queries, 10, &params).unwrap(), &truth));
    assert!(recalls[0] >= 0.9 && recalls[0] > recalls[1] + 0.05, "{recalls:?}");
}
