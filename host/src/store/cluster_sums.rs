//! Each cluster's sum and weight, kept on the device in fixed point.

use nearwarp_kernels::kmeans::Sums as FixedPoint;

use super::clusters::Centroids;
use crate::base::{Metric, Result};
use crate::device::{Buffer, Device, Work};

/// When clusters are few, their counters are spread over this many words, up to a cache line apart.
const COUNTER_WORDS: usize = 1 << 17;

pub struct RunningSums {
    pub clusters: usize,
    pub quads: usize,
    /// The whole units of each sum, and then their fractions.
    pub wholes: Buffer<u64>,
    pub fractions: Buffer<u64>,
    /// The whole units and the fraction of each cluster's weight.
    pub weights: Buffer<u64>,
    /// The state with which the points that change cluster are grouped: a count and a cursor for each cluster, which
    /// are `spacing` words apart, and the number of entries.
    pub counts: Buffer<u32>,
    pub cursors: Buffer<u32>,
    pub spacing: usize,
    pub entry_count: Buffer<u32>,
    /// The number of units that stands for a value of 1.
    pub value_units: f64,
    /// The most units that one point may add to a word, so that all the points together cannot overflow it.
    pub point_units: f64,
}

/// The least power of two that is not below `value`.
pub fn power_of_two_above(value: f32) -> f64 {
    2f64.powi(f64::from(value.max(f32::MIN_POSITIVE)).log2().ceil() as i32)
}

impl RunningSums {
    /// Empty sums for this many points, none of which has a value of greater magnitude than `largest`.
    pub fn new(centroids: &Centroids, points: usize, largest: f32, work: &mut Work) -> Result<Self> {
        let clusters = centroids.len();
        let quads = centroids.quads();
        let spacing = (COUNTER_WORDS / clusters).clamp(1, 32);
        let counters = (clusters * spacing).div_ceil(2);
        let lens = [4 * quads * clusters, 4 * quads * clusters, 2 * clusters, counters, counters, 1];
        let memory = work.device.allocate::<u64>(lens.iter().sum())?;
        work.fill(&memory, 0)?;
        let mut end = 0;
        let [wholes, fractions, weights, counts, cursors, entry_count] = lens.map(|len| {
            end += len;
            memory.slice(end - len..end)
        });
        let point_units = 2f64.powi(62) / points.next_power_of_two() as f64;
        // Under cosine, points are summed at unit length.
        let largest = if centroids.metric() == Metric::Cosine { 1.0 } else { power_of_two_above(largest) };
        Ok(Self {
            clusters,
            quads,
            wholes,
            fractions,
            weights,
            counts: counts.cast(),
            cursors: cursors.cast(),
            spacing,
            entry_count: entry_count.cast(),
            value_units: point_units / largest,
            point_units,
        })
    }

    /// Each cluster's weight.
    pub fn read_weights(&self, device: &Device) -> Result<Vec<f64>> {
        let words = device.read(&self.weights.cast::<[u64; 2]>())?;
        let weight = |[whole, fraction]: [u64; 2]| FixedPoint::to_units(whole, fraction, self.point_units);
        Ok(words.into_iter().map(|words| weight(words) / self.point_units).collect())
    }

    /// Each cluster's sum, as `dim` values.
    pub fn read_values(&self, device: &Device, dim: usize) -> Result<Vec<f64>> {
        let wholes = device.read(&self.wholes)?;
        let fractions = device.read(&self.fractions)?;
        let value = |at: usize| {
            let cluster = at / dim;
            let column = (at % dim) as u32;
            let place =
                4 * self.quads * cluster + FixedPoint::place(self.quads as u32, column / 4, column % 4) as usize;
            FixedPoint::to_units(wholes[place], fractions[place], self.point_units) / self.value_units
        };
        Ok((0..self.clusters * dim).map(value).collect())
    }
}
