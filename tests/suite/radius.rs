//! Searching an index by radius.

use nearwarp::{
    CodebookKind, DeviceMatrix, DeviceOptions, Filter, FlatIndex, FlatParams, IdSet, IdStorage, Index, IvfPqIndex,
    IvfPqParams, IvfRabitqIndex, IvfRabitqParams, KeptRows, Matrix, Metric, SearchParams,
};

use crate::living::{DIM, build};
use crate::support::*;

/// The lists are all probed, so a search for every row gives each one's estimate.
#[test]
fn a_radius_over_codes_holds_the_rows_whose_estimates_it_does() {
    let base = random(400, 16, 1);
    let ids = scattered_ids(400);
    let queries = map(&random(3, 16, 2), |row, _, value| value * row as f32);
    for (metric, device) in METRICS.into_iter().zip(both_targets().into_iter().cycle()) {
        let pq = IvfPqParams::new(metric).n_lists(3).pq_bits(4).keep_rows(KeptRows::None);
        let per_list = pq.clone().codebook_kind(CodebookKind::PerCluster).id_storage(IdStorage::Host);
        let rabitq = IvfRabitqParams::new(metric).n_lists(3).keep_rows(KeptRows::None);
        let indexes: [Index; 3] = [
            IvfPqIndex::build(device, &base, Some(&ids), &pq).unwrap().into(),
            IvfPqIndex::build(device, &base, Some(&ids), &per_list).unwrap().into(),
            IvfRabitqIndex::build(device, &base, Some(&ids), &rabitq).unwrap().into(),
        ];
        for (kind, index) in indexes.iter().enumerate() {
            let all = index.search(&queries, 400, &SearchParams::new()).unwrap();
            for held in [2, 400] {
                let (_, radius) = all.row(1).nth(held - 1).unwrap();
                let sign = if metric.largest_first() { -1.0 } else { 1.0 };
                let within = |query| all.row(query).filter(move |(_, distance)| sign * distance <= sign * radius);
                let found = index.range_search(&queries, radius, &SearchParams::new()).unwrap();
                assert!((0..3).all(|query| found.row(query).eq(within(query))), "kind {kind}, {metric}, {held} rows");
            }
        }
    }
}

#[test]
fn a_radius_has_no_cap() {
    let base = random(700, DIM, 1);
    let queries = map(&random(3, DIM, 2), |row, _, value| value * (row * row) as f32);
    for (kind, metric) in
        [(0, Metric::L2), (0, Metric::InnerProduct), (1, Metric::L2), (2, Metric::Cosine), (3, Metric::L2)]
    {
        let index = build(device(), kind, &base, None, metric).unwrap();
        let all = exact(&base, None, &queries, 700, metric);
        for held in [3, 450] {
            let radius = all.row(1).nth(held - 1).unwrap().1;
            let within = |query| {
                all.row(query).filter(move |(_, distance)| {
                    if metric == Metric::InnerProduct { *distance >= radius } else { *distance <= radius }
                })
            };
            let found = index.range_search(&queries, radius, &SearchParams::new()).unwrap();
            assert!(
                (0..3).all(|query| found.row(query).eq(within(query))) && found.row(1).len() == held,
                "kind {kind} under {metric}, {held} rows"
            );
            let evens = SearchParams::new().filter(&Filter::allow(IdSet::bitset(vec![0x5555_5555_5555_5555; 11])));
            assert!(
                index
                    .range_search(&queries, radius, &evens)
                    .unwrap()
                    .row(1)
                    .eq(within(1).filter(|(id, _)| id % 2 == 0))
            );
        }
        let everything = if metric == Metric::InnerProduct { f32::NEG_INFINITY } else { f32::INFINITY };
        let first = |rows| Filter::allow(IdSet::range(0..rows));
        for (radius, params) in [
            (everything, SearchParams::new()),
            (all.row(1).nth(300).unwrap().1, SearchParams::new()),
            (everything, SearchParams::new().filters(&[first(90), first(700), first(0)])),
        ] {
            let count = index.range_search(&queries, radius, &params).unwrap().ids().len();
            assert!(index.range_search(&queries, radius, &params.clone().result_limit(12 * count)).is_ok());
            let refused = index.range_search(&queries, radius, &params.result_limit(1200));
            assert_fails(refused, &format!("holds {count} results"));
        }
        assert_fails(index.range_search(&queries, f32::NAN, &SearchParams::new()), "radius");
    }
}

/// Codes so coarse that re-ranking few of them misses rows.
fn coarse(metric: Metric) -> IvfRabitqParams {
    IvfRabitqParams::new(metric).n_lists(3).kmeans_n_iters(2).bits_per_dim(1).keep_rows(KeptRows::Device)
}

/// A radius that holds 40 rows for the first query.
fn usual_radius(base: &Matrix, queries: &Matrix, metric: Metric) -> f32 {
    exact(base, None, &queries.select_rows(&[0]).unwrap(), 40, metric).distances()[39]
}

/// Each query's rows within the radius, where hardly more rows are re-ranked than are asked for.
fn within(index: &Index, queries: &Matrix, radius: f32, params: &SearchParams) -> Vec<Vec<(u64, f32)>> {
    let found = index.range_search(queries, radius, &params.clone().refine_ratio(1.01)).unwrap();
    (0..found.rows()).map(|query| found.row(query).collect()).collect()
}

#[test]
fn a_batch_over_reranked_codes_is_exact_unless_it_sets_the_probes() {
    let base = map(&random(500, 16, 1), |row, _, value| value * (1 + row % 3) as f32);
    let ids = scattered_ids(500);
    let queries = random(32, 16, 2);
    let device = device();
    let pq = IvfPqParams::new(Metric::Cosine).n_lists(3).kmeans_n_iters(2).pq_dim(4).pq_bits(4);
    let on_host = coarse(Metric::InnerProduct).keep_rows(KeptRows::Host).id_storage(IdStorage::Host);
    let indexes: [Index; _] = [
        IvfPqIndex::build(device, &base, Some(&ids), &pq.keep_rows(KeptRows::Device)).unwrap().into(),
        IvfRabitqIndex::build(device, &base, Some(&ids), &coarse(Metric::Cosine)).unwrap().into(),
        IvfRabitqIndex::build(device, &base, Some(&ids), &coarse(Metric::L2)).unwrap().into(),
        IvfRabitqIndex::build(device, &base, Some(&ids), &on_host).unwrap().into(),
    ];
    for (kind, index) in indexes.iter().enumerate() {
        let flat = Index::from(FlatIndex::build(device, &base, Some(&ids), &FlatParams::new(index.metric())).unwrap());
        let radius = usual_radius(&base, &queries, index.metric());
        let same = |params| within(index, &queries, radius, &params) == within(&flat, &queries, radius, &params);
        assert!(same(SearchParams::new()) && !same(SearchParams::new().n_probes(3)), "kind {kind}");
        assert!(same(SearchParams::new().filter(&Filter::deny(IdSet::list(ids[..200].to_vec())))), "kind {kind}");
        for index in [index, &flat] {
            index.remove(&ids[..100]).unwrap();
            index.upsert(&queries, &ids[90..122]).unwrap();
        }
        assert!(same(SearchParams::new()), "kind {kind}, once changed");
    }
}

#[test]
fn codes_are_reranked_if_the_device_has_no_room_to_pack_their_rows() {
    const LIMIT: usize = 16 << 20;
    let base = random(4000, 128, 1);
    let queries = random(32, 128, 2);
    let radius = usual_radius(&base, &queries, Metric::L2);
    let device = open(DeviceOptions::new().memory_limit(LIMIT));
    let index = Index::from(IvfRabitqIndex::build(&device, &base, None, &coarse(Metric::L2)).unwrap());
    let params = SearchParams::new().scratch_limit(1 << 17);
    let reranked = within(&index, &queries, radius, &params.clone().n_probes(3));

    device.release_scratch();
    // A packed copy takes more than a byte for each value.
    let unused = LIMIT - device.memory_in_use() - 4000 * 128;
    let ballast = DeviceMatrix::new(&device, &matrix(vec![0.0; unused / 4 / 128 * 128], 128)).unwrap();
    assert_eq!(within(&index, &queries, radius, &params), reranked);
    drop(ballast);
    assert_ne!(within(&index, &queries, radius, &params), reranked);
}
