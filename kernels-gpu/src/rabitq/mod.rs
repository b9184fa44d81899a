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
mod search;

pub use encode::EncodeLevels;
pub use estimate::Estimator;
pub use layout::CodeLayout;
use nearwarp_simt::math::fma;
use nearwarp_simt::{Global, unroll, warp};
pub use search::{KeepEstimates, OfBits, ScanLevels};

use crate::metric::{Metric, TEAM};

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Quantizer {
    pub layout: CodeLayout,
    pub metric: Metric,
    /// Each list's rotated centroid. Unless the metric is l2, it has unit length.
    pub origins: Global<[f32; 4]>,
}

/// A rotated vector, less `share` times an origin.
#[derive(Clone, Copy)]
struct Residual {
    vector: Global<[f32; 4]>,
    origin: Global<[f32; 4]>,
    share: f32,
    /// The largest magnitude of a value, and the sum of the squares.
    largest: f32,
    square: f32,
}

impl Quantizer {
    /// Under l2 the whole origin is taken off. Under the other metrics the residual is what is at right angles to the
    /// origin, so that two vectors' product is that of their shares plus that of their residuals. A team calls.
    fn residual(&self, vector: Global<[f32; 4]>, list: u32) -> Residual {
        let quads = self.layout.quads();
        let origin = self.origins.row(list, quads);
        let mut residual = Residual { vector, origin, share: 1.0, largest: 0.0, square: 0.0 };
        if self.metric != Metric::L2 {
            let mut product = 0.0;
            warp::for_each::<TEAM>(quads, |quad| {
                let [values, origins] = [vector.get(quad), origin.get(quad)];
                unroll!(at in 4 => { product = fma(values[at], origins[at], product) });
            });
            residual.share = warp::team_sum::<TEAM>(product);
        }
        let mut largest = 0f32;
        let mut square = 0.0;
        warp::for_each::<TEAM>(quads, |quad| {
            let values = residual.quad(quad);
            unroll!(at in 4 => {
                largest = largest.max(values[at].abs());
                square = fma(values[at], values[at], square);
            });
        });
        // Numbers that are not negative sort as their bits do.
        let largest = f32::from_bits(!warp::team_min::<TEAM>(!largest.to_bits()));
        Residual { largest, square: warp::team_sum::<TEAM>(square), ..residual }
    }
}

impl Residual {
    fn quad(&self, quad: u32) -> [f32; 4] {
        let [values, origins] = [self.vector.get(quad), self.origin.get(quad)];
        [0, 1, 2, 3].map(|at| fma(-self.share, origins[at], values[at]))
    }

    /// The factor that brings the largest magnitude to `target`. It is 0 for a residual that is too short for any.
    fn scale_to(&self, target: f32) -> f32 {
        Some(target / self.largest).filter(|scale| scale.is_finite()).unwrap_or(0.0)
    }
}
