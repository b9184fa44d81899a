//! Each cluster's sum and weight, kept on the device in fixed point.

use nearwarp_kernels::kmeans::{self as kernels, Accumulate, Moves, Reserve, Scatter, Settle};
use nearwarp_simt::Global;

use super::centroids::Centroids;
use super::points::{Points, power_of_two_above};
use crate::device::{Buffer, Work};
use crate::plan::{AssignPlan, covering_grid};
use crate::{Device, Metric, Result};

/// Few clusters spread their counters over this many words, up to a cache line each.
const COUNTER_WORDS: usize = 1 << 17;

pub struct Sums {
    clusters: usize,
    quads: usize,
    wholes: Buffer,
    fractions: Buffer,
    weights: Buffer,
    counts: Buffer,
    cursors: Buffer,
    spacing: u32,
    len: Buffer,
    value_units: f64,
    /// What a point may add to a word so that all of them cannot overflow it.
    share: f64,
}

impl Sums {
    /// Empty sums.
    pub fn new(points: &Points, centroids: &Centroids, work: &mut Work) -> Result<Self> {
        let (clusters, quads) = (centroids.len(), centroids.quads());
        let spacing = (COUNTER_WORDS / clusters).clamp(1, 32);
        let counters = (clusters * spacing).div_ceil(2);
        let words = [4 * quads * clusters, 4 * quads * clusters, 2 * clusters, counters, counters, 1];
        let (memory, mut start) = (work.device.allocate::<u64>(words.iter().sum())?, 0);
        work.fill(&memory, 0)?;
        let [wholes, fractions, weights, counts, cursors, len] = words.map(|len| {
            start += len;
            memory.part::<u64>(start - len..start)
        });
        let share = 2f64.powi(62) / points.len().next_power_of_two() as f64;
        let largest = if points.frame.metric == Metric::Cosine { 1.0 } else { power_of_two_above(points.largest) };
        Ok(Self {
            clusters,
            quads,
            wholes,
            fractions,
            weights,
            counts,
            cursors,
            spacing: spacing as u32,
            len,
            value_units: share / largest,
            share,
        })
    }

    pub fn view(&self, work: &mut Work) -> kernels::Sums {
        kernels::Sums {
            wholes: work.view(&self.wholes),
            fractions: work.view(&self.fractions),
            weights: work.view(&self.weights),
            value_units: self.value_units,
            weight_units: self.share,
            fraction_steps: self.share,
        }
    }

    pub fn moves(&self, plan: &AssignPlan, scratch: Global<u8>, work: &mut Work) -> Moves {
        Moves {
            sources: plan.sources.of(scratch),
            counts: work.view(&self.counts),
            cursors: work.view(&self.cursors),
            spacing: self.spacing,
            len: work.view(&self.len),
            entries: plan.entries.of(scratch),
        }
    }

    /// Queues the moves that `settle` counted.
    ///
    /// # Safety
    /// It was just launched on `work`, with [`Self::moves`].
    pub unsafe fn follow(&self, settle: &Settle, work: &mut Work) -> Result<()> {
        let Settle { previous, points, labels, moves, centroids, .. } = *settle;
        let (sums, hardware, count) = (self.view(work), work.device.hardware(), points.count as usize);
        let accumulate = Accumulate { previous, points, measure: centroids.measure, moves, sums };
        // SAFETY: the moves have room for each point to leave and to enter, and the sums have every label's cluster.
        unsafe {
            work.launch(Reserve { moves, clusters: centroids.count }, hardware.strided_grid(self.clusters))?;
            work.launch(Scatter { previous, points: points.count, labels, moves }, covering_grid(count, 256))?;
            work.launch(accumulate, hardware.strided_grid(count * self.quads.div_ceil(32)))
        }
    }

    pub fn read_weights(&self, device: &Device) -> Result<Vec<f64>> {
        let weight = |[whole, fraction]: [u64; 2]| kernels::Sums::to_units(whole, fraction, self.share) / self.share;
        Ok(device.read(&self.weights)?.into_iter().map(weight).collect())
    }

    /// `dim` values for each cluster.
    pub fn read_values(&self, device: &Device, dim: usize) -> Result<Vec<f64>> {
        let (wholes, fractions) = (device.read(&self.wholes)?, device.read(&self.fractions)?);
        let value = |at: usize| {
            let (cluster, column) = (at / dim, (at % dim) as u32);
            let place =
                4 * self.quads * cluster + kernels::Sums::place(self.quads as u32, column / 4, column % 4) as usize;
            kernels::Sums::to_units(wholes[place], fractions[place], self.share) / self.value_units
        };
        Ok((0..self.clusters * dim).map(value).collect())
    }
}
