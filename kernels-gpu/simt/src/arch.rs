//! The two instruction sets, behind one interface: asynchronous copies and tensor-core products.

use core::marker::PhantomData;

use crate::matrix::{Accumulators, Cell, GROUP_THREADS, Operand, Share, TileFormat};
use crate::{Global, Shared, Signal, block, sys, unroll, warp};

/// An [`Arch`] as a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    Hopper,
    Portable,
}

impl Target {
    pub const ALL: [Self; 2] = [Self::Hopper, Self::Portable];

    /// The name in PTX.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Hopper => "sm_90a",
            Self::Portable => "sm_80",
        }
    }

    /// How many groups that hold [`Accumulators`] fit in the registers beside one group that copies.
    pub const fn multiplying_groups(self) -> u32 {
        match self {
            Self::Hopper => 3,
            Self::Portable => 2,
        }
    }
}

pub trait Arch {
    const TARGET: Target;
    /// How many threads, from the first of the block, make each call to `copy` and `finish_copies`.
    const COPY_THREADS: u32;
    /// How many lanes arrive when a warp is done with copied data. One is enough after a warp barrier, but `ptxas`
    /// may drop that barrier, and racecheck then reports the next `cp.async`.
    const RELEASING_LANES: u32;
    /// The share with which a product is quickest. [`Share::Strip`] is always possible.
    const BEST_SHARE: Share;

    /// Starts to copy `cells` cells. They may be read once the current phase of `done` is over.
    fn copy(to: Shared<Cell>, from: Global<Cell>, cells: u32, done: Signal);

    /// Arrives on `done`, for the copies that this thread started.
    fn finish_copies(done: Signal);

    /// How many cells this lane must skip of the left and the right operand, whose slabs have this many rows, before it
    /// passes them to [`Self::multiply`].
    #[inline(always)]
    fn lane_offsets(_share: Share, _slab_rows: [u32; 2]) -> [u32; 2] {
        [0, 0]
    }

    /// Adds `left * right^T`, over 1 to 4 steps. `format` and `share` must be constants. A whole group makes the
    /// call. The operands must have been written by `copy`.
    fn multiply(format: TileFormat, share: Share, sums: &mut Accumulators, left: Operand, right: Operand, steps: u32);

    /// Called by the copying warpgroup, to give up the registers that it does not need.
    fn give_registers() {}

    /// Called by the multiplying warpgroups, to take the registers that the copying one gave up.
    fn take_registers() {}
}

/// `sm_90a`: bulk copies and `wgmma`.
pub struct Hopper;

impl Arch for Hopper {
    const TARGET: Target = Target::Hopper;
    const COPY_THREADS: u32 = 1;
    const RELEASING_LANES: u32 = 1;
    const BEST_SHARE: Share = Share::Strip;

    #[inline(always)]
    #[track_caller]
    fn copy(to: Shared<Cell>, from: Global<Cell>, cells: u32, done: Signal) {
        check_copy(to, from, cells);
        sys::copy_bulk(to.address as u32, from.address, cells * 16, done.0)
    }

    #[inline(always)]
    #[track_caller]
    fn finish_copies(done: Signal) {
        done.arrive()
    }

    #[inline(always)]
    #[track_caller]
    fn multiply(format: TileFormat, share: Share, sums: &mut Accumulators, left: Operand, right: Operand, steps: u32) {
        assert!(share == Share::Strip);
        sys::multiply_group(format, sums, left, right, steps)
    }

    #[inline(always)]
    fn give_registers() {
        sys::give_registers()
    }

    #[inline(always)]
    fn take_registers() {
        sys::take_registers()
    }
}

/// `sm_80` and everything later: `cp.async` and `mma.sync`.
pub struct Portable;

impl Arch for Portable {
    const TARGET: Target = Target::Portable;
    const COPY_THREADS: u32 = GROUP_THREADS;
    const RELEASING_LANES: u32 = warp::LANES;
    const BEST_SHARE: Share = Share::Block;

    #[inline(always)]
    #[track_caller]
    fn copy(to: Shared<Cell>, from: Global<Cell>, cells: u32, done: Signal) {
        check_copy(to, from, cells);
        let mut cell = block::thread();
        while cell < cells {
            sys::copy_cell(to.skip(cell).address as u32, from.skip(cell).address, done.0);
            cell += Self::COPY_THREADS;
        }
    }

    #[inline(always)]
    #[track_caller]
    fn finish_copies(done: Signal) {
        sys::signal_arrive_after_copies(done.0)
    }

    /// Lanes 8m..8m + 8 point at the rows of the m-th 8 x 8 matrix of an `ldmatrix`.
    #[inline(always)]
    fn lane_offsets(share: Share, [left_rows, right_rows]: [u32; 2]) -> [u32; 2] {
        let lane = warp::lane();
        let warp = block::thread() % GROUP_THREADS / warp::LANES;
        let left = lane / 16 * left_rows + share.first_row(warp) + lane % 16;
        let right = lane / 8 % 2 * right_rows + share.first_column(warp) + lane / 16 * 8 + lane % 8;
        [left, right]
    }

    #[inline(always)]
    fn multiply(format: TileFormat, share: Share, sums: &mut Accumulators, left: Operand, right: Operand, steps: u32) {
        let mut left_cell = left.cells;
        let mut right_cell = right.cells;
        let mut to_go = steps;
        loop {
            sys::stay_convergent();
            // The kind of bytes becomes a constant here, so that a step has no branch in it.
            if right.is_unsigned {
                multiply_step((format, true), share, sums, left_cell, right_cell);
            } else {
                multiply_step((format, false), share, sums, left_cell, right_cell);
            }
            to_go -= 1;
            if to_go == 0 {
                return;
            }
            left_cell = left_cell.skip(2 * left.slab_rows);
            right_cell = right_cell.skip(2 * right.slab_rows);
        }
    }
}

/// A format, and whether its bytes are unsigned.
type Numbers = (TileFormat, bool);

/// One step of a warp's product. The two cells are those that this lane gives to `ldmatrix`.
#[inline(always)]
fn multiply_step(numbers: Numbers, share: Share, sums: &mut Accumulators, left: Shared<Cell>, right: Shared<Cell>) {
    let a = load_matrices(left);
    if share == Share::Strip {
        unroll!(pair in 16 => { multiply_pair(numbers, sums, pair, a, load_matrices(right.skip(16 * pair))) });
    } else {
        let lower_a = load_matrices(left.skip(16));
        unroll!(pair in 8 => {
            let b = load_matrices(right.skip(16 * pair));
            multiply_pair(numbers, sums, pair, a, b);
            multiply_pair(numbers, sums, 8 + pair, lower_a, b);
        });
    }
}

/// Adds the product of 16 rows and two times eight columns to eight consecutive accumulators.
#[inline(always)]
fn multiply_pair((format, is_unsigned): Numbers, sums: &mut Accumulators, pair: usize, a: [u32; 4], b: [u32; 4]) {
    unroll!(half in [0 1] => {
        let at = 8 * pair + 4 * half;
        let before = [sums[at], sums[at + 1], sums[at + 2], sums[at + 3]];
        [sums[at], sums[at + 1], sums[at + 2], sums[at + 3]] =
            sys::multiply_warp(format, is_unsigned, before, a, [b[2 * half], b[2 * half + 1]]);
    });
}

/// Either of them, where a whole group also copies single cells from scattered places.
pub struct Gathering<A>(PhantomData<A>);

impl<A> Gathering<A> {
    /// Starts to copy one cell, for this thread alone.
    #[inline(always)]
    #[track_caller]
    pub fn copy_cell(to: Shared<Cell>, from: Global<Cell>, done: Signal) {
        check_copy(to, from, 1);
        sys::copy_cell(to.address as u32, from.address, done.0)
    }
}

impl<A: Arch> Arch for Gathering<A> {
    const TARGET: Target = A::TARGET;
    const COPY_THREADS: u32 = Portable::COPY_THREADS;
    const RELEASING_LANES: u32 = Portable::RELEASING_LANES;
    const BEST_SHARE: Share = A::BEST_SHARE;

    #[inline(always)]
    #[track_caller]
    fn copy(to: Shared<Cell>, from: Global<Cell>, cells: u32, done: Signal) {
        if block::thread() < A::COPY_THREADS {
            A::copy(to, from, cells, done)
        }
    }

    #[inline(always)]
    #[track_caller]
    fn finish_copies(done: Signal) {
        Portable::finish_copies(done)
    }

    #[inline(always)]
    fn lane_offsets(share: Share, slab_rows: [u32; 2]) -> [u32; 2] {
        A::lane_offsets(share, slab_rows)
    }

    #[inline(always)]
    #[track_caller]
    fn multiply(format: TileFormat, share: Share, sums: &mut Accumulators, left: Operand, right: Operand, steps: u32) {
        sys::fence_for_tensor_cores();
        A::multiply(format, share, sums, left, right, steps)
    }

    #[inline(always)]
    fn give_registers() {
        A::give_registers()
    }

    #[inline(always)]
    fn take_registers() {
        A::take_registers()
    }
}

#[inline(always)]
#[track_caller]
fn check_copy(to: Shared<Cell>, from: Global<Cell>, cells: u32) {
    sys::check_bounds(u64::from(cells) - 1, to.bytes.min(from.bytes) / 16);
}

#[inline(always)]
#[track_caller]
fn load_matrices(row: Shared<Cell>) -> [u32; 4] {
    sys::check_bounds(0, row.bytes / 16);
    sys::load_matrices(row.address as u32)
}
