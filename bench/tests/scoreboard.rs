//! The scoreboard on a tiny set of its user's own.

use std::fs;
use std::process::{Command, Output};

/// Points at 0, 1, 2, .. on a line, and one query just below 0, whose true neighbours start at `first_true`.
fn run(first_true: u32, rows: &[&str]) -> Output {
    let folder = tempfile::tempdir().unwrap();
    let write = |name, shape: [u32; 2], words: Vec<u32>| {
        fs::write(folder.path().join(name), bytemuck::cast_slice(&[shape.to_vec(), words].concat())).unwrap()
    };
    write("base.fbin", [300, 1], (0..300).map(|at| (at as f32).to_bits()).collect());
    write("query.fbin", [1, 1], vec![(-0.5f32).to_bits()]);
    write("groundtruth.ibin", [1, 100], (first_true..).take(100).collect());
    Command::new(env!("CARGO_BIN_EXE_scoreboard"))
        .arg(folder.path())
        .args(rows)
        .args(["--repeats", "1"])
        .output()
        .unwrap()
}

#[test]
fn right_answers_give_a_json_line_for_each_row() {
    let output = run(0, &["exact/"]);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let lines = output.stdout.trim_ascii().split(|byte| *byte == b'\n');
    let lines: Vec<serde_json::Value> = lines.map(|line| serde_json::from_slice(line).unwrap()).collect();
    assert_eq!(lines.len(), 5);
    assert!(lines.iter().all(|line| line["ms"].is_f64() || line["ratio"].is_f64()));
}

#[test]
fn a_wrong_answer_or_an_unknown_row_fails() {
    for (output, words) in
        [(run(1, &["exact/k10"]), "row 0, not 1"), (run(0, &["exact/k"]), "no row is called exact/k")]
    {
        assert!(!output.status.success() && String::from_utf8_lossy(&output.stderr).contains(words));
    }
}
