//! Vector search on NVIDIA GPUs and on CPUs, with every kernel written in Rust.
//!
//! ```
//! use nearwarp::{Device, FlatIndex, FlatParams, Matrix, Metric, SearchParams};
//!
//! let device = Device::auto()?;
//! let base = Matrix::new(vec![0.0f32, 0.0, 3.0, 4.0, 1.0, 0.0], 2)?;
//! let index = FlatIndex::build(&device, &base, None, &FlatParams::new(Metric::L2))?;
//!
//! let queries = Matrix::new(vec![3.0f32, 3.0], 2)?;
//! let found = index.search(&queries, 2, &SearchParams::new())?;
//! assert_eq!(found.row(0).collect::<Vec<_>>(), [(1, 1.0), (2, 13.0)]);
//! # Ok::<(), nearwarp::Error>(())
//! ```
//!
//! GPUs need the `cuda` feature. On a machine with none, [`Device::auto`] gives the CPU, which has native code for
//! everything that a GPU does.

#![warn(missing_docs)]

// The layers, each of which imports only those below it. ARCHITECTURE.md describes them.
mod algo;
mod api;
mod backend;
mod base;
mod data;
mod device;
mod index;
pub mod io;
mod ops;
mod store;

#[cfg(feature = "unstable")]
pub use algo::groups_and_keep;
pub use algo::kmeans::{ClusterSums, Clustering, KMeans, KMeansInit, KMeansParams};
pub use algo::segmented::{
    EdgeList, SegmentedNeighbors, SegmentedParams, SegmentedRanges, segmented_knn, segmented_range_search,
};
#[cfg(feature = "unstable")]
pub use algo::segmented::{segmented_farthest_points, segmented_first_within};
pub use algo::{
    JoinParams, KnnParams, SelectParams, deduplicate, duplicate_groups, knn, knn_on_device, pairs_within, select_k,
    select_k_into,
};
pub use api::{
    CagraIndex, FlatIndex, FlatParams, Index, InvertedLists, IvfFlatIndex, IvfPqIndex, IvfRabitqIndex, OpenParams,
    SearchParams, SearchPlan, import, open, open_from, open_with,
};
#[cfg(feature = "unstable")]
pub use base::HashmapMode;
pub use base::{
    BuildAlgo, CodebookKind, Compression, Element, ElementType, Error, ExportFormat, IdStorage, KeptRows, MAX_CLUSTERS,
    MAX_DIM, MAX_GRAPH_DEGREE, MAX_GRAPH_ROWS, MAX_K, MAX_KEY_BYTES, MAX_LABELS, MAX_ROW_LABELS, MAX_ROWS, Metric,
    Progress, Result, SearchAlgo, SegmentedMethod,
};
#[cfg(feature = "unstable")]
pub use data::KeyTable;
pub use data::{
    ArrayView, DeviceArray, DeviceMatrix, DeviceNeighbors, Graph, IdSet, Key, Keys, Label, Labels, MISSING, Matrix,
    MatrixView, Neighbors, Number, Offset, Pairs, Ranges, Real, Segments, Tags,
};
pub use device::{Device, DeviceInfo, DeviceOptions, Stream};
pub use half::{bf16, f16};
pub use index::Calibration;
pub use index::cagra::CagraParams;
pub use index::ivf::{IvfFlatParams, IvfPqParams, IvfRabitqParams};
#[cfg(feature = "unstable")]
pub use index::knn_at_recall::knn_at_recall;
pub use index::knn_graph::{knn_graph, knn_graph_on_device};
pub use store::Filter;
