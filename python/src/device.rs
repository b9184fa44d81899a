//! A device.

use std::sync::OnceLock;

use nearwarp::{DeviceOptions, Stream};
use pyo3::prelude::*;

use crate::call::{detached, detached_ok};
use crate::warnings;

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
    fn new(py: Python, name: &str, memory_limit: Option<usize>) -> PyResult<Self> {
        let options = memory_limit.into_iter().fold(DeviceOptions::new(), DeviceOptions::memory_limit);
        // The library warns only of the first fall to the emulator. The Python class warns of each, in its place.
        let device = detached(py, || warnings::collect(|| nearwarp::Device::open(name, &options)).0)?;
        Ok(Self(device, OnceLock::new()))
    }

    fn info(&self) -> (String, Option<usize>, usize) {
        let info = self.0.info();
        (info.name.clone(), info.ordinal, info.memory)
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
