//! The rows, and their targets on an H100.

use anyhow::Result;

use crate::data::{DEEP, EMBED, GIVEN, SIFT};
use crate::timing::Measurement;
use crate::{Bench, exact, select};

pub struct Row {
    pub name: &'static str,
    /// What must be reached, and the goal.
    pub targets: Option<(f64, f64)>,
    pub run: fn(&mut Bench) -> Result<Measurement>,
}

const fn row(name: &'static str, must: f64, goal: f64, run: fn(&mut Bench) -> Result<Measurement>) -> Row {
    Row { name, targets: Some((must, goal)), run }
}

const ALL: usize = usize::MAX;

/// Rows of one set are together, because only the latest set stays loaded.
pub const ROWS: &[Row] = &[
    row("exact/sift", 8.0, 4.5, |bench| exact::search(bench, SIFT, ALL, 10)),
    row("exact/sift-k100", 12.0, 6.0, |bench| exact::search(bench, SIFT, ALL, 100)),
    row("exact/sift-1q", 0.18, 0.1, |bench| exact::search(bench, SIFT, 1, 10)),
    row("exact/embed", 32.0, 22.0, |bench| exact::search(bench, EMBED, ALL, 10)),
    row("exact/embed-1q", 0.62, 0.35, |bench| exact::search(bench, EMBED, 1, 10)),
    row("exact/outliers", 1.3, 1.05, |bench| exact::outliers(bench, EMBED)),
    row("exact/growth", 1.1, 1.0, |bench| exact::growth(bench, DEEP)),
    row("select/k10", 0.4, 0.25, |bench| select::run(bench, 10_000, 16_384, 10)),
    row("select/k256", 0.9, 0.35, |bench| select::run(bench, 10_000, 16_384, 256)),
    row("select/wide", 0.35, 0.16, |bench| select::run(bench, 100, 1_000_000, 100)),
    row("select/one", 0.4, 0.17, |bench| select::run(bench, 1, 100_000_000, 1024)),
];

pub const FOR_ANY_SET: &[Row] = &[
    Row { name: "exact/k10", targets: None, run: |bench| exact::search(bench, GIVEN, ALL, 10) },
    Row { name: "exact/k100", targets: None, run: |bench| exact::search(bench, GIVEN, ALL, 100) },
    Row { name: "exact/1q", targets: None, run: |bench| exact::search(bench, GIVEN, 1, 10) },
    Row { name: "exact/outliers", targets: None, run: |bench| exact::outliers(bench, GIVEN) },
    Row { name: "exact/growth", targets: None, run: |bench| exact::growth(bench, GIVEN) },
];
