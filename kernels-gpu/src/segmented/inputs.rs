//! Checking rows of any type, and copying them as whole groups of four f32 or f64.

use nearwarp_simt::warp::{self, LANES};
use nearwarp_simt::{Global, block, kernel, math, unroll};

use super::real::Real;
use crate::metric::inverse_norm;
use crate::rows::Rows;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Source {
    /// If `is_f64`, only the bytes and the dimension of this are used, and the rows are dense.
    pub rows: Rows,
    pub is_f64: bool,
    pub count: u32,
}

impl Source {
    fn quad(&self, row: u64, quad: u32) -> [f64; 4] {
        if !self.is_f64 {
            return self.rows.row(row).quad(quad.into()).map(f64::from);
        }
        let values = self.rows.bytes.cast::<f64>().row(row, self.rows.dim);
        let dim = self.rows.dim as u32;
        [0, 1, 2, 3].map(|at| if 4 * quad + at < dim { values.get(4 * quad + at) } else { 0.0 })
    }
}

/// Works out each row's inverse norm. A warp owns a row.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Normalize {
    pub source: Source,
    pub inverse_norms: Global<f64>,
}

kernel!(segments_norms<A>(Normalize), threads: 256, blocks: 4, run: |Normalize { source, inverse_norms }: Normalize| {
    let row = u64::from(block::grid_team::<LANES>().min(source.count - 1));
    let quads = source.rows.quads();
    let factor = if source.is_f64 {
        let mut squares = 0.0;
        warp::for_each::<LANES>(quads, |quad| squares += source.quad(row, quad).map(|x| x * x).iter().sum::<f64>());
        let squares = warp::team_sum_f64::<LANES>(squares);
        if squares >= f64::MIN_POSITIVE { 1.0 / math::sqrt_f64(squares) } else { 0.0 }
    } else {
        inverse_norm::<LANES>(source.rows.row(row), quads).into()
    };
    if warp::lane() == 0 && block::grid_team::<LANES>() < source.count {
        inverse_norms.set(row, factor);
    }
});

/// Checks rows and copies them in the layout that a search reads. It takes any grid.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Prepare {
    pub source: Source,
    /// One over each row's length. It is present only for cosine.
    pub inverse_norms: Global<f64>,
    /// How many rows are interleaved, with their first quads side by side, then their second quads, and so on. It is 1
    /// for points, and a warp's 32 for queries.
    pub interleaved: u32,
    pub to: Global<u8>,
    pub limit: f64,
    /// This is lowered to the position of the first element that is NaN or beyond the limit.
    pub first_bad: Global<u64>,
}

kernel!(segments_prepare<A>(Prepare), threads: 256, blocks: 4, run: prepare);

fn prepare(Prepare { source, inverse_norms, interleaved, to, limit, first_bad }: Prepare) {
    let quads = u64::from(source.rows.quads().max(1));
    let interleaved = u64::from(interleaved.max(1));
    block::for_each_in_grid(u64::from(source.count) * quads, |item| {
        let row = item / quads;
        let quad = item % quads;
        let values = source.quad(row, quad as u32);
        let factor = if inverse_norms.is_present() { inverse_norms.get(row) } else { 1.0 };
        unroll!(at in 4 => {
            if values[at].abs() > limit || values[at].is_nan() {
                first_bad.atomic_min(0, row * source.rows.dim + 4 * quad + at as u64);
            }
        });
        // The product of two f32 is exact in f64, so it is rounded once.
        let values = values.map(|value| value * factor);
        let place = (row / interleaved * quads + quad) * interleaved + row % interleaved;
        match source.is_f64 {
            true => f64::set_quad(to.cast().row(place, 4), 0, values),
            false => f32::set_quad(to.cast().row(place, 4), 0, values.map(f32::of)),
        }
    })
}
