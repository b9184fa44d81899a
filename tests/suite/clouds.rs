//! Farthest-point sampling, the first points in a ball, and calls in another library's memory.

use std::sync::{Arc, Mutex};

use nearwarp::SegmentedMethod::{Direct, Spatial, Tensor};
use nearwarp::{
    Device, DeviceArray, MISSING, Matrix, Metric, SegmentedParams, Segments, segmented_farthest_points,
    segmented_first_within, segmented_knn,
};
use proptest::prelude::*;

use crate::segmented::offsets;
use crate::support::*;

/// Small whole numbers, whose distances are exact in any order of adding, and often tie.
fn grid_points(sizes: &[usize], dim: usize, levels: f32, seed: u64) -> Matrix {
    map(&random(sizes.iter().sum(), dim, seed), |_, _, value| (value * levels).round())
}

fn squared_distance(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| (a - b).powi(2)).sum()
}

fn plain_farthest(points: &Matrix, sizes: &[usize], counts: &[usize], draws: Option<&[u64]>) -> Vec<u64> {
    let values = points.to_f32_vec();
    let rows = Vec::from_iter(values.chunks(points.dim()));
    let mut samples = Vec::new();
    for ((first, size), count) in offsets(sizes).into_iter().map(|first| first as usize).zip(sizes).zip(counts) {
        if *size == 0 {
            samples.extend(vec![MISSING; *count]);
            continue;
        }
        let mut gaps = vec![f32::INFINITY; *size];
        let mut sample = draws.map_or(0, |draws| draws[first] as usize % size);
        for _ in 0..*count {
            samples.push((first + sample) as u64);
            for (gap, row) in gaps.iter_mut().zip(&rows[first..]) {
                *gap = gap.min(squared_distance(row, rows[first + sample]));
            }
            sample = (0..*size).reduce(|best, at| if gaps[at] > gaps[best] { at } else { best }).unwrap();
        }
    }
    samples
}

#[track_caller]
fn check_farthest(points: &Matrix, sizes: &[usize], counts: &[usize], draws: Option<&[u64]>) {
    let wanted = plain_farthest(points, sizes, counts, draws);
    let starts = offsets(sizes);
    let sample_starts = Vec::from_iter(offsets(counts).into_iter().map(i64::cast_unsigned));
    let samples = ((&sample_starts).into(), wanted.len());
    let doubles = Vec::from_iter(points.to_f32_vec().into_iter().map(f64::from));
    let wide = Segments::from_f64(&doubles, points.dim(), &starts).unwrap();
    for method in [Direct, Spatial].into_iter().filter(|method| *method == Direct || points.dim() <= 4) {
        let params = SegmentedParams::new(Metric::L2).method(method);
        let draws = draws.map(Into::into);
        let found = segmented_farthest_points(device(), &Segments::new(points, &starts), samples, draws, &params);
        assert_eq!(found.unwrap().to_host().unwrap(), wanted, "{method}");
        let found = segmented_farthest_points(device(), &wide, samples, draws, &params);
        assert_eq!(found.unwrap().to_host().unwrap(), wanted, "{method} in f64");
    }
}

#[test]
fn samples_are_those_of_the_plain_method() {
    let sizes = [0, 1, 31, 33, 0, 700];
    for (dim, levels) in [(3, 500.0), (2, 2.0), (37, 9.0)] {
        check_farthest(&grid_points(&sizes, dim, levels, 1), &sizes, &[2, 3, 31, 0, 0, 40], None);
    }
    // A thread then owns several leaves.
    let sizes = [vec![9000], vec![1; 99]].concat();
    check_farthest(&grid_points(&sizes, 3, 500.0, 2), &sizes, &[vec![12], vec![0; 99]].concat(), None);
}

#[test]
fn sampling_refuses_bad_input_and_stays_within_its_count() {
    let points = random(9, 3, 1);
    let params = SegmentedParams::new(Metric::L2);
    let sample = |rows: &Matrix, starts: &[i64], sample_starts: &[u64], params: &SegmentedParams| {
        segmented_farthest_points(device(), &Segments::new(rows, starts), (sample_starts.into(), 3), None, params)
    };
    assert_eq!(sample(&points, &[0, 1, 9], &[0, u64::MAX, 7], &params).unwrap().to_host().unwrap(), [0; 3]);
    assert_fails(sample(&points, &[0, 99, 9], &[0, 1, 3], &params), "must not decrease");
    assert_fails(sample(&points, &[0, 9], &[0, 1, 3], &params), "sample offsets");
    assert_fails(sample(&points, &[0, 9], &[0, 3], &SegmentedParams::new(Metric::Cosine)), "must be `l2`");
    let bad = map(&points, |row, _, value| if row == 4 { f32::NAN } else { value });
    assert_fails(sample(&bad, &[0, 9], &[0, 3], &params), "points: row 4");
}

/// The same device, whose memory comes from `owner` and is kept in `loans`.
fn lent(owner: &Device, loans: &Arc<Mutex<Vec<DeviceArray<f32>>>>) -> Device {
    let (lender, loans) = (owner.clone(), loans.clone());
    let allocate = move |bytes: usize| {
        let memory = DeviceArray::new(&lender, &vec![f32::NAN; bytes.div_ceil(4)]).ok()?;
        let address = memory.as_ptr() as u64;
        loans.lock().unwrap().push(memory);
        Some(address)
    };
    // SAFETY: the stream is the default one, and the test keeps the loans until it has read its results.
    unsafe { owner.lent(std::ptr::null_mut(), allocate) }
}

#[test]
fn a_lent_device_gives_the_same_results_in_the_lender_s_memory() {
    let starts = offsets(&[300, 0, 90]);
    for (dim, method, metric) in [(3, Spatial, Metric::L2), (3, Direct, Metric::L2), (20, Tensor, Metric::Cosine)] {
        let points = random(390, dim, 1);
        let clouds = Segments::new(&points, &starts);
        let params = SegmentedParams::new(metric).method(method);
        let wanted = segmented_knn(device(), &clouds, &clouds, 9, &params).unwrap().to_host().unwrap();
        let loans = Arc::default();
        let found = segmented_knn(&lent(device(), &loans), &clouds, &clouds, 9, &params.assumed_pairs(1)).unwrap();
        assert!(found.to_host().unwrap() == wanted, "{method}");
        assert!(loans.lock().unwrap().iter().any(|loan| loan.as_ptr().addr() == found.ids().as_ptr().addr()));
    }
    let points = random(390, 3, 1);
    let clouds = Segments::new(&points, &starts);
    // SAFETY: it gets no memory.
    let starved = unsafe { device().lent(std::ptr::null_mut(), |_| None) };
    let outcome = segmented_knn(&starved, &clouds, &clouds, 1, &SegmentedParams::default());
    assert!(matches!(outcome, Err(nearwarp::Error::OutOfMemory { .. })));
}

#[test]
fn a_gpu_that_checks_nothing_gives_only_its_own_points_or_padding() {
    if is_on_cpu() {
        return;
    }
    let points = map(&random(200, 3, 1), |row, _, value| [value, f32::NAN, f32::INFINITY][row % 7 % 3]);
    for (starts, is_padding) in [([0i64, 50, 200], false), ([0, 999, 200], true)] {
        let clouds = Segments::new(&points, &starts);
        for method in [Direct, Tensor, Spatial] {
            let params = SegmentedParams::new(Metric::L2).method(method).assumed_pairs(40_000);
            let found = segmented_knn(device(), &clouds, &clouds, 4, &params).unwrap();
            let samples = segmented_farthest_points(device(), &clouds, ((&[0, 3, 9]).into(), 9), None, &params);
            let ids = [found.ids().to_host().unwrap(), samples.unwrap().to_host().unwrap()].concat();
            assert!(ids.iter().all(|id| *id == MISSING || *id < 200 && !is_padding), "{method}");
        }
    }
}

proptest! {
    #![proptest_config(cases(12))]

    #[test]
    fn ragged_clouds_agree_with_the_plain_methods(
        sizes in prop::collection::vec((0..150usize, 0..12usize), 1..5),
        dim in prop_oneof![1..5usize, 5..40usize],
        (k, levels) in (0..50usize, prop_oneof![Just(2.0f32), Just(99.0)]),
        seed: u64,
    ) {
        let (sizes, counts): (Vec<_>, Vec<_>) = sizes.into_iter().unzip();
        let points = grid_points(&sizes, dim, levels, seed);
        let draws = Vec::from_iter((0..points.rows() as u64).map(|row| seed ^ row));
        check_farthest(&points, &sizes, &counts, Some(&draws));

        let queries = grid_points(&counts, dim, levels, !seed);
        let radius = (levels * levels * dim as f32 / 2.0).round();
        let [starts, query_starts] = [offsets(&sizes), offsets(&counts)];
        let sides = [Segments::new(&points, &starts), Segments::new(&queries, &query_starts)];
        let found = segmented_first_within(device(), &sides[0], &sides[1], radius, k, &SegmentedParams::default());
        let found = found.unwrap().to_host().unwrap();
        for query in 0..queries.rows() {
            let segment = query_starts.partition_point(|start| *start <= query as i64) - 1;
            let cost = |point| squared_distance(&points.row_f32(point).unwrap(), &queries.row_f32(query).unwrap());
            let all = (starts[segment]..starts[segment + 1]).map(|point| (point as u64, cost(point as usize)));
            let wanted = all.filter(|(_, cost)| *cost <= radius).take(k);
            prop_assert!(found.row(query).filter(|(id, _)| *id != MISSING).eq(wanted), "query {query}");
        }
    }
}

#[test]
fn wrong_batch_vectors_are_refused() {
    let points = random(5, 3, 1);
    let good = Segments::new(&points, &[0i64, 0, 1, 1, 2]);
    for (bad, words) in [
        (&[0i64, 1, 0, 1, 2][..], "must be sorted"),
        (&[-1, 0, 0, 1, 2], "must be sorted"),
        (&[0, 0, 1, 1, 3], "must be sorted"),
        (&[0, 0, 1, 1], "an i64 for each"),
    ] {
        let bad = Segments::new(&points, bad);
        for method in [Direct, Spatial, Tensor] {
            let params = SegmentedParams::new(Metric::L2).by_example(3).method(method);
            for [points, queries] in [[&bad, &good], [&good, &bad], [&bad, &bad]] {
                assert_fails(segmented_knn(device(), points, queries, 2, &params), words);
            }
        }
    }
}

proptest! {
    #![proptest_config(cases(12))]

    #[test]
    fn batch_vectors_divide_as_offsets_do(
        sizes in prop::collection::vec(prop_oneof![(0..3usize, 0..3usize), (0..150usize, 0..9usize)], 1..7),
        (k, gap, method) in (1..9usize, prop_oneof![Just(1), Just(1 << 40)], prop::sample::select(&[Direct, Spatial, Tensor])),
        seed: u64,
    ) {
        let sizes: [Vec<usize>; 2] = sizes.into_iter().unzip().into();
        let rows = [0, 1].map(|side| grid_points(&sizes[side], 3, 9.0, seed ^ side as u64));
        let batch_of = |sizes: &[usize]| Vec::from_iter((0..).zip(sizes).flat_map(|(example, size)| vec![example * gap; *size]));
        let edges = |divisions: [Vec<i64>; 2], params: SegmentedParams| {
            let sides = [0, 1].map(|side| Segments::new(&rows[side], &divisions[side]));
            sides.each_ref().map(|queries| {
                let found = segmented_knn(device(), &sides[0], queries, k, &params).unwrap();
                (found.to_host().unwrap(), found.edge_index(true).unwrap().to_host().unwrap())
            })
        };
        let params = SegmentedParams::new(Metric::L2);
        let found = edges(sizes.each_ref().map(|sizes| batch_of(sizes)), params.clone().method(method).by_example(u64::MAX));
        prop_assert!(found == edges(sizes.each_ref().map(|sizes| offsets(sizes)), params));
        let (neighbors, index) = &found[1];
        let pairs = (0..neighbors.rows()).flat_map(|query| neighbors.row(query).map(move |(id, _)| (id as i64, query as i64)));
        let (points, queries): (Vec<_>, Vec<_>) = pairs.filter(|(id, _)| *id >= 0).unzip();
        prop_assert_eq!(index, &[points, queries].concat());
    }
}
