//! What a search returns: metrics, order, padding, shapes, ids and repeatability.

use nearwarp::{DeviceOptions, ElementType, FlatIndex, FlatParams, KnnParams, MAX_DIM, MISSING, Matrix, MatrixView};
use nearwarp::{Metric, SearchParams, knn, knn_graph};

use crate::oracle::{check, verify};
use crate::support::{ELEMENTS, METRICS, device, map, matrix, open, random, typed};

fn first_row(base: &[f32], query: &[f32], k: usize, metric: Metric) -> Vec<(u64, f32)> {
    check(device(), &matrix(base.to_vec(), query.len()), &matrix(query.to_vec(), query.len()), k, metric)
        .found
        .row(0)
        .collect()
}

#[test]
fn the_metrics_and_their_padding() {
    let base = [3.0, 4.0, -2.0, 0.0, 0.0, 0.0];
    let query = [2.0, 0.0];
    assert_eq!(first_row(&base, &query, 4, Metric::L2), [(2, 4.0), (1, 16.0), (0, 17.0), (MISSING, f32::INFINITY)]);
    let products = [(0, 6.0), (2, 0.0), (1, -4.0), (MISSING, f32::NEG_INFINITY)];
    assert_eq!(first_row(&base, &query, 4, Metric::InnerProduct), products);
    assert_eq!(first_row(&base, &query, 3, Metric::Cosine), [(0, 1.0 - 0.6), (2, 1.0), (1, 2.0)]);
}

#[test]
fn zero_vectors_under_cosine() {
    let zeroed = |rows: Matrix| map(&rows, |row, _, value| if row == 1 { 0.0 } else { value.abs() });
    let base = zeroed(random(3000, 6, 1));
    let queries = zeroed(random(6, 6, 2));
    let found = check(device(), &base, &queries, 3, Metric::Cosine).found;
    assert_eq!(found.row(1).collect::<Vec<_>>(), [(0, 1.0), (1, 1.0), (2, 1.0)]);
}

#[test]
fn cosine_stays_within_its_range() {
    let base = random(60, 33, 3);
    for (sign, bound) in [(7.0, 0.0), (-7.0, 2.0)] {
        let found = check(device(), &base, &map(&base, |_, _, value| sign * value), 60, Metric::Cosine).found;
        assert!(found.distances().iter().all(|distance| (0.0..=2.0).contains(distance)));
        assert!(found.distances().iter().any(|distance| (distance - bound).abs() < 1e-12));
    }
}

#[test]
fn dense_points_find_themselves_at_distance_zero() {
    let points = map(&random(700, 2, 4), |_, _, value| 100.0 + 0.05 * value);
    let found = check(device(), &points, &points, 2, Metric::L2).found;
    assert!((0..700).all(|point| found.row(point).next() == Some((point as u64, 0.0))));
}

#[test]
fn every_element_type_with_queries_of_another() {
    for (at, element) in ELEMENTS.into_iter().enumerate() {
        for dim in [7, 20] {
            let base = typed(&random(2100, dim, 5), element);
            let queries = typed(&random(8, dim, 6), ELEMENTS[(at + 1) % 5]);
            check(device(), &base, &queries, 5, METRICS[(at + dim) % 3]);
        }
    }
}

#[test]
fn storage_rounds_the_rows() {
    let base = map(&random(300, 10, 7), |_, _, value| 30.0 * value.abs());
    let queries = random(3, 10, 8);
    for element in ELEMENTS {
        let params = FlatParams::new(Metric::L2).storage(element);
        let index = FlatIndex::build(device(), &base, None, &params).unwrap();
        assert_eq!(index.params(), params);
        let stored = match element {
            ElementType::I8 | ElementType::U8 => map(&base, |_, _, value| value.round_ties_even()),
            _ => typed(&base, element),
        };
        let found = index.search(&queries, 4, &SearchParams::new()).unwrap();
        verify(&found, &stored, &queries, Metric::L2, |_, row| Some(row as u64));
    }
}

#[test]
fn nothing_to_find() {
    let some = random(3, 4, 9);
    let none = random(0, 4, 9);
    for metric in METRICS {
        assert_eq!(check(device(), &none, &some, 2, metric).found.ids(), [MISSING; 6]);
        assert_eq!(check(device(), &some, &none, 2, metric).found.rows(), 0);
        assert_eq!(knn(device(), &some, &some, 0, &KnnParams::new(metric)).unwrap().ids().len(), 0);
        assert_eq!(knn(device(), &none, &some, 1, &KnnParams::new(metric)).unwrap().ids(), [MISSING; 3]);
    }
}

#[test]
fn extreme_shapes() {
    check(device(), &random(1, 1, 10), &random(2, 1, 11), 1, Metric::L2);
    check(device(), &random(20_000, 1, 10), &random(2, 1, 11), 7, Metric::L2);
    check(device(), &random(9, MAX_DIM, 10), &random(2, MAX_DIM, 11), 3, Metric::Cosine);
    check(device(), &random(5000, 4, 10), &random(2, 4, 11), 4096, Metric::InnerProduct);
    check(device(), &random(30, 4, 10), &random(2, 4, 11), 100_000, Metric::L2);
}

#[test]
fn ties_go_by_the_users_ids() {
    for rows in [100, 4000, 12_000] {
        let base = map(&random(rows, 4, 12), |row, _, _| (row % 10 == 0) as u8 as f32);
        let ids: Vec<u64> = (0..rows as u64).map(|row| row.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 1).collect();
        let index = FlatIndex::build(device(), &base, Some(&ids), &FlatParams::new(Metric::L2)).unwrap();
        let found = index.search(&matrix(vec![0.0; 20], 4), 7, &SearchParams::new()).unwrap();
        let mut tied: Vec<u64> = (0..rows).filter(|row| row % 10 != 0).map(|row| ids[row]).collect();
        tied.sort();
        assert_eq!(found.ids()[28..], tied[..7]);
    }
}

#[test]
fn a_graph_leaves_out_each_row_itself() {
    let base = random(800, 5, 13);
    let graph = knn_graph(device(), &base, 4, &KnnParams::new(Metric::InnerProduct)).unwrap();
    verify(&graph, &base, &base, Metric::InnerProduct, |query, row| (query != row).then_some(row as u64));
    let with_self = knn_graph(device(), &base, 1, &KnnParams::new(Metric::L2).exclude_self(false)).unwrap();
    assert!(with_self.ids().iter().copied().eq(0..800));
    assert_eq!(knn_graph(device(), &random(1, 5, 13), 1, &KnnParams::new(Metric::L2)).unwrap().ids(), [MISSING]);
}

#[test]
fn identical_points_without_self_loops() {
    let points = if device().info().ordinal.is_some() { 2048 } else { 520 };
    let graph = knn_graph(device(), &matrix(vec![1.5; 3 * points], 3), 5, &KnnParams::new(Metric::L2)).unwrap();
    for point in 0..points {
        assert!(graph.row(point).eq((0..).filter(|id| *id != point as u64).take(5).map(|id| (id, 0.0))));
    }
}

#[test]
fn the_same_bits_for_any_batch_target_or_schedule() {
    let base = random(3000, 40, 14);
    let queries = random(70, 40, 15);
    let params = KnnParams::new(Metric::Cosine);
    let whole = knn(device(), &base, &queries, 6, &params).unwrap();
    for options in [DeviceOptions::new().portable(true), DeviceOptions::new().schedule_seed(99)] {
        assert_eq!(knn(&open(options), &base, &queries, 6, &params).unwrap(), whole);
    }
    assert_eq!(knn(&nearwarp::Device::emulator().unwrap(), &base, &queries, 6, &params).unwrap(), whole);
    let alone = knn(device(), &base, queries.view().slice(33..34).unwrap(), 6, &params).unwrap();
    assert!(alone.row(0).eq(whole.row(33)));
}

#[test]
fn eight_threads_get_what_one_does() {
    let index = FlatIndex::build(device(), &random(2500, 12, 16), None, &FlatParams::new(Metric::L2)).unwrap();
    let search = |seed| index.search(&random(8, 12, seed), 5, &SearchParams::new()).unwrap();
    let serial: Vec<_> = (0..8).map(search).collect();
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..8).map(|seed| scope.spawn(move || search(seed))).collect();
        assert_eq!(threads.into_iter().map(|thread| thread.join().unwrap()).collect::<Vec<_>>(), serial);
    });
}

#[test]
fn slices_arrays_and_f64_are_inputs() {
    let array = ndarray::array![[0.0f32, 1.0], [5.0, 5.0]];
    let queries = Matrix::from_f64(&[5.0, 4.0 + 1e-12], 2).unwrap();
    for base in [MatrixView::try_from(array.view()).unwrap(), MatrixView::new(&[0u8, 1, 5, 5], 2).unwrap()] {
        let found = knn(device(), base, &queries, 1, &KnnParams::new(Metric::L2)).unwrap();
        assert_eq!(found.into_parts(), (vec![1], vec![1.0]));
    }
    assert!(MatrixView::try_from(array.t()).is_err());
}
