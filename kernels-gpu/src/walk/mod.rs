//! Searching a graph, best first.
//!
//! A block keeps one query's *beam*, the best nodes so far. A step takes the best of them that it has not yet expanded,
//! estimates the costs of their neighbours that are new, and merges those into the beam. In the end the best are ranked
//! in f32. Memory bandwidth bounds a large batch, and for one query, a step's two dependent reads do.
//!
//! ```text
//! shared memory: the coded query | the visited set, if it is small | the beam, unless it is in global memory
//! ```

mod beam;
mod costs;
mod finish;
mod serve;
mod walker;

pub use beam::BeamShape;
pub use costs::Nodes;
pub use finish::Finish;
use nearwarp_simt::{Global, Shared, block, kernel, warp};
pub use serve::{Mailbox, Serve};

use self::walker::Walker;
use crate::NONE;
use crate::graph::Edges;
use crate::rows::Rows;

/// Where walks start.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Starts {
    /// The start nodes, `per_query` for each query. They all enter the beam, except any that is [`crate::NONE`].
    pub nodes: Global<u32>,
    pub per_query: u32,
    /// The distance between two start nodes, in words. It is 2 when they are the low halves of a search's 64-bit ids.
    pub stride: u32,
    /// Start nodes that all queries share, used in place of `nodes`. Each warp scores some, and its best enters the
    /// beam.
    pub landmarks: Global<u32>,
    pub landmark_count: u32,
    /// How many rounds it takes to bring in the start nodes. Landmarks take one.
    pub rounds: u32,
}

/// Hash sets of nodes.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Sets {
    pub slots: Global<u32>,
    pub len: u32,
}

impl Sets {
    pub const NONE: Self = Self { slots: Global::ABSENT, len: 0 };
}

/// How several blocks divide one query's work.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Cooperation {
    pub blocks: u32,
    /// If present, the blocks keep identical beams. Each estimates its share of a round's nodes, and publishes their
    /// costs here. Each query has `logged_rounds` rows, which must start as all ones.
    pub log: Global<u32>,
    pub logged_rounds: u32,
    /// If present, each block walks alone and writes its own row of results. A block claims a node here before it
    /// expands it. Each query has a set, which must start empty.
    pub claims: Sets,
}

impl Cooperation {
    pub const ALONE: Self = Self { blocks: 1, log: Global::ABSENT, logged_rounds: 0, claims: Sets::NONE };
}

/// Searches the graph for each query, from start to finish.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Walk {
    pub nodes: Nodes,
    pub edges: Edges,
    pub queries: Rows,
    /// If present, a node for each query that it never visits.
    pub left_out: Global<u32>,
    /// If present, a bit for each node that may be visited. Every landmark must have its bit set.
    pub mask: Global<u32>,
    pub starts: Starts,
    pub beam: BeamShape,
    /// Each block's set of visited nodes. If its slots are absent, the set is in shared memory.
    pub visited: Sets,
    /// After this many rounds the visited set is cleared, and refilled with the beam's nodes.
    pub reset_interval: u32,
    pub step_limit: u32,
    pub cooperation: Cooperation,
    pub finish: Finish,
}

kernel!(walk_whole<A>(Walk), threads: 1024, blocks: 1, run: |walk: Walk| walk.whole());

impl Walk {
    fn whole(self) {
        if self.accepts_query() {
            let small_slots = if self.visited.slots.is_present() { 0 } else { self.visited.len };
            let mut walker = Walker::new(self, self.small_visited().skip(small_slots).cast());
            walker.start();
            walker.advance(self.step_limit);
            walker.finish();
        }
    }

    fn query(&self) -> u32 {
        block::index() / self.cooperation.blocks.max(1)
    }

    /// Whether the query's values are valid. A query that is refused gets its status and a row of padding here.
    fn accepts_query(&self) -> bool {
        let column = self.queries.row(self.query().into()).first_beyond::<{ warp::LANES }>(self.finish.limit);
        if let Some(row) = self.result_row().filter(|_| column != NONE) {
            self.finish.refuse(self.query(), row, column);
        }
        column == NONE
    }

    fn small_visited(&self) -> Shared<u32> {
        block::shared().cast().skip(self.nodes.quantizer.quads())
    }

    /// The row of results that this block writes, if any.
    fn result_row(&self) -> Option<u32> {
        if self.cooperation.claims.slots.is_present() {
            return Some(block::index());
        }
        (block::index() == self.query() * self.cooperation.blocks).then_some(self.query())
    }
}

/// One step of a walk whose beam is in global memory. Step 0 takes in the starts, and the last also ranks.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Step {
    pub walk: Walk,
    pub beams: Global<u64>,
    pub step: u32,
}

impl Step {
    /// The largest block. The beam's global addresses take more registers than a larger one would have.
    pub const MAX_THREADS: u32 = 512;
}

kernel!(step_walk<A>(Step), threads: Step::MAX_THREADS, blocks: 1, run: |Step { walk, beams, step }: Step| {
    // With this constant, the compiler drops the code for cooperating blocks.
    let walk = Walk { cooperation: Cooperation::ALONE, ..walk };
    if walk.accepts_query() {
        let mut walker = Walker::new(walk, beams.row(block::index(), walk.beam.words()));
        if step == 0 { walker.start() } else { walker.resume() }
        walker.advance(step);
        if step == walk.step_limit { walker.finish() } else { walker.suspend() }
    }
});
