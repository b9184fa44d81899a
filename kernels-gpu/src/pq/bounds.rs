//! The biases of decoded rows, which are stored with their codes.

use nearwarp_simt::math::{fma, from_f16, sqrt, sqrt_f64};
use nearwarp_simt::{Global, block, kernel, warp};

use super::Coded;
use super::lookup::Split;
use crate::metric::{Metric, TEAM};
use crate::score::bound::{MIN_NORMAL_F16, Squares, sum_slack};
use crate::score::pack::{Normalization, Packed, RowBounds, within_f16};

/// Works out the biases of the decoded rows in some slots. They hold for a row that is rounded to f16 whole, as the
/// score tile has it, and for one that is [`Split`], as the code tile has it. A team owns a slot.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct BoundCodes {
    pub coded: Coded,
    pub slots: Global<u32>,
    pub len: u32,
    pub normalization: Normalization,
    pub bounds: RowBounds,
}

kernel!(pq_bounds<A>(BoundCodes), threads: 256, blocks: 4, run: bound_codes);

/// Calls `body` with each of this lane's share of a row's dimensions, its origin's value and its codeword's.
fn for_each_value(coded: &Coded, slot: u32, mut body: impl FnMut(u32, f32, f32)) {
    let books = coded.books;
    let list = coded.lists.list_of(slot);
    warp::for_each::<TEAM>(books.subspaces, |subspace| {
        let codeword = books.codeword(list, subspace, books.code(coded.codes_of(slot), subspace));
        let first = subspace * books.len;
        (0..books.len).for_each(|at| body(first + at, books.origin(list).get(first + at), codeword.get(at)));
    })
}

/// One over the length of a decoded row. A team calls.
fn inverse_norm(coded: &Coded, slot: u32) -> f32 {
    let mut squares = 0.0;
    for_each_value(coded, slot, |_, origin, codeword| {
        let value = f64::from(origin + codeword);
        squares += value * value;
    });
    let norm = sqrt_f64(warp::team_sum_f64::<TEAM>(squares));
    if norm >= f64::from(f32::MIN_POSITIVE) { (1.0 / norm) as f32 } else { 0.0 }
}

/// The sums of the squares of a split row's parts, and of how far they are from the row.
#[derive(Default)]
struct SplitSquares {
    origin: f32,
    codewords: f32,
    centre: f32,
    residual: f32,
}

impl SplitSquares {
    fn add(&mut self, origin: f32, codeword: f32, centre: f32, lost: f32) {
        self.origin = fma(origin, origin, self.origin);
        self.codewords = fma(codeword, codeword, self.codewords);
        self.centre = fma(centre, centre, self.centre);
        self.residual = fma(lost, lost, self.residual);
    }

    /// The squares that give the row's slack. The parts may cancel, but their rounding errors do not, so their lengths
    /// are added. A team calls.
    fn of_team(&self, row_factor: f32) -> Squares {
        let [origin, codewords, centre] =
            [self.origin, self.codewords, self.centre].map(|square| sqrt(warp::team_sum::<TEAM>(square)));
        // The factor also magnifies what tensor cores lose on subnormal values.
        let length = row_factor * (origin + codewords + MIN_NORMAL_F16) + centre;
        Squares { vector: length * length, residual: warp::team_sum::<TEAM>(self.residual) }
    }
}

/// In a narrow cone, a query's slack covers the rounding of sums as deep as a row's. An estimate's are deeper by up to
/// the length of a subspace.
fn slack_of_long_terms(normalization: &Normalization, subspace_dim: u32) -> f32 {
    let magnitude = match normalization.metric {
        Metric::Cosine if normalization.scores_distances => normalization.scale * normalization.scale,
        Metric::InnerProduct => normalization.centre_length,
        _ => 0.0,
    };
    sum_slack(subspace_dim, magnitude)
}

fn bound_codes(BoundCodes { coded, slots, len, normalization, bounds }: BoundCodes) {
    let team = block::grid_team::<TEAM>();
    let slot = slots.get(team.min(len - 1));
    let to_unit = if normalization.metric == Metric::Cosine { inverse_norm(&coded, slot) } else { 1.0 };
    let split = Split(normalization);
    let row_factor = split.row_factor(|| to_unit);
    let mut packed = Packed::NOTHING;
    let mut parts = SplitSquares::default();
    for_each_value(&coded, slot, |dim, origin, codeword| {
        let value = ((origin + codeword) * to_unit - split.centre(dim)) * normalization.scale;
        packed.add(value);
        let origin = split.origin(dim, origin);
        let codeword = from_f16(split.codeword(codeword));
        let centre = (row_factor - 1.0) * split.scaled_centre(dim);
        parts.add(origin, codeword, centre, fma(-row_factor, origin + codeword, within_f16(value) - centre));
    });
    let packed = packed.of_team::<TEAM>();
    let split_slack = normalization.row_slack(parts.of_team(row_factor));
    if team < len && block::thread().is_multiple_of(TEAM) {
        bounds.record(slot, slot, &normalization, &packed, to_unit);
        let for_split = (split_slack - normalization.row_slack(packed.squares)).max(0.0);
        bounds.biases.widen(slot, for_split + slack_of_long_terms(&normalization, coded.books.len));
    }
}
