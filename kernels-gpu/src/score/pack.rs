//! Making f16 tiles from rows of any type.
//!
//! A tile is its slabs one after another, exactly as shared memory wants them, so any run of dimensions is one
//! contiguous copy.

use nearwarp_simt::math::{fma, from_f16, to_f16};
use nearwarp_simt::matrix::{Cell, STEP_DIMS};
use nearwarp_simt::{Global, block, kernel, unroll, warp};

use super::TILE_ROWS;
use super::bound::{Squares, lift_slack, query_slack, row_slack};
use crate::NONE;
use crate::metric::{Measure, TEAM, inverse_norm};
use crate::rows::{Row, Rows};

const F16_MAX: f32 = 65504.0;
/// The upper bias of a row that f16 cannot hold. It passes every threshold, so the f32 evaluation decides.
const ALWAYS: f32 = 1e37;
/// With a slack above this, the filter would keep every row.
const USELESS_SLACK: f32 = 1e30;

/// The coordinates in which scores are taken.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Frame {
    /// Subtracted from every vector, if present. Padded with zeros to a whole step.
    pub centre: Global<[f32; 4]>,
    /// A power of two that brings a typical row near unit length.
    pub scale: f32,
    /// Added to every score.
    pub lift: f32,
    /// The largest magnitude that cannot overflow a distance.
    pub limit: f32,
    pub steps: u32,
    pub measure: Measure,
}

/// What packing one vector found.
pub struct Packed {
    pub squares: Squares,
    /// The first column beyond the frame's limit, or [`NONE`].
    pub bad_column: u32,
    pub fits_f16: bool,
}

/// What f16 cannot hold becomes 0.
pub fn within_f16(value: f32) -> f32 {
    if value.abs() <= F16_MAX { value } else { 0.0 }
}

impl Packed {
    pub const NOTHING: Self =
        Self { squares: Squares { vector: 0.0, residual: 0.0 }, bad_column: NONE, fits_f16: true };

    /// Takes note of a value in the frame, and rounds it.
    pub fn add(&mut self, value: f32) -> u16 {
        self.fits_f16 &= value.abs() <= F16_MAX;
        let (value, Squares { vector, residual }) = (within_f16(value), self.squares);
        let lost = value - from_f16(to_f16(value));
        self.squares = Squares { vector: fma(value, value, vector), residual: fma(lost, lost, residual) };
        to_f16(value)
    }

    /// The findings of a whole team.
    pub fn of_team<const LANES: u32>(self) -> Self {
        let Squares { vector, residual } = self.squares;
        Self {
            squares: Squares { vector: warp::team_sum::<LANES>(vector), residual: warp::team_sum::<LANES>(residual) },
            bad_column: warp::team_min::<LANES>(self.bad_column),
            fits_f16: warp::team_min::<LANES>(self.fits_f16.into()) == 1,
        }
    }
}

impl Frame {
    pub fn padded_dim(&self) -> u32 {
        self.steps * STEP_DIMS
    }

    /// Where a vector's first cell is, among tiles of `tile_rows` rows.
    pub fn cells_of(&self, tiles: Global<Cell>, tile_rows: u32, slot: u32) -> Global<Cell> {
        tiles.row(slot / tile_rows.max(1), 2 * self.steps * tile_rows).skip(slot % tile_rows.max(1))
    }

    /// Writes `(row - centre) * factor` in f16, with 0 for whatever is out of range. A team of `LANES` lanes calls,
    /// and every team of the warp. `seen` gets each group of four elements as it was read.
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
        if self.measure == Measure::L2 { self.scale } else { inverse_norm::<LANES>(query, 4 * self.steps) }
    }

    pub fn row_slack(&self, squares: Squares) -> f32 {
        row_slack(self.measure, squares, self.padded_dim()) + lift_slack(self.lift, self.padded_dim())
    }

    /// A packed row's upper and lower bias.
    pub fn row_biases(&self, packed: &Packed) -> (f32, f32) {
        let bias = self.lift - if self.measure == Measure::L2 { 0.5 * packed.squares.vector } else { 0.0 };
        let slack = self.row_slack(packed.squares);
        if packed.fits_f16 { (bias + slack, bias - slack) } else { (ALWAYS, f32::NEG_INFINITY) }
    }

    /// Packs a row into its slot. A team of eight lanes calls. Also returns the factor that it took.
    pub fn pack_row(&self, row: Row, tiles: Global<Cell>, slot: u32) -> (Packed, f32) {
        let factor =
            if self.measure == Measure::Cosine { inverse_norm::<TEAM>(row, 4 * self.steps) } else { self.scale };
        (self.pack::<TEAM>(row, factor, (self.cells_of(tiles, TILE_ROWS, slot), TILE_ROWS), |_, _| ()), factor)
    }

    /// A packed query's slack, or infinity if its scores say nothing.
    pub fn query_slack(&self, packed: &Packed, factor: f32) -> f32 {
        let gain = if self.measure == Measure::Cosine { 1.0 } else { f64::from(factor) * f64::from(self.scale) };
        let slack = query_slack(self.measure, packed.squares, self.padded_dim(), gain);
        let is_useful = packed.bad_column == NONE && packed.fits_f16 && factor > 0.0 && slack < USELESS_SLACK;
        if is_useful { slack } else { f32::INFINITY }
    }
}

/// What a product starts from, for each slot. Minus infinity takes a slot out of every search.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Biases {
    /// With this, a score is at least the true one, less the query's slack.
    pub upper: Global<f32>,
    /// With this, it is at most the true one, plus the query's slack.
    pub lower: Global<f32>,
}

/// Packs an index's rows. A team of eight lanes owns a slot, and the grid covers whole tiles.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct PackRows {
    pub rows: Rows,
    pub count: u32,
    /// Slot `s` gets row `s * hop % count`, so any run of slots is a fair sample however the rows were sorted.
    pub hop: u32,
    /// If present, that is a place in this list of rows.
    pub chosen: Global<u32>,
    pub frame: Frame,
    pub tiles: Global<Cell>,
    pub biases: Biases,
    /// The upper bias less the lower.
    pub widths: Global<f32>,
    pub row_of_slot: Global<u32>,
    /// By row; for cosine only.
    pub inverse_norms: Global<f32>,
    /// If present, lowered to the position of any element beyond the frame's limit.
    pub first_bad: Global<u64>,
}

kernel!(rows_pack<A>(PackRows), threads: 256, blocks: 4, run: pack_rows);

fn pack_rows(args: PackRows) {
    let frame = args.frame;
    let slot = block::grid_team::<TEAM>();
    // Slots past the end repeat a row, so that every lane reaches the shuffles. Their bias rules them out.
    let row = u64::from(slot) * u64::from(args.hop) % u64::from(args.count.max(1));
    let row = if args.chosen.is_present() { args.chosen.get(row).into() } else { row };
    let (packed, factor) = frame.pack_row(args.rows.row(row), args.tiles, slot);
    if !block::thread().is_multiple_of(TEAM) {
        return;
    }
    let (upper, lower) =
        if slot < args.count { frame.row_biases(&packed) } else { (f32::NEG_INFINITY, f32::NEG_INFINITY) };
    args.biases.upper.set(slot, upper);
    args.biases.lower.set(slot, lower);
    if slot < args.count {
        args.widths.set(slot, upper - lower);
        args.row_of_slot.set(slot, row as u32);
        if args.inverse_norms.is_present() {
            args.inverse_norms.set(row, factor);
        }
        if packed.bad_column != NONE && args.first_bad.is_present() {
            args.first_bad.atomic_min(0, row * args.rows.dim + u64::from(packed.bad_column));
        }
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
    /// If absent, a slot is a row.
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
