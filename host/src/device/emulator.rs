//! The emulator as a device. Launches are put off until something waits for them, and memory is poisoned when it
//! is handed out and when it is freed, so that a missing wait or an early free shows as a wrong result.

use std::alloc::{self, Layout};
use std::any::Any;
use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, Mutex, Weak};

use memmap2::{MmapOptions, MmapRaw};
use nearwarp_simt::Target;
use nearwarp_simt::emulator::Grid;

use super::driver::{Call, Driver, Event, PinnedWords, Queue, Region, RegionSizes, Side};
use super::hardware::Hardware;
use super::{DeviceInfo, Opened};
use crate::base::{Error, Result, lock, parallel};

const POISON: u8 = 0xff;
/// The size of the card that it stands in for.
const MEMORY: usize = 16 << 30;

pub fn open(target: Target, seed: u64) -> Opened {
    let shared_bytes = if target == Target::Hopper { 227 << 10 } else { Hardware::LEAST_SHARED_BYTES };
    Opened {
        driver: Box::new(Emulator { target, seed }),
        hardware: Hardware {
            target,
            multiprocessors: 3,
            shared_bytes,
            memory: MEMORY,
            work_per_piece: 1 << 28,
            bytes_per_search: 64 << 10,
        },
        info: DeviceInfo::new("emulator", target.name(), MEMORY),
        processor: None,
    }
}

#[derive(Clone, Copy)]
struct Emulator {
    target: Target,
    seed: u64,
}

fn layout(bytes: usize) -> Option<Layout> {
    Layout::from_size_align(bytes.max(1), 256).ok()
}

impl Driver for Emulator {
    fn allocate(&self, bytes: usize) -> Result<Option<u64>> {
        // SAFETY: the layout is not empty, and the fill is within a new allocation.
        Ok(layout(bytes).and_then(|layout| unsafe {
            let start = ptr::NonNull::new(alloc::alloc(layout))?;
            start.write_bytes(POISON, bytes);
            Some(start.as_ptr() as u64)
        }))
    }

    unsafe fn free(&self, address: u64, bytes: usize) {
        // SAFETY: `allocate` made this range with this layout.
        unsafe {
            (address as *mut u8).write_bytes(POISON, bytes);
            alloc::dealloc(std::hint::black_box(address as *mut u8), layout(bytes).unwrap_unchecked());
        }
    }

    /// These are small, so that tests of small indexes map memory too.
    fn region_sizes(&self, _: Side) -> RegionSizes {
        RegionSizes { step: 256, smallest: 8 << 10 }
    }

    fn reserve(&self, _: Side, limit: usize, _: usize) -> Result<Option<Box<dyn Region>>> {
        let Ok(memory) = MmapOptions::new().len(limit).no_reserve_swap().map_anon() else { return Ok(None) };
        Ok(Some(Box::new(MappedRegion { memory: memory.into(), used: 0 })))
    }

    fn available(&self) -> Result<usize> {
        Ok(MEMORY)
    }

    fn pin(&self, words: usize) -> Result<Box<dyn PinnedWords>> {
        Ok(Box::new(Vec::from_iter((0..words + 3).map(|_| AtomicU32::new(0)))))
    }

    fn new_queue(&self) -> Result<Box<dyn Queue>> {
        Ok(Box::new(Arc::new(Mutex::new(DeferredQueue { emulator: *self, pending: Vec::new() }))))
    }

    unsafe fn wrap_queue(&self, _: *mut std::ffi::c_void) -> Result<Box<dyn Queue>> {
        self.new_queue()
    }
}

struct MappedRegion {
    memory: MmapRaw,
    used: usize,
}

impl MappedRegion {
    /// Poisons the bytes that come into use or go out of it.
    fn resize(&mut self, bytes: usize) {
        assert!(bytes <= self.memory.len());
        // SAFETY: the bytes are within the mapping, and no buffer covers them.
        unsafe { self.memory.as_mut_ptr().add(bytes.min(self.used)).write_bytes(POISON, bytes.abs_diff(self.used)) };
        self.used = bytes;
    }
}

impl Region for MappedRegion {
    fn address(&self) -> u64 {
        self.memory.as_ptr() as u64
    }

    fn extend(&mut self, bytes: usize) -> Result<bool> {
        self.resize(bytes);
        Ok(true)
    }

    unsafe fn truncate(&mut self, bytes: usize) {
        self.resize(bytes);
    }
}

impl PinnedWords for Vec<AtomicU32> {
    fn words(&self) -> &[AtomicU32] {
        &self[self.as_ptr().align_offset(16)..]
    }
}

enum Deferred {
    Launch(Box<dyn Call>, Grid),
    Mark(Arc<Mark>),
}

struct DeferredQueue {
    emulator: Emulator,
    pending: Vec<Deferred>,
}

struct Mark {
    reached: AtomicBool,
    queue: Weak<Mutex<DeferredQueue>>,
}

impl Event for Mark {
    fn is_reached(&self) -> Result<bool> {
        Ok(self.reached.load(Ordering::Acquire))
    }

    fn wait(&self) -> Result<()> {
        self.queue.upgrade().map_or(Ok(()), |mut queue| queue.synchronize())
    }
}

impl Queue for Arc<Mutex<DeferredQueue>> {
    unsafe fn upload(&mut self, to: u64, from: &[u8]) -> Result<()> {
        self.synchronize()?;
        // SAFETY: the caller vouches for the device range, which is host memory here.
        unsafe { ptr::copy(from.as_ptr(), to as *mut u8, from.len()) };
        Ok(())
    }

    unsafe fn download(&mut self, from: u64, to: &mut [u8]) -> Result<()> {
        self.synchronize()?;
        // SAFETY: the caller vouches for the device range, which is host memory here.
        unsafe { ptr::copy(from as *const u8, to.as_mut_ptr(), to.len()) };
        Ok(())
    }

    unsafe fn launch(&mut self, call: &dyn Call, grid: Grid) -> Result<()> {
        lock(self).pending.push(Deferred::Launch(call.boxed(), grid));
        Ok(())
    }

    fn record(&mut self) -> Result<Arc<dyn Event>> {
        let mark = Arc::new(Mark { reached: AtomicBool::new(false), queue: Arc::downgrade(self) });
        lock(self).pending.push(Deferred::Mark(mark.clone()));
        Ok(mark)
    }

    /// Runs the other queue's work now. This queue's own work is in order already.
    fn wait_for(&mut self, event: &dyn Event) -> Result<()> {
        let mark: &Mark = (event as &dyn Any).downcast_ref().expect("memory stays on its device");
        let is_own = mark.queue.as_ptr() == Arc::as_ptr(self);
        if is_own || mark.is_reached()? { Ok(()) } else { mark.wait() }
    }

    fn synchronize(&mut self) -> Result<()> {
        let DeferredQueue { emulator, pending } = &mut *lock(self);
        for work in pending.drain(..) {
            match work {
                Deferred::Mark(mark) => mark.reached.store(true, Ordering::Release),
                Deferred::Launch(call, grid) => {
                    emulator.seed = emulator.seed.wrapping_add(1);
                    let Emulator { target, seed } = *emulator;
                    let operation = call.name();
                    // SAFETY: whoever queued the launch vouched for its memory until it has run.
                    let outcome = parallel::install(move || unsafe { call.emulate(target, grid, seed) });
                    outcome.map_err(|fault| Error::Device { operation, problem: fault.to_string() })?;
                }
            }
        }
        Ok(())
    }
}
