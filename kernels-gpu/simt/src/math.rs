//! Arithmetic that `core` lacks. Each result is rounded to nearest, ties to even, so both back ends give the same bits.

use crate::sys;

/// `a * b + c` with one rounding. The compiler never fuses the written form.
#[inline(always)]
pub fn fma(a: f32, b: f32, c: f32) -> f32 {
    sys::fma(a, b, c)
}

#[inline(always)]
pub fn fma_f64(a: f64, b: f64, c: f64) -> f64 {
    sys::fma_f64(a, b, c)
}

#[inline(always)]
pub fn sqrt(value: f32) -> f32 {
    sys::sqrt(value)
}

#[inline(always)]
pub fn sqrt_f64(value: f64) -> f64 {
    sys::sqrt_f64(value)
}

/// The nearest whole number.
#[inline(always)]
pub fn round(value: f32) -> f32 {
    sys::round(value)
}

#[inline(always)]
pub fn from_f16(bits: u16) -> f32 {
    sys::from_f16(bits)
}

#[inline(always)]
pub fn to_f16(value: f32) -> u16 {
    sys::to_f16(value)
}

#[inline(always)]
pub fn from_bf16(bits: u16) -> f32 {
    f32::from_bits(u32::from(bits) << 16)
}

#[inline(always)]
pub fn to_bf16(value: f32) -> u16 {
    sys::to_bf16(value)
}

/// `sum` plus the inner product of two words of four signed bytes.
#[inline(always)]
pub fn dot_bytes(a: u32, b: u32, sum: i32) -> i32 {
    sys::dot_bytes(a, b, sum)
}
