//! Two steps that a whole block takes over a list: finding its n-th word, and dropping entries in place.

use nearwarp_simt::{Shared, block, unroll, warp};

pub(super) const BINS: u32 = 256;

/// Shared memory: a histogram, each warp's least and greatest word, and counters.
#[derive(Clone, Copy)]
pub struct Workspace {
    pub(super) bins: Shared<u32>,
    ranges: Shared<[u32; 2]>,
    kept: Shared<u32>,
    /// Two words that the caller may use.
    pub counters: Shared<u32>,
}

/// Where a list is cut.
pub struct Cut {
    /// No word above this is wanted.
    pub bound: u32,
    /// If too many words equal `bound`, how many of them are wanted.
    pub wanted_of_ties: Option<u32>,
}

impl Workspace {
    pub const BYTES: u32 = 4 * (BINS + 64 + 4);

    /// Takes the start of the block's shared memory.
    pub fn claim() -> Self {
        let words = block::shared().take(Self::BYTES).cast::<u32>();
        Self {
            bins: words.take(BINS),
            ranges: words.skip(BINS).take(64).cast(),
            kept: words.skip(BINS + 64).take(1),
            counters: words.skip(BINS + 65),
        }
    }

    /// Finds a bound such that between `wanted` and `wanted + spare` of the words are at or below it. `wanted` is at
    /// least 1, and there must be that many words.
    ///
    /// A radix select whose bins divide the range that the words really span, so narrow data takes no more passes.
    pub fn cut(self, len: u32, mut wanted: u32, spare: u32, word: impl Fn(u32) -> Option<u32>) -> Cut {
        let (mut low, mut high) = self.range(len, &word);
        loop {
            let shift = (32 - (high - low).leading_zeros()).saturating_sub(BINS.ilog2());
            block::for_each(BINS, |bin| self.bins.set(bin, 0));
            block::sync();
            block::for_each(len, |at| {
                if let Some(word) = word(at).filter(|word| (low..=high).contains(word)) {
                    self.bins.atomic_add((word - low) >> shift, 1);
                }
            });
            block::sync();
            let (bin, before, through) = self.bin_holding(wanted);
            block::sync();
            low += bin << shift;
            high = high.min(low.saturating_add((1 << shift) - 1));
            if through - wanted <= spare {
                return Cut { bound: high, wanted_of_ties: None };
            }
            wanted -= before;
            if shift == 0 {
                return Cut { bound: high, wanted_of_ties: Some(wanted) };
            }
        }
    }

    /// The least and the greatest of the words.
    pub fn range(self, len: u32, word: &impl Fn(u32) -> Option<u32>) -> (u32, u32) {
        let mut low = u32::MAX;
        let mut high = 0;
        block::for_each(len, |at| {
            if let Some(word) = word(at) {
                (low, high) = (low.min(word), high.max(word));
            }
        });
        let range = [warp::min(low), warp::max(high)];
        if warp::lane() == 0 {
            self.ranges.set(block::thread() / warp::LANES, range);
        }
        block::sync();
        let [low, high] = self.ranges.get(warp::lane().min(block::threads() / warp::LANES - 1));
        (warp::min(low), warp::max(high))
    }

    /// The bin of the `wanted`-th word, and the number of words before it and up to its end. Each warp works this out
    /// for itself, which costs less than a broadcast.
    pub(super) fn bin_holding(self, wanted: u32) -> (u32, u32, u32) {
        let counts = [0, 1].map(|half| self.bins.cast::<[u32; 4]>().get(2 * warp::lane() + half));
        let counts = counts.as_flattened();
        let total = counts.iter().sum::<u32>();
        let mut running = warp::running_sum(total) - total;
        let mut bin = u32::MAX;
        let mut before = 0;
        let mut through = u32::MAX;
        unroll!(at in 8 => {
            let earlier = running;
            running += counts[at];
            if earlier < wanted && wanted <= running {
                (bin, before, through) = (8 * warp::lane() + at as u32, earlier, running);
            }
        });
        (warp::min(bin), warp::max(before), warp::min(through))
    }

    /// Replaces each bin's count with the sum of those before it.
    pub(super) fn sum_bins(self) {
        block::sync();
        if warp::index() == 0 {
            let own = self.bins.row(warp::lane(), BINS / warp::LANES);
            let total = (0..BINS / warp::LANES).map(|at| own.get(at)).sum::<u32>();
            let mut before = warp::running_sum(total) - total;
            for at in 0..BINS / warp::LANES {
                let count = own.get(at);
                own.set(at, before);
                before += count;
            }
        }
        block::sync();
    }

    /// Moves the entries for which `read` returns `Some` to the front, in any order, and returns their number.
    pub fn retain<T>(self, len: u32, read: impl Fn(u32) -> Option<T>, write: impl Fn(u32, T)) -> u32 {
        if block::thread() == 0 {
            self.kept.set(0, 0);
        }
        let mut start = 0;
        // A round writes only to places that it, or an earlier round, has read.
        while start < len {
            let at = start + block::thread();
            let entry = if at < len { read(at) } else { None };
            block::sync();
            if let Some(entry) = entry {
                write(self.kept.atomic_add(0, 1), entry);
            }
            start += block::threads();
        }
        block::sync();
        let kept = self.kept.get(0);
        block::sync();
        kept
    }
}
