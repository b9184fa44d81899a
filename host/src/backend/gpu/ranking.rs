//! The steps that every exact ranking shares, for one batch of queries.

use nearwarp_kernels::crowd::Crowd;
use nearwarp_kernels::exact::{
    Candidates, Ids, OnBits, OnInt8, PrepareQueries, RankByScores, Ranking, Rerank, Scan, Sift, Tighten,
};
use nearwarp_kernels::metric::Metric;
use nearwarp_kernels::rows::{Format, SlotRows};
use nearwarp_kernels::score::pack::{Biases, Normalization};
use nearwarp_simt::emulator::Grid;
use nearwarp_simt::matrix::TileFormat;
use nearwarp_simt::{Global, Kernel};

use super::views::{results_view, rows_view};
use crate::backend::gpu::plan::{CandidatesPlan, RankingPlan, warp_grid};
use crate::base::Result;
use crate::data::{DeviceMatrix, DeviceNeighbors};
use crate::device::Work;
use crate::store;

/// What a batch of queries is compared with.
pub struct Searched {
    pub normalization: Normalization,
    pub rows: SlotRows,
    /// Whether tensor cores will read the rows where they lie.
    pub is_in_place: bool,
    pub count: usize,
    pub inverse_norms: Global<f32>,
    pub ids: Ids,
    pub own_row: Option<i64>,
    /// Whether the output has the queries' status already, from before they were rotated.
    pub keeps_status: bool,
}

/// Queries that have been checked and converted, with their state in the scratch.
#[derive(Clone, Copy)]
pub struct QueryBatch<'a> {
    pub plan: &'a RankingPlan,
    pub scratch: Global<u8>,
    pub normalization: Normalization,
    pub ranking: Ranking,
    pub candidates: Candidates,
    pub crowd: Crowd,
}

impl<'a> QueryBatch<'a> {
    /// Queues the check and the conversion of the first of the queries, as many as the plan takes. `candidates` is
    /// absent if there is to be no first pass.
    ///
    /// # Safety
    /// The plans laid out `scratch`, for the queries' dimension and for the k of `output`.
    pub unsafe fn prepare(
        plan: &'a RankingPlan,
        candidates: Option<&CandidatesPlan>,
        scratch: Global<u8>,
        searched: Searched,
        queries: &DeviceMatrix,
        output: &DeviceNeighbors,
        work: &mut Work,
    ) -> Result<Self> {
        let normalization = searched.normalization;
        let output = output.slice(0..plan.batch);
        let ranking = Ranking {
            rows: searched.rows,
            row_count: searched.count as u32,
            metric: normalization.metric,
            counts_bits: normalization.format == TileFormat::Bits,
            inverse_norms: searched.inverse_norms,
            ids: searched.ids,
            queries: plan.exact_queries.of(scratch),
            query_count: plan.batch as u32,
            query_quads: normalization.quads(),
            own_row: searched.own_row.unwrap_or(Ranking::NO_OWN_ROW),
            space: plan.scan.space(scratch),
            results: results_view(&output, normalization.metric.largest_first(), work),
            query_status: work.view(&output.query_status),
            counters: plan.counters.of(scratch),
            fallback_queries: plan.fallback_queries.of(scratch),
        };
        let second_pass = candidates.and_then(|candidates| candidates.second_pass.as_ref());
        let crowd = second_pass.map_or(Crowd::ABSENT, |second_pass| second_pass.crowd.crowd(scratch));
        // Only under l2 does the length of a query matter, and only the second pass can make up for shrinking it.
        let may_shrink = normalization.metric == Metric::L2 && crowd.is_present() && !searched.is_in_place;
        let candidates = Candidates {
            entries: candidates.map_or(Global::ABSENT, |candidates| candidates.entries.of(scratch)),
            capacity: candidates.map_or(0, |candidates| candidates.capacity as u32),
            counts: plan.counts.of(scratch),
            thresholds: plan.thresholds.of(scratch),
            slacks: plan.slacks.of(scratch),
            conversions: plan.conversions.of(scratch),
            shrinkages: if may_shrink { plan.shrinkages.of(scratch) } else { Global::ABSENT },
        };
        let prepare = PrepareQueries {
            queries: rows_view(queries, work),
            count: plan.batch as u32,
            normalization,
            is_unsigned: searched.is_in_place && searched.rows.first.format == Format::U8,
            tile_queries: plan.tile_queries as u32,
            tiles: plan.query_tiles.of(scratch),
            exact: ranking.queries,
            query_status: if searched.keeps_status { Global::ABSENT } else { ranking.query_status },
            candidates,
            counters: ranking.counters,
            crowd,
        };
        // SAFETY: the grid has a warp for each padded query, and the caller vouches for the rest.
        unsafe { work.launch(prepare, warp_grid(plan.padded_batch)) }?;
        Ok(Self { plan, scratch, normalization, ranking, candidates, crowd })
    }

    pub fn tighten(&self, plan: &CandidatesPlan, biases: Biases) -> Tighten {
        Tighten {
            candidates: self.candidates,
            biases,
            format: self.normalization.format,
            k: plan.k as u32,
            seeds: false,
        }
    }

    pub fn rerank(&self, plan: &CandidatesPlan, biases: Biases, row_of_slot: Global<u32>) -> Rerank {
        let ranking = Ranking { space: plan.rerank.space(self.scratch), ..self.ranking };
        let sample_step = plan.second_pass.as_ref().map_or(0, |second_pass| second_pass.sample_step as u32);
        Rerank { ranking, tighten: self.tighten(plan, biases), row_of_slot, sample_step }
    }

    /// The scan for the queries that the first pass could not serve, or with no first pass, for all of them.
    pub fn scan(&self, chosen: Global<u32>, mask: Global<u32>) -> Scan {
        Scan {
            ranking: self.ranking,
            all: !self.candidates.entries.is_present(),
            chosen,
            mask,
            max_slices: self.plan.scan_slices as u32,
            partial: self.plan.scan_partial.of(self.scratch, false),
        }
    }
}

/// Launches the kernel that makes a pass over tiles of this format.
///
/// # Safety
/// As for [`Work::launch`].
pub unsafe fn launch_in_format<P: Kernel>(format: TileFormat, pass: P, grid: Grid, work: &mut Work) -> Result<()>
where
    OnInt8<P>: Kernel,
{
    // SAFETY: passed on to the caller.
    unsafe {
        match format {
            TileFormat::F16 => work.launch(pass, grid),
            TileFormat::Int8 => work.launch(OnInt8(pass), grid),
            TileFormat::Bits => unreachable!("only an exact search has bits"),
        }
    }
}

/// [`launch_in_format`] for a pass of an exact search, which may be over bits.
///
/// # Safety
/// As for [`Work::launch`].
pub unsafe fn launch_exact_pass<P: Kernel>(format: TileFormat, pass: P, grid: Grid, work: &mut Work) -> Result<()>
where
    OnInt8<P>: Kernel,
    OnBits<P>: Kernel,
{
    // SAFETY: passed on to the caller.
    unsafe {
        match format {
            TileFormat::Bits => work.launch(OnBits(pass), grid),
            _ => launch_in_format(format, pass, grid, work),
        }
    }
}

/// Queues the ranking of candidates whose rows kernels can read, and were packed with this normalization.
///
/// # Safety
/// As for [`Work::launch`].
pub unsafe fn launch_rerank(rerank: Rerank, packed: &store::Normalization, grid: Grid, work: &mut Work) -> Result<()> {
    /// For fewer queries, one more launch takes longer than the rows that it spares.
    const MIN_SIFTED_QUERIES: u32 = 16;
    let has_wide_bound = packed.int8.as_ref().is_some_and(|range| !range.is_lossless);
    // SAFETY: passed on to the caller. All three kernels take the same grid.
    unsafe {
        if packed.is_rough() {
            return work.launch(RankByScores(rerank), grid);
        }
        if has_wide_bound && grid.blocks >= MIN_SIFTED_QUERIES {
            work.launch(Sift(rerank), grid)?;
        }
        work.launch(rerank, grid)
    }
}
