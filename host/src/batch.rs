//! The steps that every exact ranking shares, for one batch of queries.

use nearwarp_kernels::exact::{Candidates, Ids, PrepareQueries, Ranking, Rerank, Scan, Tighten};
use nearwarp_kernels::rows::Rows;
use nearwarp_kernels::score::pack::Frame;
use nearwarp_simt::{Global, warp};

use crate::device::Work;
use crate::plan::{CandidatesPlan, RankingPlan, covering_grid};
use crate::{DeviceMatrix, DeviceNeighbors, Result};

/// What is searched.
pub struct Searched {
    pub frame: Frame,
    pub rows: Rows,
    pub count: usize,
    pub inverse_norms: Global<f32>,
    pub ids: Ids,
    pub own_row: Option<i64>,
}

#[derive(Clone, Copy)]
pub struct Batch<'a> {
    pub plan: &'a RankingPlan,
    pub scratch: Global<u8>,
    pub frame: Frame,
    pub ranking: Ranking,
    pub candidates: Candidates,
}

impl<'a> Batch<'a> {
    /// Queues the check and the conversion of the first of the queries, as many as the plan takes.
    ///
    /// # Safety
    /// The plans laid out `scratch`, for the frame's dimension, which is the queries'. `output` has their k.
    pub unsafe fn prepare(
        (plan, candidates, scratch): (&'a RankingPlan, Option<&CandidatesPlan>, Global<u8>),
        searched: Searched,
        queries: &DeviceMatrix,
        output: &DeviceNeighbors,
        work: &mut Work,
    ) -> Result<Self> {
        let frame = searched.frame;
        let ranking = Ranking {
            rows: searched.rows,
            row_count: searched.count as u32,
            measure: frame.measure,
            inverse_norms: searched.inverse_norms,
            ids: searched.ids,
            queries: plan.exact_queries.of(scratch),
            query_count: plan.batch as u32,
            query_quads: 4 * frame.steps,
            own_row: searched.own_row.unwrap_or(Ranking::NO_OWN_ROW),
            space: plan.scan.space(scratch),
            results: output.results(work, 0..plan.batch, frame.measure.largest_first()),
            verdicts: output.verdicts(work, 0..plan.batch),
            counters: plan.counters.of(scratch),
            left_over: plan.left_over.of(scratch),
        };
        let candidates = Candidates {
            entries: candidates.map_or(Global::ABSENT, |candidates| candidates.entries.of(scratch)),
            capacity: candidates.map_or(0, |candidates| candidates.capacity as u32),
            counts: plan.counts.of(scratch),
            thresholds: plan.thresholds.of(scratch),
            slacks: plan.slacks.of(scratch),
        };
        let prepare = PrepareQueries {
            queries: queries.kernel_rows(work),
            count: plan.batch as u32,
            frame,
            tile_queries: plan.tile_queries as u32,
            tiles: plan.query_tiles.of(scratch),
            exact: ranking.queries,
            verdicts: ranking.verdicts,
            candidates,
            counters: ranking.counters,
        };
        // SAFETY: the grid has a warp for each padded query, and the caller vouches for the rest.
        unsafe { work.launch(prepare, covering_grid(plan.padded_batch * warp::LANES as usize, 128)) }?;
        Ok(Self { plan, scratch, frame, ranking, candidates })
    }

    pub fn tighten(&self, plan: &CandidatesPlan, widths: Global<f32>) -> Tighten {
        Tighten { candidates: self.candidates, widths, k: plan.k as u32, seeds: false }
    }

    pub fn rerank(&self, plan: &CandidatesPlan, widths: Global<f32>, row_of_slot: Global<u32>) -> Rerank {
        let ranking = Ranking { space: plan.rerank.space(self.scratch), ..self.ranking };
        Rerank { ranking, tighten: self.tighten(plan, widths), row_of_slot }
    }

    /// The scan of the queries that the filter gave up on, or with no filter, of all.
    pub fn scan(&self, chosen: Global<u32>) -> Scan {
        Scan {
            ranking: self.ranking,
            all: !self.candidates.entries.is_present(),
            chosen,
            mask: Global::ABSENT,
            most_slices: self.plan.scan_slices as u32,
            partial: self.plan.scan_partial.of(self.scratch, false),
        }
    }
}
