//! How much memory is held, for how long, and what happens when it runs out.

use nearwarp::{DeviceMatrix, DeviceNeighbors, DeviceOptions, ElementType, Error, FlatIndex, FlatParams, KnnParams};
use nearwarp::{Filter, IdSet, Metric, SearchParams, knn, knn_graph};

use crate::oracle::{check, verify};
use crate::support::{METRICS, assert_fails, device, is_on_cpu, map, open, open_unforced, random, typed};

fn limited(bytes: usize) -> nearwarp::Device {
    open(DeviceOptions::new().memory_limit(bytes))
}

#[test]
fn an_index_stays_within_its_budget() {
    let device = open(DeviceOptions::new());
    let rows = 2048;
    let dim = 96;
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
    let device = open(DeviceOptions::new());
    let cap = 300_000;
    let base = random(3000, 8, 3);
    let queries = random(50, 8, 4);
    let index = FlatIndex::build(&device, &base, None, &FlatParams::new(Metric::L2)).unwrap();
    let resident = DeviceMatrix::new(&device, &queries).unwrap();
    let stream = device.stream().unwrap();
    let mut output = DeviceNeighbors::new(&device, 50, 4).unwrap();
    let cold = device.memory_in_use();
    let mut search = || {
        index.search_into(&resident, 4, &SearchParams::new().scratch_limit(cap), &mut output, &stream).unwrap();
        device.memory_in_use()
    };
    let warm = search();
    // The CPU's scratch is gone when its search returns.
    assert!((warm > cold) != is_on_cpu() && warm <= cold + cap, "{} bytes of scratch", warm - cold);
    assert_eq!(search(), warm);
    verify(&output.to_host(&stream).unwrap(), &base, &queries, Metric::L2, |_, row| Some(row as u64));
}

#[test]
fn queued_work_keeps_what_it_reads() {
    // In f16, a search reads all that the index holds.
    let device = open_unforced(DeviceOptions::new().force_int8(false));
    let base = random(3000, 8, 5);
    let queries = random(6, 8, 6);
    let stream = device.stream().unwrap();
    let mut output = DeviceNeighbors::new(&device, 6, 4).unwrap();
    let index = FlatIndex::build(&device, &base, None, &FlatParams::new(Metric::L2)).unwrap();
    index
        .search_into(&DeviceMatrix::new(&device, &queries).unwrap(), 4, &SearchParams::new(), &mut output, &stream)
        .unwrap();
    let queued = device.memory_in_use();
    drop(index);
    // The CPU has finished the work by now.
    assert_eq!(device.memory_in_use() < queued, is_on_cpu());
    verify(&output.to_host(&stream).unwrap(), &base, &queries, Metric::L2, |_, row| Some(row as u64));
    drop((stream, output));
    assert_eq!(device.memory_in_use(), 0);
}

#[test]
fn results_that_are_read_on_another_stream_are_complete() {
    let base = random(3000, 8, 5);
    let queries = random(6, 8, 6);
    let index = FlatIndex::build(device(), &base, None, &FlatParams::new(Metric::L2)).unwrap();
    let resident = DeviceMatrix::new(device(), &queries).unwrap();
    let wanted = index.search(&queries, 4, &SearchParams::new()).unwrap();
    let writer = device().stream().unwrap();
    let queue_search = || {
        let mut output = DeviceNeighbors::new(device(), 6, 4).unwrap();
        index.search_into(&resident, 4, &SearchParams::new(), &mut output, &writer).unwrap();
        output
    };
    assert_eq!(queue_search().to_host(&device().stream().unwrap()).unwrap(), wanted);
    assert_eq!(queue_search().into_parts().0.to_host().unwrap(), wanted.ids());
}

#[test]
fn a_change_that_fails_or_does_nothing_keeps_what_a_filter_has_cached() {
    let device = open(DeviceOptions::new());
    let index = FlatIndex::build(&device, &random(3000, 8, 5), None, &FlatParams::new(Metric::L2)).unwrap();
    let queries = DeviceMatrix::new(&device, &random(6, 8, 6)).unwrap();
    let params = SearchParams::new().filter(&Filter::allow(IdSet::list(100..2900)));
    let stream = device.stream().unwrap();
    let mut output = DeviceNeighbors::new(&device, 6, 4).unwrap();
    index.search_into(&queries, 4, &params, &mut output, &stream).unwrap();
    let wanted = output.to_host(&stream).unwrap();

    assert_eq!(index.remove(&[5000]).unwrap(), 0);
    assert_fails(index.add(&random(1, 8, 7), Some(&[5])), "5 is already in the index");
    assert_fails(index.add(&map(&random(1, 8, 7), |_, _, _| f32::NAN), None), "row 0");
    // Making the filter's mask again would need memory.
    device.allow_allocations(0);
    index.search_into(&queries, 4, &params, &mut output, &stream).unwrap();
    assert_eq!(output.to_host(&stream).unwrap(), wanted);
}

#[test]
fn the_largest_scratch_limit_is_no_limit() {
    let base = random(300, 8, 5);
    let queries = random(6, 8, 6);
    let params = KnnParams::new(Metric::L2).scratch_limit(usize::MAX);
    let found = knn(device(), &base, &queries, 4, &params).unwrap();
    verify(&found, &base, &queries, Metric::L2, |_, row| Some(row as u64));
}

#[test]
fn every_shortage_is_an_error_that_leaks_nothing() {
    let base = random(600, 16, 7);
    let queries = random(30, 16, 8);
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
    let base = map(&random(9000, 16, 11), |_, _, value| value.round());
    let queries = map(&random(4, 16, 12), |_, _, value| value.round());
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
    let base = random(3000, 128, 1);
    let queries = random(5, 128, 2);
    for _ in 0..2 {
        crate::oracle::check(&device, &base, &queries, 3, Metric::L2);
        device.release_scratch();
        assert_eq!(device.memory_in_use(), 0);
    }
}
