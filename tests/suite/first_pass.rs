//! The tensor-core filter: each shape of its pipeline, and inputs that try to defeat it.

use nearwarp::{Filter, FlatIndex, FlatParams, IdSet, Matrix, Metric, SearchParams};

use crate::oracle::{check, verify};
use crate::support::{METRICS, both_targets, device, is_on_cpu, map, random};

/// Checks the results, and that the filter gave them: an exact answer from the fallback would hide a broken filter.
#[track_caller]
fn check_filtered(device: &nearwarp::Device, base: &Matrix, queries: &Matrix, k: usize, metric: Metric) {
    let index = FlatIndex::build(device, base, None, &FlatParams::new(metric)).unwrap();
    let plan = format!("{:?}", index.plan(queries.rows(), k, &SearchParams::new()));
    assert!(plan.contains(if is_on_cpu() { "AllTiles" } else { "first_pass: Some" }), "{plan}");
    assert_eq!(check(device, base, queries, k, metric).left_to_scan, 0, "{metric}");
}

#[test]
fn every_metric_on_both_targets() {
    for (device, metric) in both_targets().into_iter().flat_map(|device| METRICS.map(|metric| (device, metric))) {
        check_filtered(device, &random(10_000, 24, 1), &random(20, 24, 2), 10, metric);
    }
}

#[test]
fn one_to_many_query_tiles() {
    for device in both_targets() {
        for queries in [64, 65, 129, 450] {
            check_filtered(device, &random(1100, 20, 3), &random(queries, 20, 4), 3, Metric::L2);
        }
    }
}

#[test]
fn resident_and_streamed_queries() {
    for device in both_targets() {
        for (dim, queries) in [(128, 190), (200, 130), (770, 130), (1500, 33)] {
            check_filtered(device, &random(600, dim, 5), &random(queries, dim, 6), 2, Metric::InnerProduct);
        }
    }
}

#[test]
fn one_query() {
    for device in both_targets() {
        check_filtered(device, &random(40_000, 16, 7), &random(1, 16, 8), 10, Metric::L2);
    }
}

#[test]
fn several_phases() {
    let base = random(40_000, 8, 9);
    let queries = random(260, 8, 10);
    let index = FlatIndex::build(device(), &base, None, &FlatParams::new(Metric::L2)).unwrap();
    assert!(is_on_cpu() || format!("{:?}", index.plan(260, 8, &SearchParams::new())).matches("SweepPlan").count() >= 3);
    check_filtered(device(), &base, &queries, 8, Metric::L2);
}

#[test]
fn large_k_needs_no_seed() {
    check_filtered(device(), &random(5000, 8, 11), &random(4, 8, 12), 101, Metric::Cosine);
    check_filtered(device(), &random(17_000, 8, 11), &random(2, 8, 12), 4096, Metric::L2);
}

#[test]
fn far_from_the_origin() {
    let shift = |rows: Matrix| map(&rows, |_, column, value| 4.0 * value + 3e6 * (column as f32 - 0.7));
    check_filtered(device(), &shift(random(10_000, 3, 13)), &shift(random(16, 3, 14)), 5, Metric::L2);
}

#[test]
fn any_scale() {
    for (scale, metric) in [1e-15, 1e15].into_iter().flat_map(|scale| METRICS.map(|metric| (scale, metric))) {
        let scaled = |rows: Matrix| map(&rows, |_, _, value| value * scale);
        check_filtered(device(), &scaled(random(9000, 12, 15)), &scaled(random(4, 12, 16)), 5, metric);
    }
}

#[test]
fn scales_at_which_f32_underflows() {
    for (scale, metric) in [1e-22, 1e-30].into_iter().flat_map(|scale| METRICS.map(|metric| (scale, metric))) {
        let scaled = |rows: Matrix| map(&rows, |_, _, value| value * scale);
        check(device(), &scaled(random(4200, 5, 15)), &scaled(random(4, 5, 16)), 5, metric);
    }
}

#[test]
fn a_few_huge_rows_do_not_spoil_the_filter() {
    let base = map(&random(10_000, 16, 17), |row, _, value| match row % 500 {
        7 => value * 1e4,
        8 => value * 1e12,
        9 => value * 1e-12,
        _ => value,
    });
    for metric in METRICS {
        check_filtered(device(), &base, &random(8, 16, 18), 30, metric);
    }
}

/// How many of the queries whose lists of candidates overflow are left to the scan. The CPU's lists have no end.
fn overflowing(queries: usize) -> usize {
    if is_on_cpu() { 0 } else { queries }
}

#[test]
fn a_query_beyond_f16_has_every_row_as_a_candidate() {
    let queries = map(&random(5, 16, 20), |row, _, value| if row == 2 { value * 1e9 } else { value });
    for (rows, left_to_scan) in [(4000, 0), (20_000, overflowing(1))] {
        assert_eq!(check(device(), &random(rows, 16, 19), &queries, 3, Metric::L2).left_to_scan, left_to_scan);
    }
}

#[test]
fn thousands_of_near_duplicates() {
    // The even rows differ by far less than f16 can tell, and the first three queries are among them.
    let clump = |rows: Matrix, clumped: fn(usize) -> bool| {
        map(&rows, |row, column, value| if clumped(row) { 2.0 + column as f32 + 1e-5 * value } else { value })
    };
    let queries = clump(random(6, 8, 22), |row| row < 3);
    for (rows, left_to_scan) in [(6000, 0), (36_000, overflowing(3))] {
        let base = clump(random(rows, 8, 21), |row| row % 2 == 0);
        assert_eq!(check(device(), &base, &queries, 10, Metric::Cosine).left_to_scan.min(3), left_to_scan);
        assert!(check(device(), &base, &queries, 10, Metric::L2).left_to_scan >= left_to_scan);
    }
}

#[test]
fn one_huge_dimension() {
    let stretch =
        |rows: Matrix| map(&rows, |row, column, value| if column == 5 { 1e5 * (row % 3) as f32 } else { value });
    for metric in METRICS {
        check(device(), &stretch(random(5000, 16, 23)), &stretch(random(4, 16, 24)), 10, metric);
    }
}

#[test]
fn rows_that_get_ever_closer() {
    let base = map(&random(30_000, 8, 25), |row, _, value| 0.1 * value + (30_000 - row) as f32 / 100.0);
    check_filtered(device(), &base, &random(4, 8, 26), 10, Metric::L2);
}

/// Each value sits just short of halfway between two f16s, on the side that hides the best rows and flatters the rest.
#[test]
fn the_worst_rounding_is_within_the_bound() {
    let ulp = 2f32.powi(-10);
    let base = map(&random(5000, 16, 27), |row, column, _| match (row % 50, column) {
        (0, _) => 1.0 + 0.49 * ulp,
        (_, ..14) => 1.0 + 0.51 * ulp,
        _ => 1.0,
    });
    let queries = map(&random(4, 16, 28), |_, _, _| 1.0);
    let found = check(device(), &base, &queries, 10, Metric::InnerProduct).found;
    assert!(found.row(0).map(|(id, _)| id).eq((0..10).map(|rank| 50 * rank)));
}

#[test]
fn a_mask_leaves_only_its_rows() {
    let base = random(6000, 8, 29);
    let queries = random(5, 8, 30);
    let index = FlatIndex::build(device(), &base, None, &FlatParams::new(Metric::L2)).unwrap();
    for step in [1, 2, 100, 2000, 7000] {
        let allowed: Vec<bool> = (1..=6000).map(|row| row % step == 0).collect();
        let params =
            SearchParams::new().filter(&Filter::allow(IdSet::list((0..6000).filter(|row| allowed[*row as usize]))));
        let found = index.search(&queries, 10, &params).unwrap();
        verify(&found, &base, &queries, Metric::L2, |_, row| allowed[row].then_some(row as u64));
        assert_eq!(found, index.search(&queries, 10, &params.tensor_cores(false)).unwrap());
    }
}
