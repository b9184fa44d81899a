//! Rounding rows and queries to bytes, with terms that make a pair's score a lower bound on half its cost.
//!
//! Each vector is centred and gets a scale of its own, so no value is ever clipped. `docs/exactness.md` has the proof.
//! Costs are halved so that no sum on the way can overflow.

use super::simd::{QUERY_LIMIT, QueryTerms, RowTerms};
use crate::base::Metric;
use crate::device::{Instructions, Processor};
use crate::store::Normalization;

/// Sums are kept in this many lanes, so that the compiler can make vectors of them.
const LANES: usize = 16;
const ROW_LIMIT: f32 = 127.0;
/// A row's bytes are unsigned, and this one stands for 0.
const ROW_ZERO: u8 = 128;
/// Adding this rounds a small number, and leaves it in the low bits of the sum.
const ROUNDER: f32 = (3 << 22) as f32;
/// A vector with no larger value is rounded to zeros, since its scale would not be a normal number.
const MIN_ROUNDED: f32 = f32::MIN_POSITIVE * 256.0;
/// This covers all that underflow can take from a cost.
const UNDERFLOW: f32 = f32::MIN_POSITIVE;

/// One vector as bytes. Its buffers are kept for the next.
#[derive(Default)]
pub struct Rounded {
    centred: Vec<[f32; LANES]>,
    bytes: Vec<[i8; LANES]>,
    /// What a byte of 1 stands for.
    pub scale: f32,
    /// The lengths of the centred vector and of what rounding took from it.
    pub length: f32,
    pub residual: f32,
    /// The sum of the bytes.
    pub sum: i32,
}

impl Rounded {
    /// Rounds `factor * values - share * centre`, so that its largest magnitude becomes `limit`. An empty centre is 0.
    #[inline(always)]
    pub fn round(&mut self, values: &[f32], factor: f32, (centre, share): (&[f32], f32), limit: f32) {
        self.centred.resize(values.len().div_ceil(LANES), [0.0; LANES]);
        self.bytes.resize(self.centred.len(), [0; LANES]);
        let centred = self.centred.as_flattened_mut().iter_mut().zip(values);
        match centre {
            [] => centred.for_each(|(own, value)| *own = value * factor),
            _ => centred.zip(centre).for_each(|((own, value), centre)| *own = value * factor - share * centre),
        }
        // Magnitudes sort as their bits do, and whole numbers have a quicker maximum.
        let magnitudes = self.centred.as_flattened().iter().map(|value| value.abs().to_bits());
        let largest = f32::from_bits(magnitudes.fold(0, u32::max));
        if largest < MIN_ROUNDED {
            self.bytes.fill([0; LANES]);
            let length = if largest > 0.0 { MIN_ROUNDED * values.len() as f32 } else { 0.0 };
            (self.scale, self.length, self.residual, self.sum) = (0.0, length, length, 0);
            return;
        }
        let per_unit = limit / largest;
        let [mut squares, mut lost_squares, mut sums] = [[0.0f32; LANES]; 3];
        for (values, bytes) in self.centred.iter().zip(&mut self.bytes) {
            for lane in 0..LANES {
                let units = values[lane] * per_unit;
                let shifted = units + ROUNDER;
                let whole = shifted - ROUNDER;
                bytes[lane] = shifted.to_bits() as i8;
                squares[lane] += units * units;
                lost_squares[lane] += (units - whole) * (units - whole);
                sums[lane] += whole;
            }
        }
        self.scale = largest / limit;
        self.length = self.scale * total(squares).sqrt();
        self.residual = self.scale * total(lost_squares).sqrt();
        self.sum = total(sums) as i32;
    }

    /// The bytes, padded with zeros.
    pub fn quads(&self, count: usize) -> &[[i8; 4]] {
        &self.bytes.as_flattened().as_chunks().0[..count]
    }
}

#[inline(always)]
fn total(mut lanes: [f32; LANES]) -> f32 {
    for half in [8, 4, 2, 1] {
        for lane in 0..half {
            lanes[lane] += lanes[lane + half];
        }
    }
    lanes[0]
}

/// The product of two vectors in f32, in an order that is quick and the same on every processor.
#[inline(always)]
pub fn product(first: &[f32], second: &[f32]) -> f32 {
    let len = first.len().min(second.len());
    let (first, first_rest) = first[..len].as_chunks::<LANES>();
    let (second, second_rest) = second[..len].as_chunks::<LANES>();
    let mut sums = [0.0; LANES];
    for (first, second) in first.iter().zip(second) {
        for lane in 0..LANES {
            sums[lane] += first[lane] * second[lane];
        }
    }
    sums.iter_mut().zip(first_rest.iter().zip(second_rest)).for_each(|(sum, (a, b))| *sum += a * b);
    total(sums)
}

#[derive(Clone, Copy)]
pub struct Packer<'a> {
    instructions: Instructions,
    pub metric: Metric,
    pub quads: usize,
    /// This is empty if vectors are not centred.
    centre: &'a [f32],
    centre_length: f32,
    /// The most that rounding can take from a cost's evaluation, relative to the magnitudes of its terms.
    evaluation_error: f32,
}

impl<'a> Packer<'a> {
    pub fn new(processor: &Processor, normalization: &'a Normalization) -> Self {
        let Normalization { metric, dim, .. } = *normalization;
        let centre = normalization.centre.as_ref().map_or(&[][..], |centre| processor.memory(centre).part(0..dim));
        let centre_length = normalization.centre_square.sqrt() as f32;
        let instructions = processor.instructions;
        // Each of the evaluation's eight sums has an eighth of the terms.
        Self { instructions, metric, quads: dim.div_ceil(4), centre, centre_length, evaluation_error: 0.0 }
            .for_sums_of(dim / 8 + 4)
    }

    /// The packer for an evaluation whose longest sum has this many terms.
    pub fn for_sums_of(self, terms: usize) -> Self {
        Self { evaluation_error: (terms + 12) as f32 * f32::EPSILON / 2.0, ..self }
    }

    /// A share of any term that covers its rounding in the evaluation, in the packing and in the tile.
    fn margin(&self) -> f32 {
        4.0 * self.evaluation_error
    }

    /// What is taken off a row's bias to cover rounding.
    #[inline(always)]
    fn row_doubt(&self, length: f32) -> f32 {
        let other_length = match self.metric {
            Metric::InnerProduct => 0.0,
            Metric::Cosine => self.centre_length,
            _ => length,
        };
        0.5 * self.margin() * length * other_length
    }

    /// Packs a row, which under cosine `scale` brings to unit length. Returns its unsigned bytes and its terms.
    pub fn pack_row<'r>(&self, values: &[f32], scale: f32, rounded: &'r mut Rounded) -> (&'r [[u8; 4]], RowTerms) {
        let bias = self.instructions.run(
            #[inline(always)]
            || {
                rounded.round(values, scale, (self.centre, 1.0), ROW_LIMIT);
                rounded.bytes.as_flattened_mut().iter_mut().for_each(|byte| *byte ^= ROW_ZERO as i8);
                match self.metric {
                    Metric::InnerProduct => 0.0,
                    Metric::Cosine => -0.5 * product(rounded.centred.as_flattened(), self.centre),
                    _ => 0.5 * rounded.length * rounded.length,
                }
            },
        );
        let length = rounded.length;
        let residual = (1.0 + self.margin()) * rounded.residual + self.margin() * length;
        let terms = RowTerms { scale: rounded.scale, length, residual, bias: bias - self.row_doubt(length) };
        (bytemuck::cast_slice(rounded.quads(self.quads)), terms)
    }

    /// Packs a query, which under cosine has unit length. Its bytes are left in `rounded`.
    pub fn pack_query(&self, values: &[f32], rounded: &mut Rounded) -> QueryTerms {
        // A short query would be lost in the centre, so under the inner product only the rows are centred.
        let centre = if self.metric == Metric::InnerProduct { &[] } else { self.centre };
        self.instructions.run(
            #[inline(always)]
            || rounded.round(values, 1.0, (centre, 1.0), QUERY_LIMIT),
        );
        let length = rounded.length;
        let along_centre = || values.iter().zip(self.centre).map(|(a, b)| f64::from(*a) * f64::from(*b)).sum::<f64>();
        // The product of the centred vectors counts twice in a squared distance, and once in the other costs.
        let (weight, offset, evaluation_doubt) = match self.metric {
            Metric::InnerProduct => (0.5, -along_centre() as f32, self.margin() * length * self.centre_length),
            Metric::Cosine => (0.5, (1.0 - along_centre()) as f32, self.evaluation_error),
            _ => (1.0, length * length, 0.0),
        };
        let doubt = 0.5 * (self.margin() * offset.abs() + evaluation_doubt) + UNDERFLOW;
        let widened = weight * (1.0 + self.margin());
        QueryTerms {
            start: -i32::from(ROW_ZERO) * rounded.sum,
            gain: -weight * rounded.scale,
            per_length: -widened * rounded.residual,
            per_residual: -widened * (length + rounded.residual),
            offset: 0.5 * offset - doubt,
            doubt,
        }
    }

    /// The least and the most that a pair with this score can cost.
    #[inline(always)]
    pub fn cost_bounds(&self, score: f32, query: &QueryTerms, row: RowTerms) -> [f32; 2] {
        let of_rounding = -query.per_length * row.length - query.per_residual * row.residual;
        let error = of_rounding + query.doubt + self.row_doubt(row.length);
        [2.0 * score, 2.0 * (score + 2.0 * error)]
    }
}
