//! Vector search on NVIDIA GPUs, with every kernel written in Rust.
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
//! GPUs need the `cuda` feature. On a machine with none, [`Device::auto`] gives an emulator that runs the same kernels
//! on the CPU; it is for development, tests and small data.

#![warn(missing_docs)]

mod array;
mod batch;
mod cagra;
mod device;
mod error;
mod exchange;
mod file;
mod filter;
mod flat;
mod frame;
mod ids;
mod index;
pub mod io;
mod ivf;
mod kmeans;
mod knn;
mod limits;
mod matrix;
mod metric;
mod names;
mod neighbors;
mod parallel;
mod plan;
mod planes;
mod prefix;
mod progress;
mod random;
mod ranges;
mod rounding;
mod search_params;
mod segmented;
mod select;
mod sort;
mod tiles;

pub use array::{ArrayView, DeviceArray, Number};
#[cfg(feature = "unstable")]
pub use cagra::HashmapMode;
pub use cagra::{BuildAlgo, CagraIndex, CagraParams, Compression, Graph, SearchAlgo, SearchPlan};
pub use device::{Device, DeviceInfo, DeviceOptions, Stream};
pub use error::{Error, Result};
pub use exchange::{ExportFormat, import};
pub use file::{open, open_from};
pub use filter::{Filter, IdSet};
pub use flat::{FlatIndex, FlatParams};
pub use half::{bf16, f16};
pub use index::Index;
pub use ivf::{CodebookKind, IdStorage, InvertedLists, IvfFlatIndex, IvfFlatParams, IvfPqIndex, IvfPqParams, KeptRows};
pub use kmeans::{ClusterSums, Clustering, KMeans, KMeansInit, KMeansParams};
pub use knn::{KnnParams, knn, knn_graph, knn_on_device};
pub use limits::{MAX_CLUSTERS, MAX_DIM, MAX_GRAPH_DEGREE, MAX_GRAPH_ROWS, MAX_K, MAX_ROWS};
pub use matrix::{DeviceMatrix, Element, ElementType, Matrix, MatrixView};
pub use metric::Metric;
pub use neighbors::{DeviceNeighbors, MISSING, Neighbors};
pub use progress::Progress;
pub use ranges::Ranges;
pub use search_params::SearchParams;
pub use segmented::{
    EdgeList, Offset, Real, SegmentedMethod, SegmentedNeighbors, SegmentedParams, SegmentedRanges, Segments,
    segmented_knn, segmented_range_search,
};
pub use select::{SelectParams, select_k, select_k_into};
