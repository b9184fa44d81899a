//! Plain runs of numbers, on the device or borrowed from either side.

use std::ffi::c_void;

use crate::base::{Error, Result};
use crate::device::{Buffer, Device, Work};

mod sealed {
    pub trait Sealed: bytemuck::Pod + Send + Sync + std::fmt::Debug {}
}

/// `u64`, `i32`, `i64`, `f32` or `f64`.
pub trait Number: sealed::Sealed {}

macro_rules! numbers {
    ($($number:ty),*) => {$(
        impl sealed::Sealed for $number {}
        impl Number for $number {}
    )*};
}
numbers!(u64, i32, i64, f32, f64);

/// Numbers in device memory. They never change, and clones share them.
#[derive(Clone, Debug)]
pub struct DeviceArray<T> {
    pub(crate) device: Device,
    pub(crate) buffer: Buffer<T>,
}

impl<T: Number> DeviceArray<T> {
    /// Copies numbers to the device.
    pub fn new(device: &Device, values: &[T]) -> Result<Self> {
        Ok(Self::over(device, device.upload(values)?))
    }

    /// Wraps `len` numbers that something else allocated, with no copy.
    ///
    /// # Safety
    /// As for [`crate::DeviceMatrix::from_raw`].
    pub unsafe fn from_raw(device: &Device, pointer: *const T, len: usize, stream: *mut c_void) -> Result<Self> {
        if !pointer.is_aligned() {
            return Err(Error::invalid("pointer", "is not aligned to its element type"));
        }
        // SAFETY: passed on to the caller.
        Ok(Self::over(device, unsafe { device.borrow(pointer as u64, len, stream) }?))
    }

    pub(crate) fn over(device: &Device, buffer: Buffer<T>) -> Self {
        Self { device: device.clone(), buffer }
    }

    /// How many numbers there are.
    pub fn len(&self) -> usize {
        self.buffer.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The device that holds them.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// The device address of the first.
    pub fn as_ptr(&self) -> *const T {
        self.buffer.address() as *const T
    }

    /// A copy on the host.
    pub fn to_host(&self) -> Result<Vec<T>> {
        self.device.read(&self.buffer)
    }
}

/// Borrowed numbers. A slice, an array, a `Vec` and a [`DeviceArray`] convert into it by reference.
#[derive(Clone, Copy, Debug)]
pub struct ArrayView<'a, T>(Place<'a, T>);

#[derive(Clone, Copy, Debug)]
enum Place<'a, T> {
    Host(&'a [T]),
    Device(&'a DeviceArray<T>),
}

impl<T: Number> ArrayView<'_, T> {
    pub(crate) fn len(&self) -> usize {
        match self.0 {
            Place::Host(values) => values.len(),
            Place::Device(array) => array.len(),
        }
    }

    /// The numbers on the device: shared if they are there already, and else copied.
    pub(crate) fn on_device(&self, argument: &'static str, work: &mut Work) -> Result<Buffer<T>> {
        match self.0 {
            Place::Host(values) => work.upload_new(values),
            Place::Device(array) => work.device.check_same(argument, &array.device).map(|()| array.buffer.clone()),
        }
    }
}

impl<'a, T: Number> From<&'a [T]> for ArrayView<'a, T> {
    fn from(values: &'a [T]) -> Self {
        Self(Place::Host(values))
    }
}

impl<'a, T: Number, const N: usize> From<&'a [T; N]> for ArrayView<'a, T> {
    fn from(values: &'a [T; N]) -> Self {
        Self(Place::Host(values))
    }
}

impl<'a, T: Number> From<&'a Vec<T>> for ArrayView<'a, T> {
    fn from(values: &'a Vec<T>) -> Self {
        Self(Place::Host(values))
    }
}

impl<'a, T: Number> From<&'a DeviceArray<T>> for ArrayView<'a, T> {
    fn from(array: &'a DeviceArray<T>) -> Self {
        Self(Place::Device(array))
    }
}
