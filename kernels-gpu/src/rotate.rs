//! Rotating rows. The rotation is a few stages, each of which rotates random pairs of dimensions by 45 degrees. That
//! spreads the variance evenly, over the padding too, at a small share of a dense matrix's cost.

use core::f32::consts::FRAC_1_SQRT_2;

use nearwarp_simt::warp::{self, LANES};
use nearwarp_simt::{Global, Shared, block, kernel, unroll};

use crate::metric::inverse_norm;
use crate::rows::Rows;

/// Writes rotated copies of rows, as f32. A block owns a few rows, which it holds in shared memory.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Rotate {
    pub rows: Rows,
    /// If present, the rows to take.
    pub order: Global<u32>,
    pub count: u32,
    /// The rows of one block: a power of two, and at most a warp's lanes.
    pub block_rows: u32,
    pub to_unit_length: bool,
    pub pairs: Global<[u32; 2]>,
    pub stages: u32,
    pub stage_pairs: u32,
    pub rotated: Global<[f32; 4]>,
    pub rotated_quads: u32,
}

kernel!(rows_rotate<A>(Rotate), threads: 256, blocks: 4, run: rotate);

impl Rotate {
    /// The words of shared memory that a row takes. The number is odd, so that lanes which take the same dimension of
    /// different rows use different banks.
    pub const fn held_words(rotated_quads: u32) -> u32 {
        4 * rotated_quads + 1
    }

    fn held(&self, row: u32) -> Shared<f32> {
        block::shared().cast().row(row, Self::held_words(self.rotated_quads))
    }
}

/// Calls `body` for this warp's share of the block's rows.
fn for_each_row(rows: u32, body: impl Fn(u32)) {
    let mut row = warp::index();
    while row < rows {
        body(row);
        row += block::threads() / LANES;
    }
}

/// Rotates two dimensions of a row by 45 degrees.
fn turn(values: Shared<f32>, [first, second]: [u32; 2]) {
    let a = values.get(first);
    let b = values.get(second);
    values.set(first, (a + b) * FRAC_1_SQRT_2);
    values.set(second, (b - a) * FRAC_1_SQRT_2);
}

fn rotate(args: Rotate) {
    let first = block::index() * args.block_rows;
    let rows = args.block_rows.min(args.count - first);
    for_each_row(rows, |at| {
        let item = first + at;
        let row = args.rows.row(if args.order.is_present() { args.order.get(item) } else { item }.into());
        let factor = if args.to_unit_length { inverse_norm::<LANES>(row, args.rows.quads()) } else { 1.0 };
        warp::for_each::<LANES>(args.rotated_quads, |quad| {
            let values = row.quad(quad.into());
            unroll!(part in 4 => { args.held(at).set(4 * quad + part as u32, values[part] * factor) });
        });
    });
    let own_row = block::thread() & (args.block_rows - 1);
    let row_bits = args.block_rows.trailing_zeros();
    let stride = block::threads() >> row_bits;
    let values = args.held(own_row);
    for stage in 0..args.stages {
        block::sync();
        let pairs = args.pairs.row(stage, args.stage_pairs);
        let mut pair = block::thread() >> row_bits;
        // Shared memory leaves the L1 cache no room for the pairs, so a thread waits for eight of them at once.
        while own_row < rows && pair < args.stage_pairs {
            let numbers = [0, 1, 2, 3, 4, 5, 6, 7].map(|at| pair + at * stride);
            let batch = numbers.map(|number| pairs.get(number.min(args.stage_pairs - 1)));
            unroll!(at in 8 => { if numbers[at] < args.stage_pairs { turn(values, batch[at]) } });
            pair += 8 * stride;
        }
    }
    block::sync();
    for_each_row(rows, |at| {
        let rotated = args.rotated.row(first + at, args.rotated_quads).cast::<f32>();
        warp::for_each::<LANES>(4 * args.rotated_quads, |dim| rotated.set(dim, args.held(at).get(dim)));
    });
}
