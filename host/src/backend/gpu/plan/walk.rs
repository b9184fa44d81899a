//! Planning a search of a graph. The settings and their rules are those of cuVS, but for the constants that say
//! otherwise.

use nearwarp_kernels::metric::TEAM;
use nearwarp_kernels::walk::{BeamShape, Step};
use nearwarp_simt::emulator::Grid;
use nearwarp_simt::warp;

use super::largest_fitting;
use super::visited::{self, Traffic, VisitedPlan};
use super::walk_space::{Entry, EntryPlan, WalkSpace};
use crate::backend::walk_shape::{MAX_ALWAYS_WALKED_K, WalkShape};
use crate::base::{Error, HashmapMode, Result, SearchAlgo, WalkSettings};
use crate::device::Hardware;
use crate::ops::WalkSummary;

const LANES: usize = warp::LANES as usize;
const MAX_SINGLE_CTA_ITOPK: usize = 1024;
/// cuVS chooses MultiCta for any small batch, and for any with an itopk_size above 512. Here its blocks each merge the
/// whole beam, so with this many for each multiprocessor SingleCta is quicker: ten times so at an itopk_size of 768.
const CROWDED_BLOCKS: usize = 8;
const MAX_ROUND_NODES: usize = 1 << 20;
/// Later rounds of a long walk are not shared between blocks, which bounds the log.
const MAX_LOGGED_ROUNDS: usize = 256;
/// Where each multiprocessor would read more of the landmarks than this, tensor cores search them in less time.
const MAX_LANDMARK_BYTES: usize = 2 << 20;
/// The registers of a multiprocessor hold this many threads of a walk.
const RESIDENT_THREADS: usize = 1024;
const MAX_BLOCKS: usize = 1 << 22;
/// For a larger k, a step expands one node for every so many of the beam, since merging into it takes so long.
const BEAM_PER_PARENT: usize = 64;

#[derive(Clone, Debug, PartialEq)]
pub struct WalkPlan {
    pub algo: SearchAlgo,
    pub is_persistent: bool,
    /// The most queries in one piece.
    pub batch: usize,
    pub blocks_per_query: usize,
    pub threads: usize,
    pub shared_bytes: usize,
    pub beam: BeamShape,
    pub max_iterations: usize,
    pub entry: Entry,
    pub start_rounds: usize,
    pub logged_rounds: usize,
    pub visited: VisitedPlan,
    pub claim_bits: Option<u32>,
    pub team_size: usize,
    pub refined: usize,
}

impl WalkShape {
    /// The steps that it takes to cross the graph.
    fn depth(&self) -> usize {
        let base = (self.degree / 2).max(2);
        std::iter::successors(Some(1usize), |reach| reach.checked_mul(base))
            .take_while(|reach| *reach < self.rows)
            .count()
    }

    /// Whether tensor cores would score every row sooner than a walk with this beam ends. Both are measured in the bytes
    /// that the device could read meanwhile.
    fn is_scan_quicker(&self, itopk: usize) -> bool {
        /// Tensor cores multiply a packed row by this many queries in the time that it takes to read.
        const QUERIES_PER_READ: usize = 160;
        /// A few walks leave most of the device idle, so they take as long as this many do.
        const MIN_WALKS: usize = 256;
        /// A wide beam spends more on merging and on its visited set than on reading.
        const WIDE_OVERHEAD: f64 = 4.0;
        const NARROW_OVERHEAD: f64 = 1.5;
        const MAX_NARROW_ITOPK: usize = 2 * MAX_ALWAYS_WALKED_K;
        let overhead = if itopk > MAX_NARROW_ITOPK { WIDE_OVERHEAD } else { NARROW_OVERHEAD };
        let packed_bytes = self.rows * 2 * self.dim.max(64);
        let scan = packed_bytes as f64 * (self.planned_queries as f64 / QUERIES_PER_READ as f64).max(1.0);
        let each_walk = itopk as f64 * (self.degree * self.walked_bytes().max(128)) as f64 * overhead;
        scan < each_walk * self.planned_queries.max(MIN_WALKS) as f64
    }
}

/// How many blocks share a query, in the methods that use several.
fn blocks_per_query(itopk: usize, settings: &WalkSettings) -> usize {
    let cooperation = itopk.div_ceil(LANES).max(1);
    settings.search_width.unwrap_or(1).clamp(cooperation, cooperation * LANES)
}

impl WalkPlan {
    /// `None` if the rows are to be scanned.
    pub fn new(shape: &WalkShape, settings: &WalkSettings, hardware: &Hardware) -> Result<Option<Self>> {
        let mut problems = shape.problems(settings);
        let plan = Self::choose(shape, settings, hardware).unwrap_or_else(|more| {
            problems.extend(more);
            None
        });
        if problems.is_empty() { Ok(plan) } else { Err(Error::invalid("params", problems.join("; "))) }
    }

    fn choose(shape: &WalkShape, settings: &WalkSettings, hardware: &Hardware) -> Result<Option<Self>, Vec<String>> {
        let roomy = shape.automatic_itopk();
        let is_single = settings.algo.map_or(settings.persistent, |algo| algo == SearchAlgo::SingleCta);
        let automatic = if is_single { roomy.min(MAX_SINGLE_CTA_ITOPK).max(shape.k) } else { roomy };
        let asked = settings.itopk_size.unwrap_or(automatic.min(shape.rows));
        let is_free = shape.is_free(settings);
        if shape.is_scanned(settings, shape.is_scan_quicker(asked)) {
            return Ok(None);
        }
        let walk = |itopk: usize| {
            let batch = shape.planned_queries.min(settings.max_queries.unwrap_or(usize::MAX)).clamp(1, MAX_BLOCKS);
            let with = |algo| Self::with(algo, itopk, batch, shape, settings, hardware);
            let multiprocessors = hardware.multiprocessors as usize;
            let cooperation = blocks_per_query(itopk.min(shape.rows), settings);
            let is_large = batch >= 2 * multiprocessors || batch * cooperation >= CROWDED_BLOCKS * multiprocessors;
            match settings.algo {
                Some(algo) => with(algo),
                None if settings.persistent => with(SearchAlgo::SingleCta),
                None => with(if is_large { SearchAlgo::SingleCta } else { SearchAlgo::MultiCta }).or_else(|problems| {
                    let is_small = settings.hashmap_mode == Some(HashmapMode::Small);
                    if is_small { Err(problems) } else { with(SearchAlgo::MultiKernel) }
                }),
            }
        };
        // If the user's settings cannot hold even without the filter, that is an error, and no reason to scan.
        let plain = walk(asked);
        let itopk = shape.widened(asked);
        let plain = match plain {
            Err(_) if is_free => return Ok(None),
            plain => plain?,
        };
        if !shape.is_filtered() {
            return Ok((settings.algo.is_some() || settings.persistent || asked < shape.rows).then_some(plain));
        }
        Ok(walk(itopk).ok().filter(|_| shape.can_walk_under_filter(itopk)))
    }

    fn with(
        algo: SearchAlgo,
        asked: usize,
        batch: usize,
        shape: &WalkShape,
        settings: &WalkSettings,
        hardware: &Hardware,
    ) -> Result<Self, Vec<String>> {
        let itopk = asked.clamp(1, shape.rows).next_multiple_of(LANES);
        let mut problems = Vec::new();
        if algo == SearchAlgo::SingleCta && asked > MAX_SINGLE_CTA_ITOPK {
            problems.push(format!(
                "itopk_size is {asked}, and SingleCta holds at most {MAX_SINGLE_CTA_ITOPK}: use MultiKernel"
            ));
        }
        let usual_width = if shape.k > MAX_ALWAYS_WALKED_K { itopk / BEAM_PER_PARENT } else { 1 };
        let width = settings.search_width.unwrap_or(usual_width).clamp(1, itopk);
        let depth = shape.depth();
        let cooperation = blocks_per_query(itopk, settings);
        let shared_steps = 16 + 16usize.div_ceil(cooperation) + shape.k.div_ceil(LANES) + depth;
        let (blocks, width, steps) = match algo {
            SearchAlgo::MultiCta => (cooperation, cooperation, shared_steps),
            SearchAlgo::MultiCtaRacing => (cooperation, 1, shared_steps),
            _ => (1, width, itopk / width + depth),
        };
        // No node is expanded twice, so there are never more steps than rows.
        let max_iterations = settings.max_iterations.unwrap_or(steps).max(settings.min_iterations).min(shape.rows);
        let per_round = width.saturating_mul(shape.degree).max(LANES);
        if per_round > MAX_ROUND_NODES {
            problems.push(format!(
                "a step would meet {per_round} nodes, and the most is {MAX_ROUND_NODES}: \
                 lower search_width or itopk_size"
            ));
        }
        let capacity = per_round.min(MAX_ROUND_NODES).next_multiple_of(2);
        let max_ties = shape.max_ties(itopk) as u32;
        let beam = BeamShape { len: itopk as u32, width: width as u32, capacity: capacity as u32, max_ties };

        let is_persistent = settings.persistent && algo == SearchAlgo::SingleCta;
        let waves = (batch * blocks).div_ceil(hardware.multiprocessors as usize);
        let landmark_bytes = waves.saturating_mul(shape.landmarks * shape.walked_bytes());
        let (entry, start_rounds) = match shape.given_starts {
            Some(count) => (Entry::Given(count), count.div_ceil(capacity)),
            None if landmark_bytes <= MAX_LANDMARK_BYTES || is_persistent && batch == 1 => (Entry::Landmarks, 1),
            None => {
                let entry = EntryPlan::new(shape, batch, hardware);
                (Entry::Scored(entry), entry.starts().div_ceil(capacity))
            }
        };

        let query_bytes = shape.code.map_or(0, |(bits, bytes)| bytes * 8 / bits);
        let fixed_bytes = query_bytes + if algo == SearchAlgo::MultiKernel { 0 } else { 8 * beam.words() as usize };
        if fixed_bytes > hardware.shared_bytes as usize {
            problems.push(format!(
                "{algo:?} needs {fixed_bytes} bytes of shared memory, and has {}: \
                 lower itopk_size or search_width, or use MultiKernel",
                hardware.shared_bytes
            ));
        }
        let needs_full = match algo {
            SearchAlgo::MultiKernel => Some("MultiKernel"),
            SearchAlgo::MultiCtaRacing => Some("MultiCtaRacing"),
            // cuVS also needs one under a filter. Here no rejected node enters the beam, so a small one is as right,
            // and a full one took 1.6 to 1.8 times as long.
            _ => None,
        };
        let rounds = start_rounds + max_iterations;
        let traffic = Traffic { nodes: shape.rows, beam: itopk, per_round: capacity, rounds };
        let spare_bytes = (hardware.shared_bytes as usize).saturating_sub(fixed_bytes);
        let visited = VisitedPlan::new(traffic, needs_full, (spare_bytes, waves == 1), settings)
            .map_err(|problem| problems.push(problem));
        let claims =
            (algo == SearchAlgo::MultiCtaRacing).then(|| blocks.saturating_mul(max_iterations).min(shape.rows));
        let claim_bits = claims
            .map(|claims| visited::claim_bits(claims, settings))
            .transpose()
            .map_err(|problem| problems.push(problem));
        let (Ok(visited), Ok(claim_bits), true) = (visited, claim_bits, problems.is_empty()) else {
            return Err(problems);
        };

        let shared_bytes = fixed_bytes + if visited.is_small { 4 << visited.bits } else { 0 };
        let team_size = match shape.code {
            Some((_, bytes)) => settings.team_size.unwrap_or((bytes / 16).next_power_of_two().clamp(4, 8)),
            None => TEAM as usize,
        };
        // Blocks grow until they fill the registers, or would have nothing to do.
        let resident =
            waves.min(hardware.shared_bytes as usize / (shared_bytes + 1024)).clamp(1, RESIDENT_THREADS / LANES);
        let items = capacity.max(itopk / 2).max(if entry == Entry::Landmarks { shape.landmarks / 4 } else { 0 });
        let useful = items.saturating_mul(team_size) / if shape.code.is_some() { 4 } else { 1 };
        let threads = settings
            .thread_block_size
            .unwrap_or((RESIDENT_THREADS / resident.next_power_of_two()).min(useful.next_power_of_two()).max(LANES));
        let threads = if algo == SearchAlgo::MultiKernel { threads.min(Step::MAX_THREADS as usize) } else { threads };
        let plan = |batch| Self {
            algo,
            is_persistent,
            batch,
            blocks_per_query: blocks,
            threads,
            shared_bytes,
            beam,
            max_iterations,
            entry,
            start_rounds,
            logged_rounds: if algo == SearchAlgo::MultiCta && blocks > 1 { rounds.min(MAX_LOGGED_ROUNDS) } else { 0 },
            visited,
            claim_bits,
            team_size,
            refined: shape.refined(itopk),
        };
        let max_queries = shape.queries.min(settings.max_queries.unwrap_or(usize::MAX));
        // The other half of the limit is for the scan that follows a filtered walk.
        let fits = |plan: &Self| WalkSpace::new(plan, plan.batch, shape.dim).scratch.bytes <= shape.scratch_limit / 2;
        Ok(largest_fitting(max_queries.min(MAX_BLOCKS / blocks).max(1), plan, fits))
    }

    pub fn summary(&self) -> WalkSummary {
        WalkSummary {
            algo: self.algo,
            is_persistent: self.is_persistent,
            batch: self.batch,
            blocks_per_query: self.blocks_per_query,
            threads: self.threads,
            itopk_size: self.beam.len as usize,
            search_width: self.beam.width as usize,
            max_iterations: self.max_iterations,
            refined: self.refined,
            hashmap_mode: if self.visited.is_small { HashmapMode::Small } else { HashmapMode::Full },
            hashmap_bits: self.visited.bits,
        }
    }

    pub fn grid(&self, blocks: usize) -> Grid {
        Grid { blocks: blocks as u32, threads: self.threads as u32, shared_bytes: self.shared_bytes as u32 }
    }
}
