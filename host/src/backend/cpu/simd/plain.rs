//! The inner loops in plain Rust, for any processor. They also define what the others must give.

use std::array;
use std::ops::{Add, Mul, Sub};

use super::CELL_BYTES;
use super::strip::{STRIP_ROWS, Strip, StripHits, StripQuery};
use super::tile::{self, Vector};

const LANES: usize = 4;
/// The f32 evaluation has this many sums, each of which takes every eighth quad.
const TEAM: usize = nearwarp_kernels::metric::TEAM as usize;

/// A lane is its sum, or its four bytes.
#[derive(Clone, Copy)]
struct Lanes([i32; LANES]);

impl Vector for Lanes {
    const LANES: usize = LANES;

    #[inline(always)]
    unsafe fn splat(word: i32) -> Self {
        Self([word; LANES])
    }

    #[inline(always)]
    unsafe fn load(from: *const u8) -> Self {
        // SAFETY: passed on to the caller.
        Self(unsafe { from.cast::<[i32; LANES]>().read_unaligned() })
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut i32) {
        // SAFETY: passed on to the caller.
        unsafe { to.cast::<[i32; LANES]>().write_unaligned(self.0) }
    }

    /// Each product fits in 16 bits, and so does the sum of two. Working in halves of words suits every kind of SIMD.
    #[inline(always)]
    unsafe fn add_products(self, rows: Self, query: Self) -> Self {
        let [rows, query] = [rows.0, query.0].map(bytemuck::cast::<_, [i16; 2 * LANES]>);
        let pair = |at: usize| {
            let low = (rows[at] & 0xff).wrapping_mul(query[at] << 8 >> 8);
            let high = ((rows[at] as u16 >> 8) as i16).wrapping_mul(query[at] >> 8);
            low.wrapping_add(high)
        };
        let pairs: [i32; LANES] = bytemuck::cast::<[i16; 2 * LANES], _>(array::from_fn(pair));
        Self(array::from_fn(|lane| {
            self.0[lane].wrapping_add((pairs[lane] << 16 >> 16).wrapping_add(pairs[lane] >> 16))
        }))
    }

    #[inline(always)]
    unsafe fn at_most(scores: &[f32; STRIP_ROWS], limit: f32) -> u32 {
        (0..STRIP_ROWS).fold(0, |bits, row| bits | u32::from(scores[row] <= limit) << row)
    }
}

pub fn sift(strip: Strip, allowed: u32, queries: &[StripQuery], hits: &mut Vec<StripHits>) {
    // SAFETY: these lanes need no special instructions.
    unsafe { tile::sift::<Lanes, 4>(strip, allowed, queries, hits) }
}

/// `f32` or `f64`.
pub trait Float:
    bytemuck::Pod + PartialOrd + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> + Into<f64> + Send + Sync
{
    /// The relative error of one rounding.
    const ROUNDING: f64;

    fn of(value: f64) -> Self;

    fn fma(self, factor: Self, sum: Self) -> Self;
}

macro_rules! floats {
    ($($float:ty),*) => {$(
        impl Float for $float {
            const ROUNDING: f64 = <$float>::EPSILON as f64 / 2.0;

            #[inline(always)]
            fn of(value: f64) -> Self {
                value as $float
            }

            #[inline(always)]
            fn fma(self, factor: Self, sum: Self) -> Self {
                self.mul_add(factor, sum)
            }
        }
    )*};
}
floats!(f32, f64);

/// As [`super::f32_sum`], in either precision.
#[inline(always)]
pub fn team_sum<T: Float, const IS_DISTANCE: bool>(query: &[T], row: &[T], scale: T) -> T {
    let mut sums = [T::of(0.0); TEAM];
    for (quad, (query, row)) in query.chunks(4).zip(row.chunks(4)).enumerate() {
        let sum = &mut sums[quad % TEAM];
        for (own, value) in query.iter().zip(row) {
            let value = *value * scale;
            *sum = if IS_DISTANCE { (*own - value).fma(*own - value, *sum) } else { own.fma(value, *sum) };
        }
    }
    ((sums[0] + sums[4]) + (sums[2] + sums[6])) + ((sums[1] + sums[5]) + (sums[3] + sums[7]))
}

/// As [`super::code_sum`].
#[inline(always)]
pub fn code_sum<const IS_DISTANCE: bool, const IS_4_BIT: bool>(
    query: &[[i16; CELL_BYTES]],
    codes: &[[u8; CELL_BYTES]],
) -> i32 {
    let sum = |query: &[i16; CELL_BYTES], bytes: [u8; CELL_BYTES]| -> i32 {
        let term = |at: usize| {
            let own = i32::from(query[at]);
            let value = i32::from(bytes[at] as i8);
            if IS_DISTANCE { (own - value) * (own - value) } else { own * value }
        };
        (0..CELL_BYTES).map(term).sum()
    };
    if !IS_4_BIT {
        return query.iter().zip(codes).map(|(query, cell)| sum(query, *cell)).sum();
    }
    let halves = |([first, second], cell): (&[_; 2], &[u8; CELL_BYTES])| {
        sum(first, cell.map(|byte| byte & 0xf0 | 8)) + sum(second, cell.map(|byte| byte << 4 | 8))
    };
    query.as_chunks().0.iter().zip(codes).map(halves).sum()
}
