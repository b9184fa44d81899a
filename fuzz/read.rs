//! Reads any bytes with the parsers that are ours. The first byte chooses the format, and the second the settings.

#![no_main]

use std::sync::LazyLock;

use nearwarp::io::ReadOptions;
use nearwarp::{Device, DeviceOptions, Error, Matrix, SearchParams};
use tempfile::TempDir;

const NAMES: [&str; 10] =
    ["a.csv", "a.txt", "a.json", "rows.index", "ids.txt", "a.npy", "a.fbin", "a.ibin", "a.fvecs", "a.faiss"];

static FOLDER: LazyLock<TempDir> = LazyLock::new(|| TempDir::new().unwrap());
static DEVICE: LazyLock<Device> =
    LazyLock::new(|| Device::open("emulator", &DeviceOptions::new().memory_limit(256 << 20)).unwrap());

fn options(bits: u8) -> ReadOptions {
    let settings: [fn(ReadOptions) -> ReadOptions; 8] = [
        |options| options.header(true),
        |options| options.header(false),
        |options| options.row_numbers(true),
        |options| options.row_numbers(false),
        |options| options.decimal_comma(true),
        |options| options.id_column("0"),
        |options| options.column("x,1"),
        |options| options.lenient(true),
    ];
    (0..8).filter(|bit| bits >> bit & 1 == 1).fold(ReadOptions::new(), |options, bit| settings[bit](options))
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let [format, settings, file @ ..] = bytes else { return };
    let name = NAMES[usize::from(*format) % NAMES.len()];
    let options = options(*settings);
    let path = FOLDER.path().join(name);
    std::fs::write(&path, file).unwrap();
    let outcome = match name {
        "a.faiss" => nearwarp::import(&DEVICE, &path).map(|index| {
            index
                .search(&Matrix::new(vec![0.5f32; index.dim()], index.dim()).unwrap(), 3, &SearchParams::new())
                .unwrap();
        }),
        "ids.txt" => options.read_id_list(&path).map(drop),
        _ => options.read_ids(&path).map(drop).or(options.read_vectors(&path).map(|read| drop(read.rows.to_f32_vec()))),
    };
    assert!(matches!(outcome, Ok(()) | Err(Error::BadFile { .. } | Error::UnclearFile { .. })), "{outcome:?}");
});
