//! IVF-PQ: its estimates are the distances to the rows that its codes stand for.

use nearwarp::{CodebookKind, DeviceMatrix, DeviceOptions, IdStorage, IvfPqIndex, IvfPqParams, KeptRows};
use nearwarp::{Matrix, Metric, Neighbors, SearchParams};
use proptest::prelude::*;

use crate::oracle::cost;
use crate::support::{ELEMENTS, METRICS, assert_fails, both_targets, cases, device, exact, map, matrix, open, random};
use crate::support::{is_on_cpu, left_to_scan, recall, scattered_ids, typed};

/// How far an estimate may be from the f64 distance to the decoded row, as a share of the two squared lengths.
const TOLERANCE: f64 = 1e-5;

fn quick(metric: Metric) -> IvfPqParams {
    IvfPqParams::new(metric).n_lists(3).kmeans_n_iters(2).pq_bits(4)
}

/// What tables and tiles both give.
#[track_caller]
fn search(index: &IvfPqIndex, queries: &Matrix, k: usize, params: SearchParams) -> Neighbors {
    let [scanned, tiled] =
        [false, true].map(|used| index.search(queries, k, &params.clone().tensor_cores(used)).unwrap());
    assert_eq!(scanned, tiled);
    tiled
}

/// In the order of their ids.
fn decoded(index: &IvfPqIndex) -> Matrix {
    let mut rows = Vec::new();
    for list in 0..index.lists().count() {
        let values = index.decode_list(list).unwrap().to_f32_vec();
        rows.extend(index.lists().ids(list).unwrap().into_iter().zip(values.chunks(index.dim()).map(<[f32]>::to_vec)));
    }
    rows.sort_by_key(|(id, _)| *id);
    matrix(rows.into_iter().flat_map(|(_, row)| row).collect(), index.dim())
}

#[test]
fn estimates_are_distances_to_the_decoded_rows() {
    for (at, (dim, pq_dim)) in [(16, 8), (12, 12), (40, 10), (9, 3), (18, 3), (24, 12)].into_iter().enumerate() {
        let metric = METRICS[at % 3];
        let bits = [4, 5, 6, 7, 8, 4][at];
        let kind = if at % 2 == 0 { CodebookKind::PerSubspace } else { CodebookKind::PerCluster };
        let params = quick(metric).pq_dim(pq_dim).pq_bits(bits).codebook_kind(kind).force_random_rotation(at >= 4);
        let base = typed(&random(700, dim, 1), ELEMENTS[at % 5]);
        let queries = random(6, dim, 2);
        let index = IvfPqIndex::build(both_targets()[at / 3], &base, None, &params).unwrap();
        assert_eq!(index.lists().rows(0).unwrap().dim(), (pq_dim * bits as usize).div_ceil(8));
        let rows = decoded(&index);
        let found = search(&index, &queries, 8, SearchParams::new());
        let truth = exact(&rows, None, &queries, 8, metric);
        for query in 0..queries.rows() {
            for ((id, estimate), (_, best)) in found.row(query).zip(truth.row(query)) {
                let values = queries.row_f32(query).unwrap();
                let row = rows.row_f32(id as usize).unwrap();
                let size = if metric == Metric::Cosine {
                    1.0
                } else {
                    values.iter().chain(&row).map(|x| f64::from(x * x)).sum()
                };
                let own = cost(metric, &values, &row).0 * if metric == Metric::InnerProduct { -1.0 } else { 1.0 };
                assert!(
                    [own, best.into()].iter().all(|other| (f64::from(estimate) - other).abs() <= TOLERANCE * size),
                    "case {at}"
                );
            }
        }
    }
}

/// Data whose decoded rows are far shorter than their parts, or far from the centre, or of very different lengths.
fn awkward(kind: usize, rows: usize, dim: usize, seed: u64) -> Matrix {
    map(&random(rows, dim, seed), |row, column, value| match kind {
        0 => value,
        1 => 300.0 + value,
        2 => value * 10f32.powi(row as i32 % 5 - 2),
        3 if column == 0 => 100.0 * value,
        3 => value,
        _ => 1e-12 * (value + (row % 3 * 40) as f32),
    })
}

proptest! {
    #![proptest_config(cases(24))]

    /// Codes start at any bit of a word, and subspaces have odd lengths as well as even ones.
    #[test]
    fn looking_codewords_up_loses_no_row(
        (pq_dim, subspace_dim, bits) in (1..20usize, 1..6usize, 4..=8u32),
        (metric, kind, target) in (0..3usize, 0..5usize, 0..2usize),
        queries in 1..80usize,
    ) {
        let dim = pq_dim * subspace_dim;
        let params = quick(METRICS[metric]).pq_dim(pq_dim).pq_bits(bits);
        let index = IvfPqIndex::build(both_targets()[target], &awkward(kind, 900, dim, 1), None, &params).unwrap();
        index.remove(&Vec::from_iter((0..900).step_by(5))).unwrap();
        assert!(is_on_cpu() || plan_of(&index).contains("CodeTilePlan"));
        search(&index, &awkward(kind, queries, dim, 2), 7, SearchParams::new().n_probes(2));
    }
}

/// Bytes in whole cells, bytes that are not, and a table that takes its block more than one turn to fill.
#[test]
fn a_table_gives_the_same_bits_for_any_length_of_code() {
    for (at, (pq_dim, bits)) in [(16, 8), (48, 8), (21, 8), (32, 5)].into_iter().enumerate() {
        let params = quick(METRICS[at % 3]).n_lists(2).pq_dim(pq_dim).pq_bits(bits);
        let index = IvfPqIndex::build(both_targets()[at % 2], &random(600, pq_dim, 1), None, &params).unwrap();
        search(&index, &random(3, pq_dim, 2), 7, SearchParams::new());
    }
}

#[test]
fn the_first_pass_serves_codes_in_a_narrow_cone() {
    let in_cone = |rows, seed| {
        let spread = random(rows, 8, seed);
        let length = |row| spread.row_f32(row).unwrap().iter().map(|value| (value + 40.0).powi(2)).sum::<f32>().sqrt();
        map(&spread, |row, _, value| (value + 40.0) / length(row))
    };
    for metric in [Metric::Cosine, Metric::InnerProduct] {
        for kind in [CodebookKind::PerSubspace, CodebookKind::PerCluster] {
            let params = quick(metric).n_lists(8).pq_dim(8).codebook_kind(kind);
            let index = IvfPqIndex::build(device(), &in_cone(3000, 1), None, &params).unwrap();
            let queries = in_cone(10, 2);
            search(&index, &queries, 10, SearchParams::new());
            assert_eq!(left_to_scan(index, &queries), 0, "{metric}, {kind:?}");
        }
    }
}

#[test]
fn a_query_among_many_equal_codes_is_scanned() {
    let base = map(&random(2000, 8, 1), |row, _, value| if row % 3 == 0 { 0.0 } else { value });
    let queries = map(&random(4, 8, 2), |row, _, value| if row == 0 { 0.0 } else { 3.0 * value });
    let index = IvfPqIndex::build(device(), &base, None, &quick(Metric::L2).pq_dim(8)).unwrap();
    search(&index, &queries, 10, SearchParams::new());
    assert_eq!(left_to_scan(index, &queries), usize::from(!is_on_cpu()));
}

fn plan_of(index: &IvfPqIndex) -> String {
    format!("{:?}", index.plan(10, 7, &SearchParams::new().tensor_cores(true)))
}

#[test]
fn codebooks_that_shared_memory_cannot_hold_are_decoded() {
    let params = quick(Metric::Cosine).pq_dim(50).pq_bits(8);
    let index = IvfPqIndex::build(both_targets()[1], &random(400, 200, 1), None, &params).unwrap();
    assert!(is_on_cpu() || plan_of(&index).contains("ScoreTilePlan"));
    search(&index, &random(3, 200, 2), 7, SearchParams::new());
}

#[test]
fn more_bits_lose_less() {
    let base = random(1500, 8, 3);
    for kind in [CodebookKind::PerSubspace, CodebookKind::PerCluster] {
        let losses = [4, 6].map(|bits| {
            let index =
                IvfPqIndex::build(device(), &base, None, &quick(Metric::L2).pq_bits(bits).codebook_kind(kind)).unwrap();
            cost(Metric::L2, &base.to_f32_vec(), &decoded(&index).to_f32_vec()).0 / (1500.0 * 8.0)
        });
        // The best quantisers of two normal dimensions lose about 0.11 and 0.03.
        assert!(losses[0] < 0.12 && losses[1] < 0.035, "{losses:?}");
    }
}

#[test]
fn a_dimension_that_pq_dim_does_not_divide_and_long_subspaces() {
    for (dim, pq_dim) in [(13, 5), (1000, 8), (1, 1)] {
        let base = random(60, dim, 4);
        let index = IvfPqIndex::build(device(), &base, None, &quick(Metric::L2).pq_dim(pq_dim).pq_bits(6)).unwrap();
        assert_eq!(index.params().force_random_rotation, dim == 13);
        // There is a codeword for each row, so nothing is lost.
        let found = search(&index, &base, 1, SearchParams::new());
        assert!(found.ids().iter().copied().eq(0..60) && found.distances().iter().all(|distance| *distance < 1e-6));
    }
}

#[test]
fn re_ranking_gives_exact_distances_from_either_place() {
    for (at, metric) in METRICS.into_iter().enumerate() {
        let base = typed(&random(900, 10, 5), ELEMENTS[2 * at]);
        let queries = random(8, 10, 6);
        let ids = scattered_ids(900);
        let truth = exact(&base, Some(&ids), &queries, 5, metric);
        for (place, id_storage) in [(KeptRows::Device, IdStorage::Host), (KeptRows::Host, IdStorage::Device32)] {
            let params = quick(metric).pq_dim(7).keep_rows(place).id_storage(id_storage);
            let index = IvfPqIndex::build(device(), &base, Some(&ids), &params).unwrap();
            assert_eq!(index.search(&queries, 5, &SearchParams::new().refine_ratio(1000.0)).unwrap(), truth);
            let [rough, refined] = [SearchParams::new().refine_ratio(1.0), SearchParams::new()]
                .map(|params| search(&index, &queries, 5, params));
            assert!(recall(&refined, &truth) > recall(&rough, &truth));
        }
    }
}

#[test]
fn it_builds_from_more_rows_than_fit_and_decodes_them_in_pieces() {
    let base = random(12_000, 32, 7);
    let queries = random(5, 32, 8);
    let params = quick(Metric::L2).pq_dim(4).codebook_kind(CodebookKind::PerCluster);
    let small = open(DeviceOptions::new().memory_limit(1_200_000));
    let sample = base.view().slice(0..300).unwrap();
    assert_fails(DeviceMatrix::new(&small, &base), "out of device memory");
    let [whole, streamed] = [device(), &small].map(|device| IvfPqIndex::train(device, sample, &params).unwrap());
    (0..4).for_each(|part| whole.add(base.view().slice(3000 * part..3000 * (part + 1)).unwrap(), None).unwrap());
    streamed.add(&base, None).unwrap();
    assert_eq!(search(&streamed, &queries, 10, SearchParams::new()), search(&whole, &queries, 10, SearchParams::new()));
}

#[test]
fn wrong_calls_name_their_argument() {
    let base = random(50, 4, 9);
    let params = quick(Metric::L2).force_random_rotation(true);
    assert_fails(IvfPqIndex::build(device(), &base, None, &params.clone().pq_dim(5)), "pq_dim: is 5");
    assert_fails(IvfPqIndex::build(device(), &base, None, &params.clone().pq_bits(3)), "pq_bits: is 3");
    let index = IvfPqIndex::build(device(), &base, None, &params).unwrap();
    assert_fails(index.search(&base, 1, &SearchParams::new().refine_ratio(2.0)), "keep_rows");
    assert_fails(index.search(&base, 1, &SearchParams::new().refine_ratio(f64::NAN)), "refine_ratio");
    let spoilt = map(&base, |row, column, value| if (row, column) == (7, 3) { f32::NAN } else { value });
    assert_fails(index.search(&spoilt, 1, &SearchParams::new()), "queries: row 7, column 3");
    assert_fails(index.decode_list(3), "list");
}
