//! Exact search of packed bits. Its answers are held to a plain count, ties and all.

use nearwarp::{
    CagraIndex, CagraParams, DeviceMatrix, ElementType, ExportFormat, Filter, FlatIndex, FlatParams, IdSet,
    IvfFlatIndex, IvfFlatParams, IvfPqIndex, IvfPqParams, IvfRabitqIndex, IvfRabitqParams, KMeans, KMeansParams,
    KeptRows, KnnParams, Matrix, Metric, Neighbors, OpenParams, SearchParams, SegmentedParams, Segments, knn,
    knn_graph, segmented_knn,
};
use proptest::prelude::*;

use crate::oracle::{check, cost};
use crate::support::*;

const HAMMING: Metric = Metric::Hamming;

/// Rows whose bits are each set with this chance.
fn bits(rows: usize, bytes: usize, chance: f32, seed: u64) -> Matrix {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut byte = || (0..8).fold(0u8, |byte, _| byte << 1 | u8::from(random.f32() < chance));
    Matrix::new(Vec::from_iter((0..rows * bytes).map(|_| byte())), bytes).unwrap()
}

/// A query's distance to each row that `id_of` gives an id, nearest first and then by id.
fn ranked(base: &Matrix, query: &[f32], id_of: impl Fn(usize) -> Option<u64>) -> Vec<(u64, f32)> {
    let rows = base.to_f32_vec();
    let entry = |(row, values)| Some((id_of(row)?, cost(HAMMING, query, values).0 as f32));
    let mut all = Vec::from_iter(rows.chunks(base.dim()).enumerate().filter_map(entry));
    all.sort_by_key(|(id, distance)| (*distance as u32, *id));
    all
}

#[track_caller]
fn assert_exact(found: &Neighbors, base: &Matrix, queries: &Matrix, id_of: impl Fn(usize, usize) -> Option<u64>) {
    for query in 0..queries.rows() {
        let truth = ranked(base, &queries.row_f32(query).unwrap(), |row| id_of(query, row));
        assert_eq!(Vec::from_iter(found.row(query)), truth[..found.k()], "query {query}");
    }
}

#[test]
fn the_distance_is_the_number_of_bits_that_differ() {
    let base = Matrix::new(vec![0b1111_0000u8, 0xff, 0b0000_0001, 0, 0, 0], 2).unwrap();
    let query = Matrix::new(vec![0b1000_0001u8, 0], 2).unwrap();
    let found = knn(device(), &base, &query, 3, &KnnParams::new("hamming".parse().unwrap())).unwrap();
    assert_eq!((found.ids(), found.distances()), (&[1, 2, 0][..], &[1.0, 2.0, 12.0][..]));
}

proptest! {
    #![proptest_config(cases(10))]

    #[test]
    fn any_length_and_density_is_exact(
        bytes in prop_oneof![1..40usize, 100..200usize],
        rows in 1000..2500usize,
        k in 1..40usize,
        chance in prop::sample::select(vec![0.02, 0.5, 0.5, 0.95]),
        target in 0..2usize,
    ) {
        let base = bits(rows, bytes, chance, 1);
        let queries = bits(18, bytes, chance, 2);
        let checked = check(both_targets()[target], &base, &queries, k, HAMMING);
        assert_eq!(checked.left_to_scan, 0);
        assert_exact(&checked.found, &base, &queries, |_, row| Some(row as u64));
    }
}

#[test]
fn a_crowd_of_ties_takes_the_second_pass_and_no_scan() {
    for (device, bytes) in both_targets().into_iter().zip([8, 5]) {
        // Nearly all the rows are zeros, which is far more than a query's list of candidates holds.
        let base = bits(24_000, bytes, 0.002, 3);
        let queries = bits(16, bytes, 0.05, 4);
        let checked = check(device, &base, &queries, 10, HAMMING);
        assert_eq!(checked.left_to_scan, 0);
        assert_exact(&checked.found, &base, &queries, |_, row| Some(row as u64));
    }
}

#[test]
fn a_graph_leaves_out_each_row_itself() {
    let base = bits(600, 4, 0.5, 5);
    let found = knn_graph(device(), &base, 5, &KnnParams::new(HAMMING)).unwrap();
    assert_exact(&found, &base, &base, |query, row| (query != row).then_some(row as u64));
}

#[test]
fn a_flat_index_has_every_verb_wherever_its_rows_are() {
    let base = bits(1500, 13, 0.5, 6);
    let queries = bits(20, 13, 0.5, 7);
    let ids = scattered_ids(1500);
    let part = |rows| base.view().slice(rows).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("bits.nw");
    let is_kept = |row: usize| !row.is_multiple_of(7);
    let id_of = |row: usize| is_kept(row).then_some(ids[row]);
    for place in [KeptRows::Device, KeptRows::Host] {
        let params = FlatParams::new(HAMMING).keep_rows(place);
        let index = FlatIndex::build(device(), part(0..900), Some(&ids[..900]), &params).unwrap();
        index.add(part(900..1500), Some(&ids[900..])).unwrap();
        index.remove(&Vec::from_iter((0..1500).filter(|row| !is_kept(*row)).map(|row| ids[row]))).unwrap();
        assert_exact(&index.search(&queries, 9, &SearchParams::new()).unwrap(), &base, &queries, |_, row| id_of(row));
        assert_eq!(index.get(&ids[1..2]).unwrap().row_f32(0), base.row_f32(1));

        for allowed in [600, 1400] {
            let params = SearchParams::new().filter(&Filter::allow(IdSet::list(ids[..allowed].iter().copied())));
            let found = index.search(&queries, 9, &params).unwrap();
            assert_exact(&found, &base, &queries, |_, row| id_of(row).filter(|_| row < allowed));
        }

        let near = index.range_search(&queries, 42.0, &SearchParams::new()).unwrap();
        let mut truth = ranked(&base, &queries.row_f32(0).unwrap(), id_of);
        truth.retain(|(_, distance)| *distance <= 42.0);
        assert!(truth.len() > 5 && near.row(0).eq(truth));
        index.save(&path).unwrap();
    }
    for place in [KeptRows::Device, KeptRows::File] {
        let opened = nearwarp::open_with(device(), &path, &OpenParams::new().keep_rows(place)).unwrap();
        assert_eq!(opened.metric(), HAMMING);
        assert_exact(&opened.search(&queries, 9, &SearchParams::new()).unwrap(), &base, &queries, |_, row| id_of(row));
    }
}

#[test]
fn rows_that_are_not_packed_bits_are_refused() {
    let packed = bits(4, 3, 0.5, 8);
    let floats = random(4, 3, 9);
    let params = FlatParams::new(HAMMING);
    assert_fails(
        FlatIndex::build(device(), &floats, None, &params),
        "base: the type is f32, and `hamming` takes uint8",
    );
    assert_fails(FlatIndex::build(device(), &packed, None, &params.clone().storage(ElementType::F16)), "storage: the");
    assert_fails(knn(device(), &floats, &packed, 1, &KnnParams::new(HAMMING)), "base: the type is f32");
    assert_fails(knn(device(), &packed, &floats, 1, &KnnParams::new(HAMMING)), "queries: the type is f32");
    let index = FlatIndex::build(device(), &DeviceMatrix::new(device(), &packed).unwrap(), None, &params).unwrap();
    assert_fails(index.add(&floats, None), "rows: the type is f32");
    assert_fails(index.search(&typed(&floats, ElementType::I8), 1, &SearchParams::new()), "queries: the type is i8");
    assert_eq!(index.len(), 4);
}

#[test]
fn everything_else_refuses_it_and_says_what_to_use() {
    const REMEDY: &str = "cannot use `hamming`: use a flat index";
    let base = bits(40, 4, 0.5, 10);
    assert_fails(IvfFlatIndex::build(device(), &base, None, &IvfFlatParams::new(HAMMING)), REMEDY);
    assert_fails(IvfPqIndex::build(device(), &base, None, &IvfPqParams::new(HAMMING)), REMEDY);
    assert_fails(IvfRabitqIndex::train(device(), &base, &IvfRabitqParams::new(HAMMING)), REMEDY);
    assert_fails(CagraIndex::build(device(), &base, None, &CagraParams::new(HAMMING)), REMEDY);
    assert_fails(KMeans::fit(device(), &base, None, &KMeansParams::new(HAMMING, 2)), REMEDY);
    assert_fails(KMeans::from_centroids(device(), &base, HAMMING), REMEDY);
    let segments = Segments::new(&base, &[0i64, 40]);
    assert_fails(segmented_knn(device(), &segments, &segments, 1, &SegmentedParams::new(HAMMING)), REMEDY);

    let folder = tempfile::tempdir().unwrap();
    let index = FlatIndex::build(device(), &base, None, &FlatParams::new(HAMMING)).unwrap();
    assert_fails(index.export(folder.path().join("bits.faiss"), ExportFormat::Faiss), "IndexBinaryFlat");
}

#[test]
fn the_file_of_format_version_2_opens_whole() {
    let index = nearwarp::open_from(device(), &include_bytes!("../fixtures/v2-flat-hamming.nw")[..]).unwrap();
    let base = Matrix::new(
        Vec::from_iter((0..40u32).flat_map(|row| [row * 37, row * row, 255 - row].map(|value| value as u8))),
        3,
    )
    .unwrap();
    let queries = bits(2, 3, 0.5, 11);
    let found = index.search(&queries, 40, &SearchParams::new()).unwrap();
    assert_exact(&found, &base, &queries, |_, row| Some(3 * row as u64));
}
