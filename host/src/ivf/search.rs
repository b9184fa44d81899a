//! Searching: find each query's lists, search them, and re-rank if asked.

use nearwarp_kernels::exact::{Ids, Scan};
use nearwarp_kernels::ivf::{Probes, ScanLists};
use nearwarp_kernels::pq::{RerankCodes, ScanCodes};
use nearwarp_simt::Global;

use super::{Ivf, KeptRows};
use crate::batch::{Batch, Searched};
use crate::device::Work;
use crate::flat::Exact;
use crate::frame::padded;
use crate::index::{Engine, Selection};
use crate::limits::MAX_K;
use crate::plan::{ListsPlan, ListsShape, Payload, ProbePlan, ProbeShape};
use crate::planes::Plane;
use crate::{DeviceMatrix, DeviceNeighbors, Result, SearchParams};

const REFINE_RATIO: f64 = 4.0;
/// By default a query probes this many times the square root of the number of lists,
const PROBES_PER_ROOT: f64 = 2.5;
/// and enough of them to hold this many rows in all, and this many for each result.
const LEAST_PROBED_ROWS: usize = 4096;
const PROBED_ROWS_PER_RESULT: usize = 32;

impl Ivf {
    /// As [`Engine::queue_batch`].
    pub(super) fn queue_probed(
        &self,
        queries: &DeviceMatrix,
        params: &SearchParams,
        output: &DeviceNeighbors,
        work: &mut Work,
    ) -> Result<usize> {
        let (device, shape) = (self.device(), self.probe_shape(queries.rows(), output.k(), params)?);
        let selection = params.narrowing(self.len());
        if let Some(rows) =
            self.stored_rows().filter(|_| selection.is_some_and(|few| self.is_scanned(few, shape.probes)))
        {
            let inverse_norms = self.store.planes.on_device(Plane::InverseNorms);
            let exact = Exact { rows: &rows, inverse_norms, frame: &self.frame, tiles: None, selection };
            return exact.queue_batch(self.store.ids(work), queries, params, output, work);
        }
        let plan = ProbePlan::new(shape);
        let (outer, queries) = (work.outer_scratch(plan.scratch.bytes)?, queries.slice(0..plan.batch));
        let ([ids, distances, mut verdicts], lists) = (output.parts(0..plan.batch), plan.lists.part_of(&outer));

        let nearest = DeviceNeighbors::over(
            device,
            [lists.clone(), plan.list_distances.part_of(&outer), verdicts.clone()],
            shape.probes,
        );
        let coarse = SearchParams::new().scratch_limit(shape.scratch_limit.saturating_sub(plan.scratch.bytes));
        let coarse = SearchParams {
            selection: selection.map(|few| self.lists_holding(few)).transpose()?.map(|(lists, _)| lists.clone()),
            ..coarse
        };
        self.coarse.queue_search(&queries, &coarse, &nearest, work)?;

        let mut asked = queries.clone();
        if let Some(quantizer) = self.quantizer.as_ref().filter(|_| shape.turned_dim > 0) {
            // SAFETY: no order is given.
            asked = unsafe { quantizer.rotation.turn(&queries, None, false, &plan.turned.part_of(&outer), work) }?;
            // The verdicts on the queries as they were given stay in the output.
            verdicts = plan.verdicts.part_of(&outer);
        }
        let (parts, k, named) = match shape.candidates {
            0 => ([ids, distances, verdicts], output.k(), self.store.ids(work)),
            count => (
                [plan.positions.part_of(&outer), plan.estimates.part_of(&outer), verdicts],
                count,
                self.store.positions(work),
            ),
        };
        let (found, mut first) = (DeviceNeighbors::over(device, parts, k), 0);
        while first < plan.batch {
            let (rest, inner) = (first..plan.batch, self.lists_plan(plan.batch - first, &shape, &plan, params));
            let probes = Probes { lists: work.view(&lists).skip(first * shape.probes), per_query: shape.probes as u32 };
            let found = DeviceNeighbors::over(device, found.parts(rest.clone()), k);
            self.queue_lists(&inner, &asked.slice(rest), (probes, selection), named, &found, work)?;
            first += inner.ranking.batch;
        }
        if shape.candidates > 0 {
            self.queue_refine((&shape, &plan, &outer), &queries, output, work)?;
        }
        Ok(plan.batch)
    }

    /// How many estimates are re-ranked for each query; 0 if none are.
    pub(super) fn candidates(&self, k: usize, params: &SearchParams) -> usize {
        let k = params.planned_k.unwrap_or(k);
        let ratio = params.refine_ratio.unwrap_or_else(|| self.default_refine_ratio());
        // Faiss ranks its candidates exactly even with a factor of 1, where a caller's 1 asks for the estimates.
        let is_imported = params.refine_ratio.is_none() && self.defaults.refine_ratio.is_some();
        let refines = self.quantizer.is_some() && (ratio > 1.0 || is_imported);
        if refines { ((k as f64 * ratio).ceil() as usize).min(self.len()).clamp(1, MAX_K) } else { 0 }
    }

    pub(super) fn default_refine_ratio(&self) -> f64 {
        if self.kept_rows() == KeptRows::None { 1.0 } else { self.defaults.refine_ratio.unwrap_or(REFINE_RATIO) }
    }

    pub(super) fn default_probes(&self, k: usize) -> usize {
        self.defaults.n_probes.unwrap_or_else(|| self.automatic_probes(k))
    }

    pub(super) fn automatic_probes(&self, k: usize) -> usize {
        let lists = self.store.directory.lists();
        let rows = LEAST_PROBED_ROWS.max(PROBED_ROWS_PER_RESULT.saturating_mul(k)).min(self.len()).max(1);
        ((PROBES_PER_ROOT * (lists as f64).sqrt()).ceil() as usize)
            .max((rows * lists).div_ceil(self.len().max(1)))
            .min(lists)
    }

    pub(super) fn probe_shape(&self, queries: usize, k: usize, params: &SearchParams) -> Result<ProbeShape> {
        let rotation =
            self.quantizer.as_ref().map(|quantizer| &quantizer.rotation).filter(|rotation| !rotation.is_identity());
        Ok(ProbeShape {
            queries,
            probes: self.probes(params.planned_k.unwrap_or(k), params)?,
            turned_dim: rotation.map_or(0, |rotation| padded(rotation.dim)),
            candidates: self.candidates(k, params),
            k,
            fetched_bytes: if self.kept_rows() == KeptRows::Host {
                self.store.planes.row_bytes(Plane::Rows)
            } else {
                0
            },
            scratch_limit: self.device().hardware().scratch_limit(params.scratch_limit),
        })
    }

    pub(super) fn lists_plan(
        &self,
        queries: usize,
        shape: &ProbeShape,
        outer: &ProbePlan,
        params: &SearchParams,
    ) -> ListsPlan {
        let directory = &self.store.directory;
        let payload = match self.quantizer.as_ref().map(|quantizer| quantizer.geometry) {
            Some(geometry) => Payload::Codes { subspaces: geometry.subspaces, bits: geometry.bits },
            None => Payload::Rows { bytes: self.store.planes.row_bytes(Plane::Rows) },
        };
        let shape = ListsShape {
            rows: directory.rows,
            lists: directory.lists(),
            pages: directory.pages(),
            longest_pages: directory.longest_pages,
            dim: self.frame.dim,
            payload,
            queries,
            probes: shape.probes,
            k: if shape.candidates > 0 { shape.candidates } else { shape.k },
            masked: params.narrowing(self.len()).is_some(),
            method: params.method,
            scratch_limit: shape.scratch_limit.saturating_sub(outer.scratch.bytes),
        };
        ListsPlan::new(shape, self.device().hardware())
    }

    fn queue_lists(
        &self,
        plan: &ListsPlan,
        queries: &DeviceMatrix,
        (probes, selection): (Probes, Option<&Selection>),
        ids: Ids,
        output: &DeviceNeighbors,
        work: &mut Work,
    ) -> Result<()> {
        let (scratch, facts, mut frame) =
            (work.scratch(plan.scratch.bytes)?, self.store.facts(work), self.frame.view(work));
        if self.quantizer.as_ref().is_some_and(|quantizer| !quantizer.rotation.is_identity()) {
            // Turning keeps a query's length, and may make one value larger.
            frame.limit = f32::MAX;
        }
        // Codes are never read as rows, so the queries stand in where there are none.
        let rows = self.stored_rows().as_ref().unwrap_or(queries).kernel_rows(work);
        let searched =
            Searched { frame, rows, count: self.len(), inverse_norms: facts.inverse_norms, ids, own_row: None };
        let coded = self.quantizer.as_ref().map(|quantizer| quantizer.coded(&self.store, work));
        let plans = (&plan.ranking, plan.filter.as_ref().map(|filter| &filter.candidates), scratch);
        // SAFETY: the plan was made for these queries and this store, and sized each block's shared memory.
        unsafe {
            let batch = Batch::prepare(plans, searched, queries, output, work)?;
            if let Some(filter) = &plan.filter {
                self.queue_filter(&batch, filter, (probes, selection), work)?;
                let (rerank, grid) =
                    (batch.rerank(&filter.candidates, facts.widths, Global::ABSENT), filter.candidates.rerank.grid);
                match coded {
                    Some(coded) => work.launch(RerankCodes { rerank, coded }, grid),
                    None => work.launch(rerank, grid),
                }?;
            }
            let mask = work.view_if(selection.map(|selection| &selection.mask));
            let scan =
                ScanLists { scan: Scan { mask, ..batch.scan(Global::ABSENT) }, lists: self.store.lists(work), probes };
            match coded {
                Some(coded) => {
                    work.launch(ScanCodes { scan, coded, table_start: plan.table_start }, plan.ranking.scan.grid)
                }
                None => work.launch(scan, plan.ranking.scan.grid),
            }
        }
    }
}
