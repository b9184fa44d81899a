//! The readers of vectors and ids.

use std::fs;

use bytemuck::cast_slice;
use nearwarp::{DeviceMatrix, ElementType, MISSING, Matrix, f16, io};
use proptest::prelude::*;

use crate::support::{assert_fails, cases, device};

const VALUES: [f32; 6] = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0];
const BYTES: [u8; 6] = [1, 2, 3, 4, 5, 6];

pub fn with_file<T>(name: &str, bytes: &[u8], read: impl Fn(std::path::PathBuf) -> T) -> T {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join(name), bytes).unwrap();
    read(folder.path().join(name))
}

fn read(name: &str, bytes: &[u8]) -> nearwarp::Result<Matrix> {
    with_file(name, bytes, io::read_vectors)
}

fn big_ann(rows: u32, columns: u32, values: &[u8]) -> Vec<u8> {
    [cast_slice(&[rows, columns]), values].concat()
}

fn texmex(values: &[u8]) -> Vec<u8> {
    values.chunks(values.len() / 2).flat_map(|row| [&3u32.to_le_bytes(), row].concat()).collect()
}

fn npy(dtype: &str, fortran: &str, shape: &str, values: &[u8]) -> Vec<u8> {
    let header = format!("{:117}\n", format!("{{'descr': '{dtype}', 'fortran_order': {fortran}, 'shape': {shape}, }}"));
    [b"\x93NUMPY\x01\x00\x76\x00", header.as_bytes(), values].concat()
}

/// The same 2 x 3 matrix in every form.
fn samples() -> Vec<(&'static str, Vec<u8>, ElementType)> {
    let halves = VALUES.map(f16::from_f32);
    let plain = |dtype, values: &[u8]| npy(dtype, "False", "(2, 3)", values);
    vec![
        ("a.fbin", big_ann(2, 3, cast_slice(&VALUES)), ElementType::F32),
        ("WIDE.FBIN", [cast_slice(&[2u64, 3]), cast_slice::<_, u8>(&VALUES)].concat(), ElementType::F32),
        ("a.fp16.fbin", big_ann(2, 3, cast_slice(&halves)), ElementType::F16),
        ("a.f16bin", big_ann(2, 3, cast_slice(&halves)), ElementType::F16),
        ("a.hbin", big_ann(2, 3, cast_slice(&halves)), ElementType::F16),
        ("a.u8bin", big_ann(2, 3, &BYTES), ElementType::U8),
        ("a.i8bin", big_ann(2, 3, &BYTES), ElementType::I8),
        ("a.fvecs", texmex(cast_slice(&VALUES)), ElementType::F32),
        ("a.bvecs", texmex(&BYTES), ElementType::U8),
        ("a.ivecs", texmex(cast_slice(&BYTES.map(i32::from))), ElementType::F32),
        ("f4.npy", plain("<f4", cast_slice(&VALUES)), ElementType::F32),
        ("f2.npy", plain("<f2", cast_slice(&halves)), ElementType::F16),
        ("f8.npy", plain("<f8", cast_slice(&VALUES.map(f64::from))), ElementType::F32),
        ("i8.npy", plain("<i8", cast_slice(&BYTES.map(i64::from))), ElementType::F32),
        ("u1.npy", plain("|u1", &BYTES), ElementType::U8),
        ("big-endian.npy", plain(">f4", VALUES.map(f32::to_be_bytes).as_flattened()), ElementType::F32),
        ("fortran.npy", npy("|i1", "True", "(2, 3)", &[1, 4, 2, 5, 3, 6]), ElementType::I8),
    ]
}

#[test]
fn every_form_reads_the_same_and_reaches_the_device() {
    for (name, bytes, element) in samples() {
        let matrix = read(name, &bytes).unwrap();
        for matrix in [DeviceMatrix::new(device(), &matrix).unwrap().to_host().unwrap(), matrix] {
            assert_eq!(
                (matrix.dim(), matrix.element_type(), matrix.to_f32_vec()),
                (3, element, VALUES.to_vec()),
                "{name}"
            );
        }
    }
}

#[test]
fn a_cut_file_is_called_truncated() {
    for (name, bytes, _) in samples() {
        assert_fails(read(name, &bytes[..bytes.len() - 1]), &format!("{name}: truncated"));
    }
}

#[test]
fn other_faults_name_their_cause() {
    assert_fails(read("a.fbin", &[]), "a.fbin: the file is empty");
    assert_fails(read("a.fbin", &big_ann(u32::MAX, u32::MAX, &[])), "truncated");
    assert_fails(read("a.u8bin", &big_ann(2, 3, cast_slice(&VALUES))), "too long");
    assert_fails(read("a.fbin", &big_ann(5, 0, &[])), "no dimensions");
    assert_fails(read("a.bvecs", &[1, 0, 0, 0, 9, 2, 0, 0, 0, 9, 9]), "row 1 has dimension 2, and row 0 has 1");
    assert_fails(read("a.fvecs", &[255; 8]), "row 0 has dimension -1");
    assert_fails(read("a.npy", b"1,2,3\n4,5,6\n"), "header cannot be read");
    assert_fails(read("a.npy", &npy("<c8", "False", "(1, 1)", &[0; 8])), "its dtype is '<c8'");
    assert_fails(read("a.npy", &npy("|u1", "False", "(1, 2, 3)", &BYTES)), "its shape is [1, 2, 3]");
    assert_fails(read("a.npy", &npy("|u1", "False", "(9999999999999, 9999999999999)", &BYTES)), "a.npy: ");
    assert_fails(read("a.dat", &BYTES), "its name must end in one of .npy");
    assert_fails(read("a.npy.gz", &BYTES), "only text is read from a .gz file");
    assert_fails(read("a.csv.gz", b"1,2,3"), "a.csv.gz: it is truncated, or no .gz file");
    assert_fails(io::read_vectors("no/such.fbin"), "no/such.fbin: No such file");
}

#[test]
fn a_vector_alone_is_one_row() {
    assert_eq!(read("a.npy", &npy("|u1", "False", "(6,)", &BYTES)).unwrap().dim(), 6);
}

#[test]
fn shards_are_read_in_name_order() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, bytes: &[u8]| fs::write(folder.path().join(name), bytes).unwrap();
    write("README.txt", b"not vectors");
    write("._a.u8bin", b"a resource fork");
    assert_fails(io::read_vectors(folder.path()), "holds no files of vectors");
    write("b.u8bin", &big_ann(1, 3, &BYTES[3..]));
    write("a.u8bin", &big_ann(1, 3, &BYTES[..3]));
    assert_eq!(io::read_vectors(folder.path()).unwrap().to_f32_vec(), VALUES);
    write("c.u8bin", &big_ann(1, 6, &BYTES));
    assert_fails(io::read_vectors(folder.path()), "c.u8bin: its rows are 6 x u8, and the first shard's are 3 x u8");
}

#[test]
fn ids_with_or_without_distances() {
    let ids = [7i32, 8, 9, 1, 2, -1];
    let files = [
        ("a.ibin", big_ann(2, 3, cast_slice(&ids))),
        ("b.ibin", big_ann(2, 3, &[cast_slice(&ids), cast_slice::<_, u8>(&VALUES)].concat())),
        ("a.u64bin", big_ann(2, 3, cast_slice(&ids.map(i64::from)))),
        ("a.ivecs", texmex(cast_slice(&ids))),
        ("a.npy", npy("<i8", "False", "(2, 3)", cast_slice(&ids.map(i64::from)))),
    ];
    for (name, bytes) in files {
        let table = with_file(name, &bytes, io::read_ids).unwrap();
        assert_eq!((table.ids, table.columns), (vec![7, 8, 9, 1, 2, MISSING], 3), "{name}");
    }
    assert_fails(with_file("a.fbin", &big_ann(2, 3, cast_slice(&VALUES)), io::read_ids), "ids are integers");
}

#[test]
fn booleans_list_the_ids_that_are_true() {
    let mask = npy("|b1", "False", "(5,)", &[0, 1, 0, 1, 1]);
    assert_eq!(with_file("a.npy", &mask, |path| io::ReadOptions::new().read_id_list(path)).unwrap(), [1, 3, 4]);
    assert_fails(with_file("a.npy", &mask, |path| io::ReadOptions::new().read_key_list(path)), "ids but not keys");
}

proptest! {
    #![proptest_config(cases(1000))]

    #[test]
    fn a_damaged_file_is_read_whole_or_refused(sample in 0..samples().len(), at in any::<usize>(), byte in any::<u8>()) {
        let (name, mut bytes, _) = samples().swap_remove(sample);
        let at = at % bytes.len();
        bytes[at] = byte;
        match read(name, &bytes) {
            Ok(matrix) => prop_assert_eq!(matrix.to_f32_vec().len(), 6),
            Err(error) => prop_assert!(error.to_string().contains(name)),
        }
    }
}
