//! Making tiles from rows of any type.
//!
//! A tile is a sequence of *slabs*, each holding 16 bytes of all its rows. That is the layout of shared memory
//! too, so any run of dimensions is one contiguous copy.

use nearwarp_simt::math::{fma, from_f16, round, sqrt, to_f16};
use nearwarp_simt::matrix::{Cell, TileFormat};
use nearwarp_simt::{Global, block, kernel, unroll, warp};

use super::TILE_ROWS;
use super::bound::{Squares, centring_slack, evaluation_slack, int8_slack, lift_slack, residual_length, row_slack};
use super::integers::{self, ceiling, to_sum};
use crate::NONE;
use crate::metric::{Metric, TEAM, inverse_norm};
use crate::rows::{Format, Row, SlotRows};

const F16_MAX: f32 = 65504.0;
/// The upper bias of a row that f16 cannot hold. It passes every threshold, so the f32 evaluation decides.
const ALWAYS: f32 = 1e37;
/// A value beyond this is not even clipped to int8, so that the squares of residuals cannot overflow.
const CLIPPED_MAX: f32 = 1e6;
/// An l2 query with a value beyond the first of these is shrunk, until its largest is the second.
const MAX_CLIPPED_QUERY: f32 = 160.0;
const SHRUNK_LARGEST: f32 = 96.0;
/// A row in int8 is *loose* if its slack is more than this share of a typical squared length. It is then a candidate
/// for most queries.
const LOOSE_SLACK: f32 = 1.0 / 8.0;
/// With a slack above this, the first pass would keep every row.
const USELESS_SLACK: f32 = 1e30;

/// How vectors are centred and scaled before they are rounded to the tile's format.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Normalization {
    /// If present, this is subtracted from every row. Under cosine, vectors are given unit length first. It is padded
    /// with zeros to whole steps.
    pub centre: Global<[f32; 4]>,
    /// Whether queries are centred too, so that a score stands for a squared distance. Unless the metric is L2, they are
    /// given unit length first. Products of near unit vectors would keep few of the digits that tell them apart.
    pub scores_distances: bool,
    /// The centre's length, times the scale.
    pub centre_length: f32,
    /// For f16, a power of two that brings a typical row near unit length. For int8, the factor that brings nearly
    /// every value into its range, which under cosine applies to rows of unit length.
    pub scale: f32,
    /// For int8, the length of a typical row after that.
    pub typical_length: f32,
    pub format: TileFormat,
    /// Whether int8 scores are to give the exact distances between rounded vectors, as k-means wants. A bias then has no
    /// slack in it, and the length of the row's residual takes the place of the lower one.
    pub rounds_distances: bool,
    /// A constant that is added to every score.
    pub lift: f32,
    /// The largest magnitude that cannot overflow a distance.
    pub limit: f32,
    /// The padded dimension, in steps of the format.
    pub steps: u32,
    pub metric: Metric,
}

/// How one vector is normalized: each value becomes `(value * to_unit - centre) * factor`.
#[derive(Clone, Copy)]
pub struct Mapping {
    to_unit: f32,
    centre: Global<[f32; 4]>,
    factor: f32,
    /// One over the vector's length, or 1 if the metric has no use for that.
    pub inverse_norm: f32,
    /// In int8, whether 128 is added to the rounded values, as unsigned [`super::ByteRows`] need. Padding stays 0.
    pub is_unsigned: bool,
}

impl Mapping {
    /// Lowers the factor of an l2 query that int8 would clip badly. A whole warp calls.
    pub fn shrink_to_fit(&mut self, query: Row) {
        let largest = query.largest::<{ warp::LANES }>(1.0, self.centre) * self.factor;
        let shrunk = self.factor * (SHRUNK_LARGEST / largest);
        if largest > MAX_CLIPPED_QUERY && largest <= CLIPPED_MAX && shrunk >= f32::MIN_POSITIVE {
            self.factor = shrunk;
        }
    }

    /// The share by which the factor is below the rows' scale, in units of 2^-32. A shrunk query's products are too
    /// small by this share, so its scores are right once the same share of each row's `|y|²/2` is added back.
    pub fn shrinkage(&self, scale: f32) -> u32 {
        ((1.0 - f64::from(self.factor) / f64::from(scale)) * (1u64 << 32) as f64) as u32
    }
}

/// What packing one vector found.
pub struct Packed {
    pub squares: Squares,
    /// In int8, the squared length of the rounded vector, and that of the residual's values that were not clipped.
    pub rounded_square: u32,
    rounding_square: f32,
    /// In int8, the sum of the rounded values, which wraps.
    rounded_sum: u32,
    /// The first column that is NaN or beyond the limit, or [`NONE`].
    pub bad_column: u32,
    /// Whether the format could take every value.
    pub fits: bool,
}

/// Returns the value, or 0 if f16 cannot hold it.
pub fn within_f16(value: f32) -> f32 {
    if value.abs() <= F16_MAX { value } else { 0.0 }
}

impl Packed {
    pub const NOTHING: Self = Self {
        squares: Squares { vector: 0.0, residual: 0.0 },
        rounded_square: 0,
        rounding_square: 0.0,
        rounded_sum: 0,
        bad_column: NONE,
        fits: true,
    };

    /// Rounds one normalized value to f16, and adds it to the sums of squares.
    pub fn add(&mut self, value: f32) -> u16 {
        self.fits &= value.abs() <= F16_MAX;
        let value = within_f16(value);
        self.add_squares(value, from_f16(to_f16(value)));
        to_f16(value)
    }

    /// The same for int8. A value beyond its range is clipped, which only makes the residual longer.
    fn add_byte(&mut self, value: f32) -> u8 {
        let fits = value.abs() <= CLIPPED_MAX;
        self.fits &= fits;
        let rounded = round(value).clamp(-128.0, 127.0);
        if fits {
            self.add_squares(value, rounded);
        }
        let lost = value.clamp(-128.0, 127.0) - rounded;
        self.rounding_square = fma(lost, lost, self.rounding_square);
        let whole = rounded as i32;
        self.rounded_square += (whole * whole) as u32;
        self.rounded_sum = self.rounded_sum.wrapping_add_signed(whole);
        whole as u8
    }

    /// A little more than the length of the residual, which is infinite if the vector did not fit.
    pub fn residual(&self) -> f32 {
        if self.fits { residual_length(self.squares) } else { f32::INFINITY }
    }

    /// The same for the part of the residual that does not come from clipping.
    pub fn rounding(&self) -> f32 {
        residual_length(Squares {
            vector: self.rounded_square as f32 + self.rounding_square,
            residual: self.rounding_square,
        })
    }

    fn add_squares(&mut self, value: f32, rounded: f32) {
        let Squares { vector, residual } = self.squares;
        let lost = value - rounded;
        self.squares = Squares { vector: fma(value, value, vector), residual: fma(lost, lost, residual) };
    }

    /// Combines what the lanes of a team found.
    pub fn of_team<const LANES: u32>(self) -> Self {
        let Squares { vector, residual } = self.squares;
        Self {
            squares: Squares { vector: warp::team_sum::<LANES>(vector), residual: warp::team_sum::<LANES>(residual) },
            rounded_square: warp::team_count::<LANES>(self.rounded_square),
            rounding_square: warp::team_sum::<LANES>(self.rounding_square),
            rounded_sum: warp::team_count::<LANES>(self.rounded_sum),
            bad_column: warp::team_min::<LANES>(self.bad_column),
            fits: warp::team_min::<LANES>(self.fits.into()) == 1,
        }
    }
}

impl Normalization {
    pub fn padded_dim(&self) -> u32 {
        self.steps * self.format.step_dims()
    }

    pub fn quads(&self) -> u32 {
        self.padded_dim() / 4
    }

    fn is_int8(&self) -> bool {
        self.format == TileFormat::Int8
    }

    /// Where a vector's first cell is, among tiles of `tile_rows` rows.
    pub fn cells_of(&self, tiles: Global<Cell>, tile_rows: u32, slot: u32) -> Global<Cell> {
        tiles.row(slot / tile_rows.max(1), 2 * self.steps * tile_rows).skip(slot % tile_rows.max(1))
    }

    /// Writes the normalized vector in the tile's format, with 0 for any value that is out of range. Each team of
    /// `LANES` lanes packs one vector, and every team of the warp must call. `seen` gets each quad as it was read.
    pub fn pack<const LANES: u32>(
        &self,
        row: Row,
        mapping: Mapping,
        (cells, tile_rows): (Global<Cell>, u32),
        mut seen: impl FnMut(u32, [f32; 4]),
    ) -> Packed {
        let mut packed = Packed::NOTHING;
        let mut quad = warp::lane() % LANES;
        while quad < self.quads() {
            let values = row.quad(quad.into());
            let centre = if mapping.centre.is_present() { mapping.centre.get(quad) } else { [0.0; 4] };
            seen(quad, values);
            let mut scaled = [0.0; 4];
            unroll!(at in 4 => {
                let allowed = values[at].abs() <= self.limit;
                packed.bad_column = packed.bad_column.min(if allowed { NONE } else { 4 * quad + at as u32 });
                scaled[at] = (values[at] * mapping.to_unit - centre[at]) * mapping.factor;
            });
            if self.is_int8() {
                let bytes = scaled.map(|value| packed.add_byte(value));
                let signs = if mapping.is_unsigned && quad < row.quads() { 0x8080_8080 } else { 0 };
                if cells.is_present() {
                    cells.skip(quad / 4 * tile_rows).cast().set(quad % 4, u32::from_le_bytes(bytes) ^ signs);
                }
            } else {
                let halves = scaled.map(|value| u32::from(packed.add(value)));
                let words = [halves[0] | halves[1] << 16, halves[2] | halves[3] << 16];
                cells.skip(quad / 2 * tile_rows).cast().set(quad % 2, words);
            }
            quad += LANES;
        }
        packed.of_team::<LANES>()
    }

    /// How a row is normalized. Every team of `LANES` lanes in the warp calls.
    fn row_mapping<const LANES: u32>(&self, row: Row) -> Mapping {
        let is_cosine = self.metric == Metric::Cosine;
        let needs_length = is_cosine || self.metric == Metric::InnerProduct && self.scores_distances;
        let inverse_norm = if needs_length { inverse_norm::<LANES>(row, self.quads()) } else { 1.0 };
        let to_unit = if is_cosine { inverse_norm } else { 1.0 };
        Mapping { to_unit, centre: self.centre, factor: self.scale, inverse_norm, is_unsigned: false }
    }

    /// How a query is normalized. Its length does not change the order of its products, so f16 makes that 1. int8 makes
    /// it that of a typical row, or less if a value would otherwise be clipped. Every team in the warp calls.
    pub fn query_mapping<const LANES: u32>(&self, query: Row) -> Mapping {
        let inverse_norm = if self.metric == Metric::L2 { 1.0 } else { inverse_norm::<LANES>(query, self.quads()) };
        if self.scores_distances {
            return Mapping {
                to_unit: inverse_norm,
                centre: self.centre,
                factor: self.scale,
                inverse_norm,
                is_unsigned: false,
            };
        }
        let mut factor = inverse_norm;
        if self.is_int8() {
            factor = (factor * self.typical_length).min(127.0 / query.largest::<LANES>(1.0, Global::ABSENT));
        }
        Mapping { to_unit: 1.0, centre: Global::ABSENT, factor, inverse_norm, is_unsigned: false }
    }

    pub fn row_slack(&self, squares: Squares) -> f32 {
        if self.is_int8() {
            return int8_slack(squares, self.typical_length, self.padded_dim());
        }
        row_slack(self.scores_distances, squares, self.padded_dim()) + lift_slack(self.lift, self.padded_dim())
    }

    /// A packed row's upper and lower bias, as scores.
    fn row_biases(&self, packed: &Packed, inverse_norm: f32) -> (f32, f32) {
        let mut bias = self.lift - if self.scores_distances { 0.5 * packed.squares.vector } else { 0.0 };
        let mut slack = self.row_slack(packed.squares);
        if self.scores_distances && self.metric != Metric::L2 {
            // A distance stands for a product only once the row's length is allowed for, where that is not 1.
            let square = match self.metric {
                _ if inverse_norm == 0.0 => 0.0,
                Metric::Cosine => 1.0,
                _ => 1.0 / (inverse_norm * inverse_norm),
            };
            let gain = self.scale * self.scale;
            bias += 0.5 * (square - 1.0) * gain;
            slack += centring_slack(self.padded_dim(), (square - 1.0).max(0.0) * gain);
        }
        let fits = packed.fits && slack < USELESS_SLACK;
        match self.format {
            TileFormat::F16 if fits => (bias + slack, bias - slack),
            TileFormat::F16 => (ALWAYS, f32::NEG_INFINITY),
            TileFormat::Int8 if fits && slack - bias < integers::LIMIT => {
                (ceiling(bias + slack), -ceiling(slack - bias))
            }
            TileFormat::Int8 => (integers::ALWAYS, f32::NEG_INFINITY),
        }
    }

    /// The accumulator that starts from a bias.
    fn start_of(&self, bias: f32) -> f32 {
        if self.is_int8() && bias > f32::NEG_INFINITY { to_sum(bias) } else { bias }
    }

    /// Packs a row into its slot. Under cosine, it also returns one over the row's length. A team of eight lanes calls.
    pub fn pack_row(&self, row: Row, tiles: Global<Cell>, slot: u32) -> (Packed, f32) {
        let mapping = self.row_mapping::<TEAM>(row);
        let cells = (if tiles.is_present() { self.cells_of(tiles, TILE_ROWS, slot) } else { tiles }, TILE_ROWS);
        (self.pack::<TEAM>(row, mapping, cells, |_, _| ()), mapping.inverse_norm)
    }

    /// The offset and the gain with which a cost stands for the score `offset - gain * cost` of a packed query. The
    /// offset is minus infinity where it is not known.
    pub fn conversion(&self, packed: &Packed, mapping: Mapping) -> (f64, f64) {
        let gain = f64::from(mapping.factor) * f64::from(self.scale);
        let half_square = 0.5 * f64::from(packed.squares.vector);
        match self.metric {
            Metric::L2 => (half_square * f64::from(self.scale) / f64::from(mapping.factor), 0.5 * gain),
            Metric::Cosine if self.scores_distances => (half_square, gain),
            Metric::InnerProduct if !self.centre.is_present() => (0.0, gain),
            Metric::Cosine if mapping.inverse_norm > 0.0 => {
                let gain = gain / f64::from(mapping.inverse_norm);
                (gain, gain)
            }
            _ => (f64::NEG_INFINITY, 0.0),
        }
    }

    /// The slack of a packed query. It is infinite if its scores cannot rule any row out.
    pub fn query_slack(&self, packed: &Packed, mapping: Mapping) -> f32 {
        let dim = self.padded_dim();
        let row_gain = f64::from(self.scale);
        // Under cosine, a query is never longer than a row.
        let own_gain = f64::from(mapping.to_unit) * f64::from(mapping.factor);
        let gain = row_gain * if self.metric == Metric::Cosine { row_gain } else { own_gain };
        let rounding = match self.format {
            TileFormat::Int8 => self.row_slack(packed.squares),
            TileFormat::F16 if self.scores_distances => row_slack(true, packed.squares, dim),
            TileFormat::F16 => 0.0,
        };
        let centring = match self.metric {
            Metric::L2 => 0.0,
            _ if self.scores_distances => centring_slack(dim, self.scale * self.scale),
            _ => centring_slack(dim, sqrt(packed.squares.vector) * self.centre_length),
        };
        let slack = rounding + centring + evaluation_slack(self.metric, dim, gain);
        let useless = if self.is_int8() { integers::LIMIT } else { USELESS_SLACK };
        let has_direction = mapping.inverse_norm > 0.0 && mapping.factor > 0.0;
        let is_useful = packed.bad_column == NONE && packed.fits && has_direction && slack < useless;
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

impl Biases {
    /// A little more than `|y|²/2`, for a slot of int8 under l2. It is 0 for one that is ruled out or always passes.
    pub fn half_square(&self, slot: u32) -> u32 {
        let (upper, lower) = (self.upper.get(slot), self.lower.get(slot));
        let doubled = (2 * integers::ZERO as u32 + 6).wrapping_sub(upper.to_bits().wrapping_add(lower.to_bits()));
        if upper.min(lower) > f32::NEG_INFINITY { doubled / 2 } else { 0 }
    }

    /// A slot's upper bias minus its lower one.
    pub fn width(&self, format: TileFormat, slot: u32) -> f32 {
        let (upper, lower) = (self.upper.get(slot), self.lower.get(slot));
        match format {
            TileFormat::Int8 if lower > f32::NEG_INFINITY => upper.to_bits().wrapping_sub(lower.to_bits()) as f32,
            _ => upper - lower,
        }
    }
}

/// What the first pass needs to know about each packed row, besides its values.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct RowBounds {
    pub biases: Biases,
    /// One over each row's length, by row and not by slot. It is present only for cosine.
    pub inverse_norms: Global<f32>,
}

impl RowBounds {
    /// Stores the bounds of a row that was packed into `slot`, and returns their width. `factor` is its inverse norm.
    pub fn record(&self, slot: u32, row: u32, normalization: &Normalization, packed: &Packed, factor: f32) -> f32 {
        if normalization.rounds_distances {
            let bias = f32::from_bits(integers::ZERO as u32 - packed.rounded_square / 2);
            self.biases.upper.set(slot, bias);
            self.biases.lower.set(slot, packed.residual());
            return 0.0;
        }
        let (upper, lower) = normalization.row_biases(packed, factor);
        self.biases.upper.set(slot, normalization.start_of(upper));
        self.biases.lower.set(slot, normalization.start_of(lower));
        if self.inverse_norms.is_present() {
            self.inverse_norms.set(row, factor);
        }
        upper - lower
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
    /// This is absent for [`super::ByteRows`], which need only their bounds.
    pub tiles: Global<Cell>,
    pub bounds: RowBounds,
    /// If present, this is lowered to the position of the first element that is NaN or beyond the limit.
    pub first_bad: Global<u64>,
    /// If present, counts the rows that are loose.
    pub loose_rows: Global<u32>,
    /// If present, this is lowered to the inverted bits of each row's [`Packed::rounding`].
    pub longest_rounding: Global<u64>,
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
    let width = args.bounds.record(slot, if is_mapped { row } else { slot }, &args.normalization, &packed, factor);
    if !args.tiles.is_present() && args.rows.first.format == Format::U8 {
        // Tensor cores will add 128 times the sum of the row's unsigned values to each of its scores.
        let excess = 128 * packed.rounded_sum.wrapping_add(128 * args.rows.first.dim as u32);
        let reduce = |biases: Global<f32>| biases.set(slot, f32::from_bits(biases.get(slot).to_bits() - excess));
        reduce(args.bounds.biases.upper);
        reduce(args.bounds.biases.lower);
    }
    let typical_length = args.normalization.typical_length;
    if args.loose_rows.is_present() && width > 2.0 * LOOSE_SLACK * typical_length * typical_length {
        args.loose_rows.atomic_add(0, 1);
    }
    if args.longest_rounding.is_present() {
        args.longest_rounding.atomic_min(0, (!packed.rounding().to_bits()).into());
    }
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
