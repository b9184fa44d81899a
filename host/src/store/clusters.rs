//! The points and the centroids of k-means, as they lie on the device.

use std::ops::Range;

use super::normalization::Normalization;
use super::tiles::Tiles;
use crate::base::{ElementType, Metric, Result};
use crate::data::{DeviceMatrix, Layout};
use crate::device::{Buffer, Device};

/// How the points are cut into pieces.
#[derive(Clone, Copy, Debug)]
pub struct PointLayout {
    /// The number of points in all the pieces together.
    pub rows: usize,
    pub piece_rows: usize,
    /// The number of points in one tile. It divides [`Self::GRAIN`].
    pub tile_points: usize,
    /// Whether every piece stays on the device. Otherwise each pass copies and packs them again.
    pub is_resident: bool,
}

impl PointLayout {
    /// A multiple of this many points is a whole number of tiles, whatever their size.
    pub const GRAIN: usize = 384;
}

/// Some consecutive points on the device, with their packed copy.
pub struct PointPiece {
    pub layout: PointLayout,
    /// Which of all the points these are.
    pub range: Range<usize>,
    pub rows: DeviceMatrix,
    pub tiles: Buffer<u8>,
    /// The error bound of each point's scores. On the CPU, it is all the terms that go with each point's bytes.
    pub slacks: Buffer<f32>,
    /// In int8, the squared length of each packed point.
    pub squares: Option<Buffer<u32>>,
    /// One over each point's length. It is absent under L2.
    pub inverse_norms: Option<Buffer<f32>>,
    pub weights: Option<Buffer<f32>>,
    /// The largest magnitude of any value.
    pub largest: f32,
}

impl PointPiece {
    /// This piece's part of a buffer that has an entry for every point.
    pub fn part_of<T>(&self, values: &Buffer<T>) -> Buffer<T> {
        values.slice(self.range.clone())
    }
}

/// Separate k-means problems that share launches. Each has whole tiles of points and whole tiles of centroids.
#[derive(Debug)]
pub struct ProblemBatch {
    /// For each tile of points, the range of centroid tiles that it is compared with.
    pub ranges: Buffer<[u32; 2]>,
    /// A bit for each centroid, which is set unless the centroid is padding.
    pub live: Buffer<u32>,
}

#[derive(Debug)]
pub struct Centroids {
    pub normalization: Normalization,
    /// The centroids as f32, each padded with zeros to a multiple of four values.
    pub values: Buffer<[f32; 4]>,
    /// The same memory, as a matrix.
    pub matrix: DeviceMatrix,
    pub tiles: Tiles,
    pub batch: Option<ProblemBatch>,
}

impl Centroids {
    /// Room for `count` centroids, which are yet to be written.
    pub fn allocate(normalization: &Normalization, count: usize, batch: Option<ProblemBatch>) -> Result<Self> {
        let device = &normalization.device;
        let quads = normalization.dim.div_ceil(4);
        let values = device.allocate(count * quads)?;
        let layout = Layout { stride: 16 * quads, ..Layout::dense(count, normalization.dim, ElementType::F32) };
        Ok(Self {
            normalization: normalization.clone(),
            matrix: DeviceMatrix::assemble(device, values.clone(), layout),
            values,
            tiles: Tiles::allocate(normalization, count)?,
            batch,
        })
    }

    /// The same memory of values, with room for tiles of another normalization.
    pub fn sharing_values(&self, normalization: &Normalization) -> Result<Self> {
        assert!(self.batch.is_none() && normalization.dim == self.normalization.dim);
        Ok(Self {
            normalization: normalization.clone(),
            values: self.values.clone(),
            matrix: self.matrix.clone(),
            tiles: Tiles::allocate(normalization, self.len())?,
            batch: None,
        })
    }

    pub fn device(&self) -> &Device {
        &self.normalization.device
    }

    pub fn metric(&self) -> Metric {
        self.normalization.metric
    }

    pub fn len(&self) -> usize {
        self.matrix.rows()
    }

    pub fn bytes(&self) -> usize {
        self.values.bytes() + self.tiles.bytes() + self.normalization.bytes()
    }

    /// The groups of four values in one centroid.
    pub fn quads(&self) -> usize {
        self.normalization.dim.div_ceil(4)
    }

    /// A metric that is never negative, and is 0 at a centroid. Seeding and refilling draw points by it.
    pub fn gap_metric(&self) -> Metric {
        if self.metric() == Metric::L2 { Metric::L2 } else { Metric::Cosine }
    }
}

/// What one round of k-means found, as the device wrote it.
#[derive(Clone, Copy)]
pub struct RoundReport(pub [u64; 2]);

impl RoundReport {
    /// Whether the centroids moved no more than the tolerance allows.
    pub fn has_converged(self) -> bool {
        self.0[0] <= nearwarp_kernels::kmeans::RoundOutcome::TOLERANCE
    }

    /// Whether any cluster's weight is out of bounds.
    pub fn needs_rebalancing(self) -> bool {
        self.0[1] > 0
    }
}
