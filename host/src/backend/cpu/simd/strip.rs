//! A *strip* of 32 packed rows, and the packed queries that are scored against it.
//!
//! ```text
//! the first quad of each row | the second quad of each row | ... | scales | lengths | residuals | biases
//! ```

use std::marker::PhantomData;

use bytemuck::{Pod, Zeroable};

use crate::device::Memory;
use crate::store::STRIP_TERM_BYTES;

pub const STRIP_ROWS: usize = 32;
/// The largest magnitude of a query's byte, unless the rows' bytes are at most 128. AVX2 adds two products in 16 bits.
pub const QUERY_LIMIT: f32 = 64.0;
pub const QUAD_BYTES: usize = size_of::<Line>();

/// One quad, or one term, of all the rows of a strip.
#[repr(C, align(64))]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub struct Line(pub [u32; STRIP_ROWS]);

/// A pair's *score* is `gain * scale * sum + per_length * length + per_residual * residual + bias + offset`. The sum is
/// that of the products of their bytes, and begins at `start`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct QueryTerms {
    pub start: i32,
    pub gain: f32,
    pub per_length: f32,
    pub per_residual: f32,
    pub offset: f32,
    /// What was taken off the offset to cover rounding. The tile does not read it.
    pub doubt: f32,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct RowTerms {
    pub scale: f32,
    pub length: f32,
    pub residual: f32,
    pub bias: f32,
}

#[derive(Clone, Copy)]
pub struct StripQuery<'a> {
    pub quads: &'a [[i8; 4]],
    pub terms: QueryTerms,
    /// A row is a *hit* if its score is at most this.
    pub limit: f32,
}

/// The hits of one query.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct StripHits {
    /// The query's position among those that were given.
    pub query: u32,
    /// A bit for each row that is a hit.
    pub rows: u32,
    pub scores: [f32; STRIP_ROWS],
}

/// A strip is read through a pointer, since a change may be writing to rows of it that the reader does not allow.
#[derive(Clone, Copy)]
pub struct Strip<'a> {
    pub(super) start: *const u8,
    pub(super) quads: usize,
    /// The products of this many quads can be added up in 16 bits, which without VNNI spares half the multiplications.
    pub(super) short_quads: usize,
    /// The strip that is likely to be read next starts this many bytes on. It is 0 if each strip is made in the same buffer.
    pub(super) next_offset: usize,
    /// Whether its lines hold nibbles in place of quads, and its queries are tables to look those up in.
    pub(super) has_nibbles: bool,
    memory: PhantomData<&'a [u8]>,
}

impl<'a> Strip<'a> {
    /// The terms of its rows take this many lines.
    pub const TERM_LINES: usize = STRIP_TERM_BYTES / size_of::<f32>();

    /// The bytes of a strip whose rows have this many quads.
    pub const fn bytes(quads: usize) -> usize {
        (quads + Self::TERM_LINES) * QUAD_BYTES
    }

    /// One of the strips that lie side by side in some memory.
    #[inline]
    pub fn at(memory: Memory<'a, u8>, number: usize, quads: usize) -> Self {
        let bytes = Self::bytes(quads);
        let start = memory.pointer(number * bytes..(number + 1) * bytes);
        Self { start, quads, short_quads: 1, next_offset: bytes, has_nibbles: false, memory: PhantomData }
    }

    /// A strip whose rows have no byte above `largest`.
    pub fn of(lines: &'a [Line], largest: u8) -> Self {
        let quads = lines.len().checked_sub(Self::TERM_LINES).expect("a strip has its terms");
        let short_quads = i16::MAX as usize / (2 * i8::MAX as usize * usize::from(largest.max(1)));
        Self {
            start: lines.as_ptr().cast(),
            quads,
            short_quads,
            next_offset: 0,
            has_nibbles: false,
            memory: PhantomData,
        }
    }

    /// A strip whose lines were written by [`super::BitLookup::write_nibbles`].
    pub fn of_nibbles(lines: &'a [Line]) -> Self {
        Self { has_nibbles: true, ..Self::of(lines, u8::MAX) }
    }

    /// One of the four terms, of all the rows.
    #[inline(always)]
    pub(super) fn column(self, term: usize) -> *const f32 {
        self.start.wrapping_add((self.quads + term) * QUAD_BYTES).cast()
    }

    #[inline]
    pub fn terms(self, row: usize) -> RowTerms {
        assert!(row < STRIP_ROWS);
        // SAFETY: the strip has each term of each row.
        let [scale, length, residual, bias] =
            [0, 1, 2, 3].map(|term| unsafe { self.column(term).add(row).read_unaligned() });
        RowTerms { scale, length, residual, bias }
    }
}

/// Writes the rows of a strip.
pub struct StripWriter<'a> {
    words: *mut [u8; 4],
    quads: usize,
    memory: PhantomData<&'a mut [u8]>,
}

impl<'a> StripWriter<'a> {
    /// # Safety
    /// Nothing else writes to the rows that this writes to, and no search allows them.
    #[inline]
    pub unsafe fn at(memory: Memory<'a, u8>, number: usize, quads: usize) -> Self {
        Self { words: Strip::at(memory, number, quads).start.cast_mut().cast(), quads, memory: PhantomData }
    }

    pub fn of(lines: &'a mut [Line]) -> Self {
        Self { quads: Strip::of(lines, u8::MAX).quads, words: lines.as_mut_ptr().cast(), memory: PhantomData }
    }

    /// `values` has at least the strip's quads.
    #[inline(always)]
    pub fn write(&mut self, row: usize, values: &[[u8; 4]], terms: RowTerms) {
        assert!(row < STRIP_ROWS);
        let terms = [terms.scale, terms.length, terms.residual, terms.bias].map(f32::to_ne_bytes);
        // SAFETY: the strip has a word of each row for each quad, and then for each term.
        let set = |at: usize, word: &[u8; 4]| unsafe { self.words.add(at * STRIP_ROWS + row).write(*word) };
        values[..self.quads].iter().enumerate().for_each(|(at, word)| set(at, word));
        terms.iter().enumerate().for_each(|(at, word)| set(self.quads + at, word));
    }
}
