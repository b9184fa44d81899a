//! The score tile's epilogue for k-means: for each point, which centroids could be the nearest.
//!
//! A lane sees 64 of a tile's scores for a point. The *contenders* are the centroids whose scores are within a *band*
//! of the best, which is wide enough to cover the scores' error. Seen as an 8 x 8 square, the maxima of its rows and of
//! its columns cost one instruction a score, and every contender lies where a row and a column that are within the band
//! cross. So sixteen bits name every contender, and seldom anything else.
//!
//! A negative score counts as 0. The normalization lifts the scores, so that a point's best is seldom so low.

use nearwarp_simt::matrix::{Accumulators, Cell};
use nearwarp_simt::{Global, Shared, kernel, unroll, warp};

use super::RoundOutcome;
use crate::crowd::Crowd;
use crate::score::{Epilogue, Product, Schedule, TILE_ROWS, Task, multiply_tiles};

/// The number of lanes that share a point. Each follows its own quarter of the centroids, called a *strand*.
pub const STRANDS_PER_SPAN: u32 = 4;
/// A tile's number has sixteen bits, and the last value means "any".
pub const MAX_TILES: u32 = 0xffff;
/// The band is this many times the slacks of the point and of a typical centroid. A narrower one would more often be
/// too narrow for the centroid that wins, and the point then needs the second pass.
const BAND_SLACKS: f32 = 6.0;

/// How the centroids are shared out. Blocks that run together take spans of one tile of points, which therefore stays
/// in the L2 cache.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Spans {
    pub count: u32,
    pub tiles: u32,
    pub point_tiles: u32,
    /// If present, each tile of points meets only this range of centroid tiles, so that one launch solves many separate
    /// problems.
    pub ranges: Global<[u32; 2]>,
    pub typical_slack: f32,
}

impl Spans {
    /// The first tile of centroids in a span, and the end.
    pub(super) fn tiles_of(&self, point_tile: u32, span: u32) -> (u32, u32) {
        let [first, end] = if self.ranges.is_present() { self.ranges.get(point_tile) } else { [0, self.tiles] };
        let edge = |span| first + (end - first) * span / self.count.max(1);
        (edge(span), edge(span + 1))
    }

    pub(super) fn band(&self, slack: f32) -> f32 {
        BAND_SLACKS * (slack + self.typical_slack)
    }
}

impl Schedule for Spans {
    fn tasks(&self) -> u32 {
        self.point_tiles * self.count
    }

    fn task(&self, index: u32, places: u32) -> Task {
        let point_tile = index / self.count.max(1);
        let (first_tile, end_tile) = self.tiles_of(point_tile, index % self.count.max(1));
        Task { first_place: point_tile * places, places, first_tile, end_tile }
    }
}

/// The best score of one or more squares, and where their contenders are: the tile, then a bit for each row and column.
#[derive(Clone, Copy)]
pub(super) struct Contenders {
    pub score: f32,
    places: u32,
}

impl Contenders {
    const NOBODY: Self = Self { score: f32::NEG_INFINITY, places: 0 };
    const ANY_TILE: u32 = MAX_TILES << 16;
    pub const EVERYBODY: Self = Self { score: f32::INFINITY, places: u32::MAX };

    /// Unpacks a strand's result: the square with its best score, and the other squares that came within the band of
    /// that.
    pub fn of_strand([a, b, c, d]: [u32; 4]) -> [Self; 2] {
        [Self { score: f32::from_bits(a), places: b }, Self { score: f32::from_bits(c), places: d }]
    }

    /// The contenders' tile, or `None` if they may be in any tile of the span.
    pub fn tile(self) -> Option<u32> {
        (self.places < Self::ANY_TILE).then_some(self.places >> 16)
    }

    /// A bit for each place in the square.
    pub fn square(self) -> u64 {
        let mut square = 0;
        unroll!(row in 8 => {
            square |= u64::from((self.places >> (8 + row) & 1) * (self.places & 0xff)) << (8 * row)
        });
        square
    }

    /// How many centroids may be contenders, if a span has this many tiles.
    pub fn count(self, span_tiles: u32) -> u32 {
        let in_square = (self.places >> 8 & 0xff).count_ones() * (self.places & 0xff).count_ones();
        if self.tile().is_some() { in_square } else { in_square * span_tiles }
    }

    pub fn centroid(tile: u32, strand: u32, place: u32) -> u32 {
        tile * TILE_ROWS + place / 2 * 8 + strand % STRANDS_PER_SPAN * 2 + place % 2
    }
}

/// What a lane carries for one point. Registers are scarce, so the rest is in a cell of shared memory: the score and
/// the places of the rivals, where the results go, and the band. The rivals are the other squares that were within the
/// band of the leader when they were met.
#[derive(Clone, Copy)]
pub struct Strand {
    leader: Contenders,
}

impl Strand {
    /// `side` is 0 for the lane's first point and 2 for its second.
    fn take(&mut self, scores: &Accumulators, side: usize, tile: u32, cell: Shared<Cell>) {
        let rivals = cell.cast::<[u32; 2]>();
        let band = cell.cast::<f32>().get(3);
        // Scores that are not negative sort as their bits do, and Hopper takes the greatest of three integers at once.
        let greatest = |[a, b, c, d, e, f, g, h]: [f32; 8]| {
            let two = |a: f32, b: f32| f32::from_bits((a.to_bits() as i32).max(b.to_bits() as i32) as u32);
            let three = |a, b, c| two(two(a, b), c);
            three(three(a, b, c), three(d, e, f), three(g, h, 0.0))
        };
        let at = |row: usize, column: usize| scores[16 * row + column / 2 * 4 + side + column % 2];
        let mut rows = [0.0; 8];
        let mut columns = [0.0; 8];
        unroll!(line in 8 => {
            let mut row = [0.0; 8];
            let mut column = [0.0; 8];
            unroll!(place in 8 => { (row[place], column[place]) = (at(line, place), at(place, line)) });
            (rows[line], columns[line]) = (greatest(row), greatest(column));
        });
        let score = greatest(rows);
        // Taking the sign of a difference spares the comparison unit, which is the bottleneck here.
        let least = score - band;
        let mut below = !tile;
        unroll!(at in 8 => { below = below << 1 | (rows[7 - at] - least).to_bits() >> 31 });
        unroll!(at in 8 => { below = below << 1 | (columns[7 - at] - least).to_bits() >> 31 });

        let newcomer = Contenders { score, places: !below };
        let loser = if score > self.leader.score { core::mem::replace(&mut self.leader, newcomer) } else { newcomer };
        let least = self.leader.score - band;
        if loser.score >= least {
            let [score, places] = rivals.get(0);
            let earlier = if f32::from_bits(score) >= least { places | Contenders::ANY_TILE } else { 0 };
            rivals.set(0, [f32::from_bits(score).max(loser.score).to_bits(), loser.places | earlier]);
        }
    }
}

/// Finds the contenders of every point. [`super::ChooseLabels`] then chooses among them.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Assign {
    pub previous: RoundOutcome,
    pub product: Product,
    pub spans: Spans,
    pub slacks: Global<f32>,
    /// Receives the result of each strand of each span, for each point, padding included.
    pub strands: Global<[u32; 4]>,
    /// This is emptied, for the kernels that follow.
    pub crowd: Crowd,
}

kernel!(kmeans_assign<A>(Assign), threads: crate::score::max_threads::<A>(), blocks: 1, run: |args: Assign| {
    args.crowd.clear();
    if !args.previous.ended_run() {
        multiply_tiles::<A, _>(args.product, args.spans, args)
    }
});

impl Assign {
    pub const EPILOGUE_CELLS: u32 = 2 * warp::LANES;

    fn cell(&self, point: usize) -> Shared<Cell> {
        self.product.epilogue_space().skip(point as u32 * warp::LANES + warp::lane())
    }
}

impl Epilogue for Assign {
    type State = [Strand; 2];

    fn begin(&self, task: u32, _: Task, first_point: u32) -> [Strand; 2] {
        let begin = |side: usize| {
            let point = first_point + 8 * side as u32;
            let span = point * self.spans.count + task % self.spans.count.max(1);
            let place = span * STRANDS_PER_SPAN + warp::lane() % STRANDS_PER_SPAN;
            let band = self.spans.band(self.slacks.get(point)).to_bits();
            self.cell(side).set(0, [Contenders::NOBODY.score.to_bits(), Contenders::NOBODY.places, place, band]);
            Strand { leader: Contenders::NOBODY }
        };
        [begin(0), begin(1)]
    }

    fn take(&self, strands: &mut [Strand; 2], scores: &Accumulators, tile: u32) {
        unroll!(point in [0 1] => { strands[point].take(scores, 2 * point, tile, self.cell(point)) });
    }

    fn end(&self, strands: [Strand; 2]) {
        unroll!(point in [0 1] => {
            let leader = strands[point].leader;
            let [score, places, place, _] = self.cell(point).get(0);
            self.strands.set(place, [leader.score.to_bits(), leader.places, score, places]);
        });
    }
}
