//! The CPU's score tile: the products of a *strip* of 32 packed rows with some packed queries.
//!
//! ```text
//! the first quad of each row | the second quad of each row | ... | scales | lengths | residuals | biases
//! ```
//!
//! A vector holds one quad of several rows. The same quad of a query is broadcast against it, so no sum crosses lanes.

use std::marker::PhantomData;
use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::prefetch_line;
use crate::device::Memory;
use crate::store::STRIP_TERM_BYTES;

pub const STRIP_ROWS: usize = 32;
/// The largest magnitude of a query's byte, unless the rows' bytes are at most 128. AVX2 adds two products in 16 bits.
pub const QUERY_LIMIT: f32 = 64.0;
const QUAD_BYTES: usize = size_of::<Line>();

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
    start: *const u8,
    quads: usize,
    /// The products of this many quads can be added up in 16 bits, which without VNNI spares half the multiplications.
    short_quads: usize,
    /// The strip that is likely to be read next starts this many bytes on. It is 0 if each strip is made in the same buffer.
    next_offset: usize,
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
        Self { start, quads, short_quads: 1, next_offset: bytes, memory: PhantomData }
    }

    /// A strip whose rows have no byte above `largest`.
    pub fn of(lines: &'a [Line], largest: u8) -> Self {
        let quads = lines.len().checked_sub(Self::TERM_LINES).expect("a strip has its terms");
        let short_quads = i16::MAX as usize / (2 * i8::MAX as usize * usize::from(largest.max(1)));
        Self { start: lines.as_ptr().cast(), quads, short_quads, next_offset: 0, memory: PhantomData }
    }

    /// One of the four terms, of all the rows.
    #[inline(always)]
    fn column(self, term: usize) -> *const f32 {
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

/// A vector of 32-bit lanes. Each method needs the processor to have the vector's instructions.
pub trait Vector: Copy {
    const LANES: usize;
    /// Whether [`Self::add_short_products`] is any quicker.
    const HAS_SHORT_SUMS: bool = false;

    unsafe fn splat(word: i32) -> Self;

    /// Reads a vector from any address that has one.
    unsafe fn load(from: *const u8) -> Self;

    /// Writes the lanes to any address that has room for them.
    unsafe fn store(self, to: *mut i32);

    /// Adds to each lane the four products of its unsigned bytes in `rows` with its signed ones in `query`.
    unsafe fn add_products(self, rows: Self, query: Self) -> Self;

    /// As [`Self::add_products`], but it may keep a lane as two halves, which must not overflow.
    #[inline(always)]
    unsafe fn add_short_products(self, rows: Self, query: Self) -> Self {
        // SAFETY: passed on to the caller.
        unsafe { self.add_products(rows, query) }
    }

    /// The lanes that [`Self::add_short_products`] has added up, as whole numbers.
    #[inline(always)]
    unsafe fn widened(self) -> Self {
        self
    }

    /// A bit for each score that is at most the limit.
    unsafe fn at_most(scores: &[f32; STRIP_ROWS], limit: f32) -> u32;
}

/// As [`super::sift`]. Twice `GROUP` vectors of sums must fit in registers.
///
/// # Safety
/// The processor has the vector's instructions.
#[inline(always)]
pub unsafe fn sift<V: Vector, const GROUP: usize>(
    strip: Strip,
    allowed: u32,
    queries: &[StripQuery],
    hits: &mut Vec<StripHits>,
) {
    let mut first = 0;
    while first < queries.len() {
        // SAFETY: passed on to the caller.
        first += unsafe {
            match queries.len() - first {
                left if left >= GROUP => sift_group::<V, GROUP>(strip, allowed, queries, first, hits),
                4.. => sift_group::<V, 4>(strip, allowed, queries, first, hits),
                2.. => sift_group::<V, 2>(strip, allowed, queries, first, hits),
                _ => sift_group::<V, 1>(strip, allowed, queries, first, hits),
            }
        };
    }
}

/// Sifts for the `GROUP` queries from `first`, and returns their number.
#[inline(always)]
unsafe fn sift_group<V: Vector, const GROUP: usize>(
    strip: Strip,
    allowed: u32,
    queries: &[StripQuery],
    first: usize,
    hits: &mut Vec<StripHits>,
) -> usize {
    let group: &[StripQuery; GROUP] = queries[first..].first_chunk().expect("the caller counted the queries");
    // SAFETY: passed on to the caller.
    let sums = unsafe { multiply::<V, GROUP>(strip, group) };
    // SAFETY: the strip has each term of each row.
    let column = |term: usize| unsafe { strip.column(term).cast::<[f32; STRIP_ROWS]>().read_unaligned() };
    let (scales, lengths, residuals, biases) = (column(0), column(1), column(2), column(3));
    for (at, query) in group.iter().enumerate() {
        let QueryTerms { start, gain, per_length, per_residual, offset, .. } = query.terms;
        let mut scores = [0.0; STRIP_ROWS];
        for row in 0..STRIP_ROWS {
            let rest = per_length.mul_add(lengths[row], per_residual.mul_add(residuals[row], biases[row] + offset));
            scores[row] = gain.mul_add(scales[row] * sums[at][row].wrapping_add(start) as f32, rest);
        }
        // SAFETY: passed on to the caller.
        let rows = unsafe { V::at_most(&scores, query.limit) } & allowed;
        if rows != 0 {
            hits.push(StripHits { query: (first + at) as u32, rows, scores });
        }
    }
    GROUP
}

/// Each query's sums with all the rows.
#[inline(always)]
unsafe fn multiply<V: Vector, const GROUP: usize>(
    strip: Strip,
    group: &[StripQuery; GROUP],
) -> [[i32; STRIP_ROWS]; GROUP] {
    /// Fewer quads at a time spend more on widening than they save.
    const MIN_SHORT_QUADS: usize = 8;
    assert!(group.iter().all(|query| query.quads.len() == strip.quads));
    if !V::HAS_SHORT_SUMS || strip.short_quads < MIN_SHORT_QUADS {
        // SAFETY: the queries have these quads, and the caller vouches for the instructions.
        return unsafe { multiply_quads::<V, GROUP, false>(strip, group, 0..strip.quads) };
    }
    let quads_from = |first: usize| first..strip.quads.min(first + strip.short_quads);
    // SAFETY: as above.
    let mut all = unsafe { multiply_quads::<V, GROUP, true>(strip, group, quads_from(0)) };
    for first in (strip.short_quads..strip.quads).step_by(strip.short_quads) {
        // SAFETY: as above.
        let part = unsafe { multiply_quads::<V, GROUP, true>(strip, group, quads_from(first)) };
        for (sum, term) in all.as_flattened_mut().iter_mut().zip(part.as_flattened()) {
            *sum += term;
        }
    }
    all
}

/// The sums over some quads, which are worked out for two vectors of rows at a time.
#[inline(always)]
unsafe fn multiply_quads<V: Vector, const GROUP: usize, const IS_SHORT: bool>(
    strip: Strip,
    group: &[StripQuery; GROUP],
    quads: Range<usize>,
) -> [[i32; STRIP_ROWS]; GROUP] {
    let mut all = [[0; STRIP_ROWS]; GROUP];
    for first_row in (0..STRIP_ROWS).step_by(2 * V::LANES) {
        // SAFETY: the caller vouches that the strip and the queries have these quads, and for the instructions.
        unsafe {
            let mut sums = [[V::splat(0); 2]; GROUP];
            for quad in quads.clone() {
                let address = strip.start.add(quad * QUAD_BYTES + 4 * first_row);
                let rows = [V::load(address), V::load(address.add(4 * V::LANES))];
                // Only strips that were unpacked from codes have short sums, and those have no next one to ask for.
                for line in (0..8 * V::LANES).step_by(64).filter(|_| !IS_SHORT) {
                    prefetch_line(address.wrapping_add(strip.next_offset + line));
                }
                for (sums, query) in sums.iter_mut().zip(group) {
                    let word = V::splat(query.quads.as_ptr().add(quad).cast::<i32>().read_unaligned());
                    for (sum, rows) in sums.iter_mut().zip(rows) {
                        *sum = if IS_SHORT { sum.add_short_products(rows, word) } else { sum.add_products(rows, word) };
                    }
                }
            }
            for (all, sums) in all.iter_mut().zip(sums) {
                for (half, sum) in sums.into_iter().enumerate() {
                    let whole = if IS_SHORT { sum.widened() } else { sum };
                    whole.store(all.as_mut_ptr().add(first_row + half * V::LANES));
                }
            }
        }
    }
    all
}
