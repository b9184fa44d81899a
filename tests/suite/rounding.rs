//! What rounding must not do: lose the rows, keep a row from itself, or reorder ties.

use nearwarp::{
    CagraIndex, CagraParams, ElementType, FlatIndex, FlatParams, IdStorage, IvfFlatIndex, IvfFlatParams, IvfPqIndex,
    IvfPqParams, KeptRows, Matrix, Metric, SearchParams, SegmentedMethod, SegmentedParams, Segments, segmented_knn,
};

use crate::files::with_file;
use crate::living::{KINDS, build};
use crate::oracle::check;
use crate::support::*;

fn scaled(rows: &Matrix, factor: f32) -> Matrix {
    map(rows, |_, _, value| value * factor)
}

#[test]
fn a_storage_type_that_would_lose_the_values_is_refused() {
    let lost = "would lose most of the values";
    let unit = scaled(&random(60, 64, 1), 1.0 / 8.0);
    let fractions = map(&unit, |_, _, value| (value * 800.0).abs().fract());
    let flat =
        |rows: &Matrix, storage| FlatIndex::build(device(), rows, None, &FlatParams::new(Metric::L2).storage(storage));
    assert_fails(flat(&unit, ElementType::I8), lost);
    assert_fails(flat(&fractions, ElementType::U8), lost);
    assert_fails(flat(&scaled(&unit, 1e-9), ElementType::F16), lost);
    // One long row does not hide what happens to the others.
    assert_fails(flat(&map(&unit, |row, _, value| if row == 0 { 100.0 } else { value }), ElementType::I8), lost);
    let lists = IvfFlatParams::new(Metric::Cosine).storage(ElementType::I8);
    assert_fails(IvfFlatIndex::build(device(), &unit, None, &lists), lost);
    assert_fails(
        CagraIndex::build(device(), &unit, None, &CagraParams::new(Metric::L2).storage(ElementType::I8)),
        lost,
    );

    let index = assert_quiet(|| flat(&scaled(&unit, 300.0), ElementType::I8));
    assert_fails(index.add(&unit, None), lost);
    assert_eq!(index.len(), 60);
    assert_quiet(|| index.add(&scaled(&unit, 0.0), None));
    assert_quiet(|| flat(&unit, ElementType::Bf16));
    assert_warns("change their neighbours", || flat(&scaled(&unit, 10.0), ElementType::I8));
    assert_warns("change their neighbours", || flat(&map(&unit, |_, _, value| 1000.0 + value), ElementType::F16));
}

#[test]
fn wide_values_that_f32_would_lose_are_refused_or_warned_of() {
    let times = Vec::from_iter((0..40).map(|second| 1.7e9 + f64::from(second)));
    assert_fails(Matrix::from_f64(&[1e-60, 3e-60, 2e-55, 1e-70], 2), "would lose most of the values");
    assert_warns("rounding to f32", || Matrix::from_f64(&times, 1));
    assert_quiet(|| Matrix::from_f64(&[0.1, 1e-60, 0.7, 0.0, 0.0, 0.0], 2));
    let read = |text: &str| with_file("a.csv", text.as_bytes(), nearwarp::io::read_vectors);
    assert_fails(read("1e-60,2e-60\n3e-60,1e-60"), "a.csv: rounding to f32 would lose");
    assert_warns("a.csv: rounding to f32", || read("1700000001.5,0.5\n1700000009.5,0.25\n1700000003.5,0.75"));
}

#[test]
fn under_cosine_an_identical_row_is_at_distance_0() {
    for (kind, dim) in (0..KINDS).flat_map(|kind| [(kind, 5), (kind, 150)]) {
        let base = random(60, dim, 3);
        let index = build(device(), kind, &base, None, Metric::Cosine).unwrap();
        let found = index.range_search(&base, 0.0, &SearchParams::new()).unwrap();
        assert_eq!(found.ids(), Vec::from_iter(0..60), "kind {kind}, {dim} dimensions");
        assert!(found.distances().iter().all(|distance| distance.to_bits() == 0));
    }
}

#[test]
fn near_duplicates_keep_their_cosine_distances_in_every_kind_of_search() {
    // Rows come in fours that differ by a few parts in 100,000, which is lost in 1 - cos.
    let centres = noise(16 * 40, 1);
    let noise = random(64, 40, 2);
    let base = map(&noise, |row, column, value| centres[row / 4 * 40 + column] + 3e-5 * value);
    let exact = check(device(), &base, &base, 4, Metric::Cosine).found;
    for row in 0..64 {
        let found = Vec::from_iter(exact.row(row));
        assert_eq!(found[0], (row as u64, 0.0));
        assert!(found[1..].iter().all(|(_, distance)| (1e-10..1e-8).contains(distance)), "{found:?}");
    }
    let points = Segments::new(&base, &[0i64, 64]);
    for method in [SegmentedMethod::Direct, SegmentedMethod::Tiled, SegmentedMethod::Tensor] {
        let params = SegmentedParams::new(Metric::Cosine).method(method);
        assert_eq!(
            segmented_knn(device(), &points, &points, 4, &params).unwrap().to_host().unwrap(),
            exact,
            "{method}"
        );
    }
    let wide = Vec::from_iter(base.to_f32_vec().into_iter().map(|value| f64::from(value) / 3.0));
    let points = Segments::from_f64(&wide, 40, &[0i64, 64]).unwrap();
    let found = segmented_knn(device(), &points, &points, 1, &SegmentedParams::new(Metric::Cosine)).unwrap();
    assert_eq!(found.to_host().unwrap().into_parts(), (Vec::from_iter(0..64), vec![0.0; 64]));
}

#[test]
fn ties_go_by_id_also_when_ids_are_on_the_host() {
    let equal = matrix(vec![1.0; 3], 1);
    let params = IvfFlatParams::new(Metric::L2).n_lists(1).id_storage(IdStorage::Host);
    let index = IvfFlatIndex::build(device(), &equal, Some(&[30, 20, 10]), &params).unwrap();
    for k in 0..=3 {
        let found = index.search(&matrix(vec![0.0], 1), k, &SearchParams::new()).unwrap();
        assert_eq!(found.ids(), &[10, 20, 30][..k]);
    }

    // There are few distinct rows, so runs of ties are longer than the first two rounds fetch.
    let base = map(&random(300, 2, 1), |_, _, value| value.signum());
    let ids = scattered_ids(300);
    let queries = random(4, 2, 2);
    for (metric, keep_rows) in [(Metric::L2, KeptRows::None), (Metric::InnerProduct, KeptRows::Device)] {
        let params = IvfPqParams::new(metric).n_lists(3).pq_bits(4).keep_rows(keep_rows);
        let [on_device, on_host] = [IdStorage::Device64, IdStorage::Host]
            .map(|place| IvfPqIndex::build(device(), &base, Some(&ids), &params.clone().id_storage(place)).unwrap());
        for k in [1, 5, 100] {
            let params = SearchParams::new().n_probes(2);
            assert_eq!(on_host.search(&queries, k, &params).unwrap(), on_device.search(&queries, k, &params).unwrap());
        }
    }
}

#[test]
fn rows_that_are_subnormal_in_f16_are_still_found() {
    // Most rows set the scale and point away from the queries. The best ones are 2^-20 to 2^-24 of their length.
    let base = map(&random(1200, 16, 4), |row, _, value| match row % 4 {
        0 => (1.0 + value.abs()).round() * 2f32.powi(-22),
        _ => -0.25 - value.abs() / 8.0,
    });
    let queries =
        map(&random(20, 16, 5), |_, column, value| if column == 0 { 1.0 } else { value.abs() * 2f32.powi(-14) });
    for device in both_targets() {
        check(device, &base, &queries, 10, Metric::InnerProduct);
    }
}
