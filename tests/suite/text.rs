//! Text files of vectors and of ids, as people save them.

use nearwarp::io::{ReadOptions, Vectors};
use nearwarp::{Error, Result};
use proptest::prelude::*;

use crate::files::with_file;
use crate::support::{assert_fails, assert_quiet, assert_warns, cases};

const VALUES: [f32; 6] = [1.5, -2.0, 7.25, 4.0, 0.5, 6.5];

fn read(text: &str, options: &ReadOptions) -> Result<Vectors> {
    with_file("a.CSV", text.as_bytes(), |path| options.read_vectors(path))
}

fn list(text: &str, options: &ReadOptions) -> Result<Vec<u64>> {
    with_file("ids.txt", text.as_bytes(), |path| options.read_id_list(path))
}

#[track_caller]
fn assert_clean(text: &str, options: &ReadOptions) {
    let rows = read(text, options).unwrap_or_else(|error| panic!("{text:?}: {error}")).rows;
    assert_eq!((rows.dim(), rows.to_f32_vec()), (2, VALUES.into()), "{text:?}");
}

#[test]
fn tables_read_like_a_clean_one() {
    for text in [
        "1.5,-2\n7.25,4\n0.5,6.5",
        "{1.5,-2}\n{7.25,4}\n{0.5,6.5}",
        "v\n[1.5, -2]\n[7.25, 4]\n[0.5, 6.5]",
        "tags,v\n\"{a,b}\",\"{1.5,-2}\"\n{},\"{7.25,4}\"\n{c},\"{0.5,6.5}\"",
        "{1,2}\t[1.5,-2]\n{3}\t[7.25,4]\n{}\t[0.5,6.5]",
        "\u{feff}x,y\r\n1.5,-2\r\n\r\n7.25,4\r\n,\r\n0.5,6.5\r\n\r\n",
        "Export of May\n\n\"x\"; \"y\"\n1.5; -2;\n7.25; 4;\n.5; +6.5;\n",
        "sep=;\r1.5;-2\r7.25;4\r0.5;6.5\r",
        "x\ty\n\"1.5\"\t-2\n7.25\t4\n0.5\t6.5\n",
        "# from savetxt, with a comma\n1.5e+00  -2e+00\n7.25e0 4e0\n5e-01 6.5\n",
        "text,embedding\n\"a; b\nc\",\"[1.5, -2]\"\nd,\"[7.25, 4]\"\n,[0.5 6.5]\n",
    ] {
        assert_clean(text, &ReadOptions::new());
    }
    let wide = "\u{feff}1.5\t-2\n7.25\t4\n0.5\t6.5\n".encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    assert_eq!(with_file("a.tsv", &wide, nearwarp::io::read_vectors).unwrap().to_f32_vec(), VALUES);
}

#[test]
fn a_row_may_start_as_a_comment_does() {
    let labelled = ReadOptions::new().row_numbers(true);
    for text in [
        "title,x,y\n# One,1.5,-2\nTwo,7.25,4\n\"# Three, too\",0.5,6.5",
        "# An export, of May\ntitle,x,y\nOne,1.5,-2\n## Two,7.25,4\n# no row,,\nThree,0.5,6.5",
        "title,x,y\n# One,1.5,-2\n# Two,7.25,4\n# Three,0.5,6.5",
        "the 1.5 -2\n# 7.25 4\n##ing 0.5 6.5",
        "title,text,embedding\n# One,\"a\nb\",\"[1.5, -2]\"\nTwo,c,\"[7.25, 4]\"\nThree,d,\"[0.5, 6.5]\"",
    ] {
        assert_eq!(assert_quiet(|| read(text, &labelled)).rows.to_f32_vec(), VALUES, "{text:?}");
    }
    for text in ["# x,y\n1.5,-2\n7.25,4\n0.5,6.5", "1.5,-2\n# a note,\"never closed\n7.25,4\n0.5,6.5"] {
        assert_eq!(assert_quiet(|| read(text, &ReadOptions::new())).rows.to_f32_vec(), VALUES, "{text:?}");
    }
}

#[test]
fn a_line_that_may_have_been_a_row_is_warned_of() {
    let named = ReadOptions::new().column("x,y");
    for (text, words) in [
        ("x,y\n1.5,-2\n# 9,9\n7.25,4\n# 8,8\n0.5,6.5", "line 3 has a row's cells"),
        ("x,y\n,\n1.5,-2\n7.25,4\n,\n0.5,6.5\n,\n", "line 5 has only empty cells"),
        ("t,x,y\na,1.5,-2\n\"b,9,9\nc\",7.25,4\nd,0.5,6.5", "line 4 ends a quoted cell"),
    ] {
        assert_eq!(assert_warns(words, || read(text, &named)).rows.to_f32_vec(), VALUES);
    }
    assert_eq!(assert_warns("--header", || list("0\n5\n7", &ReadOptions::new())), [0, 5, 7]);
    assert_eq!(assert_quiet(|| list("0\n5\n7", &ReadOptions::new().header(true))), [5, 7]);
    assert_eq!(assert_quiet(|| list("0\n5\n7", &ReadOptions::new().header(false))), [0, 5, 7]);
}

proptest! {
    #![proptest_config(cases(200))]

    #[test]
    fn no_title_makes_its_row_vanish(titles in prop::collection::vec("[#\", a\n]{0,6}t", 1..6)) {
        let quoted = |title: &String| match title.contains(['"', ',', '\n']) {
            true => format!("\"{}\"", title.replace('"', "\"\"")),
            false => title.clone(),
        };
        let rows = titles.iter().enumerate().map(|(row, title)| format!("{},{row}.5,1\n", quoted(title)));
        let text = format!("title,x,y\n{}", String::from_iter(rows));
        let values = read(&text, &ReadOptions::new().column("x")).unwrap().rows.to_f32_vec();
        prop_assert_eq!(values, Vec::from_iter((0..titles.len()).map(|row| row as f32 + 0.5)));
    }
}

#[test]
fn what_is_unclear_names_the_setting_that_settles_it() {
    let new = ReadOptions::new;
    for (text, setting, options) in [
        ("0,1\n1.5,-2\n7.25,4\n0.5,6.5", "header", new().header(true)),
        ("400,410\n1.5,-2\n7.25,4\n0.5,6.5", "header", new().header(true)),
        ("0,1.5,-2\n1,7.25,4\n2,0.5,6.5", "row_numbers", new().row_numbers(true)),
        ("17,1.5,-2\n5,7.25,4\n90,0.5,6.5", "row_numbers", new().id_column("0")),
        (",0,1\n0,1.5,-2\n1,7.25,4\n2,0.5,6.5", "row_numbers", new().row_numbers(true)),
        ("x,ID,y\n1.5,8,-2\n7.25,8,4\n0.5,3,6.5", "row_numbers", new().column("x,y")),
        ("cat,1.5,-2\n#dog,7.25,4\nelk,0.5,6.5", "row_numbers", new().row_numbers(true)),
        ("1,5;-2\n7,25;4\n0,5;6,5", "decimal_comma", new().decimal_comma(true)),
        ("x,y\n\"1,5\",-2\n\"7,25\",4\n\"0,5\",\"6,5\"", "decimal_comma", new().decimal_comma(true)),
        ("a,b\n[0],[1.5 -2]\n[0],[7.25 4]\n[0],[0.5 6.5]", "column", new().column("b")),
    ] {
        let refused = read(text, &new());
        assert!(
            matches!(&refused, Err(Error::UnclearFile { remedies, .. }) if remedies[0].0 == setting),
            "{text:?}: {refused:?}"
        );
        assert_clean(text, &options);
        assert_clean("1.5,-2\n7.25,4\n0.5,6.5", &options.lenient(true));
    }
    let all_data = read("0,1\n1,5\n2,9", &new().header(false).row_numbers(false)).unwrap();
    assert_eq!(all_data.rows.to_f32_vec(), [0.0, 1.0, 1.0, 5.0, 2.0, 9.0]);
    let keyed = read("x,key\n0.5,9007199254740993\n1.5,2", &new().id_column("key")).unwrap();
    assert_eq!(keyed.ids.unwrap(), [9_007_199_254_740_993, 2]);
}

#[test]
fn what_is_wrong_is_refused_by_line() {
    for (text, words) in [
        ("", "no rows"),
        ("x,y\n", "no rows"),
        ("1.5,2\n\n3\n4,5", "line 3 has 1 values, and line 1 has 2"),
        ("x,y\n1,5,2,5\n7,5,3,5", "decimal comma"),
        ("1.5,2,3\r\n4,,6", "line 2, column 1"),
        ("NA,NA\n1.5,2", "line 1, column 0: `NA`"),
        ("1.5,2\n#N/A,#N/A", "line 2"),
        ("1.O,2.5\n3.5,4.5", "`1.O`"),
        ("x,y\n1.5,nan", "line 2, column y: `nan` is not a finite number"),
        ("1.5\0,2", "UTF-8"),
        (&"1.5,".repeat(20_000), "the limit is 16384"),
    ] {
        assert_fails(read(text, &ReadOptions::new()), words);
    }
    assert_fails(read("1.234,5;2\n3;4", &ReadOptions::new().decimal_comma(true)), "`1.234,5`");
    assert_fails(read("x,y\n1.5,2", &ReadOptions::new().column("z")), "no column `z`");
}

#[test]
fn lists_read_as_people_save_them() {
    for text in [
        "0\n3\n12\n",
        "\u{feff}offset\r\n0\r\n\r\n3\r\n12",
        "[0, 3,\n 12]\n",
        "0 3 12",
        "id,\r\n0,\r\n3,\r\n12",
        "ids\n0,3,12",
        "# from savetxt\n0.0\n3.00e+00\n1.2e1\n",
        "\"0\"\r\"3\"\r\"12\"",
    ] {
        assert_eq!(list(text, &ReadOptions::new()).unwrap(), [0, 3, 12], "{text:?}");
    }
    assert!(list("", &ReadOptions::new()).unwrap().is_empty());
    for options in
        [ReadOptions::new().id_column("1"), ReadOptions::new().id_column("key"), ReadOptions::new().row_numbers(true)]
    {
        assert_eq!(list(",key\n0,7\n1,3\n", &options).unwrap(), [7, 3]);
    }
    for (text, words) in [
        (",key\n0,0\n1,3\n", "set `id_column` to 1"),
        ("0\n1,024\n", "thousands"),
        ("1,024", "thousands"),
        ("0\n2.5", "line 2"),
        ("nan\n1", "line 1"),
        ("0\nend", "line 2"),
        ("5\n-1", "negative"),
        ("1.23457E+11", "all its digits"),
    ] {
        assert_fails(list(text, &ReadOptions::new()), words);
    }
}

proptest! {
    #![proptest_config(cases(400))]

    #[test]
    fn a_dressed_table_is_read_right_or_is_unclear(
        values in prop::collection::vec(-999..999i32, 12..60),
        (dim, delimiter, ending) in (2..5usize, 0..4usize, 0..3usize),
        (header, numbers) in (0..3, any::<bool>()),
    ) {
        let values = Vec::from_iter(values[..values.len() / dim * dim].iter().map(|value| *value as f32 / 8.0));
        let names = (header > 0).then(|| Vec::from_iter((0..dim).map(|at| format!("{}{at}", if header == 1 { "x" } else { "" }))));
        let mut lines = Vec::from_iter(values.chunks(dim).map(|row| Vec::from_iter(row.iter().map(f32::to_string))));
        if numbers {
            lines.iter_mut().enumerate().for_each(|(row, line)| line.insert(0, row.to_string()));
        }
        lines.splice(0..0, names.map(|names| [Vec::from_iter(numbers.then(|| "row".into())), names].concat()));
        let lines = Vec::from_iter(lines.iter().map(|line| line.join([",", ";", "\t", " "][delimiter])));
        let text = lines.join(["\n", "\r\n", "\n\n"][ending]);
        match read(&text, &ReadOptions::new()) {
            Ok(found) => prop_assert_eq!(&found.rows.to_f32_vec(), &values),
            Err(error) => prop_assert!(matches!(error, Error::UnclearFile { .. }), "{error}"),
        }
        let told = ReadOptions::new().header(header > 0).row_numbers(numbers);
        prop_assert_eq!(read(&text, &told).unwrap().rows.to_f32_vec(), values);
    }

    #[test]
    fn no_text_is_called_damaged(text in "[-0-9e.,;\t \r\n\"#x\\[\\]é]{0,40}", comma in any::<bool>()) {
        let options = ReadOptions::new().decimal_comma(comma);
        for error in [read(&text, &options).err(), list(&text, &options).err()].into_iter().flatten() {
            prop_assert!(!error.to_string().contains("damaged"), "the reader panicked");
        }
    }
}
