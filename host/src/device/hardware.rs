//! What plans need to know about a device.

use nearwarp_simt::Target;
use nearwarp_simt::emulator::Grid;
use nearwarp_simt::matrix::GROUP_ROWS;

/// What plans need to know of a device.
#[derive(Clone, Copy, Debug)]
pub struct Hardware {
    pub target: Target,
    pub multiprocessors: u32,
    /// The most shared memory for one block.
    pub shared_bytes: u32,
    pub memory: usize,
    /// How many multiplications a search does between two reports of progress.
    pub work_per_piece: usize,
    /// How many bytes of rows can be evaluated in the time that it takes to start a search with a filter of its own.
    pub bytes_per_search: usize,
}

impl Hardware {
    /// The shared memory that a block can have on consumer cards. No supported card has less.
    pub const LEAST_SHARED_BYTES: u32 = 99 << 10;

    /// The value of `work_per_piece` on a GPU. It takes about 0.05 s on an H100.
    #[cfg_attr(not(feature = "cuda"), allow(dead_code))]
    pub const GPU_WORK_PER_PIECE: usize = 1 << 44;

    /// The value of `bytes_per_search` on a GPU. An H100 reads it in about 0.15 ms.
    #[cfg_attr(not(feature = "cuda"), allow(dead_code))]
    pub const GPU_BYTES_PER_SEARCH: usize = 400 << 20;

    /// How many queries to search between two reports. Too few would leave the tensor cores waiting for memory.
    pub fn queries_per_piece(&self, work_per_query: usize) -> usize {
        (self.work_per_piece / work_per_query.max(1)).max((64 * self.multiprocessors as usize).min(3072))
    }

    /// The bytes of scratch that a call may use: the user's cap, or by default 1 GiB, and less on a small card. It is
    /// never more than the device has, so sums of a few limits cannot overflow.
    pub fn scratch_limit(&self, asked: Option<usize>) -> usize {
        asked.unwrap_or((self.memory / 8).min(1 << 30)).min(self.memory)
    }

    /// The most queries that one block of the score tile takes at a time.
    pub fn max_tile_queries(&self) -> usize {
        (self.target.multiplying_groups() * GROUP_ROWS) as usize
    }

    /// A grid for a kernel whose threads stride over `items`.
    pub fn strided_grid(&self, items: usize) -> Grid {
        Grid {
            blocks: items.div_ceil(256).min(32 * self.multiprocessors as usize) as u32,
            threads: 256,
            shared_bytes: 0,
        }
    }
}
