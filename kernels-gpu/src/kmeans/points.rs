//! The points and the centroids as kernels see them, and the conversion of points to tiles.

use nearwarp_simt::matrix::Cell;
use nearwarp_simt::{Global, block, kernel, warp};

use crate::NONE;
use crate::metric::{Metric, TEAM, cost_loading};
use crate::rows::Rows;
use crate::score::pack::Normalization;

/// The slack of a point that is equally near to every centroid: a zero vector, under inner product or cosine.
pub(super) const ALL_TIE: f32 = -1.0;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Points {
    pub rows: Rows,
    pub count: u32,
    /// In f16, the error bound of each point's scores. In int8, the length of its residual plus that of its rounding.
    pub slacks: Global<f32>,
    /// In int8, the squared length of each rounded point.
    pub squares: Global<u32>,
    /// One over each point's length. It is absent under L2.
    pub inverse_norms: Global<f32>,
    /// Each point's weight. If this is absent, every weight is 1.
    pub weights: Global<f32>,
}

impl Points {
    /// `count` of the points, from `first`.
    pub fn part(self, first: u32, count: u32) -> Self {
        let skip = |values: Global<f32>| if values.is_present() { values.skip(first) } else { values };
        let rows = Rows { bytes: self.rows.bytes.skip(u64::from(first) * self.rows.stride), ..self.rows };
        Self {
            rows,
            count,
            slacks: skip(self.slacks),
            squares: if self.squares.is_present() { self.squares.skip(first) } else { self.squares },
            inverse_norms: skip(self.inverse_norms),
            weights: skip(self.weights),
        }
    }
}

pub(super) fn or_one(factors: Global<f32>, at: u32) -> f32 {
    if factors.is_present() { factors.get(at) } else { 1.0 }
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Centroids {
    /// Each is padded with zeros to whole groups of four.
    pub values: Global<[f32; 4]>,
    pub count: u32,
    /// One over each centroid's length. It is present only for cosine.
    pub inverse_norms: Global<f32>,
    pub metric: Metric,
}

impl Centroids {
    /// The f32 cost of a point at a centroid, worked out by a team. Every lane of the warp calls, and a team with
    /// nothing to evaluate passes [`NONE`].
    pub(super) fn cost(&self, centroid: u32, points: &Points, point: u32) -> f32 {
        let (centroid, quads) = if centroid == NONE { (0, 0) } else { (centroid, points.rows.quads()) };
        let (own_scale, point_scale) = match self.metric {
            Metric::Cosine => (or_one(self.inverse_norms, centroid), points.inverse_norms.get(point)),
            _ => (1.0, 1.0),
        };
        let values = self.values.row(centroid, quads);
        let scaled = |quad| values.get(quad).map(|value| value * own_scale);
        // Three loads at a time suit the many dimensions that are multiples of 96.
        cost_loading::<3>(self.metric, scaled, quads, points.rows.row(point.into()), point_scale)
    }
}

/// Checks and converts points. A team of eight lanes owns one, and the grid covers whole tiles.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct PackPoints {
    pub points: Points,
    pub normalization: Normalization,
    pub tile_points: u32,
    pub tiles: Global<Cell>,
    /// Two words that start as all ones. The first is lowered to the position of the first bad element. The second is
    /// lowered to the inverted bits of the largest magnitude.
    pub findings: Global<u64>,
}

kernel!(kmeans_pack<A>(PackPoints), threads: 256, blocks: 4, run: pack);

fn pack(PackPoints { points, normalization, tile_points, tiles, findings }: PackPoints) {
    let slot = block::grid_team::<TEAM>();
    let point = slot.min(points.count - 1);
    let row = points.rows.row(point.into());
    let mapping = normalization.query_mapping::<TEAM>(row);
    let mut largest = 0f32;
    let packed = normalization.pack::<TEAM>(
        row,
        mapping,
        (normalization.cells_of(tiles, tile_points, slot), tile_points),
        |_, values| {
            largest = largest.max(values[0].abs().max(values[1].abs())).max(values[2].abs().max(values[3].abs()));
        },
    );
    let inverted = warp::team_min::<TEAM>(!largest.to_bits());
    if !block::thread().is_multiple_of(TEAM) {
        return;
    }
    let all_tie = normalization.metric != Metric::L2 && inverted == u32::MAX;
    if normalization.rounds_distances {
        points.slacks.set(slot, packed.residual() + packed.rounding());
        points.squares.set(slot, packed.rounded_square);
    } else {
        points.slacks.set(slot, if all_tie { ALL_TIE } else { normalization.query_slack(&packed, mapping) });
    }
    if points.inverse_norms.is_present() {
        points.inverse_norms.set(slot, mapping.inverse_norm);
    }
    if packed.bad_column != NONE {
        findings.atomic_min(0, u64::from(point) * points.rows.dim + u64::from(packed.bad_column));
    }
    // A stale read only costs an atomic that changes nothing.
    if u64::from(inverted) < findings.get(1) {
        findings.atomic_min(1, inverted.into());
    }
}
