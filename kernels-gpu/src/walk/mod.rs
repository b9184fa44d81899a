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
    /// `per_query` for each query, which all enter the beam. Any that is [`crate::NONE`] is passed over.
    pub nodes: Global<u32>,
    pub per_query: u32,
    /// Words from one to the next: 2 for the low halves of a search's ids.
    pub stride: u32,
    /// In place of those, the same for all queries. Each warp's best enters the beam.
    pub landmarks: Global<u32>,
    pub landmark_count: u32,
    /// How many rounds they take: one for landmarks.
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
pub struct Crew {
    pub blocks: u32,
    /// If present, the blocks keep equal beams. Each estimates its share of a round's nodes, and publishes their costs
    /// here, in `logged_rounds` rows a query that start as all ones.
    pub log: Global<u32>,
    pub logged_rounds: u32,
    /// If present, each block walks alone and writes its own row of results, and they race to claim nodes here, in an
    /// empty set for each query.
    pub claims: Sets,
}

impl Crew {
    pub const ALONE: Self = Self { blocks: 1, log: Global::ABSENT, logged_rounds: 0, claims: Sets::NONE };
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Walk {
    pub nodes: Nodes,
    pub edges: Edges,
    pub queries: Rows,
    /// If present, a node for each query that it never visits.
    pub left_out: Global<u32>,
    /// If present, a bit for each node that may be visited. The landmarks are among them.
    pub mask: Global<u32>,
    pub starts: Starts,
    pub beam: BeamShape,
    /// One for each block; if absent, in shared memory.
    pub visited: Sets,
    /// After this many rounds, the visited set starts again from the beam.
    pub reset_interval: u32,
    pub step_limit: u32,
    pub crew: Crew,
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
        block::index() / self.crew.blocks.max(1)
    }

    /// A query that is refused gets its row of padding here.
    fn accepts_query(&self) -> bool {
        let column = self.queries.row(self.query().into()).first_beyond::<{ warp::LANES }>(self.finish.limit);
        if let Some(row) = self.result_row().filter(|_| column != NONE) {
            self.finish.refuse(self.query(), row, column);
        }
        column == NONE
    }

    fn small_visited(&self) -> Shared<u32> {
        block::shared().cast().skip(self.nodes.coder.quads())
    }

    /// The row of results that this block writes, if any.
    fn result_row(&self) -> Option<u32> {
        if self.crew.claims.slots.is_present() {
            return Some(block::index());
        }
        (block::index() == self.query() * self.crew.blocks).then_some(self.query())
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
    /// The beam's addresses take more registers than a larger block has.
    pub const MOST_THREADS: u32 = 512;
}

kernel!(step_walk<A>(Step), threads: Step::MOST_THREADS, blocks: 1, run: |Step { walk, beams, step }: Step| {
    // As a constant, it leaves the crew's code out.
    let walk = Walk { crew: Crew::ALONE, ..walk };
    if walk.accepts_query() {
        let mut walker = Walker::new(walk, beams.row(block::index(), walk.beam.words()));
        if step == 0 { walker.start() } else { walker.resume() }
        walker.advance(step);
        if step == walk.step_limit { walker.finish() } else { walker.suspend() }
    }
});
