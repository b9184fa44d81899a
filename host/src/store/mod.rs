//! What indexes keep: their rows in pages, the versions of those, their keys and labels, and the masks of filters.
//!
//! A store is an immutable value, and cloning one is cheap. A change works on a clone, and writes only to memory that
//! no earlier version reads. Dropping the clone therefore undoes the change, and publishing it disturbs no search.

mod catalog;
mod catalog_file;
mod chunks;
mod cluster_sums;
mod clusters;
mod columns;
mod dense;
mod dictionary;
mod directory;
mod file_rows;
mod filter;
mod graph;
mod id_lists;
mod id_map;
mod labels;
mod listing;
mod lists;
mod mask;
mod normalization;
mod numbering;
mod query_filters;
mod rows;
mod selection;
mod shared_array;
mod slot_matrix;
mod tiles;
mod version;
mod view;

pub use self::catalog::{Catalog, NewTags};
pub use self::cluster_sums::{RunningSums, power_of_two_above};
pub use self::clusters::{Centroids, PointLayout, PointPiece, ProblemBatch, RoundReport};
pub use self::columns::{Column, ColumnSpec};
pub use self::dense::{DenseStore, NewSlots};
pub use self::file_rows::FileRows;
pub use self::filter::{Filter, Rule};
pub use self::graph::{CompactRows, DeviceGraph, EdgePatch, GraphRows, Landmarks, SearchGraph};
pub use self::id_map::IdTable;
pub use self::listing::Listing;
pub use self::lists::{Destinations, Grouping, ListStore, Placement};
pub use self::mask::SlotMask;
pub use self::normalization::{Int8Range, Normalization, STRIP_TERM_BYTES, padded_dim};
pub use self::query_filters::QueryFilters;
pub use self::rows::{RowFormat, RowStore};
pub use self::selection::Selection;
pub use self::slot_matrix::SlotMatrix;
pub use self::tiles::{PAGE_ROWS, TileOrder, TileRun, Tiles, packed_row_bytes};
pub use self::version::Version;
pub use self::view::{RowView, SlotLayout};
