//! The implementations of [`Ops`].

mod gpu;

use crate::device::Device;
use crate::ops::Ops;

/// The back end that does a device's work. A GPU and the emulator run the same kernels, so they share one.
pub fn ops_of(_device: &Device) -> &'static dyn Ops {
    &gpu::Gpu
}
