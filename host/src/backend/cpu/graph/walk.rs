//! One query's walk of a graph, best first. It waits for memory, so it asks for all that it can foresee.

use super::beam::{Beam, Visited};
use super::codes::coded_query;
use super::edges::Edges;
use crate::backend::cpu::pass::Evaluator;
use crate::backend::cpu::simd::{CELL_BYTES, code_sum, prefetch};
use crate::base::{Compression, Metric};
use crate::data::rank_of;
use crate::device::{Memory, Processor};
use crate::ops::WalkSummary;
use crate::store::SearchGraph;

/// About this many bytes of rows are on their way from memory at a time.
const BYTES_IN_FLIGHT: usize = 2048;

/// What a thread keeps from one walk to the next.
#[derive(Default)]
pub struct WalkState {
    pub beam: Beam,
    visited: Visited,
    allowed: Vec<u32>,
}

pub struct Walker<'a> {
    pub processor: &'a Processor,
    pub graph: &'a SearchGraph,
    pub evaluator: Evaluator<'a>,
    /// If present, a bit for each node that may be visited.
    pub mask: Option<Memory<'a, u32>>,
    pub plan: &'a WalkSummary,
    pub max_ties: usize,
}

/// Where a walk starts, and a node that it never visits, or `NO_SLOT`.
pub struct Start<'a> {
    pub nodes: &'a [u32],
    pub left_out: u32,
}

impl Walker<'_> {
    /// Leaves the best nodes in the state's beam, and returns the number of steps.
    pub fn walk(&self, query: &[f32], start: Start, state: &mut WalkState) -> u32 {
        let metric = self.graph.rows.metric;
        let Some(compact) = &self.graph.compact else {
            let rank = |node| rank_of(self.evaluator.cost(query, node));
            return self.follow(start, state, |node| self.evaluator.rows.bytes(node as usize), rank);
        };
        let coded = coded_query(self.processor, compact, metric, query);
        let codes = (self.processor.memory(&compact.codes), compact.row_bytes(query.len()));
        match (metric != Metric::InnerProduct, compact.compression == Compression::Bits4) {
            (true, true) => self.follow_codes::<true, true>(&coded, codes, start, state),
            (true, false) => self.follow_codes::<true, false>(&coded, codes, start, state),
            (false, true) => self.follow_codes::<false, true>(&coded, codes, start, state),
            (false, false) => self.follow_codes::<false, false>(&coded, codes, start, state),
        }
    }

    fn follow_codes<const IS_DISTANCE: bool, const IS_4_BIT: bool>(
        &self,
        query: &[i16],
        (codes, row_bytes): (Memory<u8>, usize),
        start: Start,
        state: &mut WalkState,
    ) -> u32 {
        let instructions = self.processor.instructions;
        let query = query.as_chunks::<CELL_BYTES>().0;
        instructions.run(
            #[inline(always)]
            || {
                self.follow(
                    start,
                    state,
                    #[inline(always)]
                    |node| codes.row(node as usize, row_bytes),
                    #[inline(always)]
                    |node| {
                        let sum = code_sum::<IS_DISTANCE, IS_4_BIT>(
                            instructions,
                            query,
                            codes.row(node as usize, row_bytes).as_chunks().0,
                        );
                        // The largest product comes first.
                        if IS_DISTANCE { sum as u32 } else { i32::MAX.wrapping_sub(sum) as u32 }
                    },
                )
            },
        )
    }

    /// `bytes_of` gives what `rank_of` reads for a node.
    #[inline(always)]
    fn follow<'r>(
        &self,
        start: Start,
        state: &mut WalkState,
        bytes_of: impl Fn(u32) -> &'r [u8],
        rank_of: impl Fn(u32) -> u32,
    ) -> u32 {
        let WalkState { beam, visited, allowed } = state;
        let edges = Edges::new(self.processor, &self.graph.edges);
        let ahead = (BYTES_IN_FLIGHT / bytes_of(0).len()).max(2);
        beam.restart(self.plan.itopk_size, self.max_ties);
        visited.restart(self.graph.edges.nodes);
        visited.meet(&[start.left_out]);
        let mut scored = visited.len();
        visited.meet(start.nodes);
        let mut steps = 0;
        loop {
            let mut new = visited.since(scored);
            scored = visited.len();
            if let Some(mask) = self.mask {
                allowed.clear();
                allowed.extend(new.iter().filter(|node| mask.has(**node)));
                new = allowed;
            }
            new.iter().take(ahead).for_each(|node| prefetch(bytes_of(*node)));
            let mut worst = beam.worst_rank();
            for (at, node) in new.iter().enumerate() {
                if let Some(later) = new.get(at + ahead) {
                    prefetch(bytes_of(*later));
                }
                let rank = rank_of(*node);
                if rank <= worst {
                    if beam.offer(rank, *node) {
                        prefetch(edges.of(*node));
                    }
                    worst = beam.worst_rank();
                }
            }
            if steps >= self.plan.max_iterations || beam.peek().is_none() {
                return steps as u32;
            }
            steps += 1;
            for _ in 0..self.plan.search_width {
                beam.expand().inspect(|parent| visited.meet(edges.of(*parent)));
            }
            // Unless a better one turns up, this node is next.
            beam.peek().inspect(|next| prefetch(edges.of(*next)));
        }
    }
}
