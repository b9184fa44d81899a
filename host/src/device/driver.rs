//! All that differs between a GPU, the CPU and the emulator: allocating, copying and launching.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use nearwarp_simt::Target;
use nearwarp_simt::emulator::{Fault, Grid};

use crate::base::Result;

pub trait Driver: Send + Sync {
    /// Returns an address that is aligned to at least 64 bytes and usable on any queue at once, or `None` if memory is
    /// exhausted.
    fn allocate(&self, bytes: usize) -> Result<Option<u64>>;

    /// # Safety
    /// The range came from `allocate`, and no queued work uses it.
    unsafe fn free(&self, address: u64, bytes: usize);

    /// The step in which regions on one side grow, and the size below which a buffer is cheaper to copy than to map.
    fn region_sizes(&self, side: Side) -> RegionSizes;

    /// Addresses for `limit` bytes, with no memory in use yet. `expected` is the size that will be asked for first.
    /// Returns `None` if the device cannot map memory on that side, or has no addresses left.
    fn reserve(&self, side: Side, limit: usize, expected: usize) -> Result<Option<Box<dyn Region>>>;

    /// Gives up any freed memory that is kept for reuse.
    fn trim(&self) {}

    /// Waits for all the work that other libraries have queued on the device.
    fn wait_for_others(&self) -> Result<()> {
        Ok(())
    }

    /// Refuses a forked child of the process that opened the device, if the device does not survive a fork.
    fn check_process(&self) -> Result<()> {
        Ok(())
    }

    /// Bytes that could still be allocated.
    fn available(&self) -> Result<usize>;

    /// Zeroed host memory that kernels can reach.
    fn pin(&self, words: usize) -> Result<Box<dyn PinnedWords>>;

    fn new_queue(&self) -> Result<Box<dyn Queue>>;

    /// # Safety
    /// The handle is a stream of this device that outlives the queue.
    unsafe fn wrap_queue(&self, handle: *mut std::ffi::c_void) -> Result<Box<dyn Queue>>;
}

/// Whose memory holds something. Kernels can reach both.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Device,
    Host,
}

#[derive(Clone, Copy)]
pub struct RegionSizes {
    pub step: usize,
    pub smallest: usize,
}

/// A range of addresses, of which a first part has memory behind it. Sizes are multiples of the driver's step.
pub trait Region: Send {
    fn address(&self) -> u64;

    /// Puts memory behind the first `bytes`, which are within the limit. Returns `false` if memory is exhausted.
    fn extend(&mut self, bytes: usize) -> Result<bool>;

    /// Undoes the calls of `extend` that went beyond `bytes`.
    ///
    /// # Safety
    /// Nothing uses the memory beyond `bytes`.
    unsafe fn truncate(&mut self, bytes: usize);
}

/// Work that runs in order. For every `unsafe` method, the device memory that it is given must be valid until the work
/// has run.
pub trait Queue: Send {
    /// The source may be reused as soon as this returns.
    unsafe fn upload(&mut self, to: u64, from: &[u8]) -> Result<()>;

    /// Waits for the copy.
    unsafe fn download(&mut self, from: u64, to: &mut [u8]) -> Result<()>;

    unsafe fn launch(&mut self, call: &dyn Call, grid: Grid) -> Result<()>;

    /// An event that is reached when all the work so far has run.
    fn record(&mut self) -> Result<Arc<dyn Event>>;

    /// Holds back later work until the event is reached.
    fn wait_for(&mut self, event: &dyn Event) -> Result<()>;

    fn synchronize(&mut self) -> Result<()>;

    /// Sees that the work gets under way, and reports any failure of it. On a GPU this does not wait.
    fn nudge(&mut self) -> Result<()> {
        self.synchronize()
    }
}

/// Words of pinned host memory. They are aligned to 16 bytes, and a kernel reaches them at their host address.
pub trait PinnedWords: Send + Sync {
    fn words(&self) -> &[AtomicU32];
}

pub trait Event: Any + Send + Sync {
    /// Whether the work before the event has run. An error means that the device has failed, and says nothing of that.
    fn is_reached(&self) -> Result<bool>;

    fn wait(&self) -> Result<()>;
}

/// An event that never has to be waited for.
pub struct Reached;

impl Event for Reached {
    fn is_reached(&self) -> Result<bool> {
        Ok(true)
    }

    fn wait(&self) -> Result<()> {
        Ok(())
    }
}

/// A kernel with its arguments.
pub trait Call: Send {
    fn name(&self) -> &'static str;

    fn boxed(&self) -> Box<dyn Call>;

    /// # Safety
    /// As for [`nearwarp_simt::emulator::launch`].
    unsafe fn emulate(&self, target: Target, grid: Grid, seed: u64) -> Result<(), Fault>;
}

impl<K: nearwarp_simt::Kernel> Call for K {
    fn name(&self) -> &'static str {
        K::NAME
    }

    fn boxed(&self) -> Box<dyn Call> {
        Box::new(*self)
    }

    unsafe fn emulate(&self, target: Target, grid: Grid, seed: u64) -> Result<(), Fault> {
        // SAFETY: passed on to the caller.
        unsafe { nearwarp_simt::emulator::launch(*self, target, grid, seed) }
    }
}
