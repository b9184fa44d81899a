//! Laying out RaBitQ's codes and a query's residuals in the way that this processor scores them quickest.

use bytemuck::cast_slice_mut;

use super::rabitq_codes::unpack;
use crate::backend::cpu::packing::Rounded;
use crate::backend::cpu::simd::{BitLookup, Line, Strip, bit_lookup};
use crate::device::Instructions;
use crate::ops::RabitqQuantizer;

#[derive(Clone, Copy)]
enum Levels {
    /// Each level takes a byte.
    Whole,
    /// Without VNNI, a query's bytes may have their full range only if the rows' are at most 128. So a level of 8 bits
    /// is split into two halves, and the query is repeated for each.
    Halved,
    /// Four levels of 1 bit take a byte, and the query becomes a table of 16 bytes for each four.
    Nibbles(&'static dyn BitLookup),
}

pub struct StripFormat {
    instructions: Instructions,
    bits: u32,
    quads: usize,
    levels: Levels,
}

impl StripFormat {
    pub fn new(instructions: Instructions, quantizer: &RabitqQuantizer) -> Self {
        let shape = quantizer.shape;
        let levels = match shape.bits {
            1 => bit_lookup(instructions, shape.dim()).map_or(Levels::Whole, Levels::Nibbles),
            8 if !instructions.has_vnni() => Levels::Halved,
            _ => Levels::Whole,
        };
        Self { instructions, bits: shape.bits, quads: shape.dim() / 4, levels }
    }

    /// The lines of a strip, with those of its terms.
    pub fn lines(&self) -> usize {
        let level_lines = match self.levels {
            Levels::Whole => self.quads,
            Levels::Halved => 2 * self.quads,
            Levels::Nibbles(_) => self.quads / 4,
        };
        level_lines + Strip::TERM_LINES
    }

    /// How many words [`Self::append_query`] appends.
    pub fn query_words(&self) -> usize {
        match self.levels {
            Levels::Whole => self.quads,
            Levels::Halved => 2 * self.quads,
            Levels::Nibbles(_) => 4 * self.quads,
        }
    }

    /// Appends a query as the tile reads it. Returns how much that adds to each of its sums.
    #[inline(always)]
    pub fn append_query(&self, query: &Rounded, words: &mut Vec<[i8; 4]>) -> i32 {
        let quads = query.quads(self.quads);
        match self.levels {
            Levels::Whole => words.extend_from_slice(quads),
            Levels::Halved => (0..2).for_each(|_| words.extend_from_slice(quads)),
            Levels::Nibbles(lookup) => return lookup.append_tables(quads, words),
        }
        0
    }

    /// Fills the lines of a strip from the words of its rows' codes.
    pub fn fill<'a>(&self, words: &[Line], lines: &'a mut [Line]) -> Strip<'a> {
        let (words, factors) = words.split_last_chunk::<2>().expect("a code ends in its factors");
        let (levels, terms) = lines.split_at_mut(self.lines() - Strip::TERM_LINES);
        terms[..2].copy_from_slice(factors);
        if let Levels::Nibbles(lookup) = self.levels {
            lookup.write_nibbles(words, levels);
            return Strip::of_nibbles(lines);
        }
        let (levels, halves) = levels.split_at_mut(self.quads);
        self.instructions.run(
            #[inline(always)]
            || {
                unpack(self.bits, words, levels);
                for (level, half) in cast_slice_mut::<_, u8>(levels).iter_mut().zip(cast_slice_mut::<_, u8>(halves)) {
                    *half = *level / 2;
                    *level -= *half;
                }
            },
        );
        Strip::of(lines, u8::MAX >> (8 - self.bits))
    }
}
