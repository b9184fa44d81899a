//! Calling the library: without the GIL, open to Ctrl-C, and with its errors as exceptions.

use std::io;
use std::ops::ControlFlow;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use nearwarp::{Error, Progress};
use pyo3::exceptions::{PyMemoryError, PyOSError, PyRuntimeError, PyValueError};
use pyo3::prelude::*;

use crate::{fork, turns, warnings};

/// Looking for signals takes the GIL, so short calls never do.
const SIGNAL_INTERVAL: Duration = Duration::from_millis(50);

pub fn exception(error: Error) -> PyErr {
    match &error {
        Error::Io { path, cause, .. } => match cause.raw_os_error() {
            // With a number, `OSError` becomes the subclass for it.
            Some(number) => PyOSError::new_err((number, cause.kind().to_string(), path.clone().into_os_string())),
            None => io::Error::new(cause.kind(), error.to_string()).into(),
        },
        Error::OutOfMemory { .. } => PyMemoryError::new_err(error.to_string()),
        Error::InvalidArgument { .. }
        | Error::BadValue { .. }
        | Error::LimitExceeded { .. }
        | Error::BadFile { .. }
        | Error::UnclearFile { .. } => PyValueError::new_err(error.to_string()),
        _ => PyRuntimeError::new_err(error.to_string()),
    }
}

/// Runs `work` without the GIL, and then issues its warnings. Whatever takes a lock of the library goes through here,
/// since the lock's holder may be waiting for the GIL, or may not exist after a fork.
pub fn detached<T: Send>(py: Python, work: impl FnOnce() -> nearwarp::Result<T> + Send) -> PyResult<T> {
    let call = fork::Call::begin(py)?;
    let (outcome, messages) = py.detach(|| {
        turns::end();
        let collected = warnings::collect(work);
        turns::wait();
        collected
    });
    drop(call);
    messages.iter().try_for_each(|message| warnings::warn(py, message))?;
    outcome.map_err(exception)
}

/// [`detached`] for work that cannot fail.
pub fn detached_ok<T: Send>(py: Python, work: impl FnOnce() -> T + Send) -> PyResult<T> {
    detached(py, || Ok(work()))
}

/// Stops one call when a signal's handler or the user's callback raises.
#[derive(Clone)]
pub struct Watch(Arc<Mutex<State>>);

struct State {
    looked: Instant,
    callback: Option<Py<PyAny>>,
    raised: Option<PyErr>,
}

impl Watch {
    pub fn new(callback: Option<Py<PyAny>>) -> Self {
        Self(Arc::new(Mutex::new(State { looked: Instant::now(), callback, raised: None })))
    }

    fn poll(&self, progress: Option<Progress>) -> ControlFlow<()> {
        let Ok(mut state) = self.0.lock() else { return ControlFlow::Break(()) };
        if state.raised.is_none() && (state.callback.is_some() || state.looked.elapsed() >= SIGNAL_INTERVAL) {
            let outcome = Python::attach(|py| match (py.check_signals()?, &state.callback, progress) {
                ((), Some(callback), Some(at)) => callback.call1(py, (at.done, at.total)).map(drop),
                _ => Ok(()),
            });
            (state.raised, state.looked) = (outcome.err(), Instant::now());
        }
        if state.raised.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }

    pub fn callback(&self) -> impl Fn(Progress) -> ControlFlow<()> + Send + Sync + 'static {
        let watch = self.clone();
        move |progress| watch.poll(Some(progress))
    }

    /// As [`detached`], with the exception that stopped the work in place of its error.
    pub fn run<T: Send>(&self, py: Python, work: impl FnOnce() -> nearwarp::Result<T> + Send) -> PyResult<T> {
        let outcome = detached(py, work);
        self.0.lock().ok().and_then(|mut state| state.raised.take()).map_or(outcome, Err)
    }

    /// A writer that fails once the call is to stop.
    pub fn over<W>(&self, writer: W) -> Watched<'_, W> {
        Watched(self, writer)
    }
}

pub struct Watched<'a, W>(&'a Watch, W);

impl<W: io::Write> io::Write for Watched<'_, W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.poll(None).is_break() { Err(io::Error::other(Error::Cancelled)) } else { self.1.write(bytes) }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.1.flush()
    }
}
