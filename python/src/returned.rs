//! Freeing the GPU memory that consumers of our arrays have given back.
//!
//! A consumer gives memory back while its kernels may still be queued to read it, on any stream. So the memory is set
//! aside, and freed after a wait for the whole GPU. It comes back in a destructor, which may hold the GIL, so a
//! background thread does the waiting.

use std::process;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};

use nearwarp::Device;
use pyo3::prelude::*;

/// One wait for the GPU is shared by this many arrays, or by this many bytes.
const BATCH_ARRAYS: usize = 64;
const BATCH_BYTES: usize = 256 << 20;

/// Memory on a GPU, which dropping `owner` frees.
pub struct Allocation {
    pub device: Device,
    pub bytes: usize,
    pub owner: Box<dyn Send>,
}

struct Returned {
    waiting: Vec<Allocation>,
    /// The thread that frees the last batch, and the process that it belongs to.
    worker: Option<(JoinHandle<()>, u32)>,
    /// Set when Python exits. A thread that started later could call the driver while that shuts down.
    is_closed: bool,
}

static RETURNED: Mutex<Returned> = Mutex::new(Returned { waiting: Vec::new(), worker: None, is_closed: false });

fn returned() -> MutexGuard<'static, Returned> {
    RETURNED.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Returned {
    fn has_batch(&self) -> bool {
        let bytes: usize = self.waiting.iter().map(|allocation| allocation.bytes).sum();
        self.waiting.len() >= BATCH_ARRAYS || bytes >= BATCH_BYTES
    }

    fn is_busy(&self) -> bool {
        self.worker.as_ref().is_some_and(|(thread, _)| !thread.is_finished())
    }
}

/// Sets memory aside to be freed. It never waits for the GPU.
pub fn give_back(allocation: Allocation) {
    let mut returned = returned();
    returned.waiting.push(allocation);
    if returned.has_batch() && !returned.is_busy() && !returned.is_closed {
        let batch = std::mem::take(&mut returned.waiting);
        returned.worker = Some((thread::spawn(|| wait_and_free(batch)), process::id()));
    }
}

/// Frees all that has been given back, and waits for that. The caller must not hold the GIL.
pub fn free_now() {
    let batch = std::mem::take(&mut returned().waiting);
    wait_and_free(batch);
    join_worker();
}

/// Lets the background thread finish before the driver shuts down.
#[pyfunction]
pub fn stop_freeing(py: Python) {
    returned().is_closed = true;
    py.detach(join_worker);
}

fn join_worker() {
    let worker = returned().worker.take();
    match worker {
        Some((thread, owner)) if owner == process::id() => _ = thread.join(),
        // A forked child has its parent's handle, but not the thread.
        inherited => std::mem::forget(inherited),
    }
}

fn wait_and_free(batch: Vec<Allocation>) {
    for same_gpu in batch.chunk_by(|a, b| a.device.info().ordinal == b.device.info().ordinal) {
        // A GPU that cannot be waited for runs nothing more.
        _ = same_gpu[0].device.wait_for_others();
    }
    batch.into_iter().for_each(|allocation| drop(allocation.owner));
}
