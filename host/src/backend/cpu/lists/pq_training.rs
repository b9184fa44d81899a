//! Training the codebooks of product quantization. Each is a small k-means of its own, which one thread runs.

use super::pq::nearest_code;
use crate::backend::cpu::grouping::Groups;
use crate::backend::cpu::vectors::Vectors;
use crate::base::{Metric, Result};
use crate::data::DeviceMatrix;
use crate::device::Processor;
use crate::ops::{PqShape, ProductQuantizer};

/// As [`crate::ops::ListOps::train_codebooks`].
pub fn train(
    processor: &Processor,
    quantizer: &ProductQuantizer,
    metric: Metric,
    sample: &DeviceMatrix,
    labels: &[u32],
) -> Result<()> {
    let shape = quantizer.shape;
    let dim = shape.dim();
    let len = shape.subspace_dim;
    let origins = Vectors::new(processor, &quantizer.origins);
    let residuals = sample.device().allocate::<f32>(sample.rows() * dim)?;
    let residuals = processor.memory(&residuals);
    processor.for_each_rotated(&quantizer.rotation, (sample, None), metric == Metric::Cosine, 0, |row, values| {
        let origin = origins.get(labels[row] as usize);
        // SAFETY: the buffer is new, and each row has a part of its own.
        let residual = unsafe { residuals.row_mut(row, dim) };
        (0..dim).for_each(|at| residual[at] = values[at] - origin[at]);
    });

    let lists = quantizer.origins.rows();
    let books = shape.books(lists);
    let by_list = Groups::of_keys(labels, lists);
    let book_nanos = PqShape::TRAINING_ROUNDS * sample.rows() * shape.subspaces / books * shape.book_len() / 8;
    let trained = processor.collect(books, book_nanos, |book| {
        let subvector = |row: usize| &residuals.row(row, dim)[book % shape.subspaces * len..][..len];
        // Each codeword starts as a subvector of one of the first residuals.
        let seeds = (0..1 << shape.bits).flat_map(subvector).copied().collect();
        let points = if shape.is_per_list() {
            let run = by_list.runs.binary_search_by_key(&(book as u32), |(list, _)| *list);
            let rows = run.map_or(&[][..], |run| by_list.run(run).1);
            Vec::from_iter(rows.iter().flat_map(|row| residuals.row(*row as usize, dim)).copied())
        } else {
            (0..sample.rows()).flat_map(subvector).copied().collect()
        };
        processor.instructions.run(
            #[inline(always)]
            || refine_book(seeds, &points, len),
        )
    });
    quantizer.write_books(&trained.concat())
}

/// Runs Lloyd's rounds on codewords of `len` values. One that has no points stays.
#[inline(always)]
fn refine_book(mut by_code: Vec<f32>, points: &[f32], len: usize) -> Vec<f32> {
    let codewords = by_code.len() / len;
    for _ in 0..PqShape::TRAINING_ROUNDS {
        let by_dim = Vec::from_iter((0..by_code.len()).map(|at| by_code[at % codewords * len + at / codewords]));
        let mut sums = vec![0.0; by_code.len()];
        let mut counts = vec![0u32; codewords];
        for point in points.chunks_exact(len) {
            let code = usize::from(nearest_code(point, &by_dim));
            counts[code] += 1;
            sums[code * len..].iter_mut().zip(point).for_each(|(sum, value)| *sum += f64::from(*value));
        }
        for (at, value) in by_code.iter_mut().enumerate().filter(|(at, _)| counts[at / len] > 0) {
            *value = (sums[at] / f64::from(counts[at / len])) as f32;
        }
    }
    by_code
}
