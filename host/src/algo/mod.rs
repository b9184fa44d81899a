//! The algorithms that need no index of their own, and the drivers of every search.

mod filtering;
mod grouped;
mod hnsw_layers;
pub mod kmeans;
mod knn;
mod packed;
mod radius;
mod sample;
mod search;
pub mod segmented;
mod select;
mod self_join;
mod self_search;
mod storage;
mod tile_format;

pub use self::filtering::{resolve_filters, with_packed_copy};
pub use self::hnsw_layers::build_upper_layers;
pub use self::knn::{KnnParams, PartSearch, knn, knn_on_device, search_parts};
pub use self::packed::PackedRows;
pub use self::radius::{FoundPairs, RadiusSearch, RadiusSearchable, max_cost_of};
pub use self::sample::{RecallSample, least_enough};
pub use self::search::{
    OnProgress, Searchable, check_queries, queries_per_piece, queue_search, search_into, search_to_device,
    search_to_host,
};
pub use self::select::{SelectParams, queue_merge, select_k, select_k_into};
#[cfg(feature = "unstable")]
pub use self::self_join::groups_and_keep;
pub use self::self_join::{JoinParams, SelfJoin, deduplicate, duplicate_groups, pairs_within};
pub use self::self_search::SelfSearch;
pub use self::storage::stored_as;
pub use self::tile_format::{FormatChoice, LooseRows, MIN_QUICKER_INT8_DIM, wants_int8};
