//! Reserved addresses with memory mapped behind them: the card's own, or host memory that is locked for it to reach.

use std::ptr;
use std::sync::{Arc, Mutex};

use cust::sys;
use memmap2::{MmapOptions, MmapRaw};

use super::context::Context;
use super::status::{OUT_OF_MEMORY, check, driver, fetch};
use crate::base::{Result, lock};
use crate::device::driver::{Region, RegionSizes, Side};

/// Copying a smaller buffer on the device takes less time than mapping one step.
const MIN_MAPPED_BYTES: usize = 8 << 20;
/// A multiple of the host's page size, whatever that is.
const HOST_STEP: usize = 64 << 10;
/// A spare range is reused if it has at most one part in this many more memory than is wanted.
const SURPLUS_SHARE: usize = 8;

pub struct Regions {
    context: Arc<Context>,
    location: sys::CUmemLocation,
    /// The size that the device maps memory in, unless it cannot map any.
    device_step: Option<usize>,
    /// Whether kernels reach locked host memory at its host address.
    shares_addresses: bool,
    /// Mapping takes longer than building a small index, so freed ranges wait here with their first memory.
    spare: Mutex<Vec<DeviceRange>>,
    spare_bytes: usize,
}

fn properties(location: sys::CUmemLocation) -> sys::CUmemAllocationProp {
    sys::CUmemAllocationProp {
        type_: sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
        requestedHandleTypes: sys::CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_NONE,
        location,
        win32HandleMetaData: ptr::null_mut(),
        allocFlags: Default::default(),
    }
}

impl Regions {
    pub fn new(
        context: Arc<Context>,
        device: sys::CUdevice,
        can_map: bool,
        shares_addresses: bool,
        spare_bytes: usize,
    ) -> Result<Arc<Self>> {
        let location = sys::CUmemLocation { type_: sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE, id: device };
        let smallest = sys::CUmemAllocationGranularity_flags::CU_MEM_ALLOC_GRANULARITY_MINIMUM;
        // SAFETY: the call writes only to its first argument.
        let step = || unsafe { fetch!(cuMemGetAllocationGranularity(&properties(location), smallest)) };
        let device_step = can_map.then(step).transpose()?;
        Ok(Arc::new(Self { context, location, device_step, shares_addresses, spare: Mutex::default(), spare_bytes }))
    }

    pub fn sizes(&self, side: Side) -> RegionSizes {
        match side {
            Side::Device => RegionSizes { step: self.device_step.unwrap_or(1), smallest: MIN_MAPPED_BYTES },
            Side::Host => RegionSizes { step: HOST_STEP, smallest: 0 },
        }
    }

    /// As [`Driver::reserve`].
    pub fn reserve(self: &Arc<Self>, side: Side, limit: usize, expected: usize) -> Result<Option<Box<dyn Region>>> {
        Ok(match side {
            Side::Device if self.device_step.is_some() => self
                .device_range(limit, expected)?
                .map(|range| Box::new(DeviceRegion { range: Some(range), home: self.clone() }) as _),
            Side::Host if self.shares_addresses => {
                HostRegion::new(self.context.clone(), limit).map(|region| Box::new(region) as _)
            }
            _ => None,
        })
    }

    fn device_range(&self, limit: usize, expected: usize) -> Result<Option<DeviceRange>> {
        let suitable = expected..=expected + expected / SURPLUS_SHARE;
        let mut spare = lock(&self.spare);
        if let Some(at) = spare.iter().position(|range| range.limit >= limit && suitable.contains(&range.mapped())) {
            return Ok(Some(spare.remove(at)));
        }
        drop(spare);
        let _current = self.context.enter()?;
        // SAFETY: the call writes only to its first argument.
        let address = unsafe { fetch!(cuMemAddressReserve(limit, 0, 0, 0)) }.ok();
        Ok(address.map(|address| DeviceRange { context: self.context.clone(), address, limit, ends: Vec::new() }))
    }

    /// The memory that spare ranges hold.
    pub fn spare(&self) -> usize {
        lock(&self.spare).iter().map(DeviceRange::mapped).sum()
    }

    pub fn trim(&self) {
        drop(std::mem::take(&mut *lock(&self.spare)));
    }

    /// Keeps a range for reuse, and frees the oldest ones that are then over the budget.
    fn keep(&self, range: DeviceRange) {
        if !(1..=self.spare_bytes).contains(&range.mapped()) {
            return;
        }
        let mut spare = lock(&self.spare);
        spare.push(range);
        while spare.iter().map(DeviceRange::mapped).sum::<usize>() > self.spare_bytes {
            spare.remove(0);
        }
    }
}

/// Reserved device addresses, and the pieces of memory that are mapped at their start.
struct DeviceRange {
    context: Arc<Context>,
    address: u64,
    limit: usize,
    /// Where each piece ends.
    ends: Vec<usize>,
}

impl DeviceRange {
    fn mapped(&self) -> usize {
        self.ends.last().copied().unwrap_or(0)
    }

    /// Maps one more piece, up to `end`. Returns `false` if memory is exhausted.
    fn map(&mut self, end: usize, location: sys::CUmemLocation) -> Result<bool> {
        let _current = self.context.enter()?;
        let address = self.address + self.mapped() as u64;
        let bytes = end - self.mapped();
        let access =
            sys::CUmemAccessDesc { location, flags: sys::CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE };
        let mut memory = 0;
        // SAFETY: the addresses are reserved and unmapped. The mapping keeps the memory alive after its release.
        unsafe {
            match sys::cuMemCreate(&mut memory, bytes, &properties(location), 0) as u32 {
                OUT_OF_MEMORY => return Ok(false),
                code => check("cuMemCreate", code)?,
            }
            let mapped = driver!(cuMemMap(address, bytes, 0, memory, 0));
            sys::cuMemRelease(memory);
            mapped?;
            match sys::cuMemSetAccess(address, bytes, &access, 1) as u32 {
                0 => self.ends.push(end),
                code => {
                    sys::cuMemUnmap(address, bytes);
                    // The page tables take memory too.
                    return if code == OUT_OF_MEMORY {
                        Ok(false)
                    } else {
                        check("cuMemSetAccess", code).map(|()| false)
                    };
                }
            }
        }
        Ok(true)
    }

    /// Unmaps all but the first `pieces`.
    ///
    /// # Safety
    /// Nothing uses the others.
    unsafe fn unmap_after(&mut self, pieces: usize) {
        let Ok(_current) = self.context.enter() else { return };
        while self.ends.len() > pieces {
            let end = self.ends.pop().expect("there are more pieces");
            // SAFETY: this is one whole mapping, which the caller says is unused.
            unsafe { sys::cuMemUnmap(self.address + self.mapped() as u64, end - self.mapped()) };
        }
    }
}

impl Drop for DeviceRange {
    fn drop(&mut self) {
        let Ok(_current) = self.context.enter() else { return };
        // SAFETY: buffers keep their region alive, so none is left.
        unsafe {
            self.unmap_after(0);
            sys::cuMemAddressFree(self.address, self.limit);
        }
    }
}

struct DeviceRegion {
    /// This is absent only while the region is dropped.
    range: Option<DeviceRange>,
    home: Arc<Regions>,
}

impl Region for DeviceRegion {
    fn address(&self) -> u64 {
        self.range.as_ref().map_or(0, |range| range.address)
    }

    fn extend(&mut self, bytes: usize) -> Result<bool> {
        let range = self.range.as_mut().expect("the region is alive");
        Ok(bytes <= range.mapped() || range.map(bytes, self.home.location)?)
    }

    /// The first piece stays, for whatever reuses the range.
    unsafe fn truncate(&mut self, bytes: usize) {
        let range = self.range.as_mut().expect("the region is alive");
        let needed = range.ends.partition_point(|end| *end < bytes) + 1;
        // SAFETY: passed on to the caller.
        unsafe { range.unmap_after(needed) }
    }
}

impl Drop for DeviceRegion {
    fn drop(&mut self) {
        self.home.keep(self.range.take().expect("the region is alive"));
    }
}

/// Host addresses whose first pieces are page-locked. The driver cannot copy across two pieces, but kernels can.
struct HostRegion {
    context: Arc<Context>,
    memory: MmapRaw,
    ends: Vec<usize>,
}

impl HostRegion {
    fn new(context: Arc<Context>, limit: usize) -> Option<Self> {
        let memory = MmapRaw::from(MmapOptions::new().len(limit).no_reserve_swap().map_anon().ok()?);
        // Large pages are quicker to lock. A system that lacks them gives small ones.
        #[cfg(target_os = "linux")]
        let _ = memory.advise(memmap2::Advice::HugePage);
        Some(Self { context, memory, ends: Vec::new() })
    }

    fn locked(&self) -> usize {
        self.ends.last().copied().unwrap_or(0)
    }
}

impl Region for HostRegion {
    fn address(&self) -> u64 {
        self.memory.as_ptr() as u64
    }

    fn extend(&mut self, bytes: usize) -> Result<bool> {
        let _current = self.context.enter()?;
        let start = self.memory.as_mut_ptr().wrapping_add(self.locked());
        // SAFETY: the bytes are within the mapping, which outlives their registration.
        match unsafe {
            sys::cuMemHostRegister_v2(start.cast(), bytes - self.locked(), sys::CU_MEMHOSTREGISTER_DEVICEMAP)
        } as u32
        {
            OUT_OF_MEMORY => return Ok(false),
            code => check("page-locking host memory", code)?,
        }
        self.ends.push(bytes);
        Ok(true)
    }

    unsafe fn truncate(&mut self, bytes: usize) {
        let Ok(_current) = self.context.enter() else { return };
        while self.ends.pop_if(|end| *end > bytes).is_some() {
            // SAFETY: a registration starts here, and the caller says that it is unused.
            unsafe { sys::cuMemHostUnregister(self.memory.as_mut_ptr().add(self.locked()).cast()) };
        }
    }
}
