//! Arithmetic and conversions.

use core::arch::asm;
use core::intrinsics;

#[inline(always)]
pub fn fma(a: f32, b: f32, c: f32) -> f32 {
    intrinsics::fmaf32(a, b, c)
}

#[inline(always)]
pub fn fma_f64(a: f64, b: f64, c: f64) -> f64 {
    intrinsics::fmaf64(a, b, c)
}

#[inline(always)]
pub fn sqrt(value: f32) -> f32 {
    intrinsics::sqrtf32(value)
}

#[inline(always)]
pub fn sqrt_f64(value: f64) -> f64 {
    intrinsics::sqrtf64(value)
}

#[inline(always)]
pub fn round(value: f32) -> f32 {
    intrinsics::round_ties_even_f32(value)
}

#[inline(always)]
pub fn from_f16(bits: u16) -> f32 {
    let value;
    // SAFETY: touches only its operands.
    unsafe { asm!("cvt.f32.f16 {}, {};", out(reg32) value, in(reg16) bits, options(pure, nomem)) };
    value
}

#[inline(always)]
pub fn to_f16(value: f32) -> u16 {
    let bits;
    // SAFETY: touches only its operands.
    unsafe { asm!("cvt.rn.f16.f32 {}, {};", out(reg16) bits, in(reg32) value, options(pure, nomem)) };
    bits
}

#[inline(always)]
pub fn to_bf16(value: f32) -> u16 {
    let bits;
    // SAFETY: touches only its operands.
    unsafe { asm!("cvt.rn.bf16.f32 {}, {};", out(reg16) bits, in(reg32) value, options(pure, nomem)) };
    bits
}

#[inline(always)]
pub fn dot_bytes(a: u32, b: u32, mut sum: i32) -> i32 {
    // SAFETY: touches only its operands.
    unsafe {
        asm!("dp4a.s32.s32 {0}, {1}, {2}, {0};", inout(reg32) sum, in(reg32) a, in(reg32) b, options(pure, nomem))
    };
    sum
}
