//! Which device to open.

use std::env;
use std::path::Path;

use nearwarp_simt::Target;

use super::cpu::{self, Instructions, Processor};
use super::{Opened, emulator};
use crate::base::{Error, Result, parallel};

/// Settings for [`crate::Device::open`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct DeviceOptions {
    portable: Option<bool>,
    threads: Option<usize>,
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

    /// The most threads that the CPU works on. Unless set here, it is `NEARWARP_THREADS`, or else one for each core.
    pub fn threads(mut self, threads: usize) -> Self {
        self.threads = Some(threads);
        self
    }

    /// Whether to use the `sm_80` kernels even on Hopper, and plain code on the CPU. Unless set here, `NEARWARP_PORTABLE=1` asks for them.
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
    Cpu,
    Emulator,
    Cuda(usize),
}

impl Choice {
    pub fn parse(argument: &'static str, name: &str) -> Result<Self> {
        match (name, name.strip_prefix("cuda:").map(str::parse)) {
            ("auto", _) => Ok(Self::Auto),
            ("cpu", _) => Ok(Self::Cpu),
            ("emulator", _) => Ok(Self::Emulator),
            ("cuda", _) => Ok(Self::Cuda(0)),
            (_, Some(Ok(ordinal))) => Ok(Self::Cuda(ordinal)),
            _ => Err(Error::invalid(argument, format!("`{name}` is not one of auto, cpu, emulator and cuda:N"))),
        }
    }

    pub fn open(self, options: &DeviceOptions) -> Result<Opened> {
        let portable =
            options.portable.unwrap_or_else(|| setting("NEARWARP_PORTABLE").is_some_and(|value| value != "0"));
        let because = |reason, mut opened: Opened| {
            opened.info.reason = Some(reason);
            opened
        };
        match (self, setting("NEARWARP_DEVICE").map(|name| Self::parse("NEARWARP_DEVICE", &name))) {
            (Self::Auto, None | Some(Ok(Self::Auto))) => match open_gpu(0, portable, options)? {
                Some(gpu) => Ok(gpu),
                None => Ok(because("no GPU was found", open_cpu(portable, options)?)),
            },
            (Self::Auto, Some(named)) => Ok(because("NEARWARP_DEVICE names it", named?.open(options)?)),
            (Self::Cpu, _) => open_cpu(portable, options),
            (Self::Emulator, _) => {
                Ok(emulator::open(if portable { Target::Portable } else { Target::Hopper }, options.schedule_seed))
            }
            (Self::Cuda(ordinal), _) => {
                open_gpu(ordinal, portable, options)?.ok_or_else(|| unavailable("this machine has none"))
            }
        }
    }
}

fn setting(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn open_cpu(portable: bool, options: &DeviceOptions) -> Result<Opened> {
    let (argument, asked) = match (options.threads, setting("NEARWARP_THREADS")) {
        (None, Some(text)) => ("NEARWARP_THREADS", text.parse().ok()),
        (threads, _) => ("threads", Some(threads.unwrap_or(usize::MAX))),
    };
    let refuse = || Error::invalid(argument, "must be a whole number, and at least 1");
    let threads = asked.filter(|threads| *threads > 0).ok_or_else(refuse)?.min(parallel::cores());
    let available = Instructions::available();
    let instructions = match setting("NEARWARP_SIMD") {
        _ if portable => available[0],
        None => available[available.len() - 1],
        Some(name) => *available.iter().find(|set| set.name() == name).ok_or_else(|| {
            let names = Vec::from_iter(available.iter().map(|set| set.name())).join(", ");
            Error::invalid("NEARWARP_SIMD", format!("is `{name}`, and this processor has {names}"))
        })?,
    };
    cpu::open(Processor::of(instructions, threads))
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
        return Err(unavailable("this build lacks the `cuda` feature; turn it on, or set NEARWARP_DEVICE=cpu"));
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
