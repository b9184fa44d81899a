//! Which device to open.

use std::env;
use std::path::Path;
use std::sync::Once;

use nearwarp_simt::Target;

use super::{Opened, emulator};
use crate::base::{Error, Result};

/// Settings for [`crate::Device::open`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct DeviceOptions {
    portable: Option<bool>,
    pub(super) memory_limit: Option<usize>,
    pub(super) without_pool: bool,
    #[cfg_attr(not(feature = "cuda"), allow(dead_code))]
    pub(super) without_driver_pool: bool,
    pub(super) has_least_shared_memory: bool,
    schedule_seed: u64,
    pub(super) forces_int8: Option<bool>,
}

impl DeviceOptions {
    /// Everything automatic.
    pub fn new() -> Self {
        Self::default()
    }

    /// Whether to use the `sm_80` kernels even on Hopper. Unless set here, `NEARWARP_PORTABLE=1` asks for them.
    pub fn portable(mut self, portable: bool) -> Self {
        self.portable = Some(portable);
        self
    }

    /// The most bytes to allocate at once. The library then behaves as on a card of that size.
    pub fn memory_limit(mut self, bytes: usize) -> Self {
        self.memory_limit = Some(bytes);
        self
    }

    /// Whether freed memory is kept for reuse, up to an eighth of the card. It is by default.
    pub fn pool(mut self, pool: bool) -> Self {
        self.without_pool = !pool;
        self
    }

    /// Whether to use the driver's stream-ordered memory pools and its mapping of memory, where the GPU has them.
    /// Turning them off tests what happens on a GPU that lacks them.
    #[cfg(feature = "unstable")]
    pub fn driver_pool(mut self, used: bool) -> Self {
        self.without_driver_pool = !used;
        self
    }

    /// Whether blocks keep to the 99 KiB of shared memory that a consumer card has, to test or time what happens on
    /// one.
    #[cfg(feature = "unstable")]
    pub fn least_shared_memory(mut self, is_least: bool) -> Self {
        self.has_least_shared_memory = is_least;
        self
    }

    /// Makes the first pass use int8 wherever it can, or never, whatever the rows are like. Results stay the same.
    #[cfg(feature = "unstable")]
    pub fn force_int8(mut self, used: bool) -> Self {
        self.forces_int8 = Some(used);
        self
    }

    /// Seeds the order in which the emulator runs threads.
    #[cfg(feature = "unstable")]
    pub fn schedule_seed(mut self, seed: u64) -> Self {
        self.schedule_seed = seed;
        self
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Choice {
    Auto,
    Emulator,
    Cuda(usize),
}

impl Choice {
    pub fn parse(argument: &'static str, name: &str) -> Result<Self> {
        match (name, name.strip_prefix("cuda:").map(str::parse)) {
            ("auto", _) => Ok(Self::Auto),
            ("emulator", _) => Ok(Self::Emulator),
            ("cuda", _) => Ok(Self::Cuda(0)),
            (_, Some(Ok(ordinal))) => Ok(Self::Cuda(ordinal)),
            _ => Err(Error::invalid(argument, format!("`{name}` is not one of auto, emulator and cuda:N"))),
        }
    }

    pub fn open(self, options: &DeviceOptions) -> Result<Opened> {
        let setting = |name| env::var(name).ok().filter(|value| !value.is_empty());
        let portable =
            options.portable.unwrap_or_else(|| setting("NEARWARP_PORTABLE").is_some_and(|value| value != "0"));
        let emulator =
            || emulator::open(if portable { Target::Portable } else { Target::Hopper }, options.schedule_seed);
        let choice = match (self, setting("NEARWARP_DEVICE")) {
            (Self::Auto, Some(name)) => Self::parse("NEARWARP_DEVICE", &name)?,
            _ => self,
        };
        match choice {
            Self::Emulator => Ok(emulator()),
            Self::Cuda(ordinal) => {
                open_gpu(ordinal, portable, options)?.ok_or_else(|| unavailable("this machine has none"))
            }
            Self::Auto => Ok(open_gpu(0, portable, options)?.unwrap_or_else(|| {
                static WARNING: Once = Once::new();
                WARNING.call_once(|| tracing::warn!("no GPU found: using the emulator, which is for small data only"));
                emulator()
            })),
        }
    }
}

pub fn unavailable(problem: impl Into<String>) -> Error {
    Error::DeviceUnavailable { problem: problem.into() }
}

/// Where Windows puts its NVIDIA driver for Linux under WSL, which has no NVIDIA kernel module.
pub const WSL_DRIVER: &str = "/usr/lib/wsl/lib/libcuda.so.1";

/// Whether the system shows an NVIDIA GPU, whether or not its driver can be loaded.
pub fn machine_has_gpu() -> bool {
    shows_gpu(|path| Path::new(path).exists())
}

fn shows_gpu(exists: impl Fn(&str) -> bool) -> bool {
    // WSL has `/dev/dxg` for a card of any make.
    exists("/dev/nvidiactl") || exists("/dev/dxg") && exists(WSL_DRIVER)
}

#[cfg(feature = "cuda")]
use super::cuda::open as open_gpu;

#[cfg(not(feature = "cuda"))]
fn open_gpu(_ordinal: usize, _portable: bool, _options: &DeviceOptions) -> Result<Option<Opened>> {
    if machine_has_gpu() {
        return Err(unavailable("this build lacks the `cuda` feature; turn it on, or set NEARWARP_DEVICE=emulator"));
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use super::{WSL_DRIVER, shows_gpu};

    #[test]
    fn a_gpu_is_seen_on_linux_and_under_wsl() {
        let with = |files: &[&str]| shows_gpu(|path| files.contains(&path));
        assert!(with(&["/dev/nvidiactl"]) && with(&["/dev/dxg", WSL_DRIVER]));
        assert!(!with(&[]) && !with(&["/dev/dxg"]));
    }
}
