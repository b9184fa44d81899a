//! Checks and converts queries, and resets their state. A warp owns a query, and the grid covers whole tiles.

use nearwarp_simt::matrix::Cell;
use nearwarp_simt::{Global, block, kernel, warp};

use super::Candidates;
use crate::NONE;
use crate::metric::{Measure, inverse_norm};
use crate::rows::Rows;
use crate::score::bound::query_slack;
use crate::score::pack::Frame;

/// With a slack above this, the filter would keep every row.
const USELESS_SLACK: f32 = 1e30;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct PrepareQueries {
    pub queries: Rows,
    pub count: u32,
    pub frame: Frame,
    pub tile_queries: u32,
    pub tiles: Global<Cell>,
    /// The queries as the f32 evaluation takes them, padded to whole steps.
    pub exact: Global<[f32; 4]>,
    /// See [`super::ACCEPTED`].
    pub verdicts: Global<u32>,
    pub candidates: Candidates,
    /// [`super::Scan`]'s counters: one for each query, then the number of queries that are left to it.
    pub counters: Global<u32>,
}

kernel!(exact_prepare<A>(PrepareQueries), threads: 128, blocks: 4, run: prepare);

fn prepare(args: PrepareQueries) {
    let (frame, quads) = (args.frame, 4 * args.frame.steps);
    let query = (block::grid_thread() / u64::from(warp::LANES)) as u32;
    let is_real = query < args.count;
    let row = args.queries.row(query.min(args.count - 1).into());
    // The length of a query does not change the order of its inner products.
    let factor = if frame.measure == Measure::L2 { frame.scale } else { inverse_norm::<{ warp::LANES }>(row, quads) };
    let exact_factor = if frame.measure == Measure::Cosine { factor } else { 1.0 };
    let cells = frame.cells_of(args.tiles, args.tile_queries, query);
    let packed = frame.pack::<{ warp::LANES }>(row, factor, (cells, args.tile_queries), |quad, values| {
        if is_real {
            args.exact.row(query, quads).set(quad, values.map(|value| value * exact_factor));
        }
    });
    if warp::lane() != 0 {
        return;
    }
    let gain = if frame.measure == Measure::Cosine { 1.0 } else { f64::from(factor) * f64::from(frame.scale) };
    let slack = query_slack(frame.measure, packed.squares, frame.padded_dim(), gain);
    let can_filter = is_real && packed.bad_column == NONE && packed.fits_f16 && factor > 0.0 && slack < USELESS_SLACK;
    // The lowest threshold is finite, so that rows with a bias of minus infinity never pass.
    args.candidates.thresholds.set(query, if can_filter { f32::MIN } else { f32::INFINITY });
    if is_real {
        args.candidates.counts.set(query, if can_filter { 0 } else { u32::MAX });
        args.candidates.slacks.set(query, slack);
        args.verdicts.set(query, packed.bad_column);
        args.counters.set(query, 0);
    }
    if query == 0 {
        args.counters.set(args.count, 0);
    }
}
