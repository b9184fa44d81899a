//! The cores that the device `cpu` may use, and sharing loops out among them.

use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use rayon::prelude::*;

use super::instructions::Instructions;
use crate::base::lock;
use crate::base::parallel::{ALL_CORES, Threads, cores};

/// Waking other threads takes about this many nanoseconds, so no task is made shorter.
const MIN_TASK_NANOS: usize = 30_000;
/// With this many tasks for each, threads finish at about the same time though their tasks differ.
const TASKS_PER_THREAD: usize = 8;

pub struct Processor {
    pub instructions: Instructions,
    pub threads: usize,
    /// This is absent if the library's threads on all the cores are used.
    own_threads: Option<Threads>,
}

impl Processor {
    /// Devices with the same settings share one processor, so that together they never run on more threads.
    pub fn of(instructions: Instructions, threads: usize) -> &'static Self {
        static KNOWN: Mutex<Vec<&'static Processor>> = Mutex::new(Vec::new());
        let mut known = lock(&KNOWN);
        if let Some(same) = known.iter().find(|other| other.instructions == instructions && other.threads == threads) {
            return same;
        }
        let own_threads = (threads < cores()).then(|| Threads::new(threads));
        let processor = Box::leak(Box::new(Self { instructions, threads, own_threads }));
        known.push(processor);
        processor
    }

    /// Calls `body` with consecutive ranges of `0..len`, and returns its results in order. An item takes roughly
    /// `item_nanos`. Short work stays on the calling thread, and for any other that thread sleeps.
    pub fn map<T: Send>(&self, len: usize, item_nanos: usize, body: impl Fn(Range<usize>) -> T + Sync) -> Vec<T> {
        let shortest = MIN_TASK_NANOS.div_ceil(item_nanos.max(1));
        if self.threads == 1 || len < 2 * shortest {
            return Vec::from_iter((len > 0).then(|| body(0..len)));
        }
        let task_len = shortest.max(len.div_ceil(TASKS_PER_THREAD * self.threads));
        let run = |task: usize| body(task * task_len..len.min((task + 1) * task_len));
        let threads = self.own_threads.as_ref().unwrap_or(&ALL_CORES);
        threads.install(|| (0..len.div_ceil(task_len)).into_par_iter().with_max_len(1).map(run).collect())
    }

    /// [`Self::map`] with one result for each item.
    pub fn collect<T: Send>(&self, len: usize, item_nanos: usize, body: impl Fn(usize) -> T + Sync) -> Vec<T> {
        self.collect_with(len, item_nanos, |(), item| body(item))
    }

    /// [`Self::collect`], with some scratch that each task keeps from one item to the next.
    pub fn collect_with<S: Default, T: Send>(
        &self,
        len: usize,
        item_nanos: usize,
        body: impl Fn(&mut S, usize) -> T + Sync,
    ) -> Vec<T> {
        let parts = self.map(len, item_nanos, |range| {
            let mut scratch = S::default();
            Vec::from_iter(range.map(|item| body(&mut scratch, item)))
        });
        let mut all = Vec::with_capacity(len);
        parts.into_iter().for_each(|part| all.extend(part));
        all
    }

    /// [`Self::map`] with no results.
    pub fn for_ranges(&self, len: usize, item_nanos: usize, body: impl Fn(Range<usize>) + Sync) {
        self.map(len, item_nanos, body);
    }

    pub fn for_each(&self, len: usize, item_nanos: usize, body: impl Fn(usize) + Sync) {
        self.for_ranges(len, item_nanos, |range| range.for_each(&body));
    }

    /// Starts the items in their order, each on the next thread that is free. If the longest come first, no thread is
    /// left with much work when the others have finished. A thread keeps some scratch from one item to the next.
    pub fn for_each_in_turn<T: Sync, S: Default>(
        &self,
        items: &[T],
        item_nanos: usize,
        body: impl Fn(&mut S, &T) + Sync,
    ) {
        let next = AtomicUsize::new(0);
        let threads = self.threads.min(items.len());
        self.for_ranges(threads, item_nanos * items.len() / threads.max(1), |_| {
            let mut scratch = S::default();
            while let Some(item) = items.get(next.fetch_add(1, Ordering::Relaxed)) {
                body(&mut scratch, item);
            }
        });
    }
}
