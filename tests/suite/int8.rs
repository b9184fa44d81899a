//! The first pass in int8: that it filters, that results keep their bits, and when the library chooses it.

use nearwarp::{
    Device, DeviceMatrix, DeviceOptions, ElementType, Filter, FlatIndex, FlatParams, IdSet, Index, IvfFlatIndex,
    IvfFlatParams, KeptRows, Matrix, Metric, OpenParams, SearchParams, open_with,
};

use crate::living::build_keeping;
use crate::oracle::check;
use crate::support::*;

const FLAT: usize = 0;
const IVF_FLAT: usize = 1;
/// The fewest rows for which the library considers int8.
const ENOUGH_ROWS: usize = 1 << 16;

fn uses_int8(index: &Index) -> bool {
    // The CPU has no other format.
    is_on_cpu() || format!("{:?}", index.plan(64, 10, &SearchParams::new().tensor_cores(true))).contains("Int8")
}

/// A device that leaves the format to the library, even where the rest of the suite forces one.
fn choosing_device() -> Device {
    open_unforced(DeviceOptions::new())
}

/// A flat index on the host, where int8 is wanted even for short rows.
fn on_host(base: &Matrix, metric: Metric) -> Index {
    let params = FlatParams::new(metric).keep_rows(KeptRows::Host);
    FlatIndex::build(&choosing_device(), base, None, &params).unwrap().into()
}

#[track_caller]
fn assert_equals_scan(index: &Index, queries: &Matrix, params: SearchParams) {
    let found = index.search(queries, 10, &params.clone().tensor_cores(true)).unwrap();
    assert_eq!(found, index.search(queries, 10, &params.tensor_cores(false)).unwrap());
}

/// With more rows than a query has room for as candidates, a filter that let everything through would leave it to the
/// scan.
#[test]
fn it_filters_under_every_metric_on_both_targets() {
    for (device, metric) in int8_targets().iter().flat_map(|device| METRICS.map(|metric| (device, metric))) {
        assert_eq!(check(device, &random(20_000, 24, 1), &random(3, 24, 2), 10, metric).left_to_scan, 0, "{metric}");
    }
}

#[test]
fn resident_and_streamed_queries() {
    for device in int8_targets() {
        for (dim, queries) in [(128, 190), (770, 130), (3000, 33)] {
            check(device, &random(600, dim, 3), &random(queries, dim, 4), 2, Metric::L2);
        }
    }
}

/// The first rows give a scale of exactly 1. Each value of the others is just short of halfway between two steps, on
/// the side that hides the best rows and flatters the rest.
#[test]
fn the_worst_rounding_is_within_the_bound() {
    let base = map(&random(5000, 32, 5), |row, column, _| match (row, row % 50, column) {
        (..50, ..) => -127.0 / 1.15,
        (_, 0, _) => 100.49,
        (_, _, ..28) => 100.51,
        _ => 100.0,
    });
    let queries = map(&random(4, 32, 6), |_, _, _| 1.0);
    let found = check(&int8_targets()[0], &base, &queries, 10, Metric::InnerProduct).found;
    assert!(found.row(0).map(|(id, _)| id).eq((1..=10).map(|rank| 50 * rank)));
}

#[test]
fn rows_and_queries_beyond_the_range_are_still_found() {
    let stretch = |row: usize| [3.0, 1e3, 1e9].get(row % 3000).copied().unwrap_or(1.0);
    let base = map(&random(9000, 20, 7), |row, _, value| value * stretch(row));
    let queries = map(&random(4, 20, 7), |row, _, value| value * stretch(row));
    for metric in METRICS {
        check(&int8_targets()[0], &base, &queries, 5, metric);
    }
}

#[test]
fn indexes_keep_their_results_through_changes_filters_and_files() {
    for (kind, metric) in [FLAT, IVF_FLAT].into_iter().flat_map(|kind| METRICS.map(|metric| (kind, metric))) {
        let device = &int8_targets()[usize::from(metric == Metric::Cosine)];
        let index = build_keeping(device, kind, random(700, 40, 8).view(), None, metric, KeptRows::Device).unwrap();
        index.remove(&[3, 500]).unwrap();
        // These rows outnumber the first, and are too long for their range.
        index.add(&map(&random(900, 40, 9), |_, _, value| 3.0 * value), None).unwrap();
        let queries = random(32, 40, 10);
        assert!(uses_int8(&index));
        assert_equals_scan(&index, &queries, SearchParams::new());
        assert_equals_scan(&index, &queries, SearchParams::new().filter(&Filter::deny(IdSet::range(0..1000))));

        let file = tempfile::NamedTempFile::new().unwrap();
        index.save(file.path()).unwrap();
        let opened = open_with(device, file.path(), &OpenParams::new().keep_rows(KeptRows::File)).unwrap();
        assert!(uses_int8(&opened));
        let results = |index: &Index| index.search(&queries, 10, &SearchParams::new()).unwrap();
        assert_eq!(results(&opened), results(&index));
    }
}

#[test]
fn rows_that_suit_it_take_one_byte_a_value() {
    let index = on_host(&random(ENOUGH_ROWS, 32, 11), Metric::InnerProduct);
    assert!(uses_int8(&index));
    assert!(index.memory_size() <= ENOUGH_ROWS * (32 + 32), "{} bytes", index.memory_size());

    // A few outliers are borne, and many make the index change to f16.
    let outliers = |rows| map(&random(rows, 32, 12), |_, _, value| 100.0 * value);
    index.add(&outliers(100), None).unwrap();
    assert!(uses_int8(&index));
    index.add(&outliers(1000), None).unwrap();
    assert_eq!(uses_int8(&index), is_on_cpu());
    assert_equals_scan(&index, &random(2, 32, 13), SearchParams::new());
}

#[test]
fn short_lists_on_the_host_take_no_room_for_their_empty_slots() {
    const ROWS: usize = 6_000;
    const DIM: usize = 128;
    let device = &int8_targets()[0];
    let params = IvfFlatParams::new(Metric::L2).n_lists(20).keep_rows(KeptRows::Host);
    let index = IvfFlatIndex::build(device, &random(ROWS, DIM, 21), None, &params).unwrap();
    // The centroids take one tile, twice, however few they are.
    let of_centroids = 2 * 256 * (DIM + 16) + 20 * 4 * DIM;
    // The CPU packs whole pages, and each list may have a page that is nearly empty.
    let slots = if is_on_cpu() { ROWS + 20 * 256 } else { ROWS };
    assert!(index.memory_size() <= slots * (DIM + 32) + of_centroids, "{} bytes", index.memory_size());
}

#[test]
fn lists_on_the_host_follow_those_on_the_device_through_changes() {
    for (at, device) in int8_targets().iter().enumerate() {
        let [expected, index] = [KeptRows::Device, KeptRows::Host].map(|place| {
            let params = IvfFlatParams::new(METRICS[at]).n_lists(3).keep_rows(place);
            IvfFlatIndex::build(device, &random(900, 150, 22), None, &params).unwrap()
        });
        let queries = random(20, 150, 23);
        let steps: [&dyn Fn(&IvfFlatIndex); 7] = [
            &|index| index.add(&random(5, 150, 24), None).unwrap(),
            // This empties some pages, which the next rows get.
            &|index| _ = index.remove(&Vec::from_iter(100..700)).unwrap(),
            &|index| index.lists().add(1, &random(400, 150, 25), None).unwrap(),
            &|index| _ = index.lists().reclaim(true).unwrap(),
            &|index| index.upsert(&random(30, 150, 26), &Vec::from_iter(0..30)).unwrap(),
            &|index| index.lists().reset().unwrap(),
            &|index| index.add(&random(300, 150, 27), None).unwrap(),
        ];
        for (number, step) in steps.iter().enumerate() {
            let results = [(&expected, false), (&index, true)].map(|(index, tiles)| {
                step(index);
                index.search(&queries, 10, &SearchParams::new().n_probes(2).tensor_cores(tiles)).unwrap()
            });
            assert_eq!(results[0], results[1], "step {number}");
        }
    }
}

#[test]
fn rows_that_it_cannot_tell_apart_stay_in_f16() {
    let tight_clusters = map(&random(ENOUGH_ROWS, 32, 14), |row, _, value| value + 1000.0 * (row % 4) as f32);
    assert_eq!(uses_int8(&on_host(&tight_clusters, Metric::L2)), is_on_cpu());
}

#[test]
fn rows_of_bytes_are_read_in_place_through_changes_and_filters() {
    let cases = [(FLAT, ElementType::U8, 48), (IVF_FLAT, ElementType::U8, 160), (FLAT, ElementType::I8, 32)];
    for (at, (kind, element, dim)) in cases.into_iter().chain(cases).enumerate() {
        let rows = |count, seed| typed(&random(count, dim, seed), element);
        let device = &int8_targets()[at / 3];
        let metric = METRICS[at % 2];
        // A flat index shares this matrix, so that the added rows lie apart from it, within one tile.
        let base = DeviceMatrix::new(device, &rows(700, 16)).unwrap();
        let index = build_keeping(device, kind, base.view(), None, metric, KeptRows::Device).unwrap();
        index.remove(&[3, 500]).unwrap();
        index.add(&rows(200, 17), None).unwrap();
        let queries = if at % 2 == 0 { rows(70, 18) } else { map(&rows(70, 18), |_, _, value| 1.1 * value) };
        assert_equals_scan(&index, &queries, SearchParams::new());
        for denied in [0..100, 0..600] {
            assert_equals_scan(&index, &queries, SearchParams::new().filter(&Filter::deny(IdSet::range(denied))));
        }
    }
}

#[test]
fn rows_of_bytes_have_no_second_copy() {
    const ROWS: usize = 16_384;
    const DIM: usize = 64;
    let device = choosing_device();
    let base = typed(&random(ROWS, DIM, 19), ElementType::U8);
    let flat = FlatIndex::build(&device, &base, None, &FlatParams::new(Metric::L2)).unwrap();
    let lists = IvfFlatIndex::build(&device, &base, None, &IvfFlatParams::new(Metric::L2).n_lists(4)).unwrap();
    for index in [Index::from(flat), lists.into()] {
        // The CPU's tile interleaves rows, and so cannot read them in place.
        let copies = if is_on_cpu() { 2 } else { 1 };
        assert!(index.memory_size() <= copies * ROWS * (DIM + 32), "{} bytes", index.memory_size());
        assert_equals_scan(&index, &typed(&random(2, DIM, 20), ElementType::U8), SearchParams::new());
    }
}
