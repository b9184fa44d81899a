//! The order of results: by cost, then by id.

/// The id of a result that does not exist.
pub const MISSING: u64 = u64::MAX;

/// An integer that sorts as the cost does. The two zeros are equal, and NaN is last.
#[inline]
pub fn rank_of(cost: f32) -> u32 {
    let bits = (cost + 0.0).to_bits();
    if cost.is_nan() { u32::MAX } else { bits ^ ((bits as i32 >> 31) as u32 | 1 << 31) }
}

/// The inverse of [`rank_of`].
#[inline]
pub fn cost_of(rank: u32) -> f32 {
    f32::from_bits(rank ^ ((!rank as i32 >> 31) as u32 | 1 << 31))
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Key {
    pub rank: u32,
    pub id: u64,
}

impl Key {
    pub const LAST: Self = Self { rank: u32::MAX, id: MISSING };

    pub fn new(cost: f32, id: u64) -> Self {
        Self { rank: rank_of(cost), id }
    }

    pub fn is_before(self, other: Self) -> bool {
        (self.rank < other.rank) | (self.rank == other.rank) & (self.id < other.id)
    }

    /// The key as three words, the most significant first.
    pub fn words(self) -> [u32; 3] {
        [self.rank, (self.id >> 32) as u32, self.id as u32]
    }
}
