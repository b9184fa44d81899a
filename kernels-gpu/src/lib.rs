//! Every kernel, written once. `cargo xtask ptx` compiles this crate for the GPU, and the host crate links it for
//! the argument structs and for the emulator.

#![no_std]
#![cfg_attr(target_arch = "nvptx64", feature(abi_ptx))]

pub mod exact;
pub mod metric;
pub mod probe;
pub mod rows;
pub mod score;
pub mod select;

/// Stands for "no such row or column".
pub const NONE: u32 = u32::MAX;

#[cfg(target_arch = "nvptx64")]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    unreachable!("panics compile to traps")
}
