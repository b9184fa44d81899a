//! Index files: round trips, the files of earlier releases, and damage of every kind.

use std::io::{self, Write};
use std::ops::Range;

use nearwarp::{
    CagraIndex, CagraParams, CodebookKind, Compression, Device, DeviceOptions, ElementType, Error, IdStorage, Index,
    IvfPqIndex, IvfPqParams, KeptRows, Key, Keys, Metric, SearchParams, open_from,
};

use crate::living::{DIM, KINDS, build, bytes_of};
use crate::support::*;

/// Files of each kind in each format version. Each has 40 rows, and its metadata is what [`result_bits`] gave when it
/// was saved. They are never written again.
const FIXTURES: [&[u8]; 19] = [
    include_bytes!("../fixtures/v1-flat.nw"),
    include_bytes!("../fixtures/v1-ivf-flat.nw"),
    include_bytes!("../fixtures/v1-ivf-pq.nw"),
    include_bytes!("../fixtures/v1-cagra.nw"),
    include_bytes!("../fixtures/v2-flat.nw"),
    include_bytes!("../fixtures/v2-ivf-flat.nw"),
    include_bytes!("../fixtures/v2-ivf-pq.nw"),
    include_bytes!("../fixtures/v2-cagra.nw"),
    include_bytes!("../fixtures/v2-ivf-rabitq.nw"),
    include_bytes!("../fixtures/v3-flat.nw"),
    include_bytes!("../fixtures/v3-ivf-flat.nw"),
    include_bytes!("../fixtures/v3-ivf-pq.nw"),
    include_bytes!("../fixtures/v3-cagra.nw"),
    include_bytes!("../fixtures/v3-ivf-rabitq.nw"),
    include_bytes!("../fixtures/v4-flat.nw"),
    include_bytes!("../fixtures/v4-ivf-flat.nw"),
    include_bytes!("../fixtures/v4-ivf-pq.nw"),
    include_bytes!("../fixtures/v4-cagra.nw"),
    include_bytes!("../fixtures/v4-ivf-rabitq.nw"),
];
const VERSION_1_KINDS: usize = 4;
const FIRST_OF_VERSION_3: usize = 9;
const FIRST_OF_VERSION_4: usize = 14;

fn result_bits(index: &Index) -> Vec<u8> {
    let queries = matrix((0..2 * DIM).map(|at| (at * 5 % 7) as f32 / 3.0 - 1.0).collect(), DIM);
    let found = index.search(&queries, 4, &SearchParams::new()).unwrap();
    [bytemuck::cast_slice(found.ids()), bytemuck::cast_slice(found.distances())].concat()
}

#[track_caller]
fn assert_answers_as_when_saved(index: &Index) {
    assert_eq!(index.len(), 40);
    let (found, saved) = (result_bits(index), index.metadata());
    if !(is_on_cpu() && matches!(index, Index::IvfRabitq(_))) {
        return assert_eq!(found, saved);
    }
    // The CPU adds up the terms of an estimate in another order.
    let [(found_ids, found), (saved_ids, saved)] = [&found, &saved].map(|bits| bits.split_at(bits.len() / 3 * 2));
    assert_eq!(found_ids, saved_ids);
    let [found, saved] = [found, saved].map(bytemuck::pod_collect_to_vec::<u8, f32>);
    approx::assert_relative_eq!(found[..], saved[..], max_relative = 1e-5);
}

/// Where each section is, from its tag to the end of its checksum.
fn sections(file: &[u8]) -> Vec<Range<usize>> {
    let at = |start: usize| {
        file.get(start + 4..start + 12).map(|len| start..start + 16 + bytemuck::pod_read_unaligned::<u64>(len) as usize)
    };
    std::iter::successors(at(12), |section| at(section.end)).collect()
}

#[test]
fn the_files_of_format_version_1_open_whole() {
    for (kind, file) in FIXTURES[..VERSION_1_KINDS].iter().copied().enumerate() {
        let index = open_from(device(), file).unwrap();
        assert_answers_as_when_saved(&index);
        assert_eq!(index.metric(), METRICS[kind % 3]);
        assert_eq!(index.get(&scattered_ids(40)).unwrap().rows(), 40);
    }
}

#[test]
fn the_files_of_format_version_2_open_whole() {
    for file in FIXTURES[VERSION_1_KINDS..FIRST_OF_VERSION_3].iter().copied() {
        let index = open_from(device(), file).unwrap();
        assert_answers_as_when_saved(&index);
        assert_eq!(index.column_names(), ["a", "b", "c", "d", "é", ""]);
        if let Index::IvfPq(imported) = &index {
            assert_eq!(imported.default_probes(10), 1);
        }
    }
}

#[test]
fn the_files_of_format_version_3_open_whole() {
    for file in FIXTURES[FIRST_OF_VERSION_3..FIRST_OF_VERSION_4].iter().copied() {
        let index = open_from(device(), file).unwrap();
        assert_answers_as_when_saved(&index);
        // Later versions add sections only before the last, so those that tune a search have come through too.
        let last = sections(file).last().unwrap().start;
        assert!(bytes_of(&index)[12..last] == file[12..last]);
    }
}

#[test]
fn the_files_of_format_version_4_open_whole() {
    let keys = Keys::from_iter(["é\0🦀".into(), "".into(), u64::MAX.into(), i64::MIN.into(), Key::from("doc/4")]);
    for file in FIXTURES[FIRST_OF_VERSION_4..].iter().copied() {
        let index = open_from(device(), file).unwrap();
        assert_answers_as_when_saved(&index);
        assert!(index.ids_of(&keys).unwrap().into_iter().flatten().eq(scattered_ids(5)));
        assert!(index.labels_of(&scattered_ids(3)).unwrap().row(2).eq([Key::from("acme"), Key::from(7)]));
        assert!(index.calibrations().iter().map(|known| (known.k, known.recall)).eq([(4, 0.9), (4, 0.95), (4, 0.99)]));
        assert!(bytes_of(&index)[12..] == file[12..]);
    }
}

#[test]
fn a_small_graph_that_asked_for_too_high_a_degree_opens_and_grows() {
    let index = open_from(device(), &include_bytes!("../fixtures/v1-cagra-degree-1000.nw")[..]).unwrap();
    index.add(&random(4, 3, 1), None).unwrap();
    assert_eq!(index.len(), 20);
}

#[test]
fn results_are_the_same_after_a_round_trip() {
    // Many rows are near-ties.
    let base = map(&random(300, 10, 1), |_, _, value| value.round() + value / 1e6);
    let queries = random(5, 10, 2);
    let pq = IvfPqParams::new(Metric::Cosine).n_lists(3).pq_dim(4).pq_bits(5).codebook_kind(CodebookKind::PerCluster);
    let graph = CagraParams::new(Metric::InnerProduct)
        .graph_degree(6)
        .compression(Compression::Bits4)
        .storage(ElementType::Bf16);
    let others: [Index; _] = [
        IvfPqIndex::build(device(), &base, None, &pq.clone().id_storage(IdStorage::None)).unwrap().into(),
        IvfPqIndex::build(device(), &base, None, &pq.id_storage(IdStorage::Host).keep_rows(KeptRows::Host))
            .unwrap()
            .into(),
        CagraIndex::build(device(), &base, None, &graph).unwrap().into(),
    ];
    let folder = tempfile::tempdir().unwrap();
    let params = SearchParams::new().n_probes(1).itopk_size(32).max_iterations(3);
    for index in (0..KINDS)
        .map(|kind| build(device(), kind, &base, Some(&scattered_ids(300)), Metric::L2).unwrap())
        .chain(others)
    {
        index.set_metadata("any bytes \0").unwrap();
        index.save(folder.path().join("index.nw")).unwrap();
        let opened = nearwarp::open(both_targets()[1], folder.path().join("index.nw")).unwrap();
        assert_eq!(
            opened.search(&queries, 9, &params).unwrap(),
            index.search(&queries, 9, &params).unwrap(),
            "{index:?}"
        );
        assert!(bytes_of(&opened) == bytes_of(&index) && opened.metadata() == b"any bytes \0", "{index:?}");
        let emulated = nearwarp::open(&Device::emulator().unwrap(), folder.path().join("index.nw")).unwrap();
        assert!(bytes_of(&emulated) == bytes_of(&index), "{index:?}");
    }
}

#[test]
fn a_large_index_passes_in_pieces() {
    let base = typed(&random(if device().info().ordinal.is_some() { 3000 } else { 600 }, 16_000, 1), ElementType::I8);
    let index = build(device(), 0, &base, None, Metric::L2).unwrap();
    let file = [bytes_of(&index), b"rest".to_vec()].concat();
    let mut reader = &file[..];
    let last = [0, base.rows() as u64 - 1];
    assert_eq!(
        open_from(device(), &mut reader).unwrap().get(&last).unwrap().to_f32_vec(),
        index.get(&last).unwrap().to_f32_vec()
    );
    assert!(reader == b"rest" && sections(&file).len() > 8);
}

/// A file of many pieces is read in groups of them. This one is cut again, into a piece for each row.
#[test]
fn a_file_of_many_pieces_opens_whole() {
    const ROWS: usize = 600;
    let index = build(device(), 4, &random(ROWS, DIM, 1), None, Metric::L2).unwrap();
    let file = bytes_of(&index);
    let parts = Vec::from_iter(
        sections(&file).into_iter().map(|at| (&file[at.start..][..4], &file[at.start + 12..at.end - 4])),
    );
    let (training, piece) = parts.split_at(parts.iter().position(|(tag, _)| tag == b"LIST").unwrap());
    let recut = |repeats_an_id: bool| {
        let mut bytes = file[..12].to_vec();
        let mut put = |tag: &[u8], payload: &[u8]| {
            let section = [tag, &(payload.len() as u64).to_le_bytes(), payload].concat();
            bytes.extend([&section[..], &crc32fast::hash(&section).to_le_bytes()].concat());
        };
        put(b"HEAD", &[&training[0].1[..48], &1u64.to_le_bytes()].concat());
        training[1..].iter().for_each(|(tag, payload)| put(tag, payload));
        for row in (0..ROWS).map(|row| if repeats_an_id { row.min(ROWS - 2) } else { row }) {
            piece[..4]
                .iter()
                .for_each(|(tag, payload)| put(tag, payload.chunks(payload.len() / ROWS).nth(row).unwrap()));
        }
        piece[4..].iter().for_each(|(tag, payload)| put(tag, payload));
        let path = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&path, bytes).unwrap();
        nearwarp::open(device(), &path)
    };
    assert!(bytes_of(&recut(false).unwrap()) == file);
    assert_fails(recut(true), "appears twice");
}

#[test]
fn a_cut_or_a_flipped_byte_is_refused() {
    for file in FIXTURES {
        let is_refused = |bytes: &[u8]| matches!(open_from(quick_device(), bytes), Err(Error::BadFile { .. }));
        for section in sections(file) {
            assert_fails(open_from(quick_device(), &file[..section.start]), "truncated at section");
            assert_fails(open_from(quick_device(), &file[..section.end - 1]), "truncated at section");
            for at in [
                section.start,
                section.start + 4,
                section.start + 11,
                section.start.midpoint(section.end),
                section.end - 1,
            ] {
                let mut flipped = file.to_vec();
                flipped[at] ^= 0x40;
                assert!(is_refused(&flipped), "byte {at}");
            }
        }
    }
    assert_fails(open_from(device(), &b"\x93NUMPY and more"[..]), "not an index file");
    assert_fails(open_from(device(), &b"NEARWARP\x63\0\0\0"[..]), "its format version is 99");
    assert_fails(nearwarp::open(device(), "no/such.nw"), "no/such.nw");
}

/// The fuzzer's work in brief. The emulator checks every access, and the limit shows a huge allocation.
#[test]
fn damage_with_valid_checksums_is_refused_or_harmless() {
    let device = open(DeviceOptions::new().memory_limit(64 << 20));
    let mut dice = fastrand::Rng::with_seed(1);
    let mut opened = 0;
    for round in 0..240 {
        let mut file = FIXTURES[round % FIXTURES.len()].to_vec();
        let section =
            dice.choice(sections(&file).into_iter().filter(|section| section.len() >= 20).collect::<Vec<_>>()).unwrap();
        let at = section.start + 12 + 4 * dice.usize(..(section.len() - 16) / 4);
        let word =
            [0, 1, 2, 3, 39, 40, 41, 1 << 20, 0x7f7f_ffff, 0x7fc0_0000, u32::MAX, dice.u32(..)][dice.usize(..12)];
        file[at..at + 4].copy_from_slice(&word.to_le_bytes());
        let checksum = crc32fast::hash(&file[section.start..section.end - 4]);
        file[section.end - 4..section.end].copy_from_slice(&checksum.to_le_bytes());
        match open_from(&device, &file[..]) {
            Ok(index) => {
                index.search(&random(1, index.dim(), 2), 3, &SearchParams::new().itopk_size(32)).unwrap();
                assert!(index.keys().is_none_or(|keys| keys.len() == index.len()), "round {round}");
                opened += 1;
            }
            Err(error) => assert!(matches!(error, Error::BadFile { .. }), "round {round}: {error}"),
        }
    }
    assert!((40..200).contains(&opened), "{opened} opened");
}

#[test]
fn a_failed_write_is_an_error_and_spares_the_old_file() {
    struct Full(usize);
    impl Write for Full {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.0 = self.0.checked_sub(bytes.len()).ok_or(io::ErrorKind::StorageFull)?;
            Ok(bytes.len())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    let folder = tempfile::tempdir().unwrap();
    let index = open_from(device(), FIXTURES[1]).unwrap();
    sections(FIXTURES[1])
        .into_iter()
        .for_each(|section| assert_fails(index.save_to(Full(section.end - 1)), "no storage space"));
    let path = folder.path().join("index.nw");
    index.save(&path).unwrap();
    assert_fails(
        nearwarp::io::replace_file(&path, |out| index.save_to(out).and_then(|()| index.save_to(Full(9)))),
        "no storage space",
    );
    assert!(
        std::fs::read(&path).unwrap() == bytes_of(&index) && std::fs::read_dir(folder.path()).unwrap().count() == 1
    );
    assert_fails(index.save(folder.path().join("no/such.nw")), "no/such.nw");
}
