//! Indexes whose rows are in host memory, or stay in their file.

use nearwarp::{
    DeviceMatrix, DeviceNeighbors, DeviceOptions, Filter, FlatIndex, FlatParams, IdSet, IdStorage, Index, IvfFlatIndex,
    IvfFlatParams, IvfPqIndex, IvfPqParams, KeptRows, Matrix, Metric, OpenParams, SearchParams, open_with,
};

use crate::living::{DIM, KINDS, build, build_keeping, bytes_of, thorough};
use crate::support::*;

fn reopened(index: &Index, place: KeptRows) -> nearwarp::Result<Index> {
    let file = tempfile::NamedTempFile::new().unwrap();
    index.save(file.path()).unwrap();
    open_with(device(), file.path(), &OpenParams::new().keep_rows(place))
}

#[track_caller]
fn assert_same_results(index: &Index, wanted: &Index, queries: &Matrix) {
    let most = Filter::deny(IdSet::range(0..2000));
    let few = Filter::allow(IdSet::range(0..200_000));
    let plain = SearchParams::new();
    for params in
        [plain.clone(), thorough(), plain.clone().tensor_cores(true).filter(&most), plain.clone().filter(&few)]
    {
        assert_eq!(index.search(queries, 7, &params).unwrap(), wanted.search(queries, 7, &params).unwrap());
    }
    let radius = wanted.search(queries, 7, &plain).unwrap().distances()[6];
    let within = |index: &Index| index.range_search(queries, radius, &plain).unwrap().into_parts();
    assert_eq!(within(index), within(wanted));
}

#[test]
fn every_place_gives_the_same_bits() {
    let base = random(640, DIM, 1);
    let ids = scattered_ids(640);
    for kind in 0..KINDS {
        let metric = METRICS[(kind + 2) % 3];
        let queries = random(if kind == 0 { 30 } else { 4 }, DIM, 2);
        let on_device = build(device(), kind, &base, Some(&ids), metric).unwrap();
        let on_host = build_keeping(device(), kind, base.view(), Some(&ids), metric, KeptRows::Host).unwrap();
        let in_file = reopened(&on_device, KeptRows::File).unwrap();
        for (index, place) in [(&on_host, KeptRows::Host), (&in_file, KeptRows::File)] {
            assert_eq!(index.kept_rows(), place);
            assert!(index.memory_size() + 640 * 4 * DIM <= on_device.memory_size(), "kind {kind}, {place}");
            assert_same_results(index, &on_device, &queries);
            assert_eq!(index.get(&ids).unwrap().to_f32_vec(), base.to_f32_vec());
            assert!(
                bytes_of(&reopened(index, KeptRows::Device).unwrap()) == bytes_of(&on_device),
                "kind {kind}, {place}"
            );
        }
    }
}

/// With so many ties, the first pass cannot serve a query, and its rows are scanned in the file.
#[test]
fn tied_rows_in_a_file_are_scanned() {
    let base = map(&random(6000, 2, 1), |row, _, value| if row % 10 == 0 { value } else { 0.0 });
    let queries = matrix(vec![0.0, 0.0, 2.0, 2.0, 0.01, 0.0], 2);
    let ids = scattered_ids(6000);
    let lists = IvfFlatParams::new(Metric::L2).n_lists(3).id_storage(IdStorage::Device32);
    for index in [
        build(device(), 0, &base, Some(&ids), Metric::L2).unwrap(),
        IvfFlatIndex::build(device(), &base, Some(&ids), &lists).unwrap().into(),
    ] {
        let in_file = reopened(&index, KeptRows::File).unwrap();
        let params = SearchParams::new().scratch_limit(100_000);
        assert_eq!(in_file.search(&queries, 5, &params).unwrap(), index.search(&queries, 5, &params).unwrap());
        let spoilt = map(&queries, |row, _, value| if row == 2 { f32::NAN } else { value });
        assert_fails(in_file.search(&spoilt, 5, &params), "queries: row 2, column 0");
    }
}

#[test]
fn rows_on_the_host_can_be_searched_on_a_stream_and_rows_in_a_file_cannot() {
    let queries = random(3, DIM, 2);
    let resident = DeviceMatrix::new(device(), &queries).unwrap();
    let stream = device().stream().unwrap();
    let mut output = DeviceNeighbors::new(device(), 3, 4).unwrap();
    for kind in 0..KINDS {
        let index =
            build_keeping(device(), kind, random(200, DIM, 1).view(), None, Metric::L2, KeptRows::Host).unwrap();
        let params = SearchParams::new();
        let wanted = index.search(&queries, 4, &params).unwrap();
        index.search_into(&resident, 4, &params, &mut output, &stream).unwrap();
        assert_eq!(output.to_host(&stream).unwrap(), wanted);

        let in_file = reopened(&index, KeptRows::File).unwrap();
        assert_fails(in_file.search_into(&resident, 4, &params, &mut output, &stream), "rows that are in a file");
        assert_eq!(in_file.search_on_device(&resident, 4, &params).unwrap().to_host(&stream).unwrap(), wanted);
        assert_fails(in_file.add(&queries, None), "cannot be changed");
        assert_fails(in_file.remove(&[0]), "cannot be changed");
    }
}

#[test]
fn rows_that_do_not_fit_go_to_the_host_with_a_warning() {
    let base = random(8192, 32, 1);
    let queries = random(3, 32, 2);
    let wanted = exact(&base, None, &queries, 4, Metric::L2);
    let small = open(DeviceOptions::new().memory_limit(1_400_000));
    let check = |index: Index| {
        assert_eq!(index.kept_rows(), KeptRows::Host);
        assert_eq!(index.search(&queries, 4, &SearchParams::new()).unwrap(), wanted);
        bytes_of(&index)
    };
    let flat = FlatParams::new(Metric::L2);
    let saved = check(assert_warns("host memory", || FlatIndex::build(&small, &base, None, &flat)).into());
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(file.path(), saved).unwrap();
    check(assert_warns("host memory", || nearwarp::open(&small, file.path())));
    let lists = IvfFlatParams::new(Metric::L2).n_lists(1);
    check(assert_warns("host memory", || IvfFlatIndex::build(&small, &base, None, &lists)).into());
    assert_fails(FlatIndex::build(&small, &base, None, &flat.keep_rows(KeptRows::Device)), "out of device memory");
}

#[test]
fn a_place_that_cannot_be_is_refused() {
    let base = random(200, DIM, 1);
    for kind in 0..KINDS {
        assert_fails(build_keeping(device(), kind, base.view(), None, Metric::L2, KeptRows::File), "only in `open`");
        let dropped = reopened(&build(device(), kind, &base, None, Metric::L2).unwrap(), KeptRows::None);
        if matches!(kind, 2 | 4) {
            assert_eq!(dropped.unwrap().kept_rows(), KeptRows::None);
        } else {
            assert_fails(dropped, "keep_rows: cannot be `none`");
            assert_fails(
                build_keeping(device(), kind, base.view(), None, Metric::L2, KeptRows::None),
                "cannot be `none`",
            );
        }
    }
    let codes = IvfPqIndex::build(device(), &base, None, &IvfPqParams::new(Metric::L2).pq_bits(4)).unwrap();
    assert_fails(reopened(&codes.into(), KeptRows::File), "keep_rows: is `file`, and the file has only codes");
}
