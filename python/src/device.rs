//! A device.

use std::ffi::c_void;
use std::sync::{Arc, Mutex, OnceLock};

use nearwarp::{DeviceOptions, Stream};
use pyo3::prelude::*;

use crate::call::{detached, detached_ok};
use crate::settings::Value;

#[pyclass(frozen, module = "nearwarp._native")]
pub struct Device(pub nearwarp::Device, OnceLock<Stream>);

impl Device {
    /// A stream that is kept, so that its scratch is.
    pub fn stream(&self) -> nearwarp::Result<&Stream> {
        self.1.get().map_or_else(|| self.0.stream().map(|stream| self.1.get_or_init(|| stream)), Ok)
    }
}

/// A device for one call, which works on another library's stream and in its memory.
#[pyclass(frozen, module = "nearwarp._native")]
pub struct LentDevice {
    pub device: nearwarp::Device,
    /// What the lender raised when it was asked for memory.
    raised: Arc<Mutex<Option<PyErr>>>,
}

impl LentDevice {
    /// The outcome of a call, with any exception of the lender's in place of its error.
    pub fn blame<T>(&self, outcome: PyResult<T>) -> PyResult<T> {
        self.raised.lock().ok().and_then(|mut raised| raised.take()).map_or(outcome, Err)
    }
}

#[pymethods]
impl Device {
    /// `allocate` takes a number of bytes, and gives their address or `None`.
    fn lent(&self, stream: usize, allocate: Py<PyAny>) -> LentDevice {
        let raised = Arc::new(Mutex::new(None));
        let failure = raised.clone();
        let allocate = move |bytes: usize| {
            let address = Python::attach(|py| allocate.call1(py, (bytes,))?.extract(py));
            address.unwrap_or_else(|error| {
                _ = failure.lock().map(|mut failure| failure.replace(error));
                None
            })
        };
        // SAFETY: the package passes PyTorch's current stream, and tensors that it allocates on that stream and keeps
        // until the call has returned. PyTorch aligns them, and reuses their memory only in the order of the stream.
        LentDevice { device: unsafe { self.0.lent(stream as *mut c_void, allocate) }, raised }
    }

    #[new]
    fn new(py: Python, name: &str, memory_limit: Option<usize>, threads: &Bound<PyAny>) -> PyResult<Self> {
        let threads: Option<usize> = Value::new("threads", threads).get()?;
        let options = memory_limit.into_iter().fold(DeviceOptions::new(), DeviceOptions::memory_limit);
        let options = threads.into_iter().fold(options, DeviceOptions::threads);
        Ok(Self(detached(py, || nearwarp::Device::open(name, &options))?, OnceLock::new()))
    }

    fn info(&self) -> (String, Option<usize>, usize, Option<usize>, &'static str) {
        let info = self.0.info();
        (info.name.clone(), info.ordinal, info.memory, info.threads, info.architecture)
    }

    fn memory_in_use(&self) -> usize {
        self.0.memory_in_use()
    }

    fn release_scratch(&self, py: Python) -> PyResult<()> {
        detached_ok(py, || {
            crate::returned::free_now();
            self.0.release_scratch();
        })
    }
}
