//! Changing and filtering every kind of index.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};

use nearwarp::{
    CagraIndex, CagraParams, Compression, Device, DeviceOptions, Error, Filter, FlatIndex, FlatParams, IdSet,
    IdStorage, Index, IvfFlatIndex, IvfFlatParams, IvfPqIndex, IvfPqParams, IvfRabitqIndex, IvfRabitqParams, KeptRows,
    MISSING, Matrix, MatrixView, Metric, SearchParams, Tags,
};

use crate::graph::{assert_connected, assert_sound};
use crate::oracle::verify;
use crate::support::*;

pub const DIM: usize = 6;
/// Flat, IVF-Flat, IVF-PQ that re-ranks, CAGRA, and IVF-RaBitQ that re-ranks.
pub const KINDS: usize = 5;

pub fn build(
    device: &Device,
    kind: usize,
    base: &Matrix,
    ids: Option<&[u64]>,
    metric: Metric,
) -> nearwarp::Result<Index> {
    build_keeping(device, kind, base.view(), ids, metric, KeptRows::Device)
}

pub fn build_keeping(
    device: &Device,
    kind: usize,
    base: MatrixView,
    ids: Option<&[u64]>,
    metric: Metric,
    place: KeptRows,
) -> nearwarp::Result<Index> {
    build_tagged(device, kind, base, &ids.into_iter().fold(Tags::new(), Tags::ids), metric, place)
}

pub fn build_tagged(
    device: &Device,
    kind: usize,
    base: MatrixView,
    tags: &Tags,
    metric: Metric,
    place: KeptRows,
) -> nearwarp::Result<Index> {
    let lists = (base.rows() / 100).max(2);
    Ok(match kind {
        0 => FlatIndex::build_with(device, base, tags, &FlatParams::new(metric).keep_rows(place))?.into(),
        1 => IvfFlatIndex::build_with(
            device,
            base,
            tags,
            &IvfFlatParams::new(metric).n_lists(lists).kmeans_n_iters(2).keep_rows(place),
        )?
        .into(),
        2 => {
            let params = IvfPqParams::new(metric).n_lists(lists).kmeans_n_iters(2).pq_dim(base.dim()).pq_bits(4);
            IvfPqIndex::build_with(device, base, tags, &params.keep_rows(place))?.into()
        }
        4 => {
            let params = IvfRabitqParams::new(metric).n_lists(lists).kmeans_n_iters(2);
            IvfRabitqIndex::build_with(device, base, tags, &params.keep_rows(place))?.into()
        }
        _ => CagraIndex::build_with(
            device,
            base,
            tags,
            &CagraParams::new(metric).graph_degree(12).compression(Compression::Bits8).keep_rows(place),
        )?
        .into(),
    })
}

pub fn bytes_of(index: &Index) -> Vec<u8> {
    let mut bytes = Vec::new();
    index.save_to(&mut bytes).unwrap();
    bytes
}

/// Settings with which every kind is exact on a few hundred rows.
pub fn thorough() -> SearchParams {
    SearchParams::new().n_probes(usize::MAX).refine_ratio(1000.0).algo(nearwarp::SearchAlgo::Scan)
}

#[test]
fn an_index_can_be_emptied_and_filled_again() {
    for kind in 0..KINDS {
        let base = random(60, DIM, 1);
        let queries = random(2, DIM, 2);
        let index = build(device(), kind, &base, None, Metric::L2).unwrap();
        assert_eq!(index.remove(&Vec::from_iter(0..99)).unwrap(), 60);
        let index = nearwarp::open_from(device(), &bytes_of(&index)[..]).unwrap();
        assert_eq!(index.search(&queries, 1, &SearchParams::new()).unwrap().ids(), [MISSING; 2]);
        assert_eq!(index.range_search(&queries, 9.0, &SearchParams::new()).unwrap().offsets(), [0; 3]);
        base.to_f32_vec().chunks(20 * DIM).for_each(|rows| index.add(&matrix(rows.to_vec(), DIM), None).unwrap());
        verify(&index.search(&queries, 5, &thorough()).unwrap(), &base, &queries, Metric::L2, |_, row| {
            Some(60 + row as u64)
        });
        if let Index::Cagra(graph) = &index {
            assert_sound(&graph.graph().unwrap());
            assert_eq!(graph.params().graph_degree, Some(12));
        }
    }
}

#[test]
fn endless_churn_does_not_grow_an_index() {
    for kind in [1, 3] {
        let index = build(device(), kind, &random(200, DIM, 1), None, Metric::L2).unwrap();
        let sizes = Vec::from_iter((0..12).map(|round| {
            // Each round's rows drift on, so lists fill and empty.
            index
                .add(&map(&random(90, DIM, round), |_, _, value| value + if round % 4 < 2 { 2.0 } else { -2.0 }), None)
                .unwrap();
            assert_eq!(index.remove(&Vec::from_iter(90 * round..90 * (round + 1))).unwrap(), 90);
            index.memory_size()
        }));
        assert!(sizes[11] <= sizes[..5].iter().max().unwrap() * 51 / 50, "kind {kind}: {sizes:?}");
    }
}

#[test]
fn a_graph_takes_rows_from_a_region_that_it_has_never_seen() {
    let (rows, new_rows, degree) = if device().info().ordinal.is_some() { (100_000, 1000, 64) } else { (900, 200, 12) };
    let base = map(&random(rows + new_rows, DIM, 1), |row, _, value| if row < rows { value } else { value + 300.0 });
    let index = CagraIndex::build(
        device(),
        base.view().slice(0..rows).unwrap(),
        None,
        &CagraParams::new(Metric::L2).graph_degree(degree),
    )
    .unwrap();
    let before = index.graph().unwrap();
    index.add(base.view().slice(rows..rows + new_rows).unwrap(), None).unwrap();
    let after = index.graph().unwrap();
    assert_connected(&after);
    assert!((0..rows).all(|row| before.row(row)[..degree / 2] == after.row(row)[..degree / 2]), "it was built again");
    let queries = map(&random(16, DIM, 2), |row, _, value| value + 300.0 * (row % 2) as f32);
    assert!(
        recall(
            &index.search(&queries, 10, &SearchParams::new()).unwrap(),
            &exact(&base, None, &queries, 10, Metric::L2)
        ) >= 0.95
    );
}

#[test]
fn filters_of_every_form_and_selectivity_keep_recall() {
    let rows = if device().info().ordinal.is_some() { 40_000 } else { 1300 };
    let k = 5;
    let base = random(rows, DIM, 1);
    let queries = random(14, DIM, 2);
    let ids = Vec::from_iter((0..rows as u64).map(|row| 3 * row));
    let near = exact(&base, Some(&ids), &random(1, DIM, 3), rows / 2, Metric::L2);
    let flat = build(device(), 0, &base, Some(&ids), Metric::L2).unwrap();
    let near = BTreeSet::from_iter(near.into_parts().0);
    let every = |step| IdSet::list(ids.iter().copied().step_by(step));
    let filters = [
        (Filter::deny(every(10)), Box::new(|id: u64| !id.is_multiple_of(30)) as Box<dyn Fn(u64) -> bool>),
        (Filter::allow(IdSet::range(100..2 * rows as u64)), Box::new(|id| (100..2 * rows as u64).contains(&id))),
        (Filter::allow(IdSet::list(near.clone())), Box::new(|id| near.contains(&id))),
        (Filter::allow(every(100)), Box::new(|id| id % 300 == 0)),
        (Filter::allow(IdSet::bitset(vec![0b1011, 1 << 2])), Box::new(|id| [0, 3, 66].contains(&id))),
        (Filter::deny(IdSet::range(0..u64::MAX)), Box::new(|_| false)),
    ];
    let truths =
        filters.each_ref().map(|(filter, _)| flat.search(&queries, k, &SearchParams::new().filter(filter)).unwrap());
    for (truth, (_, passes)) in truths.iter().zip(&filters) {
        verify(truth, &base, &queries, Metric::L2, |_, row| Some(ids[row]).filter(|id| passes(*id)));
    }
    for kind in 1..KINDS {
        let index = build(device(), kind, &base, Some(&ids), Metric::L2).unwrap();
        let params = SearchParams::new();
        let search = |params: SearchParams| index.search(&queries, k, &params).unwrap();
        for (number, (truth, (filter, passes))) in truths.iter().zip(&filters).enumerate() {
            let found = search(params.clone().filter(filter));
            assert!(
                found.ids().iter().all(|id| *id == MISSING || passes(*id)) && recall(&found, truth) >= 0.9,
                "kind {kind}, filter {number}"
            );
            if kind != 3 {
                assert_eq!(search(params.clone().filter(filter).tensor_cores(true)), found);
            }
        }
        assert_eq!(search(params.clone().filter(&Filter::deny(IdSet::list([1])))), search(params.clone()));
        let each = Vec::from_iter((0..14).map(|query| filters[3 + query / 2 % 3].0.clone()));
        let found = search(thorough().filters(&each));
        assert!((0..14).all(|query| found.row(query).eq(truths[3 + query / 2 % 3].row(query))), "kind {kind}");
        assert_fails(index.search(&queries, k, &params.filters(&each[1..])), "there are 13 for 14 queries");
    }
}

/// Each change moves all of the first rows to one place, so a search that saw half of one would find two distances.
#[test]
fn searches_see_a_change_whole_or_not_at_all() {
    for kind in 0..KINDS {
        let ids = Vec::from_iter(0..8);
        let query = matrix(vec![0.0; DIM], DIM);
        let is_over = AtomicBool::new(false);
        let index = build(
            device(),
            kind,
            &map(&random(70, DIM, 1), |row, _, value| if row < 8 { 0.0 } else { value + 9.0 }),
            None,
            Metric::L2,
        )
        .unwrap();
        std::thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| {
                    while !is_over.load(Ordering::Relaxed) {
                        let found = index.search(&query, 8, &thorough()).unwrap();
                        assert!(found.ids() == ids && found.distances()[0] == found.distances()[7], "{found:?}");
                    }
                });
            }
            let changed =
                (1..5).try_for_each(|place| index.upsert(&matrix(vec![place as f32 / 8.0; 8 * DIM], DIM), &ids));
            is_over.store(true, Ordering::Relaxed);
            changed.unwrap();
        });
        assert_eq!(index.search(&query, 1, &thorough()).unwrap().distances(), [0.25 * DIM as f32]);
    }
}

#[test]
fn a_refused_change_leaves_the_index_as_it_was() {
    for kind in 0..KINDS {
        let index = build(device(), kind, &random(60, DIM, 1), None, Metric::L2).unwrap();
        let rows = random(3, DIM, 2);
        let before = bytes_of(&index);
        assert_fails(
            index.upsert(&map(&rows, |row, _, value| if row == 2 { f32::NAN } else { value }), &[1, 2, 99]),
            "rows: row 2, column 0",
        );
        assert_fails(index.add(&rows, Some(&[70, 5, 71])), "5 is already in the index");
        assert_fails(index.upsert(&rows, &[4, 4, 5]), "4 appears twice");
        assert_fails(index.add(&random(3, DIM + 1, 2), None), "dimension");
        assert!(bytes_of(&index) == before, "kind {kind}");
    }
}

#[test]
fn every_allocation_may_fail() {
    for kind in 0..KINDS {
        let device = open(DeviceOptions::new());
        let base = random(52, 2, 1);
        let rows = random(2, 2, 2);
        let until_it_works = |call: &dyn Fn() -> nearwarp::Result<()>, is_intact: &dyn Fn() -> bool| {
            for allowed in 0.. {
                device.allow_allocations(allowed);
                let outcome = call();
                device.allow_allocations(usize::MAX);
                let Err(error) = outcome else { return assert!(allowed > 2) };
                assert!(
                    matches!(error, Error::OutOfMemory { .. }) && is_intact(),
                    "kind {kind}, allocation {allowed}: {error}"
                );
            }
        };
        let holds_nothing = || (device.release_scratch(), device.memory_in_use()).1 == 0;
        until_it_works(&|| build(&device, kind, &base, None, Metric::L2).map(drop), &holds_nothing);
        let saved = bytes_of(&build(&device, kind, &base, None, Metric::L2).unwrap());
        until_it_works(&|| nearwarp::open_from(&device, &saved[..]).map(drop), &holds_nothing);
        let index = nearwarp::open_from(&device, &saved[..]).unwrap();
        let found = index.search(&rows, 52, &thorough()).unwrap();
        until_it_works(&|| index.upsert(&rows, &[3, 90]), &|| {
            bytes_of(&index) == saved && index.search(&rows, 52, &thorough()).unwrap() == found
        });
        assert_eq!((index.len(), index.get(&[3, 90]).unwrap().to_f32_vec()), (53, rows.to_f32_vec()));
    }
}

#[test]
fn ivf_reports_uneven_lists_and_retrains_in_place() {
    let params = IvfFlatParams::new(Metric::L2).n_lists(8);
    let drifted = map(&random(400, DIM, 2), |_, _, value| value + 30.0);
    let index = IvfFlatIndex::build(device(), &random(200, DIM, 1), None, &params).unwrap();
    index.add(&drifted, None).unwrap();
    index.remove(&Vec::from_iter(0..200)).unwrap();
    let found = index.search(&random(2, DIM, 3), 5, &thorough()).unwrap();
    let uneven = index.lists().imbalance();
    index.retrain(&params).unwrap();
    assert!(uneven > 4.0 && index.lists().imbalance() < 1.3, "{uneven}, and then {}", index.lists().imbalance());
    assert_eq!(index.search(&random(2, DIM, 3), 5, &thorough()).unwrap(), found);
    index.add(&random(1, DIM, 4), None).unwrap();
    assert_eq!(index.get(&[600]).unwrap().to_f32_vec(), random(1, DIM, 4).to_f32_vec());
}

#[test]
fn ids_and_rows_on_the_host_or_nowhere() {
    let base = random(300, DIM, 1);
    let params = IvfPqParams::new(Metric::L2).n_lists(2).pq_dim(DIM).pq_bits(6);
    let build = |params: IvfPqParams| IvfPqIndex::build(device(), &base, None, &params).unwrap();
    let on_host = build(params.clone().id_storage(IdStorage::Host).keep_rows(KeptRows::Host));
    let only_codes = build(params.clone());
    for index in [&on_host, &only_codes] {
        assert_eq!(index.remove(&Vec::from_iter(0..100)).unwrap(), 100);
        let few = SearchParams::new().filter(&Filter::allow(IdSet::list([7, 299])));
        assert_eq!(index.search(&random(1, DIM, 2), 2, &few).unwrap().ids(), [299, MISSING]);
        let got = index.get(&[299, 100]).unwrap().to_f32_vec();
        let truth = base.select_rows(&[299, 100]).unwrap().to_f32_vec();
        assert!(
            got.iter().zip(&truth).all(|(got, truth)| (got - truth).abs() < 0.3)
                && (got == truth) == std::ptr::eq(index, &on_host)
        );
    }
    only_codes.retrain(&params.clone().n_lists(3)).unwrap();
    assert_eq!((only_codes.len(), only_codes.lists().count()), (200, 3));
    assert_fails(build(params.id_storage(IdStorage::None)).remove(&[0]), "positions are their ids");
}
