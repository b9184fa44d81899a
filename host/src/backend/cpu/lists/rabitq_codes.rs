//! Making and unpacking RaBitQ's codes, whose layout `docs/format.md` gives.

use super::origin_share;
use crate::backend::cpu::packing::product;
use crate::backend::cpu::simd::Line;
use crate::backend::cpu::vectors::Vectors;
use crate::base::Metric;
use crate::device::Processor;
use crate::ops::RabitqQuantizer;

/// A step has 32 dimensions, which are eight quads.
const STEP_QUADS: usize = 8;
/// A 1 in each byte.
const BYTES: u32 = 0x0101_0101;
/// The spacings of levels that are tried, as multiples of the usual one. One more is tried, which clips nothing.
const SPACINGS: [f32; 7] = [0.7, 0.8, 0.9, 1.0, 1.1, 1.2, 1.3];
/// Adding this to a small number and taking it off again rounds the number.
const ROUNDER: f32 = (3 << 22) as f32;

/// The planes of a step, as the width of each, its first word, and the lowest bit of a level that it holds.
#[inline(always)]
fn planes(bits: usize) -> impl Iterator<Item = (usize, usize, usize)> {
    [8, 4, 2, 1]
        .into_iter()
        .filter(move |width| bits & width != 0)
        .map(move |width| (width, bits & !(2 * width - 1), bits & (width - 1)))
}

/// Writes the code of a rotated row. Of several spacings of the levels, it takes the one that keeps the direction of the
/// row's residual best.
pub fn encode(processor: &Processor, quantizer: &RabitqQuantizer, values: &[f32], list: u32, code: &mut [u8]) {
    let origin = Vectors::new(processor, &quantizer.origins).get(list as usize);
    let bits = quantizer.shape.bits as usize;
    let highest = 0.5 * ((1 << bits) - 1) as f32;
    let (levels, factors) = processor.instructions.run(
        #[inline(always)]
        || {
            let share = origin_share(quantizer.metric, values, &origin);
            let mut residual =
                Vec::from_iter(values.iter().zip(origin.iter()).map(|(value, origin)| value - share * origin));
            let own = if quantizer.metric == Metric::L2 { product(&residual, &residual) } else { share };
            let largest = f32::from_bits(residual.iter().map(|value| value.abs().to_bits()).fold(0, u32::max));
            let scale = Some(1.0 / largest).filter(|scale| scale.is_finite()).unwrap_or(0.0);
            residual.iter_mut().for_each(|value| *value *= scale);
            let square = product(&residual, &residual);
            let usual_spacing = quantizer.usual_spacing() * (square / values.len() as f32).sqrt();

            let mut best = (f32::MIN, 0.0, vec![0.5; values.len()]);
            let mut levels = vec![0.0; values.len()];
            for per_unit in SPACINGS.map(|spacing| 1.0 / (spacing * usual_spacing)).into_iter().chain([highest]) {
                for (level, value) in levels.iter_mut().zip(&residual) {
                    *level = ((value * per_unit - 0.5 + ROUNDER) - ROUNDER + 0.5).clamp(-highest, highest);
                }
                let along = product(&residual, &levels);
                // This grows as the angle shrinks. It is NaN for a residual of zeros, except at the last spacing.
                let fit = along * along / product(&levels, &levels);
                if fit > best.0 {
                    (best.0, best.1) = (fit, along);
                    std::mem::swap(&mut best.2, &mut levels);
                }
            }
            let (_, along, levels) = best;
            (levels, [if along > 0.0 { largest * (square / along) } else { 0.0 }, own])
        },
    );
    code.fill(0);
    let (words, factor_words) = code.as_chunks_mut::<4>().0.split_at_mut(quantizer.shape.steps * bits);
    factor_words.copy_from_slice(&factors.map(f32::to_ne_bytes));
    for (step, levels) in words.chunks_mut(bits).zip(levels.chunks(4 * STEP_QUADS)) {
        for (quad, levels) in levels.as_chunks::<4>().0.iter().enumerate() {
            let bytes = u32::from_le_bytes(levels.map(|level| (level + highest) as u8));
            for (width, first_word, low_bit) in planes(bits) {
                let word = &mut step[first_word + quad * width / 8];
                let own = (bytes >> low_bit & (BYTES * ((1 << width) - 1))) << (quad * width % 8);
                *word = (u32::from_le_bytes(*word) | own).to_le_bytes();
            }
        }
    }
}

/// Turns the words of a strip's codes, but for their factors, into its quads of levels.
#[inline(always)]
pub fn unpack(bits: u32, words: &[Line], levels: &mut [Line]) {
    let steps = levels.as_chunks_mut().0;
    match bits {
        1 => unpack_steps::<1>(words, steps),
        2 => unpack_steps::<2>(words, steps),
        3 => unpack_steps::<3>(words, steps),
        4 => unpack_steps::<4>(words, steps),
        5 => unpack_steps::<5>(words, steps),
        6 => unpack_steps::<6>(words, steps),
        7 => unpack_steps::<7>(words, steps),
        _ => unpack_steps::<8>(words, steps),
    }
}

/// Unpacking is far quicker when it knows its width.
#[inline(always)]
fn unpack_steps<const BITS: usize>(words: &[Line], steps: &mut [[Line; STEP_QUADS]]) {
    for (words, step) in words.as_chunks::<BITS>().0.iter().zip(steps) {
        for (quad, line) in step.iter_mut().enumerate() {
            let mut levels = Line::default();
            for (width, first_word, low_bit) in planes(BITS) {
                for (level, word) in levels.0.iter_mut().zip(&words[first_word + quad * width / 8].0) {
                    *level |= (word >> (quad * width % 8) & (BYTES * ((1 << width) - 1))) << low_bit;
                }
            }
            *line = levels;
        }
    }
}
