//! Planning an exact search.

use nearwarp_kernels::exact::{COLLECT_CELLS, SEEDS_PER_TILE};
use nearwarp_kernels::score::{Pipeline, TILE_ROWS};
use nearwarp_simt::matrix::TileFormat;

use super::crowd::CrowdPlan;
use super::ranking::{CandidatesPlan, RankingPlan, RankingShape, looseness, plan_largest_batch};
use super::scratch::{Region, ScratchLayout};
use super::tile::{self, SweepPlan};
use crate::base::Method;
use crate::device::Hardware;

/// Below either size, the first pass's extra launches cost more than the scan.
const MIN_FIRST_PASS_ROWS: usize = 512;
const MIN_FIRST_PASS_PAIRS: usize = 16_384;
/// The rows that seed the threshold are scored twice, so only one row in this many is used for that.
const SEED_SHARE: usize = 64;
/// Each phase covers this many times the rows of all those before it. It then admits about `k * growth` candidates a
/// query, and costs two launches. So many queries favour small growth, and few favour large growth.
const GROWTH: usize = 8;
const SMALL_BATCH_GROWTH: usize = 128;
const SMALL_BATCH_RESULTS: usize = 2048;
/// Up to this many tiles, a large k takes more seeds from each.
const MAX_FINELY_SEEDED_TILES: usize = 128;

#[derive(Clone, Copy, Debug)]
pub struct ExactShape {
    pub rows: usize,
    pub dim: usize,
    pub format: TileFormat,
    pub queries: usize,
    pub k: usize,
    pub excludes_own_row: bool,
    pub masked: bool,
    /// Whether tensor cores read the rows where they lie. The queries are then gathered, from plain rows.
    pub is_in_place: bool,
    /// Whether kernels can read the rows, as a second pass must.
    pub is_readable: bool,
    pub method: Option<Method>,
    pub scratch_limit: usize,
    /// This is present for a search by radius, and is how many candidates each query has room for.
    pub radius_capacity: Option<usize>,
}

#[derive(Clone, Debug)]
pub struct ExactPlan {
    pub pipeline: Pipeline,
    pub ranking: RankingPlan,
    pub first_pass: Option<FirstPassPlan>,
    pub scratch: ScratchLayout,
}

#[derive(Clone, Debug)]
pub struct FirstPassPlan {
    /// The pass that finds a first threshold, and how many scores each tile gives a query.
    pub seed: Option<(SweepPlan, u32)>,
    pub phases: Vec<SweepPlan>,
    pub masked_biases: [Region<f32>; 2],
    pub candidates: CandidatesPlan,
}

impl ExactPlan {
    pub fn new(shape: ExactShape, hardware: &Hardware) -> Self {
        let plan = |queries, room| Self::for_batch(ExactShape { queries, ..shape }, room, hardware);
        plan_largest_batch(shape.queries, plan, |plan| plan.scratch.bytes <= shape.scratch_limit)
    }

    fn for_batch(shape: ExactShape, room: usize, hardware: &Hardware) -> Self {
        let ExactShape { rows, dim, format, queries, k, scratch_limit, .. } = shape;
        let pipeline = tile::pipeline(format, dim, queries, COLLECT_CELLS, shape.is_in_place, hardware);
        let has_first_pass = shape.method != Some(Method::Scan)
            && rows >= MIN_FIRST_PASS_ROWS.max(4 * k)
            && rows * queries >= MIN_FIRST_PASS_PAIRS;
        let mut scratch = ScratchLayout::default();
        let tile_queries = if pipeline.gathers { 1 } else { pipeline.tile_queries() as usize };
        let ranking =
            RankingShape { dim, format, queries, tile_queries, keep: k.min(rows), scanned_rows: rows, scratch_limit };
        let ranking = RankingPlan::new(ranking, hardware, &mut scratch);
        let first_pass = match shape.radius_capacity {
            Some(capacity) => Some(FirstPassPlan::by_radius(shape, &pipeline, capacity, hardware, &mut scratch)),
            None => has_first_pass.then(|| FirstPassPlan::new(shape, &pipeline, room, hardware, &mut scratch)),
        };
        Self { pipeline, ranking, first_pass, scratch }
    }
}

impl FirstPassPlan {
    /// A radius gives the thresholds, so there is no seed, and one phase covers all the tiles.
    fn by_radius(
        shape: ExactShape,
        pipeline: &Pipeline,
        capacity: usize,
        hardware: &Hardware,
        scratch: &mut ScratchLayout,
    ) -> Self {
        let slots = shape.rows.next_multiple_of(TILE_ROWS as usize);
        let query_tiles = shape.queries.div_ceil(pipeline.tile_queries() as usize);
        Self {
            seed: None,
            phases: vec![tile::sweep(pipeline, query_tiles, 0..slots / TILE_ROWS as usize, hardware)],
            masked_biases: [(); 2].map(|()| scratch.reserve(if shape.masked { slots } else { 0 })),
            candidates: CandidatesPlan::new(shape.queries, 1, capacity.min(slots), hardware, scratch),
        }
    }

    fn new(
        shape: ExactShape,
        pipeline: &Pipeline,
        room: usize,
        hardware: &Hardware,
        scratch: &mut ScratchLayout,
    ) -> Self {
        let tile_rows = TILE_ROWS as usize;
        let k = shape.k + usize::from(shape.excludes_own_row);
        let tiles = shape.rows.div_ceil(tile_rows);
        let query_tiles = shape.queries.div_ceil(pipeline.tile_queries() as usize);
        let sweep = |tiles| tile::sweep(pipeline, query_tiles, tiles, hardware);

        // With about four seeds for each of the k, few of the best share one.
        let seeds_per_tile = SEEDS_PER_TILE[usize::from(tiles < k.min(MAX_FINELY_SEEDED_TILES))] as usize;
        let seed_tiles = (tiles / SEED_SHARE).min(room / seeds_per_tile / 2).max(k).min(tiles);
        let seeds = seed_tiles * seeds_per_tile;
        let seed = (seeds >= 2 * k).then(|| (sweep(0..seed_tiles), seeds_per_tile as u32));
        // Without a seed, a first phase with no threshold takes its place.
        let start = if seed.is_some() { seed_tiles } else { (2 * k).div_ceil(tile_rows) };

        // The count of rows that a phase admits varies, the more so for a small k.
        let admitted_per_growth = (2 * k + 24) * looseness(shape.format);
        let small_batch = shape.queries * k <= SMALL_BATCH_RESULTS;
        let growth =
            if small_batch { SMALL_BATCH_GROWTH.min(2 * room / admitted_per_growth).max(GROWTH) } else { GROWTH };
        let mut edges = phase_edges(start, tiles, growth);
        if seed.is_none() && start < tiles {
            edges.insert(1, start);
        }

        let capacity = room.max(growth * admitted_per_growth).max(seeds).min(tiles * tile_rows);
        let masked_slots = if shape.masked { tiles * tile_rows } else { 0 };
        let mut candidates = CandidatesPlan::new(shape.queries, k, capacity, hardware, scratch);
        if shape.is_readable {
            let pipeline = CrowdPlan::pipeline(shape.format, shape.dim, shape.queries, hardware);
            let crowd = || CrowdPlan::new(pipeline, shape.queries, 2 * shape.queries, hardware, scratch);
            candidates = candidates.with_second_pass(shape.rows, crowd);
        }
        Self {
            seed,
            phases: edges.windows(2).map(|edge| sweep(edge[0]..edge[1])).collect(),
            masked_biases: [scratch.reserve(masked_slots), scratch.reserve(masked_slots)],
            candidates,
        }
    }
}

/// The tiles at which phases start and end: 0, and then a geometric series from `start` to `tiles`, whose ratio is at
/// most about `growth`.
fn phase_edges(start: usize, tiles: usize, growth: usize) -> Vec<usize> {
    let ratio = tiles as f64 / start as f64;
    // A tenth more growth is cheaper than another phase.
    let phases = (ratio.ln() / (1.1 * growth as f64).ln()).ceil().max(1.0) as usize;
    let inner = (1..phases).map(|phase| (start as f64 * ratio.powf(phase as f64 / phases as f64)) as usize);
    [0].into_iter().chain(inner).chain([tiles]).collect()
}
