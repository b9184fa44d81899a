//! The algorithms that need no index of their own, and the driver of every search.

mod hnsw_layers;
mod join;
pub mod kmeans;
mod knn;
mod packed;
mod search;
pub mod segmented;
mod select;
mod storage;
mod tile_format;

pub use self::hnsw_layers::build_upper_layers;
pub use self::join::SelfJoin;
pub use self::knn::{KnnParams, knn, knn_graph, knn_on_device};
pub use self::packed::PackedRows;
pub use self::search::{
    OnProgress, Searchable, check_queries, queries_per_piece, queue_search, resolve_filters, search_into,
    search_to_device, search_to_host,
};
pub use self::select::{SelectParams, queue_merge, select_k, select_k_into};
pub use self::storage::stored_as;
pub use self::tile_format::{FormatChoice, LooseRows, MIN_QUICKER_INT8_DIM, wants_int8};
