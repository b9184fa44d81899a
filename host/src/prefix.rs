//! Turning counts into offsets, on the device.

use nearwarp_kernels::prefix::{AddTotals, CHUNK, Chunks, SumChunks};
use nearwarp_simt::warp::LANES;

use crate::Result;
use crate::device::{Buffer, Work};
use crate::plan::covering_grid;

/// Replaces each `u64` by the sum of those before it. Waits, and returns the last, which was therefore ignored.
pub fn counts_to_offsets(counts: &Buffer, work: &mut Work) -> Result<u64> {
    let len = counts.bytes() / 8;
    let last = counts.part::<u64>(len - 1..len);
    work.fill(&last, 0)?;
    sum_in_place(counts, work)?;
    Ok(work.read(&last)?[0])
}

fn sum_in_place(values: &Buffer, work: &mut Work) -> Result<()> {
    let len = values.bytes() / 8;
    let count = len.div_ceil(CHUNK as usize);
    let totals = work.device.allocate::<u64>(count)?;
    let chunks = Chunks { values: work.view(values), len: len as u64, totals: work.view(&totals) };
    // SAFETY: each chunk has a warp and a total, and the second kernel takes any grid.
    unsafe {
        work.launch(SumChunks(chunks), covering_grid(count * LANES as usize, 128))?;
        if count > 1 {
            sum_in_place(&totals, work)?;
            work.launch(AddTotals(chunks), work.device.hardware().strided_grid(len))?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use crate::Device;

    #[test]
    fn offsets_are_running_sums_at_every_depth() {
        let (device, mut random) = (Device::auto().unwrap(), fastrand::Rng::with_seed(1));
        for len in [1, 33, 512, 513, 512 * 512 + 1] {
            let counts: Vec<u64> = (0..len).map(|_| random.u64(..1 << 40)).collect();
            let expected: Vec<u64> =
                counts.iter().scan(0, |sum, count| Some(std::mem::replace(sum, *sum + count))).collect();
            let resident = device.upload(&counts).unwrap();
            assert_eq!(device.blocking(|work| super::counts_to_offsets(&resident, work)).unwrap(), expected[len - 1]);
            assert!(device.read::<u64>(&resident).unwrap() == expected, "{len} counts");
        }
    }
}
