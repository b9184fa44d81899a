//! Several filters at once: in one search, and in one device's memory.

use nearwarp::{DeviceMatrix, DeviceOptions, Filter, FlatIndex, FlatParams, IdSet, MISSING, Metric, SearchParams};

use crate::living::{DIM, KINDS, build};
use crate::support::*;

#[test]
fn a_row_must_pass_both_the_batchs_filter_and_its_querys() {
    let base = random(400, DIM, 1);
    let queries = random(3, DIM, 2);
    let tenants = [0..200, 200..400, 0..200].map(|ids| Filter::allow(IdSet::range(ids)));
    // The same per-query filters meet two batch filters in turn, and then none.
    let batch_filters = [3, 5].map(|step| (step, Filter::allow(IdSet::list((0..400).step_by(step)))));
    for kind in 0..KINDS {
        let index = build(device(), kind, &base, None, Metric::L2).unwrap();
        for (step, batch) in &batch_filters {
            let expected =
                |query: usize| Vec::from_iter((0..400).step_by(*step).filter(|id| id / 200 == query as u64 % 2));
            let both = [
                SearchParams::new().filter(batch).filters(&tenants),
                SearchParams::new().filters(&tenants).filter(batch),
            ];
            for params in &both {
                let found = index.search(&queries, 80, params).unwrap();
                let within = index.range_search(&queries, f32::MAX, params).unwrap();
                for query in 0..3 {
                    for results in [Vec::from_iter(found.row(query)), Vec::from_iter(within.row(query))] {
                        let mut ids = Vec::from_iter(results.iter().map(|(id, _)| *id).filter(|id| *id != MISSING));
                        ids.sort_unstable();
                        assert_eq!(ids, expected(query), "kind {kind}, query {query}");
                    }
                }
            }
        }
        let alone = index.range_search(&queries, f32::MAX, &SearchParams::new().filters(&tenants)).unwrap();
        assert_eq!(alone.offsets(), [0, 200, 400, 600]);
    }
}

#[test]
fn filters_share_a_budget_and_give_way_to_other_needs() {
    const LIMIT: usize = 8 << 20;
    let device = open(DeviceOptions::new().memory_limit(LIMIT));
    let base = random(4000, 64, 1);
    let queries = random(40, 64, 2);
    let index = FlatIndex::build(&device, &base, None, &FlatParams::new(Metric::L2)).unwrap();
    // Each keeps a copy of about 270 kB, so all forty would not fit.
    let filters = Vec::from_iter((0..40).map(|tenant| Filter::allow(IdSet::range(50 * tenant..50 * tenant + 1700))));
    let search = |filter| {
        let params = SearchParams::new().filter(filter).tensor_cores(true).scratch_limit(1 << 20);
        index.search(queries.view().slice(0..2).unwrap(), 3, &params).unwrap()
    };
    let first = search(&filters[0]);
    let with_one = device.memory_in_use();
    filters.iter().for_each(|filter| _ = search(filter));
    let with_all = device.memory_in_use();
    assert!(with_all > with_one && with_all <= with_one + LIMIT / 8, "{with_one} bytes grew to {with_all}");

    let all_the_rest = matrix(vec![0.0; (LIMIT - index.memory_size() - (64 << 10)) / 4], 1);
    drop(DeviceMatrix::new(&device, &all_the_rest).unwrap());
    assert_eq!(search(&filters[0]), first);
}
