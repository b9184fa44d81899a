//! Choosing the start nodes of a large batch of walks. An epilogue of the score tile keeps each query's best landmarks.

use nearwarp_simt::matrix::{Accumulators, Cell, column_of};
use nearwarp_simt::warp::{self, LANES};
use nearwarp_simt::{Global, block, kernel, unroll};

use crate::NONE;
use crate::exact::Sweep;
use crate::rows::Rows;
use crate::score::pack::Normalization;
use crate::score::{Epilogue, Product, TILE_ROWS, Task, multiply_tiles};

/// Converts queries to f16 tiles. A warp owns a query, and the grid covers whole tiles.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct PackQueries {
    pub queries: Rows,
    pub count: u32,
    pub normalization: Normalization,
    pub tile_queries: u32,
    pub tiles: Global<Cell>,
}

kernel!(graph_queries<A>(PackQueries), threads: 128, blocks: 8, run: |args: PackQueries| {
    let normalization = args.normalization;
    let query = block::grid_team::<LANES>();
    let row = args.queries.row(query.min(args.count - 1).into());
    let cells = normalization.cells_of(args.tiles, args.tile_queries, query);
    normalization.pack::<LANES>(row, normalization.query_mapping::<LANES>(row), (cells, args.tile_queries), |_, _| ());
});

/// Each lane keeps the best of the landmarks that it scores, so each span of the sweep gives a query four.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct BestLandmarks {
    pub product: Product,
    pub sweep: Sweep,
    /// The node in each slot.
    pub landmarks: Global<u32>,
    /// Receives the start nodes of each query, padding queries included. A lane that scored no landmark writes
    /// [`NONE`].
    pub starts: Global<u32>,
}

impl BestLandmarks {
    pub const PER_SPAN: u32 = 4;
}

kernel!(
    graph_entry<A>(BestLandmarks), threads: crate::score::max_threads::<A>(), blocks: 1,
    run: |args: BestLandmarks| {
        multiply_tiles::<A, _>(args.product, args.sweep, args)
    }
);

/// A score's last bits are replaced by its element's number, so that a maximum also says where it was.
const ELEMENT_BITS: u32 = 127;

pub struct Best {
    first_start: u32,
    scores: [f32; 2],
    tiles: [u32; 2],
}

impl Epilogue for BestLandmarks {
    type State = Best;

    fn begin(&self, index: u32, _: Task, place: u32) -> Best {
        let span = place * self.sweep.spans + index / self.sweep.query_tiles.max(1);
        Best { first_start: span * Self::PER_SPAN, scores: [f32::MIN / 4.0; 2], tiles: [NONE; 2] }
    }

    fn take(&self, best: &mut Best, scores: &Accumulators, tile: u32) {
        let before = best.scores;
        unroll!(group in 16 => { unroll!(at in 8 => {
            // An empty slot's minus infinity would become a signalling NaN.
            let score = scores[8 * group + at].max(f32::MIN / 2.0);
            let marked = f32::from_bits(score.to_bits() & !ELEMENT_BITS | (8 * group + at) as u32);
            best.scores[at / 2 % 2] = best.scores[at / 2 % 2].max(marked);
        }); });
        unroll!(side in [0 1] => {
            best.tiles[side] = if best.scores[side] > before[side] { tile } else { best.tiles[side] }
        });
    }

    fn end(&self, Best { first_start, scores, tiles }: Best) {
        unroll!(side in [0 1] => {
            let column = column_of(warp::lane(), scores[side].to_bits() & ELEMENT_BITS);
            let node = if tiles[side] == NONE { NONE } else { self.landmarks.get(tiles[side] * TILE_ROWS + column) };
            self.starts.set(first_start + 8 * side as u32 * self.sweep.spans * Self::PER_SPAN + warp::lane() % 4, node);
        });
    }
}
