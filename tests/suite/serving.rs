//! Single queries from many threads, which an index searches together.

use std::ops::ControlFlow;
use std::sync::Barrier;
use std::thread;

use nearwarp::{Error, KeptRows, Keys, Labels, Metric, SearchParams, Tags};

use crate::living::{KINDS, build_tagged};
use crate::support::*;

const THREADS: usize = 8;
const DIM: usize = 8;

#[test]
fn an_answer_is_the_same_in_any_company() {
    let (rows, rounds) = if is_emulated() { (300, 1) } else { (20_000, 60) };
    let base = random(rows, DIM, 1);
    let queries = random(THREADS * rounds, DIM, 2);
    let keys = Keys::from_iter((0..rows).map(|row| format!("doc/{row}")));
    let labels = Labels::from_iter((0..rows).map(|row| row % 3));
    let tags = Tags::new().keys(&keys).labels(&labels);
    for kind in 0..KINDS {
        let place = if matches!(kind, 2 | 4) { KeptRows::None } else { KeptRows::Device };
        let index = build_tagged(device(), kind, base.view(), &tags, METRICS[kind % 3], place).unwrap();
        // These settings miss neighbours, so that another plan would give other results.
        let hasty = if kind == 3 {
            SearchParams::new().itopk_size(32).max_iterations(4)
        } else {
            SearchParams::new().n_probes(2)
        };
        for is_labelled in [false, true] {
            let search = |query: usize| {
                let params = if is_labelled { hasty.clone().label(query % 4) } else { hasty.clone() };
                index.search(queries.view().slice(query..query + 1).unwrap(), 5, &params).unwrap()
            };
            let alone = Vec::from_iter((0..queries.rows()).map(search));
            let start = Barrier::new(THREADS);
            let ask = |first: usize| {
                start.wait();
                for query in (first..queries.rows()).step_by(THREADS) {
                    let found = search(query);
                    assert!(
                        found == alone[query] && found.keys().eq(alone[query].keys()),
                        "kind {kind}, query {query}"
                    );
                }
            };
            thread::scope(|scope| (0..THREADS).for_each(|first| _ = scope.spawn(move || ask(first))));
        }
    }
}

#[test]
fn a_bad_query_and_a_cancellation_touch_only_their_own_callers() {
    let base = random(2000, DIM, 1);
    let index = build_tagged(device(), 0, base.view(), &Tags::new(), Metric::L2, KeptRows::Device).unwrap();
    let cancelled =
        SearchParams::new().progress(|at| if at.done > 0 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) });
    let start = Barrier::new(THREADS);
    let ask = |caller: usize| {
        start.wait();
        for row in (caller..if is_on_cpu() { 2000 } else { 3 * THREADS }).step_by(THREADS) {
            let query = base.view().slice(row..row + 1).unwrap();
            match caller {
                0 => assert_fails(
                    index.search(&matrix(vec![f32::NAN; DIM], DIM), 1, &SearchParams::new()),
                    "row 0, column 0",
                ),
                1 => assert!(matches!(index.search(query, 1, &cancelled), Err(Error::Cancelled))),
                _ => assert_eq!(index.search(query, 1, &SearchParams::new()).unwrap().ids(), [row as u64]),
            }
        }
    };
    thread::scope(|scope| (0..THREADS).for_each(|caller| _ = scope.spawn(move || ask(caller))));
}
