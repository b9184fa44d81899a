//! Faiss's files, there and back. The Python tests hold them, and hnswlib's, to the real libraries.

use std::fs;
use std::sync::LazyLock;

use nearwarp::{
    CagraIndex, CagraParams, CodebookKind, Error, ExportFormat, FlatIndex, FlatParams, Index, IvfFlatIndex,
    IvfFlatParams, IvfPqIndex, IvfPqParams, KeptRows, Metric, Result, SearchParams,
};
use proptest::prelude::*;

use crate::files::with_file;
use crate::support::{assert_fails, cases, device, random, scattered_ids};

fn coded(metric: Metric) -> IvfPqParams {
    IvfPqParams::new(metric).n_lists(3).pq_dim(2).pq_bits(5)
}

fn indexes(metric: Metric) -> Vec<Index> {
    let base = random(60, 4, 1);
    let ids = scattered_ids(60);
    vec![
        FlatIndex::build(device(), &base, None, &FlatParams::new(metric)).unwrap().into(),
        FlatIndex::build(device(), &base, Some(&ids), &FlatParams::new(metric)).unwrap().into(),
        IvfFlatIndex::build(device(), &base, Some(&ids), &IvfFlatParams::new(metric)).unwrap().into(),
        IvfFlatIndex::train(device(), &base, &IvfFlatParams::new(metric)).unwrap().into(),
        IvfPqIndex::build(device(), &base, Some(&ids), &coded(metric)).unwrap().into(),
        IvfPqIndex::build(device(), &base, Some(&ids), &coded(metric).keep_rows(KeptRows::Host)).unwrap().into(),
    ]
}

fn export(index: &Index, format: ExportFormat) -> Result<Vec<u8>> {
    with_file("old", b"old", |path| {
        let outcome = index.export(&path, format);
        let bytes = fs::read(path).unwrap();
        assert_eq!(outcome.is_err(), bytes == b"old");
        outcome.map(|()| bytes)
    })
}

fn import(bytes: &[u8]) -> Result<Index> {
    with_file("a.faiss", bytes, |path| nearwarp::import(device(), path))
}

static FILES: LazyLock<Vec<Vec<u8>>> =
    LazyLock::new(|| indexes(Metric::L2).iter().map(|index| export(index, ExportFormat::Faiss).unwrap()).collect());

#[test]
fn a_round_trip_gives_the_same_results_and_takes_more_rows() {
    let queries = random(5, 4, 2);
    let params = SearchParams::new().n_probes(2);
    for index in [Metric::L2, Metric::InnerProduct].into_iter().flat_map(indexes) {
        let again = import(&export(&index, ExportFormat::Faiss).unwrap()).unwrap();
        for index in [&index, &again] {
            index.add(&random(3, 4, 3), None).unwrap();
        }
        assert_eq!(
            again.search(&queries, 9, &params).unwrap(),
            index.search(&queries, 9, &params).unwrap(),
            "{index:?}"
        );
    }
}

#[test]
fn what_a_library_cannot_represent_is_named() {
    let base = random(60, 4, 1);
    let pq = |params: IvfPqParams| Index::from(IvfPqIndex::build(device(), &base, None, &params).unwrap());
    for (index, words) in [
        (pq(coded(Metric::Cosine)), "the metric `cosine`"),
        (pq(coded(Metric::L2).pq_dim(3)), "these codes of rotated rows"),
        (pq(coded(Metric::L2).codebook_kind(CodebookKind::PerCluster)), "a codebook for each cluster"),
        (CagraIndex::build(device(), &base, None, &CagraParams::new(Metric::L2)).unwrap().into(), "a CAGRA index"),
    ] {
        assert_fails(export(&index, ExportFormat::Faiss), &format!("Faiss cannot represent {words}"));
    }
    assert_fails(export(&pq(coded(Metric::L2)), ExportFormat::Hnswlib), "hnswlib cannot represent an IVF index");
}

#[test]
fn a_file_of_the_wrong_length_is_refused() {
    for file in FILES.iter() {
        assert_fails(import(&file[..file.len() - 1]), "a.faiss: truncated");
        assert_fails(import(&[file, &b"x"[..]].concat()), "too long");
    }
    assert_fails(import(b"1,2,3"), "no Faiss index");
}

proptest! {
    #![proptest_config(cases(150))]

    #[test]
    fn a_damaged_file_is_searched_or_refused(sample in 0..6usize, at in 0..330usize, from_end in any::<bool>(), byte in any::<u8>()) {
        let mut file = FILES[sample].clone();
        let at = if from_end { file.len() - 1 - at % file.len() } else { at % file.len() };
        file[at] = byte;
        match import(&file) {
            Ok(index) => prop_assert!(index.search(&random(1, index.dim(), 2), 3, &SearchParams::new()).is_ok()),
            Err(error) => prop_assert!(matches!(error, Error::BadFile { .. }), "{error}"),
        }
    }
}
