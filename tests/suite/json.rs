//! JSON and JSON Lines, in the shapes that programs write.

use nearwarp::io::{ReadOptions, Vectors};
use nearwarp::{Key, Keys, Result};
use proptest::prelude::*;

use crate::files::with_file;
use crate::support::{assert_fails, assert_quiet, assert_warns, cases};

fn read(text: &str, options: &ReadOptions) -> Result<Vectors> {
    with_file("a.json", text.as_bytes(), |path| options.read_vectors(path))
}

#[test]
fn every_shape_reads_the_same() {
    for text in [
        "[[1, -2], [7.25, 4e0]]",
        "\u{feff}[1, -2]\r\n\r\n[7.25, 4]\r\n",
        r#"[{"id": 5, "v": [1, -2], "tags": ["a"]}, {"v": [ 7.25, 4 ], "id": 6, "more": {"a": null}}]"#,
        r#"{"doc": {"v": [1, -2]}, "text": "a"} {"doc": {"v": [7.25, 4]}}"#,
        r#"{"object": "list", "data": [{"embedding": [1, -2]}, {"embedding": [7.25, 4]}], "usage": {"tokens": 9}}"#,
        r#"{"ids": ["a", "b"], "embeddings": [[1, -2], [7.25, 4]], "uris": null, "included": ["x", "y", "z"]}"#,
        r#"{"id": {"0": 5, "1": 6}, "v": {"10": [1, -2], "9": [7.25, 4]}}"#,
        r#"{"y": 1.0, "x": -2.0, "name": "a"} {"x": 4, "y": 7.25}"#,
    ] {
        let rows = read(text, &ReadOptions::new()).unwrap_or_else(|error| panic!("{text}: {error}")).rows;
        assert_eq!((rows.dim(), rows.to_f32_vec()), (2, vec![1.0, -2.0, 7.25, 4.0]), "{text}");
    }
    for text in ["[0.5, 2]", r#"{"v": [0.5, 2], "parts": [{"a": 1}]}"#] {
        assert_eq!(read(text, &ReadOptions::new()).unwrap().rows.row_f32(0), Some(vec![0.5, 2.0]));
    }
}

#[test]
fn numbers_beside_text_are_taken_with_a_warning() {
    let text = r#"{"v": "[1, 2]", "score": 0.5}"#;
    assert_warns("its only numbers are in the columns from `score`", || read(text, &ReadOptions::new()));
    assert_quiet(|| read(text, &ReadOptions::new().key_column("v")));
}

#[test]
fn fields_give_ids_keys_and_labels() {
    let text = r#"{"n": 9007199254740993, "v": [1], "doc": {"name": "\u00e9\n"}}
                  {"n": 2, "v": [2], "doc": {"name": "b", "tags": ["x", 7]}}"#;
    assert_eq!(read(text, &ReadOptions::new().id_column("n")).unwrap().ids, Some(vec![9007199254740993, 2]));
    let named = read(text, &ReadOptions::new().key_column("doc.name").label_column("doc.tags")).unwrap();
    assert_eq!(named.keys, Some(Keys::from_iter(["é\n", "b"])));
    let labels = named.labels.unwrap();
    assert!(labels.row(0).len() == 0 && labels.row(1).eq([Key::from("x"), Key::Integer(7)]));
    for list in ["[3, 1]", "3\n1", r#"[{"id": 3}, {"id": 1}]"#] {
        assert_eq!(with_file("a.json", list.as_bytes(), |path| ReadOptions::new().read_id_list(path)).unwrap(), [3, 1]);
    }
}

#[test]
fn a_fault_names_its_place() {
    for (text, words) in [
        ("[1, 2]\n[3, NaN]", "it is no JSON: expected value at line 2"),
        ("[[1, 2], [3, 4]", "it is no JSON: EOF"),
        ("[[1, 2], [3]]", "row 1 has 1 values, and row 0 has 2"),
        ("[[1, 2], [3, null]]", "row 1 is not all numbers"),
        ("[[null, 2], [3, 4]]", "row 0 is not all numbers"),
        (r#"{"v": [1]} {"w": 2} {"v": [3]}"#, "`v`: row 1 is null"),
        (r#"{"v": [1], "w": [2]}"#, "each of `v`, `w` is rows of numbers"),
        (r#"{"id": 1, "x": 0.5, "y": 1.5}"#, "column id may hold row numbers or ids"),
        ("{}", "it holds no arrays"),
    ] {
        assert_fails(read(text, &ReadOptions::new()), words);
    }
}

proptest! {
    #![proptest_config(cases(200))]

    #[test]
    fn floats_come_back_with_their_bits(rows in prop::collection::vec([-1e9f32..1e9, -1e-9f32..1e-9], 2..9)) {
        let text = String::from_iter(rows.iter().map(|row| format!("{{\"v\": {row:?}}}\n")));
        prop_assert_eq!(read(&text, &ReadOptions::new()).unwrap().rows.to_f32_vec(), rows.as_flattened());
    }
}
