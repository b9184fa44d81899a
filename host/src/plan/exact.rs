//! Planning an exact search.

use nearwarp_kernels::exact::{Collect, SEEDS_PER_TILE};
use nearwarp_kernels::score::{Pipeline, TILE_ROWS};
use nearwarp_kernels::select::Workspace;
use nearwarp_simt::emulator::Grid;
use nearwarp_simt::matrix::{Cell, STEP_DIMS};

use super::tile::{self, SweepPlan};
use super::{Hardware, PartialResults, Region, ScratchLayout, ShortlistPlan, largest_fitting};

const MOST_QUERIES: usize = 1 << 22;
/// Below either size, the filter's extra launches cost more than the scan.
const LEAST_FILTERED_ROWS: usize = 512;
const LEAST_FILTERED_PAIRS: usize = 16_384;
/// Room for this many near-duplicates of a query before it needs a scan. It shrinks to fit the scratch limit.
const ROOMY_CANDIDATES: usize = 8192;
/// The seed's rows are scored twice, so it takes only this share of them.
const SEED_SHARE: usize = 64;
/// A phase admits about `k * growth` rows a query, and costs two launches. Many queries favour small growth.
const GROWTH: usize = 8;
const SMALL_BATCH_GROWTH: usize = 128;
const SMALL_BATCH_RESULTS: usize = 2048;
const SCAN_THREADS: usize = 256;
const SCAN_BLOCKS_PER_MULTIPROCESSOR: usize = 3;

#[derive(Clone, Copy, Debug)]
pub struct ExactShape {
    pub rows: usize,
    pub dim: usize,
    pub queries: usize,
    pub k: usize,
    pub excludes_own_row: bool,
    pub masked: bool,
    pub may_filter: bool,
    pub scratch_limit: usize,
}

#[derive(Clone, Debug)]
pub struct ExactPlan {
    /// How many queries this plan takes; the rest need another.
    pub batch: usize,
    pub pipeline: Pipeline,
    pub padded_batch: usize,
    pub query_tiles: Region<Cell>,
    pub exact_queries: Region<[f32; 4]>,
    pub counts: Region<u32>,
    pub thresholds: Region<f32>,
    pub slacks: Region<f32>,
    pub counters: Region<u32>,
    pub left_over: Region<u32>,
    pub filter: Option<FilterPlan>,
    pub scan: ShortlistPlan,
    pub scan_slices: usize,
    pub scan_partial: PartialResults,
    pub scratch: ScratchLayout,
}

#[derive(Clone, Debug)]
pub struct FilterPlan {
    /// How many rows must reach a threshold.
    pub k: usize,
    /// The pass that finds a first threshold, and how many scores it gives a query.
    pub seed: Option<(SweepPlan, usize)>,
    pub phases: Vec<SweepPlan>,
    pub capacity: usize,
    pub entries: Region<[u32; 2]>,
    pub masked_biases: [Region<f32>; 2],
    pub tighten: Grid,
    pub rerank: ShortlistPlan,
}

impl ExactPlan {
    pub fn new(shape: ExactShape, hardware: &Hardware) -> Self {
        let fits = |plan: &Self| plan.scratch.bytes <= shape.scratch_limit;
        let plan = |batch| {
            let shape = ExactShape { queries: batch, ..shape };
            let roomy = Self::for_batch(shape, ROOMY_CANDIDATES, hardware);
            if fits(&roomy) { roomy } else { Self::for_batch(shape, ROOMY_CANDIDATES / 4, hardware) }
        };
        largest_fitting(shape.queries.min(MOST_QUERIES), plan, fits)
    }

    fn for_batch(shape: ExactShape, candidates: usize, hardware: &Hardware) -> Self {
        let (batch, steps) = (shape.queries, shape.dim.div_ceil(STEP_DIMS as usize));
        let pipeline = tile::pipeline(steps as u32, batch, Collect::ENDING_CELLS, hardware);
        let padded_batch = batch.next_multiple_of(pipeline.tile_queries() as usize);
        let keep = shape.k.min(shape.rows).max(1);
        let filters = shape.may_filter
            && shape.rows >= LEAST_FILTERED_ROWS.max(4 * keep)
            && shape.rows * batch >= LEAST_FILTERED_PAIRS;

        // A slice gives `keep` results to merge, so it should cover many times that.
        let scan_slices = (shape.rows / SCAN_THREADS.max(16 * keep)).max(1);
        let affordable = shape.scratch_limit / 4 / (64 * keep);
        let resident = SCAN_BLOCKS_PER_MULTIPROCESSOR * hardware.multiprocessors as usize;
        let scan_blocks = resident.min(batch * scan_slices).min(affordable).max(1);

        let mut scratch = ScratchLayout::default();
        Self {
            batch,
            pipeline,
            padded_batch,
            query_tiles: scratch.reserve(padded_batch * 2 * steps),
            exact_queries: scratch.reserve(batch * 4 * steps),
            counts: scratch.reserve(batch),
            thresholds: scratch.reserve(padded_batch),
            slacks: scratch.reserve(batch),
            counters: scratch.reserve(batch + 1),
            left_over: scratch.reserve(batch),
            filter: filters.then(|| FilterPlan::new(shape, &pipeline, candidates, hardware, &mut scratch)),
            scan: ShortlistPlan::new(&mut scratch, scan_blocks, SCAN_THREADS, keep, 4 * keep.max(SCAN_THREADS)),
            scan_slices,
            scan_partial: PartialResults::new(&mut scratch, if scan_slices > 1 { scan_blocks } else { 0 }, keep),
            scratch,
        }
    }
}

impl FilterPlan {
    fn new(
        shape: ExactShape,
        pipeline: &Pipeline,
        room: usize,
        hardware: &Hardware,
        scratch: &mut ScratchLayout,
    ) -> Self {
        let (tile_rows, seeds_per_tile) = (TILE_ROWS as usize, SEEDS_PER_TILE as usize);
        let k = shape.k + usize::from(shape.excludes_own_row);
        let tiles = shape.rows.div_ceil(tile_rows);
        let query_tiles = shape.queries.div_ceil(pipeline.tile_queries() as usize);
        let sweep = |tiles| tile::sweep(pipeline, query_tiles, tiles, hardware);

        // With about four seeds for each of the k, few of the best share one.
        let seed_tiles = (tiles / SEED_SHARE).min(room / seeds_per_tile / 2).max(k).min(tiles);
        let seeds = seed_tiles * seeds_per_tile;
        let seed = (seeds >= 2 * k).then(|| (sweep(0..seed_tiles), seeds));
        // Without a seed, a first phase with no threshold takes its place.
        let start = if seed.is_some() { seed_tiles } else { (2 * k).div_ceil(tile_rows) };

        // The count of rows that a phase admits varies, the more so for a small k.
        let admitted_per_growth = 2 * k + 24;
        let small_batch = shape.queries * k <= SMALL_BATCH_RESULTS;
        let growth =
            if small_batch { SMALL_BATCH_GROWTH.min(2 * room / admitted_per_growth).max(GROWTH) } else { GROWTH };
        let mut edges = phase_edges(start, tiles, growth);
        if seed.is_none() && start < tiles {
            edges.insert(1, start);
        }

        let capacity = room.max(growth * admitted_per_growth).max(seeds).min(tiles * tile_rows);
        let threads = if shape.queries <= 2 * hardware.multiprocessors as usize { 512 } else { 128 };
        let masked_slots = if shape.masked { tiles * tile_rows } else { 0 };
        Self {
            k,
            seed,
            phases: edges.windows(2).map(|edge| sweep(edge[0]..edge[1])).collect(),
            capacity,
            entries: scratch.reserve(shape.queries * capacity),
            masked_biases: [scratch.reserve(masked_slots), scratch.reserve(masked_slots)],
            tighten: Grid { blocks: shape.queries as u32, threads: threads as u32, shared_bytes: Workspace::BYTES },
            rerank: ShortlistPlan::new(scratch, shape.queries, threads, shape.k, 256),
        }
    }
}

/// `0`, then the ends of phases that grow by one factor, of at most about `growth`, from `start` to `tiles`.
fn phase_edges(start: usize, tiles: usize, growth: usize) -> Vec<usize> {
    let ratio = tiles as f64 / start as f64;
    // A tenth more growth is cheaper than another phase.
    let phases = (ratio.ln() / (1.1 * growth as f64).ln()).ceil().max(1.0) as usize;
    let inner = (1..phases).map(|phase| (start as f64 * ratio.powf(phase as f64 / phases as f64)) as usize);
    [0].into_iter().chain(inner).chain([tiles]).collect()
}
