//! Runs kernels on the CPU: a coroutine for each GPU thread, and blocks spread over the cores.
//!
//! It is hostile on purpose. Threads and blocks run in an order drawn from a seed, copies land as late as they may,
//! and every access to shared memory is checked against the synchronisation that came before it.

mod matrix;
mod meeting;
pub(crate) mod primitives;
mod scheduler;
mod shared_memory;
mod signals;
#[cfg(test)]
mod tests;

use std::panic::Location;

use rayon::prelude::*;

use crate::{Hopper, Kernel, Portable, Target};

/// The shape of a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grid {
    pub blocks: u32,
    pub threads: u32,
    pub shared_bytes: u32,
}

/// A rule that a kernel broke.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Violation {
    #[error("element {index} of {len} is out of bounds")]
    OutOfBounds { index: u64, len: u64 },
    #[error("misaligned access")]
    Misaligned,
    #[error("read of shared memory that nothing wrote")]
    Unwritten,
    #[error("race on shared memory")]
    Race,
    #[error("threads meet at different places, or some have left")]
    Divergence,
    #[error("deadlock")]
    Deadlock,
}

#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("{violation} in block {block}, thread {thread}, at {place}")]
pub struct Fault {
    pub violation: Violation,
    pub block: u32,
    pub thread: u32,
    pub place: &'static Location<'static>,
}

/// Runs a kernel to its end.
///
/// # Safety
/// The views in `args` are valid memory, and the kernel's blocks do not race on it.
pub unsafe fn launch<K: Kernel>(args: K, target: Target, grid: Grid, seed: u64) -> Result<(), Fault> {
    let body: fn(K) = match target {
        Target::Hopper => K::run::<Hopper>,
        Target::Portable => K::run::<Portable>,
    };
    run(grid, seed, &|| body(args))
}

fn run(grid: Grid, seed: u64, body: &(dyn Fn() + Sync)) -> Result<(), Fault> {
    assert!(grid.threads.is_multiple_of(32) && (32..=1024).contains(&grid.threads), "a block is 1 to 32 whole warps");
    let mut random = fastrand::Rng::with_seed(seed);
    let mut blocks: Vec<_> = (0..grid.blocks).map(|block| (block, random.u64(..))).collect();
    random.shuffle(&mut blocks);
    blocks.into_par_iter().try_for_each(|(block, seed)| scheduler::run_block(grid, block, seed, body))
}
