//! The device's primary context, and the driver objects that live in it.

use std::ptr;
use std::sync::Arc;

use cust::sys;

use super::status::{driver, fetch};
use crate::base::Result;

/// The context that PyTorch and cudarc also use. It is pushed for each call, so the caller's stays as it was.
pub struct Context {
    device: sys::CUdevice,
    raw: sys::CUcontext,
}

// SAFETY: the driver's API may be called from any thread.
unsafe impl Send for Context {}
// SAFETY: as above.
unsafe impl Sync for Context {}

/// Keeps a context current on this thread.
pub struct Current(std::marker::PhantomData<*const ()>);

impl Drop for Current {
    fn drop(&mut self) {
        // SAFETY: undoes the push that made this value, on the same thread.
        unsafe { sys::cuCtxPopCurrent_v2(&mut ptr::null_mut()) };
    }
}

type Destroy<T> = unsafe extern "C" fn(*mut T) -> sys::CUresult;

impl Context {
    pub fn retain(device: sys::CUdevice) -> Result<Arc<Self>> {
        // SAFETY: writes only to its first argument.
        Ok(Arc::new(Self { device, raw: unsafe { fetch!(cuDevicePrimaryCtxRetain(device)) }? }))
    }

    pub fn enter(&self) -> Result<Current> {
        // SAFETY: the context is retained.
        unsafe { driver!(cuCtxPushCurrent_v2(self.raw)) }?;
        Ok(Current(std::marker::PhantomData))
    }

    /// # Safety
    /// `raw` belongs to this context and to nobody else, and `destroy` is its destructor.
    pub unsafe fn own<T>(self: &Arc<Self>, raw: *mut T, destroy: Destroy<T>) -> Handle<T> {
        Handle { context: self.clone(), raw, destroy: Some(destroy) }
    }

    pub fn borrow<T>(self: &Arc<Self>, raw: *mut T) -> Handle<T> {
        Handle { context: self.clone(), raw, destroy: None }
    }

    pub fn new_stream(self: &Arc<Self>) -> Result<Handle<sys::CUstream_st>> {
        let _current = self.enter()?;
        let flags = sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        // SAFETY: the stream is new.
        Ok(unsafe { self.own(fetch!(cuStreamCreate(flags))?, sys::cuStreamDestroy_v2) })
    }

    pub fn new_event(self: &Arc<Self>) -> Result<Handle<sys::CUevent_st>> {
        let _current = self.enter()?;
        let flags = sys::CUevent_flags::CU_EVENT_DISABLE_TIMING as u32;
        // SAFETY: the event is new.
        Ok(unsafe { self.own(fetch!(cuEventCreate(flags))?, sys::cuEventDestroy_v2) })
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: balances `retain`; every handle held a reference to this.
        unsafe { sys::cuDevicePrimaryCtxRelease_v2(self.device) };
    }
}

/// A driver object, which keeps its context alive.
pub struct Handle<T> {
    pub context: Arc<Context>,
    raw: *mut T,
    destroy: Option<Destroy<T>>,
}

// SAFETY: the driver's objects may be used from any thread.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Handle<T> {}

impl<T> Handle<T> {
    pub fn raw(&self) -> *mut T {
        self.raw
    }
}

impl<T> Drop for Handle<T> {
    fn drop(&mut self) {
        if let Some(destroy) = self.destroy
            && let Ok(_current) = self.context.enter()
        {
            // SAFETY: `own` was given the object and its destructor.
            unsafe { destroy(self.raw) };
        }
    }
}
