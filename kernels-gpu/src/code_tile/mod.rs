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
/// The words of a query that one tensor-core instruction takes.
pub const STEP_WORDS: u32 = 8;
/// The rows that a warp takes at a time. They have one word of a mask.
pub const STRIP_ROWS: u32 = 32;
/// The rows of a strip that one lane has, counting from its first.
pub const LANE_ROWS: [u32; 4] = [0, 8, 16, 24];
/// A task has room for a multiple of the first number of queries, up to the second.
pub const QUERY_GRAIN: u32 = 16;
pub const MAX_TASK_QUERIES: u32 = 64;

/// Whether a whole warp gets a query of this many steps ready. A shorter one takes a team of eight lanes.
pub const fn is_prepared_by_warp(steps: u32) -> bool {
    steps > 4
}

/// What a query adds to each of its scores in one list.
#[derive(Clone, Copy)]
pub struct QueryTerms {
    /// The bits that its sums start from.
    pub start: u32,
    pub terms: [f32; 3],
}

/// How one encoding's codes become scores. A *step* is eight words of a query, and a *pair* is two of those.
pub trait CodeScorer: Copy {
    const FORMAT: TileFormat;
    /// What is loaded for one pair of a row.
    type Words: Copy;

    fn steps(&self) -> u32;

    /// Gets a query ready for a list. Each team of `LANES` lanes takes one, and passes `write` the number and the value
    /// of each of its words.
    fn prepare<const LANES: u32>(&self, query: u32, list: u32, write: impl Fn(u32, u32)) -> QueryTerms;

    /// The least score that ranks as well as this one.
    fn with_ties(&self, threshold: f32) -> f32 {
        threshold
    }

    /// Starts to bring a slot's code into the L2 cache.
    fn prefetch(&self, slot: u32);

    /// Loads a pair of each of a lane's rows, the first of which is in `slot`.
    fn load(&self, slot: u32, step: u32, pair: u32) -> [Self::Words; 4];

    /// A pair of a row as tensor cores take it, from one of the four that [`Self::load`] gave for the same arguments.
    fn unpack(&self, words: Self::Words, slot: u32, step: u32, pair: u32) -> [u32; 2];

    /// What a row adds to each of its scores.
    fn factors(&self, slot: u32) -> [f32; 2];

    /// The score for the bits of a sum. It must be NaN if the first factor is.
    fn score(sum: u32, factors: [f32; 2], terms: [f32; 3]) -> f32;
}
