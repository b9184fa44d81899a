//! Point clouds, each searched for itself.

use anyhow::{Result, ensure};
use nearwarp::{
    DeviceArray, DeviceMatrix, Matrix, Metric, Neighbors, SegmentedMethod, SegmentedParams, Segments, segmented_knn,
};
use rayon::prelude::*;

use crate::Bench;
use crate::timing::Measurement;

const CHECKED_QUERIES: usize = 200;
/// A method that evaluates every pair is timed only up to this many products.
const MAX_BRUTE_WORK: usize = 1 << 39;

#[derive(Clone, Copy)]
pub enum Layout {
    Uniform,
    /// On three spheres, one inside another.
    Surfaces,
    /// One point in a hundred is anywhere, and the others are in 16 clumps from 1e-2 to 1e-5 across.
    Clumps,
}

/// 256 sizes from 16 to 4,096, as many small as large.
pub fn ragged() -> Vec<usize> {
    let mut random = fastrand::Rng::with_seed(1);
    (0..256).map(|_| (16.0 * 256f64.powf(random.f64())) as usize).collect()
}

/// Half of the points are in one segment, and the others in segments of 8.
pub fn mixed() -> Vec<usize> {
    [vec![8; 250_000], vec![4_000_000], vec![8; 250_000]].concat()
}

fn points(layout: Layout, rows: usize, dim: usize) -> Vec<f32> {
    let mut random = fastrand::Rng::with_seed(1);
    let mut values = vec![0.0; rows * dim];
    let centres = Vec::from_iter((0..16 * dim).map(|_| random.f32()));
    for row in values.chunks_mut(dim) {
        row.fill_with(|| random.f32() - 0.5);
        let kind = random.usize(..1600);
        let length = row.iter().map(|value| value * value).sum::<f32>().sqrt();
        for (value, centre) in row.iter_mut().zip(&centres[kind % 16 * dim..]) {
            *value = match layout {
                Layout::Surfaces => *value / length * (1 + kind % 3) as f32,
                Layout::Clumps if kind >= 16 => centre + *value * 0.1f32.powi(2 + kind as i32 % 4),
                _ => *value + 0.5,
            }
        }
    }
    values
}

/// Holds some queries' distances to those of f64.
fn check(found: &Neighbors, values: &[f32], dim: usize, offsets: &[i64]) -> Result<()> {
    let row = |number: usize| values[number * dim..][..dim].iter().copied().map(f64::from);
    (0..found.rows()).into_par_iter().step_by(found.rows().div_ceil(CHECKED_QUERIES)).try_for_each(|query| {
        let segment = offsets.partition_point(|start| *start <= query as i64);
        let distance = |point| row(query).zip(row(point)).map(|(a, b)| (a - b).powi(2)).sum::<f64>();
        let mut truth = Vec::from_iter((offsets[segment - 1] as usize..offsets[segment] as usize).map(distance));
        let kept = found.k().min(truth.len());
        truth.select_nth_unstable_by(kept - 1, f64::total_cmp);
        truth[..kept].sort_unstable_by(f64::total_cmp);
        let is_near = |ours: f64, truth: f64| (ours - truth).abs() <= 1e-5 * truth;
        let is_right = |((id, ours), truth): ((u64, f32), &f64)| {
            is_near(ours.into(), *truth) && is_near(distance(id as usize), *truth)
        };
        ensure!(found.row(query).zip(&truth[..kept]).all(is_right), "query {query} has wrong neighbours");
        Ok(())
    })
}

/// The time of the automatic method, and then of each that can serve, which must give the same bits.
pub fn run(bench: &mut Bench, layout: Layout, sizes: &[usize], dim: usize, k: usize) -> Result<Measurement> {
    let ends = sizes.iter().scan(0, |end, size| Some(*end + *size as i64).inspect(|next| *end = *next));
    let device = &bench.device;
    let offsets = Vec::from_iter([0].into_iter().chain(ends));
    let values = points(layout, sizes.iter().sum(), dim);
    let rows = DeviceMatrix::new(device, &Matrix::new(values.clone(), dim)?)?;
    let resident = DeviceArray::new(device, &offsets)?;
    let clouds = Segments::new(&rows, &resident);
    let time = |params: SegmentedParams| -> Result<_> {
        let (time, found) = bench.time_making(|| segmented_knn(device, &clouds, &clouds, k, &params))?;
        Ok((time, found.to_host()?))
    };
    let (automatic, found) = time(SegmentedParams::new(Metric::L2))?;
    check(&found, &values, dim, &offsets)?;
    let is_small = sizes.iter().map(|size| size * size * dim).sum::<usize>() <= MAX_BRUTE_WORK;
    let methods = [
        ("direct", SegmentedMethod::Direct, is_small),
        ("tiled", SegmentedMethod::Tiled, is_small),
        ("tensor", SegmentedMethod::Tensor, is_small && dim > 4),
        ("spatial", SegmentedMethod::Spatial, dim <= 4),
    ];
    methods.into_iter().filter(|(.., is_timed)| *is_timed).try_fold(
        Measurement::search(automatic, rows.rows()),
        |all, (name, method, _)| {
            let (time, own) = time(SegmentedParams::new(Metric::L2).method(method))?;
            ensure!(own == found, "the {name} method's results differ");
            Ok(all.with(name, time))
        },
    )
}
