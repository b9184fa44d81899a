//! The parts of a plan that every exact ranking has: the queries' state, their candidates, and the f32 scan.

use nearwarp_kernels::select::Workspace;
use nearwarp_simt::emulator::Grid;
use nearwarp_simt::matrix::{Cell, TileFormat};

use super::crowd::CrowdPlan;
use super::largest_fitting;
use super::scratch::{Region, ScratchLayout};
use super::shortlist::{PartialResults, ShortlistPlan};
use crate::device::Hardware;

const MAX_QUERIES: usize = 1 << 22;
/// Room for this many near-duplicates of a query before it is crowded. It shrinks to fit the scratch limit.
const ROOMY_CANDIDATES: usize = 8192;
/// A warp of the second pass evaluates sixteen queries at once. For fewer, a scan is about as quick at worst.
const MIN_SECOND_PASS_QUERIES: usize = 16;
/// With more queries than this for each multiprocessor, small blocks rank them sooner, since each warp repeats some steps.
const MAX_QUERIES_OF_WIDE_BLOCKS: usize = 256;
const MAX_SAMPLE_STEP: usize = 8;
const SCAN_THREADS: usize = 256;
const SCAN_BLOCKS_PER_MULTIPROCESSOR: usize = 3;

/// About how many times as many rows pass a threshold as with exact scores, on rows that the format suits.
pub fn looseness(format: TileFormat) -> usize {
    match format {
        TileFormat::F16 => 1,
        TileFormat::Int8 | TileFormat::Bits => 4,
    }
}

/// The plan for as many of the queries as fit. `plan` takes their number, and the candidates that each has room for.
pub fn plan_largest_batch<P>(queries: usize, plan: impl Fn(usize, usize) -> P, fits: impl Fn(&P) -> bool) -> P {
    let plan =
        |batch| Some(plan(batch, ROOMY_CANDIDATES)).filter(&fits).unwrap_or_else(|| plan(batch, ROOMY_CANDIDATES / 4));
    largest_fitting(queries.min(MAX_QUERIES), plan, &fits)
}

#[derive(Clone, Copy)]
pub struct RankingShape {
    pub dim: usize,
    pub format: TileFormat,
    pub queries: usize,
    pub tile_queries: usize,
    /// The most results that a query can have.
    pub keep: usize,
    /// About how many rows a query's scan evaluates.
    pub scanned_rows: usize,
    pub scratch_limit: usize,
}

#[derive(Clone, Debug)]
pub struct RankingPlan {
    /// How many queries this plan takes; the rest need another.
    pub batch: usize,
    pub tile_queries: usize,
    pub padded_batch: usize,
    pub query_tiles: Region<Cell>,
    pub exact_queries: Region<[f32; 4]>,
    pub counts: Region<u32>,
    pub thresholds: Region<f32>,
    pub slacks: Region<f32>,
    pub conversions: Region<f64>,
    pub shrinkages: Region<u32>,
    pub counters: Region<u32>,
    pub fallback_queries: Region<u32>,
    pub scan: ShortlistPlan,
    pub scan_slices: usize,
    pub scan_partial: PartialResults,
}

impl RankingPlan {
    pub fn new(shape: RankingShape, hardware: &Hardware, scratch: &mut ScratchLayout) -> Self {
        let batch = shape.queries;
        let steps = shape.format.steps(shape.dim);
        let keep = shape.keep.max(1);
        let int8_queries = if shape.format == TileFormat::Int8 { batch } else { 0 };
        // A block of the preparing kernel takes four queries.
        let padded_batch = batch.next_multiple_of(shape.tile_queries.max(4));
        // A slice gives `keep` results to merge, so it should cover many times that.
        let scan_slices = (shape.scanned_rows / SCAN_THREADS.max(16 * keep)).max(1);
        let affordable = shape.scratch_limit / 4 / (64 * keep);
        let resident = SCAN_BLOCKS_PER_MULTIPROCESSOR * hardware.multiprocessors as usize;
        let scan_blocks = resident.min(batch * scan_slices).min(affordable).max(1);
        Self {
            batch,
            tile_queries: shape.tile_queries,
            padded_batch,
            query_tiles: scratch.reserve(padded_batch * 2 * steps),
            exact_queries: scratch.reserve(batch * steps * shape.format.step_dims() as usize / 4),
            counts: scratch.reserve(padded_batch),
            thresholds: scratch.reserve(padded_batch),
            slacks: scratch.reserve(batch),
            conversions: scratch.reserve(2 * batch),
            shrinkages: scratch.reserve(int8_queries),
            counters: scratch.reserve(batch + 1),
            fallback_queries: scratch.reserve(batch),
            scan: ShortlistPlan::new(scratch, scan_blocks, SCAN_THREADS, keep, 4 * keep.max(SCAN_THREADS)),
            scan_slices,
            scan_partial: PartialResults::new(scratch, if scan_slices > 1 { scan_blocks } else { 0 }, keep),
        }
    }
}

#[derive(Clone, Debug)]
pub struct CandidatesPlan {
    /// How many rows must reach a threshold.
    pub k: usize,
    pub capacity: usize,
    pub entries: Region<[u32; 2]>,
    pub tighten: Grid,
    pub rerank: ShortlistPlan,
    /// Without this, a query whose candidates overflow is left to the scan.
    pub second_pass: Option<SecondPassPlan>,
}

#[derive(Clone, Debug)]
pub struct SecondPassPlan {
    pub crowd: CrowdPlan,
    pub rounds: usize,
    /// The first provisional results come from one in this many of a full list's candidates.
    pub sample_step: usize,
}

impl CandidatesPlan {
    pub fn new(queries: usize, k: usize, capacity: usize, hardware: &Hardware, scratch: &mut ScratchLayout) -> Self {
        let capacity = capacity.next_multiple_of(32);
        let threads = match queries.div_ceil(hardware.multiprocessors as usize) {
            ..=2 => 512,
            3..=MAX_QUERIES_OF_WIDE_BLOCKS => 128,
            _ => 64,
        };
        Self {
            k,
            capacity,
            entries: scratch.reserve(queries * capacity),
            tighten: Grid { blocks: queries as u32, threads: threads as u32, shared_bytes: Workspace::BYTES },
            rerank: ShortlistPlan::new(scratch, queries, threads, k, 256),
            second_pass: None,
        }
    }

    /// Adds a second pass, if it may be needed by queries that each meet up to this many rows.
    pub fn with_second_pass(self, rows: usize, crowd: impl FnOnce() -> CrowdPlan) -> Self {
        if rows <= self.capacity || (self.tighten.blocks as usize) < MIN_SECOND_PASS_QUERIES {
            return self;
        }
        // The best k of a full list leave about one row in `capacity / k` to the next round. Half of that is relied on.
        let shrinkage = (self.capacity as f64 / (2 * self.k + 8) as f64).max(2.0);
        let rounds = (rows as f64 / self.capacity as f64).log(shrinkage).ceil() as usize;
        let spare = shrinkage.powi(rounds as i32) * self.capacity as f64 / rows as f64;
        let sample_step = (spare as usize).min(shrinkage as usize / 2).clamp(1, MAX_SAMPLE_STEP);
        Self { second_pass: Some(SecondPassPlan { crowd: crowd(), rounds, sample_step }), ..self }
    }
}
