//! One warp's best points for its query, as keys in shared memory.
//!
//! The keys are few, so each finds its place by counting those before it.

use nearwarp_simt::warp::{self, LANES};
use nearwarp_simt::{Global, Shared, block};

use crate::NONE;
use crate::select::{MISSING, cost_of};

/// The whole warp makes each call.
pub struct WarpList {
    keys: Shared<u64>,
    /// Each sort writes the keys here, and then the two lists change places.
    spare: Shared<u64>,
    k: u32,
    len: u32,
}

impl WarpList {
    /// This many keys can be added between two sorts.
    const ROOM: u32 = 64;

    /// The shared memory of each warp of the block.
    pub fn bytes(k: u32) -> u32 {
        16 * (k.next_multiple_of(4) + Self::ROOM)
    }

    pub(super) fn new(k: u32) -> Self {
        let keys = block::shared().row(block::thread() / LANES, Self::bytes(k)).cast::<u64>();
        Self { keys, spare: keys.skip(Self::bytes(k) / 16), k, len: 0 }
    }

    /// A point whose rank is [`NONE`] is written as padding.
    pub(super) fn key(rank: u32, point: u32) -> u64 {
        u64::from(rank) << 32 | u64::from(point)
    }

    /// Adds the keys of the lanes that have one.
    pub(super) fn push(&mut self, is_real: bool, key: u64) {
        let real = warp::ballot(is_real);
        if is_real {
            self.keys.set(self.len + warp::rank_in(real), key);
        }
        self.len += real.count_ones();
    }

    pub(super) fn has_room_for_push(&self) -> bool {
        self.len + LANES <= self.k + Self::ROOM
    }

    /// Sorts the keys, which all differ, and keeps the best k.
    pub(super) fn sort(&mut self) {
        let Self { keys, spare, len, .. } = *self;
        // Keys are counted four at a time, so the last four are filled up with the worst.
        warp::for_each::<LANES>(len.wrapping_neg() % 4, |at| keys.set(len + at, u64::MAX));
        warp::sync();
        warp::for_each::<LANES>(len, |at| {
            let key = keys.get(at);
            let pairs = keys.cast::<[u64; 2]>();
            let before = |pair: u32| pairs.get(pair).iter().map(|other| u32::from(*other < key)).sum::<u32>();
            let place: u32 = (0..len.div_ceil(4)).map(|quad| before(2 * quad) + before(2 * quad + 1)).sum();
            spare.set(place, key);
        });
        warp::sync();
        self.keys = spare;
        self.spare = keys;
        self.len = len.min(self.k);
    }

    /// The last key of a sorted list that has any.
    pub(super) fn worst(&self) -> u64 {
        self.keys.get(self.len - 1)
    }

    /// Writes a sorted list as a padded row of k.
    pub(super) fn write(&self, ids: Global<u64>, values: Global<f32>, negated: bool) {
        warp::for_each::<LANES>(self.k, |at| {
            let key = if at < self.len { self.keys.get(at) } else { u64::MAX };
            let rank = (key >> 32) as u32;
            let (id, cost) =
                if rank == NONE { (MISSING, f32::INFINITY) } else { (key & u64::from(NONE), cost_of(rank)) };
            ids.set(at, id);
            values.set(at, if negated { 0.0 - cost } else { cost });
        });
    }
}
