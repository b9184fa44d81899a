//! The primitives' bodies on the GPU.
//!
//! Operations of a whole warp or block go through LLVM's intrinsics, which are marked convergent. `asm!` is not, so
//! LLVM may copy it into both arms of a divergent branch (rust-lang/rust#137086).

mod collective;
mod copy;
mod math;
mod matrix;
mod memory;

pub(crate) use {collective::*, copy::*, math::*, matrix::*, memory::*};

/// Leaves a comment that `cargo xtask ptx` turns into directives, for which rustc has no attribute.
#[inline(always)]
pub fn declare_launch_bounds<const THREADS: u32, const BLOCKS: u32>() {
    // SAFETY: a comment does nothing.
    unsafe { core::arch::asm!("// launch bounds {} {}", const THREADS, const BLOCKS) }
}
