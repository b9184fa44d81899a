//! A query's best nodes so far, in order, and what one round brings to them.
//!
//! ```text
//! two lists, one merged into the other | arrivals | candidates | parents | counters
//! ```

use nearwarp_simt::warp::{self, LANES};
use nearwarp_simt::{View, block};

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BeamShape {
    /// The number of nodes that the beam keeps, which is a multiple of 32.
    pub len: u32,
    /// Nodes expanded in one step.
    pub width: u32,
    /// The most candidates in one round: at least 32, and even.
    pub capacity: u32,
    /// Unless this is 0, the beam takes no node whose cost this many of its nodes have already. Copies of one row would
    /// otherwise crowd out all others.
    pub max_ties: u32,
}

impl BeamShape {
    /// The size of a beam with all its buffers, in words of 8 bytes.
    pub const fn words(&self) -> u64 {
        2 * self.len as u64 + self.capacity as u64 / 2 * 3 + (self.width + COUNTERS).div_ceil(2) as u64
    }
}

pub const CANDIDATES: u32 = 0;
const ARRIVALS: u32 = 1;
const PARENTS: u32 = 2;
/// The first of two counters in which a walk saves its state for the next launch.
pub const SAVED: u32 = 3;
const COUNTERS: u32 = 5;

/// An empty entry. A real entry holds the top 31 bits of a cost's rank, then a node, and then a bit that says whether
/// the node has been expanded.
pub const VACANT: u64 = u64::MAX;

pub fn entry(short_rank: u32, node: u32) -> u64 {
    u64::from(short_rank) << 33 | u64::from(node) << 1
}

/// The node of an entry, or [`crate::NONE`] if the entry is vacant.
pub fn node_of(entry: u64) -> u32 {
    (entry >> 1) as u32
}

#[derive(Clone, Copy)]
pub struct Beam<const SPACE: u8> {
    pub shape: BeamShape,
    pub words: View<u64, SPACE>,
    /// Which list is the current one.
    pub side: u32,
}

impl<const SPACE: u8> Beam<SPACE> {
    pub fn list(&self) -> View<u64, SPACE> {
        self.words.row(self.side, self.shape.len)
    }

    pub fn spare_list(&self) -> View<u64, SPACE> {
        self.words.row(self.side ^ 1, self.shape.len)
    }

    fn arrivals(&self) -> View<u64, SPACE> {
        self.words.skip(2 * self.shape.len).take(self.shape.capacity)
    }

    pub fn candidates(&self) -> View<u32, SPACE> {
        self.words.skip(2 * self.shape.len + self.shape.capacity).cast().take(self.shape.capacity)
    }

    pub fn counters(&self) -> View<u32, SPACE> {
        self.words.skip(2 * self.shape.len + self.shape.capacity).cast().skip(self.shape.capacity)
    }

    pub fn parents(&self) -> View<u32, SPACE> {
        self.counters().skip(COUNTERS)
    }

    pub fn clear(&self) {
        block::for_each(self.shape.len, |at| self.list().set(at, VACANT));
        block::for_each(COUNTERS, |at| self.counters().set(at, 0));
    }

    /// Whether an entry may arrive. It must come before the worst, and not tie with too many.
    pub fn has_room_for(&self, entry: u64) -> bool {
        let BeamShape { len, max_ties, .. } = self.shape;
        let list = self.list();
        if entry >= list.get(len - 1) {
            return false;
        }
        if max_ties == 0 {
            return true;
        }
        let rank_at = |at: u32| list.cast::<u32>().get(2 * at + 1) >> 1;
        let rank = (entry >> 33) as u32;
        let mut first_tie = 0;
        let mut end = len;
        while first_tie < end {
            let middle = (first_tie + end) / 2;
            (first_tie, end) = if rank_at(middle) < rank { (middle + 1, end) } else { (first_tie, middle) };
        }
        first_tie + max_ties > len || rank_at(first_tie + max_ties - 1) != rank
    }

    /// Adds an entry to this round's arrivals. Its node must not be in the beam, and must not arrive twice.
    pub fn admit(&self, entry: u64) {
        self.arrivals().set(self.counters().atomic_add(ARRIVALS, 1), entry);
    }

    /// Ends a round. Few nodes arrive in most, so each entry finds its new place by counting those before it.
    pub fn merge(&mut self) {
        block::sync();
        let len = self.shape.len;
        let list = self.list();
        let arrivals = self.arrivals();
        let arrived = self.counters().get(ARRIVALS);
        block::for_each(if arrived == 0 { 0 } else { len + arrived }, |at| {
            let entry = if at < len { list.get(at) } else { arrivals.get(at - len) };
            let (mut place, mut end) = if at < len { (at, at) } else { (0, len) };
            while place < end {
                let middle = (place + end) / 2;
                (place, end) = if list.get(middle) < entry { (middle + 1, end) } else { (place, middle) };
            }
            place += (0..arrived).map(|other| u32::from(arrivals.get(other) < entry)).sum::<u32>();
            if place < len {
                self.spare_list().set(place, entry);
            }
        });
        self.side ^= u32::from(arrived > 0);
        block::sync();
        block::for_each(2, |counter| self.counters().set(counter, 0));
    }

    /// Chooses the next step's parents, and returns their number. It marks the best unexpanded entries as expanded,
    /// until `width` of them have passed `claim(place, node)`.
    pub fn pick(&self, claim: impl Fn(u32, u32) -> bool) -> u32 {
        if warp::index() == 0 {
            let mut found = 0;
            let mut at = warp::lane();
            while found < self.shape.width && at < self.shape.len {
                let entry = self.list().get(at);
                let open = warp::ballot(entry & 1 == 0);
                let wanted = self.shape.width - found;
                let is_chosen = entry & 1 == 0 && warp::rank_in(open) < wanted;
                if is_chosen {
                    self.list().set(at, entry | 1);
                }
                let claimed = warp::ballot(is_chosen && claim(at, node_of(entry)));
                if claimed >> warp::lane() & 1 == 1 {
                    self.parents().set(found + warp::rank_in(claimed), node_of(entry));
                }
                found += claimed.count_ones();
                at += if open.count_ones() <= wanted { LANES } else { 0 };
            }
            if warp::lane() == 0 {
                self.counters().set(PARENTS, found);
            }
        }
        block::sync();
        self.counters().get(PARENTS)
    }
}
