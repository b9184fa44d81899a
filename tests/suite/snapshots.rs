//! Searches and saves keep to one version while the index changes, and changes cost little memory.

use std::io::Write;
use std::ops::ControlFlow;
use std::sync::{Arc, Mutex};

use nearwarp::{
    CagraIndex, CagraParams, DeviceMatrix, DeviceNeighbors, DeviceOptions, Error, FlatIndex, FlatParams, Index,
    IvfFlatIndex, IvfFlatParams, Matrix, Metric, SearchAlgo, SearchParams,
};
use rayon::prelude::*;

use crate::graph::assert_connected;
use crate::living::{DIM, KINDS, build, thorough};
use crate::support::*;

/// Saves an index, and calls `meanwhile` when the first bytes are written.
pub fn save_around(index: &Index, meanwhile: impl FnOnce()) -> Vec<u8> {
    struct Interrupted<F>(Vec<u8>, Option<F>);
    impl<F: FnOnce()> Write for Interrupted<F> {
        fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
            self.1.take().into_iter().for_each(|meanwhile| meanwhile());
            self.0.write(bytes)
        }

        fn flush(&mut self) -> std::io::Result<()> {
            Ok(())
        }
    }
    let mut out = Interrupted(Vec::new(), Some(meanwhile));
    index.save_to(&mut out).unwrap();
    out.0
}

/// The queries become rows, over and over, so a search that saw any of that would find them.
#[test]
fn a_search_keeps_its_version_while_its_callback_changes_the_index() {
    let queries = random(30, DIM, 2);
    for kind in 0..KINDS {
        let index = Arc::new(build(device(), kind, &random(600, DIM, 1), None, Metric::L2).unwrap());
        let params = SearchParams::new().tensor_cores(true);
        let wanted = index.search(&queries, 5, &params).unwrap();
        let changed = index.clone();
        let rows = queries.clone();
        let nearest = wanted.ids().to_vec();
        let changing = params.progress(move |progress| {
            if progress.done == 0 {
                changed.remove(&nearest[..100]).unwrap();
                changed.add(&rows, None).unwrap();
                changed.upsert(&rows, &Vec::from_iter(600..630)).unwrap();
            }
            ControlFlow::Continue(())
        });
        assert_eq!(index.search(&queries, 5, &changing).unwrap(), wanted, "kind {kind}");
        assert_eq!(index.search(&queries, 1, &thorough()).unwrap().ids(), Vec::from_iter(600..630));
    }
}

#[test]
fn a_queued_search_keeps_its_version_and_no_change_waits_for_it() {
    let queries = random(30, DIM, 2);
    let resident = DeviceMatrix::new(device(), &queries).unwrap();
    for kind in 0..KINDS {
        let index = build(device(), kind, &random(600, DIM, 1), None, Metric::L2).unwrap();
        let params = SearchParams::new().tensor_cores(true);
        let wanted = index.search(&queries, 5, &params).unwrap();
        let stream = device().stream().unwrap();
        let mut output = DeviceNeighbors::new(device(), 30, 5).unwrap();
        index.search_into(&resident, 5, &params, &mut output, &stream).unwrap();
        index.remove(&wanted.ids()[..100]).unwrap();
        index.add(&queries, None).unwrap();
        assert_eq!(output.to_host(&stream).unwrap(), wanted, "kind {kind}");
    }
}

#[test]
fn the_callback_of_a_change_may_read_its_index_and_cannot_change_it() {
    let params = IvfFlatParams::new(Metric::L2).n_lists(2);
    let index = Arc::new(IvfFlatIndex::build(device(), &random(100, DIM, 1), None, &params).unwrap());
    let seen = Arc::new(Mutex::new(Vec::new()));
    let own_index = index.clone();
    let own_seen = seen.clone();
    let retraining = params.n_lists(3).progress(move |_| {
        assert_fails(own_index.remove(&[0]), "cannot change an index while");
        own_seen.lock().unwrap().push((own_index.len(), own_index.lists().count()));
        ControlFlow::Continue(())
    });
    index.retrain(&retraining).unwrap();
    let seen = seen.lock().unwrap();
    assert!(!seen.is_empty() && seen.iter().all(|facts| *facts == (100, 2)));
    assert_eq!((index.remove(&[0]).unwrap(), index.lists().count()), (1, 3));
}

/// A worker that waited by taking up the pool's next job would start a change inside a change.
#[test]
fn workers_of_the_callers_pool_may_change_one_index() {
    let index = build(device(), 0, &random(10, DIM, 1), None, Metric::L2).unwrap();
    let pool = rayon::ThreadPoolBuilder::new().num_threads(2).build().unwrap();
    pool.install(|| (0..16).into_par_iter().try_for_each(|seed| index.add(&random(3, DIM, seed), None))).unwrap();
    assert_eq!(index.len(), 58);
}

#[test]
fn lists_keep_their_order_while_old_versions_hold_their_slots() {
    let centroids = matrix(vec![0.0, 1.0], 1);
    let params = IvfFlatParams::new(Metric::L2).centroids(centroids);
    let index = Index::from(IvfFlatIndex::build(device(), &matrix(Vec::new(), 1), None, &params).unwrap());
    let Index::IvfFlat(ivf) = &index else { unreachable!() };
    let mut dice = fastrand::Rng::with_seed(1);
    let mut model = [Vec::<u64>::new(), Vec::new()];
    let mut next = 0;
    let mut step = || {
        let list = dice.usize(..2);
        let count = [1, 20, 300][dice.usize(..3)];
        if dice.bool() {
            // The rows are nearest to the other list.
            ivf.lists().add(list, &matrix(vec![1.0 - list as f32; count], 1), None).unwrap();
            model[list].extend(next..next + count as u64);
            next += count as u64;
        } else {
            let gone = dice.choose_multiple(model[list].iter().copied(), count);
            assert_eq!(index.remove(&gone).unwrap(), gone.len());
            let kept = model[list].len() - gone.len();
            let mut movers = model[list].split_off(kept).into_iter().filter(|id| !gone.contains(id));
            model[list].iter_mut().filter(|id| gone.contains(id)).for_each(|id| *id = movers.next().unwrap());
        }
        assert_eq!([0, 1].map(|list| ivf.lists().ids(list).unwrap()), model);
    };
    for _ in 0..8 {
        save_around(&index, || (0..5).for_each(|_| step()));
        step();
    }
    assert_fails(ivf.lists().add(2, &matrix(vec![0.0], 1), None), "list: is 2");
    assert_fails(ivf.lists().add(0, &matrix(vec![f32::NAN], 1), None), "rows: row 0, column 0");
}

#[test]
fn row_numbers_follow_the_last_rows_into_the_holes() {
    let base = random(300, DIM, 1);
    let index = CagraIndex::build(device(), &base, None, &CagraParams::new(Metric::L2).graph_degree(8)).unwrap();
    index.remove(&[7, 298]).unwrap();
    index.add(&random(1, DIM, 2), None).unwrap();
    assert_connected(&index.graph().unwrap());
    // A walk of no steps gives the row that it starts from.
    let queries = random(3, DIM, 3);
    let starts = SearchParams::new().algo(SearchAlgo::SingleCta).max_iterations(0);
    let starts = starts.start_nodes(device(), &[7, 297, 298], 1).unwrap();
    assert_eq!(index.search(&queries, 1, &starts).unwrap().ids(), [299, 297, 300]);
}

/// The sizes are such that each column is mapped, and not copied, as it grows.
fn mapped_sizes() -> (usize, usize) {
    match device().info().ordinal {
        Some(_) => (2 << 30, 128),
        None if is_on_cpu() => (128 << 20, 128),
        None => (3 << 20, 32),
    }
}

#[test]
fn add_alone_fills_nine_tenths_of_the_device() {
    let (limit, dim) = mapped_sizes();
    let rows = random(limit / dim / 600, dim, 1);
    for kind in [0, 1] {
        let device = open(DeviceOptions::new().memory_limit(limit));
        let index = match kind {
            0 => Index::from(FlatIndex::build(&device, &rows, None, &FlatParams::new(Metric::L2)).unwrap()),
            _ => IvfFlatIndex::build(&device, &rows, None, &IvfFlatParams::new(Metric::L2).n_lists(2)).unwrap().into(),
        };
        let error = std::iter::repeat_with(|| index.add(&rows, None)).find_map(Result::err).unwrap();
        assert!(matches!(error, Error::OutOfMemory { .. }), "{error}");
        // These are the bytes that the rows need, with no spare room.
        let filled = index.len() * if is_on_cpu() { 5 * dim + 32 } else { 6 * dim + [24, 20][kind] };
        assert!(filled >= limit / 10 * 9, "kind {kind}: {filled} of {limit} bytes, and then {error}");
        assert_eq!(index.remove(&[3, 5, u64::MAX]).unwrap(), 2);
        assert_eq!(index.contains(&[3, 4]).unwrap(), [false, true]);
    }
}

#[test]
fn a_small_change_needs_no_second_copy() {
    let is_gpu = device().info().ordinal.is_some();
    let rows = if is_gpu { 400_000 } else { 4000 };
    let base = random(rows, if is_gpu { 128 } else { 32 }, 1);
    let chain = (0..rows * 12).map(|edge| ((edge / 12 + 12 - edge % 12) % rows) as u32);
    let graph = nearwarp::Graph::new(chain.collect(), rows).unwrap();
    let row = random(1, base.dim(), 2);
    let limit = 20 * rows * base.dim();
    for kind in 0..3 {
        let device = open(DeviceOptions::new().memory_limit(limit));
        let shared = DeviceMatrix::new(&device, &base).unwrap();
        let index: Index = match kind {
            0 => FlatIndex::build(&device, &shared, None, &FlatParams::new(Metric::L2)).unwrap().into(),
            1 => {
                IvfFlatIndex::build(&device, &shared, None, &IvfFlatParams::new(Metric::L2).n_lists(4)).unwrap().into()
            }
            _ => CagraIndex::from_graph(&device, &shared, None, &graph, &CagraParams::new(Metric::L2)).unwrap().into(),
        };
        device.release_scratch();
        // This takes all of the device's memory but a third of the index's size.
        let taken = limit - device.memory_in_use() - index.memory_size() / 3;
        let _ballast = DeviceMatrix::new(&device, &Matrix::new(vec![0u8; taken], 1).unwrap()).unwrap();
        (0..3).for_each(|id| index.upsert(&row, &[id]).unwrap());
        assert_eq!(index.get(&[2]).unwrap().to_f32_vec(), row.to_f32_vec());
        assert_eq!(shared.to_host().unwrap().to_f32_vec(), base.to_f32_vec());
    }
}

#[test]
fn a_graph_keeps_its_recall_as_whole_clusters_come_and_go() {
    let is_gpu = device().info().ordinal.is_some();
    let (size, degree, rounds) = if is_gpu { (5000, 32, 60) } else { (60, 12, 10) };
    let cluster = |number: u64| blobs(size, 16, 1, number);
    let first = matrix((0..8).flat_map(|number| cluster(number).to_f32_vec()).collect(), 16);
    let index = CagraIndex::build(device(), &first, None, &CagraParams::new(Metric::L2).graph_degree(degree)).unwrap();
    let size = size as u64;
    for round in 0..rounds {
        index.remove(&Vec::from_iter(round * size..(round + 1) * size)).unwrap();
        // A cluster arrives at once, or in small batches.
        let rows = cluster(round + 8);
        let batch = if round % 2 == 0 { rows.rows() } else { rows.rows() / 20 };
        for first in (0..rows.rows()).step_by(batch) {
            index.add(rows.view().slice(first..first + batch).unwrap(), None).unwrap();
        }
    }
    let ids = Vec::from_iter(rounds * size..(rounds + 8) * size);
    let rows = index.get(&ids).unwrap();
    let picks = Vec::from_iter((0..40).map(|pick| pick * size as u32 / 5));
    let queries = map(&rows.select_rows(&picks).unwrap(), |_, _, value| value + 0.1);
    let found = index.search(&queries, 10, &SearchParams::new()).unwrap();
    let recall = recall(&found, &exact(&rows, Some(&ids), &queries, 10, Metric::L2));
    assert!(recall >= 0.95, "{recall}");
    assert_connected(&index.graph().unwrap());
}

/// Rows that come late and lie together are no fair sample, and rows that drift far need another centre.
#[test]
fn a_flat_index_keeps_its_first_pass_as_its_rows_drift() {
    let rows = if device().info().ordinal.is_some() { 200_000 } else { 8000 };
    let index = FlatIndex::build(device(), &random(rows, DIM, 1), None, &FlatParams::new(Metric::L2)).unwrap();
    let far = |rows, seed| map(&random(rows, DIM, seed), |_, _, value| value + 3e4);
    let quarter = rows as u64 / 4;
    for round in 0..4 {
        index.upsert(&far(rows / 4, round), &Vec::from_iter(round * quarter..(round + 1) * quarter)).unwrap();
    }
    let queries = far(4, 99);
    let stream = device().stream().unwrap();
    let mut output = DeviceNeighbors::new(device(), 4, 3).unwrap();
    index
        .search_into(&DeviceMatrix::new(device(), &queries).unwrap(), 3, &SearchParams::new(), &mut output, &stream)
        .unwrap();
    let present = index.get(&Vec::from_iter(0..rows as u64)).unwrap();
    assert_eq!(output.to_host(&stream).unwrap(), exact(&present, None, &queries, 3, Metric::L2));
    assert_eq!(output.queries_left_to_scan(&stream).unwrap(), 0);
}
