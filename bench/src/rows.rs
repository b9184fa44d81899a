//! The rows, and their targets on an H100.

use anyhow::Result;
use nearwarp::BuildAlgo;

use crate::data::{DEEP, EMBED, GIVEN, SIFT};
use crate::living::Kind;
use crate::segmented::Layout;
use crate::timing::Measurement;
use crate::{Bench, cagra, exact, ivf, kmeans, living, segmented, select};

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
    untargeted("calls/on-host", |bench| exact::blocking(bench, SIFT, false)),
    untargeted("calls/on-device", |bench| exact::blocking(bench, SIFT, true)),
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
    row("ivf-flat/sift-build", 9.9, 6.0, |bench| ivf::build(bench, ivf::FLAT_SIFT)),
    row("ivf-flat/sift-r95", 1.6, 0.8, |bench| ivf::search(bench, ivf::FLAT_SIFT, 0.95)),
    row("ivf-flat/sift-r99", 2.6, 1.3, |bench| ivf::search(bench, ivf::FLAT_SIFT, 0.99)),
    row("ivf-flat/embed-build", 35.0, 20.0, |bench| ivf::build(bench, ivf::FLAT_EMBED)),
    row("ivf-flat/embed-r95", 7.0, 2.8, |bench| ivf::search(bench, ivf::FLAT_EMBED, 0.95)),
    row("ivf-flat/embed-r99", 13.0, 6.0, |bench| ivf::search(bench, ivf::FLAT_EMBED, 0.99)),
    row("ivf-flat/deep-build", 260.0, 120.0, |bench| ivf::build(bench, ivf::FLAT_DEEP)),
    row("ivf-flat/deep-r95", 5.0, 2.5, |bench| ivf::search(bench, ivf::FLAT_DEEP, 0.95)),
    row("ivf-pq/sift-build", 29.0, 15.0, |bench| ivf::build(bench, ivf::PQ_SIFT)),
    row("ivf-pq/sift-r95", 3.5, 1.5, |bench| ivf::search(bench, ivf::PQ_SIFT, 0.95)),
    row("ivf-pq/embed-build", 150.0, 70.0, |bench| ivf::build(bench, ivf::PQ_EMBED)),
    row("ivf-pq/embed-r95", 16.0, 7.0, |bench| ivf::search(bench, ivf::PQ_EMBED, 0.95)),
    row("ivf-pq/deep-build", 400.0, 200.0, |bench| ivf::build(bench, ivf::PQ_DEEP)),
    row("ivf-pq/deep-r95", 8.0, 4.0, |bench| ivf::search(bench, ivf::PQ_DEEP, 0.95)),
    row("cagra/sift-build", 600.0, 200.0, |bench| cagra::build(bench, SIFT)),
    row("cagra/sift-r95", 1.5, 0.8, |bench| cagra::search(bench, SIFT, 10, 0.95)),
    row("cagra/sift-r99", 3.0, 1.6, |bench| cagra::search(bench, SIFT, 10, 0.99)),
    row("cagra/sift-1q", 0.11, 0.05, |bench| cagra::small_batches(bench, SIFT)),
    row("cagra/embed-build", 1000.0, 400.0, |bench| cagra::build(bench, EMBED)),
    row("cagra/embed-r95", 16.0, 7.0, |bench| cagra::search(bench, EMBED, 10, 0.95)),
    row("cagra/embed-r99", 37.0, 16.0, |bench| cagra::search(bench, EMBED, 10, 0.99)),
    row("cagra/deep-build", 5000.0, 1400.0, |bench| cagra::build(bench, DEEP)),
    row("cagra/deep-r95", 3.6, 1.8, |bench| cagra::search(bench, DEEP, 10, 0.95)),
    row("segmented/small-3d", 0.9, 0.3, |bench| segmented::run(bench, Layout::Uniform, &[1024; 256], 3, 20)),
    row("segmented/small-64d", 1.8, 0.6, |bench| segmented::run(bench, Layout::Uniform, &[1024; 256], 64, 20)),
    row("segmented/large-3d", 6.0, 1.5, |bench| segmented::run(bench, Layout::Uniform, &[100_000; 8], 3, 16)),
    untargeted("segmented/small-8d", |bench| segmented::run(bench, Layout::Uniform, &[1024; 256], 8, 20)),
    untargeted("segmented/surfaces", |bench| segmented::run(bench, Layout::Surfaces, &[100_000; 8], 3, 16)),
    untargeted("segmented/clumps", |bench| segmented::run(bench, Layout::Clumps, &[100_000; 8], 3, 16)),
    untargeted("segmented/ten-times", |bench| segmented::run(bench, Layout::Uniform, &[1_000_000; 8], 3, 16)),
    untargeted("segmented/ragged-3d", |bench| segmented::run(bench, Layout::Uniform, &segmented::ragged(), 3, 20)),
    untargeted("segmented/ragged-64d", |bench| segmented::run(bench, Layout::Uniform, &segmented::ragged(), 64, 20)),
    untargeted("segmented/tiny", |bench| segmented::run(bench, Layout::Uniform, &vec![8; 1_000_000], 3, 4)),
    untargeted("segmented/giant", |bench| segmented::run(bench, Layout::Uniform, &[8_000_000], 3, 4)),
    untargeted("segmented/mixed", |bench| segmented::run(bench, Layout::Uniform, &segmented::mixed(), 3, 4)),
    row("living/filter", 3.0, 1.5, |bench| living::filter(bench, SIFT)),
    row("living/add-cagra", 0.1, 0.03, |bench| living::add(bench, SIFT, Kind::Cagra)),
    row("living/add-ivf", 0.3, 0.05, |bench| living::add(bench, SIFT, Kind::IvfFlat)),
    row("living/churn", 1.25, 1.05, |bench| living::churn(bench, SIFT)),
    untargeted("range/flat-50", |bench| living::range(bench, SIFT, Kind::Flat, 50)),
    untargeted("range/ivf-flat-50", |bench| living::range(bench, SIFT, Kind::IvfFlat, 50)),
    untargeted("range/cagra-50", |bench| living::range(bench, SIFT, Kind::Cagra, 50)),
    untargeted("range/ivf-flat-5000", |bench| living::range(bench, SIFT, Kind::IvfFlat, 5000)),
    untargeted("range/cagra-5000", |bench| living::range(bench, SIFT, Kind::Cagra, 5000)),
    untargeted("file/ivf-flat", |bench| living::file(bench, SIFT, Kind::IvfFlat)),
    untargeted("file/cagra", |bench| living::file(bench, SIFT, Kind::Cagra)),
    untargeted("cagra/sift-k100", |bench| cagra::search(bench, SIFT, 100, 0.95)),
    untargeted("cagra/embed-k100", |bench| cagra::search(bench, EMBED, 100, 0.95)),
    untargeted("cagra/deep-k100", |bench| cagra::search(bench, DEEP, 100, 0.95)),
    untargeted("cagra/embed-1q", |bench| cagra::small_batches(bench, EMBED)),
    untargeted("cagra/deep-1q", |bench| cagra::small_batches(bench, DEEP)),
    untargeted("persistent/sift", |bench| cagra::persistent(bench, SIFT)),
    untargeted("persistent/embed", |bench| cagra::persistent(bench, EMBED)),
    untargeted("builders/sift-exact", |bench| cagra::builder(bench, SIFT, BuildAlgo::Exact)),
    untargeted("builders/sift-ivf-pq", |bench| cagra::builder(bench, SIFT, BuildAlgo::IvfPq)),
    untargeted("builders/sift-nn-descent", |bench| cagra::builder(bench, SIFT, BuildAlgo::NnDescent)),
    untargeted("batches/ivf-flat-sift", |bench| ivf::small_batches(bench, ivf::FLAT_SIFT)),
    untargeted("batches/ivf-flat-embed", |bench| ivf::small_batches(bench, ivf::FLAT_EMBED)),
    untargeted("batches/ivf-flat-deep", |bench| ivf::small_batches(bench, ivf::FLAT_DEEP)),
    untargeted("batches/ivf-pq-sift", |bench| ivf::small_batches(bench, ivf::PQ_SIFT)),
    untargeted("batches/ivf-pq-embed", |bench| ivf::small_batches(bench, ivf::PQ_EMBED)),
    untargeted("batches/ivf-pq-deep", |bench| ivf::small_batches(bench, ivf::PQ_DEEP)),
    untargeted("defaults/ivf-flat-sift", |bench| ivf::defaults(bench, ivf::FLAT_SIFT)),
    untargeted("defaults/ivf-flat-embed", |bench| ivf::defaults(bench, ivf::FLAT_EMBED)),
    untargeted("defaults/ivf-flat-deep", |bench| ivf::defaults(bench, ivf::FLAT_DEEP)),
    untargeted("defaults/ivf-pq-sift", |bench| ivf::defaults(bench, ivf::PQ_SIFT)),
    untargeted("defaults/ivf-pq-embed", |bench| ivf::defaults(bench, ivf::PQ_EMBED)),
    untargeted("defaults/ivf-pq-deep", |bench| ivf::defaults(bench, ivf::PQ_DEEP)),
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
    untargeted("ivf-flat/build", |bench| ivf::build(bench, ivf::FLAT_GIVEN)),
    untargeted("ivf-flat/r95", |bench| ivf::search(bench, ivf::FLAT_GIVEN, 0.95)),
    untargeted("ivf-flat/r99", |bench| ivf::search(bench, ivf::FLAT_GIVEN, 0.99)),
    untargeted("batches/ivf-flat", |bench| ivf::small_batches(bench, ivf::FLAT_GIVEN)),
    untargeted("ivf-pq/build", |bench| ivf::build(bench, ivf::PQ_GIVEN)),
    untargeted("ivf-pq/r95", |bench| ivf::search(bench, ivf::PQ_GIVEN, 0.95)),
    untargeted("batches/ivf-pq", |bench| ivf::small_batches(bench, ivf::PQ_GIVEN)),
    untargeted("cagra/build", |bench| cagra::build(bench, GIVEN)),
    untargeted("cagra/r95", |bench| cagra::search(bench, GIVEN, 10, 0.95)),
    untargeted("cagra/r99", |bench| cagra::search(bench, GIVEN, 10, 0.99)),
    untargeted("cagra/1q", |bench| cagra::small_batches(bench, GIVEN)),
    untargeted("living/filter", |bench| living::filter(bench, GIVEN)),
    untargeted("living/add-cagra", |bench| living::add(bench, GIVEN, Kind::Cagra)),
    untargeted("living/add-ivf", |bench| living::add(bench, GIVEN, Kind::IvfFlat)),
    untargeted("living/churn", |bench| living::churn(bench, GIVEN)),
    untargeted("persistent/1q", |bench| cagra::persistent(bench, GIVEN)),
];
