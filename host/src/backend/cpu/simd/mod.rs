//! The inner loops that have code for each set of instructions. Every set gives the same bits as `plain.rs`.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
#[cfg(target_arch = "x86_64")]
mod lookup;
mod plain;
mod strip;
#[cfg(test)]
mod tests;
mod tile;

pub use self::plain::{Float, team_sum};
pub use self::strip::{Line, QUERY_LIMIT, QueryTerms, RowTerms, STRIP_ROWS, Strip, StripHits, StripQuery, StripWriter};
use crate::device::{InstructionSet, Instructions};

/// Appends to `hits` the queries for which any `allowed` row of the strip may be within their limit.
#[inline]
pub fn sift(instructions: Instructions, strip: Strip, allowed: u32, queries: &[StripQuery], hits: &mut Vec<StripHits>) {
    match instructions.set() {
        InstructionSet::Plain => plain::sift(strip, allowed, queries, hits),
        // SAFETY: every other set includes AVX2 and FMA.
        #[cfg(target_arch = "x86_64")]
        _ if strip.has_nibbles => unsafe { lookup::sift(strip, allowed, queries, hits) },
        // SAFETY: the processor has this set.
        #[cfg(target_arch = "x86_64")]
        InstructionSet::Avx2 => unsafe { avx2::sift(strip, allowed, queries, hits) },
        // SAFETY: as above.
        #[cfg(target_arch = "x86_64")]
        InstructionSet::AvxVnni => unsafe { avx2::sift_with_vnni(strip, allowed, queries, hits) },
        // SAFETY: as above.
        #[cfg(target_arch = "x86_64")]
        InstructionSet::Avx512Vnni => unsafe { avx512::sift(strip, allowed, queries, hits) },
    }
}

/// The largest magnitude of a query's byte for a [`BitLookup`], which adds up 16 of them in a byte.
pub const LOOKUP_QUERY_LIMIT: i8 = 15;

/// Prepares rows of one bit a dimension, and their queries, for a tile that looks the bits up in tables.
pub trait BitLookup {
    /// Appends the tables of a query whose dimension is a multiple of 32. Returns how much they add to every sum.
    fn append_tables(&self, query: &[[i8; 4]], tables: &mut Vec<[i8; 4]>) -> i32;

    /// Turns each word of a strip's codes into two lines of nibbles.
    fn write_nibbles(&self, words: &[Line], lines: &mut [Line]);
}

/// The lookup for rows of this dimension, or `None` if they are to be multiplied. With AVX-512, multiplying is as
/// quick for a batch of queries, and needs no tables.
pub fn bit_lookup(instructions: Instructions, dim: usize) -> Option<&'static dyn BitLookup> {
    let sums_fit = dim * LOOKUP_QUERY_LIMIT as usize <= u16::MAX.into();
    let lookup: Option<&dyn BitLookup> = match instructions.set() {
        #[cfg(target_arch = "x86_64")]
        InstructionSet::Avx2 | InstructionSet::AvxVnni => Some(&lookup::Shuffles),
        _ => None,
    };
    lookup.filter(|_| sums_fit)
}

/// The squared distance from `query` to `row` times `scale`, or else their product, in the order of the f32 evaluation.
#[inline]
pub fn f32_sum<const IS_DISTANCE: bool>(instructions: Instructions, query: &[f32], row: &[f32], scale: f32) -> f32 {
    assert!(query.len() == row.len());
    match instructions.set() {
        InstructionSet::Plain => team_sum::<f32, IS_DISTANCE>(query, row, scale),
        // SAFETY: every other set includes AVX2 and FMA.
        #[cfg(target_arch = "x86_64")]
        _ => unsafe { avx2::f32_sum::<IS_DISTANCE>(query, row, scale) },
    }
}

/// The codes of a graph's row come in cells of this many bytes.
pub const CELL_BYTES: usize = 16;

/// The squared distance from a query to a row's codes, or else their product. The sum must fit.
///
/// A code is a signed byte. With `IS_4_BIT`, the high halves of a cell's bytes stand for its first 16 dimensions, and
/// the low halves for its others. Each stands for the middle of the range of bytes that have it as their high half.
#[inline(always)]
pub fn code_sum<const IS_DISTANCE: bool, const IS_4_BIT: bool>(
    instructions: Instructions,
    query: &[[i16; CELL_BYTES]],
    codes: &[[u8; CELL_BYTES]],
) -> i32 {
    match instructions.set() {
        InstructionSet::Plain => plain::code_sum::<IS_DISTANCE, IS_4_BIT>(query, codes),
        // SAFETY: every other set includes AVX2.
        #[cfg(target_arch = "x86_64")]
        _ => unsafe { avx2::code_sum::<IS_DISTANCE, IS_4_BIT>(query, codes) },
    }
}

/// Asks for the cache line at an address, which need not be valid.
#[inline(always)]
pub fn prefetch_line(address: *const u8) {
    // SAFETY: a prefetch reads nothing, and every x86-64 processor has it.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast())
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

/// Asks for some values that will soon be read.
#[inline(always)]
pub fn prefetch<T>(values: &[T]) {
    prefetch_bytes(values.as_ptr().cast(), size_of_val(values));
}

/// Asks for the bytes from an address, which need not be valid.
#[inline(always)]
pub fn prefetch_bytes(address: *const u8, bytes: usize) {
    const LINE_BYTES: usize = 64;
    /// The processor follows a longer run by itself.
    const MAX_BYTES: usize = 2048;
    for offset in (0..bytes.min(MAX_BYTES)).step_by(LINE_BYTES) {
        prefetch_line(address.wrapping_add(offset));
    }
}
