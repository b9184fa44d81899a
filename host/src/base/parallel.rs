//! The library's own pool of CPU threads.
//!
//! Rayon's global pool cannot be used: a forked child inherits its queues without its threads, and would wait for ever.
//! So every parallel loop goes through this module, which gives each process a pool of its own.

use std::sync::OnceLock;
use std::{panic, process, thread};

use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

struct Pool {
    process: u32,
    threads: ThreadPool,
    /// The pool of a forked child. The parent's stays in place there, since dropping it would signal its threads.
    successor: OnceLock<Box<Pool>>,
}

fn pool() -> &'static ThreadPool {
    static FIRST: OnceLock<Box<Pool>> = OnceLock::new();
    let process = process::id();
    let start = || {
        let builder = ThreadPoolBuilder::new().thread_name(|number| format!("nearwarp-{number}"));
        let threads = builder.build().expect("the system refused to start a thread");
        Box::new(Pool { process, threads, successor: OnceLock::new() })
    };
    let mut pool = FIRST.get_or_init(start);
    while pool.process != process {
        pool = pool.successor.get_or_init(start);
    }
    &pool.threads
}

/// Runs `work`, whose parallel iterators then use this process's pool.
pub fn install<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    let pool = pool();
    let is_foreign_worker = rayon::current_thread_index().is_some() && pool.current_thread_index().is_none();
    if !is_foreign_worker {
        return pool.install(work);
    }
    // A worker of the caller's pool would take up that pool's other jobs while it waited, and one of those could want a
    // lock that this thread holds. So a plain thread hands the work over, and this one only sleeps.
    let outcome = thread::scope(|scope| scope.spawn(|| pool.install(work)).join());
    outcome.unwrap_or_else(|panic| panic::resume_unwind(panic))
}

/// Calls `body` for each item, giving each thread at least `min_len` of them.
pub fn for_each<I: IndexedParallelIterator>(items: I, min_len: usize, body: impl Fn(I::Item) + Send + Sync) {
    let is_split = items.len() >= 2 * min_len;
    let run = || items.with_min_len(min_len).for_each(body);
    // Rayon runs a loop that it cannot split on the calling thread, which spares small calls the handover.
    if is_split { install(run) } else { run() }
}

/// Sorts on all threads if that is worth the handover.
pub fn sort(values: &mut [u64]) {
    const MIN_PARALLEL_LEN: usize = 1 << 14;
    if values.len() < MIN_PARALLEL_LEN { values.sort_unstable() } else { install(|| values.par_sort_unstable()) }
}
