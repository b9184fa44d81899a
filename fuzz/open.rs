//! Opens any bytes as an index file, with their checksums made valid, and searches whatever opens. The emulator checks
//! every access of the kernels.

#![no_main]

use std::sync::LazyLock;

use nearwarp::{Device, DeviceOptions, Error, Matrix, SearchParams};

const FIRST_SECTION: usize = 12;
/// A tag and a length.
const SECTION_HEAD: usize = 12;

static DEVICE: LazyLock<Device> =
    LazyLock::new(|| Device::open("emulator", &DeviceOptions::new().memory_limit(256 << 20)).unwrap());

fn mend_checksums(file: &mut [u8]) -> Option<()> {
    let mut rest = file.get_mut(FIRST_SECTION..)?;
    loop {
        let len = u64::from_le_bytes(rest.get(4..SECTION_HEAD)?.try_into().ok()?) as usize;
        let (section, after) = rest.split_at_mut_checked(len.checked_add(SECTION_HEAD)?)?;
        let (checksum, after) = after.split_at_mut_checked(4)?;
        checksum.copy_from_slice(&crc32fast::hash(section).to_le_bytes());
        rest = after;
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut file = bytes.to_vec();
    mend_checksums(&mut file);
    match nearwarp::open_from(&DEVICE, &file[..]) {
        Ok(index) => {
            let query = Matrix::new(vec![0.5f32; index.dim()], index.dim()).unwrap();
            index.search(&query, 3, &SearchParams::new().itopk_size(32)).unwrap();
        }
        Err(error) => assert!(matches!(error, Error::BadFile { .. }), "{error}"),
    }
});
