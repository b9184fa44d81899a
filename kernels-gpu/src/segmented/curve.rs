//! Keys that order rows by segment, and within it along a Hilbert curve through the segment's bounding cube.
//!
//! A key has 64 bits, and each segment has a share of the keys as large as its share of the rows. So the curve still tells
//! points apart in a clump a hundred-thousandth of the cube's size, however many small or empty segments there are.

use nearwarp_simt::{Global, block, kernel, unroll, warp};

use super::ranges::Offsets;
use super::real::Real;

/// An integer that sorts as the value does.
fn rank_of(value: f64) -> u64 {
    value.to_bits() ^ ((value.to_bits() as i64 >> 63) as u64 | 1 << 63)
}

fn value_of(rank: u64) -> f64 {
    f64::from_bits(rank ^ ((!rank as i64 >> 63) as u64 | 1 << 63))
}

/// Finds the bounding box of each segment. A thread owns a row.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct BoundSegments {
    /// The prepared rows, which have up to four dimensions.
    pub rows: Global<u8>,
    pub is_f64: bool,
    pub dim: u32,
    pub offsets: Offsets,
    /// For each segment and dimension, the ranks of the least value and of minus the greatest. They start as all ones.
    pub bounds: Global<u64>,
}

impl BoundSegments {
    fn row(&self, row: u32) -> [f64; 4] {
        if self.is_f64 { f64::quad(self.rows.cast(), row) } else { f32::quad(self.rows.cast(), row).map(f32::widen) }
    }
}

kernel!(spatial_bounds<A>(BoundSegments), threads: 256, blocks: 4, run: |args: BoundSegments| {
    let row = block::grid_thread().min((args.offsets.rows - 1).into()) as u32;
    let values = args.row(row);
    let segment = args.offsets.segment_of(row);
    let is_one_segment = warp::min(segment) == warp::max(segment);
    unroll!(at in 8 => {
        let mut rank = rank_of(if at.is_multiple_of(2) { values[at / 2] } else { -values[at / 2] });
        let bounds = args.bounds.row(segment, 8);
        if is_one_segment {
            rank = warp::min_u64(rank);
        }
        if (at as u32) < 2 * args.dim && (!is_one_segment || warp::lane() == 0) {
            bounds.atomic_min(at, rank);
        }
    });
});

/// Each row's key, in two halves.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Keys {
    pub high: Global<u32>,
    pub low: Global<u32>,
}

impl Keys {
    fn of(&self, row: u32) -> u64 {
        u64::from(self.high.get(row)) << 32 | u64::from(self.low.get(row))
    }
}

/// Works out each row's key. It takes any grid.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct MakeKeys {
    /// The rows and the bounds. Queries use the bounds of the points, so that both sides follow the same curve.
    pub bounded: BoundSegments,
    /// The offsets of the points and of the queries, whose rows count together.
    pub sides: [Offsets; 2],
    pub keys: Keys,
}

kernel!(spatial_keys<A>(MakeKeys), threads: 256, blocks: 4, run: make_keys);

fn make_keys(MakeKeys { bounded, sides, keys }: MakeKeys) {
    let BoundSegments { dim, offsets, bounds, .. } = bounded;
    let rows_before = |segment: u32| sides[0].get(segment).wrapping_add(sides[1].get(segment)) as u64;
    // A segment has 2 to the power of this many keys for each of its rows.
    let row_bits = (u64::from(sides[0].rows) + u64::from(sides[1].rows)).leading_zeros();
    block::for_each_in_grid(offsets.rows.into(), |row| {
        let mut values = bounded.row(row as u32);
        let segment = offsets.segment_of(row as u32);
        let first = rows_before(segment);
        let len = rows_before(segment + 1).wrapping_sub(first).max(1);
        let bits = ((row_bits + len.ilog2()).min(63) / dim.max(1)).min(31);
        let mut side = 0.0f64;
        unroll!(at in 4 => {
            let [least, negated_most] = [0, 1].map(|end| value_of(bounds.row(segment, 8).get(2 * at + end)));
            // A dimension that is not there has bounds of NaN.
            (values[at], side) = (values[at] - least, side.max(-negated_most - least));
        });
        let cells = values.map(|value| ((value / side * f64::from(1u32 << bits)) as u32).min((1 << bits) - 1));
        let key = first.unbounded_shl(row_bits).wrapping_add(hilbert_index(cells, dim, bits));
        keys.high.set(row, (key >> 32) as u32);
        keys.low.set(row, key as u32);
    })
}

/// A cell's position along the Hilbert curve. Each level's bits are read off as a Gray code, and then rotate or mirror
/// the levels below (Skilling, 2004).
fn hilbert_index(mut cell: [u32; 4], dim: u32, bits: u32) -> u64 {
    let mut index = 0u64;
    for level in (0..bits).rev() {
        let below = (1 << level) - 1;
        unroll!(axis in 4 => {
            if (axis as u32) < dim {
                let bit = cell[axis] >> level & 1;
                let swapped = if bit == 1 { 0 } else { (cell[0] ^ cell[axis]) & below };
                cell[0] ^= if bit == 1 { below } else { swapped };
                cell[axis] ^= swapped;
                index = index << 1 | (index & 1 ^ u64::from(bit));
            }
        });
    }
    index
}

/// Finds each sorted query's *home*: the position that it would have among the sorted points of its segment.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct FindHomes {
    pub point_keys: Keys,
    pub point_order: Global<u32>,
    pub query_keys: Keys,
    pub query_order: Global<u32>,
    pub query_count: u32,
    pub ranges: Global<[u32; 2]>,
    pub homes: Global<u32>,
}

kernel!(spatial_homes<A>(FindHomes), threads: 256, blocks: 8, run: |args: FindHomes| {
    block::for_each_in_grid(args.query_count.into(), |place| {
        let key = args.query_keys.of(args.query_order.get(place));
        let [mut first, mut end] = args.ranges.get(place);
        while first < end {
            let middle = first.midpoint(end);
            (first, end) = if args.point_keys.of(args.point_order.get(middle)) < key { (middle + 1, end) } else { (first, middle) };
        }
        args.homes.set(place, first);
    })
});
