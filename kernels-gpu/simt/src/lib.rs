//! What a kernel may use. Each primitive has two bodies of the same name: one in `ptx`, which the GPU runs, and one
//! in `emulator`, which runs on a CPU and checks the rules that the GPU takes on trust.
//!
//! Inside a kernel the primitives are safe functions. The obligation to stay in bounds and free of races is taken on
//! once, by the `unsafe` launch.

#![cfg_attr(target_arch = "nvptx64", no_std, allow(internal_features))]
#![cfg_attr(target_arch = "nvptx64", feature(asm_experimental_arch, core_intrinsics, link_llvm_intrinsics))]

mod arch;
pub mod block;
mod kernel;
pub mod math;
pub mod matrix;
mod signal;
mod view;
pub mod warp;

#[cfg(not(target_arch = "nvptx64"))]
pub mod emulator;
#[cfg(target_arch = "nvptx64")]
mod ptx;

#[cfg(not(target_arch = "nvptx64"))]
use emulator::primitives as sys;
#[cfg(target_arch = "nvptx64")]
use ptx as sys;

pub use arch::{Arch, Gathering, Hopper, Portable, Target};
pub use kernel::Kernel;
#[cfg(target_arch = "nvptx64")]
pub use ptx::declare_launch_bounds;
pub use signal::Signal;
pub use view::{Anywhere, Global, Shared, View, Word};
