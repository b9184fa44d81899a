//! The code tile: tensor-core scores of a list's codes, for the queries that probe the list.
//!
//! The score tile takes 64 queries or more at a time, and its rows from shared memory. In a large index a list meets
//! far fewer, and its codes should be read once and never be stored unpacked. So here the two sides change places. A
//! task's queries lie in shared memory, and each warp loads 32 rows' codes into registers, unpacks them there, and
//! multiplies them by eight queries at a time. With few queries memory bandwidth bounds it, and with many the loads of
//! both sides.

mod epilogues;
mod pass;
mod tasks;

pub use epilogues::{CodeEpilogue, CollectCodes, SEEDS_PER_STRIP, SeedCodes};
use nearwarp_simt::matrix::TileFormat;
pub use pass::{CodePass, CodeTileSpace};
pub use tasks::{CodeTasks, MakeCodeTasks};

/// The largest block, and how many of that size the registers of a multiprocessor hold.
pub const MAX_THREADS: u32 = 256;
pub const RESIDENT_BLOCKS: u32 = 2;
/// The rows that a warp takes at a time. They have one word of a mask.
pub const STRIP_ROWS: u32 = 32;
/// A task has room for a multiple of the first number of queries, up to the second.
pub const QUERY_GRAIN: u32 = 16;
pub const MAX_TASK_QUERIES: u32 = 64;

/// What a query adds to each of its scores in one list.
#[derive(Clone, Copy)]
pub struct QueryTerms {
    /// The bits that its sums start from.
    pub start: u32,
    pub terms: [f32; 3],
}

/// How one encoding's codes become scores. A *step* is 32 bytes of a query, and a *pair* is eight of those.
pub trait CodeScorer: Copy {
    const FORMAT: TileFormat;
    /// Where one step of a row's code is.
    type Cursor: Copy;
    /// What is loaded for one pair of a row.
    type Words: Copy;

    fn steps(&self) -> u32;

    /// Gets a query ready for a list. A team calls, and each lane passes `write` each step with its own word of it.
    fn prepare(&self, query: u32, list: u32, write: impl Fn(u32, u32)) -> QueryTerms;

    /// The least score that ranks as well as this one.
    fn with_ties(&self, threshold: f32) -> f32;

    /// The first step of a slot's code.
    fn cursor(&self, slot: u32) -> Self::Cursor;

    fn next_step(&self, cursor: Self::Cursor) -> Self::Cursor;

    fn load(&self, cursor: Self::Cursor, pair: u32) -> Self::Words;

    /// Starts to bring a slot's code into the L2 cache.
    fn prefetch(&self, slot: u32);

    /// A pair of a row, as tensor cores take it.
    fn unpack(&self, words: Self::Words, pair: u32) -> [u32; 2];

    /// What a row adds to each of its scores. The cursor is past its last step.
    fn factors(&self, cursor: Self::Cursor) -> [f32; 2];

    /// The score for the bits of a sum. It must be NaN if the first factor is.
    fn score(sum: u32, factors: [f32; 2], terms: [f32; 3]) -> f32;
}
