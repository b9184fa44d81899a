//! The shared memory of the score tile, for the plan that sizes it and the kernel that uses it.
//!
//! ```text
//! signals | the epilogue's bytes for each warp | query slots | stages
//! a stage:  the tile's biases | `stage_steps` of the rows | the same of the queries, if they have no slot
//! ```

use nearwarp_simt::matrix::{GROUP_ROWS, GROUP_THREADS, TileFormat};

use super::TILE_ROWS;

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pipeline {
    pub format: TileFormat,
    /// The length of a row, in steps of 32 bytes.
    pub steps: u32,
    /// The number of warpgroups that multiply. Each takes 64 queries.
    pub groups: u32,
    /// How many whole tiles of queries shared memory holds. With 0, the queries are copied with each stage.
    pub query_slots: u32,
    /// The number of stages in the ring, and then the steps of a row that one stage holds.
    pub stages: u32,
    pub stage_steps: u32,
    /// The shared memory that each multiplying warp has for its epilogue, in cells of 16 bytes.
    pub epilogue_cells: u32,
    /// Whether each task gathers its own choice of queries, and does not take a whole tile of them.
    pub gathers: bool,
}

impl Pipeline {
    pub const MAX_STAGES: u32 = 14;
    pub const MAX_QUERY_SLOTS: u32 = 2;
    /// Two signals for each stage and slot.
    pub(super) const SIGNAL_CELLS: u32 = Self::MAX_STAGES + Self::MAX_QUERY_SLOTS;
    pub(super) const BIAS_CELLS: u32 = TILE_ROWS / 4;

    pub const fn tile_queries(&self) -> u32 {
        self.groups * GROUP_ROWS
    }

    pub const fn threads(&self) -> u32 {
        (self.groups + 1) * GROUP_THREADS
    }

    /// The distance from one slab of queries to the next, in cells. When queries are gathered, one cell of padding
    /// avoids bank conflicts.
    pub const fn query_slab_cells(&self) -> u32 {
        self.tile_queries() + self.gathers as u32
    }

    pub const fn query_tile_cells(&self) -> u32 {
        (2 * self.steps * self.query_slab_cells()).next_multiple_of(8)
    }

    pub const fn stage_cells(&self) -> u32 {
        let queries = if self.query_slots == 0 { self.query_slab_cells() } else { 0 };
        (Self::BIAS_CELLS + 2 * self.stage_steps * (TILE_ROWS + queries)).next_multiple_of(8)
    }

    pub(super) const fn first_slot_cell(&self) -> u32 {
        (Self::SIGNAL_CELLS + 4 * self.groups * self.epilogue_cells).next_multiple_of(8)
    }

    pub(super) const fn first_stage_cell(&self) -> u32 {
        self.first_slot_cell() + self.query_slots * self.query_tile_cells()
    }

    pub const fn shared_bytes(&self) -> u32 {
        16 * (self.first_stage_cell() + self.stages * self.stage_cells())
    }
}
