//! What the 32 lanes of a warp do together. Every lane must make the same call.

use crate::matrix::TileFormat;
use crate::{block, sys, unroll};

pub const LANES: u32 = 32;

#[inline(always)]
pub fn lane() -> u32 {
    block::thread() % LANES
}

/// This warp's number within its block. The shuffle tells the compiler that all lanes agree on it.
#[inline(always)]
#[track_caller]
pub fn index() -> u32 {
    shuffle(block::thread() / LANES, 0)
}

/// Waits for every lane, and orders their memory accesses. The other calls here order nothing.
#[inline(always)]
#[track_caller]
pub fn sync() {
    sys::sync_warp()
}

/// The `value` of lane `source`.
#[inline(always)]
#[track_caller]
pub fn shuffle(value: u32, source: u32) -> u32 {
    sys::shuffle(value, source)
}

/// [`shuffle`] for a float.
#[inline(always)]
#[track_caller]
pub fn shuffle_f32(value: f32, source: u32) -> f32 {
    f32::from_bits(shuffle(value.to_bits(), source))
}

/// The `value` of the lane whose number differs from ours by the bits of `flip`.
#[inline(always)]
#[track_caller]
pub fn shuffle_xor(value: u32, flip: u32) -> u32 {
    sys::shuffle_xor(value, flip)
}

/// A bit for each lane that passed `true`.
#[inline(always)]
#[track_caller]
pub fn ballot(flag: bool) -> u32 {
    sys::ballot(flag)
}

/// How many lanes before this one are set in a ballot.
#[inline(always)]
pub fn rank_in(ballot: u32) -> u32 {
    (ballot & ((1 << lane()) - 1)).count_ones()
}

#[inline(always)]
#[track_caller]
pub fn min(value: u32) -> u32 {
    sys::warp_min(value)
}

#[inline(always)]
pub fn min_u64(value: u64) -> u64 {
    let high = min((value >> 32) as u32);
    u64::from(high) << 32 | u64::from(min(if (value >> 32) as u32 == high { value as u32 } else { u32::MAX }))
}

#[inline(always)]
#[track_caller]
pub fn max(value: u32) -> u32 {
    !min(!value)
}

/// The sum over this lane and those before it.
#[inline(always)]
#[track_caller]
pub fn running_sum(mut value: u32) -> u32 {
    unroll!(step in [1 2 4 8 16] => {
        let earlier = shuffle(value, lane().wrapping_sub(step as u32) % LANES);
        value += if lane() >= step as u32 { earlier } else { 0 };
    });
    value
}

/// Calls `body` for this lane's share of `0..len`, which its team of `TEAM` neighbouring lanes shares.
#[inline(always)]
pub fn for_each<const TEAM: u32>(len: u32, mut body: impl FnMut(u32)) {
    let mut at = lane() % TEAM;
    while at < len {
        body(at);
        at += TEAM;
    }
}

/// The sum over each team of `TEAM` neighbouring lanes, a power of two. It adds halves first, and then quarters.
#[inline(always)]
pub fn team_sum<const TEAM: u32>(value: f32) -> f32 {
    sys::team_sum::<TEAM>(value)
}

/// [`team_sum`] for whole numbers, which wrap.
#[inline(always)]
pub fn team_count<const TEAM: u32>(value: u32) -> u32 {
    sys::team_count::<TEAM>(value)
}

/// [`team_sum`] in double precision.
#[inline(always)]
pub fn team_sum_f64<const TEAM: u32>(value: f64) -> f64 {
    sys::team_sum_f64::<TEAM>(value)
}

/// The least value in each team of `TEAM` neighbouring lanes.
#[inline(always)]
pub fn team_min<const TEAM: u32>(value: u32) -> u32 {
    sys::team_min::<TEAM>(value)
}

/// Adds the tensor-core product of 16 rows and 8 columns, of 32 bytes each, to the bits of a lane's four sums.
///
/// Lane `4 g + t` gives word `t` of the first 16 bytes of rows `g` and `g + 8`, and then of their second 16. It gives
/// the same two words of column `g`. Its sums are at [`crate::matrix::row_of`] and [`crate::matrix::column_of`].
#[inline(always)]
#[track_caller]
pub fn multiply(format: TileFormat, sums: [u32; 4], rows: [u32; 4], column: [u32; 2]) -> [u32; 4] {
    sys::multiply_warp(format, false, sums.map(f32::from_bits), rows, column).map(f32::to_bits)
}
