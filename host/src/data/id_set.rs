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

    /// Every id in a range.
    pub fn range(range: Range<u64>) -> Self {
        Self { range, ..Self::default() }
    }

    /// Each id `i` for which bit `i % 64` of `words[i / 64]` is set.
    pub fn bitset(words: Vec<u64>) -> Self {
        Self { range: 0..64 * words.len() as u64, bits: words, ..Self::default() }
    }
}
