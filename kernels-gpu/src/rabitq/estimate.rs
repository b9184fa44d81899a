//! The one estimate of a cost, from a row's code and a query's rounded residual.

use nearwarp_simt::math::{dot_bytes, fma};
use nearwarp_simt::matrix::TileFormat;
use nearwarp_simt::{Global, warp};

use super::Quantizer;
use super::layout::BYTES;
use super::residual::Residual;
use crate::code_tile::{CodeScorer, LANE_ROWS, QueryTerms};
use crate::metric::{Metric, TEAM};

/// The codes of an index, and a batch of rotated queries.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Estimator {
    pub quantizer: Quantizer,
    pub codes: Global<u32>,
    pub queries: Global<[f32; 4]>,
}

const LARGEST_BYTE: f32 = 127.0;
/// Adding this rounds a small number, and leaves it in the low bits of the sum. A conversion takes four times as long.
const ROUNDER: f32 = (3 << 22) as f32;

impl Estimator {
    /// The cost that a score stands for. An estimate may leave the metric's range, and is then brought back into it.
    pub(super) fn cost(&self, score: f32) -> f32 {
        match self.quantizer.metric {
            Metric::L2 => (-2.0 * score).clamp(0.0, f32::MAX),
            Metric::InnerProduct => -score,
            Metric::Cosine => (-score).clamp(0.0, 2.0),
        }
    }

    /// The inverse of [`Self::cost`], within the metric's range.
    pub(crate) fn score_of(metric: Metric, cost: f32) -> f32 {
        if metric == Metric::L2 { -0.5 * cost } else { -cost }
    }

    /// [`CodeScorer::prepare`], with a choice of how many quads each lane keeps in registers.
    #[inline(always)]
    pub(super) fn prepare_holding<const LANES: u32, const HELD: usize>(
        &self,
        query: u32,
        list: u32,
        write: impl Fn(u32, u32),
    ) -> QueryTerms {
        let Quantizer { layout, metric, .. } = self.quantizer;
        let residual = Residual::<LANES, HELD>::new(&self.quantizer, self.queries.row(query, layout.quads()), list);
        let scale = residual.scale_to(LARGEST_BYTE);
        let mut sum = 0;
        residual.for_each(|quad, values| {
            let word = u32::from_le_bytes(values.map(|value| fma(value, scale, ROUNDER).to_bits() as u8));
            sum = dot_bytes(word, BYTES, sum);
            write(quad, word);
        });
        // The unpacked bytes are more than the centred levels by half of this, which the sums start without.
        let excess = (1 << layout.bits) - 1 - 2 * layout.byte_offset();
        let start = -(excess * warp::team_count::<LANES>(sum as u32) as i32 / 2);
        let (constant, weight) = match metric {
            // Half of the squared distance cannot overflow on the way.
            Metric::L2 => (-0.5 * residual.square, -0.5),
            Metric::InnerProduct => (0.0, residual.share),
            Metric::Cosine => (-1.0, residual.share),
        };
        QueryTerms { start: start as u32, terms: [constant, weight, residual.largest / LARGEST_BYTE] }
    }

    pub(super) fn code(&self, slot: u32) -> Global<u32> {
        self.codes.row(slot, self.quantizer.layout.words())
    }
}

impl CodeScorer for Estimator {
    const FORMAT: TileFormat = TileFormat::Int8;
    type Words = [u32; 3];

    fn steps(&self) -> u32 {
        self.quantizer.layout.steps
    }

    /// A team holds all of a query of 128 dimensions, and a warp all of one of 1,024.
    #[inline(always)]
    fn prepare<const LANES: u32>(&self, query: u32, list: u32, write: impl Fn(u32, u32)) -> QueryTerms {
        match LANES {
            TEAM => self.prepare_holding::<LANES, 4>(query, list, write),
            _ => self.prepare_holding::<LANES, 8>(query, list, write),
        }
    }

    /// Scores that [`Self::cost`] brings to one end of the metric's range all tie.
    fn with_ties(&self, threshold: f32) -> f32 {
        match self.quantizer.metric {
            Metric::InnerProduct => threshold,
            Metric::Cosine if threshold <= -2.0 => f32::MIN,
            _ => threshold.min(0.0),
        }
    }

    /// Only the start of a long code is fetched. Its loads then run far enough ahead of its products.
    #[inline(always)]
    fn prefetch(&self, slot: u32) {
        self.code(slot).prefetch(0);
    }

    #[inline(always)]
    fn load(&self, slot: u32, step: u32, pair: u32) -> [[u32; 3]; 4] {
        let layout = self.quantizer.layout;
        let first = self.codes.skip(u64::from(slot) * u64::from(layout.words())).skip(step * layout.bits);
        LANE_ROWS.map(|row| layout.load(first.skip(row * layout.words()), pair))
    }

    #[inline(always)]
    fn unpack(&self, words: [u32; 3], _: u32, _: u32, pair: u32) -> [u32; 2] {
        self.quantizer.layout.unpack(words, pair)
    }

    #[inline(always)]
    fn factors(&self, slot: u32) -> [f32; 2] {
        let factors = self.code(slot).skip(self.quantizer.layout.level_words()).cast::<f32>();
        if self.quantizer.layout.bits.is_multiple_of(2) {
            factors.cast().get(0)
        } else {
            [factors.get(0), factors.get(1)]
        }
    }

    #[inline(always)]
    fn score(sum: u32, [factor, own]: [f32; 2], [constant, weight, gain]: [f32; 3]) -> f32 {
        fma(gain, factor * sum as i32 as f32, fma(weight, own, constant))
    }
}
