//! A device.

use std::sync::OnceLock;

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

#[pymethods]
impl Device {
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
