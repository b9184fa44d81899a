//! The random rotation that spreads a row's variance over its dimensions.

use std::collections::HashSet;
use std::f32::consts::FRAC_1_SQRT_2;

use crate::base::{Random, Result};
use crate::data::DeviceMatrix;
use crate::device::{Buffer, Device};
use crate::io::index_file::{Reader, Writer, corrupt};
use crate::store::padded_dim;

/// A sequence of stages, each of which rotates disjoint pairs of dimensions by 45 degrees.
pub struct Rotation {
    /// The dimension of a rotated row.
    pub dim: usize,
    /// The pairs of every stage in turn. A stage has `dim / 2` of them.
    pub pairs: Vec<[u32; 2]>,
    pub device_pairs: Buffer<[u32; 2]>,
}

impl Rotation {
    pub fn new(device: &Device, dim: usize, pairs: Vec<[u32; 2]>) -> Result<Self> {
        Ok(Self { dim, device_pairs: device.upload(&pairs)?, pairs })
    }

    /// The rotation that changes nothing.
    pub fn identity(device: &Device, dim: usize) -> Result<Self> {
        Self::new(device, dim, Vec::new())
    }

    /// A random rotation, with twice the stages that it takes for each dimension to mix with every other.
    pub fn random(device: &Device, dim: usize, random: &mut Random) -> Result<Self> {
        let stage = |_| {
            let mut order = Vec::from_iter(0..dim as u32);
            (1..dim).for_each(|at| order.swap(at, random.below(at + 1)));
            order.as_chunks().0.to_vec()
        };
        Self::new(device, dim, (0..2 * dim.next_power_of_two().ilog2()).flat_map(stage).collect())
    }

    /// Whether the pairs make whole stages, none of which uses a dimension twice.
    fn is_valid(pairs: &[[u32; 2]], dim: usize) -> bool {
        let is_stage = |stage: &[[u32; 2]]| stage.iter().flatten().collect::<HashSet<_>>().len() == dim / 2 * 2;
        pairs.chunks((dim / 2).max(1)).all(is_stage)
    }

    pub fn write(&self, out: &mut Writer) -> Result<()> {
        out.section(b"TURN", &self.pairs)
    }

    /// Reads this many pairs, which rotate rows like the centroids once those are padded to `dim`.
    pub fn read(centroids: &DeviceMatrix, dim: usize, pairs: usize, input: &mut Reader) -> Result<Self> {
        let pairs = input.numbers(b"TURN", pairs.saturating_mul(2), dim)?.as_chunks().0.to_vec();
        if !Self::is_valid(&pairs, dim) || pairs.is_empty() && dim != centroids.dim() {
            return Err(corrupt("section TURN is no rotation"));
        }
        Self::new(centroids.device(), dim, pairs)
    }

    pub fn is_identity(&self) -> bool {
        self.pairs.is_empty()
    }

    /// The bytes of a rotated row, which is f32 and padded to a multiple of 16 values.
    pub fn row_bytes(&self) -> usize {
        size_of::<f32>() * padded_dim(self.dim)
    }

    /// Undoes the rotation of one row, on the host.
    pub fn unrotate(&self, row: &mut [f32]) {
        for [first, second] in self.pairs.iter().rev().map(|pair| pair.map(|dim| dim as usize)) {
            let sum = row[first] + row[second];
            let difference = row[first] - row[second];
            row[first] = difference * FRAC_1_SQRT_2;
            row[second] = sum * FRAC_1_SQRT_2;
        }
    }
}
