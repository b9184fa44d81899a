//! Errors, limits, metrics and settings. This layer knows nothing of devices.

mod element;
mod error;
mod ids;
mod limits;
mod metric;
mod names;
pub mod parallel;
mod progress;
mod random;
pub mod rounding;
mod settings;
mod sync;

pub use self::element::{Element, ElementType};
pub use self::error::{Error, Result, unless_out_of_memory};
pub use self::ids::{ID_END, NO_SLOT, NewIds, check_ids, refuse_present};
pub use self::limits::{
    MAX_CLUSTERS, MAX_DIM, MAX_GRAPH_DEGREE, MAX_GRAPH_ROWS, MAX_K, MAX_KEY_BYTES, MAX_LABELS, MAX_ROW_LABELS,
    MAX_ROWS, at_most, largest_value, value_beyond, value_out_of_range,
};
pub use self::metric::{Metric, to_unit_length};
pub use self::progress::{Progress, Reporter};
pub use self::random::Random;
pub use self::settings::{
    BuildAlgo, CodebookKind, Compression, ExportFormat, HashmapMode, IdStorage, IndexKind, KeptRows, Method,
    SearchAlgo, SegmentedMethod, WalkSettings,
};
pub use self::sync::{get_or_make, lock, next_serial};
