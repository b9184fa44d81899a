//! The centre and the scale with which vectors become f16 or int8. Unless scores are rough, they affect speed alone.
//!
//! The CPU has one format, in which each vector has a scale of its own. It takes only the centre from here.

use nearwarp_simt::matrix::TileFormat;

use super::columns::{Column, ColumnSpec};
use crate::base::{Metric, Result};
use crate::device::{Buffer, Device};

/// The bytes of a row that one step of a product takes, in either format.
const STEP_BYTES: usize = 32;

/// On the CPU, a packed row is a byte for each value, and then these bytes of terms.
pub const STRIP_TERM_BYTES: usize = 16;

/// The dimension rounded up to the 16 values of f16 that tensor cores take at a time.
pub fn padded_dim(dim: usize) -> usize {
    dim.next_multiple_of(nearwarp_simt::matrix::STEP_DIMS as usize)
}

#[derive(Clone, Debug)]
pub struct Normalization {
    pub device: Device,
    pub metric: Metric,
    pub dim: usize,
    /// The median squared length of a row, measured from the centre.
    pub typical_square: f64,
    /// Whether the rows are centroids of k-means. In f16, a constant is then added to the scores, so that nearly every
    /// point's best is positive. In int8, scores then give the distances between the rounded vectors.
    pub is_for_centroids: bool,
    /// The point that is subtracted from every row, padded with zeros. L2 always has one. The other metrics have one if
    /// the rows lie in a narrow cone, and under cosine it is the centre of the rows at unit length.
    pub centre: Option<Buffer<f32>>,
    /// Whether queries are centred too. Under the inner product that suits only rows of about unit length.
    pub centres_queries: bool,
    /// The centre's squared length. Under L2 it plays no part, and is left at 0.
    pub centre_square: f64,
    /// This is present if vectors become int8, and absent if they become f16 or are bits.
    pub int8: Option<Int8Range>,
}

/// How vectors are brought into the range of int8, and how well that has suited the rows.
#[derive(Clone, Debug)]
pub struct Int8Range {
    /// The factor for a centred vector, which under cosine has unit length.
    pub scale: f32,
    /// Whether the rows that it was fitted to are whole numbers, which it holds exactly.
    pub is_lossless: bool,
    /// Whether searches rank by the scores themselves, and so are not exact. Their distances then mean nothing.
    pub is_rough: bool,
    /// Whether the index's rows are bytes that tensor cores read where they lie, so that it has no packed copy.
    pub is_in_place: bool,
    /// Counts the rows that were packed with so wide a bound that they are candidates for most queries.
    pub loose_rows: Buffer<u32>,
    /// For centroids, the inverted bits of the longest rounding error of any that has been packed.
    pub longest_rounding: Option<Buffer<u64>>,
}

impl Normalization {
    /// For rows of unit length or of bits, which need neither centring nor scaling.
    pub fn unit(device: &Device, dim: usize, metric: Metric) -> Self {
        Self {
            device: device.clone(),
            metric,
            dim,
            typical_square: 1.0,
            is_for_centroids: false,
            centre: None,
            centres_queries: matches!(metric, Metric::L2 | Metric::Hamming),
            centre_square: 0.0,
            int8: None,
        }
    }

    pub fn format(&self) -> TileFormat {
        match self.int8 {
            _ if self.metric == Metric::Hamming => TileFormat::Bits,
            Some(_) => TileFormat::Int8,
            None => TileFormat::F16,
        }
    }

    /// The bytes that one row takes in a tile.
    pub fn row_bytes(&self) -> usize {
        match self.format() {
            // The CPU counts the bits of rows where they lie.
            TileFormat::Bits if self.device.is_cpu() => 0,
            _ if self.device.is_cpu() => self.dim.next_multiple_of(4) + STRIP_TERM_BYTES,
            format => format.steps(self.dim) * STEP_BYTES,
        }
    }

    pub fn is_in_place(&self) -> bool {
        self.int8.as_ref().is_some_and(|range| range.is_in_place)
    }

    pub fn is_rough(&self) -> bool {
        self.int8.as_ref().is_some_and(|range| range.is_rough)
    }

    /// The same with rough scores, if it is for int8.
    pub fn roughened(self) -> Self {
        Self { int8: self.int8.map(|range| Int8Range { is_rough: true, ..range }), ..self }
    }

    /// The column for an index's packed copy, if it needs one.
    pub fn tiles_column(&self) -> Option<ColumnSpec> {
        (!self.is_in_place() && self.row_bytes() > 0).then(|| Column::Tiles.of(self.row_bytes()))
    }

    /// For f16, the power of two that brings the median row near unit length. f16 then holds rows from a thousandth of
    /// that length to 65,000 times it.
    pub fn scale(&self) -> f32 {
        match &self.int8 {
            Some(range) => range.scale,
            None => 2f32.powi((-self.typical_square.log2() / 2.0).clamp(-120.0, 120.0) as i32),
        }
    }

    pub fn longest_rounding(&self) -> Option<&Buffer<u64>> {
        self.int8.as_ref()?.longest_rounding.as_ref()
    }

    /// The count in [`Int8Range::loose_rows`], or 0 for f16.
    pub fn loose_rows(&self) -> Result<usize> {
        self.int8.as_ref().map_or(Ok(0), |range| Ok(self.device.read(&range.loose_rows)?[0] as usize))
    }

    /// Whether rows that this one suits would be held markedly worse by `other`.
    pub fn differs_from(&self, other: &Self) -> Result<bool> {
        // Scaling matters to f16 only near the ends of its range, while int8 has no range to spare.
        let (max_scale_ratio, max_squared_shift) = if self.int8.is_some() { (1.25, 1.0 / 16.0) } else { (16.0, 1.0) };
        let centre_of =
            |centre: &Option<Buffer<f32>>| centre.as_ref().map_or(Ok(Vec::new()), |it| self.device.read(it));
        let centres = centre_of(&self.centre)?.into_iter().zip(centre_of(&other.centre)?);
        let squared_shift: f64 = centres.map(|(own, others)| (f64::from(own) - f64::from(others)).powi(2)).sum();
        let ratio = self.scale() / other.scale();
        Ok(self.format() != other.format()
            || self.is_in_place() != other.is_in_place()
            || self.centre.is_some() != other.centre.is_some()
            || squared_shift > max_squared_shift * self.typical_square
            || ratio.max(ratio.recip()) > max_scale_ratio)
    }

    pub fn for_centroids(self) -> Self {
        Self { is_for_centroids: true, ..self }
    }

    /// The median squared length of a row after scaling.
    pub fn scaled_square(&self) -> f32 {
        (self.typical_square * f64::from(self.scale()).powi(2)) as f32
    }

    pub fn bytes(&self) -> usize {
        self.centre.as_ref().map_or(0, Buffer::bytes) + self.int8.as_ref().map_or(0, |range| range.loose_rows.bytes())
    }
}
