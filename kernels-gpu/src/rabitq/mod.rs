//! RaBitQ: scalar codes of 1 to 8 bits for rotated rows (Gao and Long, SIGMOD 2024; Gao and others, SIGMOD 2025).
//!
//! A rotated vector is split into a multiple of its list's *origin* and a *residual*. A row's residual `r` is stored as
//! levels `z`, which point nearly the same way, and the factor `f = |r|² / (r . z)`. Then `f (z . v)` is an unbiased
//! estimate of `r . v`. The `v` of a search is the query's own residual for that list, rounded to bytes, so the product
//! is one of whole numbers.
//!
//! A large batch takes [the code tile](crate::code_tile), and a small one [`ScanLevels`]. Both get the same whole
//! number and use one formula, so they agree bit for bit.

mod encode;
mod estimate;
mod layout;
mod residual;
mod search;

pub use encode::EncodeLevels;
pub use estimate::Estimator;
pub use layout::CodeLayout;
use nearwarp_simt::Global;
pub use search::{KeepEstimates, OfBits, ScanLevels, ScoreListedLevels, VerifyLevels};

use crate::metric::Metric;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Quantizer {
    pub layout: CodeLayout,
    pub metric: Metric,
    /// Each list's rotated centroid. Unless the metric is l2, it has unit length.
    pub origins: Global<[f32; 4]>,
}
