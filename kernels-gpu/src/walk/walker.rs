//! The rounds of one block's walk. A round brings the beam some start nodes, or the neighbours of a step's parents.

use nearwarp_simt::{Global, View, block, warp};

use super::Walk;
use super::beam::{Beam, CANDIDATES, SAVED, VACANT, entry, node_of};
use super::costs::Costs;
use crate::NONE;
use crate::exact::share_of;
use crate::graph::NodeSet;
use crate::score::pack::is_allowed;

/// How many times a block polls for a cost that another block is to publish, before it works the cost out itself. No
/// block therefore depends on another being resident, and the result is the same either way.
const PATIENCE: u32 = 16;

pub struct Walker<const SPACE: u8> {
    walk: Walk,
    costs: Costs,
    beam: Beam<SPACE>,
    rounds: u32,
}

impl<const SPACE: u8> Walker<SPACE> {
    /// The block's query must have been accepted.
    pub fn new(walk: Walk, words: View<u64, SPACE>) -> Self {
        let query = walk.query();
        let beam = Beam { shape: walk.beam, words, side: 0 };
        Self { walk, costs: Costs::new(walk.nodes, walk.queries.row(query.into())), beam, rounds: 0 }
    }

    pub fn start(&mut self) {
        let starts = self.walk.starts;
        self.beam.clear();
        self.clear_visited();
        block::sync();
        if starts.landmark_count == 0 {
            return;
        }
        let mut best = VACANT;
        let left_out = self.left_out();
        self.costs.estimate(
            starts.landmark_count,
            |at| starts.landmarks.get(at),
            |_, node, rank| best = best.min(if node == left_out { VACANT } else { entry(rank >> 1, node) }),
        );
        let best = warp::min_u64(best);
        if warp::lane() == 0 && best != VACANT && self.visit(node_of(best)) {
            self.beam.admit(best);
        }
        self.rounds = 1;
    }

    pub fn resume(&mut self) {
        [self.beam.side, self.rounds] = [0, 1].map(|at| self.beam.counters().get(SAVED + at));
    }

    pub fn suspend(&self) {
        if block::thread() == 0 {
            self.beam.counters().set(SAVED, self.beam.side);
            self.beam.counters().set(SAVED + 1, self.rounds);
        }
    }

    pub fn finish(&self) {
        if let Some(row) = self.walk.result_row() {
            self.walk.finish.rank(
                &self.beam,
                &self.costs,
                self.walk.query(),
                row,
                self.rounds - self.walk.starts.rounds,
            );
        }
    }

    /// Brings in the start nodes, and then steps until it has made `step_limit` steps or has expanded the whole beam.
    pub fn advance(&mut self, step_limit: u32) {
        let Walk { starts, edges, beam: shape, reset_interval, .. } = self.walk;
        loop {
            self.beam.merge();
            let first_start = self.rounds * shape.capacity;
            let is_start = self.rounds < starts.rounds;
            let count = if is_start || self.rounds - starts.rounds >= step_limit {
                block::sync();
                if is_start { shape.capacity.min(starts.per_query - first_start) } else { 0 }
            } else {
                self.beam.pick(|at, node| self.claim(at, node)) * edges.degree
            };
            if count == 0 {
                return;
            }
            if self.rounds > 0 && self.rounds.is_multiple_of(reset_interval) {
                self.reset_visited();
            }
            let node_at = |at: u32| match is_start {
                _ if at >= count => NONE,
                true => starts
                    .nodes
                    .row(self.walk.query(), starts.per_query * starts.stride)
                    .get((first_start + at) * starts.stride),
                false => edges.of(self.beam.parents().get(at / edges.degree.max(1))).get(at % edges.degree.max(1)),
            };
            self.score_candidates(self.gather(count, node_at));
            self.rounds += 1;
        }
    }

    /// Whether the query's blocks divide this round's estimates among them.
    fn is_shared(&self) -> bool {
        self.rounds < self.walk.cooperation.logged_rounds
    }

    fn log(&self) -> Global<u32> {
        let cooperation = self.walk.cooperation;
        cooperation.log.row(self.walk.query() * cooperation.logged_rounds + self.rounds, self.beam.shape.capacity)
    }

    /// Fills in the round's candidates, and returns their number. In a shared round every node keeps its position,
    /// repeats included, since the blocks must agree on the positions and their visited sets fill in different orders.
    fn gather(&self, count: u32, node_at: impl Fn(u32) -> u32) -> u32 {
        let left_out = self.left_out();
        let is_shared = self.is_shared();
        let mut at = block::thread();
        while at < count {
            let places = [at, at + block::threads()];
            let nodes = places.map(&node_at).map(|node| {
                if node == left_out || node != NONE && !is_allowed(self.walk.mask, node) { NONE } else { node }
            });
            nearwarp_simt::unroll!(side in [0 1] => {
                if is_shared && places[side] < count {
                    self.beam.candidates().set(places[side], nodes[side]);
                } else if nodes[side] != NONE && self.visit(nodes[side]) {
                    self.beam.candidates().set(self.beam.counters().atomic_add(CANDIDATES, 1), nodes[side]);
                }
            });
            at += 2 * block::threads();
        }
        block::sync();
        if is_shared { count } else { self.beam.counters().get(CANDIDATES) }
    }

    /// Admits the candidates that beat the beam's last entry.
    fn score_candidates(&self, count: u32) {
        let candidates = self.beam.candidates();
        let blocks = self.walk.cooperation.blocks;
        let (mut first, mut len) = if self.is_shared() {
            share_of(count, block::index() - self.walk.query() * blocks, blocks)
        } else {
            (0, count)
        };
        loop {
            self.costs.estimate(
                len,
                |at| candidates.get(first + at),
                |at, node, rank| match entry(rank >> 1, node) {
                    _ if self.is_shared() => self.log().publish(first + at, rank >> 1),
                    entry if self.beam.has_room_for(entry) => self.beam.admit(entry),
                    _ => (),
                },
            );
            if !self.is_shared() || self.collect(count) {
                return;
            }
            (first, len) = (0, count);
        }
    }

    /// Admits each candidate whose cost has been published, and removes it from the candidates. Returns whether none is
    /// left.
    fn collect(&self, count: u32) -> bool {
        let candidates = self.beam.candidates();
        let mut is_late = false;
        block::sync();
        block::for_each(count, |at| {
            let node = candidates.get(at);
            let mut rank = NONE;
            let mut polls = 0;
            while node != NONE && rank == NONE && polls < PATIENCE {
                (rank, polls) = (self.log().poll(at), polls + 1);
            }
            is_late |= node != NONE && rank == NONE;
            if rank != NONE {
                candidates.set(at, NONE);
                if self.beam.has_room_for(entry(rank, node)) && self.visit(node) {
                    self.beam.admit(entry(rank, node));
                }
            }
        });
        !block::sync_any(is_late)
    }

    /// Whether this block gets to expand a node. A block may always expand its best node, so that it gets near the
    /// query even when it runs behind the others.
    fn claim(&self, place: u32, node: u32) -> bool {
        let claims = self.walk.cooperation.claims;
        let set = NodeSet { slots: claims.slots.row(self.walk.query(), claims.len), len: claims.len };
        !claims.slots.is_present() || set.insert(node).is_some() || place == 0
    }

    fn left_out(&self) -> u32 {
        if self.walk.left_out.is_present() { self.walk.left_out.get(self.walk.query()) } else { NONE }
    }

    /// Marks a node as visited, and returns whether it is new.
    fn visit(&self, node: u32) -> bool {
        let len = self.walk.visited.len;
        let in_global = self.walk.visited.slots;
        match in_global.is_present() {
            true => NodeSet { slots: in_global.row(block::index(), len), len }.insert(node).is_some(),
            false => NodeSet { slots: self.walk.small_visited(), len }.insert(node).is_some(),
        }
    }

    fn clear_visited(&self) {
        let len = self.walk.visited.len;
        let in_global = self.walk.visited.slots;
        match in_global.is_present() {
            true => NodeSet { slots: in_global.row(block::index(), len), len }.clear(),
            false => NodeSet { slots: self.walk.small_visited(), len }.clear(),
        }
    }

    /// A node that has left the beam cannot enter again, so forgetting it costs only an estimate.
    fn reset_visited(&self) {
        self.clear_visited();
        block::sync();
        block::for_each(self.beam.shape.len, |at| {
            let node = node_of(self.beam.list().get(at));
            if node != NONE {
                self.visit(node);
            }
        });
        block::sync();
    }
}
