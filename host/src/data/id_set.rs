//! Sets of ids, as filters name them.

use std::ops::Range;

/// Some ids, which need not be in an index.
#[derive(Clone, Debug, Default)]
pub struct IdSet {
    /// Ids that are named one by one, in ascending order.
    pub(crate) listed: Vec<u64>,
    pub(crate) range: Range<u64>,
    /// If this is not empty, an id of the range is in the set only if its bit is set.
    pub(crate) bits: Vec<u64>,
}

impl IdSet {
    /// The given ids, which may be in any order.
    pub fn list(ids: impl IntoIterator<Item = u64>) -> Self {
        let mut listed = Vec::from_iter(ids);
        listed.sort_unstable();
        Self { listed, ..Self::default() }
    }

    pub(crate) fn contains(&self, id: u64) -> bool {
        let has_bit = || self.bits.is_empty() || self.bits[(id / 64) as usize] >> (id % 64) & 1 == 1;
        self.range.contains(&id) && has_bit() || self.listed.binary_search(&id).is_ok()
    }

    /// About how many ids there are, and never fewer.
    pub(crate) fn max_len(&self) -> usize {
        let marked = self.bits.iter().map(|word| word.count_ones() as usize).sum();
        let in_range =
            if self.bits.is_empty() { self.range.end.saturating_sub(self.range.start) as usize } else { marked };
        self.listed.len().saturating_add(in_range)
    }

    /// The ids in ascending order. One that was listed twice comes twice.
    pub(crate) fn iter(&self) -> impl Iterator<Item = u64> {
        let whole_range = if self.bits.is_empty() { self.range.clone() } else { 0..0 };
        let words = (0u64..).zip(&self.bits).filter(|(_, word)| **word != 0);
        let marked =
            words.flat_map(|(at, word)| (0..64).filter(move |bit| word >> bit & 1 == 1).map(move |bit| 64 * at + bit));
        self.listed.iter().copied().chain(whole_range).chain(marked)
    }

    /// Ascending ids, in whichever of a list and a bitset is smaller.
    pub(crate) fn of_ascending(ids: Vec<u64>) -> Self {
        let words = ids.last().map_or(0, |last| last / 64 + 1) as usize;
        if words >= ids.len() {
            return Self { listed: ids, ..Self::default() };
        }
        let mut bits = vec![0; words];
        ids.into_iter().for_each(|id| bits[(id / 64) as usize] |= 1 << (id % 64));
        Self::bitset(bits)
    }

    /// Every id in a range.
    pub fn range(range: Range<u64>) -> Self {
        Self { range, ..Self::default() }
    }

    /// Each id `i` for which bit `i % 64` of `words[i / 64]` is set.
    pub fn bitset(words: Vec<u64>) -> Self {
        Self { range: 0..64 * words.len() as u64, bits: words, ..Self::default() }
    }
}
