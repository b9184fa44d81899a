//! Planning a search of inverted lists.

use nearwarp_kernels::exact::{COLLECT_CELLS, SEEDS_PER_TILE};
use nearwarp_kernels::score::{Pipeline, TILE_ROWS};
use nearwarp_simt::matrix::{Cell, TileFormat};

use super::crowd::CrowdPlan;
use super::ranking::{CandidatesPlan, RankingPlan, RankingShape, looseness, plan_largest_batch};
use super::shortlist::ShortlistPlan;
use super::{Region, ScratchLayout, largest_fitting, tile};
use crate::base::Method;
use crate::device::Hardware;

/// A first pass and a plain scan are compared by their time, measured as the bytes that the device could read in it.
/// This is the time of the launches that a first pass adds.
const LAUNCH_BYTES: f64 = 150e6;
/// The time to look one code up in a table, in the same measure.
const LOOKUP_BYTES: usize = 8;
/// A query seeds from this many rows for each result, so that few of the best share a seed.
const SEED_ROWS_PER_RESULT: usize = 32;
/// A query seeds from at least one in this many of its probed rows. More take longer, but let fewer candidates through.
const SEED_SHARE: usize = 8;
/// A large batch seeds from nearly every list, so reading only a part of each saves a share of a pass over the index.
const MAX_SEED_PARTS: usize = 3;
const CANDIDATES_PER_RESULT: usize = 64;

/// What the lists hold for each row.
#[derive(Clone, Copy, Debug)]
pub enum Payload {
    Rows { bytes: usize },
    Codes { subspaces: usize, bits: u32 },
}

#[derive(Clone, Copy, Debug)]
pub struct ListsShape {
    pub rows: usize,
    pub lists: usize,
    pub pages: usize,
    pub longest_pages: usize,
    pub dim: usize,
    pub format: TileFormat,
    pub payload: Payload,
    pub queries: usize,
    pub probes: usize,
    pub k: usize,
    pub masked: bool,
    /// Whether the lists are scored by rows that kernels can read, as a second pass must.
    pub is_readable: bool,
    pub method: Option<Method>,
    pub scratch_limit: usize,
}

#[derive(Clone, Debug)]
pub struct ListsPlan {
    pub ranking: RankingPlan,
    /// Where a scan's table of terms starts in shared memory; 0 if it has none.
    pub table_start: u32,
    pub first_pass: Option<ListsFirstPassPlan>,
    pub scratch: ScratchLayout,
}

/// The plan of a first pass over lists. Its two pipelines are for the seeding phase and the collecting phase.
#[derive(Clone, Debug)]
pub struct ListsFirstPassPlan {
    pub pipelines: [Pipeline; 2],
    /// A query seeds from lists that hold this many rows, and from one of this many parts of each.
    pub seed_rows: usize,
    pub seed_parts: usize,
    /// Codes are decoded this many pages at a time.
    pub piece_pages: usize,
    pub decoded: Region<Cell>,
    /// The counters that must start at 0: each phase's counts by list, the number of members, and each pass's number of
    /// tasks.
    pub zeroed: Region<u32>,
    pub zeroed_words: usize,
    pub cursors: Region<u32>,
    pub members: Region<u32>,
    pub tasks: Region<[u32; 4]>,
    pub max_tasks: usize,
    pub masked_biases: [Region<f32>; 2],
    pub candidates: CandidatesPlan,
}

impl ListsShape {
    fn mean_len(&self) -> usize {
        self.rows.div_ceil(self.lists).max(1)
    }

    fn page_cells(&self) -> usize {
        2 * self.format.steps(self.dim) * TILE_ROWS as usize
    }

    fn piece_pages(&self) -> usize {
        let most = match self.payload {
            Payload::Rows { .. } => self.pages,
            Payload::Codes { .. } => self.scratch_limit / 2 / (16 * self.page_cells()),
        };
        self.pages.div_ceil(self.pages.div_ceil(most.max(1)).max(1)).max(1)
    }

    fn prefers_tiles(&self) -> bool {
        let pairs = (self.queries * self.probes) as f64;
        let len = self.mean_len();
        let (pair_bytes, tile_passes) = match self.payload {
            Payload::Rows { bytes } => (len * bytes, 1.5),
            Payload::Codes { subspaces, bits } => (len * subspaces * LOOKUP_BYTES + ((4 * self.dim) << bits), 4.0),
        };
        let tile_bytes = (len.div_ceil(TILE_ROWS as usize) * 16 * self.page_cells()) as f64;
        let launches = LAUNCH_BYTES * self.pages.div_ceil(self.piece_pages()) as f64;
        launches + pairs.min(self.lists as f64) * tile_bytes * tile_passes < pairs * pair_bytes as f64
    }
}

impl ListsPlan {
    pub fn new(shape: ListsShape, hardware: &Hardware) -> Self {
        let plan = |queries, room| Self::for_batch(ListsShape { queries, ..shape }, room, hardware);
        plan_largest_batch(shape.queries, plan, |plan| plan.scratch.bytes <= shape.scratch_limit)
    }

    fn for_batch(shape: ListsShape, room: usize, hardware: &Hardware) -> Self {
        let ListsShape { rows, dim, format, queries, k, scratch_limit, .. } = shape;
        let scanned_rows = shape.probes * shape.mean_len();
        let mut scratch = ScratchLayout::default();
        let ranking =
            RankingShape { dim, format, queries, tile_queries: 1, keep: k.min(rows), scanned_rows, scratch_limit };
        let mut ranking = RankingPlan::new(ranking, hardware, &mut scratch);
        let mut table_start = 0;
        if let Payload::Codes { subspaces, bits } = shape.payload {
            // A table pays if each entry is looked up about once, so no list is cut into shorter parts than that.
            let grid = &mut ranking.scan.grid;
            let table_bytes = (4 * subspaces as u32) << bits;
            if shape.mean_len() >= 1 << (bits - 1) && grid.shared_bytes + table_bytes <= hardware.shared_bytes {
                (table_start, grid.threads) = (grid.shared_bytes, 512);
                grid.shared_bytes += table_bytes;
                grid.blocks = grid.blocks.min(hardware.multiprocessors);
            }
        }
        let wants_tiles = shape
            .method
            .map_or_else(|| shape.prefers_tiles() && scanned_rows >= 4 * k, |method| method == Method::Tiles);
        let first_pass =
            (wants_tiles && rows >= k).then(|| ListsFirstPassPlan::new(shape, room, hardware, &mut scratch));
        Self { ranking, table_start, first_pass, scratch }
    }
}

impl ListsFirstPassPlan {
    fn new(shape: ListsShape, room: usize, hardware: &Hardware, scratch: &mut ScratchLayout) -> Self {
        let ListsShape { lists, pages, queries, probes, k, .. } = shape;
        let pairs = queries * probes;
        let piece_pages = shape.piece_pages();
        let seed_rows = (SEED_ROWS_PER_RESULT * k).max(probes * shape.mean_len() / SEED_SHARE).min(shape.rows);
        let seed_parts = (seed_rows / (SEED_ROWS_PER_RESULT * k)).clamp(1, MAX_SEED_PARTS);
        let seed_pairs = pairs.min(queries * seed_rows.div_ceil(shape.mean_len()));
        // Lists differ in how often they are probed, so the tile is sized for a popular one.
        let pipelines = [seed_pairs, pairs].map(|pairs| {
            let members = (2 * pairs / lists).min(queries).min(hardware.max_tile_queries());
            tile::pipeline(shape.format, shape.dim, members, COLLECT_CELLS, true, hardware)
        });
        let tile_queries = pipelines[0].tile_queries().min(pipelines[1].tile_queries()) as usize;
        let max_tasks = (pairs / tile_queries * shape.longest_pages + piece_pages)
            .min(queries.div_ceil(tile_queries) * piece_pages);
        let seeds = 2 * seed_rows / seed_parts / (TILE_ROWS / SEEDS_PER_TILE[1]) as usize;
        let capacity =
            room.max(CANDIDATES_PER_RESULT * k * looseness(shape.format)).max(seeds).min(pages * TILE_ROWS as usize);
        let zeroed_words = 2 * lists + 1 + 2 * pages.div_ceil(piece_pages);
        let decodes = matches!(shape.payload, Payload::Codes { .. });
        let mut candidates = CandidatesPlan::new(queries, k, capacity, hardware, scratch);
        if shape.is_readable {
            // The second pass repeats the collecting phase's tasks, so its tile has as many queries.
            let pipeline = CrowdPlan::pipeline(shape.format, shape.dim, pipelines[1].tile_queries() as usize, hardware);
            let probed_rows = shape.rows.min(probes * shape.longest_pages * TILE_ROWS as usize);
            candidates =
                candidates.with_second_pass(probed_rows, || CrowdPlan::new(pipeline, queries, 0, hardware, scratch));
        }
        Self {
            pipelines,
            seed_rows,
            seed_parts,
            piece_pages,
            decoded: scratch.reserve(if decodes { piece_pages * shape.page_cells() } else { 0 }),
            zeroed: scratch.reserve(zeroed_words),
            zeroed_words,
            cursors: scratch.reserve(2 * lists),
            members: scratch.reserve(2 * pairs),
            tasks: scratch.reserve(max_tasks),
            max_tasks,
            masked_biases: [(); 2].map(|()| scratch.reserve(if shape.masked { pages * TILE_ROWS as usize } else { 0 })),
            candidates,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct ProbeShape {
    pub queries: usize,
    pub probes: usize,
    /// The padded length of a rotated query; 0 if queries are not rotated.
    pub rotated_dim: usize,
    /// How many candidates each query re-ranks, if any, and how many of them it keeps.
    pub candidates: usize,
    pub k: usize,
    pub scratch_limit: usize,
}

/// What passes between the steps of a search: finding lists, searching them, and re-ranking.
#[derive(Clone, Debug)]
pub struct ProbePlan {
    /// How many queries this plan takes; the rest need another.
    pub batch: usize,
    pub lists: Region<u64>,
    pub list_distances: Region<f32>,
    pub rotated: Region<[f32; 4]>,
    pub query_status: Region<u32>,
    pub positions: Region<u64>,
    pub estimates: Region<f32>,
    pub refine: ShortlistPlan,
    pub scratch: ScratchLayout,
}

impl ProbePlan {
    /// The plan takes at most a quarter of the scratch limit, and leaves the rest to the three steps.
    pub fn new(shape: ProbeShape) -> Self {
        // Pairs are counted in 32 bits.
        let most = (1 << 30) / shape.probes.max(shape.candidates);
        let plan = |batch: usize| {
            let mut scratch = ScratchLayout::default();
            let candidates = batch * shape.candidates;
            Self {
                batch,
                lists: scratch.reserve(batch * shape.probes),
                list_distances: scratch.reserve(batch * shape.probes),
                rotated: scratch.reserve(batch * shape.rotated_dim / 4),
                query_status: scratch.reserve(batch),
                positions: scratch.reserve(candidates),
                estimates: scratch.reserve(candidates),
                refine: ShortlistPlan::new(&mut scratch, batch, 128, shape.k.min(shape.candidates), 256),
                scratch,
            }
        };
        largest_fitting(shape.queries.min(most.max(1)), plan, |plan| plan.scratch.bytes <= shape.scratch_limit / 4)
    }
}
