//! The CPU as a device. Its memory is the host's, and its work is done at once, so it has nothing to queue.

mod instructions;
mod memory;
mod processor;

use std::alloc::{self, Layout};
use std::collections::HashMap;
use std::ptr;
use std::sync::atomic::AtomicU32;
use std::sync::{Arc, Mutex};

use memmap2::{MmapOptions, MmapRaw, UncheckedAdvice};
use nearwarp_simt::Target;
use nearwarp_simt::emulator::Grid;
use sysinfo::{MemoryRefreshKind, System};

pub use self::instructions::{InstructionSet, Instructions};
pub use self::memory::Memory;
pub use self::processor::Processor;
use super::choice::unavailable;
use super::driver::{Call, Driver, Event, PinnedWords, Queue, Reached, Region, RegionSizes, Side};
use super::hardware::Hardware;
use super::{DeviceInfo, Opened};
use crate::base::{Error, Result, lock};

/// From this size on, memory is mapped, so that it can have huge pages. Those spare most faults and misses of the TLB.
const HUGE_PAGE_BYTES: usize = 2 << 20;
/// A core does this many multiplications in about 0.05 s.
const WORK_PER_THREAD: usize = 1 << 34;
/// A core evaluates this many bytes of scattered rows in about a millisecond.
const BYTES_PER_SEARCH: usize = 8 << 20;
/// Copies are shared out in blocks of this size, which take about as many nanoseconds as the second number.
const COPIED_BYTES: usize = 4096;
const COPY_NANOS: usize = 512;

pub fn open(processor: &'static Processor) -> Result<Opened> {
    let (memory, _) = total_and_available_memory()?;
    let threads = processor.threads;
    let hardware = Hardware {
        target: Target::Portable,
        multiprocessors: threads as u32,
        shared_bytes: 0,
        memory,
        work_per_piece: threads * WORK_PER_THREAD,
        bytes_per_search: BYTES_PER_SEARCH,
    };
    let info = DeviceInfo { threads: Some(threads), ..DeviceInfo::new("cpu", processor.instructions.name(), memory) };
    let driver = Box::new(Cpu { processor, mappings: Mutex::default() });
    Ok(Opened { driver, hardware, info, processor: Some(processor) })
}

/// The machine's, or that of this process's container if that is less.
fn total_and_available_memory() -> Result<(usize, usize)> {
    let mut system = System::new().map_err(|error| unavailable(format!("the size of memory is unknown: {error}")))?;
    system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
    let (total, left) = system.cgroup_limits().map_or((system.total_memory(), u64::MAX), |limits| {
        // What the container holds as cached files can be given up.
        (limits.total_memory, limits.total_memory.saturating_sub(limits.rss))
    });
    Ok((total as usize, system.available_memory().min(left) as usize))
}

struct Cpu {
    processor: &'static Processor,
    /// The large allocations, by their addresses.
    mappings: Mutex<HashMap<u64, MmapRaw>>,
}

/// Zeros that take no memory until they are touched.
fn map(bytes: usize) -> Option<MmapRaw> {
    let memory = MmapRaw::from(MmapOptions::new().len(bytes).no_reserve_swap().map_anon().ok()?);
    // Without huge pages the memory works all the same.
    #[cfg(target_os = "linux")]
    let _ = memory.advise(memmap2::Advice::HugePage);
    Some(memory)
}

fn small_layout(bytes: usize) -> Layout {
    Layout::from_size_align(bytes.max(1), 256).expect("the size is below that of a huge page")
}

impl Driver for Cpu {
    /// The memory is zeros, so that it may be read as any plain data.
    fn allocate(&self, bytes: usize) -> Result<Option<u64>> {
        if bytes < HUGE_PAGE_BYTES {
            // SAFETY: the layout is not empty.
            return Ok(Some(unsafe { alloc::alloc_zeroed(small_layout(bytes)) } as u64).filter(|address| *address != 0));
        }
        Ok(map(bytes).map(|memory| {
            let address = memory.as_ptr() as u64;
            lock(&self.mappings).insert(address, memory);
            address
        }))
    }

    unsafe fn free(&self, address: u64, bytes: usize) {
        if bytes < HUGE_PAGE_BYTES {
            // SAFETY: `allocate` made this range with this layout.
            return unsafe { alloc::dealloc(address as *mut u8, small_layout(bytes)) };
        }
        let memory = lock(&self.mappings).remove(&address);
        drop(memory);
    }

    /// The step is a multiple of any processor's page.
    fn region_sizes(&self, _: Side) -> RegionSizes {
        RegionSizes { step: 64 << 10, smallest: HUGE_PAGE_BYTES }
    }

    fn reserve(&self, _: Side, limit: usize, _: usize) -> Result<Option<Box<dyn Region>>> {
        Ok(map(limit).map(|memory| Box::new(memory) as _))
    }

    fn available(&self) -> Result<usize> {
        Ok(total_and_available_memory()?.1)
    }

    fn pin(&self, words: usize) -> Result<Box<dyn PinnedWords>> {
        Ok(Box::new(Vec::from_iter((0..words + 3).map(|_| AtomicU32::new(0)))))
    }

    fn new_queue(&self) -> Result<Box<dyn Queue>> {
        Ok(Box::new(self.processor))
    }

    unsafe fn wrap_queue(&self, _: *mut std::ffi::c_void) -> Result<Box<dyn Queue>> {
        self.new_queue()
    }
}

/// The system puts memory behind a page when it is first touched.
impl Region for MmapRaw {
    fn address(&self) -> u64 {
        self.as_ptr() as u64
    }

    fn extend(&mut self, _: usize) -> Result<bool> {
        Ok(true)
    }

    unsafe fn truncate(&mut self, bytes: usize) {
        // SAFETY: nothing uses these pages. If they cannot be given back now, they are when the region is dropped.
        _ = unsafe { self.unchecked_advise_range(UncheckedAdvice::DontNeed, bytes, self.len() - bytes) };
    }
}

impl Processor {
    /// # Safety
    /// Both ranges are valid, they do not overlap, and nothing else writes to either.
    unsafe fn copy_bytes(&self, from: u64, to: u64, bytes: usize) {
        self.for_ranges(bytes.div_ceil(COPIED_BYTES), COPY_NANOS, |blocks| {
            let start = blocks.start * COPIED_BYTES;
            let len = bytes.min(blocks.end * COPIED_BYTES) - start;
            // SAFETY: passed on to the caller. Each task has blocks of its own.
            unsafe { ptr::copy_nonoverlapping((from as *const u8).add(start), (to as *mut u8).add(start), len) }
        })
    }
}

impl Queue for &'static Processor {
    unsafe fn upload(&mut self, to: u64, from: &[u8]) -> Result<()> {
        // SAFETY: the caller vouches for the device's range, and the slice is another.
        unsafe { self.copy_bytes(from.as_ptr() as u64, to, from.len()) };
        Ok(())
    }

    unsafe fn download(&mut self, from: u64, to: &mut [u8]) -> Result<()> {
        // SAFETY: as above.
        unsafe { self.copy_bytes(from, to.as_mut_ptr() as u64, to.len()) };
        Ok(())
    }

    unsafe fn launch(&mut self, call: &dyn Call, _: Grid) -> Result<()> {
        Err(Error::Device { operation: call.name(), problem: "a CPU runs no kernels".into() })
    }

    fn record(&mut self) -> Result<Arc<dyn Event>> {
        Ok(Arc::new(Reached))
    }

    fn wait_for(&mut self, _: &dyn Event) -> Result<()> {
        Ok(())
    }

    fn synchronize(&mut self) -> Result<()> {
        Ok(())
    }
}
