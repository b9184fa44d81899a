//! Driver calls as `Result`s.

use std::ffi::CStr;
use std::ptr;

use cust::sys;

use crate::base::{Error, Result};
use crate::device::choice::unavailable;

pub const OUT_OF_MEMORY: u32 = 2;
pub const NOT_INITIALIZED: u32 = 3;
pub const STUB_LIBRARY: u32 = 34;
pub const NO_DEVICE: u32 = 100;
pub const NOT_READY: u32 = 600;

pub const UPDATE_DRIVER: &str = "its driver is too old; update to one for CUDA 12.0 (version 525) or later";

pub const FORKED: &str = "CUDA does not work in a process that was forked after its parent used the GPU; \
                          start child processes with `spawn` or `forkserver`";

/// Calls the driver.
macro_rules! driver {
    ($function:ident($($argument:expr),*)) => {
        $crate::device::cuda::status::check(stringify!($function), cust::sys::$function($($argument),*) as u32)
    };
}

/// Calls a function that returns a value through its first argument.
macro_rules! fetch {
    ($function:ident($($argument:expr),*)) => {{
        let mut value = std::mem::MaybeUninit::uninit();
        $crate::device::cuda::status::driver!($function(value.as_mut_ptr() $(, $argument)*)).map(|()| value.assume_init())
    }};
}

pub(super) use {driver, fetch};

pub fn check(operation: &'static str, code: u32) -> Result<()> {
    Err(match code {
        0 => return Ok(()),
        // Opening a device initialises the driver, so a later call only finds it uninitialised after a fork.
        NOT_INITIALIZED if operation != "cuInit" => unavailable(FORKED),
        NOT_INITIALIZED => unavailable(format!("the driver cannot be initialised. {FORKED}")),
        STUB_LIBRARY => unavailable("libcuda.so.1 is missing or a stub; install the NVIDIA driver's libraries"),
        221 => unavailable("the driver's PTX compiler (libnvidia-ptxjitcompiler) is missing; reinstall the driver"),
        222 => unavailable(UPDATE_DRIVER),
        803 | 804 => unavailable("the driver's libraries and its kernel module differ in version; reboot or reinstall"),
        _ => Error::Device { operation, problem: format!("{} (CUDA error {code})", describe(code)) },
    })
}

fn describe(code: u32) -> String {
    // The binding takes an enum that lacks the newer codes.
    unsafe extern "C" {
        #[allow(clashing_extern_declarations)]
        fn cuGetErrorString(code: u32, text: *mut *const std::ffi::c_char) -> sys::CUresult;
    }
    let mut text = ptr::null();
    // SAFETY: the driver leaves null or a static string.
    unsafe {
        cuGetErrorString(code, &mut text);
        if text.is_null() { "unknown error".into() } else { CStr::from_ptr(text).to_string_lossy().into_owned() }
    }
}
