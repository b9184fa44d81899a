//! Device memory from the driver: out of a stream-ordered pool, or plainly on a GPU that has no pools, as some virtual
//! ones do.

use std::collections::VecDeque;
use std::ptr;
use std::sync::{Arc, Mutex};

use cust::sys::{self, CUmemPool_attribute as PoolAttribute};

use super::context::{Context, Handle};
use super::status::{self, check, driver, fetch};
use crate::base::{Result, lock};

/// The driver takes microseconds over each allocation and threads queue for it, so this many freed blocks wait here for
/// a request of the same size.
const RECENT_BLOCKS: usize = 256;
/// A larger block goes straight back to the driver.
const MAX_RECENT_BYTES: usize = 1 << 20;

pub struct Allocator {
    context: Arc<Context>,
    pool: Option<Pool>,
    /// How much freed memory the pool keeps for reuse. With 0, no freed block is kept here either.
    spare_bytes: usize,
    /// The sizes and addresses of freed blocks, oldest first.
    recent: Mutex<VecDeque<(usize, u64)>>,
}

struct Pool {
    handle: Handle<sys::CUmemPoolHandle_st>,
    /// Carries only allocations and frees, so waiting for it is immediate.
    stream: Handle<sys::CUstream_st>,
}

impl Pool {
    fn new(context: &Arc<Context>, device: sys::CUdevice) -> Result<Self> {
        let _current = context.enter()?;
        let properties = sys::CUmemPoolProps {
            allocType: sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
            handleTypes: sys::CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_NONE,
            location: sys::CUmemLocation { type_: sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE, id: device },
            win32SecurityAttributes: ptr::null_mut(),
            reserved: [0; _],
        };
        // SAFETY: the pool is new, and ours to destroy.
        let handle = unsafe { context.own(fetch!(cuMemPoolCreate(&properties))?, sys::cuMemPoolDestroy) };
        Ok(Self { handle, stream: context.new_stream()? })
    }

    fn bytes(&self, which: PoolAttribute) -> Result<usize> {
        let mut bytes = 0u64;
        // SAFETY: the attributes that are asked for are `u64`s.
        unsafe { driver!(cuMemPoolGetAttribute(self.handle.raw(), which, (&raw mut bytes).cast())) }?;
        Ok(bytes as usize)
    }

    /// Has the pool give back all but this much unused memory. The driver's threshold also counts what is in use.
    fn keep_spare(&self, spare_bytes: usize) -> Result<()> {
        let mut threshold = (self.bytes(PoolAttribute::CU_MEMPOOL_ATTR_USED_MEM_CURRENT)? + spare_bytes) as u64;
        let which = PoolAttribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
        // SAFETY: the pool is live, and the threshold is a `u64`.
        unsafe { driver!(cuMemPoolSetAttribute(self.handle.raw(), which, (&raw mut threshold).cast())) }
    }
}

impl Allocator {
    pub fn new(context: Arc<Context>, device: sys::CUdevice, has_pools: bool, spare_bytes: usize) -> Result<Self> {
        let pool = has_pools.then(|| Pool::new(&context, device)).transpose()?;
        Ok(Self { context, pool, spare_bytes, recent: Mutex::default() })
    }

    /// Gives `None` if memory is exhausted.
    pub fn allocate(&self, bytes: usize) -> Result<Option<u64>> {
        if let Some(address) = self.take_recent(bytes) {
            return Ok(Some(address));
        }
        let _current = self.context.enter()?;
        let mut address = 0;
        // SAFETY: the calls write only to their first argument, and the pool and its stream are live.
        let code = unsafe {
            match &self.pool {
                Some(pool) => {
                    sys::cuMemAllocFromPoolAsync(&mut address, bytes.max(1), pool.handle.raw(), pool.stream.raw())
                }
                None => sys::cuMemAlloc_v2(&mut address, bytes.max(1)),
            }
        } as u32;
        if code == status::OUT_OF_MEMORY {
            return Ok(None);
        }
        check("allocating device memory", code)?;
        if let Some(pool) = &self.pool {
            // SAFETY: the stream is live. After this wait, the memory can be used on any other stream.
            unsafe { driver!(cuStreamSynchronize(pool.stream.raw())) }?;
        }
        Ok(Some(address))
    }

    fn take_recent(&self, bytes: usize) -> Option<u64> {
        let mut recent = lock(&self.recent);
        let newest = recent.iter().rposition(|(size, _)| *size == bytes)?;
        recent.remove(newest).map(|(_, address)| address)
    }

    /// # Safety
    /// The range came from [`Self::allocate`], and no queued work uses it.
    pub unsafe fn free(&self, address: u64, bytes: usize) {
        let unwanted = if bytes > MAX_RECENT_BYTES || self.spare_bytes == 0 {
            Some(address)
        } else {
            let mut recent = lock(&self.recent);
            recent.push_back((bytes, address));
            (recent.len() > RECENT_BLOCKS).then(|| recent.pop_front()).flatten().map(|(_, oldest)| oldest)
        };
        if let Some(address) = unwanted {
            // SAFETY: the block was freed, by this call or an earlier one.
            unsafe { self.give_to_driver(&[address]) }
        }
    }

    /// # Safety
    /// As for [`Self::free`].
    unsafe fn give_to_driver(&self, addresses: &[u64]) {
        let Ok(_current) = self.context.enter() else { return };
        // SAFETY: the caller vouches for the addresses, and the pool and its stream are live.
        unsafe {
            let Some(pool) = &self.pool else {
                return addresses.iter().for_each(|address| _ = sys::cuMemFree_v2(*address));
            };
            addresses.iter().for_each(|address| _ = sys::cuMemFreeAsync(*address, pool.stream.raw()));
            _ = pool.keep_spare(self.spare_bytes);
            // A pool only gives memory back during a wait.
            sys::cuStreamSynchronize(pool.stream.raw());
        }
    }

    /// Gives all the freed memory back to the driver.
    pub fn trim(&self) {
        let recent = Vec::from_iter(lock(&self.recent).drain(..).map(|(_, address)| address));
        // SAFETY: these blocks were freed.
        unsafe { self.give_to_driver(&recent) };
        if let Some(pool) = &self.pool
            && let Ok(_current) = self.context.enter()
        {
            // SAFETY: the pool is live, and gives up only what is not in use.
            unsafe { sys::cuMemPoolTrimTo(pool.handle.raw(), 0) };
        }
    }

    /// The bytes that could still be allocated.
    pub fn available(&self) -> Result<usize> {
        let _current = self.context.enter()?;
        // SAFETY: the call writes only to its two arguments.
        let free = unsafe { fetch!(cuMemGetInfo_v2(&mut 0)) }?;
        let Some(pool) = &self.pool else { return Ok(free) };
        let reserved = pool.bytes(PoolAttribute::CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT)?;
        Ok(free + reserved.saturating_sub(pool.bytes(PoolAttribute::CU_MEMPOOL_ATTR_USED_MEM_CURRENT)?))
    }
}

impl Drop for Allocator {
    fn drop(&mut self) {
        self.trim();
    }
}
