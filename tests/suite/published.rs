//! Real SIFT descriptors and their published neighbours, from the folder that `NEARWARP_TEST_DATA` names.

use std::path::PathBuf;

use nearwarp::{
    CagraIndex, CagraParams, IvfFlatIndex, IvfFlatParams, IvfPqIndex, IvfPqParams, KeptRows, Matrix, Metric, Neighbors,
    SearchParams, io,
};

use crate::oracle::check;
use crate::support::{device, exact, recall, require_gpu};

fn folder() -> PathBuf {
    std::env::var_os("NEARWARP_TEST_DATA").expect("NEARWARP_TEST_DATA is not set").into()
}

#[test]
#[ignore = "it needs NEARWARP_TEST_DATA"]
fn bigann_matches_its_ground_truth() {
    let folder = folder();
    let [base, queries] =
        ["base", "query"].map(|name| io::read_vectors(folder.join(format!("bigann10k.{name}.u8bin"))).unwrap());
    let truth = io::read_ids(folder.join("bigann10k.gt.ibin")).unwrap();
    let found = check(device(), &base, &queries, truth.columns, Metric::L2).found;
    for (query, ids) in truth.ids.chunks(truth.columns).enumerate() {
        // The values are small integers, so these sums are exact and only ties can differ.
        let values = queries.row_f32(query).unwrap();
        let distance = |id: &u64| {
            base.row_f32(*id as usize).unwrap().iter().zip(&values).map(|(x, q)| (x - q).powi(2)).sum::<f32>()
        };
        assert!(found.row(query).map(|(_, distance)| distance).eq(ids.iter().map(distance)), "query {query}");
    }
}

#[test]
#[ignore = "it needs NEARWARP_TEST_DATA"]
fn f32_queries_search_a_byte_base() {
    let folder = folder();
    let [base, queries] =
        ["bigann10k.base.u8bin", "siftsmall_query.fvecs"].map(|name| io::read_vectors(folder.join(name)).unwrap());
    assert_eq!(check(device(), &base, &queries, 10, Metric::L2).left_to_scan, 0);
}

/// The base, the queries and their ten true neighbours.
fn bigann() -> (Matrix, Matrix, Neighbors) {
    let folder = folder();
    let [base, queries] =
        ["base", "query"].map(|name| io::read_vectors(folder.join(format!("bigann10k.{name}.u8bin"))).unwrap());
    let truth = exact(&base, None, &queries, 10, Metric::L2);
    (base, queries, truth)
}

#[test]
#[ignore = "it needs NEARWARP_TEST_DATA"]
fn ivf_reaches_its_recall_with_no_settings() {
    let (base, queries, truth) = bigann();
    let flat = IvfFlatIndex::build(device(), &base, None, &IvfFlatParams::new(Metric::L2)).unwrap();
    let pq =
        IvfPqIndex::build(device(), &base, None, &IvfPqParams::new(Metric::L2).keep_rows(KeptRows::Device)).unwrap();
    assert!(flat.default_probes(10) < flat.lists().count() / 2);
    for found in [flat.search(&queries, 10, &SearchParams::new()), pq.search(&queries, 10, &SearchParams::new())] {
        assert!(recall(&found.unwrap(), &truth) >= 0.9);
    }
}

/// The build takes minutes on the emulator.
#[test]
#[ignore = "it needs a GPU and NEARWARP_TEST_DATA"]
fn on_a_gpu_the_graph_reaches_its_recall_with_no_settings() {
    require_gpu();
    let folder = folder();
    let read = |name| io::read_vectors(folder.join(name)).unwrap();
    let base = read("bigann10k.base.u8bin");
    let index = CagraIndex::build(device(), &base, None, &CagraParams::new(Metric::L2)).unwrap();
    for (queries, k) in [("bigann10k.query.u8bin", 10), ("siftsmall_query.fvecs", 10), ("siftsmall_query.fvecs", 100)] {
        let found = index.search(&read(queries), k, &SearchParams::new()).unwrap();
        assert!(recall(&found, &exact(&base, None, &read(queries), k, Metric::L2)) >= 0.95, "{queries}, k = {k}");
    }
}
