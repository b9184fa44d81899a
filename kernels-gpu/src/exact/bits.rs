//! The passes of an exact search under the Hamming distance.
//!
//! Tensor cores count the bits that a query and a row both have, and the row's bias takes off half of its own. That
//! score is the distance halved and negated, but for a term of the query. Only the rounding of the bias makes it
//! inexact, so the candidates are the rows within two bits of the k-th.

use nearwarp_simt::kernel;
use nearwarp_simt::matrix::TileFormat;

use super::{Collect, Contest, Seed, Sweep};
use crate::crowd::{CrowdSweep, SecondPass};

/// The arguments of a pass over tiles of packed bits.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct OnBits<P>(pub P);

kernel!(bits_seed<A>(OnBits<Seed<Sweep>>), threads: crate::score::max_threads::<A>(), blocks: 1, run: |args: Self| {
    args.0.sweep::<A>(TileFormat::Bits)
});

kernel!(
    bits_collect<A>(OnBits<Collect<Sweep>>), threads: crate::score::max_threads::<A>(), blocks: 1,
    run: |args: Self| args.0.sweep::<A>(TileFormat::Bits)
);

kernel!(
    bits_second<A>(OnBits<SecondPass<CrowdSweep, Contest>>), threads: crate::score::max_threads::<A>(), blocks: 1,
    run: |args: Self| args.0.sweep::<A>(TileFormat::Bits)
);
