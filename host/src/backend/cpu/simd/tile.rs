//! The CPU's score tile: the products of a strip's rows with some packed queries.
//!
//! A vector holds one quad of several rows. The same quad of a query is broadcast against it, so no sum crosses lanes.

use std::ops::Range;

use super::prefetch_line;
use super::strip::{QUAD_BYTES, QueryTerms, STRIP_ROWS, Strip, StripHits, StripQuery};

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

/// A way to add up the products of a strip's rows with some queries.
pub trait Tile {
    type Vector: Vector;

    /// Each query's sums with all the rows.
    ///
    /// # Safety
    /// The processor has the vector's instructions.
    unsafe fn sums<const GROUP: usize>(strip: Strip, group: &[StripQuery; GROUP]) -> [[i32; STRIP_ROWS]; GROUP];
}

/// As [`super::sift`]. Twice `GROUP` vectors of sums must fit in registers.
///
/// # Safety
/// The processor has the vector's instructions.
#[inline(always)]
pub unsafe fn sift<T: Tile, const GROUP: usize>(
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
                left if left >= GROUP => sift_group::<T, GROUP>(strip, allowed, queries, first, hits),
                4.. => sift_group::<T, 4>(strip, allowed, queries, first, hits),
                2.. => sift_group::<T, 2>(strip, allowed, queries, first, hits),
                _ => sift_group::<T, 1>(strip, allowed, queries, first, hits),
            }
        };
    }
}

/// Sifts for the `GROUP` queries from `first`, and returns their number.
#[inline(always)]
unsafe fn sift_group<T: Tile, const GROUP: usize>(
    strip: Strip,
    allowed: u32,
    queries: &[StripQuery],
    first: usize,
    hits: &mut Vec<StripHits>,
) -> usize {
    let group: &[StripQuery; GROUP] = queries[first..].first_chunk().expect("the caller counted the queries");
    // SAFETY: passed on to the caller.
    let sums = unsafe { T::sums(strip, group) };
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
        let rows = unsafe { T::Vector::at_most(&scores, query.limit) } & allowed;
        if rows != 0 {
            hits.push(StripHits { query: (first + at) as u32, rows, scores });
        }
    }
    GROUP
}

/// Any vector can multiply bytes.
impl<V: Vector> Tile for V {
    type Vector = V;

    #[inline(always)]
    unsafe fn sums<const GROUP: usize>(strip: Strip, group: &[StripQuery; GROUP]) -> [[i32; STRIP_ROWS]; GROUP] {
        /// Fewer quads at a time spend more on widening than they save.
        const MIN_SHORT_QUADS: usize = 8;
        assert!(!strip.has_nibbles && group.iter().all(|query| query.quads.len() == strip.quads));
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
