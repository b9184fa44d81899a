//! A stable sort of 32-bit keys on the device.

use nearwarp_kernels::sort::{BLOCK_CHUNKS, CHUNK, CountDigits, DIGIT_BITS, DIGITS, MoveItems, Pass, SumDigits};
use nearwarp_simt::emulator::Grid;
use nearwarp_simt::warp::LANES;

use crate::backend::gpu::plan::covering_grid;
use crate::base::Result;
use crate::device::{Buffer, Work};

#[derive(Clone)]
pub struct Sorted {
    pub keys: Buffer<u32>,
    /// The position that each sorted key had in the input.
    pub order: Buffer<u32>,
}

/// Sorts keys that are all below `end`. There must be fewer than 2^31 of them.
pub fn radix_sort(keys: &Buffer<u32>, end: usize, work: &mut Work) -> Result<Sorted> {
    let device = work.device;
    let len = keys.len();
    let passes = end.next_power_of_two().ilog2().div_ceil(DIGIT_BITS).max(1);
    let allocate = |_| Ok(Sorted { keys: device.allocate::<u32>(len)?, order: device.allocate::<u32>(len)? });
    let halves = (0..passes.min(2)).map(allocate).collect::<Result<_>>()?;
    Sorter { counts: device.allocate::<u32>(Sorter::counts_len(len))?, halves }.sort(keys, None, passes, work)
}

/// The memory of a sort. Passes alternate between two halves, so a sort of one pass needs only one.
pub struct Sorter {
    pub counts: Buffer<u32>,
    pub halves: Vec<Sorted>,
}

impl Sorter {
    pub fn counts_len(len: usize) -> usize {
        DIGITS as usize * (len.div_ceil(CHUNK as usize) + 1)
    }

    /// Sorts by the lowest `passes` digits. Passing the `order` of this sorter's last result continues that sort, with
    /// these keys as the more significant ones.
    pub fn sort(
        &mut self,
        keys: &Buffer<u32>,
        order: Option<&Buffer<u32>>,
        passes: u32,
        work: &mut Work,
    ) -> Result<Sorted> {
        let len = keys.len();
        assert!(self.counts.len() >= Self::counts_len(len) && order.is_none_or(|order| order.len() == len));
        assert!(self.halves.iter().all(|half| half.keys.len() == len && half.order.len() == len));
        let warps = covering_grid(len.div_ceil(CHUNK as usize) * LANES as usize, BLOCK_CHUNKS * LANES);
        let grid = Grid { shared_bytes: 4 * BLOCK_CHUNKS * DIGITS, ..warps };
        let mut keys = work.view(keys);
        let mut values = work.view_if(order);
        for number in 0..passes {
            self.halves.reverse();
            let sorted_keys = work.view(&self.halves[0].keys);
            let sorted_values = work.view(&self.halves[0].order);
            let pass = Pass { keys, len: len as u32, shift: number * DIGIT_BITS, counts: work.view(&self.counts) };
            // SAFETY: the grids have a warp for each chunk and for each digit, and the buffers' sizes were checked.
            unsafe {
                work.launch(CountDigits(pass), grid)?;
                work.launch(SumDigits(pass), covering_grid((DIGITS * LANES) as usize, 64))?;
                work.launch(MoveItems { pass, values, sorted_keys, sorted_values }, grid)?;
            }
            (keys, values) = (sorted_keys, sorted_values);
        }
        Ok(self.halves[0].clone())
    }
}

#[cfg(test)]
mod tests {

    #[test]
    fn equal_keys_keep_their_order() {
        let device = crate::backend::gpu::device_with_kernels(&Default::default());
        let mut random = fastrand::Rng::with_seed(1);
        for (len, end) in [(1, 1), (33, 2), (1024, 256), (5000, 257), (3000, 1 << 20), (140_000, 3)] {
            let keys: Vec<u32> = (0..len).map(|_| random.u32(..end)).collect();
            let resident = device.upload(&keys).unwrap();
            let sorted = device.blocking(|work| super::radix_sort(&resident, end as usize, work)).unwrap();
            let mut expected: Vec<(u32, u32)> = keys.into_iter().zip(0..).collect();
            expected.sort_unstable();
            let [keys, order] = [sorted.keys, sorted.order].map(|buffer| device.read::<u32>(&buffer).unwrap());
            assert!(keys.into_iter().zip(order).eq(expected), "{len} keys below {end}");
        }
    }
}
