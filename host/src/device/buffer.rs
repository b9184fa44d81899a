//! Device memory. A buffer is shared by reference count, and queued work holds a reference until it has run.

use std::fmt;
use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::driver::{Driver, Event};
use crate::base::{Error, Result};

/// A driver, and the account of what has been taken from it.
pub struct Heap {
    pub driver: Box<dyn Driver>,
    pub limit: usize,
    in_use: AtomicUsize,
    /// How many more allocations may succeed.
    pub allowance: AtomicUsize,
}

impl Heap {
    pub fn new(driver: Box<dyn Driver>, limit: usize) -> Arc<Self> {
        Arc::new(Self { driver, limit, in_use: AtomicUsize::new(0), allowance: AtomicUsize::new(usize::MAX) })
    }

    pub fn in_use(&self) -> usize {
        self.in_use.load(Ordering::Relaxed)
    }

    /// Counts `bytes` more as in use, and calls `take` for them. That gives `None` if memory is exhausted.
    pub fn charge<T>(&self, bytes: usize, take: impl FnOnce() -> Result<Option<T>>) -> Result<T> {
        let exhausted = |in_use| Error::OutOfMemory { requested: bytes, in_use };
        self.allowance
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, |left| left.checked_sub(1))
            .map_err(|_| exhausted(self.in_use()))?;
        let within_limit = |in_use: usize| in_use.checked_add(bytes).filter(|total| *total <= self.limit);
        let before = self.in_use.fetch_update(Ordering::Relaxed, Ordering::Relaxed, within_limit).map_err(exhausted)?;
        take().and_then(|taken| taken.ok_or(exhausted(before))).inspect_err(|_| self.refund(bytes))
    }

    pub fn refund(&self, bytes: usize) {
        self.in_use.fetch_sub(bytes, Ordering::Relaxed);
    }

    pub fn allocate(self: &Arc<Self>, bytes: usize) -> Result<Buffer<u8>> {
        let address = self.charge(bytes, || self.driver.allocate(bytes))?;
        Ok(Buffer::whole(Allocation { address, bytes, heap: Some(self.clone()), ready: None, _owner: None }))
    }
}

struct Allocation {
    address: u64,
    bytes: usize,
    /// The heap that the memory goes back to. It is absent for foreign memory, which something else allocated.
    heap: Option<Arc<Heap>>,
    /// If present, work that uses the memory must first wait for this event.
    ready: Option<Arc<dyn Event>>,
    /// What keeps foreign memory valid.
    _owner: Option<Box<dyn Send + Sync>>,
}

impl Drop for Allocation {
    fn drop(&mut self) {
        if let Some(heap) = &self.heap {
            // SAFETY: this was the last reference, and queued work holds one.
            unsafe { heap.driver.free(self.address, self.bytes) };
            heap.refund(self.bytes);
        }
    }
}

/// Values of one type in device memory: an allocation, or a part of one. Clones share the memory.
pub struct Buffer<T> {
    allocation: Arc<Allocation>,
    /// The bytes of the allocation that this buffer covers.
    range: Range<usize>,
    element: PhantomData<fn() -> T>,
}

impl<T> Buffer<T> {
    fn whole(allocation: Allocation) -> Self {
        Self { range: 0..allocation.bytes, allocation: Arc::new(allocation), element: PhantomData }
    }

    /// Memory that something else allocated, and that the caller of an `unsafe` constructor vouches for.
    pub fn foreign(address: u64, len: usize) -> Self {
        Self::whole(Allocation { address, bytes: len * size_of::<T>(), heap: None, ready: None, _owner: None })
    }

    /// A buffer of no values, which takes no memory.
    pub fn empty() -> Self {
        /// Any aligned address will do but 0, which kernels take to mean that a buffer is absent.
        const ADDRESS: u64 = 256;
        Self::foreign(ADDRESS, 0)
    }

    /// The same memory, which also holds on to `owner`.
    pub fn keeping(self, owner: impl Send + Sync + 'static) -> Self {
        let ready = self.allocation.ready.clone();
        self.wrapped(ready, owner)
    }

    /// The same memory, which any stream will use only after `event` is reached.
    pub fn ready_after(self, event: Arc<dyn Event>) -> Self {
        self.wrapped(Some(event), ())
    }

    fn wrapped(self, ready: Option<Arc<dyn Event>>, owner: impl Send + Sync + 'static) -> Self {
        let address = self.address();
        let bytes = self.bytes();
        Self::whole(Allocation { address, bytes, heap: None, ready, _owner: Some(Box::new((self.allocation, owner))) })
    }

    pub fn address(&self) -> u64 {
        self.allocation.address + self.range.start as u64
    }

    pub fn len(&self) -> usize {
        self.bytes() / size_of::<T>()
    }

    pub fn is_empty(&self) -> bool {
        self.range.is_empty()
    }

    pub fn bytes(&self) -> usize {
        self.range.len()
    }

    /// Some of the values.
    pub fn slice(&self, elements: Range<usize>) -> Self {
        let start = self.range.start + elements.start * size_of::<T>();
        let end = self.range.start + elements.end * size_of::<T>();
        assert!(start <= end && end <= self.range.end);
        Self { range: start..end, ..self.clone() }
    }

    /// The same bytes as values of another type.
    pub fn cast<U>(&self) -> Buffer<U> {
        Buffer { allocation: self.allocation.clone(), range: self.range.clone(), element: PhantomData }
    }

    /// One value of a buffer in host memory.
    ///
    /// # Safety
    /// The memory is the host's, the value has been written, and nothing is writing to it.
    pub unsafe fn read_on_host(&self, at: usize) -> T
    where
        T: Copy,
    {
        assert!(at < self.len());
        // SAFETY: the value is within the buffer, and the caller vouches for the rest.
        unsafe { (self.address() as *const T).add(at).read() }
    }

    pub(super) fn ready(&self) -> Option<&dyn Event> {
        self.allocation.ready.as_deref()
    }

    pub(super) fn is_from(&self, heap: &Arc<Heap>) -> bool {
        self.allocation.heap.as_ref().is_some_and(|own| Arc::ptr_eq(own, heap))
    }
}

impl<T> Clone for Buffer<T> {
    fn clone(&self) -> Self {
        self.cast()
    }
}

impl<T> fmt::Debug for Buffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes at {:#x}", self.bytes(), self.address())
    }
}
