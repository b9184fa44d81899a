//! Every kernel, written once. `cargo xtask ptx` compiles this crate for the GPU, and the host crate links it for
//! the argument structs and for the emulator.

#![no_std]
#![cfg_attr(target_arch = "nvptx64", feature(abi_ptx))]

pub mod code_tile;
pub mod copy;
pub mod crowd;
pub mod exact;
pub mod graph;
pub mod ivf;
pub mod join;
pub mod kmeans;
pub mod listed;
pub mod metric;
mod pair_tile;
pub mod pq;
pub mod prefix;
pub mod probe;
pub mod rabitq;
pub mod rotate;
pub mod rows;
pub mod score;
pub mod segmented;
pub mod select;
pub mod slots;
pub mod sort;
pub mod union_find;
pub mod walk;

/// Stands for "no such row or column".
pub const NONE: u32 = u32::MAX;

/// A random word for each seed and index: SplitMix64.
pub fn random_word(seed: u64, index: u64) -> u64 {
    let word = seed.wrapping_add(index.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let word = (word ^ word >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let word = (word ^ word >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    word ^ word >> 31
}

#[cfg(target_arch = "nvptx64")]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    unreachable!("panics compile to traps")
}
