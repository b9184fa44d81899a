//! The two precisions of a search.

use core::ops::{Add, Neg, Sub};

use nearwarp_simt::{View, Word, math, warp};

pub trait Real: Word + PartialOrd + Add<Output = Self> + Sub<Output = Self> + Neg<Output = Self> {
    /// A cost and a point, as they are stored.
    type Packed: Word;
    /// The relative error of one rounding.
    const ROUNDING: f64;

    fn of(value: f64) -> Self;
    fn widen(self) -> f64;
    fn fma(self, factor: Self, sum: Self) -> Self;
    fn within(self, least: Self, most: Self) -> Self;
    /// The greatest of the lanes' values. None is negative, so their bits sort as they do.
    fn greatest_in_warp(self) -> Self;
    fn quad<const SPACE: u8>(values: View<Self, SPACE>, quad: u32) -> [Self; 4];
    fn set_quad<const SPACE: u8>(values: View<Self, SPACE>, quad: u32, to: [Self; 4]);
    fn pack(entry: Entry<Self>) -> Self::Packed;
    fn unpack(packed: Self::Packed) -> Entry<Self>;
}

#[derive(Clone, Copy)]
pub struct Entry<T> {
    pub cost: T,
    pub point: u32,
}

impl<T: Real> Entry<T> {
    pub fn is_before(self, other: Self) -> bool {
        (self.cost < other.cost) | (self.cost == other.cost) & (self.point < other.point)
    }
}

impl Real for f32 {
    type Packed = [u32; 2];
    const ROUNDING: f64 = f32::EPSILON as f64 / 2.0;

    fn of(value: f64) -> Self {
        value as f32
    }

    fn widen(self) -> f64 {
        self.into()
    }

    fn fma(self, factor: Self, sum: Self) -> Self {
        math::fma(self, factor, sum)
    }

    fn within(self, least: Self, most: Self) -> Self {
        self.max(least).min(most)
    }

    fn greatest_in_warp(self) -> Self {
        Self::from_bits(warp::max(self.to_bits()))
    }

    fn quad<const SPACE: u8>(values: View<Self, SPACE>, quad: u32) -> [Self; 4] {
        values.cast().get(quad)
    }

    fn set_quad<const SPACE: u8>(values: View<Self, SPACE>, quad: u32, to: [Self; 4]) {
        values.cast().set(quad, to)
    }

    fn pack(entry: Entry<Self>) -> [u32; 2] {
        [entry.cost.to_bits(), entry.point]
    }

    fn unpack([cost, point]: [u32; 2]) -> Entry<Self> {
        Entry { cost: f32::from_bits(cost), point }
    }
}

impl Real for f64 {
    type Packed = [u64; 2];
    const ROUNDING: f64 = f64::EPSILON / 2.0;

    fn of(value: f64) -> Self {
        value
    }

    fn widen(self) -> f64 {
        self
    }

    fn fma(self, factor: Self, sum: Self) -> Self {
        math::fma_f64(self, factor, sum)
    }

    fn within(self, least: Self, most: Self) -> Self {
        self.max(least).min(most)
    }

    fn greatest_in_warp(self) -> Self {
        Self::from_bits(!warp::min_u64(!self.to_bits()))
    }

    fn quad<const SPACE: u8>(values: View<Self, SPACE>, quad: u32) -> [Self; 4] {
        let halves = values.row(quad, 4).cast::<[u64; 2]>();
        let [a, b] = halves.get(0);
        let [c, d] = halves.get(1);
        [a, b, c, d].map(f64::from_bits)
    }

    fn set_quad<const SPACE: u8>(values: View<Self, SPACE>, quad: u32, to: [Self; 4]) {
        let halves = values.row(quad, 4).cast();
        let [a, b, c, d] = to.map(f64::to_bits);
        halves.set(0, [a, b]);
        halves.set(1, [c, d]);
    }

    fn pack(entry: Entry<Self>) -> [u64; 2] {
        [entry.cost.to_bits(), entry.point.into()]
    }

    fn unpack([cost, point]: [u64; 2]) -> Entry<Self> {
        Entry { cost: f64::from_bits(cost), point: point as u32 }
    }
}
