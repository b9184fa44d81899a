//! Scoring rows of one bit a dimension by lookups in registers, as in FastScan (André, Kermarrec and Le Scouarnec, 2015).
//!
//! A query gets a table for each four dimensions, which holds its sum over every subset of them. A row's four bits, its
//! *nibble*, pick an entry, and one shuffle does that for all the rows of a strip. The sums are those that multiplying
//! would give, for a third of AVX2's instructions.
//!
//! A word of a code has 32 dimensions, and dimension `4 * bit + byte` is that bit of that byte. So the low nibbles of
//! its bytes share its first 16 dimensions, and the high ones its others. Each of these *halves* takes a line of a strip.

use std::arch::x86_64::*;
use std::array;

use bytemuck::{cast, cast_slice};

use super::BitLookup;
use super::avx2::Ymm;
use super::strip::{Line, QUAD_BYTES, STRIP_ROWS, Strip, StripHits, StripQuery};
use super::tile::{self, Tile};

/// The tables of one word: for each of its bytes, that of the low nibble and that of the high one.
type Tables = [[[u8; 16]; 2]; 4];

/// A shuffle gives 0 for this index.
const NOTHING: u8 = 0x80;

/// For a byte of a word and a bit of a nibble, the shuffle that puts the query's value in each entry that has this bit.
const PICKS: [[[u8; 32]; 4]; 4] = {
    let mut picks = [[[NOTHING; 32]; 4]; 4];
    let mut at = 0;
    while at < 4 * 4 * 32 {
        let (byte, bit, entry) = (at / 128, at / 32 % 4, at % 32);
        if entry >> bit & 1 == 1 {
            picks[byte][bit][entry] = (4 * bit + byte) as u8;
        }
        at += 1;
    }
    picks
};

/// The lookups of AVX2. Only [`super::bit_lookup`] hands this out, and only for a set that includes AVX2.
pub(super) struct Shuffles;

impl BitLookup for Shuffles {
    fn append_tables(&self, query: &[[i8; 4]], tables: &mut Vec<[i8; 4]>) -> i32 {
        // SAFETY: the processor has AVX2, or there would be no `self`.
        unsafe { append_tables(query.as_flattened().as_chunks().0, tables) }
    }

    fn write_nibbles(&self, words: &[Line], lines: &mut [Line]) {
        // SAFETY: as above.
        unsafe { write_nibbles(words, lines.as_chunks_mut().0) }
    }
}

#[target_feature(enable = "avx2")]
fn append_tables(query: &[[i8; 32]], tables: &mut Vec<[i8; 4]>) -> i32 {
    let zeros = _mm256_setzero_si256();
    let mut excess = zeros;
    tables.reserve(query.len() * size_of::<Tables>() / 4);
    for values in query.iter().map(|values| cast::<_, __m256i>(*values)) {
        // The least that a half can add up to is taken off its first table, so its sum fits in an unsigned byte.
        let negatives = _mm256_sad_epu8(_mm256_max_epi8(_mm256_sub_epi8(zeros, values), zeros), zeros);
        let lifts = _mm256_add_epi64(negatives, _mm256_srli_si256::<8>(negatives));
        excess = _mm256_add_epi64(excess, negatives);
        let mut own = [_mm256_shuffle_epi8(lifts, zeros), zeros, zeros, zeros];
        for (table, picks) in own.iter_mut().zip(PICKS) {
            for pick in picks {
                *table = _mm256_add_epi8(*table, _mm256_shuffle_epi8(values, cast(pick)));
            }
        }
        tables.extend_from_slice(cast_slice(&own));
    }
    cast::<_, [i64; 4]>(excess).iter().sum::<i64>() as i32
}

/// A vector gets one nibble of each row, with row `8 * byte + lane` in that byte of that 32-bit lane.
#[target_feature(enable = "avx2")]
fn write_nibbles(words: &[Line], halves: &mut [[Line; 2]]) {
    let low_bytes = _mm256_set1_epi16(0x00ff);
    let low_nibbles = _mm256_set1_epi8(0x0f);
    // These two exchanges transpose the 4 x 4 bytes that four vectors have in each lane.
    let exchange_bytes = |first, second| {
        let low = _mm256_or_si256(_mm256_and_si256(low_bytes, first), _mm256_slli_epi16::<8>(second));
        let high = _mm256_or_si256(_mm256_srli_epi16::<8>(first), _mm256_andnot_si256(low_bytes, second));
        [low, high]
    };
    let exchange_pairs = |first, second| {
        let low = _mm256_blend_epi16::<0xaa>(first, _mm256_slli_epi32::<16>(second));
        let high = _mm256_blend_epi16::<0xaa>(_mm256_srli_epi32::<16>(first), second);
        [low, high]
    };
    for (word, [low, high]) in words.iter().zip(halves) {
        let rows: [__m256i; 4] = cast(*word);
        let [early_even, early_odd] = exchange_bytes(rows[0], rows[1]);
        let [late_even, late_odd] = exchange_bytes(rows[2], rows[3]);
        let [first, third] = exchange_pairs(early_even, late_even);
        let [second, fourth] = exchange_pairs(early_odd, late_odd);
        let bytes = [first, second, third, fourth];
        *low = cast(bytes.map(|bytes| _mm256_and_si256(bytes, low_nibbles)));
        *high = cast(bytes.map(|bytes| _mm256_and_si256(_mm256_srli_epi16::<4>(bytes), low_nibbles)));
    }
}

#[target_feature(enable = "avx2,fma")]
pub fn sift(strip: Strip, allowed: u32, queries: &[StripQuery], hits: &mut Vec<StripHits>) {
    // SAFETY: this function has the instructions.
    unsafe { tile::sift::<Shuffles, 4>(strip, allowed, queries, hits) }
}

impl Tile for Shuffles {
    type Vector = Ymm<false>;

    #[inline(always)]
    unsafe fn sums<const GROUP: usize>(strip: Strip, group: &[StripQuery; GROUP]) -> [[i32; STRIP_ROWS]; GROUP] {
        let words = strip.quads / 2;
        let tables: [&[Tables]; GROUP] = array::from_fn(|query| &cast_slice(group[query].quads)[..words]);
        // SAFETY: the strip has a line for each half, and the caller vouches for the instructions.
        unsafe {
            // Two rows' bytes are added as one 16-bit number. Adding the high bytes apart lets them be taken out later.
            let mut pairs = [_mm256_setzero_si256(); GROUP];
            let mut highs = [_mm256_setzero_si256(); GROUP];
            for (word, half) in (0..words).flat_map(|word| [(word, 0), (word, 1)]) {
                let nibbles = strip.start.add((2 * word + half) * QUAD_BYTES).cast::<[__m256i; 4]>().read_unaligned();
                for query in 0..GROUP {
                    let mut sums = _mm256_setzero_si256();
                    for (table, nibbles) in tables[query][word].iter().zip(nibbles) {
                        let entries = _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(cast(table[half])), nibbles);
                        sums = _mm256_add_epi8(sums, entries);
                    }
                    pairs[query] = _mm256_add_epi16(pairs[query], sums);
                    highs[query] = _mm256_add_epi16(highs[query], _mm256_srli_epi16::<8>(sums));
                }
            }
            let mut all = [[0; STRIP_ROWS]; GROUP];
            let low_pair = _mm256_set1_epi32(0xffff);
            for ((all, pairs), highs) in all.iter_mut().zip(pairs).zip(highs) {
                let lows = _mm256_sub_epi16(pairs, _mm256_slli_epi16::<8>(highs));
                *all = cast([
                    _mm256_and_si256(lows, low_pair),
                    _mm256_and_si256(highs, low_pair),
                    _mm256_srli_epi32::<16>(lows),
                    _mm256_srli_epi32::<16>(highs),
                ]);
            }
            all
        }
    }
}
