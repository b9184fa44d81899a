//! Exact search of each query's own segment of the points.
//!
//! Work is shared out by query, and not by segment. Offsets are a prefix sum, so a bisection of them gives each query
//! its range of points, and a warp takes 32 queries in a row whichever segments they are in.

mod ball;
mod curve;
mod edges;
mod examples;
mod farthest;
mod heap;
mod inputs;
mod ranges;
mod rank;
mod real;
mod scale;
mod scan;
mod search;
mod tensor;
mod threshold_scan;
mod tree;
mod warp_list;
mod warp_scan;

pub use ball::FirstInBall;
pub use curve::{BoundSegments, FindHomes, Keys, MakeKeys};
pub use edges::{CountResults, Found, ListEdges};
pub use examples::{Batch, DivideByExample};
pub use farthest::SampleFarthest;
pub use heap::{Heaps, PENDING, ResultSpec};
pub use inputs::{Normalize, Prepare, Source};
pub use ranges::{CheckOffsets, FindRanges, Offsets, Status};
pub use rank::RankListed;
pub use scale::{ChooseScale, Scaled};
pub use scan::OVERREAD;
pub use search::{Direct, Search, Spatial, Thresholded, Tiled};
pub use tensor::{CollectInRange, RangePass, SeedInRange};
pub use tree::{BoxLevel, FANOUT, LEAF_POINTS, Tree};
pub use warp_list::WarpList;
pub use warp_scan::WarpScan;
