//! The CPU beside the device that runs the kernels: the same bits, and each other's files.

use std::sync::LazyLock;

use nearwarp::{
    Device, DeviceOptions, Index, IvfRabitqIndex, IvfRabitqParams, JoinParams, KMeans, KMeansParams, KeptRows,
    KnnParams, Matrix, Metric, SearchParams, knn, open_from, pairs_within,
};
use proptest::prelude::*;

use crate::living::{KINDS, build, bytes_of, thorough};
use crate::support::*;

/// A GPU if the suite runs on one, and else the emulator.
fn with_kernels() -> &'static Device {
    static EMULATOR: LazyLock<Device> = LazyLock::new(|| Device::open("emulator", &DeviceOptions::new()).unwrap());
    if is_on_cpu() { &EMULATOR } else { device() }
}

/// The CPU with its best instructions on all cores, and with plain code on one.
fn cpus() -> &'static [Device; 2] {
    static CPUS: LazyLock<[Device; 2]> = LazyLock::new(|| {
        [DeviceOptions::new(), DeviceOptions::new().portable(true).threads(1)]
            .map(|options| Device::open("cpu", &options).unwrap())
    });
    &CPUS
}

/// Rows that make rounding to bytes hard, each kind in its own way.
fn awkward(kind: usize, rows: usize, dim: usize, seed: u64) -> Matrix {
    map(&random(rows, dim, seed), |row, column, value| match kind {
        0 => value,
        1 => 1e4 + value,
        2 => value * 10f32.powi(row as i32 % 13 - 6),
        3 if column == 0 => 1e5 * value,
        3 => value,
        4 => 1e-20 * value,
        5 => 1e15 * value,
        _ => (2.0 * value).round(),
    })
}

proptest! {
    #![proptest_config(cases(40))]

    #[test]
    fn exact_search_gives_the_same_bits(
        (rows, dim, k) in (1..400usize, 1..80usize, 1..20usize),
        (metric, element, kind, query_kind) in (0..3usize, 0..5usize, 0..7usize, 0..7usize),
    ) {
        let base = if kind == 0 { typed(&random(rows, dim, 1), ELEMENTS[element]) } else { awkward(kind, rows, dim, 1) };
        let queries = awkward(query_kind, 9, dim, 2);
        let search = |device| knn(device, &base, &queries, k, &KnnParams::new(METRICS[metric])).unwrap();
        let expected = search(with_kernels());
        for cpu in cpus() {
            prop_assert_eq!(&search(cpu), &expected);
        }
    }
}

#[test]
fn kmeans_gives_the_same_bits() {
    let rows = blobs(900, 10, 7, 3);
    for metric in [Metric::L2, Metric::Cosine] {
        let fit = |device| {
            let model = KMeans::fit(device, &rows, None, &KMeansParams::new(metric, 9).max_iter(4)).unwrap().model;
            (model.predict(&rows).unwrap(), model.transform(rows.view().slice(0..20).unwrap()).unwrap().to_bytes())
        };
        let expected = fit(with_kernels());
        assert!(cpus().iter().all(|cpu| fit(cpu) == expected), "{metric}");
    }
}

#[test]
fn joins_find_the_same_pairs() {
    let rows = blobs(700, 12, 40, 4);
    let radius = exact(&rows, None, &rows, 4, Metric::L2).distances()[3];
    let join = |device| pairs_within(device, &rows, radius, &JoinParams::new(Metric::L2)).unwrap();
    let expected = join(with_kernels());
    assert!(expected.first().len() >= 3);
    assert!(cpus().iter().all(|cpu| join(cpu) == expected));
}

#[test]
fn files_of_one_device_open_on_the_other() {
    let base = random(300, 12, 5);
    let queries = random(6, 12, 6);
    for kind in 0..KINDS {
        let metric = METRICS[kind % 3];
        let truth = exact(&base, None, &queries, 5, metric);
        for [maker, reader] in [[with_kernels(), &cpus()[0]], [&cpus()[0], with_kernels()]] {
            let file = bytes_of(&build(maker, kind, &base, None, metric).unwrap());
            let index = open_from(reader, &file[..]).unwrap();
            assert!(bytes_of(&index) == file, "kind {kind}");
            assert_eq!(index.search(&queries, 5, &thorough()).unwrap(), truth, "kind {kind}");
            let found = index.search(&queries, 5, &SearchParams::new()).unwrap();
            assert!(recall(&found, &truth) >= 0.9, "kind {kind}");
        }
    }
}

/// AVX2 and AVX-VNNI look up codes of 1 bit, and a processor without VNNI splits those of 8.
#[test]
fn rabitq_gives_the_same_estimates_with_any_instructions() {
    let base = blobs(900, 70, 5, 8);
    let queries = blobs(23, 70, 5, 9);
    for (metric, bits) in METRICS.into_iter().flat_map(|metric| [(metric, 1), (metric, 8)]) {
        let params = IvfRabitqParams::new(metric).n_lists(5).bits_per_dim(bits).keep_rows(KeptRows::None);
        let [best, plain] = cpus().each_ref().map(|cpu| {
            let index = IvfRabitqIndex::build(cpu, &base, None, &params).unwrap();
            index.search(&queries, 200, &SearchParams::new()).unwrap()
        });
        assert_eq!(best, plain, "{bits} bits under {metric}");
    }
}

#[test]
fn neither_threads_nor_instructions_change_an_index_or_its_results() {
    let base = blobs(6_000, 24, 30, 7);
    let queries = blobs(300, 24, 30, 7);
    for kind in 0..KINDS {
        let outcome = |index: Index| (bytes_of(&index), index.search(&queries, 10, &SearchParams::new()).unwrap());
        let [best, plain] = cpus().each_ref().map(|cpu| outcome(build(cpu, kind, &base, None, Metric::L2).unwrap()));
        assert!(best == plain, "kind {kind}");
    }
}

#[test]
fn threads_are_at_least_one_and_at_most_the_cores() {
    let open = |threads| Device::open("cpu", &DeviceOptions::new().threads(threads));
    assert_eq!(open(1).unwrap().info().threads, Some(1));
    assert_eq!(open(1 << 20).unwrap().info().threads, Some(std::thread::available_parallelism().unwrap().get()));
    assert_fails(open(0), "threads: must be a whole number, and at least 1");
}
