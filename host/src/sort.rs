//! A stable sort of 32-bit keys on the device.

use nearwarp_kernels::sort::{BLOCK_CHUNKS, CHUNK, CountDigits, DIGIT_BITS, DIGITS, MoveItems, Pass, SumDigits};
use nearwarp_simt::emulator::Grid;
use nearwarp_simt::warp::LANES;

use crate::Result;
use crate::device::{Buffer, Work};
use crate::plan::covering_grid;

#[derive(Clone)]
pub struct Sorted {
    pub keys: Buffer,
    /// Where each key was.
    pub order: Buffer,
}

/// Every key is below `end`, and there are fewer than 2^31.
pub fn sort(keys: &Buffer, end: usize, work: &mut Work) -> Result<Sorted> {
    let (device, len) = (work.device, keys.bytes() / 4);
    let passes = end.next_power_of_two().ilog2().div_ceil(DIGIT_BITS).max(1);
    let allocate = |_| Ok(Sorted { keys: device.allocate::<u32>(len)?, order: device.allocate::<u32>(len)? });
    let halves = (0..passes.min(2)).map(allocate).collect::<Result<_>>()?;
    Sorter { counts: device.allocate::<u32>(Sorter::counts_len(len))?, halves }.sort(keys, None, passes, work)
}

/// The memory of a sort. Each pass writes to the other of two halves; one half will do for one pass.
pub struct Sorter {
    pub counts: Buffer,
    pub halves: Vec<Sorted>,
}

impl Sorter {
    pub fn counts_len(len: usize) -> usize {
        DIGITS as usize * (len.div_ceil(CHUNK as usize) + 1)
    }

    /// Sorts by the lowest `passes` digits. `order` may be that of this sorter's last result, to go on from it.
    pub fn sort(&mut self, keys: &Buffer, order: Option<&Buffer>, passes: u32, work: &mut Work) -> Result<Sorted> {
        let len = keys.bytes() / 4;
        assert!(self.counts.bytes() >= 4 * Self::counts_len(len) && order.is_none_or(|order| order.bytes() == 4 * len));
        assert!(self.halves.iter().all(|half| half.keys.bytes() == 4 * len && half.order.bytes() == 4 * len));
        let warps = covering_grid(len.div_ceil(CHUNK as usize) * LANES as usize, BLOCK_CHUNKS * LANES);
        let (grid, mut keys, mut values) =
            (Grid { shared_bytes: 4 * BLOCK_CHUNKS * DIGITS, ..warps }, work.view(keys), work.view_if(order));
        for number in 0..passes {
            self.halves.reverse();
            let (sorted_keys, sorted_values) = (work.view(&self.halves[0].keys), work.view(&self.halves[0].order));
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
    use crate::Device;

    #[test]
    fn equal_keys_keep_their_order() {
        let (device, mut random) = (Device::auto().unwrap(), fastrand::Rng::with_seed(1));
        for (len, end) in [(1, 1), (33, 2), (1024, 256), (5000, 257), (3000, 1 << 20), (140_000, 3)] {
            let keys: Vec<u32> = (0..len).map(|_| random.u32(..end)).collect();
            let resident = device.upload(&keys).unwrap();
            let sorted = device.blocking(|work| super::sort(&resident, end as usize, work)).unwrap();
            let mut expected: Vec<(u32, u32)> = keys.into_iter().zip(0..).collect();
            expected.sort_unstable();
            let [keys, order] = [sorted.keys, sorted.order].map(|buffer| device.read::<u32>(&buffer).unwrap());
            assert!(keys.into_iter().zip(order).eq(expected), "{len} keys below {end}");
        }
    }
}
