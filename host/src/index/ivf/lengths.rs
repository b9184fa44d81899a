//! Ranking lists under the inner product, when some rows are much longer than others.
//!
//! Lists go by direction, but a long row is among the nearest to queries from many directions. So a list is ranked by
//! its longest row's length, times its centroid's cosine with the query plus a margin.

use std::sync::Arc;

use crate::algo::PackedRows;
use crate::base::{MAX_DIM, Metric, Result};
use crate::data::{DeviceMatrix, Matrix};
use crate::io::index_file::{Reader, Writer, corrupt};

/// A list's best row has a cosine with the query that is about this much above its centroid's.
const COSINE_MARGIN: f32 = 0.5;
/// Lengths are unequal if the longest row is this many times as long as the shortest of a typical list.
const MAX_EQUAL_RATIO: f32 = 1.5;
/// Lengths keep only their leading bits, so that few additions change the ranking.
const KEPT_BITS: u32 = u32::MAX << 17;
const EMPTY: [f32; 2] = [f32::MAX, 0.0];

/// What an index knows of its rows' lengths. Rows that were removed still count.
#[derive(Clone)]
pub struct Lengths {
    /// For each list, the least and the greatest length.
    ranges: Arc<[[f32; 2]]>,
    /// If the lengths are unequal, this stands in for the centroids when lists are ranked.
    pub weighted: Option<PackedRows>,
}

impl Lengths {
    /// The lengths of an empty index, if it is one whose ranking they bear on.
    pub fn new(centroids: &DeviceMatrix, metric: Metric) -> Option<Self> {
        let is_wanted = metric == Metric::InnerProduct && centroids.dim() + 8 <= MAX_DIM;
        is_wanted.then(|| Self { ranges: vec![EMPTY; centroids.rows()].into(), weighted: None })
    }

    /// Takes in the ranges of some new rows.
    pub fn widen(&mut self, new: impl Iterator<Item = Option<[f32; 2]>>, centroids: &DeviceMatrix) -> Result<()> {
        let rounded = |length: f32| f32::from_bits(length.to_bits() & KEPT_BITS);
        let widened = |(&[least, greatest], new): (&[f32; 2], Option<[f32; 2]>)| {
            new.map_or([least, greatest], |new| [least.min(rounded(new[0])), greatest.max(rounded(new[1]))])
        };
        let ranges: Arc<[_]> = self.ranges.iter().zip(new).map(widened).collect();
        let has_longer_rows = ranges.iter().zip(&*self.ranges).any(|(new, old)| new[1] != old[1]);
        self.ranges = ranges;
        if !self.are_unequal() {
            self.weighted = None;
        } else if has_longer_rows || self.weighted.is_none() {
            self.weighted = Some(self.weigh(centroids)?);
        }
        Ok(())
    }

    fn longest(&self) -> f32 {
        self.ranges.iter().map(|range| range[1]).fold(0.0, f32::max)
    }

    fn are_unequal(&self) -> bool {
        let mut shortest = Vec::from_iter(self.ranges.iter().filter(|range| **range != EMPTY).map(|range| range[0]));
        if shortest.is_empty() {
            return false;
        }
        let middle = shortest.len() / 2;
        let (_, typical, _) = shortest.select_nth_unstable_by(middle, f32::total_cmp);
        self.longest() > MAX_EQUAL_RATIO * *typical
    }

    /// Rows whose product with a query and its length ranks the lists.
    fn weigh(&self, centroids: &DeviceMatrix) -> Result<PackedRows> {
        let dim = centroids.dim();
        let padded_dim = dim.next_multiple_of(4);
        let longest = self.longest();
        let mut values = vec![0.0; centroids.rows() * (padded_dim + 4)];
        let plain = centroids.to_host()?.to_f32_vec();
        for ((row, centroid), range) in values.chunks_mut(padded_dim + 4).zip(plain.chunks(dim)).zip(&*self.ranges) {
            let weight = range[1] / longest;
            let length = centroid.iter().map(|value| f64::from(*value).powi(2)).sum::<f64>().sqrt();
            let factor = if length > 0.0 { f64::from(weight) / length } else { 0.0 };
            for (value, own) in row.iter_mut().zip(centroid) {
                *value = (factor * f64::from(*own)) as f32;
            }
            row[padded_dim] = weight * COSINE_MARGIN;
        }
        let matrix = DeviceMatrix::new(centroids.device(), &Matrix::new(values, padded_dim + 4)?)?;
        PackedRows::new(matrix, None, Metric::InnerProduct)
    }

    pub fn device_bytes(&self) -> usize {
        let of_rows = |rows: &PackedRows| rows.len * rows.matrix.dim() * size_of::<f32>() + rows.extra_bytes();
        self.weighted.as_ref().map_or(0, of_rows)
    }

    pub fn write(lengths: Option<&Self>, out: &mut Writer) -> Result<()> {
        out.section(b"RANK", &[u64::from(lengths.is_some())])?;
        lengths.map_or(Ok(()), |lengths| out.section(b"SPAN", lengths.ranges.as_flattened()))
    }

    pub fn read(centroids: &DeviceMatrix, metric: Metric, input: &mut Reader) -> Result<Option<Self>> {
        let mut lengths = match (input.words(b"RANK")?, Self::new(centroids, metric)) {
            ([0], _) => return Ok(None),
            ([1], Some(lengths)) => lengths,
            _ => return Err(corrupt("section RANK names a ranking that this index cannot have")),
        };
        let values = input.finite(b"SPAN", 2 * centroids.rows())?;
        if values.iter().any(|length| length.is_sign_negative()) {
            return Err(corrupt("section SPAN holds a negative length"));
        }
        let ranges = values.as_chunks().0.iter().map(|range| Some(*range).filter(|range| *range != EMPTY));
        lengths.widen(ranges, centroids)?;
        Ok(Some(lengths))
    }
}
