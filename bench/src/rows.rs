//! The rows, and their targets on an H100.

use anyhow::Result;

use crate::data::{DEEP, EMBED, GIVEN, SIFT};
use crate::timing::Measurement;
use crate::{Bench, exact, kmeans, select};

pub struct Row {
    pub name: &'static str,
    /// What must be reached, and the goal.
    pub targets: Option<(f64, f64)>,
    pub run: fn(&mut Bench) -> Result<Measurement>,
}

const fn row(name: &'static str, must: f64, goal: f64, run: fn(&mut Bench) -> Result<Measurement>) -> Row {
    Row { name, targets: Some((must, goal)), run }
}

const fn untargeted(name: &'static str, run: fn(&mut Bench) -> Result<Measurement>) -> Row {
    Row { name, targets: None, run }
}

const ALL: usize = usize::MAX;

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
    row("kmeans/sift-1024", 8.0, 4.5, |bench| kmeans::lloyd(bench, SIFT, 1024, Some(7.103e10))),
    row("kmeans/sift-8192", 44.0, 30.0, |bench| kmeans::lloyd(bench, SIFT, 8192, Some(5.844e10))),
    row("kmeans/embed-1024", 38.0, 26.0, |bench| kmeans::lloyd(bench, EMBED, 1024, Some(555_711.0))),
    row("kmeans/embed-8192", 220.0, 175.0, |bench| kmeans::lloyd(bench, EMBED, 8192, Some(481_483.0))),
    row("kmeans/deep-8192", 380.0, 240.0, |bench| kmeans::lloyd(bench, DEEP, 8192, Some(3_730_118.0))),
    row("seeding/sift-1024", 1.0, 0.5, |bench| kmeans::seeding(bench, SIFT, 1024)),
    row("seeding/embed-1024", 1.0, 0.5, |bench| kmeans::seeding(bench, EMBED, 1024)),
    row("seeding/sift-8192", 1.0, 0.5, |bench| kmeans::seeding(bench, SIFT, 8192)),
    untargeted("balanced/sift-1024", |bench| kmeans::balanced(bench, SIFT, 1024)),
    untargeted("balanced/sift-8192", |bench| kmeans::balanced(bench, SIFT, 8192)),
    untargeted("balanced/embed-1024", |bench| kmeans::balanced(bench, EMBED, 1024)),
    untargeted("balanced/embed-8192", |bench| kmeans::balanced(bench, EMBED, 8192)),
    untargeted("balanced/deep-8192", |bench| kmeans::balanced(bench, DEEP, 8192)),
];

pub const FOR_ANY_SET: &[Row] = &[
    untargeted("exact/k10", |bench| exact::search(bench, GIVEN, ALL, 10)),
    untargeted("exact/k100", |bench| exact::search(bench, GIVEN, ALL, 100)),
    untargeted("exact/1q", |bench| exact::search(bench, GIVEN, 1, 10)),
    untargeted("exact/outliers", |bench| exact::outliers(bench, GIVEN)),
    untargeted("exact/growth", |bench| exact::growth(bench, GIVEN)),
    untargeted("kmeans/1024", |bench| kmeans::lloyd(bench, GIVEN, 1024, None)),
    untargeted("kmeans/8192", |bench| kmeans::lloyd(bench, GIVEN, 8192, None)),
    untargeted("seeding/1024", |bench| kmeans::seeding(bench, GIVEN, 1024)),
    untargeted("balanced/1024", |bench| kmeans::balanced(bench, GIVEN, 1024)),
];
