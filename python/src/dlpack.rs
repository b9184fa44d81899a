//! DLPack's structures, and the capsules that carry them.

use std::ffi::{CStr, c_void};
use std::ptr::{self, NonNull};

use pyo3::exceptions::PyValueError;
use pyo3::ffi;
use pyo3::prelude::*;

pub const CPU: i32 = 1;
pub const CUDA: i32 = 2;
pub const PINNED: i32 = 3;
pub const MANAGED: i32 = 13;

#[repr(C)]
#[derive(Clone, Copy, PartialEq)]
pub struct DataType {
    code: u8,
    bits: u8,
    lanes: u16,
}

impl DataType {
    pub const F16: Self = Self::new(2, 16);
    pub const F32: Self = Self::new(2, 32);
    pub const F64: Self = Self::new(2, 64);
    pub const BF16: Self = Self::new(4, 16);
    pub const I8: Self = Self::new(0, 8);
    pub const I32: Self = Self::new(0, 32);
    pub const I64: Self = Self::new(0, 64);
    pub const U8: Self = Self::new(1, 8);

    pub const fn new(code: u8, bits: u8) -> Self {
        Self { code, bits, lanes: 1 }
    }

    pub fn size(self) -> usize {
        usize::from(self.bits / 8)
    }
}

#[repr(C)]
struct Raw {
    data: *mut c_void,
    device: [i32; 2],
    ndim: i32,
    dtype: DataType,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

#[repr(C)]
struct Unversioned {
    tensor: Raw,
    context: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut Self)>,
}

#[repr(C)]
struct Versioned {
    version: [u32; 2],
    context: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut Self)>,
    flags: u64,
    tensor: Raw,
}

/// An array in memory. Strides count elements.
#[derive(Clone)]
pub struct Layout {
    pub address: usize,
    /// A kind of device, and its number.
    pub device: [i32; 2],
    pub dtype: DataType,
    pub shape: Vec<i64>,
    pub strides: Vec<i64>,
}

pub fn dense_strides(shape: &[i64]) -> Vec<i64> {
    (1..=shape.len()).map(|axis| shape[axis..].iter().product()).collect()
}

/// A producer's array, which is given back when this is dropped.
pub struct Loan(NonNull<c_void>, bool);

// SAFETY: DLPack lets any thread call the deleter, which is all that is done with the pointer.
unsafe impl Send for Loan {}
// SAFETY: a shared reference does nothing.
unsafe impl Sync for Loan {}

impl Drop for Loan {
    fn drop(&mut self) {
        let old = self.0.as_ptr().cast::<Unversioned>();
        let new = self.0.as_ptr().cast::<Versioned>();
        // SAFETY: the pointer has the type that the flag says, and its deleter is called this once.
        unsafe {
            if self.1 {
                (*new).deleter.map(|delete| delete(new))
            } else {
                (*old).deleter.map(|delete| delete(old))
            };
        }
    }
}

const NAMES: [(&CStr, &CStr); 2] =
    [(c"dltensor", c"used_dltensor"), (c"dltensor_versioned", c"used_dltensor_versioned")];

/// Consumes a capsule.
pub fn take(capsule: &Bound<PyAny>) -> PyResult<(Layout, Loan)> {
    let object = capsule.as_ptr();
    // SAFETY: the GIL is held. A valid capsule of either name points to a structure of that kind, whose first version
    // has these fields. Renaming it makes the deleter ours to call.
    unsafe {
        let is_named = |(name, _): &(&CStr, &CStr)| ffi::PyCapsule_IsValid(object, name.as_ptr()) != 0;
        let refuse = || PyValueError::new_err("`__dlpack__` gave no unused DLPack capsule of version 1 or below");
        let kind = NAMES.iter().position(is_named).ok_or_else(refuse)?;
        let managed = NonNull::new(ffi::PyCapsule_GetPointer(object, NAMES[kind].0.as_ptr())).ok_or_else(refuse)?;
        let raw = match kind {
            0 => &managed.cast::<Unversioned>().as_ref().tensor,
            _ if managed.cast::<[u32; 2]>().as_ref()[0] == 1 => &managed.cast::<Versioned>().as_ref().tensor,
            _ => return Err(refuse()),
        };
        ffi::PyCapsule_SetName(object, NAMES[kind].1.as_ptr());
        let read = |values: *const i64| Vec::from_iter((0..raw.ndim as usize).map(|axis| *values.add(axis)));
        let shape = read(raw.shape);
        let strides = if raw.strides.is_null() { dense_strides(&shape) } else { read(raw.strides) };
        let address = raw.data as usize + raw.byte_offset as usize;
        Ok((Layout { address, device: raw.device, dtype: raw.dtype, shape, strides }, Loan(managed, kind == 1)))
    }
}

#[repr(C)]
struct Lent {
    managed: Unversioned,
    layout: Layout,
    owner: Box<dyn Send>,
}

/// A capsule that holds on to `owner`, which keeps the array valid. It is of the older kind, which every consumer
/// takes.
pub fn lend(py: Python, layout: Layout, owner: impl Send + 'static) -> PyResult<Py<PyAny>> {
    unsafe extern "C" fn delete(managed: *mut Unversioned) {
        // SAFETY: it is the first field of the box that `lend` made.
        drop(unsafe { Box::from_raw(managed.cast::<Lent>()) });
    }
    unsafe extern "C" fn delete_if_unused(capsule: *mut ffi::PyObject) {
        // SAFETY: a capsule that still has its name still owns its pointer.
        unsafe {
            if ffi::PyCapsule_IsValid(capsule, NAMES[0].0.as_ptr()) != 0 {
                delete(ffi::PyCapsule_GetPointer(capsule, NAMES[0].0.as_ptr()).cast());
            }
        }
    }
    let tensor = Raw {
        data: layout.address as *mut c_void,
        device: layout.device,
        ndim: layout.shape.len() as i32,
        dtype: layout.dtype,
        shape: layout.shape.as_ptr(),
        strides: layout.strides.as_ptr(),
        byte_offset: 0,
    };
    let managed = Unversioned { tensor, context: ptr::null_mut(), deleter: Some(delete) };
    let lent = Box::into_raw(Box::new(Lent { managed, layout, owner: Box::new(owner) }));
    // SAFETY: the GIL is held, the name is static, and the box keeps the shape and the strides.
    unsafe {
        let capsule = ffi::PyCapsule_New(lent.cast(), NAMES[0].0.as_ptr(), Some(delete_if_unused));
        Bound::from_owned_ptr_or_err(py, capsule).map(Bound::unbind)
    }
}
