//! Wrong calls, refused values, progress, and the calls that do not wait.

use std::ops::ControlFlow;
use std::sync::{Arc, Mutex};

use nearwarp::{Device, DeviceMatrix, DeviceNeighbors, DeviceOptions, ElementType, Error, FlatIndex, FlatParams};
use nearwarp::{KnnParams, MAX_DIM, MAX_K, MISSING, Matrix, Metric, SearchParams, knn};

use crate::oracle::{check, verify};
use crate::support::{METRICS, assert_fails, device, map, random};

fn build(base: &Matrix, ids: Option<&[u64]>) -> nearwarp::Result<FlatIndex> {
    FlatIndex::build(device(), base, ids, &FlatParams::new(Metric::L2))
}

fn spoil(rows: &Matrix, place: (usize, usize), bad: f32) -> Matrix {
    map(rows, |row, column, value| if (row, column) == place { bad } else { value })
}

#[test]
fn bad_values_are_named_and_the_device_still_works() {
    let base = random(900, 37, 1);
    let queries = random(20, 37, 2);
    for (bad, metric) in [f32::NAN, f32::NEG_INFINITY, 1e19].into_iter().zip(METRICS) {
        let params = KnnParams::new(metric);
        let twice = spoil(&spoil(&base, (801, 2), bad), (612, 36), bad);
        assert_fails(knn(device(), &twice, &queries, 3, &params), "base: row 612, column 36");
        assert_fails(knn(device(), &base, &spoil(&queries, (17, 5), bad), 3, &params), "queries: row 17, column 5");
        let in_pieces = params.scratch_limit(1000);
        assert_fails(knn(device(), &base, &spoil(&queries, (7, 5), bad), 3, &in_pieces), "queries: row 7, column 5");
    }
    check(device(), &base, &queries, 3, Metric::L2);
}

#[test]
fn the_largest_allowed_values_do_not_overflow() {
    let extreme = |rows: Matrix| map(&rows, |_, _, value| 2.2e18f32.copysign(value));
    for metric in METRICS {
        let found = check(device(), &extreme(random(50, 16, 3)), &extreme(random(3, 16, 4)), 50, metric).found;
        assert!(found.distances().iter().all(|distance| distance.is_finite()));
    }
}

#[test]
fn a_call_that_cannot_wait_pads_the_bad_query_and_keeps_a_status() {
    for rows in [50, 5000] {
        let index = build(&random(rows, 8, 5), None).unwrap();
        let queries = random(4, 8, 6);
        let stream = device().stream().unwrap();
        let mut output = DeviceNeighbors::new(device(), 4, 2).unwrap();
        let mut search = |queries: &Matrix| {
            let queries = DeviceMatrix::new(device(), queries).unwrap();
            index.search_into(&queries, 2, &SearchParams::new(), &mut output, &stream).unwrap();
            (output.status(&stream), output.to_host(&stream).unwrap())
        };
        let (status, spoilt) = search(&spoil(&queries, (2, 7), f32::NAN));
        let (later_status, good) = search(&queries);
        assert_fails(status, "queries: row 2, column 7");
        assert!(later_status.is_ok());
        assert!(spoilt.row(2).eq([(MISSING, f32::INFINITY); 2]));
        assert!([0, 1, 3].into_iter().all(|query| spoilt.row(query).eq(good.row(query))));
    }
}

#[test]
fn wrong_arguments_are_named() {
    let base = random(3, 4, 7);
    let params = SearchParams::new();
    let index = build(&base, None).unwrap();
    assert_fails(index.search(&random(1, 5, 8), 1, &params), "queries: have dimension 5, and the base has 4");
    assert_fails(knn(device(), &base, &random(1, 5, 8), 1, &KnnParams::default()), "dimension 5");
    assert_fails(build(&base, Some(&[1, 2])), "ids: there are 2 for 3 rows");
    assert_fails(build(&base, Some(&[9, 2, 9])), "ids: 9 appears twice");
    assert_fails(build(&base, Some(&[0, 1, 1 << 63])), "not below 2^63");
    assert_fails(Matrix::new(vec![0u8; 7], 2), "7 values are not a whole number of rows of 2");
    assert_fails(Matrix::new(vec![0u8; 7], 0), "dim");
    assert_fails(base.view().slice(2..4), "rows");
    assert_fails("euclid".parse::<Metric>(), "l2, ip, cosine and hamming");
    assert_fails(Device::open("tpu", &DeviceOptions::new()), "auto, cpu, emulator and cuda:N");
    assert_fails(Device::cuda(99), "cannot use the GPU");
    let narrow = FlatParams::new(Metric::L2).storage(ElementType::F16);
    assert_fails(
        FlatIndex::build(device(), &spoil(&base, (1, 3), 7e4), None, &narrow),
        "row 1, column 3 cannot be stored as f16",
    );
}

#[test]
fn limits_are_named() {
    assert_fails(build(&random(1, MAX_DIM + 1, 9), None), "the dimension is 16385, and the limit is 16384");
    let index = build(&random(3, 4, 9), None).unwrap();
    assert_fails(index.search(&random(1, 4, 9), MAX_K + 1, &SearchParams::new()), "the limit is 1073741824");
    let address = std::ptr::without_provenance(256);
    // SAFETY: the size is refused before any row is read.
    let huge =
        unsafe { DeviceMatrix::from_raw(device(), address, ElementType::U8, (1 << 32, 1), 1, std::ptr::null_mut()) };
    assert_fails(
        FlatIndex::build(device(), &huge.unwrap(), None, &FlatParams::new(Metric::L2)),
        "the limit is 4294967294",
    );
}

#[test]
fn device_arguments_must_fit() {
    let base = random(3, 4, 10);
    let params = SearchParams::new();
    let other = Device::emulator().unwrap();
    let index = build(&base, None).unwrap();
    let stream = device().stream().unwrap();
    let [here, there] = [device(), &other].map(|device| DeviceMatrix::new(device, &base).unwrap());
    let output = |device, rows| DeviceNeighbors::new(device, rows, 2).unwrap();
    assert_fails(index.search(&there, 2, &params), "queries: belongs to another device");
    assert_fails(
        index.search_into(&base, 2, &params, &mut output(device(), 3), &stream),
        "queries: must be on the device",
    );
    assert_fails(
        index.search_into(&here, 2, &params, &mut output(device(), 4), &stream),
        "output: is 4 x 2, and 3 x 2",
    );
    assert_fails(index.search_into(&here, 2, &params, &mut output(&other, 3), &stream), "output: belongs to another");
    let other_stream = other.stream().unwrap();
    assert_fails(
        index.search_into(&here, 2, &params, &mut output(device(), 3), &other_stream),
        "stream: belongs to another",
    );
}

#[test]
fn foreign_memory_is_used_in_place() {
    // Columns 1 to 6 of a wider matrix, so the rows are neither dense nor aligned.
    let wide = random(3000, 9, 11);
    let queries = random(6, 6, 12);
    let owner = DeviceMatrix::new(device(), &wide).unwrap();
    let results = DeviceNeighbors::new(device(), 6, 3).unwrap();
    let default_stream = std::ptr::null_mut();
    // SAFETY: `owner` and `results` outlive everything that wraps them.
    let (base, mut output, stream) = unsafe {
        (
            DeviceMatrix::from_raw(
                device(),
                owner.as_ptr().byte_add(4),
                ElementType::F32,
                (3000, 6),
                9,
                default_stream,
            )
            .unwrap(),
            DeviceNeighbors::from_raw(device(), results.ids_ptr(), results.distances_ptr(), 6, 3).unwrap(),
            device().wrap_stream(default_stream).unwrap(),
        )
    };
    let index = FlatIndex::build(device(), &base, None, &FlatParams::new(Metric::L2)).unwrap();
    index
        .search_into(&DeviceMatrix::new(device(), &queries).unwrap(), 3, &SearchParams::new(), &mut output, &stream)
        .unwrap();
    let narrow = base.to_host().unwrap();
    assert_eq!(narrow.row_f32(2999).unwrap(), wide.row_f32(2999).unwrap()[1..7]);
    verify(&results.to_host(&stream).unwrap(), &narrow, &queries, Metric::L2, |_, row| Some(row as u64));
}

#[test]
fn progress_rises_to_its_total_and_can_cancel() {
    let base = random(100, 8, 13);
    let queries = random(30, 8, 14);
    let seen = Arc::new(Mutex::new(Vec::new()));
    let log = seen.clone();
    let params = KnnParams::new(Metric::L2).scratch_limit(500).progress(move |progress| {
        log.lock().unwrap().push((progress.done, progress.total));
        ControlFlow::Continue(())
    });
    knn(device(), &base, &queries, 1, &params).unwrap();
    let seen = seen.lock().unwrap();
    assert!(seen.len() > 2 && seen.is_sorted() && seen.last() == Some(&(30, 30)), "{seen:?}");

    let stop =
        params.progress(|progress| if progress.done > 0 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) });
    assert!(matches!(knn(device(), &base, &queries, 1, &stop), Err(Error::Cancelled)));
}
