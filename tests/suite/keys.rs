//! Keys, and how they and labels follow the rows through changes and files.

use nearwarp::{
    DeviceOptions, Error, FlatIndex, FlatParams, IdStorage, Index, IvfFlatIndex, IvfFlatParams, KeptRows, Key, Keys,
    Label, Labels, MAX_KEY_BYTES, MAX_ROW_LABELS, Matrix, Metric, SearchParams, Tags, open_from,
};

use crate::living::{DIM, KINDS, build_tagged, bytes_of, thorough};
use crate::support::*;

/// Keys that are easily mangled, and then plain ones.
pub fn awkward_keys(count: usize) -> Keys {
    let texts = ["", " ", "7", "a\0b", "é", "e\u{301}", "\u{1F980}\u{200D}", "\u{FEFF}", "=1+1", "ÿ"];
    let integers = [7, 0, -1, 127, 128, -128, -129, i64::MIN.into(), u64::MAX.into()];
    let longest = "é".repeat(MAX_KEY_BYTES / 2);
    let awkward = texts.map(Key::from).into_iter().chain(integers.map(Key::Integer)).chain([longest.into()]);
    awkward.chain((0..).map(|number| format!("doc/{number}").into())).take(count).collect()
}

fn flat(base: &Matrix, tags: &Tags) -> nearwarp::Result<Index> {
    FlatIndex::build_with(device(), base, tags, &FlatParams::new(Metric::L2)).map(Index::from)
}

fn named(names: &[&str]) -> Keys {
    names.iter().copied().collect()
}

fn line(values: &[f32]) -> Matrix {
    matrix(values.to_vec(), 1)
}

/// Each row of an index of one dimension, as its id, its key, its value and its labels.
fn contents(index: &Index) -> Vec<String> {
    let ids = index.ids().unwrap();
    let keys = index.keys().unwrap();
    let values = index.get_keys(&keys).unwrap().to_f32_vec();
    let labels = index.labels_of(&ids).unwrap();
    let row = |at: usize| {
        let labels = String::from_iter(labels.row(at).map(|label| format!(" {label}")));
        format!("{} {} {}{labels}", ids[at], keys.get(at).unwrap(), values[at])
    };
    (0..ids.len()).map(row).collect()
}

#[test]
fn any_key_comes_back_from_every_kind_and_from_its_file() {
    let base = random(60, DIM, 1);
    let keys = awkward_keys(60);
    let ids = scattered_ids(60);
    for kind in 0..KINDS {
        let tags = Tags::new().ids(&ids).keys(&keys);
        let built = build_tagged(device(), kind, base.view(), &tags, Metric::L2, KeptRows::Device).unwrap();
        let index = open_from(device(), &bytes_of(&built)[..]).unwrap();
        assert!(bytes_of(&index) == bytes_of(&built));
        assert_eq!(index.ids_of(&keys).unwrap(), Vec::from_iter(ids.iter().copied().map(Some)));
        assert_eq!(index.get_keys(&keys).unwrap().to_f32_vec(), base.to_f32_vec());

        let queries = base.view().slice(0..20).unwrap();
        let found = index.search(queries, 61, &thorough()).unwrap();
        let within = index.range_search(queries, 0.0, &thorough()).unwrap();
        // Results keep the keys that their rows had, whatever happens to the index later.
        assert_eq!(index.remove_keys(&keys).unwrap(), 60);
        assert!(found.keys().step_by(61).eq(keys.iter().take(20).map(Some)), "kind {kind}");
        assert!(found.keys().skip(60).step_by(61).all(|key| key.is_none()));
        assert!(within.keys().eq(keys.iter().take(20).map(Some)), "kind {kind}");
    }
}

#[test]
fn a_replaced_row_keeps_what_it_is_not_given() {
    let labels = Labels::from_iter(["x", "y", "x"]);
    let index = flat(&line(&[0.0, 1.0, 2.0]), &Tags::new().keys(&named(&["a", "b", "c"])).labels(&labels)).unwrap();
    index.upsert_with(&line(&[3.0, 4.0]), &Tags::new().keys(&named(&["d", "b"]))).unwrap();
    index.upsert(&line(&[5.0]), &[0]).unwrap();
    assert_eq!(contents(&index), ["0 a 5 x", "1 b 4 y", "2 c 2 x", "3 d 3"]);

    let mut labels = Labels::default();
    labels.push(None::<Label>);
    labels.push(["z", "x", "z"]);
    index.upsert_with(&line(&[6.0, 7.0]), &Tags::new().ids(&[1, 3]).labels(&labels)).unwrap();
    assert_eq!(contents(&index), ["0 a 5 x", "1 b 6", "2 c 2 x", "3 d 7 x z"]);
    assert_eq!(index.labels(), named(&["x", "z"]));

    // One row takes the id of another and the key of a third, and so replaces both.
    index.upsert_with(&line(&[8.0]), &Tags::new().ids(&[2]).keys(&named(&["d"]))).unwrap();
    assert_eq!(contents(&index), ["0 a 5 x", "1 b 6", "2 d 8 x"]);
    assert_eq!(index.contains_keys(&named(&["c", "d"])).unwrap(), [false, true]);

    assert_eq!(index.remove_keys(&named(&["a", "gone", "a"])).unwrap(), 1);
    index.remove(&[2]).unwrap();
    index.compact().unwrap();
    assert_eq!(contents(&index), ["1 b 6"]);
    assert!(index.labels().is_empty());
}

#[test]
fn bad_keys_and_labels_are_refused_and_change_nothing() {
    let index = flat(&line(&[0.0, 1.0]), &Tags::new().keys(&named(&["a", "b"]))).unwrap();
    let before = bytes_of(&index);
    let two = &line(&[2.0, 3.0]);
    let add = |keys: Keys| index.add_with(two, &Tags::new().keys(&keys));
    assert_fails(add(named(&["c", "b"])), "keys: `b` is already in the index");
    assert_fails(add(named(&["c", "c"])), "keys: `c` appears twice, in rows 0 and 1");
    assert_fails(add(named(&["c"])), "keys: there are 1 for 2 rows");
    assert_fails(add(named(&["c", &"x".repeat(1025)])), "of row 1, has 1025 bytes, and the limit is 1024");
    assert_fails(add(Keys::from_iter([1 << 64, 0].map(Key::Integer))), "of row 0, does not fit in 64 bits");
    assert_fails(index.add(two, None), "keys: must be given");
    assert_fails(index.upsert(two, &[1, 2]), "keys: must be given");
    assert_fails(index.upsert_with(two, &Tags::new()), "or keys must be given");
    assert_fails(index.get_keys(&named(&["a", "c"])), "keys: `c` is not in the index");

    let new = named(&["c", "d"]);
    let mut labels = Labels::from_iter(["x"]);
    assert_fails(index.add_with(two, &Tags::new().keys(&new).labels(&labels)), "labels: there are 1 for 2 rows");
    labels.push(0..=MAX_ROW_LABELS);
    assert_fails(index.add_with(two, &Tags::new().keys(&new).labels(&labels)), "row 1 has 4097, and the limit is 4096");
    let labels = Labels::from_iter(["x", "y"]);
    assert_fails(index.add_with(&line(&[2.0, f32::NAN]), &Tags::new().keys(&new).labels(&labels)), "row 1, column 0");
    assert!(bytes_of(&index) == before);

    let unkeyed = flat(two, &Tags::new()).unwrap();
    assert_fails(unkeyed.add_with(two, &Tags::new().keys(&new)), "the index's rows have none");
    assert_fails(unkeyed.remove_keys(&new), "the index's rows have none");
    let without_ids = IvfFlatParams::new(Metric::L2).id_storage(IdStorage::None);
    assert_fails(IvfFlatIndex::build_with(device(), two, &Tags::new().labels(&labels), &without_ids), "id_storage");
}

#[test]
fn an_empty_index_may_take_keys_or_do_without() {
    let rows = line(&[0.0, 1.0]);
    let index = IvfFlatIndex::train(device(), &rows, &IvfFlatParams::new(Metric::L2)).unwrap();
    index.add_with(&rows, &Tags::new().keys(&named(&["a", "b"])).labels(&Labels::from_iter([1, 2]))).unwrap();
    index.retrain(&IvfFlatParams::new(Metric::L2).n_lists(2)).unwrap();
    let found = index.search(&rows, 1, &SearchParams::new().label(2)).unwrap();
    assert!(found.keys().eq(["b", "b"].map(|key| Some(key.into()))));
    index.lists().reset().unwrap();
    index.add(&rows, None).unwrap();
    assert!(!index.has_keys() && index.labels().is_empty());
}

#[test]
fn a_change_that_runs_out_of_memory_leaves_keys_and_labels_as_they_were() {
    let device = open(DeviceOptions::new());
    let labels = Labels::from_iter(["x", "y"]);
    let keys = named(&["a", "b"]);
    let tags = Tags::new().keys(&keys).labels(&labels);
    let index =
        Index::from(FlatIndex::build_with(&device, &line(&[0.0, 1.0]), &tags, &FlatParams::new(Metric::L2)).unwrap());
    let (keys, labels) = (named(&["b", "c"]), Labels::from_iter(["z", "x"]));
    let failures = (0..).take_while(|allowed| {
        assert_eq!(contents(&index), ["0 a 0 x", "1 b 1 y"]);
        device.allow_allocations(*allowed);
        let outcome = index.upsert_with(&line(&[2.0, 3.0]), &Tags::new().keys(&keys).labels(&labels));
        device.allow_allocations(usize::MAX);
        matches!(outcome, Err(Error::OutOfMemory { .. }))
    });
    assert!(failures.count() > 2);
    assert_eq!(contents(&index), ["0 a 0 x", "1 b 2 z", "2 c 3 x"]);
}

#[test]
fn keys_and_labels_of_many_pieces_pass_through_a_file() {
    const ROWS: usize = 40_000;
    let keys = Keys::from_iter((0..ROWS).map(|row| format!("{:x}", row * 7919)));
    let mut labels = Labels::default();
    (0..ROWS).for_each(|row| labels.push([row / 2, ROWS + row % 3]));
    let cpu = nearwarp::Device::cpu().unwrap();
    let tags = Tags::new().keys(&keys).labels(&labels);
    let built = FlatIndex::build_with(&cpu, &random(ROWS, 1, 1), &tags, &FlatParams::new(Metric::L2)).unwrap();
    let index = open_from(&cpu, &bytes_of(&built.into())[..]).unwrap();
    assert!(index.keys().unwrap() == keys && index.labels_of(&index.ids().unwrap()).unwrap() == labels);
}
