//! One pass of a stable radix sort of keys with values.
//!
//! A warp owns a chunk of the items, in [`CountDigits`] and again in [`MoveItems`], with a counter for each digit in
//! its own shared memory. Between them, [`SumDigits`] turns the chunks' counts into starts.

use nearwarp_simt::warp::{self, LANES};
use nearwarp_simt::{Global, Shared, block, kernel, unroll};

pub const DIGIT_BITS: u32 = 8;
pub const DIGITS: u32 = 1 << DIGIT_BITS;
pub const CHUNK: u32 = 1024;
/// The number of chunks that one block takes.
pub const BLOCK_CHUNKS: u32 = 4;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Pass {
    pub keys: Global<u32>,
    pub len: u32,
    pub shift: u32,
    /// For each digit, one count for each chunk, followed by the total of those counts.
    pub counts: Global<u32>,
}

impl Pass {
    pub fn chunks(&self) -> u32 {
        self.len.div_ceil(CHUNK)
    }

    fn counts_of(&self, digit: u32) -> Global<u32> {
        self.counts.row(digit, self.chunks() + 1)
    }

    /// This warp's chunk, its length and its counters.
    fn own_chunk(&self) -> Option<(u32, u32, Shared<u32>)> {
        let chunk = block::grid_team::<LANES>();
        let counters = block::shared().cast().row(block::thread() / LANES, DIGITS);
        (chunk < self.chunks()).then(|| (chunk, CHUNK.min(self.len - chunk * CHUNK), counters))
    }
}

/// Counts the keys of each chunk by digit.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct CountDigits(pub Pass);

kernel!(sort_count<A>(CountDigits), threads: BLOCK_CHUNKS * LANES, blocks: 8, run: |CountDigits(pass): CountDigits| {
    let Some((chunk, len, counters)) = pass.own_chunk() else { return };
    warp::for_each::<LANES>(DIGITS, |digit| counters.set(digit, 0));
    warp::sync();
    for iteration in 0..len.div_ceil(4 * LANES) {
        let first = 4 * LANES * iteration + warp::lane();
        let keys = [0, 1, 2, 3].map(|at| pass.keys.get(chunk * CHUNK + (first + at * LANES).min(len - 1)));
        unroll!(at in 4 => {
            counters.atomic_add((keys[at] >> pass.shift) % DIGITS, u32::from(first + at as u32 * LANES < len));
        });
    }
    warp::sync();
    warp::for_each::<LANES>(DIGITS, |digit| pass.counts_of(digit).set(chunk, counters.get(digit)));
});

/// Turns each digit's counts into offsets, with a prefix sum over the chunks. A warp owns a digit.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct SumDigits(pub Pass);

kernel!(sort_sum<A>(SumDigits), threads: 64, blocks: 8, run: |SumDigits(pass): SumDigits| {
    let counts = pass.counts_of(block::grid_team::<LANES>());
    let chunks = pass.chunks();
    let mut total = 0;
    for iteration in 0..=chunks / (4 * LANES) {
        let first = 4 * (LANES * iteration + warp::lane());
        let own = [0, 1, 2, 3].map(|at| if first + at < chunks { counts.get(first + at) } else { 0 });
        let through = total + warp::running_sum(own.iter().sum());
        let mut before = through - own.iter().sum::<u32>();
        unroll!(at in 4 => {
            if first + at as u32 <= chunks {
                counts.set(first + at as u32, before);
            }
            before += own[at];
        });
        total = warp::shuffle(through, LANES - 1);
    }
});

/// Moves each item to its sorted position.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct MoveItems {
    pub pass: Pass,
    /// If this is absent, an item's value is its position in the input.
    pub values: Global<u32>,
    pub sorted_keys: Global<u32>,
    pub sorted_values: Global<u32>,
}

kernel!(sort_move<A>(MoveItems), threads: BLOCK_CHUNKS * LANES, blocks: 8, run: move_items);

fn move_items(MoveItems { pass, values, sorted_keys, sorted_values }: MoveItems) {
    let Some((chunk, len, cursors)) = pass.own_chunk() else { return };
    let mut earlier_digits = 0;
    unroll!(iteration in 8 => {
        let digit = iteration as u32 * LANES + warp::lane();
        let total = pass.counts_of(digit).get(pass.chunks());
        let earlier_chunks = pass.counts_of(digit).get(chunk);
        let through = earlier_digits + warp::running_sum(total);
        cursors.set(digit, through - total + earlier_chunks);
        earlier_digits = warp::shuffle(through, LANES - 1);
    });
    let read = |at: u32| {
        let item = chunk * CHUNK + at.min(len - 1);
        (pass.keys.get(item), if values.is_present() { values.get(item) } else { item })
    };
    let mut next = read(warp::lane());
    for iteration in 0..len.div_ceil(LANES) {
        let at = iteration * LANES + warp::lane();
        let (key, value) = core::mem::replace(&mut next, read(at + LANES));
        let digit = (key >> pass.shift) % DIGITS;
        let mut peers = warp::ballot(at < len);
        unroll!(bit in 8 => { peers &= warp::ballot(digit >> bit & 1 == 1) ^ (digit >> bit & 1).wrapping_sub(1) });
        warp::sync();
        let place = cursors.get(digit) + warp::rank_in(peers);
        warp::sync();
        if at < len {
            sorted_keys.set(place, key);
            sorted_values.set(place, value);
            if peers >> warp::lane() == 1 {
                cursors.set(digit, place + 1);
            }
        }
    }
}
