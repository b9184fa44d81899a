//! How much memory is held, for how long, and what happens when it runs out.

use nearwarp::{DeviceMatrix, DeviceNeighbors, DeviceOptions, ElementType, Error, FlatIndex, FlatParams, KnnParams};
use nearwarp::{Metric, SearchParams, knn, knn_graph};

use crate::oracle::{check, verify};
use crate::support::{METRICS, assert_fails, device, map, open, random, typed};

fn limited(bytes: usize) -> nearwarp::Device {
    open(DeviceOptions::new().memory_limit(bytes))
}

#[test]
fn an_index_stays_within_its_budget() {
    let (device, rows, dim) = (open(DeviceOptions::new()), 2048, 96);
    let ids: Vec<u64> = (0..rows as u64).collect();
    for (element, most_per_value) in [(ElementType::F32, 6), (ElementType::F16, 4), (ElementType::U8, 3)] {
        let base = typed(&random(rows, dim, 1), element);
        let index = FlatIndex::build(&device, &base, Some(&ids), &FlatParams::new(Metric::Cosine)).unwrap();
        assert_eq!(index.memory_size(), device.memory_in_use());
        assert!(index.memory_size() <= rows * (most_per_value * dim + 32), "{element}");
    }
    assert_eq!(device.memory_in_use(), 0);
}

#[test]
fn a_device_matrix_is_shared() {
    let device = open(DeviceOptions::new());
    let base = DeviceMatrix::new(&device, &random(1024, 64, 2)).unwrap();
    let index = FlatIndex::build(&device, &base, None, &FlatParams::new(Metric::L2)).unwrap();
    assert_eq!(index.memory_size(), device.memory_in_use());
}

#[test]
fn a_warm_search_allocates_nothing_and_keeps_to_its_cap() {
    let (device, cap) = (open(DeviceOptions::new()), 300_000);
    let (base, queries) = (random(3000, 8, 3), random(50, 8, 4));
    let index = FlatIndex::build(&device, &base, None, &FlatParams::new(Metric::L2)).unwrap();
    let resident = DeviceMatrix::new(&device, &queries).unwrap();
    let (stream, mut output) = (device.stream().unwrap(), DeviceNeighbors::new(&device, 50, 4).unwrap());
    let cold = device.memory_in_use();
    let mut search = || {
        index.search_into(&resident, 4, &SearchParams::new().scratch_limit(cap), &mut output, &stream).unwrap();
        device.memory_in_use()
    };
    let warm = search();
    assert!(warm > cold && warm <= cold + cap, "{} bytes of scratch", warm - cold);
    assert_eq!(search(), warm);
    verify(&output.to_host(&stream).unwrap(), &base, &queries, Metric::L2, |_, row| Some(row as u64));
}

#[test]
fn queued_work_keeps_what_it_reads() {
    let device = open(DeviceOptions::new());
    let (base, queries) = (random(3000, 8, 5), random(6, 8, 6));
    let (stream, mut output) = (device.stream().unwrap(), DeviceNeighbors::new(&device, 6, 4).unwrap());
    let index = FlatIndex::build(&device, &base, None, &FlatParams::new(Metric::L2)).unwrap();
    index
        .search_into(&DeviceMatrix::new(&device, &queries).unwrap(), 4, &SearchParams::new(), &mut output, &stream)
        .unwrap();
    let queued = device.memory_in_use();
    drop(index);
    assert_eq!(device.memory_in_use(), queued);
    verify(&output.to_host(&stream).unwrap(), &base, &queries, Metric::L2, |_, row| Some(row as u64));
    drop((stream, output));
    assert_eq!(device.memory_in_use(), 0);
}

#[test]
fn every_shortage_is_an_error_that_leaks_nothing() {
    let (base, queries) = (random(600, 16, 7), random(30, 16, 8));
    let mut outcomes = (0..40).map(|step| {
        let device = limited(5000 * step);
        let index = FlatIndex::build(&device, &base, None, &FlatParams::new(Metric::L2));
        let found = index.and_then(|index| index.search(&queries, 2, &SearchParams::new().scratch_limit(40_000)));
        device.release_scratch();
        assert_eq!(device.memory_in_use(), 0);
        found
    });
    let found = outcomes.find(|outcome| !matches!(outcome, Err(Error::OutOfMemory { .. }))).unwrap().unwrap();
    verify(&found, &base, &queries, Metric::L2, |_, row| Some(row as u64));
}

#[test]
fn the_device_works_after_its_memory_ran_out() {
    let device = open(DeviceOptions::new());
    let held = DeviceNeighbors::new(&device, 1000, 1).unwrap();
    // The second is within the card's size, so it is the driver that refuses.
    assert_fails(DeviceNeighbors::new(&device, usize::MAX, 1), "out of device memory");
    assert_fails(DeviceNeighbors::new(&device, device.info().memory / 8 - 1000, 1), "out of device memory");
    drop(held);
    check(&device, &random(100, 4, 9), &random(2, 4, 10), 3, Metric::L2);
}

#[test]
fn a_base_larger_than_the_device_gives_the_same_bits() {
    // Rounding makes ties that span the parts.
    let (base, queries) =
        (map(&random(9000, 16, 11), |_, _, value| value.round()), map(&random(4, 16, 12), |_, _, value| value.round()));
    let small = limited(400_000);
    assert_fails(FlatIndex::build(&small, &base, None, &FlatParams::new(Metric::L2)), "out of device memory");
    for params in METRICS.map(KnnParams::new) {
        assert_eq!(
            knn(&small, &base, &queries, 20, &params).unwrap(),
            knn(device(), &base, &queries, 20, &params).unwrap()
        );
    }
    let spoilt = map(&base, |row, column, value| if (row, column) == (8765, 4) { f32::NAN } else { value });
    assert_fails(knn(&small, &spoilt, &queries, 1, &KnnParams::default()), "base: row 8765, column 4");
}

#[test]
fn a_graph_of_a_base_larger_than_the_device() {
    let base = random(200, 64, 13);
    let graph = knn_graph(&limited(200_000), &base, 3, &KnnParams::new(Metric::L2)).unwrap();
    verify(&graph, &base, &base, Metric::L2, |query, row| (query != row).then_some(row as u64));
}

#[test]
fn a_gpu_with_no_memory_pools_works() {
    let device = open(DeviceOptions::new().driver_pool(false));
    let (base, queries) = (random(3000, 128, 1), random(5, 128, 2));
    for _ in 0..2 {
        crate::oracle::check(&device, &base, &queries, 3, Metric::L2);
        device.release_scratch();
        assert_eq!(device.memory_in_use(), 0);
    }
}
