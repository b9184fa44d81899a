//! The text of GloVe, word2vec and fastText, and the plain tables that have the same suffix.

use nearwarp::io::{ReadOptions, Vectors};
use nearwarp::{Keys, Result};
use proptest::prelude::*;

use crate::files::with_file;
use crate::support::{assert_fails, cases};

fn read(text: &str, options: &ReadOptions) -> Result<Vectors> {
    with_file("a.txt", text.as_bytes(), |path| options.read_vectors(path))
}

#[test]
fn any_word_is_a_key() {
    let words = ["#", ",", "\"", "nan", "the", "1990", ". . .", "\u{a0}", "##"];
    let lines = String::from_iter(words.iter().enumerate().map(|(at, word)| format!("{word} {at}.5 -1e-3 \r\n")));
    for text in [lines.clone(), lines.replace('\n', ""), format!("9 2\n{lines}")] {
        let read = read(&text, &ReadOptions::new()).unwrap();
        assert!(read.keys == Some(Keys::from_iter(words)) && read.ids.is_none(), "{:?}", read.keys);
        assert_eq!((read.rows.rows(), read.rows.row_f32(8)), (9, Some(vec![8.5, -1e-3])));
    }
}

#[test]
fn numbered_words_can_be_ids() {
    let nodes = "2 2\n7 0.5 1\n3 2 4\n";
    assert_eq!(read(nodes, &ReadOptions::new().id_column("0")).unwrap().ids, Some(vec![7, 3]));
    assert!(read(nodes, &ReadOptions::new().row_numbers(true)).unwrap().keys.is_none());
}

#[test]
fn a_table_has_no_words() {
    for text in [
        "1.500000000000000000e+00 -2.000000000000000000e+00\n7.250000000000000000e+00 4.000000000000000000e+00\n",
        "# 0 1\n1.5 -2\n7.25 4\n",
        "x y\n1.5 -2\n7.25 4\n",
        "1.5, -2\n7.25, 4\n",
    ] {
        let read = read(text, &ReadOptions::new()).unwrap();
        assert_eq!((read.rows.to_f32_vec(), read.keys), (vec![1.5, -2.0, 7.25, 4.0], None), "{text:?}");
    }
    let keyed = read("a, 1.5\nb, 2.5\n", &ReadOptions::new().key_column("0")).unwrap();
    assert_eq!(keyed.keys, Some(Keys::from_iter(["a", "b"])));
    assert_fails(read("nan 1.5\nnan 2.5\n", &ReadOptions::new()), "is not a finite number");
}

#[test]
fn a_wrong_line_is_named() {
    for (text, words) in [
        ("3 2\na 1 2\nb 3 4\n", "its first line gives 3 words, and it has 2"),
        ("a 1 2\nb 3 4\n\nc 5\n", "line 4: it has no word and 2 numbers"),
        ("a 1 2\nb 3 4\nc 5 nan\n", "line 3: `nan` is not a finite number"),
        ("a 1 2\nb 3 4\nc 0.5 6 7\n", "line 3: it has more than 2 numbers"),
    ] {
        assert_fails(read(text, &ReadOptions::new()), words);
    }
}

proptest! {
    #![proptest_config(cases(200))]

    #[test]
    fn words_and_values_come_back(rows in prop::collection::vec(("[^ \t\r\n\0]{1,6}", any::<[i16; 3]>()), 0..9)) {
        let rows = [vec![("first".to_owned(), [1, 2, 3])], rows].concat();
        let lines = rows.iter().map(|(word, [x, y, z])| format!("{word} {x} {y} {z}\n"));
        let read = read(&format!("{} 3\n{}", rows.len(), String::from_iter(lines)), &ReadOptions::new()).unwrap();
        prop_assert_eq!(read.keys, Some(Keys::from_iter(rows.iter().map(|(word, _)| word))));
        prop_assert_eq!(read.rows.to_f32_vec(), Vec::from_iter(rows.iter().flat_map(|(_, row)| row.map(f32::from))));
    }
}
