//! Choosing the scale for f16 on the device, and packing with it, so that the host need not wait to learn it.

use nearwarp_simt::warp::{self, LANES};
use nearwarp_simt::{Global, kernel};

use crate::exact::PrepareQueries;
use crate::score::pack::PackRows;
use crate::score::sample::Sample;

/// Finds the power of two that brings a sample's median row near unit length. It takes one warp.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ChooseScale {
    /// The squared length of each row of a [`Sample`].
    pub squares: Global<f64>,
    /// The median is taken to be at least this.
    pub least_square: f64,
    pub scale: Global<f32>,
}

kernel!(segments_scale<A>(ChooseScale), threads: LANES, blocks: 1, run: choose_scale);

fn choose_scale(ChooseScale { squares, least_square, scale }: ChooseScale) {
    const EXPONENT_BITS: u32 = 11;
    const EXPONENT_OF_ONE: u32 = 1023;
    let exponent_of = |square: f64| (square.to_bits() >> (f64::MANTISSA_DIGITS - 1)) as u32;
    // A square of 0, infinity or NaN says nothing about a scale, and gets an exponent of 0.
    let exponents = [0, 1, 2].map(|third| {
        let pick = third * LANES + warp::lane();
        let square = if pick < Sample::LEN { squares.get(pick) } else { 0.0 };
        if square.is_normal() { exponent_of(square) } else { 0 }
    });
    let reaching = |bound| warp::team_count::<LANES>(exponents.iter().map(|own| u32::from(*own >= bound)).sum());
    let count = reaching(1);
    let mut median = 0;
    for bit in (0..EXPONENT_BITS).rev() {
        median |= u32::from(2 * reaching(median | 1 << bit) > count) << bit;
    }
    let exponent = if count == 0 { EXPONENT_OF_ONE } else { median.max(exponent_of(least_square)) };
    let power = ((EXPONENT_OF_ONE as i32 - exponent as i32) / 2).clamp(-120, 120);
    if warp::lane() == 0 {
        scale.set(0, f32::from_bits(((power + f32::MAX_EXP - 1) as u32) << (f32::MANTISSA_DIGITS - 1)));
    }
}

/// A kernel that packs vectors, with the scale that [`ChooseScale`] wrote. If that is absent, it keeps its own.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Scaled<K> {
    pub packing: K,
    pub scale: Global<f32>,
}

kernel!(segments_pack<A>(Scaled<PackRows>), threads: 256, blocks: 4, run: |mut args: Scaled<PackRows>| {
    if args.scale.is_present() {
        args.packing.normalization.scale = args.scale.get(0);
    }
    args.packing.run::<A>()
});

kernel!(segments_queries<A>(Scaled<PrepareQueries>), threads: 128, blocks: 8, run: |mut args: Scaled<PrepareQueries>| {
    if args.scale.is_present() {
        args.packing.normalization.scale = args.scale.get(0);
    }
    args.packing.run::<A>()
});
