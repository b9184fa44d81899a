//! The lengths by which lists are ranked under the inner product: those of their rows, and that of a query.

use nearwarp_simt::math::sqrt;
use nearwarp_simt::warp::{self, LANES};
use nearwarp_simt::{Global, block, kernel};

use crate::metric::TEAM;
use crate::rows::{Row, Rows};

/// A team of lanes calls. The limit on values keeps the squares from overflowing.
fn length_of<const LANES: u32>(row: Row, quads: u32) -> f32 {
    let mut sum = 0.0;
    warp::for_each::<LANES>(quads, |quad| sum += row.quad(quad.into()).map(|value| value * value).iter().sum::<f32>());
    sqrt(warp::team_sum::<LANES>(sum))
}

/// Finds the shortest and the longest of the rows that have each label. A team owns a row.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct MeasureLists {
    pub rows: Rows,
    pub count: u32,
    pub labels: Global<u32>,
    /// For each list, the bits of the least length, and the complement of the bits of the greatest. All start with
    /// every bit set.
    pub extremes: Global<u64>,
}

kernel!(ivf_measure<A>(MeasureLists), threads: 256, blocks: 4, run: measure_lists);

fn measure_lists(MeasureLists { rows, count, labels, extremes }: MeasureLists) {
    let number = block::grid_team::<TEAM>().min(count - 1);
    let bits = length_of::<TEAM>(rows.row(number.into()), rows.quads()).to_bits();
    if block::thread().is_multiple_of(TEAM) {
        let extremes = extremes.row(labels.get(number), 2u32);
        extremes.atomic_min(0, bits.into());
        extremes.atomic_min(1, (!bits).into());
    }
}

/// Copies each query as f32, followed by a quad that starts with its length. A warp owns a query.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct AppendLengths {
    pub queries: Rows,
    pub count: u32,
    /// A length is held to this, so that the only values to be refused are the query's own.
    pub limit: f32,
    pub extended: Global<[f32; 4]>,
}

kernel!(ivf_extend<A>(AppendLengths), threads: 128, blocks: 8, run: append_lengths);

fn append_lengths(AppendLengths { queries, count, limit, extended }: AppendLengths) {
    let number = block::grid_team::<LANES>();
    if number >= count {
        return;
    }
    let query = queries.row(number.into());
    let quads = queries.quads();
    let length = length_of::<LANES>(query, quads).min(limit);
    warp::for_each::<LANES>(quads + 1, |quad| {
        let values = if quad < quads { query.quad(quad.into()) } else { [length, 0.0, 0.0, 0.0] };
        extended.row(number, quads + 1).set(quad, values);
    });
}
