//! Devices and data for the tests.

use std::cell::RefCell;
use std::io::Write;
use std::sync::{LazyLock, Once};

use nearwarp::{
    Device, DeviceMatrix, DeviceNeighbors, DeviceOptions, ElementType, FlatIndex, FlatParams, Index, Matrix, Metric,
    Neighbors, SearchParams, bf16, f16,
};
use proptest::test_runner::{Config, RngSeed};

pub const METRICS: [Metric; 3] = [Metric::L2, Metric::InnerProduct, Metric::Cosine];
pub const ELEMENTS: [ElementType; 5] =
    [ElementType::F32, ElementType::F16, ElementType::Bf16, ElementType::I8, ElementType::U8];

/// A device of its own, for a test that counts or limits memory.
pub fn open(options: DeviceOptions) -> Device {
    // Most tests have too few rows for int8 to be chosen, so this lets the whole suite be run on it.
    let forces_int8 = std::env::var_os("NEARWARP_TEST_INT8").is_some();
    open_unforced(if forces_int8 { options.force_int8(true) } else { options })
}

/// A device that keeps to these options, even where the rest of the suite forces int8.
pub fn open_unforced(options: DeviceOptions) -> Device {
    let automatic = Device::open("auto", &options).unwrap();
    // Unless a device is named, the suite tests the kernels.
    let is_named = std::env::var_os("NEARWARP_DEVICE").is_some();
    if is_named || automatic.info().ordinal.is_some() { automatic } else { Device::open("emulator", &options).unwrap() }
}

/// The CPU has plans of its own, so what a test says about a GPU's plan does not hold there.
pub fn is_on_cpu() -> bool {
    device().info().name == "cpu"
}

pub fn is_emulated() -> bool {
    device().info().name == "emulator"
}

pub fn device() -> &'static Device {
    static DEVICE: LazyLock<Device> = LazyLock::new(|| open(DeviceOptions::new()));
    &DEVICE
}

/// The device, or in place of the emulator the CPU, for long work that launches no kernel which other tests do not.
pub fn quick_device() -> &'static Device {
    static CPU: LazyLock<Device> = LazyLock::new(|| Device::cpu().unwrap());
    if is_emulated() { &CPU } else { device() }
}

/// The options for a consumer card's kernels and shared memory, or for the device's own.
fn as_consumer_card(is_consumer: bool) -> DeviceOptions {
    DeviceOptions::new().portable(is_consumer).least_shared_memory(is_consumer)
}

/// The device with its own kernels, and with the portable ones.
pub fn both_targets() -> [&'static Device; 2] {
    static PORTABLE: LazyLock<Device> = LazyLock::new(|| open(as_consumer_card(true)));
    [device(), &PORTABLE]
}

/// The same two, with int8 as the format of the first pass however few or awkward the rows are.
pub fn int8_targets() -> &'static [Device; 2] {
    static DEVICES: LazyLock<[Device; 2]> =
        LazyLock::new(|| [false, true].map(|portable| open(as_consumer_card(portable).force_int8(true))));
    &DEVICES
}

/// Fails an ignored test that was asked for where it cannot run.
#[track_caller]
pub fn require_gpu() {
    assert!(device().info().ordinal.is_some(), "this test needs a GPU");
}

/// The emulator is slow, and takes only the first half of the cases.
pub fn cases(cases: u32) -> Config {
    let cases = if is_emulated() { cases.div_ceil(2) } else { cases };
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, max_shrink_iters: 16, ..Config::default() }
}

/// Bell-shaped values around 0, with a deviation of about 1.
pub fn noise(len: usize, seed: u64) -> Vec<f32> {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..len).map(|_| 2.0 * (random.f32() + random.f32() + random.f32()) - 3.0).collect()
}

pub fn matrix(values: Vec<f32>, dim: usize) -> Matrix {
    Matrix::new(values, dim).unwrap()
}

pub fn random(rows: usize, dim: usize, seed: u64) -> Matrix {
    matrix(noise(rows * dim, seed), dim)
}

/// Rows around `count` centres that lie far apart, also in direction. Row `r` belongs to centre `r % count`.
pub fn blobs(rows: usize, dim: usize, count: usize, seed: u64) -> Matrix {
    let centres = noise(count * dim, !seed);
    map(&random(rows, dim, seed), |row, column, value| 20.0 * centres[row % count * dim + column] + value / 4.0)
}

/// The rows carried into more dimensions by one fixed linear map, as embeddings vary in few directions.
pub fn widened(source: &Matrix, dim: usize) -> Matrix {
    let weights = &noise(source.dim() * dim, 99);
    let values = source.to_f32_vec();
    let products = values.chunks(source.dim()).flat_map(|row| {
        weights.chunks(row.len()).map(move |weights| row.iter().zip(weights).map(|(x, weight)| x * weight).sum())
    });
    matrix(products.collect(), dim)
}

/// Applies `change(row, column, value)` to every value.
pub fn map(source: &Matrix, change: impl Fn(usize, usize, f32) -> f32) -> Matrix {
    let dim = source.dim();
    matrix(
        source.to_f32_vec().into_iter().enumerate().map(|(at, value)| change(at / dim, at % dim, value)).collect(),
        dim,
    )
}

/// The values in another type, stretched to fill an integer one.
pub fn typed(source: &Matrix, element: ElementType) -> Matrix {
    let values = source.to_f32_vec().into_iter();
    let dim = source.dim();
    match element {
        ElementType::F16 => Matrix::new(values.map(f16::from_f32).collect(), dim),
        ElementType::Bf16 => Matrix::new(values.map(bf16::from_f32).collect(), dim),
        ElementType::I8 => Matrix::new(values.map(|value| (value * 50.0) as i8).collect(), dim),
        ElementType::U8 => Matrix::new(values.map(|value| (value * 50.0 + 128.0) as u8).collect(), dim),
        _ => Matrix::new(values.collect(), dim),
    }
    .unwrap()
}

#[track_caller]
pub fn assert_fails<T: std::fmt::Debug>(outcome: nearwarp::Result<T>, words: &str) {
    let message = outcome.unwrap_err().to_string();
    assert!(message.contains(words), "`{message}` does not say `{words}`");
}

/// Runs `call`, and also returns the warnings that it logged, one on each line.
pub fn with_warnings<T>(call: impl FnOnce() -> T) -> (T, String) {
    thread_local! {
        static LOG: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
    }
    struct ThreadLog;
    impl Write for ThreadLog {
        fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
            LOG.with_borrow_mut(|log| log.write(bytes))
        }

        fn flush(&mut self) -> std::io::Result<()> {
            Ok(())
        }
    }
    static SUBSCRIBE: Once = Once::new();
    SUBSCRIBE.call_once(|| tracing_subscriber::fmt().with_writer(|| ThreadLog).without_time().init());
    // Another test may have reached a warning while there was no subscriber, which would silence it for good.
    tracing::callsite::rebuild_interest_cache();
    // Opening the device may warn too.
    device();
    LOG.take();
    let value = call();
    (value, String::from_utf8(LOG.take()).unwrap())
}

/// Returns the value of a call that warns once, with these words.
#[track_caller]
pub fn assert_warns<T>(words: &str, call: impl FnOnce() -> nearwarp::Result<T>) -> T {
    let (outcome, warnings) = with_warnings(call);
    let value = outcome.unwrap();
    assert!(warnings.lines().count() == 1 && warnings.contains(words), "`{warnings}` is not one warning of `{words}`");
    value
}

/// Returns the value of a call that does not warn.
#[track_caller]
pub fn assert_quiet<T>(call: impl FnOnce() -> nearwarp::Result<T>) -> T {
    let (outcome, warnings) = with_warnings(call);
    assert_eq!(warnings, "");
    outcome.unwrap()
}

/// The share of the true neighbours that were found.
pub fn recall(found: &Neighbors, truth: &Neighbors) -> f64 {
    let hits = |query| truth.row(query).filter(|(id, _)| found.row(query).any(|(own, _)| own == *id)).count();
    (0..truth.rows()).map(hits).sum::<usize>() as f64 / truth.ids().len() as f64
}

pub fn exact(base: &Matrix, ids: Option<&[u64]>, queries: &Matrix, k: usize, metric: Metric) -> Neighbors {
    let index = FlatIndex::build(device(), base, ids, &FlatParams::new(metric)).unwrap();
    index.search(queries, k, &SearchParams::new()).unwrap()
}

/// Distinct ids in no order.
pub fn scattered_ids(rows: usize) -> Vec<u64> {
    (0..rows as u64).map(|row| row * 7919 % 1_000_003 + 5).collect()
}

/// How many queries a search for ten results left to the scan, after a first pass.
pub fn left_to_scan(index: impl Into<Index>, queries: &Matrix) -> usize {
    let index = index.into();
    let stream = index.device().stream().unwrap();
    let mut output = DeviceNeighbors::new(index.device(), queries.rows(), 10).unwrap();
    let queries = DeviceMatrix::new(index.device(), queries).unwrap();
    index.search_into(&queries, 10, &SearchParams::new().tensor_cores(true), &mut output, &stream).unwrap();
    output.queries_left_to_scan(&stream).unwrap()
}
