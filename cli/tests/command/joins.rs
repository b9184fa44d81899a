//! `nearwarp graph` and `nearwarp dedup`.

use crate::Folder;

/// The first, third and fourth rows form a chain.
fn folder() -> Folder {
    let folder = Folder::new();
    folder.write("rows.csv", "key,x\n40,0\n30,9\n20,2\n10,1\n");
    folder.write_fbin("rows.fbin", 1, &[0.0, 9.0, 2.0, 1.0]);
    folder
}

#[test]
fn a_graph_names_rows_by_their_ids() {
    let folder = folder();
    folder.succeeds("graph rows.fbin -k 1 -o out.csv");
    assert_eq!(folder.read("out.csv"), "query,rank,id,distance\n0,0,3,1.0\n1,0,2,49.0\n2,0,3,1.0\n3,0,0,1.0\n");
    folder.succeeds("graph rows.csv --id-column key -k 1 --recall 0.9 -o out.npz");
    assert_eq!(folder.array::<i64>("out.npz", "ids").1, [10, 20, 10, 20]);
    folder.fails("graph rows.fbin -k 1 --recall 2", "must be above 0 and at most 1");
}

#[test]
fn each_output_holds_the_groups() {
    let folder = folder();
    folder.warns("dedup rows.csv --id-column key --radius 1 -o out.csv", "3 of 4 rows are kept");
    assert_eq!(folder.read("out.csv"), "id,group,keep\n40,40,true\n30,30,true\n20,40,true\n10,40,false\n");
    let table = folder.warns("dedup rows.csv --id-column key --radius 1", "are kept");
    assert!(table.split_whitespace().eq(folder.read("out.csv").split_terminator([',', '\n'])));
    folder.warns("dedup rows.fbin --radius 1 -o out.npz", "are kept");
    assert_eq!(folder.array::<i64>("out.npz", "groups").1, [0, 1, 0, 0]);
    assert_eq!(folder.array::<bool>("out.npz", "keep").1, [true, true, true, false]);
}

#[test]
fn pairs_are_listed_on_request() {
    let folder = folder();
    folder.succeeds("dedup rows.csv --id-column key --radius 1 --pairs -o out.csv");
    assert_eq!(folder.read("out.csv"), "first,second,distance\n40,10,1.0\n20,10,1.0\n");
    folder.succeeds("dedup rows.fbin --metric ip --radius 9 --pairs -o out.npz");
    assert_eq!(folder.array::<f32>("out.npz", "distances").1, [18.0, 9.0]);
}

#[test]
fn a_failure_names_its_cause_and_keeps_the_old_output() {
    let folder = folder();
    folder.write("out.csv", "precious");
    folder.write_fbin("nan.fbin", 1, &[0.0, f32::NAN]);
    folder.fails("dedup nan.fbin --radius 1 -o out.csv", "nan.fbin: base: row 1, column 0");
    folder.fails("dedup rows.fbin --radius 1 --pairs --result-limit 0 -o out.csv", "has room for 0");
    folder.fails("dedup rows.fbin --radius 1 -o out.ibin", "written as .npz, .csv or .parquet");
    assert_eq!(folder.read("out.csv"), "precious");
}
