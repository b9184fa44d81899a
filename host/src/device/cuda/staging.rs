//! Copies between pageable host memory and the device.
//!
//! One core cannot copy as fast as the bus, so several share out the pieces. Each has a *lane* of two pinned buffers,
//! and fills or empties one while the copy engine works on the other. No core waits for another until the end.

use std::ffi::c_void;
use std::sync::atomic::AtomicU32;
use std::sync::{Arc, Mutex};

use cust::sys;
use rayon::prelude::*;

use super::context::{Context, Handle};
use super::status::{driver, fetch};
use crate::base::{Result, lock, parallel};
use crate::device::driver::PinnedWords;

/// Smaller pieces cost too many calls of the driver, and larger ones fall out of the cache.
const PIECE: usize = 1 << 20;
/// This many cores fill the bus on their way to the device. Results and saves need fewer.
const UPLOAD_LANES: usize = 8;
const DOWNLOAD_LANES: usize = 4;
/// A copy takes one more lane for each this many bytes.
const BYTES_PER_LANE: usize = 2 << 20;

type Stream = Handle<sys::CUstream_st>;

pub struct PinnedMemory {
    start: Handle<c_void>,
    bytes: usize,
}

impl PinnedMemory {
    /// The context must be current.
    pub fn new(context: &Arc<Context>, bytes: usize) -> Result<Self> {
        // SAFETY: the memory is new, and is zeroed before any slice is made of it.
        unsafe {
            let start = context.own(fetch!(cuMemAllocHost_v2(bytes))?, sys::cuMemFreeHost);
            start.raw().cast::<u8>().write_bytes(0, bytes);
            Ok(Self { start, bytes })
        }
    }
}

impl PinnedWords for PinnedMemory {
    fn words(&self) -> &[AtomicU32] {
        // SAFETY: the memory is aligned to a page, and lives as long as this.
        unsafe { std::slice::from_raw_parts(self.start.raw().cast(), self.bytes / 4) }
    }
}

struct Pinned {
    memory: Handle<c_void>,
    /// Reached when the copy engine is done with the memory.
    idle: Handle<sys::CUevent_st>,
}

impl Pinned {
    fn new(context: &Arc<Context>) -> Result<Self> {
        Ok(Self { memory: PinnedMemory::new(context, PIECE)?.start, idle: context.new_event()? })
    }

    fn when_idle(&mut self, len: usize) -> Result<&mut [u8]> {
        // SAFETY: after the event, only this borrow touches the memory.
        unsafe {
            driver!(cuEventSynchronize(self.idle.raw()))?;
            Ok(&mut std::slice::from_raw_parts_mut(self.memory.raw().cast(), PIECE)[..len])
        }
    }
}

struct Lane([Pinned; 2]);

/// One GPU's lanes. They are kept, since pinning memory is slow.
pub struct Staging {
    context: Arc<Context>,
    idle: Mutex<Vec<Lane>>,
}

impl Staging {
    /// Below this size, the driver's own staging is as quick.
    pub const WORTHWHILE: usize = 4 << 20;

    /// Pinning memory holds up every search meanwhile, so the lanes that a save needs are made at once.
    pub fn new(context: Arc<Context>) -> Result<Self> {
        let _current = context.enter()?;
        let staging = Self { context, idle: Mutex::default() };
        *lock(&staging.idle) = (0..DOWNLOAD_LANES).map(|_| staging.new_lane()).collect::<Result<_>>()?;
        Ok(staging)
    }

    /// The context must be current.
    fn new_lane(&self) -> Result<Lane> {
        Ok(Lane([Pinned::new(&self.context)?, Pinned::new(&self.context)?]))
    }

    /// Calls `copy` on as many threads as `bytes` are worth, each with a lane and with the context current.
    fn on_lanes(&self, bytes: usize, max_lanes: usize, copy: impl Fn(&mut Lane) -> Result<()> + Sync) -> Result<()> {
        let run = |_| {
            let _current = self.context.enter()?;
            let idle = lock(&self.idle).pop();
            let mut lane = idle.map_or_else(|| self.new_lane(), Ok)?;
            let outcome = copy(&mut lane);
            lock(&self.idle).push(lane);
            outcome
        };
        parallel::install(|| {
            let lanes = bytes.div_ceil(BYTES_PER_LANE).min(max_lanes).min(rayon::current_num_threads());
            (0..lanes).into_par_iter().with_max_len(1).try_for_each(run)
        })
    }

    /// # Safety
    /// The device range is valid until the stream has run.
    pub unsafe fn upload(&self, to: u64, from: &[u8], stream: &Stream) -> Result<()> {
        let pieces = Mutex::new((to..).step_by(PIECE).zip(from.chunks(PIECE)));
        let next_piece = || lock(&pieces).next();
        self.on_lanes(from.len(), UPLOAD_LANES, |Lane(buffers)| {
            while let Some((to, piece)) = next_piece() {
                let pinned = &mut buffers[0];
                pinned.when_idle(piece.len())?.copy_from_slice(piece);
                // SAFETY: the pinned memory is not touched again before its event.
                unsafe {
                    driver!(cuMemcpyHtoDAsync_v2(to, pinned.memory.raw(), piece.len(), stream.raw()))?;
                    driver!(cuEventRecord(pinned.idle.raw(), stream.raw()))?;
                }
                buffers.swap(0, 1);
            }
            Ok(())
        })
    }

    /// # Safety
    /// As for [`Self::upload`].
    pub unsafe fn download(&self, from: u64, to: &mut [u8], stream: &Stream) -> Result<()> {
        // The lanes' threads would otherwise spin for as long as the stream's earlier work takes.
        // SAFETY: the stream is live.
        unsafe { driver!(cuStreamSynchronize(stream.raw())) }?;
        let bytes = to.len();
        let pieces = Mutex::new((from..).step_by(PIECE).zip(to.chunks_mut(PIECE)));
        let next_piece = || lock(&pieces).next();
        self.on_lanes(bytes, DOWNLOAD_LANES, |Lane([arriving, arrived])| {
            let mut awaited: Option<&mut [u8]> = None;
            loop {
                let next = next_piece();
                if let Some((from, piece)) = &next {
                    let pinned = arriving.when_idle(piece.len())?.as_mut_ptr().cast();
                    // SAFETY: the pinned memory is not touched again before its event.
                    unsafe {
                        driver!(cuMemcpyDtoHAsync_v2(pinned, *from, piece.len(), stream.raw()))?;
                        driver!(cuEventRecord(arriving.idle.raw(), stream.raw()))?;
                    }
                }
                if let Some(piece) = awaited {
                    piece.copy_from_slice(arrived.when_idle(piece.len())?);
                }
                let Some((_, piece)) = next else { return Ok(()) };
                awaited = Some(piece);
                std::mem::swap(arriving, arrived);
            }
        })
    }
}
