//! Data that tensor cores cannot tell apart: the second pass, and the centring of narrow cones.

use nearwarp::{
    Device, DeviceMatrix, DeviceNeighbors, DeviceOptions, ElementType, Filter, FlatIndex, FlatParams, IdSet, Index,
    IvfFlatIndex, IvfFlatParams, KMeansInit, KMeansParams, Matrix, Metric, Neighbors, SearchParams,
};
use proptest::prelude::*;
use proptest::sample::select;

use crate::oracle::check;
use crate::support::*;

/// More rows than a query's list of candidates holds, even if only four in five of them are in its crowd.
const ROWS: usize = 11_000;
/// The same for a Flat index, whose lists of candidates are up to twice as long in int8.
const FLAT_ROWS: usize = 2 * ROWS;

#[derive(Clone, Copy, Debug)]
enum Kind {
    /// Most rows are in one cluster that is tiny beside its distance from the others.
    Tight,
    /// One column is far wider than the others, and most rows have the same value in it.
    Loud,
    /// Most rows are the same.
    Copies,
    /// Most rows are zeros.
    Zeros,
}

const KINDS: [Kind; 4] = [Kind::Tight, Kind::Loud, Kind::Copies, Kind::Zeros];

/// Four rows in five are of this kind, and the others are plain.
fn crowded(kind: Kind, rows: usize, dim: usize, seed: u64) -> Matrix {
    map(&random(rows, dim, seed), |row, column, value| match kind {
        _ if row % 5 == 4 => 3.0 * value,
        Kind::Tight => 1.0 + column as f32 / 8.0 + 1e-6 * value,
        Kind::Loud if column == 0 => 1.5,
        Kind::Loud => 1e-6 * value,
        Kind::Copies => 1.0 - column as f32 / 16.0,
        Kind::Zeros => 0.0,
    })
}

/// Searches with a second pass and without the scan's help, and holds the results to those of the scan.
#[track_caller]
fn search_unscanned(device: &Device, index: &Index, queries: &Matrix, k: usize, params: &SearchParams) -> Neighbors {
    let plan = format!("{:?}", index.plan(queries.rows(), k, &params.clone().tensor_cores(true)));
    assert!(is_on_cpu() || plan.contains("SecondPassPlan"), "the rows are too few to need a second pass: {plan}");
    let stream = device.stream().unwrap();
    let mut output = DeviceNeighbors::new(device, queries.rows(), k).unwrap();
    let resident = DeviceMatrix::new(device, queries).unwrap();
    index.search_into(&resident, k, &params.clone().tensor_cores(true), &mut output, &stream).unwrap();
    assert_eq!(output.queries_left_to_scan(&stream).unwrap(), 0);
    let found = output.to_host(&stream).unwrap();
    assert_eq!(found, index.search(queries, k, &params.clone().tensor_cores(false)).unwrap());
    found
}

fn flat(device: &Device, base: &Matrix, metric: Metric) -> Index {
    FlatIndex::build(device, base, Some(&scattered_ids(base.rows())), &FlatParams::new(metric)).unwrap().into()
}

/// The second pass has a kernel of its own for each target and each format.
fn every_second_pass() -> impl Iterator<Item = &'static Device> {
    both_targets().into_iter().chain(int8_targets())
}

#[test]
fn crowded_queries_get_the_same_bits_without_a_scan() {
    for (at, (device, kind)) in every_second_pass().zip(KINDS).enumerate() {
        let index = flat(device, &crowded(kind, FLAT_ROWS, 20, 1), METRICS[at % 3]);
        search_unscanned(device, &index, &crowded(kind, 18, 20, 2), 5, &SearchParams::new());
    }
}

#[test]
fn rows_of_bytes_and_a_large_k_take_several_rounds() {
    let device = open_unforced(DeviceOptions::new().force_int8(false));
    let index = flat(&device, &typed(&crowded(Kind::Copies, 3 * ROWS, 6, 3), ElementType::U8), Metric::L2);
    let queries = typed(&crowded(Kind::Copies, 16, 6, 4), ElementType::U8);
    // This leaves each query a short list.
    let params = SearchParams::new().scratch_limit(1 << 20);
    let plan = format!("{:?}", index.plan(16, 200, &params));
    assert!(is_on_cpu() || plan.contains("rounds: 2"), "{plan}");
    search_unscanned(&device, &index, &queries, 200, &params);
}

#[test]
fn the_second_pass_reads_bytes_in_place() {
    let [base, queries] = [FLAT_ROWS, 16].map(|rows| typed(&crowded(Kind::Copies, rows, 16, 15), ElementType::U8));
    for device in int8_targets() {
        search_unscanned(device, &flat(device, &base, Metric::L2), &queries, 3, &SearchParams::new());
    }
}

#[test]
fn the_second_pass_skips_removed_and_filtered_rows() {
    let base = crowded(Kind::Copies, FLAT_ROWS, 4, 5);
    let index = FlatIndex::build(device(), &base, None, &FlatParams::new(Metric::L2)).unwrap();
    index.remove(&[0, 2]).unwrap();
    let params = SearchParams::new().filter(&Filter::deny(IdSet::list([1, 5])));
    let found = search_unscanned(device(), &index.into(), &crowded(Kind::Copies, 16, 4, 6), 3, &params);
    assert!(found.row(0).map(|(id, _)| id).eq([3, 6, 7]));
}

#[test]
fn queries_beyond_the_range_of_int8_are_shrunk() {
    let base =
        map(&random(FLAT_ROWS, 20, 16), |row, _, value| if row % 2000 == 0 { 50.0 * value } else { 1.0 + value });
    let stretched = |row: usize, _, value: f32| value * [1.0, 1.7, 3.0, 10.0, 1e3, 1e9][row % 6];
    let queries = map(&random(18, 20, 17), stretched);
    let [hopper, portable] = int8_targets();
    let lists = IvfFlatIndex::build(portable, &base, None, &IvfFlatParams::new(Metric::L2).n_lists(4)).unwrap();
    let params = SearchParams::new().filter(&Filter::deny(IdSet::range(0..50_000)));
    search_unscanned(hopper, &flat(hopper, &base, Metric::L2), &queries, 10, &params);
    search_unscanned(portable, &lists.into(), &queries, 10, &SearchParams::new().n_probes(4));
}

#[test]
fn a_bad_query_among_crowded_ones_is_refused() {
    let index = flat(device(), &crowded(Kind::Zeros, ROWS, 4, 7), Metric::L2);
    let queries = map(&crowded(Kind::Zeros, 16, 4, 8), |row, _, value| if row == 9 { f32::NAN } else { value });
    assert_fails(index.search(&queries, 3, &SearchParams::new()), "row 9");
}

#[test]
fn crowded_lists_get_the_same_bits_without_a_scan() {
    let (tight, copies) = ((Kind::Tight, Metric::Cosine), (Kind::Copies, Metric::L2));
    for (device, (kind, metric)) in every_second_pass().zip([tight, copies, tight, copies]) {
        let params = IvfFlatParams::new(metric).n_lists(4);
        let index = IvfFlatIndex::build(device, &crowded(kind, ROWS, 12, 9), None, &params).unwrap();
        search_unscanned(device, &index.into(), &crowded(kind, 20, 12, 10), 4, &SearchParams::new().n_probes(4));
    }
}

#[test]
fn points_with_many_contenders_get_exact_labels() {
    for (at, kind) in KINDS.into_iter().enumerate() {
        let rows = crowded(kind, 700, [5, 40][at % 2], 11);
        let first = rows.select_rows(&Vec::from_iter(0..300)).unwrap();
        let params = KMeansParams::new(METRICS[at % 3], 300).init(KMeansInit::Centroids(first)).max_iter(1);
        crate::kmeans::check(both_targets()[at / 2], &rows, None, &params);
    }
}

/// The problems of the second level are solved together, and a point must stay with the centroids of its own.
#[test]
fn a_hierarchical_fit_of_crowded_points_uses_its_clusters() {
    let params = KMeansParams::new(Metric::L2, 330).hierarchical(true).max_iter(1);
    let rows = map(&random(1500, 4, 18), |row, _, value| (row % 2) as f32 + 1e-4 * value);
    let sizes = crate::kmeans::check(device(), &rows, None, &params).sizes().unwrap();
    assert!(sizes.iter().filter(|size| **size > 0).count() > 300, "{sizes:?}");
}

#[test]
fn centroids_in_a_narrow_cone_give_exact_labels() {
    // Rows differ in length, and some are zeros. So are some of the centroids that start at them.
    let rows = map(&random(600, 24, 14), |row, _, value| (100.0 + value) * (row % 7) as f32);
    for metric in [Metric::InnerProduct, Metric::Cosine] {
        let first = rows.select_rows(&Vec::from_iter(0..50)).unwrap();
        let params = KMeansParams::new(metric, 50).init(KMeansInit::Centroids(first));
        for rounds in [0, 2] {
            crate::kmeans::check(device(), &rows, None, &params.clone().max_iter(rounds));
        }
    }
}

#[test]
fn a_narrow_cone_is_centred_and_so_leaves_few_candidates() {
    // Three queries get no second pass, so any that overflowed would be left to the scan.
    for (device, metric) in [device(), &int8_targets()[0]].into_iter().flat_map(|at| METRICS.map(|metric| (at, metric)))
    {
        let in_cone = |rows: Matrix| map(&rows, |row, _, value| if row == 77 { 0.0 } else { 100.0 + value });
        assert_eq!(
            check(device, &in_cone(random(ROWS, 16, 12)), &in_cone(random(3, 16, 13)), 5, metric).left_to_scan,
            0
        );
    }
}

proptest! {
    #![proptest_config(cases(6))]

    #[test]
    fn shrunk_queries_stay_exact(
        (dim, k, exponent, stretch) in (2..24usize, 1..30usize, -15..10i32, select(&[2.0f32, 5.0, 100.0])),
        (shift, seed) in (select(&[0.0f32, 8.0]), any::<u64>()),
    ) {
        let scale = 10f32.powi(exponent);
        // Rows of uneven length make the term that shrinking distorts matter.
        let base = map(&random(FLAT_ROWS, dim, seed), |row, _, value| value * (1 + row % 4) as f32 * scale);
        let queries = map(&random(16, dim, !seed), |_, _, value| 4.0 * (stretch * value + shift) * scale);
        let device = &int8_targets()[0];
        search_unscanned(device, &flat(device, &base, Metric::L2), &queries, k, &SearchParams::new());
    }
}

proptest! {
    #![proptest_config(cases(16))]

    #[test]
    fn centred_cones_stay_exact(
        (dim, width, exponent) in (1..70usize, select(&[0.3f32, 1e-2, 1e-4, 1e-7]), -15..10i32),
        (metric, is_int8, seed) in (select(&METRICS[1..]), any::<bool>(), any::<u64>()),
    ) {
        let axis = noise(dim, seed ^ 1);
        // Rows differ in length, and some are zeros or point away.
        let in_cone = |rows: Matrix| map(&rows, |row, column, value| {
            let length = [0.0, -1.0, 1.0, 1.0, 1.01, 1.0, 1.0, 0.99, 1.0][row % 9];
            (axis[column] + width * value) * length * 10f32.powi(exponent)
        });
        let device = if is_int8 { &int8_targets()[0] } else { device() };
        check(device, &in_cone(random(2100, dim, seed)), &in_cone(random(16, dim, !seed)), 7, metric);
    }
}
