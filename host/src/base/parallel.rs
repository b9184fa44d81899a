//! The library's own pools of CPU threads.
//!
//! Rayon's global pool cannot be used: a forked child inherits its queues without its threads, and would wait for ever.
//! So every parallel loop goes through this module, which gives each process pools of its own.

use std::num::NonZero;
use std::sync::OnceLock;
use std::{panic, process, thread};

use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

/// Some threads, which start when they are first needed.
pub struct Threads {
    /// If this is absent, there is one for each core.
    count: Option<usize>,
    first: OnceLock<Box<Pool>>,
}

struct Pool {
    process: u32,
    threads: ThreadPool,
    /// The pool of a forked child. The parent's stays in place there, since dropping it would signal its threads.
    successor: OnceLock<Box<Pool>>,
}

pub static ALL_CORES: Threads = Threads { count: None, first: OnceLock::new() };

/// The number of cores that this process may use.
pub fn cores() -> usize {
    thread::available_parallelism().map_or(1, NonZero::get)
}

impl Threads {
    pub fn new(count: usize) -> Self {
        Self { count: Some(count), first: OnceLock::new() }
    }

    fn pool(&self) -> &ThreadPool {
        let process = process::id();
        let start = || {
            let builder = ThreadPoolBuilder::new().num_threads(self.count.unwrap_or_default());
            let builder = builder.thread_name(|number| format!("nearwarp-{number}"));
            let threads = builder.build().expect("the system refused to start a thread");
            Box::new(Pool { process, threads, successor: OnceLock::new() })
        };
        let mut pool = self.first.get_or_init(start);
        while pool.process != process {
            pool = pool.successor.get_or_init(start);
        }
        &pool.threads
    }

    /// Runs `work`, whose parallel iterators then use these threads. The calling thread sleeps meanwhile.
    pub fn install<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let pool = self.pool();
        let is_foreign_worker = rayon::current_thread_index().is_some() && pool.current_thread_index().is_none();
        if !is_foreign_worker {
            return pool.install(work);
        }
        // A worker of the caller's pool would take up that pool's other jobs while it waited, and one of those could
        // want a lock that this thread holds. So a plain thread hands the work over, and this one only sleeps.
        let outcome = thread::scope(|scope| scope.spawn(|| pool.install(work)).join());
        outcome.unwrap_or_else(|panic| panic::resume_unwind(panic))
    }
}

/// Runs `work`, whose parallel iterators then use all the cores.
pub fn install<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    ALL_CORES.install(work)
}

/// Calls `body` for each item, giving each thread at least `min_len` of them.
pub fn for_each<I: IndexedParallelIterator>(items: I, min_len: usize, body: impl Fn(I::Item) + Send + Sync) {
    let is_split = items.len() >= 2 * min_len;
    let run = || items.with_min_len(min_len).for_each(body);
    // Rayon runs a loop that it cannot split on the calling thread, which spares small calls the handover.
    if is_split { install(run) } else { run() }
}

/// Sorts on all threads if that is worth the handover.
pub fn sort<T: Ord + Send>(values: &mut [T]) {
    const MIN_PARALLEL_LEN: usize = 1 << 14;
    if values.len() < MIN_PARALLEL_LEN { values.sort_unstable() } else { install(|| values.par_sort_unstable()) }
}
