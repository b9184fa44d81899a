//! Moving points between the clusters' sums. Those are in fixed point, so their order does not matter.

use nearwarp_kernels::kmeans::Sums;

use crate::backend::cpu::vectors::Vectors;
use crate::base::{Metric, NO_SLOT};
use crate::device::Processor;
use crate::store::{PointPiece, RunningSums};

/// Adds a term to a sum's whole units and to its fraction, which has `steps` in a unit.
#[inline(always)]
fn add(units: f64, steps: f64, whole: &mut u64, fraction: &mut u64) {
    let truncated = units as i64;
    *whole = whole.wrapping_add(truncated as u64);
    if (units.abs() < Sums::PRECISE) & (units != truncated as f64) {
        *fraction = fraction.wrapping_add(((units - truncated as f64) * steps) as i64 as u64);
    }
}

impl Processor {
    /// Takes each point whose label changes out of its old cluster's sum, if it had one, and adds it to its new one's.
    pub(super) fn move_points(&self, piece: &PointPiece, metric: Metric, [old, new]: [&[u32]; 2], sums: &RunningSums) {
        let moved = (0..new.len()).filter(|point| old[*point] != new[*point]);
        let moves = moved.flat_map(|point| [(point, new[point], 1.0), (point, old[point], -1.0)]);
        let moves = Vec::from_iter(moves.filter(|(_, cluster, _)| *cluster != NO_SLOT));
        let vectors = Vectors::new(self, &piece.rows);
        let scales = piece.inverse_norms.as_ref().filter(|_| metric == Metric::Cosine);
        let shares = self.threads;
        self.for_each(shares, moves.len() * (20 + piece.rows.dim()) / shares, |share| {
            let mut own_moves = moves.iter().filter(|(_, cluster, _)| *cluster as usize % shares == share).peekable();
            while let Some(&(point, cluster, sign)) = own_moves.next() {
                own_moves.peek().inspect(|(next, ..)| vectors.prefetch(*next));
                let weight = f64::from(sign * self.factor_at(piece.weights.as_ref(), point));
                let scale = self.factor_at(scales, point);
                // SAFETY: each share has clusters of its own.
                let [wholes, fractions, weights] =
                    [(&sums.wholes, 4 * sums.quads), (&sums.fractions, 4 * sums.quads), (&sums.weights, 2)]
                        .map(|(words, width)| unsafe { self.memory(words).row_mut(cluster as usize, width) });
                let [whole_weight, weight_fraction] = weights else { unreachable!("a weight has two words") };
                add(weight * sums.point_units, sums.point_units, whole_weight, weight_fraction);
                let factor = weight * sums.value_units;
                let values = vectors.get(point);
                // A sum has the first element of each quad, then the second of each, and so on.
                for (element, (wholes, fractions)) in
                    wholes.chunks_mut(sums.quads).zip(fractions.chunks_mut(sums.quads)).enumerate()
                {
                    let values = values.iter().skip(element).step_by(4);
                    for (value, (whole, fraction)) in values.zip(wholes.iter_mut().zip(fractions)) {
                        add(f64::from(value * scale) * factor, sums.point_units, whole, fraction);
                    }
                }
            }
        });
    }
}
