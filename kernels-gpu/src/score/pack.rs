//! Making f16 tiles from rows of any type.
//!
//! A tile is a sequence of *slabs*, each holding eight dimensions of all its rows. That is the layout of shared memory
//! too, so any run of dimensions is one contiguous copy.

use nearwarp_simt::math::{fma, from_f16, to_f16};
use nearwarp_simt::matrix::{Cell, STEP_DIMS};
use nearwarp_simt::{Global, block, kernel, unroll, warp};

use super::TILE_ROWS;
use super::bound::{Squares, lift_slack, query_slack, row_slack};
use crate::NONE;
use crate::metric::{Metric, TEAM, inverse_norm};
use crate::rows::{Row, SlotRows};

const F16_MAX: f32 = 65504.0;
/// The upper bias of a row that f16 cannot hold. It passes every threshold, so the f32 evaluation decides.
const ALWAYS: f32 = 1e37;
/// With a slack above this, the first pass would keep every row.
const USELESS_SLACK: f32 = 1e30;

/// How vectors are centred and scaled before they are rounded to f16.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Normalization {
    /// If present, this is subtracted from every vector. It is padded with zeros to a multiple of 16 dimensions.
    pub centre: Global<[f32; 4]>,
    /// A power of two that brings a typical row near unit length.
    pub scale: f32,
    /// A constant that is added to every score.
    pub lift: f32,
    /// The largest magnitude that cannot overflow a distance.
    pub limit: f32,
    /// The padded dimension, in steps of 16.
    pub steps: u32,
    pub metric: Metric,
}

/// What packing one vector found.
pub struct Packed {
    pub squares: Squares,
    /// The first column that is NaN or beyond the limit, or [`NONE`].
    pub bad_column: u32,
    pub fits_f16: bool,
}

/// Returns the value, or 0 if f16 cannot hold it.
pub fn within_f16(value: f32) -> f32 {
    if value.abs() <= F16_MAX { value } else { 0.0 }
}

impl Packed {
    pub const NOTHING: Self =
        Self { squares: Squares { vector: 0.0, residual: 0.0 }, bad_column: NONE, fits_f16: true };

    /// Rounds one normalized value to f16, and adds it to the sums of squares.
    pub fn add(&mut self, value: f32) -> u16 {
        self.fits_f16 &= value.abs() <= F16_MAX;
        let value = within_f16(value);
        let Squares { vector, residual } = self.squares;
        let lost = value - from_f16(to_f16(value));
        self.squares = Squares { vector: fma(value, value, vector), residual: fma(lost, lost, residual) };
        to_f16(value)
    }

    /// Combines what the lanes of a team found.
    pub fn of_team<const LANES: u32>(self) -> Self {
        let Squares { vector, residual } = self.squares;
        Self {
            squares: Squares { vector: warp::team_sum::<LANES>(vector), residual: warp::team_sum::<LANES>(residual) },
            bad_column: warp::team_min::<LANES>(self.bad_column),
            fits_f16: warp::team_min::<LANES>(self.fits_f16.into()) == 1,
        }
    }
}

impl Normalization {
    pub fn padded_dim(&self) -> u32 {
        self.steps * STEP_DIMS
    }

    /// Where a vector's first cell is, among tiles of `tile_rows` rows.
    pub fn cells_of(&self, tiles: Global<Cell>, tile_rows: u32, slot: u32) -> Global<Cell> {
        tiles.row(slot / tile_rows.max(1), 2 * self.steps * tile_rows).skip(slot % tile_rows.max(1))
    }

    /// Writes `(row - centre) * factor` in f16, with 0 for any value that is out of range. Each team of `LANES` lanes
    /// packs one vector, and every team of the warp must call. `seen` gets each quad as it was read.
    pub fn pack<const LANES: u32>(
        &self,
        row: Row,
        factor: f32,
        (cells, tile_rows): (Global<Cell>, u32),
        mut seen: impl FnMut(u32, [f32; 4]),
    ) -> Packed {
        let mut packed = Packed::NOTHING;
        let mut quad = warp::lane() % LANES;
        while quad < 4 * self.steps {
            let values = row.quad(quad.into());
            let centre = if self.centre.is_present() { self.centre.get(quad) } else { [0.0; 4] };
            seen(quad, values);
            let mut halves = [0; 4];
            unroll!(at in 4 => {
                let allowed = values[at].abs() <= self.limit;
                packed.bad_column = packed.bad_column.min(if allowed { NONE } else { 4 * quad + at as u32 });
                halves[at] = u32::from(packed.add((values[at] - centre[at]) * factor));
            });
            let words = [halves[0] | halves[1] << 16, halves[2] | halves[3] << 16];
            cells.skip(quad / 2 * tile_rows).cast().set(quad % 2, words);
            quad += LANES;
        }
        packed.of_team::<LANES>()
    }

    /// The factor that a query is packed with. Its length does not change the order of its inner products.
    pub fn query_factor<const LANES: u32>(&self, query: Row) -> f32 {
        if self.metric == Metric::L2 { self.scale } else { inverse_norm::<LANES>(query, 4 * self.steps) }
    }

    pub fn row_slack(&self, squares: Squares) -> f32 {
        row_slack(self.metric, squares, self.padded_dim()) + lift_slack(self.lift, self.padded_dim())
    }

    /// A packed row's upper and lower bias.
    pub fn row_biases(&self, packed: &Packed) -> (f32, f32) {
        let bias = self.lift - if self.metric == Metric::L2 { 0.5 * packed.squares.vector } else { 0.0 };
        let slack = self.row_slack(packed.squares);
        if packed.fits_f16 { (bias + slack, bias - slack) } else { (ALWAYS, f32::NEG_INFINITY) }
    }

    /// Packs a row into its slot, and also returns the factor that it was scaled by. A team of eight lanes calls.
    pub fn pack_row(&self, row: Row, tiles: Global<Cell>, slot: u32) -> (Packed, f32) {
        let factor = if self.metric == Metric::Cosine { inverse_norm::<TEAM>(row, 4 * self.steps) } else { self.scale };
        (self.pack::<TEAM>(row, factor, (self.cells_of(tiles, TILE_ROWS, slot), TILE_ROWS), |_, _| ()), factor)
    }

    /// The slack of a packed query. It is infinite if the query's scores cannot rule any row out.
    pub fn query_slack(&self, packed: &Packed, factor: f32) -> f32 {
        let gain = if self.metric == Metric::Cosine { 1.0 } else { f64::from(factor) * f64::from(self.scale) };
        let slack = query_slack(self.metric, packed.squares, self.padded_dim(), gain);
        let is_useful = packed.bad_column == NONE && packed.fits_f16 && factor > 0.0 && slack < USELESS_SLACK;
        if is_useful { slack } else { f32::INFINITY }
    }
}

/// The value that each slot's accumulator starts from. Minus infinity takes a slot out of every search.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Biases {
    /// Starting from this bias gives the *upper score*, which is at least the true score minus the query's slack.
    pub upper: Global<f32>,
    /// Starting from this bias gives the *lower score*, which is at most the true score plus the query's slack.
    pub lower: Global<f32>,
}

/// What the first pass needs to know about each packed row, besides its f16 values.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct RowBounds {
    pub biases: Biases,
    /// For each slot, its upper bias minus its lower bias.
    pub widths: Global<f32>,
    /// One over each row's length, by row and not by slot. It is present only for cosine.
    pub inverse_norms: Global<f32>,
}

impl RowBounds {
    /// Stores the bounds of a row that was packed into `slot`, after being scaled by `factor`.
    pub fn record(&self, slot: u32, row: u32, normalization: &Normalization, packed: &Packed, factor: f32) {
        let (upper, lower) = normalization.row_biases(packed);
        self.biases.upper.set(slot, upper);
        self.biases.lower.set(slot, lower);
        self.widths.set(slot, upper - lower);
        if self.inverse_norms.is_present() {
            self.inverse_norms.set(row, factor);
        }
    }
}

/// Packs rows into tiles, for every kind of index. A team of eight lanes owns a slot.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct PackRows {
    pub rows: SlotRows,
    /// The number of rows to pack.
    pub count: u32,
    /// Item `i` takes position `i * hop % count`. A hop near the golden ratio makes any run of slots a fair sample of
    /// the rows, however they were sorted.
    pub hop: u32,
    /// The row at each position. If this is absent, the rows count from `first`.
    pub chosen: Global<u32>,
    /// The slot of each item. If this is absent, the slots count from `first`.
    pub slots: Global<u32>,
    pub first: u32,
    /// The items from `count` up to this number pad the last tile, and get biases that rule them out.
    pub padded_count: u32,
    /// If present, receives the row of each slot. If absent, searches will find each row at its slot's number.
    pub row_of_slot: Global<u32>,
    pub normalization: Normalization,
    pub tiles: Global<Cell>,
    pub bounds: RowBounds,
    /// If present, this is lowered to the position of the first element that is NaN or beyond the limit.
    pub first_bad: Global<u64>,
}

kernel!(rows_pack<A>(PackRows), threads: 256, blocks: 4, run: pack_rows);

fn pack_rows(args: PackRows) {
    // Teams past the end repeat the last item, so that every lane reaches the shuffles.
    let team = block::grid_team::<TEAM>();
    let item = team.min(args.padded_count - 1);
    let position = (u64::from(item) * u64::from(args.hop) % u64::from(args.count.max(1))) as u32;
    let row = if args.chosen.is_present() { args.chosen.get(position) } else { args.first + position };
    let slot = if args.slots.is_present() { args.slots.get(item) } else { args.first + item };
    let (packed, factor) = args.normalization.pack_row(args.rows.row(row), args.tiles, slot);
    if !block::thread().is_multiple_of(TEAM) || team > item {
        return;
    }
    if item >= args.count {
        args.bounds.biases.upper.set(slot, f32::NEG_INFINITY);
        args.bounds.biases.lower.set(slot, f32::NEG_INFINITY);
        return;
    }
    let is_mapped = args.row_of_slot.is_present();
    args.bounds.record(slot, if is_mapped { row } else { slot }, &args.normalization, &packed, factor);
    if is_mapped {
        args.row_of_slot.set(slot, row);
    }
    if packed.bad_column != NONE && args.first_bad.is_present() {
        args.first_bad.atomic_min(0, u64::from(row) * args.rows.first.dim + u64::from(packed.bad_column));
    }
}

/// Whether a row's bit is set in a mask. An absent mask allows every row.
pub fn is_allowed(mask: Global<u32>, row: u32) -> bool {
    !mask.is_present() || mask.get(row / 32) >> (row % 32) & 1 == 1
}

/// Copies biases, taking out the rows that a mask does not allow. A thread owns a slot.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct MaskBiases {
    pub from: Biases,
    pub to: Biases,
    /// The row in each slot of the tiles. If this is absent, slot `s` holds row `s`.
    pub row_of_slot: Global<u32>,
    pub count: u32,
    pub mask: Global<u32>,
}

kernel!(rows_mask<A>(MaskBiases), threads: TILE_ROWS, blocks: 4, run: mask_biases);

fn mask_biases(args: MaskBiases) {
    let slot = block::grid_thread();
    let row = || if args.row_of_slot.is_present() { args.row_of_slot.get(slot) } else { slot as u32 };
    let allowed = slot < args.count.into() && is_allowed(args.mask, row());
    for (from, to) in [(args.from.upper, args.to.upper), (args.from.lower, args.to.lower)] {
        to.set(slot, if allowed { from.get(slot) } else { f32::NEG_INFINITY });
    }
}
