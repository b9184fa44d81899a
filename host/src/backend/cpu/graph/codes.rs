//! The compact copy that a walk reads. Each row is centred, rotated, and rounded to 8 or 4 bits with one scale.
//!
//! The rotation is a Hadamard transform with fixed signs, within groups of dimensions. It spreads a few large values over
//! their group, so that one scale suits them all.

use crate::backend::compact::blank_quantizer;
use crate::backend::cpu::simd::CELL_BYTES;
use crate::backend::cpu::vectors::Vectors;
use crate::base::{Compression, Metric};
use crate::data::DeviceMatrix;
use crate::device::{Memory, Processor};
use crate::store::CompactRows;

/// Adding this rounds a small number, and leaves it in the low bits of the sum.
const ROUNDER: f32 = (3 << 22) as f32;

/// A vector times `factor`, padded and rotated. It is centred and scaled too, if `is_centred`.
#[inline(always)]
fn rotated(compact: &CompactRows, values: &[f32], factor: f32, is_centred: bool) -> Vec<f32> {
    let group = 4 * blank_quantizer(compact.compression, values.len()).rotated_quads() as usize;
    let mut rotated = vec![0.0; compact.centre.len()];
    for (at, ((own, value), centre)) in (0u32..).zip(rotated.iter_mut().zip(values).zip(&compact.centre)) {
        let centred = if is_centred { (value * factor - centre) * compact.scale } else { value * factor };
        let hash = (at + 1).wrapping_mul(0x9e37_79b1);
        let sign = (hash ^ hash >> 15).wrapping_mul(0x85eb_ca6b) & 1 << 31;
        *own = f32::from_bits(centred.to_bits() ^ sign);
    }
    // A group has whole cells. The first levels of the transform stay within one, where their distances are constants.
    for cell in rotated.as_chunks_mut::<CELL_BYTES>().0 {
        for half in [1, 2, 4, 8] {
            *cell = std::array::from_fn(|at| cell[at ^ half] + if at & half == 0 { cell[at] } else { -cell[at] });
        }
    }
    for half in (CELL_BYTES.ilog2()..group.ilog2()).map(|power| 1 << power) {
        for pair in rotated.chunks_exact_mut(2 * half) {
            let (first, second) = pair.split_at_mut(half);
            first.iter_mut().zip(second).for_each(|(a, b)| (*a, *b) = (*a + *b, *a - *b));
        }
    }
    rotated
}

/// The nearest whole number within a limit, in the low bits of a word. NaN, from a sum that overflowed, gives any.
#[inline(always)]
fn rounded(value: f32, limit: f32) -> u32 {
    (value.clamp(-limit, limit) + ROUNDER).to_bits()
}

/// A query as codes are compared with it. Cosine goes by the distance between unit vectors, which centring helps.
pub fn coded_query(processor: &Processor, compact: &CompactRows, metric: Metric, values: &[f32]) -> Vec<i16> {
    processor.instructions.run(
        #[inline(always)]
        || {
            let is_distance = metric != Metric::InnerProduct;
            let rotated = rotated(compact, values, 1.0, is_distance);
            // Within this limit no sum can overflow. A query that lies beyond it keeps its direction.
            let limit = ((i32::MAX as f32 / rotated.len() as f32).sqrt() - 130.0).floor();
            let largest = f32::from_bits(rotated.iter().map(|value| value.abs().to_bits()).fold(0, u32::max));
            let scale = (limit / largest).min(if is_distance { 1.0 } else { f32::MAX });
            rotated.iter().map(|value| rounded(value * scale, limit) as i16).collect()
        },
    )
}

impl Processor {
    /// As [`crate::ops::GraphOps::encode_compact`].
    pub(super) fn encode_rows(
        &self,
        compact: &CompactRows,
        rows: &DeviceMatrix,
        inverse_norms: Option<&[f32]>,
        codes: Memory<u8>,
    ) {
        let vectors = Vectors::new(self, rows);
        self.for_each(rows.rows(), rows.dim(), |row| {
            // SAFETY: each row has a code of its own.
            let code = unsafe { codes.row_mut(row, compact.row_bytes(rows.dim())) };
            let factor = inverse_norms.map_or(1.0, |norms| norms[row]);
            self.instructions.run(
                #[inline(always)]
                || {
                    let values = rotated(compact, &vectors.get(row), factor, true);
                    let byte = |value: &f32| rounded(*value, i8::MAX.into()) as u8;
                    if compact.compression == Compression::Bits8 {
                        return code.iter_mut().zip(&values).for_each(|(own, value)| *own = byte(value));
                    }
                    for (cell, values) in code.chunks_exact_mut(CELL_BYTES).zip(values.chunks_exact(2 * CELL_BYTES)) {
                        (0..CELL_BYTES)
                            .for_each(|at| cell[at] = byte(&values[at]) & 0xf0 | byte(&values[CELL_BYTES + at]) >> 4);
                    }
                },
            );
        });
    }
}
