//! Searching a graph for a batch of queries: planning, choosing where walks start, and ranking what they end with.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::Mutex;

use super::walk::{Start, WalkState, Walker};
use crate::backend::cpu::exact::rank_rows;
use crate::backend::cpu::packing::{Packer, Rounded};
use crate::backend::cpu::pass::{Candidate, Pass, Sink, rows_before};
use crate::backend::cpu::queries::Query;
use crate::backend::cpu::results::{Least, Output};
use crate::backend::cpu::simd::{STRIP_ROWS, Strip};
use crate::backend::cpu::slots::Ids;
use crate::backend::cpu::vectors::Vectors;
use crate::backend::walk_shape::WalkShape;
use crate::base::{Error, HashmapMode, NO_SLOT, Result, SearchAlgo, lock};
use crate::data::{DeviceMatrix, DeviceNeighbors, cost_of, rank_of};
use crate::device::Processor;
use crate::ops::{ExactRows, GraphOps, Request, WalkSummary};
use crate::store::{Landmarks, SearchGraph};

/// A walk starts from this many landmarks.
const STARTS: usize = 8;
/// This many queries are compared with the landmarks together.
const GROUP_QUERIES: usize = 16;

thread_local! {
    /// Its set of visited nodes is as large as the graph, so a single query must not have to make one.
    static STATE: RefCell<WalkState> = RefCell::default();
}

/// The walk for a request, or `None` if the rows are to be scanned. There is one method, whichever `algo` is asked for.
pub fn plan(graph: &SearchGraph, request: &Request) -> Result<Option<WalkSummary>> {
    let shape = WalkShape::new(graph, request)?;
    let settings = &request.settings.walk;
    let problems = shape.problems(settings);
    if !problems.is_empty() {
        return Err(Error::invalid("params", problems.join("; ")));
    }
    let asked = settings.itopk_size.unwrap_or(shape.automatic_itopk());
    if shape.is_scanned(settings, is_scan_quicker(&shape, asked)) {
        return Ok(None);
    }
    let itopk_size = shape.widened(asked).clamp(1, shape.rows);
    let is_walked = match shape.is_filtered() {
        true => shape.can_walk_under_filter(itopk_size),
        false => settings.algo.is_some() || settings.persistent || itopk_size < shape.rows,
    };
    Ok(is_walked.then(|| WalkSummary {
        algo: SearchAlgo::SingleCta,
        is_persistent: false,
        batch: request.queries.max(1),
        blocks_per_query: 1,
        threads: 1,
        itopk_size,
        search_width: settings.search_width.unwrap_or(1).clamp(1, itopk_size),
        // No node is expanded twice, so there are never more steps than rows.
        max_iterations: settings.max_iterations.unwrap_or(shape.rows).max(settings.min_iterations).min(shape.rows),
        refined: shape.refined(itopk_size),
        hashmap_mode: HashmapMode::Full,
        hashmap_bits: graph.edges.nodes.next_power_of_two().ilog2(),
    }))
}

/// Both times are in the bytes that a core could read from memory meanwhile.
fn is_scan_quicker(shape: &WalkShape, itopk: usize) -> bool {
    /// A packed row is multiplied by this many queries in the time that it takes to read.
    const QUERIES_PER_READ: usize = 16;
    let scan = shape.rows * shape.dim.max(64) / shape.planned_queries.clamp(1, QUERIES_PER_READ);
    scan < itopk.saturating_mul(shape.degree * shape.walked_bytes().max(128))
}

/// Keeps the landmarks that may be the nearest. Their bounds are near enough to their costs for choosing a start.
struct NearLandmarks(Least<(u32, u32)>);

impl Sink for NearLandmarks {
    fn limit(&self) -> f32 {
        self.0.bound().map_or(f32::INFINITY, |(rank, _)| cost_of(rank))
    }

    fn offer(&mut self, candidate: Candidate) {
        self.0.offer((rank_of(candidate.least), candidate.row));
    }
}

impl Processor {
    /// The nodes of each query's nearest landmarks.
    fn starts_among(&self, landmarks: &Landmarks, queries: &mut [Query]) -> Vec<Vec<u32>> {
        let packer = Packer::new(self, &landmarks.normalization);
        let rounded = &mut Rounded::default();
        queries.iter_mut().for_each(|query| query.pack(&packer, rounded));
        let sinks = Vec::from_iter(queries.iter().map(|_| Mutex::new(NearLandmarks(Least::new(STARTS)))));
        let mut pass = Pass::of(self.instructions, 0..queries.len(), queries, &sinks);
        let strips = self.memory(landmarks.tiles.values.as_ref().expect("landmarks are packed"));
        for strip in 0..landmarks.len().div_ceil(STRIP_ROWS) {
            let node_at = |place| Some(landmarks.host_nodes[strip * STRIP_ROWS + place]);
            let allowed = rows_before(landmarks.len(), strip);
            pass.take((Strip::at(strips, strip, packer.quads), allowed), node_at, |score, _, _| [2.0 * score; 2]);
        }
        sinks.iter().map(|sink| lock(sink).0.take_sorted().into_iter().map(|(_, node)| node).collect()).collect()
    }

    pub(super) fn walk_batch(
        &self,
        graph: &SearchGraph,
        plan: &WalkSummary,
        request: &Request,
        queries: &DeviceMatrix,
        output: &DeviceNeighbors,
    ) -> Result<()> {
        let metric = graph.rows.metric;
        let selection = request.narrowing(graph.rows.len);
        let landmarks = self.landmarks_for(graph, request)?;
        let shape = WalkShape::new(graph, request)?;
        let evaluator = self.evaluator(ExactRows::of_graph(graph, request));
        let mask = selection.map(|selection| self.memory(&selection.mask));
        let walker =
            Walker { processor: self, graph, evaluator, mask, plan, max_ties: shape.max_ties(plan.itopk_size) };
        let ids = Ids::of_results(self, graph.view().slots);
        let results = Output::new(self, output, metric.largest_first());
        let vectors = Vectors::new(self, queries);

        let search = |number: usize, query: &Query, near_landmarks: &[u32], state: &mut WalkState| {
            // These buffers cover the caller's whole batch.
            let own = request.first_query + number;
            let given = request
                .settings
                .start_nodes
                .as_ref()
                .map(|starts| self.memory(&starts.nodes).row(own, starts.per_query));
            let left_out = request.left_out.as_ref().map_or(NO_SLOT, |nodes| self.memory(nodes).get(own));
            let steps = walker.walk(&query.values, Start { nodes: given.unwrap_or(near_landmarks), left_out }, state);
            // SAFETY: each query has a count of its own.
            request.steps.as_ref().inspect(|counts| unsafe { self.memory(counts).set(own, steps) });
            let best = Vec::from_iter(state.beam.nodes().take(plan.refined));
            // Under a filter, a walk that ends with too few rows leaves its query to a scan.
            let too_few = selection.filter(|selection| best.len() < request.k.min(selection.len()));
            let nodes = too_few.map_or(&best[..], |selection| self.memory(&selection.chosen).all());
            rank_rows(&evaluator, &query.values, nodes, ids, request.k)
        };
        let search_group = |numbers: Range<usize>, state: &mut WalkState| {
            let checked = numbers.clone().map(|number| Query::checked(self, &vectors.get(number), metric));
            let (mut group, statuses): (Vec<_>, Vec<_>) = checked.unzip();
            let starts = self.starts_among(landmarks, &mut group);
            for (at, number) in numbers.enumerate() {
                let found =
                    if group[at].is_accepted { search(number, &group[at], &starts[at], state) } else { Vec::new() };
                // SAFETY: each query has a status and a row of its own.
                unsafe {
                    self.memory(&output.query_status).set(number, statuses[at]);
                    results.write(number, &found);
                }
            }
        };
        let query_nanos =
            plan.itopk_size.min(plan.max_iterations + 1) * graph.edges.degree * (4 + shape.walked_bytes() / 64);
        self.for_ranges(queries.rows(), query_nanos, |numbers| {
            let groups =
                numbers.clone().step_by(GROUP_QUERIES).map(|first| first..numbers.end.min(first + GROUP_QUERIES));
            STATE.with_borrow_mut(|state| groups.for_each(|numbers| search_group(numbers, state)));
        });
        Ok(())
    }
}
