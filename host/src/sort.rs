//! A stable sort of 32-bit keys on the device.

use nearwarp_kernels::sort::{BLOCK_CHUNKS, CHUNK, CountDigits, DIGIT_BITS, DIGITS, MoveItems, Pass, SumDigits};
use nearwarp_simt::emulator::Grid;
use nearwarp_simt::warp::LANES;

use crate::Result;
use crate::device::{Buffer, Work};
use crate::plan::covering_grid;

pub struct Sorted {
    pub keys: Buffer,
    /// Where each key was.
    pub order: Buffer,
}

/// Every key is below `end`, and there are fewer than 2^31.
pub fn sort(keys: &Buffer, end: usize, work: &mut Work) -> Result<Sorted> {
    let (device, len) = (work.device, keys.bytes() / 4);
    let (chunks, passes) = (len.div_ceil(CHUNK as usize), end.next_power_of_two().ilog2().div_ceil(DIGIT_BITS).max(1));
    let counts = device.allocate::<u32>(DIGITS as usize * (chunks + 1))?;
    let allocate = |_| Ok(Sorted { keys: device.allocate::<u32>(len)?, order: device.allocate::<u32>(len)? });
    let mut halves = (0..passes.min(2)).map(allocate).collect::<Result<Vec<_>>>()?;
    let grid = Grid {
        shared_bytes: 4 * BLOCK_CHUNKS * DIGITS,
        ..covering_grid(chunks * LANES as usize, BLOCK_CHUNKS * LANES)
    };
    for number in 0..passes {
        halves.reverse();
        let (to, from) = (&halves[0], halves.get(1).filter(|_| number > 0));
        let keys = work.view(from.map_or(keys, |from| &from.keys));
        let pass = Pass { keys, len: len as u32, shift: number * DIGIT_BITS, counts: work.view(&counts) };
        let values = work.view_if(from.map(|from| &from.order));
        let moving = MoveItems { pass, values, sorted_keys: work.view(&to.keys), sorted_values: work.view(&to.order) };
        // SAFETY: the grids have a warp for each chunk and for each digit, and the buffers were sized above.
        unsafe {
            work.launch(CountDigits(pass), grid)?;
            work.launch(SumDigits(pass), covering_grid((DIGITS * LANES) as usize, 64))?;
            work.launch(moving, grid)?;
        }
    }
    Ok(halves.swap_remove(0))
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
