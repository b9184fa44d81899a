//! Seeded choices. They come from our own generator, so that no dependency's update changes a result.

use std::ops::Range;

use nearwarp_kernels::random_word;
use rayon::prelude::*;

use super::parallel;

#[derive(Clone, Debug)]
pub struct Random {
    seed: u64,
    drawn: u64,
}

impl Random {
    pub fn new(seed: u64) -> Self {
        Self { seed: random_word(seed, u64::MAX), drawn: 0 }
    }

    pub fn word(&mut self) -> u64 {
        self.drawn += 1;
        random_word(self.seed, self.drawn)
    }

    pub fn below(&mut self, bound: usize) -> usize {
        ((u128::from(self.word()) * bound as u128) >> 64) as usize
    }

    /// `count` distinct numbers below `len`, or all of them, ascending: one from each of as many equal parts. That
    /// takes no memory, and is a fair sample however the rows were sorted.
    pub fn spread(&mut self, count: usize, len: usize) -> Vec<u32> {
        /// A thread draws this many at a time. That takes about as long as waking it.
        const CHUNK_LEN: usize = 1 << 14;
        let count = count.min(len);
        let mut numbers = vec![0; count];
        parallel::for_each(numbers.par_chunks_mut(CHUNK_LEN).enumerate(), 2, |(chunk, numbers)| {
            let first = chunk * CHUNK_LEN;
            let mut random = Self { drawn: self.drawn + first as u64, ..*self };
            for (number, part) in numbers.iter_mut().zip(parts_from(first, count, len)) {
                *number = (part.end - 1 - random.below(part.len())) as u32;
            }
        });
        self.drawn += count as u64;
        numbers
    }
}

/// Cuts the numbers below `len` into `count` parts, and gives those from part `first` on. Part `i` starts at
/// `i * len / count`, which is found by adding, since a division takes longer than a draw.
fn parts_from(first: usize, count: usize, len: usize) -> impl Iterator<Item = Range<usize>> {
    let short_len = len / count;
    let longer_parts = len % count;
    let mut end = first * short_len + first * longer_parts / count;
    let mut remainder = first * longer_parts % count;
    (first..count).map(move |_| {
        let start = end;
        remainder += longer_parts;
        let is_longer = remainder >= count;
        remainder -= if is_longer { count } else { 0 };
        end += short_len + usize::from(is_longer);
        start..end
    })
}

#[cfg(test)]
mod tests {
    use super::Random;

    #[test]
    fn a_spread_takes_one_number_from_each_part() {
        for (count, len) in [(0, 5), (1, 1), (7, 7), (9, 4), (3, 10), (999, 1000), (10, 4_000_000_000)] {
            let drawn = Random::new(3).spread(count, len);
            assert_eq!(drawn.len(), count.min(len));
            let edge = |part: usize| part * len / drawn.len();
            assert!(drawn.iter().enumerate().all(|(at, row)| (edge(at)..edge(at + 1)).contains(&(*row as usize))));
        }
    }

    #[test]
    fn a_spread_that_threads_share_draws_as_one_thread_would() {
        let (count, len) = (100_003, 1_234_567);
        let mut shared = Random::new(3);
        let mut alone = shared.clone();
        let edge = |part: usize| part * len / count;
        let draw = |part| (edge(part + 1) - 1 - alone.below(edge(part + 1) - edge(part))) as u32;
        assert_eq!(shared.spread(count, len), Vec::from_iter((0..count).map(draw)));
        assert_eq!(shared.word(), alone.word());
    }
}
