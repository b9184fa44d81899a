//! The inner loops for AVX2, and for the 256-bit VNNI that many laptops have.

use std::arch::x86_64::*;

use bytemuck::cast;

use super::CELL_BYTES;
use super::strip::{STRIP_ROWS, Strip, StripHits, StripQuery};
use super::tile::{self, Vector};

#[derive(Clone, Copy)]
pub struct Ymm<const HAS_VNNI: bool>(__m256i);

#[allow(unsafe_op_in_unsafe_fn, reason = "each body is one use of what its caller vouches for")]
impl<const HAS_VNNI: bool> Vector for Ymm<HAS_VNNI> {
    const LANES: usize = 8;
    const HAS_SHORT_SUMS: bool = !HAS_VNNI;

    #[inline(always)]
    unsafe fn splat(word: i32) -> Self {
        Self(_mm256_set1_epi32(word))
    }

    #[inline(always)]
    unsafe fn load(from: *const u8) -> Self {
        Self(_mm256_loadu_si256(from.cast()))
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut i32) {
        _mm256_storeu_si256(to.cast(), self.0)
    }

    #[inline(always)]
    unsafe fn add_products(self, rows: Self, query: Self) -> Self {
        if HAS_VNNI {
            return Self(_mm256_dpbusd_avx_epi32(self.0, rows.0, query.0));
        }
        let pairs = _mm256_maddubs_epi16(rows.0, query.0);
        Self(_mm256_add_epi32(self.0, _mm256_madd_epi16(pairs, _mm256_set1_epi16(1))))
    }

    #[inline(always)]
    unsafe fn add_short_products(self, rows: Self, query: Self) -> Self {
        Self(_mm256_add_epi16(self.0, _mm256_maddubs_epi16(rows.0, query.0)))
    }

    #[inline(always)]
    unsafe fn widened(self) -> Self {
        Self(_mm256_madd_epi16(self.0, _mm256_set1_epi16(1)))
    }

    #[inline(always)]
    unsafe fn at_most(scores: &[f32; STRIP_ROWS], limit: f32) -> u32 {
        let mut bits = 0;
        for (at, scores) in cast::<_, [__m256; 4]>(*scores).into_iter().enumerate() {
            bits |= (_mm256_movemask_ps(_mm256_cmp_ps::<_CMP_LE_OQ>(scores, _mm256_set1_ps(limit))) as u32) << (8 * at);
        }
        bits
    }
}

#[target_feature(enable = "avx2,fma")]
pub fn sift(strip: Strip, allowed: u32, queries: &[StripQuery], hits: &mut Vec<StripHits>) {
    // SAFETY: this function has the instructions.
    unsafe { tile::sift::<Ymm<false>, 4>(strip, allowed, queries, hits) }
}

#[target_feature(enable = "avx2,fma,avxvnni")]
pub fn sift_with_vnni(strip: Strip, allowed: u32, queries: &[StripQuery], hits: &mut Vec<StripHits>) {
    // SAFETY: this function has the instructions.
    unsafe { tile::sift::<Ymm<true>, 6>(strip, allowed, queries, hits) }
}

/// From eight quads, the vectors of their first values, of their second, and so on. The even quads are in the low lanes.
#[inline]
#[target_feature(enable = "avx2")]
fn transposed([a, b, c, d]: [__m256; 4]) -> [__m256; 4] {
    let [low_ab, low_cd] = [_mm256_unpacklo_ps(a, b), _mm256_unpacklo_ps(c, d)];
    let [high_ab, high_cd] = [_mm256_unpackhi_ps(a, b), _mm256_unpackhi_ps(c, d)];
    [
        _mm256_shuffle_ps::<0x44>(low_ab, low_cd),
        _mm256_shuffle_ps::<0xee>(low_ab, low_cd),
        _mm256_shuffle_ps::<0x44>(high_ab, high_cd),
        _mm256_shuffle_ps::<0xee>(high_ab, high_cd),
    ]
}

/// As [`super::f32_sum`]. Each lane is one of the evaluation's eight sums.
#[target_feature(enable = "avx2,fma")]
pub fn f32_sum<const IS_DISTANCE: bool>(query: &[f32], row: &[f32], scale: f32) -> f32 {
    let mut sums = _mm256_setzero_ps();
    let mut add = |query: &[f32; 32], row: &[f32; 32]| {
        let mut query: [__m256; 4] = cast(*query);
        let mut row: [__m256; 4] = cast(*row);
        for (own, values) in query.iter_mut().zip(&mut row) {
            *values = _mm256_mul_ps(*values, _mm256_set1_ps(scale));
            if IS_DISTANCE {
                *own = _mm256_sub_ps(*own, *values);
                *values = *own;
            }
        }
        for (own, values) in transposed(query).into_iter().zip(transposed(row)) {
            sums = _mm256_fmadd_ps(own, values, sums);
        }
    };
    let (query, query_rest) = query.as_chunks();
    let (row, row_rest) = row.as_chunks();
    query.iter().zip(row).for_each(|(query, row)| add(query, row));
    if !query_rest.is_empty() {
        let mut padded = [[0.0; 32]; 2];
        padded[0][..query_rest.len()].copy_from_slice(query_rest);
        padded[1][..row_rest.len()].copy_from_slice(row_rest);
        add(&padded[0], &padded[1]);
    }
    let sums: [f32; 8] = cast(sums);
    ((sums[0] + sums[2]) + (sums[1] + sums[3])) + ((sums[4] + sums[6]) + (sums[5] + sums[7]))
}

/// As [`super::code_sum`].
#[inline]
#[target_feature(enable = "avx2")]
pub fn code_sum<const IS_DISTANCE: bool, const IS_4_BIT: bool>(
    query: &[[i16; CELL_BYTES]],
    codes: &[[u8; CELL_BYTES]],
) -> i32 {
    let mut sums = _mm256_setzero_si256();
    let mut add = |query: &[i16; CELL_BYTES], bytes: __m128i| {
        let (own, values) = (cast(*query), _mm256_cvtepi8_epi16(bytes));
        let difference = _mm256_sub_epi16(own, values);
        let pairs =
            if IS_DISTANCE { _mm256_madd_epi16(difference, difference) } else { _mm256_madd_epi16(own, values) };
        sums = _mm256_add_epi32(sums, pairs);
    };
    if IS_4_BIT {
        let middle = |bytes| _mm_or_si128(_mm_and_si128(bytes, _mm_set1_epi8(-16)), _mm_set1_epi8(8));
        for ([first, second], cell) in query.as_chunks().0.iter().zip(codes) {
            add(first, middle(cast(*cell)));
            add(second, middle(_mm_slli_epi16::<4>(cast(*cell))));
        }
    } else {
        query.iter().zip(codes).for_each(|(query, cell)| add(query, cast(*cell)));
    }
    cast::<_, [i32; 8]>(sums).into_iter().fold(0, i32::wrapping_add)
}
