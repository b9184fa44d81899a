//! A GPU as a device, over the raw bindings of `cust`.
//!
//! Its safe layer does not fit: it cannot wrap a foreign stream, changes the thread's context, frees with a call that
//! waits for the whole device, and drops the error codes and the compiler's log that our messages need.

mod allocator;
mod context;
#[cfg(feature = "dynamic-driver")]
mod dynamic;
mod modules;
mod queue;
mod regions;
mod staging;
mod status;

use std::ffi::{CStr, c_void};
use std::process;
use std::sync::Arc;

use cust::sys::{self, CUdevice_attribute as Attribute};
use nearwarp_simt::Target;

use self::allocator::Allocator;
use self::context::Context;
use self::modules::Modules;
use self::queue::StreamQueue;
use self::regions::Regions;
use self::staging::{PinnedMemory, Staging};
use self::status::{check, driver, fetch};
use super::choice::{machine_has_gpu, unavailable};
use super::driver::{Driver, PinnedWords, Queue, Region, RegionSizes, Side};
use super::{DeviceInfo, DeviceOptions, Opened};
use crate::base::Result;
use crate::device::Hardware;

/// The pool keeps freed memory for reuse, up to one part in this many of the card's, and so do the mapped regions. The
/// rest goes back to the driver, for other libraries to have.
const POOL_SHARE: usize = 8;
/// CUDA 12.0, the first to read PTX 8.0.
const OLDEST_DRIVER: i32 = 12_000;

/// Gives `None` if the machine has no GPU.
pub(super) fn open(ordinal: usize, portable: bool, options: &DeviceOptions) -> Result<Option<Opened>> {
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
    let shared_bytes = attribute(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?;
    let multiprocessors = attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?;
    let has_pools =
        attribute(Attribute::CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED)? != 0 && !options.without_driver_pool;
    let spare_bytes = if options.without_pool { 0 } else { memory / POOL_SHARE };
    let context = Context::retain(device)?;
    let can_map = attribute(Attribute::CU_DEVICE_ATTRIBUTE_VIRTUAL_ADDRESS_MANAGEMENT_SUPPORTED)? != 0;
    let shares_addresses = attribute(Attribute::CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM)? != 0;
    let is_plain = options.without_driver_pool;
    let gpu = Gpu {
        regions: Regions::new(
            context.clone(),
            device,
            can_map && !is_plain,
            shares_addresses && !is_plain,
            spare_bytes,
        )?,
        staging: Arc::new(Staging::new(context.clone())?),
        allocator: Allocator::new(context.clone(), device, has_pools, spare_bytes)?,
        modules: Arc::new(Modules::new(context.clone(), target, shared_bytes)),
        context,
        process: process::id(),
    };
    Ok(Some(Opened {
        driver: Box::new(gpu),
        hardware: Hardware {
            target,
            multiprocessors,
            shared_bytes,
            memory,
            work_per_piece: Hardware::GPU_WORK_PER_PIECE,
            bytes_per_search: Hardware::GPU_BYTES_PER_SEARCH,
        },
        info: DeviceInfo { ordinal: Some(ordinal), ..DeviceInfo::new(&name, target.name(), memory) },
        processor: None,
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
    allocator: Allocator,
    regions: Arc<Regions>,
    staging: Arc<Staging>,
    /// The process that opened it.
    process: u32,
}

impl Driver for Gpu {
    fn allocate(&self, bytes: usize) -> Result<Option<u64>> {
        self.allocator.allocate(bytes)
    }

    unsafe fn free(&self, address: u64, bytes: usize) {
        // SAFETY: passed on to the caller.
        unsafe { self.allocator.free(address, bytes) }
    }

    fn check_process(&self) -> Result<()> {
        if process::id() == self.process { Ok(()) } else { Err(unavailable(status::FORKED)) }
    }

    fn wait_for_others(&self) -> Result<()> {
        let _current = self.context.enter()?;
        // SAFETY: takes no pointer.
        unsafe { driver!(cuCtxSynchronize()) }
    }

    fn trim(&self) {
        self.allocator.trim();
        self.regions.trim();
    }

    fn region_sizes(&self, side: Side) -> RegionSizes {
        self.regions.sizes(side)
    }

    fn reserve(&self, side: Side, limit: usize, expected: usize) -> Result<Option<Box<dyn Region>>> {
        self.regions.reserve(side, limit, expected)
    }

    fn available(&self) -> Result<usize> {
        Ok(self.allocator.available()? + self.regions.spare())
    }

    fn pin(&self, words: usize) -> Result<Box<dyn PinnedWords>> {
        let _current = self.context.enter()?;
        Ok(Box::new(PinnedMemory::new(&self.context, 4 * words)?))
    }

    fn new_queue(&self) -> Result<Box<dyn Queue>> {
        Ok(Box::new(StreamQueue::new(self.context.new_stream()?, self.modules.clone(), self.staging.clone())))
    }

    unsafe fn wrap_queue(&self, handle: *mut c_void) -> Result<Box<dyn Queue>> {
        Ok(Box::new(StreamQueue::new(self.context.borrow(handle.cast()), self.modules.clone(), self.staging.clone())))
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
