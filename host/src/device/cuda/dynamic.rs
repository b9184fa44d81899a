//! Defines the driver's symbols that we use, each forwarding to `libcuda.so.1` as loaded at run time. The program
//! then needs no driver to link or to start.
//!
//! `cust` calls these functions by their global names, so they are global within the program. They are hidden from the
//! dynamic linker, so that they cannot capture the calls of another shared library, such as PyTorch's.

use std::ffi::{c_char, c_void};
use std::sync::{LazyLock, OnceLock};

use libloading::Library;

use super::status::STUB_LIBRARY;
use crate::device::choice::WSL_DRIVER;

static DRIVER: LazyLock<Option<Library>> = LazyLock::new(|| {
    // SAFETY: the driver's initialisers have no preconditions.
    ["libcuda.so.1", WSL_DRIVER].into_iter().find_map(|name| unsafe { Library::new(name) }.ok())
});

type Pointer = *mut c_void;

macro_rules! forward {
    ($($name:ident($($argument:ident: $kind:ty),*);)*) => {$(
        // Rust would export every unmangled function from a shared library, and has no attribute to prevent that.
        #[cfg(target_os = "linux")]
        std::arch::global_asm!(concat!(".hidden ", stringify!($name)));

        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $kind),*) -> u32 {
            type Function = unsafe extern "C" fn($($kind),*) -> u32;
            static FUNCTION: OnceLock<Option<Function>> = OnceLock::new();
            // SAFETY: the signature is the driver's, the library is never unloaded, and the caller keeps its contract.
            unsafe {
                match FUNCTION.get_or_init(|| Some(*DRIVER.as_ref()?.get::<Function>(stringify!($name)).ok()?)) {
                    Some(function) => function($($argument),*),
                    None => STUB_LIBRARY,
                }
            }
        }
    )*};
}

forward! {
    cuInit(flags: u32);
    cuDriverGetVersion(version: Pointer);
    cuGetErrorString(code: u32, text: *mut *const c_char);
    cuDeviceGetCount(count: Pointer);
    cuDeviceGet(device: Pointer, ordinal: i32);
    cuDeviceGetName(name: Pointer, len: i32, device: i32);
    cuDeviceGetAttribute(value: Pointer, attribute: u32, device: i32);
    cuDeviceTotalMem_v2(bytes: Pointer, device: i32);
    cuDevicePrimaryCtxRetain(context: Pointer, device: i32);
    cuDevicePrimaryCtxRelease_v2(device: i32);
    cuCtxPushCurrent_v2(context: Pointer);
    cuCtxPopCurrent_v2(context: Pointer);
    cuCtxSynchronize();
    cuStreamCreate(stream: Pointer, flags: u32);
    cuStreamDestroy_v2(stream: Pointer);
    cuStreamSynchronize(stream: Pointer);
    cuStreamQuery(stream: Pointer);
    cuStreamWaitEvent(stream: Pointer, event: Pointer, flags: u32);
    cuEventCreate(event: Pointer, flags: u32);
    cuEventDestroy_v2(event: Pointer);
    cuEventRecord(event: Pointer, stream: Pointer);
    cuEventQuery(event: Pointer);
    cuEventSynchronize(event: Pointer);
    cuMemGetInfo_v2(free: Pointer, total: Pointer);
    cuMemAlloc_v2(address: Pointer, bytes: usize);
    cuMemFree_v2(address: u64);
    cuMemPoolCreate(pool: Pointer, properties: Pointer);
    cuMemPoolDestroy(pool: Pointer);
    cuMemPoolTrimTo(pool: Pointer, kept: usize);
    cuMemPoolSetAttribute(pool: Pointer, attribute: u32, value: Pointer);
    cuMemPoolGetAttribute(pool: Pointer, attribute: u32, value: Pointer);
    cuMemAllocFromPoolAsync(address: Pointer, bytes: usize, pool: Pointer, stream: Pointer);
    cuMemFreeAsync(address: u64, stream: Pointer);
    cuMemGetAllocationGranularity(bytes: Pointer, properties: Pointer, option: u32);
    cuMemAddressReserve(address: Pointer, bytes: usize, alignment: usize, wanted: u64, flags: u64);
    cuMemAddressFree(address: u64, bytes: usize);
    cuMemCreate(memory: Pointer, bytes: usize, properties: Pointer, flags: u64);
    cuMemRelease(memory: u64);
    cuMemMap(address: u64, bytes: usize, offset: usize, memory: u64, flags: u64);
    cuMemUnmap(address: u64, bytes: usize);
    cuMemSetAccess(address: u64, bytes: usize, access: Pointer, count: usize);
    cuMemHostRegister_v2(memory: Pointer, bytes: usize, flags: u32);
    cuMemHostUnregister(memory: Pointer);
    cuMemAllocHost_v2(memory: Pointer, bytes: usize);
    cuMemFreeHost(memory: Pointer);
    cuMemcpyHtoDAsync_v2(to: u64, from: Pointer, bytes: usize, stream: Pointer);
    cuMemcpyDtoHAsync_v2(to: Pointer, from: u64, bytes: usize, stream: Pointer);
    cuModuleLoadDataEx(module: Pointer, image: Pointer, count: u32, options: Pointer, values: Pointer);
    cuModuleUnload(module: Pointer);
    cuModuleGetFunction(function: Pointer, module: Pointer, name: Pointer);
    cuFuncSetAttribute(function: Pointer, attribute: u32, value: i32);
    cuLaunchKernel(
        function: Pointer, grid_x: u32, grid_y: u32, grid_z: u32, block_x: u32, block_y: u32, block_z: u32,
        shared_bytes: u32, stream: Pointer, parameters: Pointer, extra: Pointer
    );
}
