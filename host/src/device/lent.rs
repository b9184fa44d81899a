//! A device that works on another library's stream, and in that library's memory.
//!
//! All its work is on one stream, so it needs no events, and a call need not wait before it lets go of memory. That is
//! also what capturing a CUDA graph asks for.

use std::any::Any;
use std::ffi::c_void;
use std::sync::Arc;

use nearwarp_simt::emulator::Grid;

use super::buffer::Heap;
use super::cache::Cache;
use super::driver::{Call, Driver, Event, PinnedWords, Queue, Reached, Region, RegionSizes, Side};
use super::{Device, Shared};
use crate::base::Result;

impl Device {
    /// The same device, which queues all its work on a `CUstream`, and calls `allocate` for the address of any memory that
    /// it needs. `None` means that there is no more. A call on it waits only where it has to read from the device, so its
    /// results are complete only in the order of that stream.
    ///
    /// # Safety
    /// `stream` is as for [`Self::wrap_stream`]. The memory is this device's, and is aligned to 64 bytes. Nothing else
    /// uses it, or the memory that a call is given, until the stream has run that call's work. What the result makes is
    /// passed to no other `Device`.
    pub unsafe fn lent(
        &self,
        stream: *mut c_void,
        allocate: impl Fn(usize) -> Option<u64> + Send + Sync + 'static,
    ) -> Self {
        let lender = Lender { device: self.clone(), stream: stream as usize, allocate: Box::new(allocate) };
        Self(Arc::new(Shared {
            idle: Default::default(),
            cache: Cache::new(0),
            heap: Heap::new(Box::new(lender), usize::MAX),
            hardware: *self.hardware(),
            info: self.info().clone(),
            processor: self.processor(),
            forces_int8: self.forces_int8(),
        }))
    }
}

struct Lender {
    device: Device,
    stream: usize,
    allocate: Box<dyn Fn(usize) -> Option<u64> + Send + Sync>,
}

impl Lender {
    fn own(&self) -> &dyn Driver {
        &*self.device.0.heap.driver
    }
}

impl Driver for Lender {
    fn allocate(&self, bytes: usize) -> Result<Option<u64>> {
        let address = (self.allocate)(bytes.max(1));
        if let Some(address) = address.filter(|_| self.device.is_cpu()) {
            // SAFETY: the bytes were just lent. The CPU reads its memory as plain data, so that must start as zeros.
            unsafe { (address as *mut u8).write_bytes(0, bytes) };
        }
        Ok(address)
    }

    /// The lender takes its memory back by itself.
    unsafe fn free(&self, _: u64, _: usize) {}

    fn region_sizes(&self, side: Side) -> RegionSizes {
        self.own().region_sizes(side)
    }

    fn reserve(&self, _: Side, _: usize, _: usize) -> Result<Option<Box<dyn Region>>> {
        Ok(None)
    }

    fn check_process(&self) -> Result<()> {
        self.own().check_process()
    }

    fn available(&self) -> Result<usize> {
        self.own().available()
    }

    fn pin(&self, words: usize) -> Result<Box<dyn PinnedWords>> {
        self.own().pin(words)
    }

    fn new_queue(&self) -> Result<Box<dyn Queue>> {
        // SAFETY: the caller of `Device::lent` vouched for the stream.
        let own = unsafe { self.own().wrap_queue(self.stream as *mut c_void) }?;
        Ok(Box::new(LentQueue { own, is_gpu: self.device.info().ordinal.is_some() }))
    }

    unsafe fn wrap_queue(&self, _: *mut c_void) -> Result<Box<dyn Queue>> {
        self.new_queue()
    }
}

struct LentQueue {
    own: Box<dyn Queue>,
    is_gpu: bool,
}

impl Queue for LentQueue {
    unsafe fn upload(&mut self, to: u64, from: &[u8]) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe { self.own.upload(to, from) }
    }

    unsafe fn download(&mut self, from: u64, to: &mut [u8]) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe { self.own.download(from, to) }
    }

    unsafe fn launch(&mut self, call: &dyn Call, grid: Grid) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe { self.own.launch(call, grid) }?;
        // The emulator has no streams but its own queues, and runs their work only when they are waited for.
        if self.is_gpu { Ok(()) } else { self.own.synchronize() }
    }

    /// Whatever is queued later runs later, so to this device all earlier work is as good as done.
    fn record(&mut self) -> Result<Arc<dyn Event>> {
        Ok(Arc::new(Reached))
    }

    fn wait_for(&mut self, event: &dyn Event) -> Result<()> {
        if (event as &dyn Any).is::<Reached>() { Ok(()) } else { self.own.wait_for(event) }
    }

    fn synchronize(&mut self) -> Result<()> {
        Ok(())
    }
}
