//! Rotating rows. The rotation is a few stages, each of which rotates random pairs of dimensions by 45 degrees. That
//! spreads the variance evenly, over the padding too, at a small share of a dense matrix's cost.

use core::f32::consts::FRAC_1_SQRT_2;

use nearwarp_simt::warp::{self, LANES};
use nearwarp_simt::{Global, block, kernel};

use crate::metric::inverse_norm;
use crate::rows::Rows;

/// Writes rotated copies of rows, as f32. A warp owns a row.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Rotate {
    pub rows: Rows,
    /// If present, the rows to take.
    pub order: Global<u32>,
    pub count: u32,
    pub to_unit_length: bool,
    pub pairs: Global<[u32; 2]>,
    pub stages: u32,
    pub stage_pairs: u32,
    pub rotated: Global<[f32; 4]>,
    pub rotated_quads: u32,
}

kernel!(pq_rotate<A>(Rotate), threads: 128, blocks: 8, run: rotate);

fn rotate(args: Rotate) {
    let item = block::grid_team::<LANES>();
    if item >= args.count {
        return;
    }
    let row = args.rows.row(if args.order.is_present() { args.order.get(item) } else { item }.into());
    let factor = if args.to_unit_length { inverse_norm::<LANES>(row, args.rows.quads()) } else { 1.0 };
    let rotated = args.rotated.row(item, args.rotated_quads);
    warp::for_each::<LANES>(args.rotated_quads, |quad| {
        rotated.set(quad, row.quad(quad.into()).map(|value| value * factor))
    });
    let values = rotated.cast::<f32>();
    for stage in 0..args.stages {
        warp::sync();
        warp::for_each::<LANES>(args.stage_pairs, |pair| {
            let [first, second] = args.pairs.row(stage, args.stage_pairs).get(pair);
            let a = values.get(first);
            let b = values.get(second);
            values.set(first, (a + b) * FRAC_1_SQRT_2);
            values.set(second, (b - a) * FRAC_1_SQRT_2);
        });
    }
}
