//! The kinds of index, with their snapshots and their changes.

mod batching;
pub mod cagra;
mod calibration;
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
mod recall;
mod recall_sample;
mod saving;
mod searching;
mod state;
mod tags;

pub use self::calibration::{Calibration, Effort};
pub use self::changes::AnyIndex;
pub use self::guarded::{Guarded, Snapshot};
pub use self::keeping::{Opening, check_place};
pub use self::meta::IndexMeta;
pub use self::recall::IsEnough;
pub use self::recall_sample::{Queries, StandIn};
pub use self::saving::read_ending;
pub use self::state::{Change, IndexInfo, IndexState};
