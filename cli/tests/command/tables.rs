//! Tables with named columns and ids.

use crate::Folder;

fn cells(table: &str) -> Vec<String> {
    table.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(",")).collect()
}

#[test]
fn columns_are_matched_by_name() {
    let folder = Folder::new();
    folder.write("base.csv", "x,y\n0.5,9\n9,0.5\n");
    folder.write("turned.csv", "y,x\n9,0.5\n");
    let first = ["query,rank,id,distance", "0,0,0,0.0"];
    assert_eq!(cells(&folder.succeeds("knn base.csv turned.csv -k 1")), first);
    assert_eq!(cells(&folder.succeeds("knn base.csv turned.csv -k 1 --query-column y,x"))[1], "0,0,1,0.0");
    folder.succeeds("build base.csv --kind flat -o a.nw");
    assert_eq!(cells(&folder.succeeds("search a.nw turned.csv -k 1")), first);
    folder.succeeds("add a.nw turned.csv");
    assert_eq!(cells(&folder.succeeds("search a.nw base.csv -k 2"))[1..3], ["0,0,0,0.0", "0,1,2,0.0"]);
}

#[test]
fn a_querys_id_can_be_had_beside_its_number() {
    let folder = Folder::new();
    folder.write("a.csv", "id,x\n30,1.5\n20,1.5\n10,1.5\n");
    let command = "knn a.csv a.csv -k 1 --exclude-self --id-column id";
    let plain = folder.warns(command, "`query` in the results counts rows from 0, and is not the id; --query-ids");
    assert_eq!(cells(&plain), ["query,rank,id,distance", "0,0,10,0.0", "1,0,10,0.0", "2,0,20,0.0"]);
    let expected = ["query,rank,id,distance,query_id", "0,0,10,0.0,30", "1,0,10,0.0,20", "2,0,20,0.0,10"];
    assert_eq!(cells(&folder.succeeds(&format!("{command} --query-ids"))), expected);
    folder.succeeds(&format!("{command} --query-ids -o out.csv"));
    assert_eq!(cells(&folder.read("out.csv")), expected);
    folder.succeeds(&format!("{command} --query-ids -o out.npz"));
    assert_eq!(folder.array::<i64>("out.npz", "query_ids").1, [30, 20, 10]);
    folder.fails(&format!("{command} --query-ids -o out.ibin"), "cannot be written to an .ibin");

    folder.succeeds("build a.csv --id-column id --kind flat -o a.nw");
    assert_eq!(cells(&folder.succeeds("search a.nw a.csv --radius 0 --id-column id --query-ids"))[1], "0,0,10,0.0,30");
    assert_eq!(
        cells(&folder.succeeds("kmeans a.csv --n-clusters 1 --id-column id --row-ids"))[..2],
        ["row,label,id", "0,0,30"]
    );
}

#[test]
fn a_first_line_of_0_among_ids_names_the_flag_that_settles_it() {
    let folder = Folder::new();
    folder.write_fbin("a.fbin", 1, &[0.0, 1.0, 2.0]);
    folder.write("series.csv", "0\n2\n");
    folder.succeeds("build a.fbin --kind flat -o a.nw");
    assert_eq!(cells(&folder.warns("search a.nw a.fbin -k 1 --allow series.csv", "--id-header"))[1], "0,0,0,0.0");
    assert_eq!(cells(&folder.succeeds("search a.nw a.fbin -k 1 --allow series.csv --id-header"))[1], "0,0,2,4.0");
    folder.warns("remove a.nw series.csv --header", "removed 1 of the 1 ids");
    folder.warns("remove a.nw series.csv", "--header");
}

#[test]
fn adding_far_more_rows_than_were_trained_on_is_warned_of() {
    let folder = Folder::new();
    folder.write_fbin("few.fbin", 1, &[0.0, 1.0, 2.0]);
    folder.write_fbin("many.fbin", 1, &Vec::from_iter((0..1000).map(|value| value as f32)));
    folder.succeeds("build few.fbin --kind ivf-pq -o a.nw");
    folder.warns("add a.nw many.fbin", "`retrain`");
    folder.warns("search a.nw few.fbin -k 1 --itopk-size 64", "`itopk_size` is ignored");
}
