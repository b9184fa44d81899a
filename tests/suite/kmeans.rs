//! k-means, against f64.

use std::ops::ControlFlow;
use std::sync::{Arc, Mutex};

use nearwarp::{Clustering, Device, DeviceMatrix, DeviceOptions, Error, KMeans, KMeansInit, KMeansParams, KnnParams};
use nearwarp::{Matrix, Metric, knn};
use proptest::prelude::*;

use crate::oracle::cost;
use crate::support::*;

fn lloyd(clusters: usize) -> KMeansParams {
    KMeansParams::new(Metric::L2, clusters)
}

fn from_first_rows(rows: &Matrix, metric: Metric, clusters: usize) -> KMeansParams {
    let first = rows.select_rows(&Vec::from_iter(0..clusters as u32)).unwrap();
    KMeansParams::new(metric, clusters).init(KMeansInit::Centroids(first))
}

fn centroids(fit: &Clustering) -> Matrix {
    fit.model.centroids().to_host().unwrap()
}

/// Everything that a fit returns.
pub fn bits(fit: &Clustering) -> (Vec<f32>, Vec<u32>, f64, usize) {
    (centroids(fit).to_f32_vec(), fit.labels().unwrap(), fit.inertia, fit.n_iter)
}

/// The labels must be what exact search gives, and the inertia what f64 gives.
#[track_caller]
pub fn check(device: &Device, rows: &Matrix, weights: Option<&[f32]>, params: &KMeansParams) -> Clustering {
    let fit = KMeans::fit(device, rows, weights, params).unwrap();
    let centroids = centroids(&fit);
    let labels = fit.labels().unwrap();
    let metric = fit.model.metric();
    let nearest = knn(device, &centroids, rows, 1, &KnnParams::new(metric)).unwrap();
    assert!(labels.iter().map(|label| u64::from(*label)).eq(nearest.ids().iter().copied()), "labels under {metric}");
    let mut inertia = 0.0;
    let mut slack = 0.0;
    for (row, label) in labels.iter().enumerate() {
        let (cost, doubt) = cost(metric, &rows.row_f32(row).unwrap(), &centroids.row_f32(*label as usize).unwrap());
        let weight = weights.map_or(1.0, |weights| f64::from(weights[row]));
        (inertia, slack) = (inertia + weight * cost, slack + weight * doubt);
    }
    assert!((fit.inertia - inertia).abs() <= slack, "inertia {} for {inertia}", fit.inertia);
    fit
}

/// Each cluster's weighted sum, and its weight.
fn sums_f64(rows: &Matrix, weights: &[f32], labels: &[u32], clusters: usize, metric: Metric) -> Vec<(Vec<f64>, f64)> {
    let mut sums = vec![(vec![0.0; rows.dim()], 0.0); clusters];
    for ((row, weight), label) in rows.to_f32_vec().chunks(rows.dim()).zip(weights).zip(labels) {
        let length = row.iter().map(|x| f64::from(*x).powi(2)).sum::<f64>().sqrt();
        let factor = f64::from(*weight) / if metric == Metric::Cosine { length } else { 1.0 };
        let (sum, total) = &mut sums[*label as usize];
        sum.iter_mut().zip(row).for_each(|(sum, x)| *sum += factor * f64::from(*x));
        *total += f64::from(*weight);
    }
    sums
}

#[test]
fn each_round_equals_an_f64_step() {
    let rows = random(300, 7, 1);
    let weights = Vec::from_iter(noise(300, 2).iter().map(|x| 1000.0 * x.abs()));
    for metric in METRICS {
        let params = from_first_rows(&rows, metric, 5).tol(0.0);
        let fits = [0, 1, 2].map(|rounds| check(device(), &rows, Some(&weights), &params.clone().max_iter(rounds)));
        for (rounds, pair) in fits.windows(2).enumerate() {
            assert_eq!(pair[1].n_iter, rounds + 1);
            let sums = sums_f64(&rows, &weights, &pair[0].labels().unwrap(), 5, metric);
            for ((sum, weight), centroid) in sums.iter().zip(centroids(&pair[1]).to_f32_vec().chunks(7)) {
                let divisor =
                    if metric == Metric::L2 { *weight } else { sum.iter().map(|x| x * x).sum::<f64>().sqrt() };
                assert!(
                    sum.iter().zip(centroid).all(|(sum, x)| (sum / divisor - f64::from(*x)).abs() < 2e-7),
                    "{metric}"
                );
            }
        }
    }
}

#[test]
fn a_model_predicts_transforms_and_sums() {
    let given = random(9, 21, 3);
    let rows = random(150, 21, 4);
    let weights = Vec::from_iter((0..150).map(|at| (at % 4) as f32));
    for metric in METRICS {
        let model = KMeans::from_centroids(device(), &given, metric).unwrap();
        assert_eq!(model.centroids().to_host().unwrap().to_f32_vec(), given.to_f32_vec());
        let labels = model.predict(&rows).unwrap();
        let distances = model.transform(&rows).unwrap().to_f32_vec();
        let found = knn(device(), &given, &rows, 9, &KnnParams::new(metric)).unwrap();
        for (row, label) in labels.iter().enumerate() {
            assert_eq!(found.ids()[9 * row], u64::from(*label));
            assert!(found.row(row).all(|(id, distance)| distances[9 * row + id as usize] == distance));
        }
        let total: f64 = (0..150).map(|row| f64::from(found.distances()[9 * row]) * f64::from(weights[row])).sum();
        let sign = if metric == Metric::InnerProduct { -1.0 } else { 1.0 };
        assert!((model.cost(&rows, Some(&weights)).unwrap() / (sign * total) - 1.0).abs() < 1e-12);

        let ours = model.cluster_sums(&rows, Some(&weights)).unwrap();
        let theirs = sums_f64(&rows, &weights, &labels, 9, metric);
        assert!(ours.counts.iter().eq(theirs.iter().map(|(_, weight)| weight)));
        assert!(ours.sums.iter().zip(theirs.iter().flat_map(|(sum, _)| sum)).all(|(a, b)| (a - b).abs() < 1e-5));

        let none = rows.view().slice(0..0).unwrap();
        assert_eq!((model.predict(none).unwrap().len(), model.cost(none, None).unwrap()), (0, 0.0));
        assert_eq!(
            (model.transform(none).unwrap().rows(), model.cluster_sums(none, None).unwrap().counts),
            (0, vec![0.0; 9])
        );
    }
}

#[test]
fn several_tiles_of_centroids_with_ties() {
    // The wider rows do not stay in shared memory.
    for (device, (dim, metric)) in both_targets().into_iter().zip([(3, Metric::L2), (200, Metric::Cosine)]) {
        let rows = map(&random(700, dim, 5), |_, _, value| (2.0 * value).round());
        check(device, &rows, None, &from_first_rows(&rows, metric, 600).max_iter(1));
    }
}

#[test]
fn the_default_start_finds_separate_clusters() {
    let rows = blobs(900, 6, 30, 6);
    for metric in METRICS {
        let fit = check(device(), &rows, None, &KMeansParams::new(metric, 30));
        assert!(fit.sizes().unwrap() == [30; 30] && fit.n_iter <= 3, "{metric}: {:?}", fit.sizes());
    }
}

#[test]
fn a_seed_fixes_every_bit() {
    let rows = random(400, 5, 7);
    let params = lloyd(6).max_iter(4);
    let fit = |device: &Device, seed| bits(&KMeans::fit(device, &rows, None, &params.clone().seed(seed)).unwrap());
    let [own, portable] = both_targets();
    assert_eq!(fit(own, 1), fit(portable, 1));
    assert_eq!(fit(own, 1), fit(&Device::open("emulator", &DeviceOptions::new().schedule_seed(9)).unwrap(), 1));
    assert_ne!(fit(own, 1), fit(own, 2));
}

#[test]
fn more_fits_and_a_tighter_tolerance_do_better() {
    let rows = random(200, 2, 8);
    let params = lloyd(8).init(KMeansInit::Random);
    let fit = |params: KMeansParams| KMeans::fit(device(), &rows, None, &params).unwrap();
    let [loose, tight] = [0.5, 0.0].map(|tol| fit(params.clone().tol(tol)));
    assert!(loose.n_iter < tight.n_iter && tight.n_iter < 300 && tight.inertia < loose.inertia);
    let inertias = [1, 3, 6].map(|fits| fit(params.clone().max_iter(1).n_init(fits)).inertia);
    assert!(inertias.is_sorted_by(|a, b| a >= b) && inertias[2] < inertias[0], "{inertias:?}");
}

#[test]
fn few_distinct_rows() {
    let rows = matrix((0..249).flat_map(|row| if row == 100 { [1.0, 2.0] } else { [5.0, 0.3] }).collect(), 2);
    for params in [
        lloyd(2),
        from_first_rows(&rows, Metric::L2, 2),
        lloyd(2).balanced(true),
        lloyd(7),
        lloyd(7).hierarchical(true),
    ] {
        let fit = check(device(), &rows, None, &params);
        let used = fit.sizes().unwrap().into_iter().filter(|size| *size > 0).count();
        assert!(fit.inertia == 0.0 && used == 2 && fit.n_iter < 10, "{params:?}");
    }
    assert!(check(device(), &rows, None, &KMeansParams::new(Metric::Cosine, 7)).n_iter < 10);
    assert_eq!(check(device(), &matrix(vec![0.0; 20], 4), None, &KMeansParams::new(Metric::Cosine, 2)).inertia, 5.0);
    assert_eq!(check(device(), &random(5, 3, 9), None, &lloyd(5)).sizes().unwrap(), [1; 5]);
}

#[test]
fn rows_without_weight_are_labelled_and_move_nothing() {
    let rows = map(&blobs(400, 3, 4, 10), |row, _, value| if row >= 200 { value + 1e4 } else { value });
    let weights = Vec::from_iter((0..400).map(|row| f32::from(row < 200)));
    for params in [lloyd(4), lloyd(4).init(KMeansInit::Random), lloyd(4).balanced(true).hierarchical(true)] {
        assert!(
            centroids(&check(device(), &rows, Some(&weights), &params)).to_f32_vec().iter().all(|x| x.abs() < 100.0)
        );
    }
    let params = from_first_rows(&rows, Metric::L2, 4);
    let alone = KMeans::fit(device(), rows.view().slice(0..200).unwrap(), None, &params).unwrap();
    assert_eq!(bits(&check(device(), &rows, Some(&weights), &params)).0, bits(&alone).0);
}

#[test]
fn any_offset_or_scale_and_a_few_huge_rows() {
    let rows = blobs(200, 3, 5, 11);
    for (scale, offset) in [(1.0, 3e6), (1e-15, 0.0), (1e15, 0.0)] {
        let fit = check(device(), &map(&rows, |_, _, value| value * scale + offset), None, &lloyd(5));
        assert_eq!(fit.sizes().unwrap(), [40; 5], "{scale} {offset}");
    }
    let plain = check(device(), &rows, None, &lloyd(5)).inertia;
    let fit =
        check(device(), &map(&rows, |row, _, value| if row == 7 { value * 1e16 } else { value }), None, &lloyd(6));
    assert!(fit.inertia < plain && fit.inertia > 0.9 * plain, "{} against {plain}", fit.inertia);
}

#[test]
fn a_balanced_fit_evens_out_the_sizes() {
    // Every starting centroid but one is among the few scattered rows.
    let rows = map(&random(640, 4, 12), |row, _, value| if row < 15 { 4.0 * value } else { value + 9.0 });
    for metric in [Metric::L2, Metric::Cosine] {
        let params = from_first_rows(&rows, metric, 16).max_iter(12);
        let largest = |params| check(device(), &rows, None, &params).sizes().unwrap().into_iter().max().unwrap();
        assert!(largest(params.clone()) > 160 && largest(params.balanced(true)) <= 120, "{metric}");
    }
}

#[test]
fn two_levels_come_close_to_one() {
    let rows = random(1400, 2, 13);
    let [flat, two] = [false, true].map(|hierarchical| {
        check(device(), &rows, None, &lloyd(170).balanced(true).max_iter(6).hierarchical(hierarchical))
    });
    assert!(two.n_iter == 2 && two.inertia < 1.15 * flat.inertia, "{} against {}", two.inertia, flat.inertia);
}

#[test]
fn streamed_rows_give_the_same_bits() {
    let rows = random(2000, 60, 14);
    let small = open(DeviceOptions::new().memory_limit(470_000));
    assert_fails(DeviceMatrix::new(&small, &rows), "out of device memory");
    let params = lloyd(3).max_iter(2);
    assert_eq!(bits(&KMeans::fit(&small, &rows, None, &params).unwrap()), bits(&check(device(), &rows, None, &params)));
    let spoilt = map(&rows, |row, column, value| if (row, column) == (1765, 4) { f32::NAN } else { value });
    assert_fails(KMeans::fit(&small, &spoilt, None, &params), "rows: row 1765, column 4");
}

#[test]
fn progress_is_reported_and_can_cancel() {
    let rows = random(100, 2, 15);
    let seen = Arc::new(Mutex::new(Vec::new()));
    let log = seen.clone();
    let params = lloyd(3).max_iter(5).n_init(2).progress(move |progress| {
        log.lock().unwrap().push((progress.done, progress.total));
        ControlFlow::Continue(())
    });
    KMeans::fit(device(), &rows, None, &params).unwrap();
    let seen = seen.lock().unwrap();
    assert!(seen.is_sorted() && seen[0] == (0, 10) && seen.last() == Some(&(10, 10)));
    let stopped = KMeans::fit(device(), &rows, None, &params.progress(|_| ControlFlow::Break(())));
    assert!(matches!(stopped, Err(Error::Cancelled)));
}

#[test]
fn a_fit_goes_on_from_a_model_on_the_device() {
    let rows = random(300, 9, 17);
    let fit =
        |params: KMeansParams, rounds| KMeans::fit(device(), &rows, None, &params.max_iter(rounds).tol(0.0)).unwrap();
    let begun = fit(from_first_rows(&rows, Metric::L2, 7), 2);
    let resumed = fit(lloyd(7).init(KMeansInit::DeviceCentroids(begun.model.centroids().clone())), 2);
    let whole = fit(from_first_rows(&rows, Metric::L2, 7), 4);
    assert_eq!(centroids(&resumed).to_f32_vec(), centroids(&whole).to_f32_vec());
    assert!(resumed.inertia < begun.inertia);
}

#[test]
fn wrong_calls_name_the_argument() {
    let rows = random(4, 2, 16);
    let start = |values| KMeansParams::new(Metric::Cosine, 1).init(KMeansInit::Centroids(matrix(values, 2)));
    for (params, words) in [
        (lloyd(5), "n_clusters: is 5, and there are only 4 rows"),
        (lloyd(0), "n_clusters"),
        (lloyd(usize::MAX), "the limit is 8388608"),
        (lloyd(2).n_init(0), "n_init"),
        (lloyd(2).tol(f64::NAN), "tol"),
        (lloyd(2).oversampling_factor(0.0), "oversampling_factor"),
        (lloyd(2).size_bounds(2.0, 3.0), "size_bounds"),
        (lloyd(2).hierarchical(true).init(KMeansInit::Random), "init"),
        (start(vec![0.0; 4]), "centroids: are 2 x 2, and 1 x 2"),
        (start(vec![1.0, f32::NAN]), "centroids: row 0, column 1"),
    ] {
        assert_fails(KMeans::fit(device(), &rows, None, &params), words);
    }
    for (weights, words) in [(&[1.0; 3][..], "3 for 4 rows"), (&[1.0, -1.0, 1.0, 1.0], "row 1"), (&[0.0; 4], "all 0")] {
        assert_fails(KMeans::fit(device(), &rows, Some(weights), &lloyd(2)), words);
    }
    let model = KMeans::from_centroids(device(), &rows, Metric::L2).unwrap();
    assert_fails(model.predict(&random(1, 3, 17)), "rows: have dimension 3");
    assert_fails(KMeans::from_centroids(device(), rows.view().slice(0..0).unwrap(), Metric::L2), "centroids");
}

proptest! {
    #![proptest_config(cases(15))]

    #[test]
    fn labels_are_exact_for_any_shape(
        (rows, clusters) in (1..260usize).prop_flat_map(|rows| (Just(rows), 1..=rows.min(40))),
        dim in 1..40usize,
        metric in prop::sample::select(&METRICS[..]),
        element in prop::sample::select(&ELEMENTS[..]),
        (balanced, portable, seed) in any::<(bool, bool, u64)>(),
    ) {
        let params = KMeansParams::new(metric, clusters).balanced(balanced).seed(seed).max_iter(3);
        check(both_targets()[usize::from(portable)], &typed(&random(rows, dim, seed), element), None, &params);
    }
}
