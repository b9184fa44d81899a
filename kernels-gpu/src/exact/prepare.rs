//! Checks and converts queries, and resets their state. A warp owns a query, and the grid covers whole tiles.

use nearwarp_simt::matrix::{Cell, TileFormat};
use nearwarp_simt::{Global, block, kernel, warp};

use super::Candidates;
use crate::NONE;
use crate::crowd::Crowd;
use crate::metric::Metric;
use crate::rows::Rows;
use crate::score::pack::Normalization;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct PrepareQueries {
    pub queries: Rows,
    pub count: u32,
    pub normalization: Normalization,
    /// Whether the queries will meet unsigned [`crate::score::ByteRows`].
    pub is_unsigned: bool,
    pub tile_queries: u32,
    pub tiles: Global<Cell>,
    /// Receives the queries as the f32 evaluation reads them, padded with zeros to whole steps. Packed bits stay bytes,
    /// at the start of each query's room.
    pub exact: Global<[f32; 4]>,
    /// If present, receives each query's status: see [`super::ACCEPTED`].
    pub query_status: Global<u32>,
    pub candidates: Candidates,
    /// [`super::Scan`]'s counters: one for each query, then the number of queries that are left to it.
    pub counters: Global<u32>,
    pub crowd: Crowd,
}

kernel!(exact_prepare<A>(PrepareQueries), threads: 128, blocks: 9, run: prepare);

fn prepare(args: PrepareQueries) {
    let normalization = args.normalization;
    let quads = normalization.quads();
    let query = block::grid_team::<{ warp::LANES }>();
    let is_real = query < args.count;
    let row = args.queries.row(query.min(args.count - 1).into());
    let mut mapping = normalization.query_mapping::<{ warp::LANES }>(row);
    mapping.is_unsigned = args.is_unsigned;
    if args.candidates.shrinkages.is_present() {
        mapping.shrink_to_fit(row, normalization.typical_length);
    }
    let exact_factor = if normalization.metric == Metric::Cosine { mapping.inverse_norm } else { 1.0 };
    let cells = normalization.cells_of(args.tiles, args.tile_queries, query);
    let packed = normalization.pack::<{ warp::LANES }>(row, mapping, (cells, args.tile_queries), |quad, values| {
        let exact = args.exact.row(query, quads);
        if is_real && normalization.format == TileFormat::Bits {
            exact.cast().set(quad, u32::from_le_bytes(values.map(|value| value as u8)));
        } else if is_real {
            exact.set(quad, values.map(|value| value * exact_factor));
        }
    });
    let is_converted = args.candidates.conversions.is_present();
    let (offset, gain) = if is_converted { normalization.conversion(row, &packed, mapping) } else { (0.0, 0.0) };
    args.crowd.clear();
    if warp::lane() != 0 {
        return;
    }
    let needs_rows = is_real && packed.bad_column == NONE;
    // The lowest threshold is finite, so that rows with a bias of minus infinity never pass.
    args.candidates.thresholds.set(query, if needs_rows { f32::MIN } else { f32::INFINITY });
    args.candidates.counts.set(query, if needs_rows { 0 } else { u32::MAX });
    if is_real {
        args.candidates.slacks.set(query, normalization.query_slack(&packed, mapping));
        if is_converted {
            args.candidates.conversions.set(2 * query, offset);
            args.candidates.conversions.set(2 * query + 1, gain);
        }
        if args.candidates.shrinkages.is_present() {
            args.candidates.shrinkages.set(query, mapping.shrinkage(normalization.scale));
        }
        if args.query_status.is_present() {
            args.query_status.set(query, packed.bad_column);
        }
        args.counters.set(query, 0);
    }
    if query == 0 {
        args.counters.set(args.count, 0);
    }
}
