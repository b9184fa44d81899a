use std::fs;

use serde_json::{Value, json};

use crate::Folder;

const RUN: &str = "bench --data_prefix=. --benchmark_min_time=1x";

/// The subset is the 40 rows 0, 1, 10, 11, 0, 1, ..
fn folder_with(clustering: Value) -> Folder {
    let folder = Folder::new();
    folder.write_fbin("base.bin", 1, &[vec![1e6; 3], [0.0, 1.0, 10.0, 11.0].repeat(10), vec![1e6]].concat());
    let dataset = json!({"name": "tiny", "base_file": "base.bin", "subset_first_row": 3, "subset_size": 40});
    fs::write(folder.path("config.json"), json!({"dataset": dataset, "clustering": clustering}).to_string()).unwrap();
    folder
}

fn case(name: &str, param: Value) -> Value {
    json!({"name": name, "algo": "cuvs_kmeans", "param": param})
}

/// The JSON report, and standard error.
pub fn report(folder: &Folder, flags: &str) -> (Value, String) {
    let output = folder.run(&format!("{RUN} --benchmark_out=out.json {flags}"));
    let messages = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success(), "{messages}");
    (serde_json::from_str(&folder.read("out.json")).unwrap(), messages)
}

pub fn column(report: &Value, key: &str) -> Value {
    report["benchmarks"].as_array().unwrap().iter().map(|row| row[key].clone()).collect()
}

#[test]
fn cases_are_counted_and_a_failure_stops_no_other() {
    let folder = folder_with(json!([
        case("too-many", json!({"n_clusters": 41})),
        case("lloyd", json!({"n_clusters": 2, "init": "kmeans++", "batch_samples": 64, "tol": 1e-4})),
        {"name": "foreign", "algo": "faiss_kmeans", "param": {}},
        {"name": "even", "algo": "cuvs_kmeans_balanced", "param": {"n_clusters": 1, "ratio": 40, "max_iter": 3}},
    ]));
    let (report, messages) = report(&folder, "--no_pool config.json");
    assert!(
        messages.contains("clustering[1].param.batch_samples") && messages.contains("clustering[3].param.max_iter")
    );
    assert_eq!(column(&report, "error_occurred"), json!([true, null, true, null]));
    assert_eq!(column(&report, "n_rows"), json!([null, 40.0, null, 1.0]));
    let [failed, lloyd, _, even] = [0, 1, 2, 3].map(|at| &report["benchmarks"][at]);
    assert!(failed["error_message"].as_str().unwrap().contains("only 40 rows"));
    assert_eq!(json!([lloyd["inertia"], lloyd["n_clusters"], lloyd["label"]]), json!([10.0, 2, "init=kmeans++"]));
    assert!(lloyd["real_time"].as_f64() > Some(0.0) && lloyd["cpu_time"].as_f64() > Some(0.0));
    // One row is fitted, and the inertia is still that of all.
    assert!([1820.0, 2220.0].contains(&even["inertia"].as_f64().unwrap()));
    assert_eq!(json!([report["context"]["dataset"], report["context"]["n_records"]]), json!(["tiny", "40"]));
}

#[test]
fn overrides_filters_and_repetitions() {
    let folder = folder_with(json!([case("a", json!({})), case("b", json!({}))]));
    let flags = "--override_kv=n_clusters:1:2 --override_kv=init:random:kmeans++ --benchmark_filter=-^b config.json";
    let names = ["1/init:random", "1/init:kmeans++", "2/init:random", "2/init:kmeans++"];
    assert_eq!(
        column(&report(&folder, flags).0, "name"),
        json!(names.map(|name| format!("a/n_clusters:{name}/process_time/real_time")))
    );

    let repeated =
        report(&folder, "--override_kv=n_clusters:2 --benchmark_filter=^b --benchmark_repetitions=2 config.json").0;
    assert_eq!(column(&repeated, "aggregate_name"), json!([null, null, "mean", "median", "stddev", "cv"]));
    assert_eq!(column(&repeated, "inertia"), json!([10.0, 10.0, 10.0, 10.0, 0.0, 0.0]));
    folder.fails(&format!("{RUN} --override_kv=n_clusters:2 --benchmark_filter=zzz config.json"), "no case matches");
}

#[test]
fn a_name_stays_text_in_a_csv() {
    let folder = folder_with(json!([case("=1+1,\"x\"", json!({"n_clusters": 1}))]));
    folder.succeeds(&format!("{RUN} --benchmark_out=out.csv --benchmark_out_format=csv config.json"));
    assert!(folder.read("out.csv").contains("\n\"'=1+1,\"\"x\"\"/process_time/real_time\",1,"));
}

#[test]
fn comments_a_byte_order_mark_and_a_dtype() {
    let folder = Folder::new();
    fs::write(folder.path("base.fbin"), [2, 0, 0, 0, 1, 0, 0, 0, 255, 1]).unwrap();
    let clustering = case("a", json!({"n_clusters": 1}));
    for (dtype, inertia) in [("int8", 2.0), ("uint8", 32258.0)] {
        let dataset = json!({"name": "http://x", "base_file": "base.fbin", "dtype": dtype});
        let text =
            format!("\u{feff}{{ // why\r\n\"dataset\": {dataset}, /* and */ \"clustering\": [{clustering}]}}\r\n");
        fs::write(folder.path("config.json"), text).unwrap();
        assert_eq!(column(&report(&folder, "config.json").0, "inertia"), json!([inertia]));
    }
}

#[test]
fn a_malformed_config_names_the_key() {
    for (clustering, words) in [
        (json!([]), "config.json: clustering: is empty"),
        (json!([{"name": "a", "param": {}}]), "clustering[0].algo: is missing"),
        (json!([case("a", json!({}))]), "clustering[0].param.n_clusters: is missing"),
        (json!([case("a", json!({"n_clusters": "many"}))]), "clustering[0].param.n_clusters: invalid type"),
        (json!([case("a", json!({"n_clusters": 2, "ratio": 0.5}))]), "ratio: must be at least 1"),
        (json!([case("a", json!({"n_clusters": 2, "metric": "l1"}))]), "metric: `l1` is not one of"),
    ] {
        folder_with(clustering).fails(&format!("{RUN} --benchmark_out=out.json config.json"), words);
    }
    let folder = folder_with(json!([case("a", json!({"n_clusters": 2}))]));
    folder.fails("bench config.json", "data/base.bin");
    fs::write(folder.path("config.json"), "{\n\"dataset\": ,").unwrap();
    folder.fails("bench config.json", "line 2");
}
