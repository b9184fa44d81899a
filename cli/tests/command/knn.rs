//! `nearwarp knn`.

use std::fs;

use crate::Folder;

fn folder() -> Folder {
    let folder = Folder::new();
    folder.write_fbin("base.fbin", 2, &[0.0, 0.0, 3.0, 4.0]);
    folder.write_fbin("query.fbin", 2, &[3.0, 3.5]);
    folder
}

#[test]
fn each_output_holds_the_same_results() {
    let folder = folder();
    assert_eq!(folder.succeeds("knn base.fbin query.fbin -k 3 -o out.csv"), "");
    assert_eq!(folder.read("out.csv"), "query,rank,id,distance\n0,0,1,0.25\n0,1,0,21.25\n0,2,-1,inf\n");
    let table = folder.succeeds("knn base.fbin query.fbin -k 3");
    assert!(table.split_whitespace().eq(folder.read("out.csv").split_terminator([',', '\n'])));
    folder.succeeds("knn base.fbin query.fbin -k 3 -o out.npz");
    assert_eq!(folder.array::<i64>("out.npz", "ids"), (vec![1, 3], vec![1, 0, -1]));
    assert_eq!(folder.array::<f32>("out.npz", "distances"), (vec![1, 3], vec![0.25, 21.25, f32::INFINITY]));
}

#[test]
fn flags_reach_the_search() {
    let folder = folder();
    folder.succeeds("knn base.fbin query.fbin -k 1 --metric ip --scratch-limit 1 -o ip.csv");
    assert!(folder.read("ip.csv").ends_with("\n0,0,1,23.0\n"));
    folder.succeeds("knn base.fbin base.fbin -k 1 --exclude-self -o graph.csv");
    assert!(folder.read("graph.csv").ends_with("\n0,0,1,25.0\n1,0,0,25.0\n"));
}

#[test]
fn a_failure_names_its_file_and_keeps_the_old_output() {
    let folder = folder();
    fs::write(folder.path("out.csv"), "precious").unwrap();
    fs::write(folder.path("cut.fbin"), &fs::read(folder.path("base.fbin")).unwrap()[..20]).unwrap();
    folder.write_fbin("wide.fbin", 3, &[0.0; 3]);
    folder.write_fbin("nan.fbin", 2, &[0.0, 0.0, 0.0, f32::NAN]);
    for (files, words) in [
        ("cut.fbin query.fbin", "cut.fbin: truncated"),
        ("gone.fbin query.fbin", "gone.fbin: No such file"),
        ("base.fbin wide.fbin", "wide.fbin: queries: have dimension 3, and the base has 2"),
        ("nan.fbin query.fbin", "nan.fbin: base: row 1, column 1 is NaN"),
        ("base.fbin nan.fbin", "nan.fbin: queries: row 1, column 1 is NaN"),
    ] {
        folder.fails(&format!("knn {files} -k 1 -o out.csv"), words);
    }
    folder.fails("knn base.fbin query.fbin -k 1 -o out.txt", "out.txt: the output's name must end in .npz or .csv");
    folder.fails("knn base.fbin query.fbin -k 1 -o nowhere/out.csv", "nowhere/out.csv: No such file");
    folder.fails("knn base.fbin query.fbin -k 9999999999 -o out.csv", "k is 9999999999, and the limit is");
    assert_eq!(folder.read("out.csv"), "precious");
}
