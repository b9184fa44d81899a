//! The operands and the result of a tensor-core product.

use crate::Shared;

/// Rows of the left operand that a group of four warps takes, 16 to a warp.
pub const GROUP_ROWS: u32 = 64;
/// The threads in a warpgroup.
pub const GROUP_THREADS: u32 = 128;
/// Rows of the right operand, and so columns of the result.
pub const COLUMNS: u32 = 256;
/// Dimensions that one step of an f16 product consumes: two slabs.
pub const STEP_DIMS: u32 = TileFormat::F16.step_dims();
/// The most steps in one product.
pub const MAX_STEPS: u32 = 4;

/// The numbers that tensor cores multiply.
#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TileFormat {
    /// The sums are f32.
    F16,
    /// The values are bytes. The sums are i32 that wrap, and [`Accumulators`] hold their bits.
    Int8,
    /// Each value is a byte of eight bits, and a product counts the bits that both operands have set. The sums are as
    /// for int8.
    Bits,
}

impl TileFormat {
    /// Dimensions that one step of a product consumes, which is two slabs.
    pub const fn step_dims(self) -> u32 {
        match self {
            Self::F16 => 16,
            Self::Int8 | Self::Bits => 32,
        }
    }

    /// The steps that a row of this dimension is padded to.
    pub const fn steps(self, dim: usize) -> usize {
        dim.div_ceil(self.step_dims() as usize)
    }
}

/// Consecutive dimensions of one row: 8 of f16, or 16 bytes.
pub type Cell = [u32; 4];

/// Rows in shared memory, as slabs: a slab holds one [`Cell`] of every row. Eight rows of a slab are then 128
/// contiguous bytes, which both `wgmma` and `ldmatrix` read with no bank conflict and no swizzle.
#[derive(Clone, Copy)]
pub struct Operand {
    /// The operand's cells, from the first row that takes part, in the first slab.
    pub cells: Shared<Cell>,
    /// The distance from one slab to the next, in cells.
    pub slab_rows: u32,
    /// Whether the bytes of an int8 product are unsigned. Its two operands must agree.
    pub is_unsigned: bool,
}

/// How the four warps of a group share its 64 x 256 result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Share {
    /// Warp `w` has rows `16 w..16 w + 16`, and all the columns.
    Strip,
    /// Warp `w` has 32 rows from `32 (w / 2)` on, and 128 columns from `128 (w % 2)` on. The second half of its
    /// accumulators is like the first, 16 rows further down. Each value that it loads then serves twice as many sums.
    Block,
}

impl Share {
    /// How many times 16 rows a warp has.
    pub const fn strips(self) -> u32 {
        match self {
            Self::Strip => 1,
            Self::Block => 2,
        }
    }

    /// The first row of a warp, where warps and rows both count on through consecutive groups.
    pub const fn first_row(self, warp: u32) -> u32 {
        warp / self.strips() * self.strips() * 16
    }

    pub const fn first_column(self, warp: u32) -> u32 {
        warp % self.strips() * (COLUMNS / self.strips())
    }
}

/// A lane's part of its warp's result. In a [`Share::Strip`], element `i` is at [`row_of`], [`column_of`].
pub type Accumulators = [f32; 128];

#[inline(always)]
pub const fn row_of(lane: u32, element: u32) -> u32 {
    lane / 4 + (element & 2) * 4
}

#[inline(always)]
pub const fn column_of(lane: u32, element: u32) -> u32 {
    element / 4 * 8 + lane % 4 * 2 + element % 2
}
