//! Folders of shards: which files are read, and in what order.

use std::fs;

use nearwarp::io::{ReadOptions, read_vectors, write_vectors};
use tempfile::TempDir;

use crate::support::*;

/// Each file has one row of one value: its place among the names.
fn folder_of(names: &[impl AsRef<str>]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (place, name) in names.iter().enumerate() {
        let path = folder.path().join(name.as_ref());
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        write_vectors(folder.path().join("draft.npy"), &matrix(vec![place as f32], 1)).unwrap();
        fs::rename(folder.path().join("draft.npy"), path).unwrap();
    }
    folder
}

#[test]
fn shards_whose_names_and_numbers_disagree_get_a_warning_and_an_option() {
    let folder = folder_of(&Vec::from_iter((0..12).map(|number| format!("x_{number}.npy"))));
    let by_name = assert_warns("x_10.npy comes before x_2.npy; set `numeric_order`", || read_vectors(folder.path()));
    assert_eq!(by_name.to_f32_vec()[..5], [0.0, 1.0, 10.0, 11.0, 2.0]);
    let read =
        |by_number| assert_quiet(|| ReadOptions::new().numeric_order(by_number).read_vectors(folder.path())).rows;
    assert_eq!(read(false).to_f32_vec(), by_name.to_f32_vec());
    assert_eq!(read(true).to_f32_vec(), Vec::from_iter((0..12).map(|number| number as f32)));
    assert_quiet(|| read_vectors(folder_of(&["p-009.npy", "p-010.npy", "p-010.npy.sha256", "notes.md"]).path()));
}

#[test]
fn rows_that_are_passed_over_are_warned_of() {
    for stray in ["more/b.npy", "b.npy.gz", "b.csv.gz", "b.jsonl", "lang=en/b.npy"] {
        let rows = assert_warns("is passed over", || read_vectors(folder_of(&["a.npy", stray]).path()));
        assert_eq!(rows.rows(), 1);
    }
    let folder = folder_of(&["a.npy"]);
    fs::write(folder.path().join("a.csv"), "0.5").unwrap();
    assert_warns("a.csv and a.npy differ in format", || read_vectors(folder.path()));
}

#[test]
fn partitions_are_read_in_name_order_and_notes_are_not() {
    let folder = folder_of(&["lang=fr/day=1/a.npy", "lang=en/day=2/a.npy", "lang=en/day=1/a.npy", "notes.json"]);
    assert_eq!(assert_quiet(|| read_vectors(folder.path())).to_f32_vec(), [2.0, 1.0, 0.0]);
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &str| fs::write(folder.path().join(name), text).unwrap();
    write("README.txt", "These are vectors.");
    write("a.txt", "0.5 1.5");
    assert_eq!(assert_quiet(|| read_vectors(folder.path())).to_f32_vec(), [0.5, 1.5]);
    write("b.jsonl", "[2.5, 3]\n[4, 5]");
    assert_eq!(assert_quiet(|| read_vectors(folder.path())).to_f32_vec(), [2.5, 3.0, 4.0, 5.0]);
}

#[test]
fn a_hugging_face_folder_gives_only_its_listed_files() {
    let folder = folder_of(&["data-1.npy", "cache-7f.npy", "data-0.npy"]);
    let write = |name: &str, text: &str| fs::write(folder.path().join(name), text).unwrap();
    write("dataset_info.json", "{}");
    assert_eq!(read_vectors(folder.path()).unwrap().to_f32_vec(), [2.0, 0.0]);
    write("state.json", r#"{"_data_files": [{"filename": "data-1.npy"}, {"filename": "data-0.npy"}]}"#);
    assert_eq!(read_vectors(folder.path()).unwrap().to_f32_vec(), [0.0, 2.0]);
    for (state, words) in [
        (r#"{"_data_files": [{"filename": "gone.npy"}]}"#, "gone.npy"),
        (r#"{"_data_files": [{"filename": "../x.npy"}]}"#, "not in its folder"),
        (r#"{"_data_files": [{"filena"#, "state.json: it is damaged"),
    ] {
        write("state.json", state);
        assert_fails(read_vectors(folder.path()), words);
    }
}

#[test]
fn text_shards_are_matched_by_their_columns_names() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &str| fs::write(folder.path().join(name), text).unwrap();
    write("a.csv", "x,y,z\n1.5,2,3");
    write("b.csv", "Z,x,y\n6,4.5,5");
    let read = assert_quiet(|| ReadOptions::new().read_vectors(folder.path()));
    assert_eq!(
        (read.rows.to_f32_vec(), read.column_names),
        (vec![1.5, 2.0, 3.0, 4.5, 5.0, 6.0], ["x", "y", "z"].map(String::from).into())
    );
    write("b.csv", "y,x,w\n5,4.5,6");
    assert_warns("column `y` has another place", || read_vectors(folder.path()));
}
