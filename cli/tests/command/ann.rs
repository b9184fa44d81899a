use std::fs;

use serde_json::{Value, json};

use crate::Folder;
use crate::bench::{column, report};

/// The rows are 0 to 19 and 100 to 119. Half of the neighbours of the last query are in each group.
fn folder_with(index: Value) -> Folder {
    let folder = Folder::new();
    folder.write_fbin("base.fbin", 1, &Vec::from_iter((0..20).chain(100..120).map(|value| value as f32)));
    folder.write_fbin("query.fbin", 1, &[3.2, 110.3, 7.9, 59.4]);
    let dataset = json!({"name": "a<b", "base_file": "base.fbin", "query_file": "query.fbin", "distance": "euclidean"});
    let config = json!({"dataset": dataset, "search_basic_param": {"batch_size": 2, "k": 2}, "index": index});
    fs::write(folder.path("config.json"), config.to_string()).unwrap();
    folder
}

fn ivf_flat(name: &str, searches: Value) -> Value {
    json!({"name": name, "algo": "cuvs_ivf_flat", "build_param": {"nlist": 2}, "search_params": searches})
}

#[test]
fn indexes_are_built_searched_and_drawn() {
    let folder = folder_with(json!([
        ivf_flat("<script>&\u{1}", json!([{"nprobe": 1}, {"nprobe": 2, "n_queries": 4}, {"n_queries": 5}])),
        {"name": "foreign", "algo": "hnswlib", "build_param": {}, "search_params": [{"ef": 10}]},
        {
            "name": "pq", "algo": "cuvs_ivf_pq", "build_param": {"nlist": 1, "pq_dim": 1, "pq_bits": 4},
            "search_params": [{"refine_ratio": 20, "smemLutDtype": "half"}],
        },
    ]));
    let (report, messages) = report(&folder, "--chart chart.svg config.json");
    assert!(messages.contains("index[2].search_params[0].smemLutDtype"), "{messages}");
    assert_eq!(column(&report, "Recall"), json!([null, 0.875, 1.0, null, null, null, 1.0]));
    assert_eq!(column(&report, "error_occurred"), json!([null, null, null, true, true, null, null]));
    assert_eq!(column(&report, "total_queries"), json!([null, 2.0, 4.0, null, null, null, 2.0]));
    assert_eq!(report["benchmarks"][0]["index_size"], 40.0);
    let chart = folder.read("chart.svg");
    assert!(chart.contains("&lt;script&gt;&amp;") && chart.contains("a&lt;b") && !chart.contains(['\u{1}']));
    assert!(chart.contains("\npq\n") && !chart.contains("foreign"));
}

#[test]
fn every_key_of_cuvs_ivf_rabitq_is_read() {
    let folder = folder_with(json!([{
        "name": "rabitq", "algo": "cuvs_ivf_rabitq",
        "build_param": {
            "nlist": 2, "niter": 2, "bits_per_dim": 8, "max_points_per_cluster": 10, "fast_quantize_flag": true,
            "force_streaming": false,
        },
        "search_params": [{"nprobe": 2, "mode": "quant4"}],
    }]));
    let (report, messages) = report(&folder, "config.json");
    assert!(!messages.contains("ignored"), "{messages}");
    assert_eq!(column(&report, "Recall"), json!([null, 1.0]));
}

#[test]
fn throughput_mode_overrides_and_a_given_truth() {
    let folder = folder_with(json!([ivf_flat("ivf", json!([{}]))]));
    let truth: Vec<u8> = [4, 2, 3, 4, 30, 31, 8, 0, 0, 1].into_iter().flat_map(u32::to_le_bytes).collect();
    fs::write(folder.path("truth.ibin"), truth).unwrap();
    let config = folder.read("config.json");
    let config = config.replace("\"distance\"", "\"groundtruth_neighbors_file\":\"truth.ibin\",\"distance\"");
    fs::write(folder.path("config.json"), config).unwrap();
    let flags = "--mode=throughput --threads=2:3 --no-lap-sync --override_kv=nlist:4 --override_kv=nprobe:4";
    let (report, _) = report(&folder, &format!("{flags} --benchmark_filter=threads config.json"));
    let name = |threads| format!("ivf/nlist:4/0/nprobe:4/process_time/real_time/threads:{threads}");
    assert_eq!(column(&report, "name"), json!([name(2), name(3)]));
    assert_eq!(column(&report, "total_queries"), json!([4.0, 6.0]));
    assert_eq!(column(&report, "Recall"), json!([0.625, 0.625]));
}

#[test]
fn a_malformed_config_names_the_key() {
    for (search, key) in [(json!({"nprobe": "many"}), "[0].nprobe"), (json!({"k": 0}), "[0].k")] {
        let output = folder_with(json!([ivf_flat("ivf", json!([search]))])).run("bench --data_prefix=. config.json");
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(!output.status.success() && message.contains(&format!("index[0].search_params{key}")), "{message}");
    }
}

#[test]
fn graphs_take_their_settings() {
    let searches = json!([
        {"itopk": 32, "search_width": 2, "max_iterations": 0, "algo": "multi_kernel"},
        {"persistent": true, "n_queries": 1},
        {"itopk": 1},
    ]);
    let build = json!({"graph_degree": 4, "graph_build_algo": "NN_DESCENT", "guarantee_connectivity": true});
    let folder =
        folder_with(json!([{"name": "g", "algo": "cuvs_cagra", "build_param": build, "search_params": searches}]));
    let (report, messages) = report(&folder, "config.json");
    assert!(!messages.contains("means nothing"), "{messages}");
    assert_eq!(column(&report, "Recall"), json!([null, 1.0, 1.0, null]));
    assert!(report["benchmarks"][3]["error_message"].as_str().unwrap().contains("itopk_size is 1"));
}

#[test]
fn building_and_searching_apart_and_under_a_filter() {
    let mut entry = ivf_flat("ivf", json!([{"nprobe": 2}]));
    entry["file"] = json!("sub/ivf");
    let folder = folder_with(json!([entry]));
    assert!(!folder.run("bench --data_prefix=. --search config.json").status.success());
    assert_eq!(column(&report(&folder, "--build config.json").0, "index_size"), json!([40.0]));
    assert!(folder.path("index/sub/ivf").exists());
    assert!(
        String::from_utf8(folder.run("bench --data_prefix=. --build config.json").stderr)
            .unwrap()
            .contains("--force replaces it")
    );
    fs::write(
        folder.path("config.json"),
        folder.read("config.json").replace("\"distance\"", "\"filtering_rate\":0.8,\"distance\""),
    )
    .unwrap();
    assert_eq!(column(&report(&folder, "--search config.json").0, "Recall"), json!([1.0]));
}

#[test]
fn a_config_means_what_it_does_to_cuvs_bench() {
    let graph =
        |builder: &str| json!({"name": builder, "algo": "cuvs_cagra", "build_param": {"graph_build_algo": builder}});
    let folder = folder_with(json!([
        graph("ITERATIVE_SEARCH"),
        graph("ACE"),
        {
            "name": "pq", "algo": "cuvs_ivf_pq",
            "build_param": {"nlist": 1, "pq_dim": 1, "pq_bits": 4, "dataset_memory_type": "mmap"},
            "search_params": [{"refine_ratio": 20, "batch_size": 4}],
        },
        {
            "name": "resident", "algo": "cuvs_ivf_pq", "build_param": {"nlist": 1, "pq_dim": 1, "pq_bits": 4},
            "search_params": [{"refine_ratio": 20}],
        },
    ]));
    let (report, messages) = report(&folder, "config.json");
    assert!(!messages.contains("is ignored"), "{messages}");
    assert_eq!(column(&report, "error_occurred"), json!([true, true, null, null, null, null]));
    assert_eq!(column(&report, "Recall"), json!([null, null, null, 1.0, null, 1.0]));
    assert_eq!(column(&report, "n_queries"), json!([null, null, null, 4, null, 2]));
    let [build, search, resident] = [2, 3, 4].map(|row| &report["benchmarks"][row]);
    assert_eq!((&build["time_unit"], &search["time_unit"]), (&json!("s"), &json!("ms")));
    assert_eq!(build["real_time"], build["GPU"]);
    assert!(build["index_bytes"].as_f64() < resident["index_bytes"].as_f64());
}
