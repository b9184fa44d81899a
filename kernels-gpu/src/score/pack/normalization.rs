//! Centring and scaling vectors for the tile's format, and the biases and slacks that follow from it.

use nearwarp_simt::math::sqrt;
use nearwarp_simt::matrix::{Cell, TileFormat};
use nearwarp_simt::{Global, unroll, warp};

use super::rounding::{CLIPPED_MAX, Packed};
use crate::NONE;
use crate::metric::{Metric, TEAM, inverse_norm};
use crate::rows::Row;
use crate::score::bound::{Squares, centring_slack, evaluation_slack, int8_slack, lift_slack, row_slack};
use crate::score::integers::{self, ceiling, to_sum};

/// The upper bias of a row that f16 cannot hold. It passes every threshold, so the f32 evaluation decides.
const ALWAYS: f32 = 1e37;
/// An l2 query is shrunk if it is more than this many times as long as a typical row, or has a value that is as far
/// beyond [`SHRUNK_LARGEST`]. Its slack would otherwise grow with the square of the excess.
const MAX_QUERY_EXCESS: f32 = 1.4;
const SHRUNK_LARGEST: f32 = 105.0;
/// With a slack above this, the first pass would keep every row.
const USELESS_SLACK: f32 = 1e30;

/// How vectors are centred and scaled before they are rounded to the tile's format.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Normalization {
    /// If present, this is subtracted from every row. Under cosine, vectors are given unit length first. It is padded
    /// with zeros to whole steps.
    pub centre: Global<[f32; 4]>,
    /// Whether queries are centred too, so that a score stands for a squared distance. Unless the metric is L2, they
    /// are given unit length first. Products of near unit vectors would keep few of the digits that tell them apart.
    pub scores_distances: bool,
    /// Whether int8 scores are taken as they are, with no slack. Searches then rank by them, and are not exact.
    pub is_rough: bool,
    /// The centre's length, times the scale.
    pub centre_length: f32,
    /// For f16, a power of two that brings a typical row near unit length. For int8, the factor that brings nearly
    /// every value into its range, which under cosine applies to rows of unit length.
    pub scale: f32,
    /// For int8, the length of a typical row after that.
    pub typical_length: f32,
    /// The Hamming distance is the squared distance between vectors of zeros and ones. So with [`TileFormat::Bits`] the
    /// metric is L2, there is no centre, and the scale is 1.
    pub format: TileFormat,
    /// Whether int8 scores are to give the exact distances between rounded vectors, as k-means wants. A bias then has
    /// no slack in it, and the length of the row's residual takes the place of the lower one.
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
    /// Lowers the factor of an l2 query that is too long for int8. A whole warp calls.
    pub fn shrink_to_fit(&mut self, query: Row, typical_length: f32) {
        let largest = query.largest::<{ warp::LANES }>(1.0, self.centre) * self.factor;
        let mut square = 0.0;
        warp::for_each::<{ warp::LANES }>(query.quads(), |quad| {
            let values = query.quad(quad.into());
            let centre = self.centre.get(quad);
            unroll!(at in 4 => {
                let value = (values[at] - centre[at]) * self.factor;
                square += value * value;
            });
        });
        let length = sqrt(warp::team_sum::<{ warp::LANES }>(square));
        let excess = (largest / SHRUNK_LARGEST).max(length / typical_length);
        let shrunk = self.factor / excess;
        if excess > MAX_QUERY_EXCESS && largest <= CLIPPED_MAX && shrunk >= f32::MIN_POSITIVE {
            self.factor = shrunk;
        }
    }

    /// The share by which the factor is below the rows' scale, in units of 2^-32. A shrunk query's products are too
    /// small by this share, so its scores are right once the same share of each row's `|y|²/2` is added back.
    pub fn shrinkage(&self, scale: f32) -> u32 {
        ((1.0 - f64::from(self.factor) / f64::from(scale)) * (1u64 << 32) as f64) as u32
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

    fn has_integer_sums(&self) -> bool {
        self.format != TileFormat::F16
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
            if self.has_integer_sums() {
                let bytes = if self.is_int8() {
                    scaled.map(|value| packed.add_byte(value))
                } else {
                    packed.add_bits(values.map(|value| value as u8))
                };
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
        let dim = self.padded_dim();
        match self.format {
            TileFormat::F16 => row_slack(self.scores_distances, squares, dim) + lift_slack(self.lift, dim),
            TileFormat::Int8 => int8_slack(squares, self.typical_length, dim),
            TileFormat::Bits => 0.0,
        }
    }

    /// A packed row's upper and lower bias, as scores.
    pub(super) fn row_biases(&self, packed: &Packed, inverse_norm: f32) -> (f32, f32) {
        let mut bias = self.lift - if self.scores_distances { 0.5 * packed.squares.vector } else { 0.0 };
        let mut slack = if self.is_rough { 0.0 } else { self.row_slack(packed.squares) };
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
            _ if fits && slack - bias < integers::LIMIT => (ceiling(bias + slack), -ceiling(slack - bias)),
            _ if self.is_rough => (f32::NEG_INFINITY, f32::NEG_INFINITY),
            _ => (integers::ALWAYS, f32::NEG_INFINITY),
        }
    }

    /// The accumulator that starts from a bias.
    pub(super) fn start_of(&self, bias: f32) -> f32 {
        if self.has_integer_sums() && bias > f32::NEG_INFINITY { to_sum(bias) } else { bias }
    }

    /// Packs a row into its cells. Under cosine, it also returns one over the row's length. A team of eight lanes
    /// calls.
    pub fn pack_row(&self, row: Row, cells: (Global<Cell>, u32)) -> (Packed, f32) {
        let mapping = self.row_mapping::<TEAM>(row);
        (self.pack::<TEAM>(row, mapping, cells, |_, _| ()), mapping.inverse_norm)
    }

    /// The offset and the gain with which a cost stands for the score `offset - gain * cost` of a packed query. The
    /// offset is minus infinity where it is not known. A whole warp calls.
    pub fn conversion(&self, query: Row, packed: &Packed, mapping: Mapping) -> (f64, f64) {
        let gain = f64::from(mapping.factor) * f64::from(self.scale);
        let half_square = 0.5 * f64::from(packed.squares.vector);
        let (offset, gain) = match self.metric {
            Metric::L2 => (half_square * f64::from(self.scale) / f64::from(mapping.factor), 0.5 * gain),
            Metric::Cosine if self.scores_distances => (half_square, gain),
            Metric::InnerProduct if !self.scores_distances => (-gain * self.product_with_centre(query), gain),
            Metric::Cosine if mapping.inverse_norm > 0.0 => {
                let gain = gain / f64::from(mapping.inverse_norm);
                (gain, gain)
            }
            _ => (f64::NEG_INFINITY, 0.0),
        };
        // Unsigned rows have 128 added to each value.
        let shift = if mapping.is_unsigned { 128 * packed.rounded_sum as i32 } else { 0 };
        (offset + f64::from(shift), gain)
    }

    /// A whole warp calls.
    fn product_with_centre(&self, query: Row) -> f64 {
        if !self.centre.is_present() {
            return 0.0;
        }
        let mut product = 0.0;
        warp::for_each::<{ warp::LANES }>(query.quads(), |quad| {
            let values = query.quad(quad.into());
            let centre = self.centre.get(quad);
            unroll!(at in 4 => { product += f64::from(values[at]) * f64::from(centre[at]) });
        });
        warp::team_sum_f64::<{ warp::LANES }>(product)
    }

    /// The slack of a packed query. It is infinite if its scores cannot rule any row out.
    pub fn query_slack(&self, packed: &Packed, mapping: Mapping) -> f32 {
        let dim = self.padded_dim();
        let row_gain = f64::from(self.scale);
        // Under cosine, a query is never longer than a row.
        let own_gain = f64::from(mapping.to_unit) * f64::from(mapping.factor);
        let gain = row_gain * if self.metric == Metric::Cosine { row_gain } else { own_gain };
        let rounding = match self.format {
            _ if self.is_rough => 0.0,
            TileFormat::Int8 | TileFormat::Bits => self.row_slack(packed.squares),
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
