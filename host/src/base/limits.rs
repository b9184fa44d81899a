//! The sizes and values that the library accepts.

use super::error::{Error, Result};

/// The most dimensions that a vector may have.
pub const MAX_DIM: usize = 16_384;
/// The most rows that one index may hold.
pub const MAX_ROWS: usize = u32::MAX as usize - 1;
/// The most rows in a graph index.
pub const MAX_GRAPH_ROWS: usize = i32::MAX as usize;
/// The most edges from one row of a graph. The intermediate degree may be twice this.
pub const MAX_GRAPH_DEGREE: usize = 512;
/// The most clusters in one k-means.
pub const MAX_CLUSTERS: usize = 1 << 23;
/// The most results for one query.
pub const MAX_K: usize = 1 << 30;
/// The most bytes of UTF-8 in a key or a label.
pub const MAX_KEY_BYTES: usize = 1024;
/// The most labels of one row.
pub const MAX_ROW_LABELS: usize = 4096;
/// The most different labels in one index.
pub const MAX_LABELS: usize = 1 << 24;

pub fn at_most(what: &'static str, found: usize, limit: usize) -> Result<()> {
    if found > limit {
        return Err(Error::LimitExceeded { what, found: found as u64, limit: limit as u64 });
    }
    Ok(())
}

/// The largest magnitude for which no squared distance or inner product overflows f32.
pub fn largest_value(dim: usize) -> f32 {
    0.99 * (f32::MAX / (4 * dim) as f32).sqrt()
}

pub fn value_out_of_range(argument: &'static str, row: usize, column: usize, dim: usize) -> Error {
    value_beyond(argument, row, column, largest_value(dim).into())
}

pub fn value_beyond(argument: &'static str, row: usize, column: usize, limit: f64) -> Error {
    let problem = format!("is NaN, infinite, or large enough to overflow a distance (over {limit:.1e})");
    Error::BadValue { argument, row, column, problem }
}
