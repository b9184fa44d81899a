//! Planning a search of inverted lists.

use nearwarp_kernels::pq::{ScanCodes, TableLayout};
use nearwarp_kernels::rabitq::{CodeLayout, ScanLevels};
use nearwarp_kernels::score::TILE_ROWS;
use nearwarp_simt::emulator::Grid;
use nearwarp_simt::matrix::TileFormat;

use super::code_tile::{CodeShape, CodeTilePlan};
use super::crowd::CrowdPlan;
use super::list_score_tile::ScoreTilePlan;
use super::ranking::{CandidatesPlan, RankingPlan, RankingShape, looseness, plan_largest_batch};
use super::{Region, ScratchLayout};
use crate::base::Method;
use crate::device::Hardware;

/// A first pass and a plain scan are compared by their time, measured as the bytes that the device could read in it.
/// This is the time of the launches that a first pass adds.
const LAUNCH_BYTES: f64 = 150e6;
/// The time to look one code up in a scan's table, in the same measure.
const LOOKUP_BYTES: usize = 3;
/// The time to look one code up in the code tile, for all the queries that probe its list.
const TILE_LOOKUP_BYTES: usize = 4;
/// Decoding a list for the score tile and scoring it takes as long as reading its tiles this many times.
const DECODING_READS: usize = 8;
/// A scan looks up this many rows in its table in the time that one row's terms take to work out.
const TABLE_SPEEDUP: usize = 8;
/// A query with no more candidates than this is never left to a scan, which has costs of its own to start.
const FEW_CANDIDATES: usize = 256;
/// A query seeds from this many rows for each result, so that few of the best share a seed.
pub(super) const SEED_ROWS_PER_RESULT: usize = 32;
const CANDIDATES_PER_RESULT: usize = 64;
/// A list that is this many times as long as the mean probably has equal rows, which k-means could not part.
const TIED_LIST_RATIO: usize = 8;
/// The room for such rows is at most this many times the usual room.
const MAX_TIED_ROOMS: usize = 16;
/// A block counts its own members if it has this many for each list.
const MIN_BLOCK_MEMBERS: usize = 4;

/// What the lists hold for each row.
#[derive(Clone, Copy, Debug)]
pub enum Payload {
    Rows {
        bytes: usize,
    },
    /// The codes of product quantization.
    Codes {
        subspaces: usize,
        bits: u32,
        /// The codewords as the code tile would hold them. This is absent if each list has its own.
        table: Option<TableLayout>,
    },
    /// The codes of RaBitQ.
    Levels(CodeLayout),
}

#[derive(Clone, Copy, Debug)]
pub struct ListsShape {
    pub rows: usize,
    pub lists: usize,
    pub pages: usize,
    pub longest_pages: usize,
    pub dim: usize,
    pub format: TileFormat,
    /// Whether scores stand in for costs, so that no bound widens the candidates.
    pub is_rough: bool,
    pub payload: Payload,
    pub queries: usize,
    pub probes: usize,
    pub k: usize,
    pub masked: bool,
    /// Whether the lists are scored by rows that kernels can read, as a second pass must.
    pub is_readable: bool,
    pub method: Option<Method>,
    pub scratch_limit: usize,
    /// This is present for a search by radius, and is how many candidates each query has room for.
    pub radius_capacity: Option<usize>,
}

#[derive(Clone, Debug)]
pub struct ListsPlan {
    pub ranking: RankingPlan,
    /// Where a scan's table of terms, or its rounded query, starts in shared memory; 0 if it has neither.
    pub table_start: u32,
    pub first_pass: Option<ListsFirstPassPlan>,
    pub scratch: ScratchLayout,
}

#[derive(Clone, Copy)]
struct TermTablePlan {
    /// Where the table starts in shared memory.
    start: u32,
    /// How many candidates take as long to rank as the query's lists take to scan.
    most_candidates: u32,
}

#[derive(Clone, Debug)]
pub enum ListTile {
    Score(ScoreTilePlan),
    Code(CodeTilePlan),
}

/// What a tile's plan asks of the rest of a first pass.
pub struct TileNeeds {
    pub seed_rows: usize,
    /// About the most seeds that a query gets.
    pub seeds: usize,
    pub max_tasks: usize,
    /// The words in which its passes count their tasks.
    pub counters: usize,
}

/// The plan of a first pass over lists.
#[derive(Clone, Debug)]
pub struct ListsFirstPassPlan {
    pub tile: ListTile,
    /// A query seeds from lists that hold this many rows. A search by radius has no seeding phase, and this is 0.
    pub seed_rows: usize,
    /// The counters that must start at 0: each phase's counts by list, the number of members, and each pass's number of
    /// tasks.
    pub zeroed: Region<u32>,
    pub zeroed_words: usize,
    /// This is present if the members are so many that each block should count its own.
    pub inversion_by_block: Option<Grid>,
    pub cursors: Region<u32>,
    pub members: Region<u32>,
    pub tasks: Region<[u32; 4]>,
    pub max_tasks: usize,
    pub candidates: CandidatesPlan,
    /// A query of product codes that has more candidates than this is scanned instead.
    pub most_candidates: u32,
}

impl ListsShape {
    pub(super) fn mean_len(&self) -> usize {
        self.rows.div_ceil(self.lists).max(1)
    }

    pub(super) fn page_cells(&self) -> usize {
        2 * self.format.steps(self.dim) * TILE_ROWS as usize
    }

    /// The shape for the code tile, if the lists hold codes that it has room for.
    fn code_shape(&self, hardware: &Hardware) -> Option<CodeShape> {
        let code = match self.payload {
            Payload::Rows { .. } | Payload::Codes { table: None, .. } => return None,
            Payload::Codes { table: Some(table), .. } => CodeShape { steps: table.steps, table_bytes: table.bytes() },
            Payload::Levels(layout) => CodeShape { steps: layout.steps, table_bytes: 0 },
        };
        (code.most_queries(hardware) > 0).then_some(code)
    }

    /// How many pages the score tile takes at a time.
    pub(super) fn piece_pages(&self) -> usize {
        let most = match self.payload {
            Payload::Rows { .. } | Payload::Levels(_) => self.pages,
            Payload::Codes { .. } => self.scratch_limit / 2 / (16 * self.page_cells()),
        };
        self.pages.div_ceil(self.pages.div_ceil(most.max(1)).max(1)).max(1)
    }

    /// Makes room in the grid of a scan for a table of terms, if the lists hold product codes and one fits. It pays if
    /// each entry is looked up about once.
    fn add_term_table(&self, grid: &mut Grid, hardware: &Hardware) -> Option<TermTablePlan> {
        let Payload::Codes { subspaces, bits, .. } = self.payload else { return None };
        let start = grid.shared_bytes;
        let end = start + ((4 * subspaces as u32) << bits);
        if self.mean_len() < 1 << (bits - 1) || end > hardware.shared_bytes {
            return None;
        }
        // With two blocks on a multiprocessor, one can look codes up while the other fills its table.
        let has_work_for_two = self.queries * self.probes > hardware.multiprocessors as usize;
        let resident = if has_work_for_two && 2 * end <= hardware.shared_bytes { 2 } else { 1 };
        let blocks = grid.blocks.min(resident * hardware.multiprocessors);
        *grid = Grid { blocks, threads: ScanCodes::THREADS / resident, shared_bytes: end };
        // Filling a table counts as one row for each code.
        let scanned_rows = self.probes * (self.mean_len() + (1 << bits));
        let most_candidates = (scanned_rows / TABLE_SPEEDUP).max(FEW_CANDIDATES).max(2 * self.k);
        Some(TermTablePlan { start, most_candidates: most_candidates.try_into().unwrap_or(u32::MAX) })
    }

    /// The extra room that a query gets for a long list of equal rows. A list of under half the usual room fits
    /// without it. Only RaBitQ gets any, since scanning product codes is quicker than ranking so many.
    fn room_for_ties(&self, room: usize) -> usize {
        let longest = self.longest_pages * TILE_ROWS as usize;
        let has_ties = matches!(self.payload, Payload::Levels(_)) && longest > TIED_LIST_RATIO * self.mean_len();
        if has_ties && (room / 2..=MAX_TIED_ROOMS * room).contains(&longest) { longest } else { 0 }
    }

    fn prefers_tiles(&self, has_code_tile: bool, has_table: bool) -> bool {
        let pairs = (self.queries * self.probes) as f64;
        let len = self.mean_len();
        let tile_bytes = len.div_ceil(TILE_ROWS as usize) * 16 * self.page_cells();
        // These are the costs of scanning a list for one query, and of passing it through a tile for all of them.
        let (pair_bytes, list_bytes) = match self.payload {
            Payload::Rows { bytes } => (len * bytes, 3 * tile_bytes / 2),
            Payload::Codes { subspaces, bits, .. } => {
                let codes = len * subspaces;
                let lookups = codes * LOOKUP_BYTES;
                let scan = if has_table { lookups + ((4 * self.dim) << bits) } else { TABLE_SPEEDUP * lookups };
                (scan, if has_code_tile { codes * TILE_LOOKUP_BYTES } else { DECODING_READS * tile_bytes })
            }
            Payload::Levels(layout) => {
                (len * (self.dim + 4 * layout.words() as usize), len * 6 * layout.words() as usize)
            }
        };
        let pieces = if has_code_tile { 1 } else { self.pages.div_ceil(self.piece_pages()) };
        let launches = LAUNCH_BYTES * pieces as f64;
        launches + pairs.min(self.lists as f64) * (list_bytes as f64) < pairs * pair_bytes as f64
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
        let term_table = shape.add_term_table(&mut ranking.scan.grid, hardware);
        let mut table_start = term_table.map_or(0, |table| table.start);
        let most_candidates = term_table.map_or(u32::MAX, |table| table.most_candidates);
        let has_code_tile = shape.code_shape(hardware).is_some();
        let mut fits_tile = true;
        if let Payload::Levels(layout) = shape.payload {
            table_start = ranking.scan.grid.shared_bytes;
            ranking.scan.grid.shared_bytes += ScanLevels::query_bytes(layout.steps);
            fits_tile = has_code_tile;
        }
        let wants_tiles = shape.method.map_or_else(
            || shape.prefers_tiles(has_code_tile, term_table.is_some()) && scanned_rows >= 4 * k,
            |method| method == Method::Tiles,
        );
        let first_pass = (wants_tiles && fits_tile && rows >= k)
            .then(|| ListsFirstPassPlan::new(shape, room, most_candidates, hardware, &mut scratch));
        Self { ranking, table_start, first_pass, scratch }
    }
}

impl ListsFirstPassPlan {
    fn new(
        shape: ListsShape,
        room: usize,
        most_candidates: u32,
        hardware: &Hardware,
        scratch: &mut ScratchLayout,
    ) -> Self {
        let ListsShape { lists, pages, queries, probes, k, .. } = shape;
        let (tile, needs) = if let Some(code) = shape.code_shape(hardware) {
            let (plan, needs) = CodeTilePlan::new(&shape, code, hardware);
            (ListTile::Code(plan), needs)
        } else {
            let (plan, needs) = ScoreTilePlan::new(&shape, hardware, scratch);
            (ListTile::Score(plan), needs)
        };
        let per_result =
            if shape.is_rough { CANDIDATES_PER_RESULT / 2 } else { CANDIDATES_PER_RESULT * looseness(shape.format) };
        let wanted = room.max(per_result * k).max(needs.seeds) + shape.room_for_ties(room);
        let capacity = shape.radius_capacity.unwrap_or(wanted).min(pages * TILE_ROWS as usize);
        let zeroed_words = 2 * lists + 1 + needs.counters;
        let mut candidates = CandidatesPlan::new(queries, k, capacity, hardware, scratch);
        if let (ListTile::Score(tile), true) = (&tile, shape.is_readable) {
            // The second pass repeats the collecting phase's tasks, so its tile has as many queries.
            let tile_queries = tile.pipelines[1].tile_queries() as usize;
            let pipeline = CrowdPlan::pipeline(shape.format, shape.dim, tile_queries, hardware);
            let probed_rows = shape.rows.min(probes * shape.longest_pages * TILE_ROWS as usize);
            candidates =
                candidates.with_second_pass(probed_rows, || CrowdPlan::new(pipeline, queries, 0, hardware, scratch));
        }
        let blocks = hardware.multiprocessors;
        let tally_bytes = 2 * lists * size_of::<u32>();
        let is_by_block = queries * probes >= MIN_BLOCK_MEMBERS * lists * blocks as usize
            && tally_bytes <= hardware.shared_bytes as usize;
        Self {
            tile,
            inversion_by_block: is_by_block.then_some(Grid { blocks, threads: 1024, shared_bytes: tally_bytes as u32 }),
            seed_rows: if shape.radius_capacity.is_some() { 0 } else { needs.seed_rows },
            zeroed: scratch.reserve(zeroed_words),
            zeroed_words,
            cursors: scratch.reserve(2 * lists),
            members: scratch.reserve(2 * queries * probes),
            tasks: scratch.reserve(needs.max_tasks),
            max_tasks: needs.max_tasks,
            candidates,
            most_candidates,
        }
    }
}
