//! IVF-RaBitQ: its estimates, and that the code tile and the scan give the same ones.

use nearwarp::{
    ExportFormat, Filter, IdSet, IdStorage, IvfRabitqIndex, IvfRabitqParams, KeptRows, MISSING, Matrix, Metric,
    Neighbors, SearchParams,
};
use proptest::prelude::*;

use crate::oracle::cost;
use crate::support::*;

/// For each number of bits, the tangent of the angle between a residual and its levels, in theory.
const TANGENTS: [f64; 8] = [0.76, 0.37, 0.20, 0.11, 0.059, 0.032, 0.017, 0.009];

fn quick(metric: Metric) -> IvfRabitqParams {
    IvfRabitqParams::new(metric).n_lists(3).kmeans_n_iters(2)
}

/// What the scan and the code tile both give.
#[track_caller]
fn search(index: &IvfRabitqIndex, queries: &Matrix, k: usize, params: SearchParams) -> Neighbors {
    let [scanned, tiled] =
        [false, true].map(|used| index.search(queries, k, &params.clone().tensor_cores(used)).unwrap());
    assert_eq!(scanned, tiled);
    tiled
}

#[test]
fn estimates_are_unbiased_and_as_close_as_theory_says() {
    const ROWS: usize = 300;
    const DIM: usize = 96;
    let base = random(ROWS, DIM, 1);
    let queries = random(4, DIM, 2);
    for (bits, tangent) in (1..).zip(TANGENTS) {
        let metric = METRICS[bits as usize % 3];
        let index = IvfRabitqIndex::build(device(), &base, None, &quick(metric).bits_per_dim(bits)).unwrap();
        assert_eq!(index.lists().rows(0).unwrap().dim(), DIM * bits as usize / 8 + 8);
        let found = search(&index, &queries, ROWS, SearchParams::new());
        // Errors are measured as those of a product of two unit vectors.
        let unit = match metric {
            Metric::L2 => 2.0 * DIM as f64,
            Metric::InnerProduct => -(DIM as f64),
            _ => 1.0,
        };
        let mut errors = Vec::new();
        for query in 0..queries.rows() {
            for (id, estimate) in found.row(query) {
                let (truth, _) = cost(metric, &queries.row_f32(query).unwrap(), &base.row_f32(id as usize).unwrap());
                errors.push((f64::from(estimate) * unit.signum() - truth) / unit);
            }
        }
        let count = errors.len() as f64;
        let deviation = (errors.iter().map(|error| error * error).sum::<f64>() / count).sqrt();
        // Rounding the query to bytes adds an angle of its own.
        let expected = tangent.hypot(0.006) / (DIM as f64).sqrt();
        assert!((0.6..1.15).contains(&(deviation / expected)), "{bits} bits: {deviation}, not {expected}");
        assert!((errors.iter().sum::<f64>() / count).abs() < 0.15 * deviation, "{bits} bits");
    }
}

#[test]
fn decoded_rows_are_near_the_rows() {
    let base = map(&random(200, 50, 3), |_, column, value| value + (column % 2) as f32);
    for (bits, tangent) in (1..).zip(TANGENTS) {
        let metric = [Metric::L2, Metric::InnerProduct][bits as usize % 2];
        let index = IvfRabitqIndex::build(device(), &base, None, &quick(metric).bits_per_dim(bits)).unwrap();
        let decoded = index.get(&Vec::from_iter(0..200)).unwrap();
        let loss = (cost(Metric::L2, &base.to_f32_vec(), &decoded.to_f32_vec()).0 / (200.0 * 50.0)).sqrt();
        assert!(loss < 1.05 * tangent, "{bits} bits: {loss}");
        let first_id = index.lists().ids(0).unwrap()[0];
        assert_eq!(index.decode_list(0).unwrap().row_f32(0), decoded.row_f32(first_id as usize));
    }
}

/// These batches fill each size of task, and the last has two tiles of queries.
#[test]
fn the_code_tile_serves_any_number_of_queries() {
    let base = random(9_000, 20, 4);
    for (at, queries) in [3, 30, 45, 70].into_iter().enumerate() {
        let index = IvfRabitqIndex::build(both_targets()[at % 2], &base, None, &quick(METRICS[at % 3])).unwrap();
        let queries = random(queries, 20, 5);
        search(&index, &queries, 10, SearchParams::new().n_probes(2 + at % 2));
        // There are more rows than a query has room for, so its threshold has to work.
        assert_eq!(left_to_scan(index, &queries), 0);
    }
}

#[test]
fn far_clusters_and_narrow_cones_keep_their_recall() {
    let tight = map(&random(620, 32, 6), |row, column, value| 0.01 * value + 100.0 * ((row % 3 + column) % 3) as f32);
    let cone = map(&random(620, 32, 7), |_, _, value| value + 30.0);
    let lengths = map(&random(620, 32, 8), |row, _, value| value * (1 + row % 20) as f32);
    for (rows, metric) in [(tight, Metric::L2), (cone, Metric::Cosine), (lengths, Metric::InnerProduct)] {
        let part =
            |range: std::ops::Range<usize>| matrix(rows.to_f32_vec()[32 * range.start..32 * range.end].into(), 32);
        let (base, queries) = (part(0..600), part(600..620));
        let centroids = part(0..3);
        let params = IvfRabitqParams::new(metric).bits_per_dim(8).centroids(centroids);
        let index = IvfRabitqIndex::build(device(), &base, None, &params).unwrap();
        let recall =
            recall(&search(&index, &queries, 10, SearchParams::new()), &exact(&base, None, &queries, 10, metric));
        assert!(recall >= 0.95, "{metric}: {recall}");
    }
}

/// Each row comes seven times, so the last candidate ties with rows that are left out.
#[test]
fn the_rows_that_are_reranked_are_those_with_the_best_estimates() {
    let base = random(100, 32, 3).select_rows(&Vec::from_iter((0..700).map(|row| row % 100))).unwrap();
    let queries = random(6, 32, 4);
    let params = quick(Metric::L2).bits_per_dim(1).keep_rows(KeptRows::Device);
    let index = IvfRabitqIndex::build(device(), &base, None, &params).unwrap();
    let with_ratio = |ratio: f64| SearchParams::new().n_probes(3).refine_ratio(ratio);
    let estimated = search(&index, &queries, 24, with_ratio(1.0));
    let reranked = search(&index, &queries, 16, with_ratio(1.5));
    for query in 0..queries.rows() {
        let values = queries.row_f32(query).unwrap();
        let true_cost = |id: u64| cost(Metric::L2, &values, &base.row_f32(id as usize).unwrap()).0;
        let mut expected = Vec::from_iter(estimated.row(query).map(|(id, _)| id));
        expected.sort_by(|a, b| true_cost(*a).total_cmp(&true_cost(*b)).then(a.cmp(b)));
        assert_eq!(Vec::from_iter(reranked.row(query).map(|(id, _)| id)), expected[..16]);
    }
}

#[test]
fn tied_rows_are_left_to_the_scan_and_come_in_order_of_id() {
    let base = map(&random(9_000, 4, 9), |row, column, value| if row < 10 { value } else { column as f32 });
    let index = IvfRabitqIndex::build(device(), &base, None, &quick(Metric::L2)).unwrap();
    let query = matrix(vec![0.0, 1.0, 2.0, 3.0], 4);
    assert_eq!(search(&index, &query, 3, SearchParams::new()).ids(), [10, 11, 12]);
    assert_eq!(left_to_scan(index, &query), usize::from(!is_on_cpu()));
}

#[test]
fn a_long_list_of_equal_rows_fits_among_the_candidates() {
    let base = map(&random(11_000, 4, 9), |row, column, value| if row < 2000 { value } else { column as f32 });
    let index = IvfRabitqIndex::build(device(), &base, None, &quick(Metric::L2).n_lists(20)).unwrap();
    let query = matrix(vec![0.0, 1.0, 2.0, 3.0], 4);
    assert_eq!(search(&index, &query, 3, SearchParams::new()).ids(), [2000, 2001, 2002]);
    assert_eq!(left_to_scan(index, &query), 0);
}

#[test]
fn zero_rows_are_at_cosine_distance_1() {
    let base = map(&random(40, 8, 10), |row, _, value| if row == 7 { 0.0 } else { value });
    let index = IvfRabitqIndex::build(device(), &base, None, &quick(Metric::Cosine)).unwrap();
    let found = search(&index, &base, 40, SearchParams::new());
    assert!(found.row(7).eq((0..40).map(|id| (id, 1.0))));
    assert!(found.row(0).any(|result| result == (7, 1.0)));
}

#[test]
fn re_ranking_gives_exact_distances_and_the_default_ratio_suits_the_bits() {
    let base = random(1_000, 64, 11);
    let queries = random(8, 64, 12);
    let ids = scattered_ids(1_000);
    for (at, bits) in [1, 2, 4].into_iter().enumerate() {
        let truth = exact(&base, Some(&ids), &queries, 10, METRICS[at]);
        let (place, id_storage) = [(KeptRows::Device, IdStorage::Host), (KeptRows::Host, IdStorage::Device32)][at % 2];
        let params = quick(METRICS[at]).bits_per_dim(bits).keep_rows(place).id_storage(id_storage);
        let index = IvfRabitqIndex::build(device(), &base, Some(&ids), &params).unwrap();
        assert_eq!(index.search(&queries, 10, &SearchParams::new().refine_ratio(100.0)).unwrap(), truth);
        let recall = recall(&search(&index, &queries, 10, SearchParams::new()), &truth);
        assert!(recall >= 0.95, "{bits} bits: {recall}");
    }
}

#[test]
fn a_row_takes_its_code_and_a_few_bytes() {
    const ROWS: usize = 8_000;
    let params = IvfRabitqParams::new(Metric::Cosine).n_lists(2).kmeans_n_iters(1).id_storage(IdStorage::Device32);
    let index = IvfRabitqIndex::train(device(), &random(50, 96, 13), &params).unwrap();
    let empty = index.memory_size();
    index.add(&random(ROWS, 96, 14), None).unwrap();
    assert!(index.memory_size() - empty <= ROWS * (48 + 20), "{} bytes", index.memory_size() - empty);
}

#[test]
fn the_longest_rows_are_searched_on_every_card() {
    for (device, dim) in both_targets().into_iter().zip([3_000, 16_384]) {
        let base = random(20, dim, 15);
        let index = IvfRabitqIndex::build(device, &base, None, &quick(Metric::L2).bits_per_dim(2)).unwrap();
        assert_eq!(
            search(&index, &map(&base, |_, _, value| 0.9 * value), 1, SearchParams::new()).ids(),
            Vec::from_iter(0..20)
        );
    }
}

#[test]
fn wrong_calls_name_their_argument() {
    let base = random(50, 4, 16);
    for bits in [0, 9] {
        let built = IvfRabitqIndex::build(device(), &base, None, &quick(Metric::L2).bits_per_dim(bits));
        assert_fails(built, &format!("bits_per_dim: is {bits}"));
    }
    let spoilt = map(&base, |row, column, value| if (row, column) == (7, 3) { f32::NAN } else { value });
    let index = IvfRabitqIndex::build(device(), &base, None, &quick(Metric::L2)).unwrap();
    assert_fails(index.add(&spoilt, None), "rows: row 7, column 3");
    for used in [false, true] {
        assert_fails(index.search(&spoilt, 1, &SearchParams::new().tensor_cores(used)), "queries: row 7, column 3");
    }
    assert_fails(index.search(&base, 1, &SearchParams::new().refine_ratio(2.0)), "keep_rows");
    let file = tempfile::NamedTempFile::new().unwrap();
    assert_fails(index.export(file.path(), ExportFormat::Faiss), "Faiss cannot represent");
}

proptest! {
    #![proptest_config(cases(24))]

    #[test]
    fn both_ways_agree_on_any_shape_and_scale(
        (rows, dim, queries, k) in (3..600usize, 1..100usize, 1..20usize, 1..30usize),
        (bits, metric, element) in (1..=8u32, 0..3usize, 0..5usize),
        scale in prop::sample::select(vec![1e-30f32, 1e-12, 1.0, 1e17]),
        denied in 0..300u64,
    ) {
        let scaled = |rows: Matrix| match element {
            0 => map(&rows, |_, _, value| scale * value),
            _ => typed(&rows, ELEMENTS[element]),
        };
        let params = quick(METRICS[metric]).bits_per_dim(bits);
        let index = IvfRabitqIndex::build(device(), &scaled(random(rows, dim, 17)), None, &params).unwrap();
        let filter = Filter::deny(IdSet::range(0..denied));
        let found = search(&index, &scaled(random(queries, dim, 18)), k, SearchParams::new().filter(&filter));
        let allowed = rows.saturating_sub(denied as usize).min(k);
        for query in 0..queries {
            let results = Vec::from_iter(found.row(query).filter(|(id, _)| *id != MISSING));
            prop_assert_eq!(results.len(), allowed);
            prop_assert!(results.iter().all(|(id, distance)| *id >= denied && distance.is_finite()));
        }
    }
}
