//! Seeded choices. They come from our own generator, so that no dependency's update changes a result.

use nearwarp_kernels::random_word;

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
        let count = count.min(len);
        let mut start = 0;
        let mut excess = 0;
        let short = len / count.max(1);
        let longer = len % count.max(1);
        let draw = |_| {
            excess += longer;
            let part = short + usize::from(excess >= count);
            excess -= (part - short) * count;
            start += part;
            (start - 1 - self.below(part)) as u32
        };
        (0..count).map(draw).collect()
    }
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
}
