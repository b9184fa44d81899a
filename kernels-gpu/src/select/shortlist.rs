//! The best keys that a block has seen so far.
//!
//! Keys that beat a running bound are appended to a buffer. When that fills, a radix select keeps about k of them
//! and tightens the bound. Sorting is left to the end.

use nearwarp_simt::{Anywhere, Global, block, warp};

use super::workspace::BINS;
use super::{Key, MISSING, Workspace, cost_of, rank_of};

/// The size and the place of a shortlist's buffer. It is in shared memory after the [`Workspace`], unless k is too
/// large for that.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ShortlistSpace {
    /// How many keys are wanted; at least 1.
    pub keep: u32,
    /// A power of two, at least twice `keep`.
    pub capacity: u32,
    /// If present, global memory with a buffer for each block.
    pub spill: Global<u8>,
}

impl ShortlistSpace {
    pub const KEY_BYTES: u32 = 12;
}

/// Rows of results.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Results {
    pub ids: Global<u64>,
    pub values: Global<f32>,
    pub width: u32,
    /// Whether a value is minus its cost.
    pub negated: bool,
    /// Whether these are the input of a later merge. They are then left unsorted, and their padding sorts after
    /// everything, even NaN.
    pub partial: bool,
}

pub struct Shortlist {
    pub workspace: Workspace,
    pub ranks: Anywhere<u32>,
    ids: Anywhere<u64>,
    capacity: u32,
    keep: u32,
    /// No key after this can be among the best.
    pub bound: Key,
}

const LEN: u32 = 0;
const TIES: u32 = 1;
/// A list this short is sorted whole, which is quicker than cutting it first.
const SHORT: u32 = 64;

impl Shortlist {
    /// An empty list. Like every method here, it is called by the whole block.
    pub fn new(space: ShortlistSpace) -> Self {
        let bytes = u64::from(space.capacity) * u64::from(ShortlistSpace::KEY_BYTES);
        let buffer = match space.spill.is_present() {
            true => space.spill.row(block::index(), bytes).anywhere(),
            false => block::shared().skip(Workspace::BYTES).anywhere(),
        };
        let mut list = Self {
            workspace: Workspace::claim(),
            ids: buffer.cast().take(space.capacity),
            ranks: buffer.cast::<u64>().skip(space.capacity).cast().take(space.capacity),
            capacity: space.capacity,
            keep: space.keep,
            bound: Key::LAST,
        };
        list.clear();
        list
    }

    pub fn clear(&mut self) {
        self.bound = Key::LAST;
        self.set_len(0);
    }

    fn set_len(&self, len: u32) {
        block::sync();
        if block::thread() == 0 {
            self.workspace.counters.set(LEN, len);
            self.workspace.counters.set(TIES, 0);
        }
        block::sync();
    }

    fn get(&self, at: u32) -> Key {
        Key { rank: self.ranks.get(at), id: self.ids.get(at) }
    }

    fn set(&self, at: u32, key: Key) {
        self.ranks.set(at, key.rank);
        self.ids.set(at, key.id);
    }

    /// A first bound, given the least rank in each of some groups of candidates. It is about the k-th least of those, so
    /// at least k candidates reach it, and seldom many more.
    #[inline(always)]
    pub fn bound_by_minima(&self, groups: u32, least_in: impl Fn(u32) -> u32) -> Key {
        let cut = self.workspace.cut(groups, self.keep, 4 + self.keep / 8, |group| Some(least_in(group)));
        Key { rank: cut.bound, id: MISSING }
    }

    /// Each thread offers `key(bit)` for every bit that is set in its `pending`.
    pub fn offer(&mut self, mut pending: u32, key: impl Fn(u32) -> Key) {
        loop {
            while pending != 0 {
                let key = key(pending.trailing_zeros());
                if !self.bound.is_before(key) {
                    let at = self.workspace.counters.atomic_add(LEN, 1);
                    if at >= self.capacity {
                        break;
                    }
                    self.set(at, key);
                }
                pending &= pending - 1;
            }
            if !block::sync_any(pending != 0) {
                return;
            }
            self.shrink(self.capacity, self.keep / 8);
        }
    }

    /// Offers the items `0..len`, of which each thread takes one at a time. `item` gives a cost and a row, unless the
    /// item is to be left out. A row's `id` is looked up only if its cost may be among the best.
    pub fn offer_all(&mut self, len: u32, item: impl Fn(u32) -> Option<(f32, u32)>, id: impl Fn(u32) -> u64) {
        let mut first = 0;
        while first < len {
            let at = first + block::thread();
            let found = if at < len { item(at) } else { None };
            let (cost, row) = found.unwrap_or((0.0, 0));
            self.offer((found.is_some() && rank_of(cost) <= self.bound.rank).into(), |_| Key::new(cost, id(row)));
            first += block::threads();
        }
    }

    /// Keeps the best `keep` of `len` keys and at most `spare` more. Returns the new length.
    fn shrink(&mut self, len: u32, spare: u32) -> u32 {
        // One word of the key at a time; the ids matter only when the cut falls among equal costs.
        let mut bound = Key::LAST.words();
        let mut wanted = Some(self.keep);
        let mut word = 0;
        while let (Some(count), 0..3) = (wanted, word) {
            let cut = self.workspace.cut(len, count, spare, |at| {
                let rank = self.ranks.get(at);
                if word == 0 {
                    return Some(rank);
                }
                let [_, high, low] = self.get(at).words();
                (rank == bound[0] && (word == 1 || high == bound[1])).then_some(if word == 1 { high } else { low })
            });
            bound = [0, 1, 2].map(|at| if at == word { cut.bound } else { bound[at] });
            (wanted, word) = (cut.wanted_of_ties, word + 1);
        }
        self.bound = Key { rank: bound[0], id: u64::from(bound[1]) << 32 | u64::from(bound[2]) };
        let survives = |key: &Key| match wanted {
            Some(copies) if *key == self.bound => self.workspace.counters.atomic_add(TIES, 1) < copies,
            _ => !self.bound.is_before(*key),
        };
        let len = self.workspace.retain(len, |at| Some(self.get(at)).filter(survives), |at, key| self.set(at, key));
        self.set_len(len);
        len
    }

    /// A bitonic sort.
    fn sort(&self, len: u32) {
        let padded = len.next_power_of_two();
        block::for_each(padded - len, |at| self.set(len + at, Key::LAST));
        block::sync();
        let mut run = 2;
        let mut gap = 1;
        while run <= padded {
            block::for_each(padded / 2, |pair| {
                let first = 2 * pair - (pair & (gap - 1));
                let a = self.get(first);
                let b = self.get(first + gap);
                if b.is_before(a) == (first & run == 0) {
                    self.set(first, b);
                    self.set(first + gap, a);
                }
            });
            let last_gap = gap;
            (run, gap) = if gap > 1 { (run, gap / 2) } else { (2 * run, run) };
            // Up to this gap, a warp's pairs stay within its own 64 keys.
            if last_gap.max(gap) <= warp::LANES { warp::sync() } else { block::sync() }
        }
        block::sync();
    }

    /// Writes the best keys as one row of the results. The list must be cleared before it is used again.
    pub fn write(&mut self, results: Results, row: u64) {
        let mut len = self.workspace.counters.get(LEN);
        let most = if results.partial { self.keep } else { self.keep.next_power_of_two().max(SHORT) };
        if len > most {
            len = self.shrink(len, most - self.keep);
        }
        if !results.partial {
            self.sort(len);
        }
        let ids = results.ids.row(row, results.width);
        let values = results.values.row(row, results.width);
        block::for_each(results.width, |at| {
            let key = if at < len.min(self.keep) { self.get(at) } else { Key::LAST };
            let cost = if key.id == MISSING && !results.partial { f32::INFINITY } else { cost_of(key.rank) };
            ids.set(at, key.id);
            values.set(at, if results.negated { 0.0 - cost } else { cost });
        });
    }

    /// Writes the best of the items `0..len` by a counting sort, which takes a fraction of the time that offering them
    /// would. There is at least one item, and their ids differ. If too many costs are alike for the list to hold them,
    /// it writes nothing and returns false.
    pub fn write_best_of(
        &self,
        (len, cost, id): (u32, impl Fn(u32) -> f32, impl Fn(u32) -> u64),
        results: Results,
        row: u64,
    ) -> bool {
        let bins = self.workspace.bins;
        block::for_each(BINS, |bin| bins.set(bin, 0));
        let (low, high) = self.workspace.range(len, &|at| Some(rank_of(cost(at))));
        let (low, high) = (cost_of(low), cost_of(high));
        let scale = BINS as f32 / (high - low);
        let bin_of = |cost: f32| (((cost - low) * scale) as u32).min(BINS - 1);
        block::for_each(len, |at| _ = bins.atomic_add(bin_of(cost(at)), 1));
        block::sync();
        let wanted = self.keep.min(len);
        let (last_bin, _, held) = self.workspace.bin_holding(wanted);
        self.workspace.sum_bins();
        if held > self.capacity {
            return false;
        }
        block::for_each(len, |at| {
            let cost = cost(at);
            if bin_of(cost) <= last_bin {
                self.set(bins.atomic_add(bin_of(cost), 1), Key::new(cost, id(at)));
            }
        });
        block::sync();
        let write = |place: u32, id: u64, cost: f32| {
            results.ids.row(row, results.width).set(place, id);
            results.values.row(row, results.width).set(place, if results.negated { 0.0 - cost } else { cost });
        };
        // Each bin now holds where its keys end, and a key's place follows from the few that share its bin.
        block::for_each(held, |at| {
            let key = self.get(at);
            let bin = bin_of(cost_of(key.rank));
            let start = if bin == 0 { 0 } else { bins.get(bin - 1) };
            let place = start + (start..bins.get(bin)).filter(|other| self.get(*other).is_before(key)).count() as u32;
            if place < wanted {
                write(place, key.id, cost_of(key.rank));
            }
        });
        block::for_each(results.width - wanted, |at| write(wanted + at, MISSING, f32::INFINITY));
        true
    }
}
