//! Copies between pageable host memory and the device, through two pinned buffers: the CPU fills or empties one while
//! the copy engine works on the other.

use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use cust::sys;
use rayon::prelude::*;

use super::context::{Context, Handle};
use super::status::{driver, fetch};
use crate::base::{Result, parallel};
use crate::device::driver::PinnedWords;

const PIECE: usize = 8 << 20;
/// One core cannot copy as fast as the bus, so a piece is shared out in parts of this size.
const CORE_SHARE: usize = 1 << 20;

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

fn copy(to: &mut [u8], from: &[u8]) {
    let shares = to.par_chunks_mut(CORE_SHARE).zip(from.par_chunks(CORE_SHARE));
    parallel::for_each(shares, 1, |(to, from)| to.copy_from_slice(from));
}

/// The context must be current for each method.
pub struct Staging([Pinned; 2]);

impl Staging {
    /// Below this size, the driver's own staging is as quick.
    pub const WORTHWHILE: usize = 4 << 20;

    pub fn new(context: &Arc<Context>) -> Result<Self> {
        Ok(Self([Pinned::new(context)?, Pinned::new(context)?]))
    }

    /// # Safety
    /// The stream is live, and the device range is valid until the stream has run.
    pub unsafe fn upload(&mut self, to: u64, from: &[u8], stream: sys::CUstream) -> Result<()> {
        for (number, piece) in from.chunks(PIECE).enumerate() {
            let pinned = &mut self.0[number % 2];
            copy(pinned.when_idle(piece.len())?, piece);
            // SAFETY: the pinned memory is not touched again before its event.
            unsafe {
                driver!(cuMemcpyHtoDAsync_v2(to + (number * PIECE) as u64, pinned.memory.raw(), piece.len(), stream))?;
                driver!(cuEventRecord(pinned.idle.raw(), stream))?;
            }
        }
        Ok(())
    }

    /// # Safety
    /// As for [`Self::upload`].
    pub unsafe fn download(&mut self, from: u64, to: &mut [u8], stream: sys::CUstream) -> Result<()> {
        let mut pieces: Vec<_> = to.chunks_mut(PIECE).collect();
        for number in 0..=pieces.len() {
            if let Some(piece) = pieces.get(number) {
                let pinned = &self.0[number % 2];
                let from = from + (number * PIECE) as u64;
                // SAFETY: the pinned memory is not touched again before its event.
                unsafe {
                    driver!(cuMemcpyDtoHAsync_v2(pinned.memory.raw(), from, piece.len(), stream))?;
                    driver!(cuEventRecord(pinned.idle.raw(), stream))?;
                }
            }
            if let Some(previous) = number.checked_sub(1) {
                let arrived = self.0[previous % 2].when_idle(pieces[previous].len())?;
                copy(pieces[previous], arrived);
            }
        }
        Ok(())
    }
}
