//! `nearwarp knn`.

use std::fs;

use npyz::WriterBuilder;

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
fn packed_bits_are_searched_by_the_hamming_distance() {
    let folder = folder();
    fs::write(folder.path("bits.u8bin"), [3, 0, 0, 0, 1, 0, 0, 0, 0b1111, 0b0001, 0b0011]).unwrap();
    folder.succeeds("knn bits.u8bin bits.u8bin -k 1 --exclude-self --metric hamming -o out.csv");
    assert!(folder.read("out.csv").ends_with("\n0,0,2,2.0\n1,0,2,1.0\n2,0,1,1.0\n"));
    folder.succeeds("build bits.u8bin --kind flat --metric hamming -o bits.nw");
    folder.succeeds("search bits.nw bits.u8bin -k 3 -o out.csv");
    assert!(folder.read("out.csv").contains("\n0,2,1,3.0\n"));
    folder.fails("knn base.fbin query.fbin -k 1 --metric hamming", "`hamming` takes uint8");
    folder.fails("build bits.u8bin --kind cagra --metric hamming -o bits.nw", "use a flat index");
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
    folder.fails(
        "knn base.fbin query.fbin -k 1 -o out.txt",
        "out.txt: the output's name must end in .npz, .csv, .parquet or .ibin",
    );
    folder.fails("knn base.fbin query.fbin -k 1 -o nowhere/out.csv", "nowhere/out.csv: No such file");
    folder.fails("knn base.fbin query.fbin -k 9999999999 -o out.csv", "k is 9999999999, and the limit is");
    assert_eq!(folder.read("out.csv"), "precious");
}

#[test]
fn offsets_keep_each_query_to_its_segment() {
    let folder = folder();
    let mut points = npyz::WriteOptions::new()
        .default_dtype()
        .shape(&[4, 1])
        .writer(fs::File::create(folder.path("far.npy")).unwrap())
        .begin_nd()
        .unwrap();
    points.extend([0.0, 3.0, 1.0, 2.5].map(|value| 1e9f64 + value)).unwrap();
    points.finish().unwrap();
    npyz::to_file_1d(folder.path("offsets.npy"), [0i32, 3, 4]).unwrap();
    fs::write(folder.path("offsets.txt"), "\u{feff}offset\r\n0\r\n3\r\n4\r\n").unwrap();
    fs::write(folder.path("short.txt"), "0 1 2").unwrap();
    let segments = "knn far.npy far.npy -k 1 --exclude-self --base-offsets offsets.npy --query-offsets";
    folder.succeeds(&format!("{segments} offsets.txt --method spatial -o out.csv"));
    assert_eq!(folder.read("out.csv"), "query,rank,id,distance\n0,0,2,1.0\n1,0,2,4.0\n2,0,0,1.0\n3,0,-1,inf\n");
    folder.fails(&format!("{segments} short.txt"), "short.txt: query offsets: position 2 is 2");
    folder.fails(
        &format!("{segments} offsets.txt --method tensor --device emulator"),
        "these can serve: direct, tiled, spatial",
    );
    folder.succeeds("knn base.fbin base.fbin -k 2 --base-offsets short.txt --query-offsets short.txt -o out.npz");
    assert_eq!(folder.array::<i64>("out.npz", "ids"), (vec![2, 2], vec![0, -1, 1, -1]));
}
