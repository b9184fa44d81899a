//! A thread's place in the grid, and what the threads of a block do together.

use crate::{Shared, sys};

/// This thread's number within its block.
#[inline(always)]
pub fn thread() -> u32 {
    sys::thread_index()
}

/// The number of threads in a block: a multiple of 32.
#[inline(always)]
pub fn threads() -> u32 {
    sys::block_size()
}

/// This block's number within the grid.
#[inline(always)]
pub fn index() -> u32 {
    sys::block_index()
}

/// The number of blocks in the grid.
#[inline(always)]
pub fn count() -> u32 {
    sys::grid_size()
}

/// This thread's number within the grid.
#[inline(always)]
pub fn grid_thread() -> u64 {
    u64::from(index()) * u64::from(threads()) + u64::from(thread())
}

/// Calls `body` for this thread's share of `0..len`.
#[inline(always)]
pub fn for_each(len: u32, mut body: impl FnMut(u32)) {
    let mut at = thread();
    while at < len {
        body(at);
        at += threads();
    }
}

/// Calls `body` for this thread's share of `0..len`, which the whole grid shares.
#[inline(always)]
pub fn for_each_in_grid(len: u64, mut body: impl FnMut(u64)) {
    let mut at = grid_thread();
    while at < len {
        body(at);
        at += u64::from(count()) * u64::from(threads());
    }
}

/// The number within the grid of this thread's team of `LANES` neighbouring threads.
#[inline(always)]
pub fn grid_team<const LANES: u32>() -> u32 {
    (grid_thread() / u64::from(LANES)) as u32
}

/// The shared memory that the launch asked for, aligned to 1,024 bytes and not initialised.
#[inline(always)]
pub fn shared() -> Shared<u8> {
    let (address, bytes) = sys::shared_memory();
    Shared::new(address, bytes)
}

/// Waits for every thread of the block, and orders their memory accesses.
#[inline(always)]
#[track_caller]
pub fn sync() {
    sys::sync_block()
}

/// [`sync`], which also tells whether any thread passed `true`.
#[inline(always)]
#[track_caller]
pub fn sync_any(flag: bool) -> bool {
    sys::sync_block_any(flag)
}

/// Orders this thread's accesses to global memory, as other blocks see them.
#[inline(always)]
pub fn fence_device() {
    sys::fence_device()
}

/// Orders this thread's accesses to global memory, as other blocks and the host see them.
#[inline(always)]
pub fn fence_system() {
    sys::fence_system()
}

/// The time on a clock that all blocks share.
#[inline(always)]
pub fn nanoseconds() -> u64 {
    sys::nanoseconds()
}
