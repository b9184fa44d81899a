//! Turning counts into offsets, on the device.

use nearwarp_kernels::prefix::{AddTotals, CHUNK, Chunks, SumChunks};

use crate::backend::gpu::plan::warp_grid;
use crate::base::Result;
use crate::device::{Buffer, Work};

/// Replaces each count by the sum of those before it, waits, and returns the total. The last entry is no count: it only
/// makes room for the total.
pub fn counts_to_offsets(counts: &Buffer<u64>, work: &mut Work) -> Result<u64> {
    let last = counts.slice(counts.len() - 1..counts.len());
    work.fill(&last, 0)?;
    sum_in_place(counts, work)?;
    Ok(work.read(&last)?[0])
}

fn sum_in_place(values: &Buffer<u64>, work: &mut Work) -> Result<()> {
    let len = values.len();
    let count = len.div_ceil(CHUNK as usize);
    let totals = work.device.allocate::<u64>(count)?;
    let chunks = Chunks { values: work.view(values), len: len as u64, totals: work.view(&totals) };
    // SAFETY: each chunk has a warp and a total, and the second kernel takes any grid.
    unsafe {
        work.launch(SumChunks(chunks), warp_grid(count))?;
        if count > 1 {
            sum_in_place(&totals, work)?;
            work.launch(AddTotals(chunks), work.device.hardware().strided_grid(len))?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {

    #[test]
    fn offsets_are_running_sums_at_every_depth() {
        let device = crate::backend::gpu::device_with_kernels(&Default::default());
        let mut random = fastrand::Rng::with_seed(1);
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
