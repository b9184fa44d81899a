//! The kinds of index, with their locking and their changes.

pub mod cagra;
mod changes;
mod flat;
mod guarded;
pub mod ivf;
mod meta;
mod range;
mod saving;
mod searching;
mod state;

pub use self::flat::read_flat;
pub use self::guarded::Guarded;
pub use self::meta::IndexMeta;
pub use self::state::{IndexInfo, IndexState};
