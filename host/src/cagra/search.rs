//! Carrying out a graph search's plan.

use nearwarp_kernels::NONE;
use nearwarp_kernels::exact::{Ids, Scan};
use nearwarp_kernels::rows::Rows;
use nearwarp_kernels::select::Results;
use nearwarp_kernels::walk::{Crew, Finish, Nodes, Sets, Starts, Step, Walk};
use nearwarp_simt::Global;

use super::{Cagra, Compression, Landmarks, SearchAlgo};
use crate::device::{Buffer, Work};
use crate::flat::Exact;
use crate::index::{Engine, Selection, made};
use crate::limits::{MAX_K, at_most, largest_value};
use crate::plan::{Entry, Method, WalkPlan, WalkShape, WalkSpace};
use crate::{DeviceMatrix, DeviceNeighbors, Result, SearchParams};

impl Cagra {
    /// As [`Engine::queue_batch`].
    pub(super) fn queue_planned(
        &self,
        queries: &DeviceMatrix,
        params: &SearchParams,
        output: &DeviceNeighbors,
        work: &mut Work,
    ) -> Result<usize> {
        let Some(plan) = self.walk_plan(queries.rows(), output.k(), params)? else {
            return self.exact(params).queue_batch(self.ids(work), queries, params, output, work);
        };
        // Under a filter, a walk that ends with too few rows leaves its query to a scan.
        let (selection, count) = (params.narrowing(self.len()), plan.batch.min(queries.rows()));
        let scanning = SearchParams {
            method: Some(Method::Scan),
            scratch_limit: params.scratch_limit.map(|limit| limit / 2),
            ..SearchParams::new()
        };
        let scan = selection.map(|_| self.exact(params).plan(count, output.k(), &scanning));
        let count = scan.as_ref().map_or(count, |scan| scan.ranking.batch);
        let (queries, output) =
            (queries.slice(0..count), DeviceNeighbors::over(self.device(), output.parts(0..count), output.k()));
        let (mut walk, space, scratch) = self.prepare_walk(&plan, &queries, params, &output, work)?;
        let Some((selection, scan)) = selection.zip(scan) else {
            // SAFETY: the walk was prepared for these queries, with this plan and scratch.
            return unsafe { launch_walk(&plan, walk, count, (&space, scratch), work) }.map(|()| count);
        };
        let batch = self.exact(params).prepare((&scan, self.ids(work), None), &queries, &output, work)?;
        let (least, ranking) = (output.k().min(selection.len()) as u32, batch.ranking);
        walk.finish =
            Finish { least, left_over: ranking.left_over, left_over_len: ranking.counters.skip(count), ..walk.finish };
        walk.mask = work.view(&selection.mask);
        let left_over = Scan { all: false, ..batch.scan(work.view(&selection.chosen)) };
        // SAFETY: both were prepared for these queries, with these plans.
        unsafe {
            launch_walk(&plan, walk, count, (&space, scratch), work)?;
            work.launch(left_over, scan.ranking.scan.grid).map(|()| count)
        }
    }

    pub(super) fn exact<'a>(&'a self, params: &'a SearchParams) -> Exact<'a> {
        let (inverse_norms, selection) = (self.rows.inverse_norms.as_ref(), params.selection.as_deref());
        Exact { rows: &self.rows.matrix, inverse_norms, frame: &self.landmarks.frame, tiles: None, selection }
    }

    /// Under a filter, those among the rows that it passes.
    fn landmarks<'a>(&'a self, params: &'a SearchParams) -> Result<&'a Landmarks> {
        let Some(selection) = params.narrowing(self.len()) else { return Ok(&self.landmarks) };
        made(&selection.landmarks, || {
            let landmarks = Landmarks::among(&self.rows, &selection.chosen)?;
            self.device().cache().charge(landmarks.bytes());
            Ok(landmarks)
        })
    }

    /// The plan is for the whole call, so that all its pieces follow the same one.
    pub(super) fn walk_plan(&self, queries: usize, k: usize, params: &SearchParams) -> Result<Option<WalkPlan>> {
        at_most("k", k, MAX_K)?;
        let hardware = self.device().hardware();
        let shape = WalkShape {
            rows: self.len(),
            allowed: params.narrowing(self.len()).map_or(self.len(), Selection::len),
            degree: self.graph.degree,
            dim: self.dim(),
            row_bytes: self.rows.padded.view().row_bytes(),
            code: self.compression().shape(self.dim()),
            landmarks: self.landmarks(params)?.len(),
            default_itopk: self.default_itopk,
            queries,
            planned_queries: params.planned_queries.unwrap_or(queries),
            k,
            given_starts: params.start_nodes.as_ref().map(|starts| starts.per_query),
            refine_ratio: params.refine_ratio,
            scratch_limit: hardware.scratch_limit(params.scratch_limit),
        };
        WalkPlan::new(&shape, &params.walk, hardware)
    }

    pub(super) fn ids(&self, work: &mut Work) -> Ids {
        Ids { wide: work.view_if(self.ids.as_ref()), ..Ids::ROW_NUMBERS }
    }

    /// Queues what comes before the walk, and returns its arguments and its scratch.
    fn prepare_walk(
        &self,
        plan: &WalkPlan,
        queries: &DeviceMatrix,
        params: &SearchParams,
        output: &DeviceNeighbors,
        work: &mut Work,
    ) -> Result<(Walk, WalkSpace, Global<u8>)> {
        let (count, space) = (queries.rows(), WalkSpace::new(plan, queries.rows(), self.dim()));
        let (buffer, landmarks) = (work.outer_scratch(space.scratch.bytes)?, self.landmarks(params)?);
        let (scratch, results) = (work.view(&buffer), output.results(work, 0..count, self.metric().largest_first()));
        let mut walk = self.walk(
            plan,
            (&space, scratch),
            queries.kernel_rows(work),
            (results, output.verdicts(work, 0..count)),
            work,
        );
        let mut from_first = |buffer: Option<&Buffer>, per_query: usize| {
            buffer.map_or(Global::ABSENT, |buffer| work.view::<u32>(buffer).skip(params.first_query * per_query))
        };
        (walk.left_out, walk.finish.steps) =
            (from_first(params.left_out.as_ref(), 1), from_first(params.steps.as_ref(), 1));
        match plan.entry {
            Entry::Landmarks => {
                (walk.starts.landmarks, walk.starts.landmark_count) =
                    (work.view(&landmarks.nodes), landmarks.len() as u32);
            }
            Entry::Given(per_query) => {
                let nodes = from_first(params.start_nodes.as_ref().map(|starts| &starts.nodes), per_query);
                walk.starts = listed(nodes, per_query, 1, plan);
            }
            Entry::Scored(entry) => {
                // SAFETY: the space was laid out above, by this index's plan.
                unsafe { landmarks.queue_best(&entry, (walk.queries, count), (&space, scratch), work) }?;
                walk.starts = listed(space.start_nodes.of(scratch), entry.starts(), 1, plan);
            }
        }
        Ok((walk, space, scratch))
    }

    /// The arguments of a walk that starts from the landmarks, and has no filter.
    pub(super) fn walk(
        &self,
        plan: &WalkPlan,
        (space, scratch): (&WalkSpace, Global<u8>),
        queries: Rows,
        (results, verdicts): (Results, Global<u32>),
        work: &mut Work,
    ) -> Walk {
        let (shared_words, absent) = (space.shared_words.of(scratch), Global::ABSENT);
        Walk {
            nodes: Nodes {
                rows: self.rows.padded.kernel_rows(work),
                measure: self.metric().measure(),
                inverse_norms: work.view_if(self.rows.inverse_norms.as_ref()),
                coder: self.codes.as_ref().map_or(Compression::None.coder(self.dim()), |codes| codes.coder(work)),
                codes: work.view_if(self.codes.as_ref().map(|codes| &codes.cells)),
                team_bits: plan.team_size.ilog2(),
                exact_queries: space.exact_queries.of(scratch),
            },
            edges: self.graph.view(work),
            queries,
            left_out: absent,
            mask: absent,
            starts: Starts {
                landmarks: work.view(&self.landmarks.nodes),
                landmark_count: self.landmarks.len() as u32,
                rounds: 1,
                ..listed(absent, 0, 0, plan)
            },
            beam: plan.beam,
            visited: Sets { slots: space.visited.of(scratch), len: 1 << plan.visited.bits },
            reset_interval: plan.visited.reset_interval,
            step_limit: plan.max_iterations as u32,
            crew: Crew {
                blocks: plan.blocks_per_query as u32,
                log: shared_words,
                logged_rounds: plan.logged_rounds as u32,
                claims: plan.claim_bits.map_or(Sets::NONE, |bits| Sets { slots: shared_words, len: 1 << bits }),
            },
            finish: Finish {
                refined: plan.refined as u32,
                ids: self.ids(work),
                results,
                limit: largest_value(self.dim()),
                verdicts,
                steps: absent,
                least: 0,
                left_over: absent,
                left_over_len: absent,
            },
        }
    }
}

fn listed(nodes: Global<u32>, per_query: usize, stride: u32, plan: &WalkPlan) -> Starts {
    let (per_query, landmarks) = (per_query as u32, Global::ABSENT);
    Starts { nodes, per_query, stride, landmarks, landmark_count: 0, rounds: per_query.div_ceil(plan.beam.capacity) }
}

/// # Safety
/// The walk's views are for this many queries, and its scratch was laid out for them by the plan.
unsafe fn launch_walk(
    plan: &WalkPlan,
    walk: Walk,
    queries: usize,
    (space, scratch): (&WalkSpace, Global<u8>),
    work: &mut Work,
) -> Result<()> {
    let grid = plan.grid(queries * plan.blocks_per_query);
    // SAFETY: passed on to the caller. The racing blocks' rows of results are the starts of a walk of no steps.
    unsafe {
        work.fill_view(space.shared_words.of(scratch), space.shared_len, NONE)?;
        match plan.algo {
            SearchAlgo::MultiKernel => (0..=walk.step_limit)
                .try_for_each(|step| work.launch(Step { walk, beams: space.beams.of(scratch), step }, grid)),
            SearchAlgo::MultiCtaRacing => {
                let results = space.handed_over.of(scratch, false);
                work.launch(
                    Walk { finish: Finish { ids: Ids::ROW_NUMBERS, results, least: 0, ..walk.finish }, ..walk },
                    grid,
                )?;
                let merge = Walk {
                    starts: listed(results.ids.cast(), plan.blocks_per_query * plan.refined, 2, plan),
                    step_limit: 0,
                    crew: Crew::ALONE,
                    finish: Finish { steps: Global::ABSENT, ..walk.finish },
                    ..walk
                };
                work.launch(merge, plan.grid(queries))
            }
            _ => work.launch(walk, grid),
        }
    }
}
