//! Carrying out a graph search's plan.

use nearwarp_kernels::exact::{Ids, Scan};
use nearwarp_kernels::walk::{Cooperation, Finish, Nodes, Sets, Starts, Step, Walk};
use nearwarp_simt::Global;

use super::codes::quantizer_view;
use super::landmarks::queue_best_landmarks;
use crate::backend::gpu::plan::{Entry, WalkPlan, WalkSpace};
use crate::backend::gpu::{
    FetchedRanking, Gpu, edges_view, ids_view, kernel_metric, plan_exact, prepare_exact, results_view, rows_view,
    slot_rows_view,
};
use crate::backend::walk_shape::WalkShape;
use crate::base::{Method, Result, SearchAlgo, largest_value};
use crate::data::{DeviceMatrix, DeviceNeighbors, MISSING};
use crate::device::{Buffer, Work};
use crate::ops::{ExactRows, GraphOps, Request, SearchSettings};
use crate::store::SearchGraph;

/// The plan for a request, or `None` if the rows are to be scanned.
pub fn walk_plan(graph: &SearchGraph, request: &Request) -> Result<Option<WalkPlan>> {
    WalkPlan::new(&WalkShape::new(graph, request)?, &request.settings.walk, graph.rows.device().hardware())
}

/// Queues the walks of as many of the first queries as the plan takes, and returns how many that is.
pub fn queue_walks(
    graph: &SearchGraph,
    plan: &WalkPlan,
    request: &Request,
    queries: &DeviceMatrix,
    output: &DeviceNeighbors,
    work: &mut Work,
) -> Result<usize> {
    let count = plan.batch.min(queries.rows());
    if graph.rows.matrix.is_in_file() {
        walk_and_fetch(graph, plan, request, &queries.slice(0..count), &output.slice(0..count), work)?;
        return Ok(count);
    }
    let Some(selection) = request.narrowing(graph.rows.len) else {
        let walks = Walks::prepare(graph, plan, request, &queries.slice(0..count), &output.slice(0..count), work)?;
        // SAFETY: the walks are as they were prepared.
        unsafe { walks.launch(work) }?;
        return Ok(count);
    };

    // Under a filter, a walk that ends with too few rows leaves its query to a scan.
    let rows = ExactRows::of_graph(graph, request);
    let scratch_limit = request.settings.scratch_limit.map(|limit| limit / 2);
    let scanning = SearchSettings { method: Some(Method::Scan), scratch_limit, ..SearchSettings::default() };
    let scan_plan = plan_exact(rows, &Request::new(&scanning, count, request.k));
    let count = scan_plan.ranking.batch;
    let queries = queries.slice(0..count);
    let output = output.slice(0..count);
    let mut walks = Walks::prepare(graph, plan, request, &queries, &output, work)?;
    // SAFETY: the scan's plan was just made for these rows and queries.
    let batch = unsafe { prepare_exact(rows, &scan_plan, None, &queries, &output, work) }?;
    walks.walk.mask = work.view(&selection.mask);
    walks.walk.finish.least = request.k.min(selection.len()) as u32;
    walks.walk.finish.fallback_queries = batch.ranking.fallback_queries;
    walks.walk.finish.fallback_count = batch.ranking.counters.skip(count);
    let fallback = Scan { all: false, ..batch.scan(work.view(&selection.chosen), Global::ABSENT) };
    // SAFETY: the mask has a bit for each node, and both launches were prepared for these queries.
    unsafe {
        walks.launch(work)?;
        work.launch(fallback, scan_plan.ranking.scan.grid)?;
    }
    Ok(count)
}

/// Walks on the codes alone, and then ranks each query's best nodes by rows from the file.
fn walk_and_fetch(
    graph: &SearchGraph,
    plan: &WalkPlan,
    request: &Request,
    queries: &DeviceMatrix,
    output: &DeviceNeighbors,
    work: &mut Work,
) -> Result<()> {
    let device = work.device;
    let results = queries.rows() * plan.refined;
    let status = output.query_status.clone();
    let best =
        DeviceNeighbors::over(device, device.allocate(results)?, device.allocate(results)?, status, plan.refined);
    let selection = request.narrowing(graph.rows.len);
    let mut walks = Walks::prepare(graph, plan, request, queries, &best, work)?;
    walks.walk.finish.ids = Ids::ROW_NUMBERS;
    walks.walk.mask = work.view_if(selection.map(|selection| &selection.mask));
    // SAFETY: any mask has a bit for each node.
    unsafe { walks.launch(work) }?;

    // Under a filter, a walk that ends with too few rows leaves its query to a scan.
    let least = selection.map_or(0, |selection| request.k.min(selection.len()));
    let found = |nodes: &[u64]| Vec::from_iter(nodes.iter().filter(|node| **node != MISSING).map(|node| *node as u32));
    let best = work.read(&best.ids)?;
    let candidates = best.chunks(plan.refined).map(|nodes| Some(found(nodes)).filter(|nodes| nodes.len() >= least));
    let ranking = FetchedRanking::of_exact(ExactRows::of_graph(graph, request), queries, output, queries.rows());
    let left = ranking.rank(&candidates.collect(), work)?;
    ranking.scan_allowed(selection, &left, work)
}

/// The walks of one batch of queries, ready to be launched.
struct Walks<'a> {
    plan: &'a WalkPlan,
    queries: usize,
    walk: Walk,
    space: WalkSpace,
    scratch: Global<u8>,
}

impl<'a> Walks<'a> {
    /// Lays out the scratch, and queues whatever finds the start nodes.
    fn prepare(
        graph: &SearchGraph,
        plan: &'a WalkPlan,
        request: &Request,
        queries: &DeviceMatrix,
        output: &DeviceNeighbors,
        work: &mut Work,
    ) -> Result<Self> {
        let space = WalkSpace::new(plan, queries.rows(), queries.dim());
        let buffer = work.outer_scratch(space.scratch.bytes)?;
        let scratch = work.view(&buffer);
        let landmarks = Gpu.landmarks_for(graph, request)?;
        let mut walk = walk_arguments(graph, plan, &space, scratch, queries, output, work);
        // These buffers cover the caller's whole batch.
        let mut own_part = |buffer: Option<&Buffer<u32>>, per_query: usize| {
            buffer.map_or(Global::ABSENT, |buffer| work.view(buffer).skip(request.first_query * per_query))
        };
        walk.left_out = own_part(request.left_out.as_ref(), 1);
        walk.finish.steps = own_part(request.steps.as_ref(), 1);
        match plan.entry {
            Entry::Landmarks => {
                walk.starts.landmarks = work.view(&landmarks.nodes);
                walk.starts.landmark_count = landmarks.len() as u32;
            }
            Entry::Given(per_query) => {
                let nodes = own_part(request.settings.start_nodes.as_ref().map(|starts| &starts.nodes), per_query);
                walk.starts = listed_starts(nodes, per_query, 1, plan);
            }
            Entry::Scored(entry) => {
                // SAFETY: the space was laid out above, by this graph's plan.
                unsafe { queue_best_landmarks(landmarks, &entry, queries, &space, scratch, work) }?;
                walk.starts = listed_starts(space.start_nodes.of(scratch), entry.starts(), 1, plan);
            }
        }
        Ok(Self { plan, queries: queries.rows(), walk, space, scratch })
    }

    /// # Safety
    /// Any view that was put in the walk after it was prepared has the size that the kernel expects.
    unsafe fn launch(&self, work: &mut Work) -> Result<()> {
        let Self { plan, queries, walk, scratch, .. } = *self;
        let space = &self.space;
        let grid = plan.grid(queries * plan.blocks_per_query);
        // SAFETY: the plan laid out the scratch for these queries, and the caller vouches for the rest.
        unsafe {
            work.fill_view(space.shared_words.of(scratch), space.shared_len, u32::MAX)?;
            match plan.algo {
                SearchAlgo::MultiKernel => (0..=walk.step_limit)
                    .try_for_each(|step| work.launch(Step { walk, beams: space.beams.of(scratch), step }, grid)),
                SearchAlgo::MultiCtaRacing => {
                    let results = space.handed_over.of(scratch, false);
                    let finish = Finish { ids: Ids::ROW_NUMBERS, results, least: 0, ..walk.finish };
                    work.launch(Walk { finish, ..walk }, grid)?;
                    // The racing blocks may have found the same nodes. A walk of no steps from all of them drops those
                    // repeats.
                    let ranking = Walk {
                        starts: listed_starts(results.ids.cast(), plan.blocks_per_query * plan.refined, 2, plan),
                        step_limit: 0,
                        cooperation: Cooperation::ALONE,
                        finish: Finish { steps: Global::ABSENT, ..walk.finish },
                        ..walk
                    };
                    work.launch(ranking, plan.grid(queries))
                }
                _ => work.launch(walk, grid),
            }
        }
    }
}

/// The arguments of a walk that starts from the graph's own landmarks, and has no filter.
pub fn walk_arguments(
    graph: &SearchGraph,
    plan: &WalkPlan,
    space: &WalkSpace,
    scratch: Global<u8>,
    queries: &DeviceMatrix,
    output: &DeviceNeighbors,
    work: &mut Work,
) -> Walk {
    let metric = graph.rows.metric;
    let dim = graph.rows.matrix.dim();
    let shared_words = space.shared_words.of(scratch);
    Walk {
        nodes: Nodes {
            rows: slot_rows_view(&graph.rows.padded, work),
            metric: kernel_metric(metric),
            inverse_norms: work.view_if(graph.rows.inverse_norms.as_ref()),
            quantizer: quantizer_view(graph.compact.as_ref(), dim, work),
            codes: work.view_if(graph.compact.as_ref().map(|compact| &compact.codes)).cast(),
            team_bits: plan.team_size.ilog2(),
            exact_queries: space.exact_queries.of(scratch),
        },
        edges: edges_view(&graph.edges, work),
        queries: rows_view(queries, work),
        left_out: Global::ABSENT,
        mask: Global::ABSENT,
        starts: Starts {
            landmarks: work.view(&graph.landmarks.nodes),
            landmark_count: graph.landmarks.len() as u32,
            rounds: 1,
            ..listed_starts(Global::ABSENT, 0, 0, plan)
        },
        beam: plan.beam,
        visited: Sets { slots: space.visited.of(scratch), len: 1 << plan.visited.bits },
        reset_interval: plan.visited.reset_interval,
        step_limit: plan.max_iterations as u32,
        cooperation: Cooperation {
            blocks: plan.blocks_per_query as u32,
            log: shared_words,
            logged_rounds: plan.logged_rounds as u32,
            claims: plan.claim_bits.map_or(Sets::NONE, |bits| Sets { slots: shared_words, len: 1 << bits }),
        },
        finish: Finish {
            refined: plan.refined as u32,
            ids: ids_view(graph.view().slots, work),
            results: results_view(output, metric.largest_first(), work),
            limit: largest_value(dim),
            query_status: work.view(&output.query_status),
            steps: Global::ABSENT,
            least: 0,
            fallback_queries: Global::ABSENT,
            fallback_count: Global::ABSENT,
        },
    }
}

/// Start nodes that are listed for each query, `stride` words apart.
fn listed_starts(nodes: Global<u32>, per_query: usize, stride: u32, plan: &WalkPlan) -> Starts {
    let per_query = per_query as u32;
    let rounds = per_query.div_ceil(plan.beam.capacity);
    Starts { nodes, per_query, stride, landmarks: Global::ABSENT, landmark_count: 0, rounds }
}
