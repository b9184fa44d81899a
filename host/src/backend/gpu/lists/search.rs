//! Searching inverted lists: find each query's nearest lists, search those, and re-rank if asked.

use nearwarp_kernels::exact::Collect;
use nearwarp_kernels::ivf::{AppendLengths, CrowdedLists, Probes, ScanLists};
use nearwarp_simt::Global;

use super::rotation::queue_rotate;
use super::scorer::{ListScorer, scorer_of};
use crate::backend::gpu::plan::{ListsPlan, ListsShape, ProbePlan, ProbeShape, warp_grid};
use crate::backend::gpu::{
    FetchedRanking, Gpu, QueryBatch, Searched, ids_view, launch_in_format, list_bounds, lists_view, normalization_view,
    positions_view, queue_rounds, read_candidates, rows_view, slot_rows_view,
};
use crate::base::{ElementType, KeptRows, Method, Result, largest_value};
use crate::data::{DeviceMatrix, DeviceNeighbors, Layout, MISSING};
use crate::device::{Buffer, Work};
use crate::ops::{ExactOps, ExactRows, InvertedFile, Probing, Request, SearchSettings};
use crate::store::{Selection, SlotLayout, SlotMatrix, padded_dim};

/// One batch's search. Its plan lays out what passes between the three steps.
pub struct ListSearch<'a> {
    pub file: &'a InvertedFile,
    pub scorer: &'a dyn ListScorer,
    /// The original rows, if any are kept.
    pub rows: Option<SlotMatrix>,
    centroids: ExactRows<'a>,
    pub selection: Option<&'a Selection>,
    method: Option<Method>,
    /// Whether the lists are scored by rows that are in a file.
    scores_file: bool,
    pub shape: ProbeShape,
    pub plan: ProbePlan,
}

impl<'a> ListSearch<'a> {
    pub fn new(file: &'a InvertedFile, probing: Probing<'a>, request: &'a Request) -> Self {
        let scorer = scorer_of(file);
        let shape = ProbeShape {
            queries: request.queries,
            probes: probing.probes,
            rotated_dim: scorer.query_rotation().map_or(0, |rotation| padded_dim(rotation.dim)),
            extended_dim: if probing.has_lengths { probing.centroids.matrix.dim() } else { 0 },
            candidates: probing.refined,
            k: request.k,
            scratch_limit: request.scratch_limit(file.device()),
        };
        let scores_file = file.encoding.is_exact() && file.kept_rows() == KeptRows::File;
        Self {
            file,
            scorer,
            rows: file.store.rows.matrix(),
            centroids: probing.centroids,
            selection: request.narrowing(file.len()),
            // A scan would fetch every probed row, and a first pass leaves only a few to fetch.
            method: if scores_file { Some(Method::Tiles) } else { request.settings.method },
            scores_file,
            shape,
            plan: ProbePlan::new(shape),
        }
    }

    /// A bit for each slot that may be returned.
    pub(super) fn allowed_slots(&self) -> &Buffer<u32> {
        self.selection.map_or(&self.file.store.rows.live.0, |selection| &selection.mask)
    }

    /// The scratch that each step may take for itself.
    fn step_scratch_limit(&self) -> usize {
        self.shape.scratch_limit.saturating_sub(self.plan.scratch.bytes)
    }

    /// The plan for searching the lists of as many of these queries as fit.
    pub fn plan_lists(&self, queries: usize) -> ListsPlan {
        ListsPlan::new(self.lists_shape(queries), self.file.device().hardware())
    }

    pub(super) fn lists_shape(&self, queries: usize) -> ListsShape {
        let directory = &self.file.store.directory;
        ListsShape {
            rows: self.file.len(),
            lists: directory.lists(),
            pages: directory.pages(),
            longest_pages: directory.longest_pages,
            dim: self.file.normalization.dim,
            format: self.file.normalization.format(),
            is_rough: self.file.normalization.is_rough(),
            payload: self.scorer.payload(self.file),
            queries,
            probes: self.shape.probes,
            k: if self.shape.candidates > 0 { self.shape.candidates } else { self.shape.k },
            masked: self.selection.is_some(),
            is_readable: self.file.encoding.is_exact() && !self.scores_file,
            method: self.method,
            scratch_limit: self.step_scratch_limit(),
            radius_capacity: None,
        }
    }

    /// As [`ListOps::search_lists`].
    pub fn queue(&self, queries: &DeviceMatrix, output: &DeviceNeighbors, work: &mut Work) -> Result<usize> {
        let plan = &self.plan;
        let scratch = work.outer_scratch(plan.scratch.bytes)?;
        let queries = queries.slice(0..plan.batch);
        let output = output.slice(0..plan.batch);
        let probed_lists = self.queue_nearest_lists(&queries, &output, &scratch, work)?;

        let scored_queries = self.queue_rotation(&queries, &scratch, work)?;
        let query_status = output.query_status.clone();
        let refines = self.shape.candidates > 0;
        let found = if refines {
            let positions = plan.positions.part_of(&scratch);
            let estimates = plan.estimates.part_of(&scratch);
            DeviceNeighbors::over(work.device, positions, estimates, query_status, self.shape.candidates)
        } else {
            DeviceNeighbors::over(work.device, output.ids.clone(), output.distances.clone(), query_status, output.k())
        };
        let mut first = 0;
        while first < plan.batch {
            let rest = first..plan.batch;
            let lists = probed_lists.slice(first * self.shape.probes..probed_lists.len());
            first += self.queue_probed(&scored_queries.slice(rest.clone()), &lists, &found.slice(rest), work)?;
        }
        if refines {
            self.queue_refine(&queries, &output, &scratch, work)?;
        }
        Ok(plan.batch)
    }

    /// The queries as the lists are scored by them. Any rotated copy goes to the outer scratch.
    pub(super) fn queue_rotation(
        &self,
        queries: &DeviceMatrix,
        scratch: &Buffer<u8>,
        work: &mut Work,
    ) -> Result<DeviceMatrix> {
        let Some(rotation) = self.scorer.query_rotation() else { return Ok(queries.clone()) };
        // SAFETY: no order is given.
        unsafe { queue_rotate(rotation, queries, None, false, &self.plan.rotated.part_of(scratch).cast(), work) }
    }

    /// Queues an exact search of the centroids, and returns each query's lists.
    pub(super) fn queue_nearest_lists(
        &self,
        queries: &DeviceMatrix,
        output: &DeviceNeighbors,
        scratch: &Buffer<u8>,
        work: &mut Work,
    ) -> Result<Buffer<u64>> {
        let extended = (self.shape.extended_dim > 0).then(|| self.queue_lengths(queries, scratch, work)).transpose()?;
        let queries = extended.as_ref().unwrap_or(queries);
        let lists = self.plan.lists.part_of(scratch);
        let distances = self.plan.list_distances.part_of(scratch);
        let nearest =
            DeviceNeighbors::over(work.device, lists, distances, output.query_status.clone(), self.shape.probes);
        let settings = SearchSettings { scratch_limit: Some(self.step_scratch_limit()), ..SearchSettings::default() };
        let mut first = 0;
        while first < queries.rows() {
            let rest = first..queries.rows();
            let request = Request::new(&settings, rest.len(), self.shape.probes);
            first += Gpu.top_k(self.centroids, &request, &queries.slice(rest.clone()), &nearest.slice(rest), work)?;
        }
        Ok(nearest.ids)
    }

    /// Queues a copy of the queries that has their lengths, as [`Probing::has_lengths`] asks.
    fn queue_lengths(&self, queries: &DeviceMatrix, scratch: &Buffer<u8>, work: &mut Work) -> Result<DeviceMatrix> {
        let dim = self.shape.extended_dim;
        assert!(dim == queries.dim().next_multiple_of(4) + 4 && queries.rows() <= self.plan.batch);
        let extended = self.plan.extended.part_of(scratch);
        let appending = AppendLengths {
            queries: rows_view(queries, work),
            count: queries.rows() as u32,
            limit: largest_value(dim),
            extended: work.view(&extended),
        };
        // SAFETY: the plan has room for these queries at this dimension, and each has a warp.
        unsafe { work.launch(appending, warp_grid(queries.rows())) }?;
        Ok(DeviceMatrix::assemble(
            work.device,
            extended.cast::<u8>(),
            Layout::dense(queries.rows(), dim, ElementType::F32),
        ))
    }

    /// Queues the check and the conversion of the first queries.
    ///
    /// # Safety
    /// The plan was made for these queries, this store and the k of `output`.
    pub(super) unsafe fn prepare<'p>(
        &self,
        plan: &'p ListsPlan,
        queries: &DeviceMatrix,
        output: &DeviceNeighbors,
        work: &mut Work,
    ) -> Result<QueryBatch<'p>> {
        let file = self.file;
        let refines = self.shape.candidates > 0;
        let ids =
            if refines { positions_view(&file.store, work) } else { ids_view(SlotLayout::Lists(&file.store), work) };
        let scratch = work.scratch(plan.scratch.bytes)?;
        let bounds = list_bounds(&file.store, work);
        let mut normalization = normalization_view(&file.normalization, work);
        let is_rotated = self.scorer.query_rotation().is_some();
        if is_rotated {
            // The queries were checked before they were rotated. That kept their length, but may have made one value
            // larger.
            normalization.limit = f32::MAX;
        }
        // Codes are never read as rows, so the queries stand in where no rows are kept.
        let rows = slot_rows_view(self.rows.as_ref().unwrap_or(&queries.clone().into()), work);
        let searched = Searched {
            normalization,
            rows,
            is_in_place: file.normalization.is_in_place(),
            count: file.len(),
            inverse_norms: bounds.inverse_norms,
            ids,
            own_row: None,
            keeps_status: is_rotated,
        };
        let candidates = plan.first_pass.as_ref().map(|first_pass| &first_pass.candidates);
        // SAFETY: passed on to the caller.
        let mut batch =
            unsafe { QueryBatch::prepare(&plan.ranking, candidates, scratch, searched, queries, output, work) }?;
        if self.scorer.scores_are_estimates() {
            batch.candidates.slacks = Global::ABSENT;
        }
        Ok(batch)
    }

    /// Queues the search of the probed lists for as many of the first queries as fit, and returns how many that is.
    fn queue_probed(
        &self,
        queries: &DeviceMatrix,
        probed_lists: &Buffer<u64>,
        output: &DeviceNeighbors,
        work: &mut Work,
    ) -> Result<usize> {
        let file = self.file;
        let plan = self.plan_lists(queries.rows());
        let count = plan.ranking.batch;
        let probes = Probes { lists: work.view(probed_lists), per_query: self.shape.probes as u32 };
        let bounds = list_bounds(&file.store, work);
        // SAFETY: the plan was made for these queries and this store, and sized each block's shared memory.
        unsafe {
            let batch = self.prepare(&plan, queries, output, work)?;
            let mut candidates = vec![None; if self.scores_file { count } else { 0 }];
            if let Some(first_pass) = &plan.first_pass {
                let collect = self.scorer.first_pass(self, &batch, first_pass, probes, work)?;
                let rerank = batch.rerank(&first_pass.candidates, bounds.biases, Global::ABSENT);
                if self.scores_file {
                    candidates = read_candidates(&batch, &first_pass.candidates, rerank, None, work)?;
                } else {
                    self.scorer.rerank(file, rerank, first_pass, work)?;
                }
                // Lists that have a second pass are collected in one piece.
                if let Some(Collect { product, schedule, live, .. }) = collect {
                    let again = |_: &_, _: &mut Work| Ok(CrowdedLists { tasks: schedule, crowd: batch.crowd });
                    let plan = &first_pass.candidates;
                    queue_rounds(&batch, plan, rerank, again, (product, live), launch_in_format, work)?;
                }
            }
            if self.scores_file {
                let ranking = self.fetched(&queries.slice(0..count), &output.slice(0..count));
                self.scan_file(&ranking, &ranking.rank(&candidates, work)?, probed_lists, work)?;
                return Ok(count);
            }
            let mask = work.view(self.allowed_slots());
            let scan = batch.scan(Global::ABSENT, mask);
            self.scorer.scan(file, ScanLists { scan, lists: lists_view(&file.store, work), probes }, &plan, work)?;
        }
        Ok(count)
    }

    /// The ranking of some queries by rows that are in a file.
    pub(super) fn fetched(&self, queries: &DeviceMatrix, output: &DeviceNeighbors) -> FetchedRanking<'_> {
        FetchedRanking {
            matrix: self.rows.as_ref().expect("the rows are in a file"),
            slots: SlotLayout::Lists(&self.file.store),
            metric: self.file.metric(),
            queries: queries.clone(),
            output: output.slice(0..output.rows()),
        }
    }

    /// Scans the probed lists of some queries, one query at a time.
    fn scan_file(
        &self,
        ranking: &FetchedRanking,
        queries: &[usize],
        lists: &Buffer<u64>,
        work: &mut Work,
    ) -> Result<()> {
        if queries.is_empty() {
            return Ok(());
        }
        let lists = work.read(lists)?;
        let mask = self.selection.map(|selection| work.read(&selection.mask)).transpose()?;
        let is_allowed =
            |slot: &u32| mask.as_ref().is_none_or(|mask| mask[*slot as usize / 32] >> (slot % 32) & 1 == 1);
        queries.iter().try_for_each(|query| {
            let probed =
                lists[query * self.shape.probes..][..self.shape.probes].iter().filter(|list| **list != MISSING);
            let slots = probed.flat_map(|list| self.file.store.directory.slots_of(*list as usize));
            ranking.scan(slots.filter(is_allowed), &[*query], work)
        })
    }
}
