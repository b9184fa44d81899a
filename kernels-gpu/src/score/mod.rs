//! The score tile: a tensor-core product of queries and rows, followed by an epilogue that consumes the scores.

pub mod bound;
mod chunks;
mod in_place;
pub mod integers;
pub mod pack;
mod pipeline;
mod ring;
pub mod sample;
mod tile;

pub use chunks::{CHUNK_ROWS, Chunks};
pub use in_place::ByteRows;
pub use pipeline::Pipeline;
pub use tile::{Epilogue, Product, Schedule, Task, multiply_tiles, multiply_tiles_of};

/// Rows in a tile.
pub const TILE_ROWS: u32 = nearwarp_simt::matrix::COLUMNS;

/// The largest block of a kernel that runs the tile.
pub const fn max_threads<A: nearwarp_simt::Arch>() -> u32 {
    (A::TARGET.multiplying_groups() + 1) * nearwarp_simt::matrix::GROUP_THREADS
}
