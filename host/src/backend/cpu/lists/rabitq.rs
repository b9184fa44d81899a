//! Scoring RaBitQ's codes. A list's levels are unpacked into strips, and each query's residual for that list is rounded to
//! bytes. The tile's scores are then halves of the estimates themselves.

use super::origin_share;
use super::rabitq_strips::StripFormat;
use super::search::{ListSearch, Scratch};
use crate::backend::cpu::packing::Rounded;
use crate::backend::cpu::pass::{Outlet, Pass, set_bits};
use crate::backend::cpu::simd::{LOOKUP_QUERY_LIMIT, Line, QueryTerms, STRIP_ROWS, prefetch, prefetch_bytes};
use crate::backend::cpu::vectors::Vectors;
use crate::base::Metric;
use crate::ops::RabitqQuantizer;

/// Rounds a query's residual for a list, and returns the terms that go with it. A row's `scale` is its factor, and its
/// `length` is the squared length of its residual, or unless the metric is L2, its share of the origin.
#[inline(always)]
fn pack_residual(quantizer: &RabitqQuantizer, query: &[f32], origin: &[f32], rounded: &mut Rounded) -> QueryTerms {
    let bits = quantizer.shape.bits;
    let share = origin_share(quantizer.metric, query, origin);
    // The narrow range adds under 1% to the error of 1 bit. Every processor takes it, so that all give the same estimates.
    let limit = if bits == 1 { LOOKUP_QUERY_LIMIT } else { i8::MAX };
    rounded.round(query, 1.0, (origin, share), limit.into());
    // Levels are stored from 0 up, and stand for values around 0.
    let start = -(((1 << bits) - 1) * rounded.sum / 2);
    let (weight, per_length, offset) = match quantizer.metric {
        Metric::InnerProduct => (0.5, -0.5 * share, 0.0),
        Metric::Cosine => (0.5, -0.5 * share, 0.5),
        _ => (1.0, 0.5, 0.5 * rounded.length * rounded.length),
    };
    QueryTerms { start, gain: -weight * rounded.scale, per_length, offset, ..QueryTerms::default() }
}

/// Scores some of a list's strips, each of which has a bit for the rows that may be returned. There is a sink for each of
/// the `members`.
pub fn search_list(
    search: &ListSearch,
    quantizer: &RabitqQuantizer,
    (list, strips): (u32, impl Iterator<Item = (usize, u32)>),
    members: &[u32],
    sinks: impl Iterator<Item: Outlet>,
    Scratch { rounded, words, strip, query_bytes, .. }: &mut Scratch,
) {
    let processor = search.processor;
    let shape = quantizer.shape;
    let format = StripFormat::new(processor.instructions, quantizer);
    let origin = Vectors::new(processor, &quantizer.origins).get(list as usize);
    query_bytes.clear();
    let mut terms = Vec::with_capacity(members.len());
    processor.instructions.run(
        #[inline(always)]
        || {
            for (at, query) in members.iter().enumerate() {
                members.get(at + 1).inspect(|next| prefetch(&search.queries[**next as usize].values));
                let mut own = pack_residual(quantizer, &search.queries[*query as usize].values, &origin, rounded);
                own.start -= format.append_query(rounded, query_bytes);
                terms.push(own);
            }
        },
    );
    let packed = query_bytes.chunks(format.query_words()).zip(terms).zip(sinks);
    let mut pass = Pass::new(processor.instructions, packed.map(|((bytes, terms), sink)| (bytes, terms, sink)));
    // An estimate may leave the metric's range, and is then brought back into it.
    let [lowest, highest] = match quantizer.metric {
        Metric::InnerProduct => [f32::MIN, f32::MAX],
        Metric::Cosine => [0.0, 2.0],
        _ => [0.0, f32::MAX],
    };
    pass.end_costs_at(highest);

    let codes = processor.codes_of(search.file);
    words.resize(shape.code_bytes() / 4, Line::default());
    strip.clear();
    strip.resize(format.lines(), Line::default());
    for (number, allowed) in strips.filter(|(_, allowed)| *allowed != 0) {
        for place in set_bits(allowed) {
            let code = codes.cast::<u32>().row(number * STRIP_ROWS + place, words.len());
            // The next strip nearly always follows in memory.
            prefetch_bytes(code.as_ptr().wrapping_add(STRIP_ROWS * code.len()).cast(), size_of_val(code));
            words.iter_mut().zip(code).for_each(|(line, word)| line.0[place % STRIP_ROWS] = *word);
        }
        let filled = format.fill(words, strip);
        let slot_at = |place| Some((number * STRIP_ROWS + place) as u32);
        let estimate = |score: f32, _: &_, _| [(2.0 * score).clamp(lowest, highest); 2];
        pass.take((filled, allowed), slot_at, estimate);
    }
}
