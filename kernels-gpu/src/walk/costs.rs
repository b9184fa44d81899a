//! What nodes cost for one query: estimated from their codes, or evaluated in f32.

use nearwarp_simt::math::dot_bytes;
use nearwarp_simt::matrix::Cell;
use nearwarp_simt::warp::{self, LANES};
use nearwarp_simt::{Global, block, unroll};

use crate::NONE;
use crate::graph::ScalarQuantizer;
use crate::metric::{Metric, TEAM, cost, inverse_norm};
use crate::rows::{Row, SlotRows};
use crate::select::rank_of;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Nodes {
    /// If these are absent, the walk needs codes, and its results keep the order of their estimates.
    pub rows: SlotRows,
    pub metric: Metric,
    /// One over each row's length. It is present only for cosine.
    pub inverse_norms: Global<f32>,
    pub quantizer: ScalarQuantizer,
    pub codes: Global<Cell>,
    /// The logarithm of the number of lanes that share a coded row.
    pub team_bits: u32,
    /// For each block, room for its query as the f32 evaluation takes it.
    pub exact_queries: Global<[f32; 4]>,
}

impl Nodes {
    fn exact_query(&self) -> Global<[f32; 4]> {
        self.exact_queries.row(block::index(), self.rows.quads())
    }
}

/// Works out the costs of nodes for one query. The whole block makes each call. `node_at(0..len)` lists the nodes, and
/// may give [`NONE`]. For each real node, one thread calls `take(item, node, rank)`.
#[derive(Clone, Copy)]
pub struct Costs {
    nodes: Nodes,
    /// The size of one unit of the coded query, in the units of the rows' codes.
    unit: f32,
}

impl Costs {
    /// Converts the query to f32, and writes its 8-bit codes to the start of shared memory, where they may be read
    /// after a barrier. Each warp works out the query's scale for itself.
    pub fn new(nodes: Nodes, query: Row) -> Self {
        let quantizer = nodes.quantizer;
        let is_l2 = nodes.metric == Metric::L2;
        let quads = nodes.rows.quads();
        let factor = if nodes.metric == Metric::Cosine { inverse_norm::<LANES>(query, quads) } else { 1.0 };
        let exact = nodes.exact_query();
        block::for_each(quads, |quad| exact.set(quad, query.quad(quad.into()).map(|value| value * factor)));
        block::sync();
        let iterations = quantizer.quads().div_ceil(LANES);
        let mut largest = 0.0f32;
        let mut unit = 0.0;
        // The first pass finds the largest value, and the second rounds.
        for pass in 0..if warp::index() == 0 { 2 } else { 1 } {
            for iteration in 0..iterations {
                let quad = iteration * LANES + warp::lane();
                let values = quantizer.rotate(if quad < quads { exact.get(quad) } else { [0.0; 4] }, is_l2, quad);
                largest = values.iter().fold(largest, |largest, value| largest.max(value.abs()));
                if pass == 1 && quad < quantizer.quads() {
                    block::shared().cast().set(quad, ScalarQuantizer::round(values.map(|value| value * (1.0 / unit))));
                }
            }
            unit = (f32::from_bits(warp::max(largest.to_bits())) / 127.0).max(f32::MIN_POSITIVE);
        }
        Self { nodes, unit }
    }

    pub fn has_rows(&self) -> bool {
        self.nodes.rows.first.bytes.is_present()
    }

    pub fn estimate(&self, len: u32, node_at: impl Fn(u32) -> u32, mut take: impl FnMut(u32, u32, u32)) {
        if self.nodes.quantizer.cells == 0 {
            return self.evaluate(len, node_at, take);
        }
        let bits = self.nodes.team_bits;
        let teams = block::threads() >> bits;
        let member = warp::lane() & ((1 << bits) - 1);
        // A warp's items are consecutive, so a warp that has none skips the loop.
        let mut first = warp::index() * ((4 * LANES) >> bits);
        while first < len {
            let item = first + 4 * (warp::lane() >> bits);
            let nodes = [0, 1, 2, 3].map(|at| if item + at < len { node_at(item + at) } else { NONE });
            let mut costs = self.parts_of_four(nodes, member);
            let mut flip = 1;
            while flip >> bits == 0 {
                unroll!(at in 4 => { costs[at] += f32::from_bits(warp::shuffle_xor(costs[at].to_bits(), flip)) });
                flip *= 2;
            }
            let node = if member < 4 && item + member < len { node_at(item + member) } else { NONE };
            if node != NONE {
                let [even, odd] = if member & 2 == 0 { [costs[0], costs[1]] } else { [costs[2], costs[3]] };
                take(item + member, node, rank_of(if member & 1 == 0 { even } else { odd }));
            }
            first += 4 * teams;
        }
    }

    /// This lane's part of four estimates, whose loads are in flight together.
    fn parts_of_four(&self, nodes: [u32; 4], member: u32) -> [f32; 4] {
        let Nodes { quantizer, codes, team_bits, metric, .. } = self.nodes;
        let query = block::shared().cast::<Cell>();
        let mut cell = member;
        let mut dots = [0; 4];
        let mut squares = [0; 4];
        while cell < quantizer.cells {
            let coded =
                nodes.map(|node| if node == NONE { [0; 4] } else { codes.row(node, quantizer.cells).get(cell) });
            let mut add = |at: usize, row: u32, query: u32| {
                (dots[at], squares[at]) = (dot_bytes(row, query, dots[at]), dot_bytes(row, row, squares[at]));
            };
            if quantizer.is_4_bit {
                unroll!(half in [0 1] => {
                    let query = query.get(2 * cell + half as u32);
                    unroll!(at in 4 => { unroll!(word in [0 1] => {
                        let [even, odd] = ScalarQuantizer::widen(coded[at][2 * half + word]);
                        add(at, even, query[2 * word]);
                        add(at, odd, query[2 * word + 1]);
                    }); });
                });
            } else {
                let query = query.get(cell);
                unroll!(at in 4 => { unroll!(word in 4 => { add(at, coded[at][word], query[word]) }); });
            }
            cell += 1 << team_bits;
        }
        let (of_square, of_dot) = if metric == Metric::L2 { (0.5, self.unit) } else { (0.0, 1.0) };
        [0, 1, 2, 3].map(|at| of_square * squares[at] as f32 - of_dot * dots[at] as f32)
    }

    pub fn evaluate(&self, len: u32, node_at: impl Fn(u32) -> u32, mut take: impl FnMut(u32, u32, u32)) {
        let Nodes { rows, metric, inverse_norms, .. } = self.nodes;
        let mut first = warp::index() * (LANES / TEAM);
        while first < len {
            let item = first + warp::lane() / TEAM;
            let node = if item < len { node_at(item) } else { NONE };
            let (row, quads) = if node == NONE { (0, 0) } else { (node, rows.quads()) };
            let scale = if metric == Metric::Cosine { inverse_norms.get(row) } else { 1.0 };
            let query = self.nodes.exact_query();
            let rank = rank_of(cost(metric, |quad| query.get(quad), quads, rows.row(row), scale));
            if node != NONE && warp::lane().is_multiple_of(TEAM) {
                take(item, node, rank);
            }
            first += block::threads() / TEAM;
        }
    }
}
