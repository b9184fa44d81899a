//! Keys, labels and recall.

use crate::Folder;

const DOCUMENTS: &str = "name,x,y,tenant\n\
    =SUM(A1),0,0,acme\n\
    \"say \"\"hi\"\", é\",1,0,\"['acme', 'new zeta']\"\n\
    007,2,0,new zeta\n\
    doc/4,3,0,\n";

/// The key of each result, as a CSV has it.
fn keys_found(folder: &Folder, flags: &str) -> Vec<String> {
    folder.write("origin.csv", "x,y\n0,0\n");
    folder.succeeds(&format!("search a.nw origin.csv -k 4 -o out.csv{flags}"));
    let keys = folder.read("out.csv");
    keys.lines()
        .skip(1)
        .map(|line| line.splitn(5, ',').last().unwrap().to_owned())
        .filter(|key| !key.is_empty())
        .collect()
}

fn indexed_documents() -> Folder {
    let folder = Folder::new();
    folder.write("a.csv", DOCUMENTS);
    folder.succeeds("build a.csv --kind flat --id-column name --label-column tenant -o a.nw");
    folder
}

#[test]
fn text_ids_become_keys_that_stay_text() {
    let folder = indexed_documents();
    assert!(folder.succeeds("info a.nw").ends_with("keys: one for each row\nlabels: 2\n"));
    assert_eq!(keys_found(&folder, ""), ["\"'=SUM(A1)\"", "\"say \"\"hi\"\", é\"", "\"007\"", "\"doc/4\""]);
    assert!(folder.read("out.csv").starts_with("query,rank,id,distance,key\n0,0,0,0.0,\"'="));
    folder.succeeds("search a.nw origin.csv -k 5 -o out.npz");
    assert_eq!(folder.array::<String>("out.npz", "keys").1[2..], ["007", "doc/4", ""]);
    assert!(folder.succeeds("search a.nw origin.csv --radius 0").contains(" =SUM(A1)\n"));

    let columns = "--id-column name --column x,y";
    assert!(folder.succeeds(&format!("knn a.csv origin.csv -k 4 {columns}")).ends_with(" doc/4\n"));
    folder.warns(&format!("dedup a.csv --radius 0.5 {columns} -o out.csv"), "are kept");
    assert!(folder.read("out.csv").ends_with("\"doc/4\",\"doc/4\",true\n"));
}

#[test]
fn rows_are_changed_and_chosen_by_their_keys() {
    let folder = indexed_documents();
    // These keys look like integers, and the index's own are text.
    folder.write("b.csv", "name,x,y\n12,0.5,0\n");
    folder.succeeds("add a.nw b.csv --id-column name");
    folder.fails("add a.nw b.csv --id-column name", "b.csv: keys: `12` is already in the index");
    folder.fails("add a.nw b.csv --column x,y", "keys: must be given");
    folder.write("b.csv", "name,x,y\n007,-0.1,0\n");
    folder.succeeds("add a.nw b.csv --id-column name --replace");
    folder.write("some.txt", "key,\n12,\n007,\nno such key,\n");
    folder.warns(
        "search a.nw b.csv -k 1 --column x,y --deny some.txt",
        "lacks 1 of these 3 keys, such as \"no such key\"",
    );
    assert_eq!(keys_found(&folder, " --allow some.txt"), ["\"007\"", "\"12\""]);
    folder.warns("remove a.nw some.txt", "removed 2 of the 3 keys");
    assert_eq!(keys_found(&folder, "").len(), 3);
}

#[test]
fn a_search_keeps_to_its_labels() {
    let folder = indexed_documents();
    assert_eq!(keys_found(&folder, " --label acme").len(), 2);
    assert_eq!(keys_found(&folder, " --label nobody").len(), 0);
    folder.write("queries.csv", "x,y,tenant\n0,0,new zeta\n0,0,\n9,0,acme\n9,0,\"[acme, new zeta]\"\n");
    folder.succeeds("search a.nw queries.csv -k 1 --label-column tenant -o out.npz");
    assert_eq!(folder.array::<i64>("out.npz", "ids").1, [1, -1, 1, 2]);

    folder.write("a.csv", "x,y,tenant\n0.5,0,7\n1.5,0,8\n");
    folder.succeeds("build a.csv --kind ivf-flat --label-column tenant -o a.nw");
    folder.succeeds("search a.nw origin.csv -k 1 --label 8 --label 9 -o out.npz");
    assert_eq!(folder.array::<i64>("out.npz", "ids").1, [1]);
}

#[test]
fn a_column_of_damaged_integers_is_not_taken_for_keys() {
    let folder = Folder::new();
    folder.write("a.csv", "id,x\n18446744073709551615,0.5\n-5,1.5\n");
    folder.fails("build a.csv --kind flat --id-column id -o a.nw", "with all its digits; give --key-column id");
    folder.succeeds("build a.csv --kind flat --key-column id -o a.nw");
    folder.write("origin.csv", "x\n0\n");
    folder.succeeds("search a.nw origin.csv -k 2 -o out.csv");
    assert!(folder.read("out.csv").ends_with(",18446744073709551615\n0,1,1,2.25,-5\n"));
    folder.write("a.csv", "x,id\n0.5,a\n1.5,\n");
    folder.fails("build a.csv --kind flat --id-column id --column x -o b.nw", "line 3, column id: it is empty");
    folder.write("a.csv", "x,y,tenant\n0.5,1.5,7\n2.5,8\n");
    folder.fails("build a.csv --kind flat --label-column tenant -o b.nw", "line 3 has 2 values");
    folder.write("a.csv", "id,x\n1,0.5\n2,1.5\n3x,2.5\n");
    folder.warns("build a.csv --kind flat --id-column id -o a.nw", "has mostly integers, and is read as text");
}

#[test]
fn a_calibration_is_saved_and_shown() {
    let folder = Folder::new();
    let mut dice = fastrand::Rng::with_seed(1);
    folder.write_fbin("a.fbin", 4, &Vec::from_iter((0..8000).map(|_| dice.f32())));
    folder.succeeds("build a.fbin --kind ivf-flat -o a.nw");
    folder.warns("tune a.nw -k 5", "recall 0.99 at k = 5: n_probes");
    folder.succeeds("tune a.nw a.fbin -k 5 --recall 0.8");
    let facts = folder.succeeds("info a.nw");
    assert_eq!(
        facts.lines().filter(|line| line.starts_with("calibration: ") && line.ends_with("tuning queries")).count(),
        4
    );
    folder.succeeds("search a.nw a.fbin -k 5 --recall 0.8 -o out.npz");
    folder.fails("search a.nw a.fbin -k 5 --recall 0.8 --n-probes 2", "`n_probes` cannot be set too");
}
