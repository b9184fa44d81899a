//! What a back end with two packed formats needs for choosing between them: f16, and the quicker but coarser int8.

use super::ExactRows;
use crate::base::{Metric, Result};
use crate::data::DeviceMatrix;
use crate::store::{Centroids, Normalization, PointPiece};

/// What a normalization for int8 is for.
#[derive(Clone, Copy, PartialEq)]
pub enum Int8Use {
    Search,
    /// A search that reads rows of bytes where they lie. The metric is not cosine.
    InPlace,
    Clustering,
}

/// What the scores of some points left to the f32 evaluation.
pub struct ContenderCounts {
    /// The pairs of a point and a centroid that were evaluated one by one.
    pub evaluated: usize,
    /// The points that needed the second pass.
    pub crowded_points: usize,
}

pub trait NarrowingOps {
    /// A centre and a scale with which int8 suits a sample of at least one row.
    fn fit_int8(&self, sample: &DeviceMatrix, metric: Metric, usage: Int8Use) -> Result<Normalization>;

    /// How many rows the first pass over these tiles leaves to be ranked, for each of a few queries. A query whose
    /// candidates overflow counts more than there is room for. The result is empty if there would be no first pass.
    fn count_candidates(&self, rows: ExactRows, queries: &DeviceMatrix, k: usize) -> Result<Vec<u32>>;

    /// Labels a piece, only to learn how much work that takes.
    fn count_contenders(&self, piece: &PointPiece, centroids: &Centroids) -> Result<ContenderCounts>;
}
