//! The score tile's epilogue for k-means: for each point, which centroids could be the nearest.
//!
//! A lane sees 64 of a tile's scores for a point. The *contenders* are the centroids whose scores are within a *band*
//! of the best, which is wide enough to cover the scores' error. Seen as an 8 x 8 square, the maxima of its rows and of
//! its columns cost one instruction a score, and every contender lies where a row and a column that are within the band
//! cross. So sixteen bits name every contender, and seldom anything else.
//!
//! A negative score counts as 0. In f16 the normalization lifts the scores, so that a point's best is seldom so low.
//! The accumulators of int8 are never negative, and their bits sort as those of f32 do.

use nearwarp_simt::matrix::{Accumulators, Cell, TileFormat};
use nearwarp_simt::{Arch, Global, Shared, kernel, unroll, warp};

use super::RoundOutcome;
use super::reach::least_sum;
use crate::crowd::Crowd;
use crate::exact::OnInt8;
use crate::score::{Epilogue, Product, Schedule, TILE_ROWS, Task, multiply_tiles_of};

/// The number of lanes that share a point. Each follows its own quarter of the centroids, called a *strand*.
pub const STRANDS_PER_SPAN: u32 = 4;
/// A tile's number has sixteen bits, and the last value means "any".
pub const MAX_TILES: u32 = 0xffff;
/// In f16, the band is this many times the slacks of the point and of a typical centroid. A narrower one would more
/// often be too narrow for the centroid that wins, and the point then needs the second pass.
const BAND_SLACKS: f32 = 6.0;

/// The cells that a strand's result takes, each of which has two [`Contenders`]. The wider band of int8 needs more.
pub const fn strand_cells(format: TileFormat) -> u32 {
    match format {
        TileFormat::F16 => 1,
        _ => 2,
    }
}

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
    /// In f16, the slack of a typical centroid.
    pub typical_slack: f32,
    /// In int8, the inverted bits of the longest [rounding](crate::score::pack::Packed::rounding) of any centroid.
    pub longest_rounding: Global<u64>,
}

impl Spans {
    /// The first tile of centroids in a span, and the end.
    pub(super) fn tiles_of(&self, point_tile: u32, span: u32) -> (u32, u32) {
        let [first, end] = if self.ranges.is_present() { self.ranges.get(point_tile) } else { [0, self.tiles] };
        let edge = |span| first + (end - first) * span / self.count.max(1);
        (edge(span), edge(span + 1))
    }

    /// The band of a point with this slack. In f16 it is a difference of scores, and in int8 one of distances.
    pub(super) fn band(&self, format: TileFormat, slack: f32) -> f32 {
        match format {
            TileFormat::F16 => BAND_SLACKS * (slack + self.typical_slack),
            _ => slack + 2.0 * self.longest_rounding(),
        }
    }

    pub(super) fn longest_rounding(&self) -> f32 {
        f32::from_bits(!self.longest_rounding.get(0) as u32)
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
    pub const NOBODY: Self = Self { score: f32::NEG_INFINITY, places: 0 };
    const ANY_TILE: u32 = MAX_TILES << 16;

    /// Unpacks a cell of a strand's result. The first cell has the square with the strand's best score, and then the
    /// rivals that have no place of their own. A second cell has two more rivals.
    pub fn of_cell([a, b, c, d]: [u32; 4]) -> [Self; 2] {
        [Self::of_words([a, b]), Self::of_words([c, d])]
    }

    pub fn of_words([score, places]: [u32; 2]) -> Self {
        Self { score: f32::from_bits(score), places }
    }

    /// The contenders' tile, or `None` if they may be in any tile of the span.
    pub fn tile(self) -> Option<u32> {
        (self.places < Self::ANY_TILE).then_some(self.places >> 16)
    }

    /// How many centroids may be contenders, if a span has this many tiles.
    pub fn count(self, span_tiles: u32) -> u32 {
        let in_square = (self.places >> 8 & 0xff).count_ones() * (self.places & 0xff).count_ones();
        if self.tile().is_some() { in_square } else { in_square * span_tiles }
    }

    /// Calls `body` with each centroid of a tile that may be a contender.
    #[inline(always)]
    pub fn for_each_in(self, tile: u32, strand: u32, mut body: impl FnMut(u32)) {
        let mut rows = self.places >> 8 & 0xff;
        while rows != 0 {
            let mut columns = self.places & 0xff;
            while columns != 0 {
                let place = 8 * rows.trailing_zeros() + columns.trailing_zeros();
                body(tile * TILE_ROWS + place / 2 * 8 + strand * 2 + place % 2);
                columns &= columns - 1;
            }
            rows &= rows - 1;
        }
    }
}

/// What a lane carries for one point. Registers are scarce, so the rest is in a [`StrandMemory`].
#[derive(Clone, Copy)]
pub struct Strand {
    leader: Contenders,
}

/// The shared memory of one lane and point. The *rivals* are the other squares that were within the band of the leader
/// when they were met.
#[derive(Clone, Copy)]
struct StrandMemory {
    /// The score and the places of the rivals that have no place of their own, where the results go, and the band.
    first: Shared<Cell>,
    /// In int8, two more rivals, and the rounded point's squared length.
    second: Shared<Cell>,
    point_square: Shared<u32>,
}

impl StrandMemory {
    /// The lowest score that is within the band of this one.
    #[inline(always)]
    fn least(&self, format: TileFormat, score: f32) -> f32 {
        let band = self.first.cast::<f32>().get(3);
        match format {
            TileFormat::F16 => score - band,
            _ => least_sum(score, self.point_square.get(0), band),
        }
    }

    /// Notes a rival, in place of one whose score is no longer `least` or more.
    #[inline(always)]
    fn add_rival(&self, format: TileFormat, rival: Contenders, least: f32) {
        if format == TileFormat::Int8 {
            let [a, b] = Contenders::of_cell(self.second.get(0));
            if a.score < least || b.score < least {
                return self.second.cast().set(u32::from(a.score >= least), [rival.score.to_bits(), rival.places]);
            }
        }
        let [score, places] = self.first.cast::<[u32; 2]>().get(0);
        let earlier = if f32::from_bits(score) >= least { places | Contenders::ANY_TILE } else { 0 };
        self.first.cast().set(0, [f32::from_bits(score).max(rival.score).to_bits(), rival.places | earlier]);
    }
}

impl Strand {
    /// `side` is 0 for the lane's first point and 2 for its second.
    #[inline(always)]
    fn take(&mut self, format: TileFormat, scores: &Accumulators, side: usize, tile: u32, memory: StrandMemory) {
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
        let mut best = score.max(self.leader.score);
        if format == TileFormat::Int8 {
            // Measured from its own leader alone, a strand would keep so many rivals that they often had to be merged.
            unroll!(flip in [1 2] => {
                best = best.max(f32::from_bits(warp::shuffle_xor(best.to_bits(), flip as u32)));
            });
        }
        let least = memory.least(format, best);
        // Taking the sign of a difference spares the comparison unit, which is the bottleneck here.
        let is_below = |score: f32| match format {
            TileFormat::F16 => (score - least).to_bits() >> 31,
            _ => score.to_bits().wrapping_sub(least.to_bits()) >> 31,
        };
        let mut below = !tile;
        unroll!(at in 8 => { below = below << 1 | is_below(rows[7 - at]) });
        unroll!(at in 8 => { below = below << 1 | is_below(columns[7 - at]) });

        let newcomer = Contenders { score, places: !below };
        let loser = if score > self.leader.score { core::mem::replace(&mut self.leader, newcomer) } else { newcomer };
        if loser.score >= least {
            memory.add_rival(format, loser, least);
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
    /// As in [`super::Points`].
    pub slacks: Global<f32>,
    pub squares: Global<u32>,
    /// Receives the result of each strand of each span, for each point, padding included.
    pub strands: Global<[u32; 4]>,
    /// This is emptied, for the kernels that follow.
    pub crowd: Crowd,
}

kernel!(assign_points<A>(Assign), threads: crate::score::max_threads::<A>(), blocks: 1, run: |args: Self| {
    args.sweep::<A>(TileFormat::F16)
});

kernel!(assign8_points<A>(OnInt8<Assign>), threads: crate::score::max_threads::<A>(), blocks: 1, run: |args: Self| {
    args.0.sweep::<A>(TileFormat::Int8)
});

impl Assign {
    /// The shared memory of a warp, which has a [`StrandMemory`] for each of its lanes' two points.
    pub const fn epilogue_cells(format: TileFormat) -> u32 {
        let squares = if matches!(format, TileFormat::Int8) { 2 * warp::LANES / 4 } else { 0 };
        2 * warp::LANES * strand_cells(format) + squares
    }

    #[inline(always)]
    fn sweep<A: Arch>(self, format: TileFormat) {
        self.crowd.clear();
        let product = self.product.in_format(format);
        if !self.previous.ended_run() {
            multiply_tiles_of::<A, _>(product, self.spans, Self { product, ..self })
        }
    }

    fn memory(&self, point: usize) -> StrandMemory {
        let space = self.product.epilogue_space();
        let own = point as u32 * warp::LANES + warp::lane();
        StrandMemory {
            first: space.skip(own),
            second: space.skip(2 * warp::LANES + own),
            point_square: space.skip(4 * warp::LANES).cast().skip(own),
        }
    }
}

impl Epilogue for Assign {
    type State = [Strand; 2];

    fn begin(&self, task: u32, _: Task, first_point: u32) -> [Strand; 2] {
        let format = self.product.pipeline.format;
        let (no_score, no_places) = (Contenders::NOBODY.score.to_bits(), Contenders::NOBODY.places);
        unroll!(side in [0 1] => {
            let point = first_point + 8 * side as u32;
            let span = point * self.spans.count + task % self.spans.count.max(1);
            let place = span * STRANDS_PER_SPAN + warp::lane() % STRANDS_PER_SPAN;
            let band = self.spans.band(format, self.slacks.get(point)).to_bits();
            let memory = self.memory(side);
            memory.first.set(0, [no_score, no_places, place, band]);
            if format == TileFormat::Int8 {
                memory.second.set(0, [no_score, no_places, no_score, no_places]);
                memory.point_square.set(0, self.squares.get(point));
            }
        });
        [Strand { leader: Contenders::NOBODY }; 2]
    }

    #[inline(always)]
    fn take(&self, strands: &mut [Strand; 2], scores: &Accumulators, tile: u32) {
        let format = self.product.pipeline.format;
        unroll!(point in [0 1] => { strands[point].take(format, scores, 2 * point, tile, self.memory(point)) });
    }

    fn end(&self, strands: [Strand; 2]) {
        let format = self.product.pipeline.format;
        unroll!(point in [0 1] => {
            let leader = strands[point].leader;
            let memory = self.memory(point);
            let [score, places, place, _] = memory.first.get(0);
            let result = self.strands.row(place, strand_cells(format));
            result.set(0, [leader.score.to_bits(), leader.places, score, places]);
            if format == TileFormat::Int8 {
                result.set(1, memory.second.get(0));
            }
        });
    }
}
