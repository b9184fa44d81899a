//! Matrices, arrays, results, keys and sets of ids: what users pass in and get back.

mod array;
mod device_neighbors;
mod graph;
mod id_set;
mod keys;
mod matrix;
mod neighbors;
mod pair_map;
mod pairs;
mod ranges;
mod segments;

pub use self::array::{ArrayView, DeviceArray, Number};
pub use self::device_neighbors::DeviceNeighbors;
pub use self::graph::Graph;
pub use self::id_set::IdSet;
pub use self::keys::{Key, KeyTable, Keys, Label, Labels, Tags};
pub use self::matrix::{DeviceMatrix, Layout, Matrix, MatrixView, OwnedMatrix};
pub use self::neighbors::{MISSING, Neighbors, cost_of, rank_of};
pub use self::pair_map::{Pair, PairMap};
pub use self::pairs::Pairs;
pub use self::ranges::Ranges;
pub use self::segments::{ArgumentNames, DeviceSegments, Offset, Real, Resident, Segments};
