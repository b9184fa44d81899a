//! Refusing to run in a process that was forked in the middle of a call.
//!
//! A child gets its parent's locks as they were, but not the threads that hold them. If no call was under way, none is
//! held, and the child can use the library.

use std::marker::PhantomData;
use std::process;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicUsize};

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

/// The calls that are under way, and the process that made them. The GIL orders all access, and a fork holds it too.
static CALLS: AtomicUsize = AtomicUsize::new(0);
static PROCESS: AtomicU32 = AtomicU32::new(0);

/// Counts as a call under way until it is dropped.
pub struct Call<'py>(PhantomData<Python<'py>>);

impl<'py> Call<'py> {
    pub fn begin(_holding_gil: Python<'py>) -> PyResult<Self> {
        let process = process::id();
        if CALLS.load(Relaxed) > 0 && PROCESS.load(Relaxed) != process {
            return Err(PyRuntimeError::new_err(
                "this process was forked while its parent was inside a call of nearwarp, so it cannot use nearwarp; \
                 start child processes with `spawn` or `forkserver`",
            ));
        }
        PROCESS.store(process, Relaxed);
        CALLS.fetch_add(1, Relaxed);
        Ok(Self(PhantomData))
    }
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        CALLS.fetch_sub(1, Relaxed);
    }
}
