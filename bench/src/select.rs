//! The `select/` rows, on standard normal values.

use anyhow::{Result, ensure};
use nearwarp::{DeviceMatrix, DeviceNeighbors, MatrixView, SelectParams, select_k_into};
use rayon::prelude::*;

use crate::Bench;
use crate::timing::Measurement;

pub fn run(bench: &mut Bench, rows: usize, columns: usize, k: usize) -> Result<Measurement> {
    let mut values = vec![0f32; rows * columns];
    values.par_chunks_mut(1 << 16).enumerate().for_each(|(seed, part)| {
        let mut random = fastrand::Rng::with_seed(seed as u64);
        part.fill_with(|| {
            ((-2.0 * (1.0 - random.f64()).ln()).sqrt() * (std::f64::consts::TAU * random.f64()).cos()) as f32
        });
    });
    let matrix = DeviceMatrix::new(&bench.device, MatrixView::new(&values, columns)?)?;
    let stream = bench.device.stream()?;
    let mut output = DeviceNeighbors::new(&bench.device, rows, k)?;
    let time =
        bench.time(&stream, || select_k_into(&matrix, None, k, &SelectParams::largest(), &mut output, &stream))?;

    let found = output.to_host(&stream)?;
    values.par_chunks(columns).enumerate().try_for_each(|(row, values)| {
        // Everything at or above the last value returned, in order, must start with exactly what was returned.
        let last = found.distances()[row * k + k - 1];
        let mut best: Vec<_> = (0..).zip(values.iter().copied()).filter(|(_, value)| *value >= last).collect();
        best.sort_by(|a, b| b.1.total_cmp(&a.1));
        ensure!(found.row(row).eq(best.into_iter().take(k)), "row {row} is wrong");
        Ok(())
    })?;
    Ok(Measurement::milliseconds(time))
}
