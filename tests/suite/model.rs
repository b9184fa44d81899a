//! Random changes, saves and searches of every kind of index, against a model made of plain vectors.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use nearwarp::{
    Device, DeviceMatrix, DeviceOptions, Error, Filter, IdSet, Index, KeptRows, Matrix, Metric, Neighbors, SearchParams,
};

use crate::graph::assert_connected;
use crate::living::{DIM, KINDS, build_keeping, bytes_of, thorough};
use crate::oracle::verify;
use crate::snapshots::save_around;
use crate::support::*;

const K: usize = 8;

#[derive(Clone, Debug)]
enum Step {
    Add(Matrix),
    Upsert(Matrix, Vec<u64>),
    Remove(Vec<u64>),
    Reserve(usize),
    Compact,
}

#[derive(Clone)]
struct Model {
    rows: BTreeMap<u64, Vec<f32>>,
    next_id: u64,
    metric: Metric,
}

impl Model {
    /// An index and its model. The kinds take turns with the metrics at sharing their rows, and at keeping them on the
    /// host.
    fn start(device: &Device, kind: usize, metric: usize, rows: usize) -> (Index, Self) {
        let base = random(rows, 4 * DIM.div_ceil(4), 1);
        let resident = DeviceMatrix::new(device, &base).unwrap();
        let (given, place) = match (kind + metric) % 3 {
            0 => (base.view(), KeptRows::Device),
            1 => (resident.view(), KeptRows::Device),
            _ => (base.view(), KeptRows::Host),
        };
        let index = build_keeping(device, kind, given, None, METRICS[metric], place).unwrap();
        let model = (0..rows).map(|row| (row as u64, base.row_f32(row).unwrap())).collect();
        (index, Self { rows: model, next_id: rows as u64, metric: METRICS[metric] })
    }

    fn random_step(&self, dim: usize, dice: &mut fastrand::Rng) -> Step {
        let count = [1, 3, 60][dice.usize(..3)];
        let mut ids = Vec::from_iter((0..count).map(|_| dice.u64(..self.next_id + 9)));
        ids.sort_unstable();
        ids.dedup();
        dice.shuffle(&mut ids);
        let rows = random(ids.len(), dim, dice.u64(..));
        match dice.usize(..12) {
            0..3 => Step::Add(rows),
            3..7 => Step::Upsert(rows, ids),
            7..10 => Step::Remove([&ids[..], &ids[..1]].concat()),
            10 => Step::Reserve(dice.usize(..900)),
            _ => Step::Compact,
        }
    }

    fn insert(&mut self, rows: &Matrix, ids: impl Iterator<Item = u64>) {
        for (row, id) in ids.enumerate() {
            self.rows.insert(id, rows.row_f32(row).unwrap());
            self.next_id = self.next_id.max(id + 1);
        }
    }

    /// The model after a step.
    fn after(&self, step: &Step) -> Self {
        let mut next = self.clone();
        match step {
            Step::Add(rows) => next.insert(rows, self.next_id..self.next_id + rows.rows() as u64),
            Step::Upsert(rows, ids) => next.insert(rows, ids.iter().copied()),
            Step::Remove(ids) => next.rows.retain(|id, _| !ids.contains(id)),
            Step::Reserve(_) | Step::Compact => {}
        }
        next
    }

    fn ids_and_rows(&self, dim: usize) -> (Vec<u64>, Matrix) {
        (self.rows.keys().copied().collect(), matrix(self.rows.values().flatten().copied().collect(), dim))
    }

    /// Checks an index's rows and its exact results.
    #[track_caller]
    fn check(&self, index: &Index, queries: &Matrix) -> Neighbors {
        let (ids, rows) = self.ids_and_rows(index.dim());
        assert_eq!(index.len(), ids.len());
        assert_eq!(index.get(&ids).unwrap().to_f32_vec(), rows.to_f32_vec());
        let all_ids = Vec::from_iter(0..self.next_id + 9);
        assert_eq!(
            index.contains(&all_ids).unwrap(),
            Vec::from_iter(all_ids.iter().map(|id| self.rows.contains_key(id)))
        );
        let found = index.search(queries, K, &thorough()).unwrap();
        verify(&found, &rows, queries, self.metric, |_, row| Some(ids[row]));
        found
    }
}

fn apply(index: &Index, step: &Step) -> nearwarp::Result<()> {
    match step {
        Step::Add(rows) => index.add(rows, None),
        Step::Upsert(rows, ids) => index.upsert(rows, ids),
        Step::Remove(ids) => index.remove(ids).map(drop),
        Step::Reserve(rows) => index.reserve(*rows),
        Step::Compact => index.compact(),
    }
}

fn every_kind_and_metric() -> impl Iterator<Item = (usize, usize, fastrand::Rng)> {
    (0..KINDS * 3).map(|case| (case / 3, case % 3, fastrand::Rng::with_seed(case as u64)))
}

/// Some of the steps run in the middle of a save, which keeps an old version in use.
#[test]
fn random_steps_agree_with_the_model() {
    // The filter stays valid through every change.
    let odd = Filter::allow(IdSet::bitset(vec![0xaaaa_aaaa_aaaa_aaaa; 100]));
    for (kind, metric, mut dice) in every_kind_and_metric() {
        let (index, mut model) = Model::start(device(), kind, metric, 530);
        let dim = index.dim();
        // This many queries get a first pass in a flat index.
        let queries = random(if kind == 0 { 40 } else { 3 }, dim, 2);
        let mut take_steps = |model: &mut Model| {
            for _ in 0..3 {
                let step = model.random_step(dim, &mut dice);
                apply(&index, &step).unwrap();
                *model = model.after(&step);
            }
            let truth = model.check(&index, &queries);
            assert_eq!(index.search(&queries, K, &thorough().tensor_cores(true)).unwrap(), truth);
            let (ids, rows) = model.ids_and_rows(dim);
            let filtered = index.search(&queries, K, &thorough().filter(&odd)).unwrap();
            verify(&filtered, &rows, &queries, model.metric, |_, row| Some(ids[row]).filter(|id| id % 2 == 1));
            let recall = recall(&index.search(&queries, K, &SearchParams::new()).unwrap(), &truth);
            assert!(recall >= 0.85, "kind {kind}, metric {metric}: {recall}");
            if let Index::Cagra(graph) = &index {
                assert_connected(&graph.graph().unwrap());
            }
        };
        for _ in 0..2 {
            take_steps(&mut model);
            let before = model.clone();
            let wanted = bytes_of(&index);
            let saved = save_around(&index, || (0..2).for_each(|_| take_steps(&mut model)));
            assert!(saved == wanted, "kind {kind}, metric {metric}");
            before.check(&nearwarp::open_from(device(), &saved[..]).unwrap(), &queries);
        }
        take_steps(&mut model);
    }
}

#[test]
fn other_threads_see_only_versions_of_the_model() {
    for (kind, metric, mut dice) in every_kind_and_metric() {
        let (index, mut model) = Model::start(device(), kind, metric, 150);
        let query = random(1, index.dim(), 2);
        // The ids of every version that has been or is about to be published.
        let versions = Mutex::new(vec![Vec::from_iter(model.rows.keys().copied())]);
        let is_over = AtomicBool::new(false);
        let watch = |read: &(dyn Fn() -> Neighbors + Sync)| {
            while !is_over.load(Ordering::Relaxed) {
                let earliest = versions.lock().unwrap().len().saturating_sub(2);
                let mut ids = Vec::from_iter(read().row(0).map(|(id, _)| id).filter(|id| *id != nearwarp::MISSING));
                ids.sort_unstable();
                assert!(versions.lock().unwrap()[earliest..].contains(&ids), "kind {kind}, metric {metric}");
            }
        };
        let everything = |index: &Index| index.search(&query, 512, &thorough().tensor_cores(true)).unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| watch(&|| everything(&index)));
            scope.spawn(|| watch(&|| everything(&nearwarp::open_from(device(), &bytes_of(&index)[..]).unwrap())));
            let outcome = (0..6).try_for_each(|_| {
                let step = model.random_step(index.dim(), &mut dice);
                model = model.after(&step);
                versions.lock().unwrap().push(model.rows.keys().copied().collect());
                apply(&index, &step)
            });
            is_over.store(true, Ordering::Relaxed);
            outcome.unwrap();
        });
        model.check(&index, &query);
    }
}

#[test]
fn each_allocation_of_each_step_may_fail() {
    for (kind, metric, _) in every_kind_and_metric() {
        let device = open(DeviceOptions::new());
        let (index, mut model) = Model::start(&device, kind, metric, 54);
        let rows = random(2, index.dim(), 3);
        let steps = match metric {
            0 => [Step::Upsert(rows.clone(), vec![90, 3]), Step::Compact],
            1 => [Step::Remove(vec![5, 53]), Step::Add(rows.clone())],
            _ => [Step::Reserve(300), Step::Upsert(rows.clone(), vec![0, 53])],
        };
        for step in steps {
            let saved = bytes_of(&index);
            for allowed in 0.. {
                device.allow_allocations(allowed);
                let outcome = apply(&index, &step);
                device.allow_allocations(usize::MAX);
                let Err(error) = outcome else { break };
                assert!(matches!(error, Error::OutOfMemory { .. }), "{error}");
                assert!(bytes_of(&index) == saved, "kind {kind}, {step:?}, allocation {allowed}");
                device.release_scratch();
                assert_eq!(device.memory_in_use(), index.memory_size(), "kind {kind}, {step:?}, allocation {allowed}");
            }
            model = model.after(&step);
            model.check(&index, &rows);
        }
    }
}
