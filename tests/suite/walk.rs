//! Searching a graph index.

use std::sync::LazyLock;
use std::time::Duration;

use nearwarp::{
    CagraIndex, CagraParams, Compression, DeviceMatrix, DeviceNeighbors, Filter, HashmapMode, IdSet, MISSING, Matrix,
    Metric, Neighbors, SearchAlgo, SearchParams,
};

use crate::oracle::{verify, verify_distances};
use crate::support::*;

const ROWS: usize = 3000;
const DIM: usize = 8;
const WALKS: [SearchAlgo; 4] =
    [SearchAlgo::SingleCta, SearchAlgo::MultiCta, SearchAlgo::MultiCtaRacing, SearchAlgo::MultiKernel];

struct Fixture {
    base: Matrix,
    ids: Vec<u64>,
    /// One for each target.
    indexes: [CagraIndex; 2],
}

static SET: LazyLock<Fixture> = LazyLock::new(|| {
    let base = random(ROWS, DIM, 1);
    let ids = scattered_ids(ROWS);
    let params = CagraParams::new(Metric::L2).graph_degree(16).compression(Compression::Bits8);
    let own = CagraIndex::build(device(), &base, Some(&ids), &params).unwrap();
    let portable =
        CagraIndex::from_graph(both_targets()[1], &base, Some(&ids), &own.graph().unwrap(), &params).unwrap();
    Fixture { base, ids, indexes: [own, portable] }
});

fn index() -> &'static CagraIndex {
    &SET.indexes[0]
}

/// Holds the results to the oracle, and returns their recall.
#[track_caller]
fn checked_recall(found: &Neighbors, queries: &Matrix) -> f64 {
    verify_distances(found, &SET.base, queries, Metric::L2, |id| SET.ids.iter().position(|own| *own == id).unwrap());
    recall(found, &exact(&SET.base, Some(&SET.ids), queries, found.k(), Metric::L2))
}

#[test]
fn every_method_reaches_its_recall() {
    for (queries, k) in [(random(12, DIM, 2), 10), (random(1, DIM, 3), 100)] {
        for (index, algo) in SET.indexes.iter().flat_map(|index| WALKS.map(|algo| (index, algo))) {
            let (found, steps) = index.search_with_steps(&queries, k, &SearchParams::new().algo(algo)).unwrap();
            assert!(
                checked_recall(&found, &queries) >= 0.95,
                "{algo:?}, k = {k}: {}",
                checked_recall(&found, &queries)
            );
            let limit =
                index.search_plan(queries.rows(), k, &SearchParams::new().algo(algo)).unwrap().max_iterations() as u32;
            assert!(steps.iter().all(|steps| (1..=limit).contains(steps)), "{algo:?}: {steps:?}");
        }
        let scanned = index().search(&queries, k, &SearchParams::new().algo(SearchAlgo::Scan)).unwrap();
        assert_eq!(scanned, exact(&SET.base, Some(&SET.ids), &queries, k, Metric::L2));
    }
}

/// From the same starts, the deterministic methods are one walk, whatever does the bookkeeping.
#[test]
fn methods_tables_and_blocks_change_no_result() {
    let queries = random(3, DIM, 2);
    let starts = Vec::from_iter((0..3 * 70).map(|at| at * 13 % 1000));
    let common = SearchParams::new()
        .itopk_size(96)
        .search_width(3)
        .max_iterations(9)
        .start_nodes(device(), &starts, 70)
        .unwrap();
    let search = |params: SearchParams| index().search_with_steps(&queries, 40, &params).unwrap();
    let expected = search(common.clone().algo(SearchAlgo::SingleCta));
    assert!(
        checked_recall(&expected.0, &queries) < 1.0 && expected.1 == [9; 3],
        "the walk must stop early to show anything"
    );
    for params in [
        common.clone().algo(SearchAlgo::MultiCta),
        common.clone().algo(SearchAlgo::MultiKernel),
        common.clone().algo(SearchAlgo::SingleCta).hashmap_mode(HashmapMode::Full),
        common.clone().algo(SearchAlgo::SingleCta).hashmap_min_bitlen(8).hashmap_max_fill_rate(0.6),
        common
            .clone()
            .algo(SearchAlgo::MultiCta)
            .hashmap_min_bitlen(8)
            .hashmap_max_fill_rate(0.6)
            .thread_block_size(64),
        common.clone().algo(SearchAlgo::SingleCta).thread_block_size(1024).team_size(32),
        common.clone().max_queries(2),
        common.clone().scratch_limit(1),
    ] {
        assert_eq!(search(params.clone()), expected, "{}", index().search_plan(3, 40, &params).unwrap());
    }
}

#[test]
fn a_plan_gives_a_query_the_same_results_in_any_batch() {
    let queries = random(8, DIM, 2);
    // So large a batch looks its landmarks up with an exact search.
    let plan = index().search_plan(10_000_000, 10, &SearchParams::new().max_iterations(6)).unwrap();
    assert_eq!(plan.algo(), SearchAlgo::SingleCta);
    let threads = if is_on_cpu() { 1 } else { 32 };
    assert!(plan.to_string().contains(&format!("1 x {threads} threads a query, itopk_size 64, 6 steps")), "{plan}");
    let whole = index().search(&queries, 10, plan.params()).unwrap();
    assert!((0.3..1.0).contains(&checked_recall(&whole, &queries)));
    let last = index().search(queries.view().slice(7..8).unwrap(), 10, plan.params()).unwrap();
    assert!(last.row(0).eq(whole.row(7)));
}

#[test]
fn any_k_is_answered() {
    let query = random(1, DIM, 2);
    assert!(checked_recall(&index().search(&query, 101, &SearchParams::new()).unwrap(), &query) >= 0.95);
    let wide = SearchParams::new().algo(SearchAlgo::MultiKernel).search_width(64);
    assert!(checked_recall(&index().search(&query, 1100, &wide).unwrap(), &query) >= 0.95);
    verify(&index().search(&query, 4096, &SearchParams::new()).unwrap(), &SET.base, &query, Metric::L2, |_, row| {
        Some(SET.ids[row])
    });
    assert_eq!(index().search(&query, 0, &SearchParams::new()).unwrap().ids(), [0u64; 0]);
    assert_eq!(index().search(&random(0, DIM, 1), 3, &SearchParams::new()).unwrap().rows(), 0);
}

#[test]
fn a_bad_query_gets_padding_and_spares_the_others() {
    let queries = map(&random(3, DIM, 2), |row, column, value| if (row, column) == (1, 5) { f32::NAN } else { value });
    let resident = DeviceMatrix::new(device(), &queries).unwrap();
    let stream = device().stream().unwrap();
    for algo in WALKS.into_iter().chain([SearchAlgo::Scan]) {
        let params = SearchParams::new().algo(algo).itopk_size(64).max_iterations(4);
        let mut output = DeviceNeighbors::new(device(), 3, 2).unwrap();
        index().search_into(&resident, 2, &params, &mut output, &stream).unwrap();
        assert_fails(output.status(&stream), "row 1, column 5");
        let found = output.to_host(&stream).unwrap();
        assert!(found.ids().iter().map(|id| *id == MISSING).eq([false, false, true, true, false, false]), "{algo:?}");
    }
    assert_fails(
        index().search(queries.view().slice(1..2).unwrap(), 2, &SearchParams::new().persistent(true)),
        "row 0, column 5",
    );
}

#[test]
fn wrong_settings_are_named_together() {
    let search = |params: SearchParams| index().search(&random(2, DIM, 2), 10, &params);
    for words in ["itopk_size is 9", "search_width must", "thread_block_size is 32", "hashmap_max_fill_rate is 1"] {
        assert_fails(
            search(SearchParams::new().itopk_size(9).search_width(0).thread_block_size(32).hashmap_max_fill_rate(1.0)),
            words,
        );
    }
    assert_fails(search(SearchParams::new().start_nodes(device(), &[0, ROWS as u32], 1).unwrap()), "name row 3000");
    assert_fails(search(SearchParams::new().start_nodes(device(), &[0, 1, 2], 1).unwrap()), "are for 3 queries");
    assert_fails(SearchParams::new().start_nodes(device(), &[0, 1, 2], 2), "start_nodes");
    assert_fails(index().search(&random(1, DIM + 1, 2), 1, &SearchParams::new()), "dimension");
}

#[test]
fn filters_keep_recall_and_pad_when_too_few_pass() {
    let queries = random(6, DIM, 2);
    let search = |allowed: &dyn Fn(usize) -> bool, params: SearchParams| {
        let params =
            params.filter(&Filter::allow(IdSet::list((0..ROWS).filter(|row| allowed(*row)).map(|row| SET.ids[row]))));
        (index().search(&queries, 10, &params).unwrap(), index().search_plan(6, 10, &params).unwrap().algo())
    };
    let exact_among = |found: &Neighbors, allowed: &dyn Fn(usize) -> bool| {
        verify(found, &SET.base, &queries, Metric::L2, |_, row| allowed(row).then(|| SET.ids[row]))
    };
    assert_eq!(search(&|_| true, SearchParams::new()).0, index().search(&queries, 10, &SearchParams::new()).unwrap());
    for every in [100, 1000] {
        let (found, algo) = search(&|row| row % every == 0, SearchParams::new());
        assert_eq!(algo, SearchAlgo::Scan);
        exact_among(&found, &|row| row % every == 0);
    }
    let (truth, _) = search(&|row| row % 5 != 0, SearchParams::new().algo(SearchAlgo::Scan));
    for walk in WALKS {
        let (found, algo) = search(&|row| row % 5 != 0, SearchParams::new().algo(walk));
        assert_eq!(algo, if is_on_cpu() { SearchAlgo::SingleCta } else { walk });
        assert!(recall(&found, &truth) >= 0.95, "{walk:?}");
    }
    // This walk ends before it has met k rows, so the scan takes over.
    let (found, algo) =
        search(&|row| row % 5 != 0, SearchParams::new().max_iterations(0).start_nodes(device(), &[1; 6], 1).unwrap());
    assert_ne!(algo, SearchAlgo::Scan);
    exact_among(&found, &|row| row % 5 != 0);
}

#[test]
fn threads_get_what_they_would_get_alone() {
    let queries = random(8, DIM, 2);
    for params in [SearchParams::new().max_iterations(5), SearchParams::new().max_iterations(5).persistent(true)] {
        let search = |query, params: &SearchParams| {
            index().search(queries.view().slice(query..query + 1).unwrap(), 5, params).unwrap()
        };
        let algo = index().search_plan(1, 5, &params).unwrap().algo();
        let alone = Vec::from_iter((0..8).map(|query| search(query, &params.clone().persistent(false).algo(algo))));
        std::thread::scope(|scope| {
            for (query, alone) in alone.iter().enumerate() {
                let params = &params;
                scope.spawn(move || (0..3).for_each(|_| assert_eq!(search(query, params), *alone)));
            }
        });
    }
}

#[test]
fn the_persistent_kernel_comes_back_and_lets_other_work_through() {
    let base = random(300, DIM, 1);
    let params = SearchParams::new().persistent(true);
    let build =
        || CagraIndex::build(device(), &base, None, &CagraParams::new(Metric::InnerProduct).graph_degree(8)).unwrap();
    let index = build();
    let query = random(1, DIM, 2);
    let plan = |params: &SearchParams| index.search_plan(1, 1, params).unwrap().to_string();
    if !is_on_cpu() {
        assert!(plan(&params).starts_with("SingleCta, persistent"));
        assert!(plan(&params.clone().algo(SearchAlgo::MultiCta)).starts_with("MultiCta:"));
    }
    // There are more values of k than kernels that may stay.
    for k in [1, 1, 2, 3, 4, 5, 6, 1] {
        assert_eq!(index.search(&query, k, &params).unwrap(), exact(&base, None, &query, k, Metric::InnerProduct));
        std::thread::sleep(Duration::from_millis(4 * k as u64));
    }
    drop(build());
    index.search(&query, 1, &params).unwrap();
    index.close().unwrap();
}
