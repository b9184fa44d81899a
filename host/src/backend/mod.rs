//! The implementations of [`Ops`], and the rules that they share so as to agree.

mod centring;
mod compact;
mod cpu;
mod gpu;
mod walk_shape;

pub use self::compact::{compress_rows, fit_codes, is_out_of_range};
use crate::device::Device;
use crate::ops::Ops;

/// The back end that does a device's work. A GPU and the emulator run the same kernels, so they share one.
pub fn ops_of(device: &Device) -> &'static dyn Ops {
    device.processor().map_or(&gpu::Gpu, |processor| processor)
}
