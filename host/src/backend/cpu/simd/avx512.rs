//! The score tile for AVX-512 with VNNI. The other inner loops wait for memory, and gain nothing over AVX2.

use std::arch::x86_64::*;

use super::strip::{STRIP_ROWS, Strip, StripHits, StripQuery};
use super::tile::{self, Vector};

#[allow(unsafe_op_in_unsafe_fn, reason = "each body is one use of what its caller vouches for")]
impl Vector for __m512i {
    const LANES: usize = 16;

    #[inline(always)]
    unsafe fn splat(word: i32) -> Self {
        _mm512_set1_epi32(word)
    }

    #[inline(always)]
    unsafe fn load(from: *const u8) -> Self {
        _mm512_loadu_si512(from.cast())
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut i32) {
        _mm512_storeu_si512(to.cast(), self)
    }

    #[inline(always)]
    unsafe fn add_products(self, rows: Self, query: Self) -> Self {
        _mm512_dpbusd_epi32(self, rows, query)
    }

    #[inline(always)]
    unsafe fn at_most(scores: &[f32; STRIP_ROWS], limit: f32) -> u32 {
        let limit = _mm512_set1_ps(limit);
        let low = _mm512_cmp_ps_mask::<_CMP_LE_OQ>(_mm512_loadu_ps(scores.as_ptr()), limit);
        let high = _mm512_cmp_ps_mask::<_CMP_LE_OQ>(_mm512_loadu_ps(scores[16..].as_ptr()), limit);
        u32::from(low) | u32::from(high) << 16
    }
}

#[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,avx512vnni")]
pub fn sift(strip: Strip, allowed: u32, queries: &[StripQuery], hits: &mut Vec<StripHits>) {
    // SAFETY: this function has the instructions.
    unsafe { tile::sift::<__m512i, 8>(strip, allowed, queries, hits) }
}
