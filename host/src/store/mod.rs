//! What indexes keep on the device: rows, their packed copies, lists, graphs, and the masks of filters.

mod cluster_sums;
mod clusters;
mod columns;
mod compaction;
mod directory;
mod filter;
mod graph;
mod lists;
mod normalization;
mod selection;
mod tiles;
mod view;

pub use self::cluster_sums::{RunningSums, power_of_two_above};
pub use self::clusters::{Centroids, PointLayout, PointPiece, ProblemBatch, RoundReport};
pub use self::columns::{Column, ColumnSpec};
pub use self::compaction::{Change, Compaction};
pub use self::directory::Journal;
pub use self::filter::Filter;
pub use self::graph::{CompactRows, DeviceGraph, GraphRows, Landmarks, SearchGraph};
pub use self::lists::{Grouping, ListStore, Placement};
pub use self::normalization::{Normalization, padded_dim};
pub use self::selection::Selection;
pub use self::tiles::{PAGE_ROWS, TileOrder, Tiles, packed_row_bytes};
pub use self::view::{RowView, SlotLayout};
