//! Planning the score tile for inverted lists.

use nearwarp_kernels::exact::{COLLECT_CELLS, SEEDS_PER_TILE};
use nearwarp_kernels::score::{Pipeline, TILE_ROWS};
use nearwarp_simt::matrix::Cell;

use super::lists::{ListsShape, Payload, SEED_ROWS_PER_RESULT, TileNeeds};
use super::{Region, ScratchLayout, tile};
use crate::device::Hardware;

/// A query seeds from at least one in this many of its probed rows. More take longer, but let fewer candidates through.
const SEED_SHARE: usize = 8;
/// Rough searches are of a set for itself. Those keep the tensor cores busy with every list, so reading less of one would
/// save nothing, and a few whole lists are better seeds than parts of many.
const ROUGH_SEED_SHARE: usize = 48;
/// They also write fewer seeds for each tile, if that leaves this many for each result.
const MIN_SEEDS_PER_RESULT: usize = 3;
/// A large batch seeds from nearly every list, so reading only a part of each saves a share of a pass over the index.
const MAX_SEED_PARTS: usize = 3;

#[derive(Clone, Debug)]
pub struct ScoreTilePlan {
    /// These are for the seeding phase and the collecting phase.
    pub pipelines: [Pipeline; 2],
    /// A query seeds from one of this many parts of a list.
    pub seed_parts: usize,
    pub seeds_per_tile: u32,
    /// Codes are decoded this many pages at a time.
    pub piece_pages: usize,
    pub decoded: Region<Cell>,
    pub masked_biases: [Region<f32>; 2],
}

impl ScoreTilePlan {
    pub fn new(shape: &ListsShape, hardware: &Hardware, scratch: &mut ScratchLayout) -> (Self, TileNeeds) {
        let ListsShape { lists, pages, queries, probes, k, .. } = *shape;
        let pairs = queries * probes;
        let piece_pages = shape.piece_pages();
        let (share, most_parts) = if shape.is_rough { (ROUGH_SEED_SHARE, 1) } else { (SEED_SHARE, MAX_SEED_PARTS) };
        let seed_rows = (SEED_ROWS_PER_RESULT * k).max(probes * shape.mean_len() / share).min(shape.rows);
        let seed_parts = (seed_rows / (SEED_ROWS_PER_RESULT * k)).clamp(1, most_parts);
        let seed_pairs = pairs.min(queries * seed_rows.div_ceil(shape.mean_len()));
        // Lists differ in how often they are probed, so the tile is sized for a popular one.
        let pipelines = [seed_pairs, pairs].map(|pairs| {
            let members = (2 * pairs / lists).min(queries).min(hardware.max_tile_queries());
            tile::pipeline(shape.format, shape.dim, members, COLLECT_CELLS, true, hardware)
        });
        let tile_queries = pipelines[0].tile_queries().min(pipelines[1].tile_queries()) as usize;
        let max_tasks = (pairs / tile_queries * shape.longest_pages + piece_pages)
            .min(queries.div_ceil(tile_queries) * piece_pages);
        let seeds_of = |per_tile: u32| seed_rows / seed_parts / (TILE_ROWS / per_tile) as usize;
        let [few, many] = SEEDS_PER_TILE;
        let seeds_per_tile = if shape.is_rough && seeds_of(few) >= MIN_SEEDS_PER_RESULT * k { few } else { many };
        let seeds = 2 * seeds_of(seeds_per_tile);
        let decodes = matches!(shape.payload, Payload::Codes { .. });
        let plan = Self {
            pipelines,
            seed_parts,
            seeds_per_tile,
            piece_pages,
            decoded: scratch.reserve(if decodes { piece_pages * shape.page_cells() } else { 0 }),
            masked_biases: [(); 2].map(|()| scratch.reserve(if shape.masked { pages * TILE_ROWS as usize } else { 0 })),
        };
        (plan, TileNeeds { seed_rows, seeds, max_tasks, counters: 2 * pages.div_ceil(piece_pages) })
    }
}
