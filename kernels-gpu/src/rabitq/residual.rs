//! Splitting a rotated vector into a multiple of its list's origin and a residual.

use nearwarp_simt::math::fma;
use nearwarp_simt::{Global, unroll, warp};

use super::Quantizer;
use crate::metric::Metric;

type Quad = [f32; 4];

/// A rotated vector, less `share` times an origin. A team of `LANES` lanes shares out its quads.
///
/// A vector is gone over three times, so each lane keeps its first `HELD` quads in registers, and loads only the others
/// again. `HELD` has no effect on any result.
#[derive(Clone, Copy)]
pub(super) struct Residual<const LANES: u32, const HELD: usize> {
    vector: Global<Quad>,
    origin: Global<Quad>,
    quads: u32,
    /// These are zeros past the vector's end.
    held: [Quad; HELD],
    pub share: f32,
    /// The largest magnitude of a value, and the sum of the squares.
    pub largest: f32,
    pub square: f32,
}

impl<const LANES: u32, const HELD: usize> Residual<LANES, HELD> {
    /// Under l2 the whole origin is taken off. Under the other metrics the residual is what is at right angles to the
    /// origin, so that two vectors' product is that of their shares plus that of their residuals. A team calls.
    #[inline(always)]
    pub fn new(quantizer: &Quantizer, vector: Global<Quad>, list: u32) -> Self {
        let quads = quantizer.layout.quads();
        let origin = quantizer.origins.row(list, quads);
        let load = |quad: u32| [vector.get(quad), origin.get(quad)];
        let loaded: [_; HELD] = core::array::from_fn(|at| match Self::own_quad(at) {
            quad if quad < quads => load(quad),
            _ => [[0.0; 4]; 2],
        });
        let mut share = 1.0;
        if quantizer.metric != Metric::L2 {
            let mut product = 0.0;
            let mut add = |[values, origins]: [Quad; 2]| {
                unroll!(at in 4 => { product = fma(values[at], origins[at], product) });
            };
            unroll!(at in 8 => { if let Some(both) = loaded.get(at) { add(*both) } });
            Self::for_each_unheld(quads, |quad| add(load(quad)));
            share = warp::team_sum::<LANES>(product);
        }
        let held = loaded.map(|[values, origins]| subtract(values, share, origins));
        let residual = Self { vector, origin, quads, held, share, largest: 0.0, square: 0.0 };

        let mut largest = 0f32;
        let mut square = 0.0;
        residual.for_each(|_, values| {
            unroll!(at in 4 => {
                largest = largest.max(values[at].abs());
                square = fma(values[at], values[at], square);
            });
        });
        // Numbers that are not negative sort as their bits do.
        let largest = f32::from_bits(!warp::team_min::<LANES>(!largest.to_bits()));
        Self { largest, square: warp::team_sum::<LANES>(square), ..residual }
    }

    /// The number of the quad that comes `at` places into this lane's share.
    fn own_quad(at: usize) -> u32 {
        const { assert!(HELD <= 8, "the loops over held quads are unrolled eight times") };
        at as u32 * LANES + warp::lane() % LANES
    }

    #[inline(always)]
    fn for_each_unheld(quads: u32, mut body: impl FnMut(u32)) {
        let mut quad = Self::own_quad(HELD);
        while quad < quads {
            body(quad);
            quad += LANES;
        }
    }

    /// Calls `body` with the number and the values of each quad in this lane's share.
    #[inline(always)]
    pub fn for_each(&self, mut body: impl FnMut(u32, Quad)) {
        unroll!(at in 8 => {
            if let Some(values) = self.held.get(at).filter(|_| Self::own_quad(at) < self.quads) {
                body(Self::own_quad(at), *values);
            }
        });
        Self::for_each_unheld(self.quads, |quad| body(quad, self.quad(quad)));
    }

    /// Loads any quad.
    pub fn quad(&self, quad: u32) -> Quad {
        subtract(self.vector.get(quad), self.share, self.origin.get(quad))
    }

    /// The factor that brings the largest magnitude to `target`. It is 0 for a residual that is too short for any.
    pub fn scale_to(&self, target: f32) -> f32 {
        Some(target / self.largest).filter(|scale| scale.is_finite()).unwrap_or(0.0)
    }
}

fn subtract(values: Quad, share: f32, origins: Quad) -> Quad {
    [0, 1, 2, 3].map(|at| fma(-share, origins[at], values[at]))
}
