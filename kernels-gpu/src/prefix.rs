//! Exclusive prefix sums of any length. Each chunk is scanned alone, the chunks' totals are scanned in the same way,
//! and each chunk's offset is then added to its values.

use nearwarp_simt::warp::{self, LANES};
use nearwarp_simt::{Global, block, kernel, unroll};

pub const CHUNK: u32 = 512;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Chunks {
    pub values: Global<u64>,
    pub len: u64,
    /// The sum of each chunk.
    pub totals: Global<u64>,
}

/// Replaces each value by the sum of those before it in its chunk. A warp owns a chunk.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct SumChunks(pub Chunks);

kernel!(sort_prefix<A>(SumChunks), threads: 128, blocks: 8, run: |SumChunks(chunks): SumChunks| {
    let first = u64::from(block::grid_team::<LANES>()) * u64::from(CHUNK);
    if first >= chunks.len {
        return;
    }
    let from_lane = |value: u64, lane: u32| {
        u64::from(warp::shuffle((value >> 32) as u32, lane)) << 32 | u64::from(warp::shuffle(value as u32, lane))
    };
    let mut total = 0;
    for iteration in 0..CHUNK / LANES {
        let at = first + u64::from(iteration * LANES + warp::lane());
        let own = if at < chunks.len { chunks.values.get(at) } else { 0 };
        let mut through = own;
        unroll!(step in [1 2 4 8 16] => {
            let earlier = from_lane(through, warp::lane().wrapping_sub(step as u32) % LANES);
            through += if warp::lane() >= step as u32 { earlier } else { 0 };
        });
        if at < chunks.len {
            chunks.values.set(at, total + through - own);
        }
        total += from_lane(through, LANES - 1);
    }
    if warp::lane() == 0 {
        chunks.totals.set(first / u64::from(CHUNK), total);
    }
});

/// Adds each chunk's offset to its values. `totals` must already have been scanned, so that it holds those offsets.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct AddTotals(pub Chunks);

kernel!(sort_carry<A>(AddTotals), threads: 256, blocks: 8, run: |AddTotals(Chunks { values, len, totals }): AddTotals| {
    block::for_each_in_grid(len, |at| values.set(at, values.get(at) + totals.get(at / u64::from(CHUNK))))
});
