//! Checks and converts queries, and resets their state. A warp owns a query, and the grid covers whole tiles.

use nearwarp_simt::matrix::Cell;
use nearwarp_simt::{Global, block, kernel, warp};

use super::Candidates;
use crate::metric::Measure;
use crate::rows::Rows;
use crate::score::pack::Frame;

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
    let query = block::grid_team::<{ warp::LANES }>();
    let is_real = query < args.count;
    let row = args.queries.row(query.min(args.count - 1).into());
    let factor = frame.query_factor::<{ warp::LANES }>(row);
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
    let slack = frame.query_slack(&packed, factor);
    let can_filter = is_real && slack < f32::INFINITY;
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
