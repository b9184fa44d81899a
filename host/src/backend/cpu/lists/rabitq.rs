//! Scoring RaBitQ's codes. A list's levels are unpacked into strips, and each query's residual for that list is rounded to
//! bytes. The tile's scores are then halves of the estimates themselves.

use std::sync::Mutex;

use super::origin_share;
use super::rabitq_codes::unpack;
use super::search::{ListSearch, Scratch};
use crate::backend::cpu::packing::Rounded;
use crate::backend::cpu::pass::{Pass, Sink, set_bits};
use crate::backend::cpu::simd::{QUERY_LIMIT, QueryTerms, RowTerms, STRIP_ROWS, Strip, StripWriter};
use crate::backend::cpu::vectors::Vectors;
use crate::base::Metric;
use crate::ops::RabitqQuantizer;

/// Rounds a query's residual for a list, and returns the terms that go with it. A row's `scale` is its factor, and its
/// `length` is the squared length of its residual, or unless the metric is L2, its share of the origin.
#[inline(always)]
fn pack_residual(quantizer: &RabitqQuantizer, query: &[f32], origin: &[f32], rounded: &mut Rounded) -> QueryTerms {
    let bits = quantizer.shape.bits;
    let share = origin_share(quantizer.metric, query, origin);
    rounded.round(query, 1.0, (origin, share), if bits < 8 { i8::MAX.into() } else { QUERY_LIMIT });
    // Levels are stored from 0 up, and stand for values around 0.
    let start = -(((1 << bits) - 1) * rounded.sum / 2);
    let (weight, per_length, offset) = match quantizer.metric {
        Metric::InnerProduct => (0.5, -0.5 * share, 0.0),
        Metric::Cosine => (0.5, -0.5 * share, 0.5),
        _ => (1.0, 0.5, 0.5 * rounded.length * rounded.length),
    };
    QueryTerms { start, gain: -weight * rounded.scale, per_length, offset, ..QueryTerms::default() }
}

pub fn search_list(
    search: &ListSearch,
    quantizer: &RabitqQuantizer,
    list: u32,
    members: &[u32],
    sinks: &[Mutex<impl Sink>],
    Scratch { rounded, strip, query_bytes, .. }: &mut Scratch,
) {
    let processor = search.processor;
    let shape = quantizer.shape;
    let quads = shape.dim() / 4;
    let origin = Vectors::new(processor, &quantizer.origins).get(list as usize);
    query_bytes.clear();
    let mut terms = Vec::with_capacity(members.len());
    processor.instructions.run(
        #[inline(always)]
        || {
            for query in members {
                terms.push(pack_residual(quantizer, &search.queries[*query as usize].values, &origin, rounded));
                query_bytes.extend_from_slice(rounded.quads(quads));
            }
        },
    );
    let packed = query_bytes.chunks(quads).zip(terms).zip(members);
    let mut pass = Pass::new(
        processor.instructions,
        packed.map(|((bytes, terms), query)| (bytes, terms, &sinks[*query as usize])),
    );
    // An estimate may leave the metric's range, and is then brought back into it.
    let [lowest, highest] = match quantizer.metric {
        Metric::InnerProduct => [f32::MIN, f32::MAX],
        Metric::Cosine => [0.0, 2.0],
        _ => [0.0, f32::MAX],
    };
    pass.end_costs_at(highest);

    let codes = processor.codes_of(search.file);
    strip.resize(Strip::bytes(quads), 0);
    let mut levels = vec![[0; 4]; quads];
    for (number, allowed) in search.strips_of(list) {
        let mut writer = StripWriter::of(strip, quads);
        processor.instructions.run(
            #[inline(always)]
            || {
                for place in set_bits(allowed) {
                    let [scale, length] =
                        unpack(shape.bits, codes.row(number * STRIP_ROWS + place, shape.code_bytes()), &mut levels);
                    writer.write(place, &levels, RowTerms { scale, length, ..RowTerms::default() });
                }
            },
        );
        let slot_at = |place| Some((number * STRIP_ROWS + place) as u32);
        pass.take((Strip::of(strip, quads), allowed), slot_at, |score, _, _| [(2.0 * score).clamp(lowest, highest); 2]);
    }
}
