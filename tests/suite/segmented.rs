//! Segmented search, against the f64 oracle and from one method to the next.

use nearwarp::SegmentedMethod::{Direct, Spatial, Tensor, Tiled};
use nearwarp::{
    DeviceArray, DeviceMatrix, MISSING, Matrix, Metric, Neighbors, SegmentedMethod, SegmentedParams, Segments,
    segmented_knn, segmented_range_search,
};
use proptest::prelude::*;

use crate::oracle::verify;
use crate::support::*;

pub fn offsets(sizes: &[usize]) -> Vec<i64> {
    (0..=sizes.len()).map(|count| sizes[..count].iter().sum::<usize>() as i64).collect()
}

fn segment_of(offsets: &[i64], row: usize) -> usize {
    offsets.partition_point(|start| *start <= row as i64)
}

/// Those that can serve, besides `Direct`.
fn methods(dim: usize, k: usize, metric: Metric) -> Vec<SegmentedMethod> {
    [Some(Tiled), (k < 192).then_some(Tensor), (dim <= 4 && metric == Metric::L2).then_some(Spatial)]
        .into_iter()
        .flatten()
        .collect()
}

/// Holds the direct method to the oracle, and the others to it. With no queries, the points are searched for
/// themselves, each without itself.
#[track_caller]
fn check(points: (&Matrix, &[usize]), queries: Option<(&Matrix, &[usize])>, k: usize, metric: Metric) -> Neighbors {
    let asked = queries.unwrap_or(points);
    let is_self = queries.is_none();
    let of_points = offsets(points.1);
    let of_queries = offsets(asked.1);
    let sides = [Segments::new(points.0, &of_points), Segments::new(asked.0, &of_queries)];
    let params = SegmentedParams::new(metric).exclude_self(is_self);
    let search = |device, params: SegmentedParams| {
        segmented_knn(device, &sides[0], &sides[usize::from(!is_self)], k, &params).unwrap().to_host().unwrap()
    };
    let found = search(device(), params.clone().method(Direct));
    verify(&found, points.0, asked.0, metric, |query, row| {
        (segment_of(&of_points, row) == segment_of(&of_queries, query) && !(is_self && row == query))
            .then_some(row as u64)
    });
    for method in methods(points.0.dim(), k, metric) {
        for device in &both_targets()[..if method == Tensor { 2 } else { 1 }] {
            assert!(search(device, params.clone().method(method)) == found, "{method} under {metric} on {device:?}");
        }
    }
    assert!(search(device(), params) == found);
    found
}

#[test]
fn sizes_around_every_edge() {
    let sizes = [0, 1, 31, 32, 33, 0, 0, 3, 127, 129, 255, 257, 0];
    let asked = [2, 0, 33, 1, 31, 5, 0, 64, 3, 0, 129, 63, 1];
    for (dim, metric) in [(3, Metric::L2), (20, Metric::L2), (2, Metric::Cosine), (37, Metric::InnerProduct)] {
        let points = random(sizes.iter().sum(), dim, 1);
        let queries = random(asked.iter().sum(), dim, 2);
        let found = check((&points, &sizes), Some((&queries, &asked)), 5, metric);
        assert_eq!(found.ids()[..10], [MISSING; 10]);
    }
    for (dim, k, levels) in [(3, 20, 1e4), (4, 27, 1e4), (2, 6, 3.0), (4, 28, 3.0)] {
        let points = map(&random(1227, dim, 3), |_, _, value| (value * levels).round());
        check((&points, &[513, 63, 64, 587]), None, k, Metric::L2);
    }
}

#[test]
fn a_few_queries_of_long_segments() {
    let sizes = [1023, 1025, 100, 2500];
    for (dim, k, levels) in [(3, 20, 1e4), (4, 96, 1e4), (1, 1, 1e4), (2, 33, 2.0)] {
        let rows = |count, seed| map(&random(count, dim, seed), |_, _, value| (value * levels).round());
        check((&rows(4648, 1), &sizes), Some((&rows(12, 2), &[3; 4])), k, Metric::L2);
    }
    // Each point is nearer than all those before it, so the first ones give a poor bound.
    let approaching = map(&random(3000, 2, 1), |row, _, value| (3000 - row) as f32 + value);
    check((&approaching, &[3000]), Some((&random(3, 2, 2), &[3])), 40, Metric::L2);
}

#[test]
fn one_segment_gives_the_flat_index_s_bits_in_every_type() {
    for (number, (element, dim)) in ELEMENTS.into_iter().zip([70, 3, 33, 9, 130]).enumerate() {
        let points = typed(&random(300, dim, 1), element);
        let queries = random(9, dim, 2);
        let metric = METRICS[number % 3];
        assert_eq!(
            check((&points, &[300]), Some((&queries, &[9])), 7, metric),
            exact(&points, None, &queries, 7, metric)
        );
    }
}

#[test]
fn far_from_the_origin_and_very_uneven() {
    let far = map(&random(600, 3, 1), |row, _, value| 3e6 * (1 + row / 300) as f32 + 4.0 * value);
    check((&far, &[300, 300]), None, 4, Metric::L2);
    let clumped = map(
        &random(900, 2, 1),
        |row, _, value| if row % 50 == 0 { 1e3 * value } else { (row % 3) as f32 + value * 1e-5 },
    );
    check((&clumped, &[900]), None, 6, Metric::L2);
    check((&clumped, &[900]), Some((&map(&random(40, 2, 2), |_, _, value| 1e4 * value), &[40])), 6, Metric::L2);
}

#[test]
fn features_of_any_scale() {
    for (scale, shift, metric) in
        [(1e-12, 0.0, Metric::L2), (1e12, 1e15, Metric::L2), (1e-3, 1.0, Metric::Cosine), (0.0, 1.0, Metric::Cosine)]
    {
        check((&map(&random(400, 24, 1), |_, _, value| shift + scale * value), &[300, 100]), None, 60, metric);
    }
}

#[test]
fn identical_points_find_each_other_and_never_themselves() {
    let rows = if device().info().ordinal.is_some() { 2048 } else { 300 };
    let found = check((&matrix(vec![7.0; 3 * rows], 3), &[rows]), None, 5, Metric::L2);
    assert_eq!((&found.ids()[..5], &found.ids()[5 * rows - 5..]), (&[1, 2, 3, 4, 5][..], &[0, 1, 2, 3, 4][..]));
}

#[test]
fn any_k_and_any_dimension() {
    let points = random(700, 3, 1);
    let queries = random(5, 3, 2);
    for k in [0, 47, 64, 101, 191, 4096] {
        check((&points, &[650, 50]), Some((&queries, &[3, 2])), k, Metric::L2);
    }
    check((&random(9, 3001, 1), &[9]), None, 2, Metric::L2);
    check((&random(0, 3, 1), &[0]), Some((&queries, &[5])), 2, Metric::L2);
    check((&points, &[700]), Some((&random(0, 3, 1), &[0])), 2, Metric::L2);
    check((&random(0, 3, 1), &[]), None, 2, Metric::L2);
}

#[test]
fn a_small_scratch_limit_changes_nothing() {
    let points = random(500, 16, 1);
    let sizes = offsets(&[200, 300]);
    let clouds = Segments::new(&points, &sizes);
    for (method, k) in [(Tensor, 3), (Direct, 150)] {
        let params = SegmentedParams::new(Metric::L2).method(method).exclude_self(true);
        let search = |params| segmented_knn(device(), &clouds, &clouds, k, params).unwrap().to_host().unwrap();
        assert!(search(&params) == search(&params.clone().scratch_limit(100_000)), "{method}");
    }
}

#[test]
fn f64_tells_apart_what_f32_cannot() {
    for (dim, metric) in [(3, Metric::L2), (41, Metric::L2), (5, Metric::InnerProduct), (6, Metric::Cosine)] {
        let shift = if metric == Metric::L2 { 1e9 } else { 0.0 };
        let values = Vec::from_iter(noise(400 * dim, 1).into_iter().map(|value| shift + f64::from(value) / 3.0));
        let resident = DeviceArray::new(device(), &values).unwrap();
        let sizes = [0i32, 3, 3, 400];
        let points = Segments::from_f64(&resident, dim, &sizes).unwrap();
        let queries = Segments::from_f64(&values, dim, &sizes).unwrap();
        let search = |method| {
            segmented_knn(device(), &points, &queries, 4, &SegmentedParams::new(metric).method(method))
                .unwrap()
                .to_host()
                .unwrap()
        };
        let found = search(Direct);
        let sum = |a: usize, b: usize, term: fn(f64, f64) -> f64| {
            (0..dim).map(|at| term(values[a * dim + at], values[b * dim + at])).sum::<f64>()
        };
        let cost = |a, b| match metric {
            Metric::L2 => sum(a, b, |a, b| (a - b).powi(2)),
            Metric::InnerProduct => -sum(a, b, |a, b| a * b),
            _ => 1.0 - sum(a, b, |a, b| a * b) / (sum(a, a, |a, b| a * b) * sum(b, b, |a, b| a * b)).sqrt(),
        };
        for query in 0..400 {
            let mut truth = Vec::from_iter(if query < 3 { 0..3 } else { 3..400 });
            truth.sort_by(|a, b| cost(query, *a).total_cmp(&cost(query, *b)));
            for ((id, distance), point) in found.row(query).zip(truth) {
                assert!(
                    id == point as u64 && (distance.abs() - cost(query, point).abs()).abs() < 1e-13,
                    "query {query} under {metric}"
                );
            }
        }
        assert_eq!(found.ids()[3], MISSING);
        methods(dim, usize::MAX, metric).into_iter().for_each(|method| assert!(search(method) == found, "{method}"));
    }
}

#[test]
fn edges_leave_the_padding_out() {
    let points = DeviceMatrix::new(device(), &matrix(vec![0.0, 1.0, 5.0, 9.0, 2.0, 3.0], 1)).unwrap();
    let params = SegmentedParams::new(Metric::L2).exclude_self(true);
    let narrow = DeviceArray::new(device(), &[0i32, 3, 4, 6]).unwrap();
    let narrow = Segments::new(&points, &narrow);
    let wide = Segments::new(&points, &[0i64, 3, 4, 6]);
    let edges = segmented_knn(device(), &narrow, &narrow, 3, &params).unwrap().edges().unwrap();
    assert_eq!(
        [edges.queries.to_host().unwrap(), edges.points.to_host().unwrap()],
        [[0, 0, 1, 1, 2, 2, 4, 5], [1, 2, 0, 2, 1, 0, 5, 4]]
    );
    let edges = segmented_range_search(device(), &wide, &wide, 16.0, None, &params).unwrap().edges().unwrap();
    assert_eq!(
        [edges.queries.to_host().unwrap(), edges.points.to_host().unwrap()],
        [[0, 1, 1, 2, 4, 5], [1, 0, 2, 1, 5, 4]]
    );
    assert!(segmented_knn(device(), &wide, &wide, 0, &params).unwrap().edges().unwrap().points.is_empty());
}

#[test]
fn a_radius_gives_the_front_of_the_whole_order() {
    let sizes = [400, 0, 2, 150];
    for (dim, metric) in [(3, Metric::L2), (40, Metric::L2), (3, Metric::InnerProduct)] {
        let points = random(552, dim, 1);
        let sizes = offsets(&sizes);
        let clouds = Segments::new(&points, &sizes);
        let params = SegmentedParams::new(metric).exclude_self(true);
        let all = segmented_knn(device(), &clouds, &clouds, 400, &params).unwrap().to_host().unwrap();
        // A point lies at exactly this radius.
        let radius = all.distances()[60];
        let is_within =
            |(_, distance): &(u64, f32)| if metric == Metric::L2 { *distance <= radius } else { *distance >= radius };
        for (method, cap) in methods(dim, usize::MAX, metric)
            .into_iter()
            .chain([Direct])
            .flat_map(|method| [None, Some(9), Some(0)].map(|cap| (method, cap)))
        {
            let found = segmented_range_search(device(), &clouds, &clouds, radius, cap, &params.clone().method(method))
                .unwrap()
                .to_host()
                .unwrap();
            let is_right = |query| found.row(query).eq(all.row(query).filter(is_within).take(cap.unwrap_or(400)));
            assert!(found.rows() == 552 && (0..552).all(is_right), "{method} under {metric}, with a cap of {cap:?}");
            assert_eq!(found.row(0).len(), cap.unwrap_or(61));
        }
    }
}

#[test]
fn bad_offsets_are_named_by_position_and_read_nothing() {
    let points = random(300, 3, 1);
    let good = [0, 100, 200, 300];
    for (bad, words) in [
        (&[1, 100, 200, 300][..], "position 0 is 1, and they must start at 0"),
        (&[0, 200, 100, 300], "position 2 is 100, and they must not decrease from 200"),
        (&[0, 100, 200, 299], "position 3 is 299, and they must end at the number of rows, 300"),
        (&[0, i64::MAX, i64::MIN, 300], "position 2"),
        (&[0, 100, 200, 1 << 40], "position 3"),
        (&[0, 100, 300], "position 2"),
        (&[], "position 0"),
    ] {
        let resident = DeviceArray::new(device(), bad).unwrap();
        let good = Segments::new(&points, &good);
        let bad = Segments::new(&points, &resident);
        for method in [Direct, Tiled, Tensor, Spatial] {
            let params = SegmentedParams::new(Metric::L2).method(method);
            assert_fails(segmented_knn(device(), &bad, &good, 2, &params), words);
            assert_fails(segmented_knn(device(), &good, &bad, 2, &params), "query offsets");
        }
        assert_fails(segmented_range_search(device(), &bad, &good, 1.0, None, &SegmentedParams::default()), words);
    }
    let no_segments = Segments::new(&points, &[0i32]);
    assert_fails(
        segmented_knn(device(), &no_segments, &no_segments, 2, &SegmentedParams::default()),
        "must end at the number of rows",
    );
}

#[test]
fn bad_values_and_methods_are_refused() {
    let good = random(40, 3, 1);
    let sizes = [0, 40];
    let wide = random(40, 5, 1);
    let bad = map(&good, |row, column, value| if (row, column) == (17, 1) { f32::NAN } else { value });
    let [good, bad, wide] = [&good, &bad, &wide].map(|rows| Segments::new(rows, &sizes));
    let with = |method| SegmentedParams::new(Metric::L2).method(method);
    for method in [Direct, Tiled, Tensor, Spatial] {
        assert_fails(segmented_knn(device(), &bad, &good, 2, &with(method)), "points: row 17, column 1");
        assert_fails(segmented_knn(device(), &good, &bad, 2, &with(method)), "queries: row 17, column 1");
    }
    assert_fails(segmented_knn(device(), &good, &wide, 2, &with(Direct)), "dimension 5");
    // The methods are a GPU's, and the CPU makes its own choice.
    let assert_unfit = |outcome: nearwarp::Result<()>, words| {
        if is_on_cpu() { outcome.unwrap() } else { assert_fails(outcome, words) }
    };
    assert_unfit(
        segmented_knn(device(), &wide, &wide, 2, &with(Spatial)).map(drop),
        "these can serve: direct, tiled, tensor",
    );
    assert_unfit(
        segmented_knn(device(), &good, &good, 193, &with(Tensor)).map(drop),
        "these can serve: direct, tiled, spatial",
    );
    assert_fails(segmented_range_search(device(), &good, &good, f32::NAN, None, &with(Direct)), "radius");
    assert_fails("kd-tree".parse::<SegmentedMethod>(), "direct, tiled, tensor and spatial");
    assert_eq!(
        ["bruteforce", "bruteforce-sharemem"].map(|name| name.parse::<SegmentedMethod>().unwrap()),
        [Direct, Tiled]
    );

    let huge = [1.0, 1e200];
    let long = vec![0.0; 16_384];
    let [huge, long] =
        [(&huge[..], 2), (&long, 16_384)].map(|(values, dim)| Segments::from_f64(values, dim, &[0, 1]).unwrap());
    assert_fails(segmented_knn(device(), &huge, &huge, 1, &with(Direct)), "row 0, column 1");
    assert_unfit(segmented_knn(device(), &long, &long, 1, &with(Tiled)).map(drop), "these can serve: direct");
    assert_fails(Segments::from_f64(&[0.0; 5], 2, &sizes), "whole number of rows");
}

proptest! {
    #![proptest_config(cases(16))]

    #[test]
    fn ragged_batches_agree_with_the_oracle(
        sizes in prop::collection::vec((0..90usize, 0..20usize), 1..7),
        dim in prop_oneof![1..5usize, 5..70usize],
        (k, metric, levels) in (1..30usize, 0..3usize, prop_oneof![Just(2.0f32), Just(1e4)]),
        seed: u64,
    ) {
        let (of_points, of_queries): (Vec<_>, Vec<_>) = sizes.into_iter().unzip();
        // Few levels make many ties.
        let rows = |sizes: &[usize], seed| map(&random(sizes.iter().sum(), dim, seed), |_, _, value| (value * levels).round());
        check((&rows(&of_points, seed), &of_points), Some((&rows(&of_queries, !seed), &of_queries)), k, METRICS[metric]);
    }
}
