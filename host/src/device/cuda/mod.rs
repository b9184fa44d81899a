//! A GPU as a back end, over the raw bindings of `cust`.
//!
//! Its safe layer does not fit: it cannot wrap a foreign stream, changes the thread's context, frees with a call that
//! waits for the whole device, and drops the error codes and the compiler's log that our messages need.

mod context;
#[cfg(feature = "dynamic-driver")]
mod dynamic;
mod modules;
mod queue;
mod staging;
mod status;

use std::collections::VecDeque;
use std::ffi::{CStr, c_void};
use std::ptr;
use std::sync::{Arc, Mutex};

use cust::sys::CUdevice_attribute as Attribute;
use cust::sys::{self, CUmemPool_attribute as PoolAttribute};
use nearwarp_simt::Target;

use self::context::{Context, Handle};
use self::modules::Modules;
use self::queue::StreamQueue;
use self::staging::PinnedMemory;
use self::status::{check, driver, fetch};
use super::backend::{Backend, PinnedWords, Queue};
use super::choice::{machine_has_gpu, unavailable};
use super::{DeviceInfo, Opened, lock};
use crate::Result;
use crate::plan::Hardware;

/// The pool keeps freed memory for reuse, up to one part in this many of the card's. The rest goes back to the driver,
/// for other libraries to have.
const POOL_SHARE: usize = 8;
/// The driver takes microseconds over each block and threads queue for it, so this many that were freed wait here for
/// a request of the same size.
const RECENT_BLOCKS: usize = 256;
const MOST_RECENT_BYTES: usize = 1 << 20;
/// CUDA 12.0, the first to read PTX 8.0.
const OLDEST_DRIVER: i32 = 12_000;

/// Gives `None` if the machine has no GPU.
pub(super) fn open(ordinal: usize, portable: bool, pooled: bool) -> Result<Option<Opened>> {
    // SAFETY: takes no pointer.
    match unsafe { sys::cuInit(0) } as u32 {
        status::NO_DEVICE => return Ok(None),
        status::STUB_LIBRARY if !machine_has_gpu() => return Ok(None),
        code => check("cuInit", code)?,
    }
    // SAFETY: these calls only write to their first argument; the name's buffer has the length given.
    let (count, version) = unsafe { (fetch!(cuDeviceGetCount())?, fetch!(cuDriverGetVersion())?) };
    if ordinal >= count as usize {
        return Err(unavailable(format!("there is no cuda:{ordinal}; this machine has {count}, numbered from 0")));
    }
    let mut name = [0u8; 256];
    // SAFETY: as above.
    let (device, memory) = unsafe {
        let device = fetch!(cuDeviceGet(ordinal as i32))?;
        driver!(cuDeviceGetName(name.as_mut_ptr().cast(), 255, device))?;
        (device, fetch!(cuDeviceTotalMem_v2(device))?)
    };
    let name = CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned();
    // SAFETY: as above.
    let attribute = |which| unsafe { fetch!(cuDeviceGetAttribute(which, device)) }.map(|value| value as u32);
    let capability = (
        attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
        attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
    );
    let target = choose_target(&name, capability, version, portable)?;
    let shared_bytes = match target {
        Target::Hopper => attribute(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?,
        Target::Portable => Hardware::PORTABLE_SHARED_BYTES,
    };
    let multiprocessors = attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?;
    Ok(Some(Opened {
        backend: Box::new(Gpu::new(device, target, shared_bytes, if pooled { memory / POOL_SHARE } else { 0 })?),
        hardware: Hardware {
            target,
            multiprocessors,
            shared_bytes,
            memory,
            work_per_piece: Hardware::GPU_WORK_PER_PIECE,
        },
        info: DeviceInfo { name, ordinal: Some(ordinal), architecture: target.name(), memory },
    }))
}

fn choose_target(name: &str, (major, minor): (u32, u32), driver_version: i32, portable: bool) -> Result<Target> {
    if major < 8 {
        let problem = format!("{name} has compute capability {major}.{minor}; use an Ampere card (8.0) or a later one");
        return Err(unavailable(problem));
    }
    if driver_version < OLDEST_DRIVER {
        return Err(unavailable(status::UPDATE_DRIVER));
    }
    Ok(if (major, minor) == (9, 0) && !portable { Target::Hopper } else { Target::Portable })
}

struct Gpu {
    context: Arc<Context>,
    modules: Arc<Modules>,
    pool: Handle<sys::CUmemPoolHandle_st>,
    spare_bytes: usize,
    /// Carries only allocations and frees, so waiting for it is immediate.
    service: Handle<sys::CUstream_st>,
    /// Sizes and addresses, oldest first.
    recent: Mutex<VecDeque<(usize, u64)>>,
}

impl Gpu {
    fn new(device: sys::CUdevice, target: Target, shared_bytes: u32, spare_bytes: usize) -> Result<Self> {
        let context = Context::retain(device)?;
        let _current = context.enter()?;
        let properties = sys::CUmemPoolProps {
            allocType: sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
            handleTypes: sys::CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_NONE,
            location: sys::CUmemLocation { type_: sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE, id: device },
            win32SecurityAttributes: ptr::null_mut(),
            reserved: [0; _],
        };
        // SAFETY: the pool is new, and ours to destroy.
        let pool = unsafe { context.own(fetch!(cuMemPoolCreate(&properties))?, sys::cuMemPoolDestroy) };
        let modules = Arc::new(Modules::new(context.clone(), target, shared_bytes));
        let (service, recent) = (context.new_stream()?, Mutex::default());
        Ok(Self { service, context: context.clone(), modules, pool, spare_bytes, recent })
    }

    /// # Safety
    /// As for [`Backend::free`].
    unsafe fn give_to_pool(&self, addresses: impl IntoIterator<Item = u64>) {
        if let Ok(_current) = self.context.enter() {
            // SAFETY: the caller vouches for the addresses. The wait is what lets the pool give memory back.
            unsafe {
                addresses.into_iter().for_each(|address| _ = sys::cuMemFreeAsync(address, self.service.raw()));
                _ = self.keep_spare_bytes();
                sys::cuStreamSynchronize(self.service.raw());
            }
        }
    }

    /// The driver's threshold counts the memory that is in use too.
    fn keep_spare_bytes(&self) -> Result<()> {
        let mut threshold =
            (self.pool_bytes(PoolAttribute::CU_MEMPOOL_ATTR_USED_MEM_CURRENT)? + self.spare_bytes) as u64;
        let which = PoolAttribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
        // SAFETY: the pool is live, and the threshold is a `u64`.
        unsafe { driver!(cuMemPoolSetAttribute(self.pool.raw(), which, (&raw mut threshold).cast())) }
    }

    fn pool_bytes(&self, which: PoolAttribute) -> Result<usize> {
        let mut bytes = 0u64;
        // SAFETY: the attributes that are asked for are `u64`s.
        unsafe { driver!(cuMemPoolGetAttribute(self.pool.raw(), which, (&raw mut bytes).cast())) }?;
        Ok(bytes as usize)
    }
}

impl Drop for Gpu {
    fn drop(&mut self) {
        self.trim();
    }
}

impl Backend for Gpu {
    fn allocate(&self, bytes: usize) -> Result<Option<u64>> {
        let mut recent = lock(&self.recent);
        if let Some((_, address)) = recent.iter().rposition(|(size, _)| *size == bytes).and_then(|at| recent.remove(at))
        {
            return Ok(Some(address));
        }
        drop(recent);
        let _current = self.context.enter()?;
        let mut address = 0;
        // SAFETY: the pool and the stream are live.
        unsafe {
            match sys::cuMemAllocFromPoolAsync(&mut address, bytes.max(1), self.pool.raw(), self.service.raw()) as u32 {
                status::OUT_OF_MEMORY => return Ok(None),
                code => check("cuMemAllocFromPoolAsync", code)?,
            }
            driver!(cuStreamSynchronize(self.service.raw()))?;
        }
        Ok(Some(address))
    }

    unsafe fn free(&self, address: u64, bytes: usize) {
        let unwanted = if bytes > MOST_RECENT_BYTES || self.spare_bytes == 0 {
            Some(address)
        } else {
            let mut recent = lock(&self.recent);
            recent.push_back((bytes, address));
            (recent.len() > RECENT_BLOCKS).then(|| recent.pop_front()).flatten().map(|(_, oldest)| oldest)
        };
        if unwanted.is_some() {
            // SAFETY: it was freed, now or before.
            unsafe { self.give_to_pool(unwanted) }
        }
    }

    fn wait_for_others(&self) -> Result<()> {
        let _current = self.context.enter()?;
        // SAFETY: takes no pointer.
        unsafe { driver!(cuCtxSynchronize()) }
    }

    fn trim(&self) {
        let recent = std::mem::take(&mut *lock(&self.recent));
        // SAFETY: they were freed.
        unsafe { self.give_to_pool(recent.into_iter().map(|(_, address)| address)) };
        if let Ok(_current) = self.context.enter() {
            // SAFETY: the pool is live, and gives up only what is not in use.
            unsafe { sys::cuMemPoolTrimTo(self.pool.raw(), 0) };
        }
    }

    fn available(&self) -> Result<usize> {
        let _current = self.context.enter()?;
        // SAFETY: writes only to its two arguments.
        let free = unsafe { fetch!(cuMemGetInfo_v2(&mut 0)) }?;
        let reserved = self.pool_bytes(PoolAttribute::CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT)?;
        Ok(free + reserved.saturating_sub(self.pool_bytes(PoolAttribute::CU_MEMPOOL_ATTR_USED_MEM_CURRENT)?))
    }

    fn pin(&self, words: usize) -> Result<Box<dyn PinnedWords>> {
        let _current = self.context.enter()?;
        Ok(Box::new(PinnedMemory::new(&self.context, 4 * words)?))
    }

    fn new_queue(&self) -> Result<Box<dyn Queue>> {
        Ok(Box::new(StreamQueue::new(self.context.new_stream()?, self.modules.clone())))
    }

    unsafe fn wrap_queue(&self, handle: *mut c_void) -> Result<Box<dyn Queue>> {
        Ok(Box::new(StreamQueue::new(self.context.borrow(handle.cast()), self.modules.clone())))
    }
}

#[cfg(test)]
mod tests {
    use super::{Target, choose_target};

    #[test]
    fn only_hopper_gets_its_own_kernels() {
        let target = |capability, portable| choose_target("card", capability, 13_000, portable).unwrap();
        assert_eq!(target((9, 0), false), Target::Hopper);
        assert_eq!([target((9, 0), true), target((8, 6), false), target((12, 0), false)], [Target::Portable; 3]);
    }

    #[test]
    fn an_old_card_or_driver_says_what_to_do() {
        assert!(
            choose_target("T4", (7, 5), 13_000, false)
                .unwrap_err()
                .to_string()
                .contains("T4 has compute capability 7.5")
        );
        assert!(choose_target("A100", (8, 0), 11_080, false).unwrap_err().to_string().contains("update"));
    }
}
