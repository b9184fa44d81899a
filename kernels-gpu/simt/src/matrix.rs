//! The operands and the result of a tensor-core product.

use crate::Shared;

/// Rows of the left operand that a group of four warps takes, 16 to a warp.
pub const GROUP_ROWS: u32 = 64;
/// The threads in a warpgroup.
pub const GROUP_THREADS: u32 = 128;
/// Rows of the right operand, and so columns of the result.
pub const COLUMNS: u32 = 256;
/// Dimensions that one step of a product consumes: two slabs.
pub const STEP_DIMS: u32 = 16;
/// The most steps in one product.
pub const MAX_STEPS: u32 = 4;

/// Eight consecutive f16 dimensions of one row.
pub type Cell = [u32; 4];

/// f16 rows in shared memory, as slabs: a slab holds one [`Cell`] of every row. Eight rows of a slab are then 128
/// contiguous bytes, which both `wgmma` and `ldmatrix` read with no bank conflict and no swizzle.
#[derive(Clone, Copy)]
pub struct Operand {
    /// The operand's cells, from the first row that takes part, in the first slab.
    pub cells: Shared<Cell>,
    /// The distance from one slab to the next, in cells.
    pub slab_rows: u32,
}

/// A lane's part of its warp's 16 x 256 result: element `i` is at [`row_of`], [`column_of`].
pub type Accumulators = [f32; 128];

#[inline(always)]
pub const fn row_of(lane: u32, element: u32) -> u32 {
    lane / 4 + (element & 2) * 4
}

#[inline(always)]
pub const fn column_of(lane: u32, element: u32) -> u32 {
    element / 4 * 8 + lane % 4 * 2 + element % 2
}
