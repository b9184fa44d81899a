//! The kinds of index, with their snapshots and their changes.

pub mod cagra;
mod changes;
mod clusters;
mod dense;
mod far_queries;
pub mod flat;
mod guarded;
pub mod ivf;
mod keeping;
pub mod knn_at_recall;
pub mod knn_graph;
mod meta;
mod range;
mod saving;
mod searching;
mod state;

pub use self::changes::AnyIndex;
pub use self::guarded::Guarded;
pub use self::keeping::{Opening, check_place};
pub use self::meta::IndexMeta;
pub use self::state::{Change, IndexInfo, IndexState};
