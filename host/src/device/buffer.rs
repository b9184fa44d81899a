//! Device memory. A buffer is shared by reference count, and queued work holds a reference until it has run.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::backend::{Backend, Event};
use crate::{Error, Result};

/// A back end, and the account of what has been taken from it.
pub struct Heap {
    pub backend: Box<dyn Backend>,
    pub limit: usize,
    in_use: AtomicUsize,
    /// How many more allocations may succeed.
    pub allowance: AtomicUsize,
}

impl Heap {
    pub fn new(backend: Box<dyn Backend>, limit: usize) -> Arc<Self> {
        Arc::new(Self { backend, limit, in_use: AtomicUsize::new(0), allowance: AtomicUsize::new(usize::MAX) })
    }

    pub fn in_use(&self) -> usize {
        self.in_use.load(Ordering::Relaxed)
    }

    pub fn allocate(self: &Arc<Self>, bytes: usize) -> Result<Buffer> {
        let exhausted = |in_use| Error::OutOfMemory { requested: bytes, in_use };
        self.allowance
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, |left| left.checked_sub(1))
            .map_err(|_| exhausted(self.in_use()))?;
        let within_limit = |in_use: usize| in_use.checked_add(bytes).filter(|total| *total <= self.limit);
        let before = self.in_use.fetch_update(Ordering::Relaxed, Ordering::Relaxed, within_limit).map_err(exhausted)?;
        let address = self.backend.allocate(bytes).and_then(|address| address.ok_or(exhausted(before)));
        let address = address.inspect_err(|_| _ = self.in_use.fetch_sub(bytes, Ordering::Relaxed))?;
        Ok(Buffer::whole(Allocation { address, bytes, heap: Some(self.clone()), ready: None, _owner: None }))
    }
}

struct Allocation {
    address: u64,
    bytes: usize,
    /// Absent for foreign memory.
    heap: Option<Arc<Heap>>,
    /// When foreign memory has been written.
    ready: Option<Arc<dyn Event>>,
    /// What keeps foreign memory valid.
    _owner: Option<Box<dyn Send + Sync>>,
}

impl Drop for Allocation {
    fn drop(&mut self) {
        if let Some(heap) = &self.heap {
            // SAFETY: this was the last reference, and queued work holds one.
            unsafe { heap.backend.free(self.address, self.bytes) };
            heap.in_use.fetch_sub(self.bytes, Ordering::Relaxed);
        }
    }
}

/// An allocation, or a part of one.
#[derive(Clone)]
pub struct Buffer {
    allocation: Arc<Allocation>,
    range: Range<usize>,
}

impl Buffer {
    fn whole(allocation: Allocation) -> Self {
        Self { range: 0..allocation.bytes, allocation: Arc::new(allocation) }
    }

    /// Memory that a user of an `unsafe` constructor vouches for.
    pub fn foreign(address: u64, bytes: usize, ready: Option<Arc<dyn Event>>) -> Self {
        Self::whole(Allocation { address, bytes, heap: None, ready, _owner: None })
    }

    /// The same memory, which also holds on to `owner`.
    pub fn keeping(self, owner: impl Send + Sync + 'static) -> Self {
        let (address, bytes, ready) = (self.address(), self.bytes(), self.allocation.ready.clone());
        Self::whole(Allocation { address, bytes, heap: None, ready, _owner: Some(Box::new((self, owner))) })
    }

    pub fn address(&self) -> u64 {
        self.allocation.address + self.range.start as u64
    }

    pub fn bytes(&self) -> usize {
        self.range.len()
    }

    pub fn part<T>(&self, elements: Range<usize>) -> Self {
        let [start, end] = [elements.start, elements.end].map(|at| self.range.start + at * size_of::<T>());
        assert!(start <= end && end <= self.range.end);
        Self { allocation: self.allocation.clone(), range: start..end }
    }

    pub(super) fn ready(&self) -> Option<&dyn Event> {
        self.allocation.ready.as_deref()
    }

    pub(super) fn is_from(&self, heap: &Arc<Heap>) -> bool {
        self.allocation.heap.as_ref().is_some_and(|own| Arc::ptr_eq(own, heap))
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes at {:#x}", self.bytes(), self.address())
    }
}
