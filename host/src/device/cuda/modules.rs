//! The embedded PTX. The driver compiles a family's module when one of its kernels is first launched.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ffi::{CStr, CString, c_void};
use std::sync::{Arc, Mutex};

use cust::sys::{self, CUjit_option as JitOption};
use nearwarp_simt::Target;

use super::context::{Context, Handle};
use super::status::{driver, fetch};
use crate::base::{Error, Result, lock};

/// The kernels whose names start with one word, as PTX that ends in a zero byte.
struct Family {
    name: &'static str,
    portable: &'static str,
    /// Absent if Hopper runs the portable code.
    hopper: Option<&'static str>,
}

macro_rules! ptx {
    ($($part:literal),*) => {
        concat!(include_str!(concat!("../../../ptx/", $($part,)* ".ptx")), "\0")
    };
}

macro_rules! family {
    ($name:literal) => {
        Family { name: $name, portable: ptx!($name), hopper: None }
    };
    ($name:literal, with_hopper) => {
        Family { name: $name, portable: ptx!($name, ".sm_80"), hopper: Some(ptx!($name, ".sm_90a")) }
    };
}

static FAMILIES: &[Family] = &[
    family!("assign", with_hopper),
    family!("assign8", with_hopper),
    family!("bits", with_hopper),
    family!("brute"),
    family!("bytes", with_hopper),
    family!("cloud"),
    family!("crowd"),
    family!("exact"),
    family!("features", with_hopper),
    family!("graph", with_hopper),
    family!("int8", with_hopper),
    family!("ivf", with_hopper),
    family!("join"),
    family!("kmeans", with_hopper),
    family!("levels1"),
    family!("levels2"),
    family!("levels3"),
    family!("levels4"),
    family!("levels5"),
    family!("levels6"),
    family!("levels7"),
    family!("levels8"),
    family!("listed"),
    family!("lists8", with_hopper),
    family!("lookup"),
    family!("pq"),
    family!("rabitq"),
    family!("rows"),
    family!("score", with_hopper),
    family!("second", with_hopper),
    family!("second8", with_hopper),
    family!("segments"),
    family!("select", with_hopper),
    family!("serve"),
    family!("slots"),
    family!("sort"),
    family!("spatial"),
    family!("step"),
    family!("walk"),
    #[cfg(test)]
    family!("probe", with_hopper),
];

pub struct Modules {
    context: Arc<Context>,
    target: Target,
    shared_bytes: u32,
    loaded: Mutex<Loaded>,
}

#[derive(Default)]
struct Loaded {
    families: HashMap<&'static str, Handle<sys::CUmod_st>>,
    kernels: HashMap<&'static str, Handle<sys::CUfunc_st>>,
}

impl Modules {
    pub fn new(context: Arc<Context>, target: Target, shared_bytes: u32) -> Self {
        Self { context, target, shared_bytes, loaded: Mutex::default() }
    }

    /// The context must be current.
    pub fn function(&self, kernel: &'static str) -> Result<sys::CUfunction> {
        let mut loaded = lock(&self.loaded);
        if let Some(function) = loaded.kernels.get(kernel) {
            return Ok(function.raw());
        }
        let family = FAMILIES.iter().find(|family| kernel.split('_').next() == Some(family.name));
        let family = family.expect("every kernel family is embedded");
        let ptx = family.hopper.filter(|_| self.target == Target::Hopper).unwrap_or(family.portable);
        let module = match loaded.families.entry(family.name) {
            Entry::Occupied(module) => module.into_mut(),
            Entry::Vacant(place) => place.insert(self.compile(ptx)?),
        };
        let name = CString::new(kernel).expect("a kernel's name is an identifier");
        let most_shared = sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        // SAFETY: the module is loaded, and stays so while its functions are in the map.
        let function = unsafe {
            let function = fetch!(cuModuleGetFunction(module.raw(), name.as_ptr()))?;
            driver!(cuFuncSetAttribute(function, most_shared, self.shared_bytes as i32))?;
            function
        };
        loaded.kernels.insert(kernel, self.context.borrow(function));
        Ok(function)
    }

    fn compile(&self, ptx: &str) -> Result<Handle<sys::CUmod_st>> {
        let mut log = [0u8; 4096];
        let mut options = [JitOption::CU_JIT_ERROR_LOG_BUFFER, JitOption::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
        let mut values = [log.as_mut_ptr().cast(), (log.len() - 1) as *mut c_void];
        // SAFETY: the text ends in a zero byte, the log has the size given, and the module is new.
        let module = unsafe {
            fetch!(cuModuleLoadDataEx(ptx.as_ptr().cast(), 2, options.as_mut_ptr(), values.as_mut_ptr()))
                .map(|module| self.context.own(module, sys::cuModuleUnload))
        };
        module.map_err(|error| match error {
            Error::Device { problem, .. } => {
                let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
                Error::Device { operation: "compiling kernels", problem: format!("{problem} {log}") }
            }
            other => other,
        })
    }
}
