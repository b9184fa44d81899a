//! The one estimate of a cost, from a row's code and a query's rounded residual.

use nearwarp_simt::math::{fma, round};
use nearwarp_simt::matrix::TileFormat;
use nearwarp_simt::{Global, warp};

use super::Quantizer;
use crate::code_tile::{CodeScorer, QueryTerms};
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
/// A lane brings a query near in pieces of this many quads.
const LINE_QUADS: u32 = 8;

impl Estimator {
    /// The cost that a score stands for. An estimate may leave the metric's range, and is then brought back into it.
    pub(super) fn cost(&self, score: f32) -> f32 {
        match self.quantizer.metric {
            Metric::L2 => (-2.0 * score).clamp(0.0, f32::MAX),
            Metric::InnerProduct => -score,
            Metric::Cosine => (-score).clamp(0.0, 2.0),
        }
    }
}

impl CodeScorer for Estimator {
    const FORMAT: TileFormat = TileFormat::Int8;
    type Cursor = Global<u32>;
    type Words = [u32; 3];

    fn steps(&self) -> u32 {
        self.quantizer.layout.steps
    }

    #[inline(always)]
    fn prepare(&self, query: u32, list: u32, write: impl Fn(u32, u32)) -> QueryTerms {
        let Quantizer { layout, metric, .. } = self.quantizer;
        let vector = self.queries.row(query, layout.quads());
        warp::for_each::<TEAM>(layout.quads() / LINE_QUADS, |line| vector.prefetch_to_l1(line * LINE_QUADS));
        let residual = self.quantizer.residual(vector, list);
        let scale = residual.scale_to(LARGEST_BYTE);
        let mut sum = 0;
        for step in 0..layout.steps {
            let values = residual.quad(step * TEAM + warp::lane() % TEAM).map(|value| round(value * scale) as i32);
            sum += values[0] + values[1] + values[2] + values[3];
            write(step, u32::from_le_bytes(values.map(|value| value as u8)));
        }
        // The unpacked bytes are more than the centred levels by half of this, which the sums start without.
        let excess = (1 << layout.bits) - 1 - 2 * layout.byte_offset();
        let start = -(excess * warp::team_count::<TEAM>(sum as u32) as i32 / 2);
        let (constant, weight) = match metric {
            // Half of the squared distance cannot overflow on the way.
            Metric::L2 => (-0.5 * residual.square, -0.5),
            Metric::InnerProduct => (0.0, residual.share),
            Metric::Cosine => (-1.0, residual.share),
        };
        QueryTerms { start: start as u32, terms: [constant, weight, residual.largest / LARGEST_BYTE] }
    }

    /// Scores that [`Self::cost`] brings to one end of the metric's range all tie.
    fn with_ties(&self, threshold: f32) -> f32 {
        match self.quantizer.metric {
            Metric::InnerProduct => threshold,
            Metric::Cosine if threshold <= -2.0 => f32::MIN,
            _ => threshold.min(0.0),
        }
    }

    #[inline(always)]
    fn cursor(&self, slot: u32) -> Global<u32> {
        self.codes.row(slot, self.quantizer.layout.words())
    }

    #[inline(always)]
    fn next_step(&self, cursor: Global<u32>) -> Global<u32> {
        cursor.skip(self.quantizer.layout.bits)
    }

    #[inline(always)]
    fn load(&self, cursor: Global<u32>, pair: u32) -> [u32; 3] {
        self.quantizer.layout.load(cursor, pair)
    }

    /// Only the start of a long code is fetched. Its loads then run far enough ahead of its products.
    #[inline(always)]
    fn prefetch(&self, slot: u32) {
        self.cursor(slot).prefetch(0);
    }

    #[inline(always)]
    fn unpack(&self, words: [u32; 3], pair: u32) -> [u32; 2] {
        self.quantizer.layout.unpack(words, pair)
    }

    #[inline(always)]
    fn factors(&self, cursor: Global<u32>) -> [f32; 2] {
        let factors = cursor.cast::<f32>();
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
