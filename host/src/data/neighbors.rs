//! Results on the host, and the host's one merge of them.

use nearwarp_kernels::select::Key;
pub use nearwarp_kernels::select::{cost_of, rank_of};
use rayon::prelude::*;

use super::device_neighbors::DeviceNeighbors;
use super::keys::KeyTable;
use crate::base::{Error, MAX_K, Result, at_most, parallel};
use crate::device::Work;

/// The id that pads a row with fewer than k results. Its distance is the worst there is.
pub const MISSING: u64 = nearwarp_kernels::select::MISSING;

/// k results for each query, best first and ties by ascending id. Only [`crate::segmented_knn`] gives f64 distances.
#[derive(Clone, Debug)]
pub struct Neighbors<T = f32> {
    ids: Vec<u64>,
    distances: Vec<T>,
    rows: usize,
    k: usize,
    pub(crate) key_table: Option<KeyTable>,
}

/// Results are equal if their ids and their distances are.
impl<T: PartialEq> PartialEq for Neighbors<T> {
    fn eq(&self, other: &Self) -> bool {
        (&self.ids, &self.distances, self.rows, self.k) == (&other.ids, &other.distances, other.rows, other.k)
    }
}

impl<T: Copy> Neighbors<T> {
    pub(crate) fn from_parts(ids: Vec<u64>, distances: Vec<T>, rows: usize, k: usize) -> Self {
        Self { ids, distances, rows, k, key_table: None }
    }

    /// The number of queries.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The number of results for each query.
    pub fn k(&self) -> usize {
        self.k
    }

    /// One query's ids and distances, padding included.
    ///
    /// # Panics
    /// If there is no such row.
    pub fn row(&self, row: usize) -> impl ExactSizeIterator<Item = (u64, T)> + '_ {
        assert!(row < self.rows, "row {row} of {}", self.rows);
        (row * self.k..(row + 1) * self.k).map(|at| (self.ids[at], self.distances[at]))
    }

    /// Every id, row after row.
    pub fn ids(&self) -> &[u64] {
        &self.ids
    }

    /// Every distance, row after row. For [`crate::select_k`] these are the chosen values.
    pub fn distances(&self) -> &[T] {
        &self.distances
    }

    /// The key of each result, row after row, as it was when the search began. It is `None` for padding, and for every
    /// result of an index that has no keys.
    pub fn keys(&self) -> impl ExactSizeIterator<Item = Option<super::Key<'_>>> {
        self.ids.iter().map(|id| self.key_table.as_ref()?.get(*id))
    }

    /// What [`Self::keys`] looks ids up in, if the index has keys.
    #[cfg(feature = "unstable")]
    pub fn key_table(&self) -> Option<&KeyTable> {
        self.key_table.as_ref()
    }

    /// Gives results whose ids are the numbers of rows the keys of those rows.
    #[cfg(feature = "unstable")]
    pub fn set_keys(&mut self, keys: &super::Keys) {
        let rows = Vec::from_iter(0..keys.len());
        self.key_table =
            Some(KeyTable(super::PairMap::default().edited(&[], &rows, |row| ([*row as u64, 0], keys.encoded(*row)))));
    }

    /// Replaces each id that is not padding, such as a row's number with one of the caller's. The order stays, and the
    /// results then have no keys.
    pub fn map_ids(&mut self, id: impl Fn(u64) -> u64 + Sync) {
        self.key_table = None;
        parallel::for_each(self.ids.par_iter_mut(), 4096, |own| {
            if *own != MISSING {
                *own = id(*own);
            }
        });
    }

    /// The ids and the distances.
    pub fn into_parts(self) -> (Vec<u64>, Vec<T>) {
        (self.ids, self.distances)
    }
}

impl Neighbors {
    /// Rows of padding.
    pub(crate) fn missing(rows: usize, k: usize, largest_first: bool) -> Result<Self> {
        fn filled<T: Clone>(rows: usize, k: usize, value: T) -> Result<Vec<T>> {
            let mut values = Vec::new();
            let refuse = |_| Error::invalid("k", format!("{rows} rows of {k} results do not fit in host memory"));
            values.try_reserve_exact(rows.saturating_mul(k)).map_err(refuse)?;
            values.resize(rows * k, value);
            Ok(values)
        }
        at_most("k", k, MAX_K)?;
        let worst = if largest_first { f32::NEG_INFINITY } else { f32::INFINITY };
        Ok(Self::from_parts(filled(rows, k, MISSING)?, filled(rows, k, worst)?, rows, k))
    }

    /// Waits for `source`, and copies it over the rows from `first_row`.
    pub(crate) fn download(&mut self, first_row: usize, source: &DeviceNeighbors, work: &mut Work) -> Result<()> {
        source.check_queries(work).map_err(|error| error.in_part_from(first_row))?;
        let range = first_row * self.k..(first_row + source.rows()) * self.k;
        work.download(&source.ids, &mut self.ids[range.clone()])?;
        work.download(&source.distances, &mut self.distances[range])
    }

    /// Keeps the best k of each row's results and those of the same row of `other`, in the contract's order. Neither
    /// needs to be in that order.
    ///
    /// # Panics
    /// If their numbers of rows differ.
    pub(crate) fn merge(&mut self, other: &Self, largest_first: bool) {
        assert_eq!(self.rows, other.rows);
        let key = |(id, value): (u64, f32)| Key::new(if largest_first { -value } else { value }, id).words();
        let rows = self.ids.par_chunks_mut(self.k.max(1)).zip(self.distances.par_chunks_mut(self.k.max(1)));
        parallel::for_each(rows.enumerate(), 64, |(row, (ids, distances))| {
            let mut both = Vec::from_iter(ids.iter().copied().zip(distances.iter().copied()).chain(other.row(row)));
            both.sort_by_key(|result| key(*result));
            for ((id, distance), best) in ids.iter_mut().zip(distances).zip(both) {
                (*id, *distance) = best;
            }
        });
    }

    /// The best `k` of each row of results, in the contract's order. It merges the results of shards that were set
    /// side by side.
    pub(crate) fn best(&self, k: usize, largest_first: bool) -> Result<Self> {
        let mut best = Self::missing(self.rows, k, largest_first)?;
        best.merge(self, largest_first);
        Ok(best)
    }

    /// The best `k` of each of `rows` rows of results that are in no order, such as those of several shards side by
    /// side.
    #[cfg(feature = "unstable")]
    pub fn best_of(ids: Vec<u64>, distances: Vec<f32>, rows: usize, k: usize, largest_first: bool) -> Result<Self> {
        if ids.len() != distances.len() || !ids.len().is_multiple_of(rows) {
            return Err(Error::invalid("distances", "must be as many as the ids, and the same number in each row"));
        }
        let width = ids.len() / rows.max(1);
        Self::from_parts(ids, distances, rows, width).best(k, largest_first)
    }

    /// A copy of one query's results.
    pub(crate) fn of_query(&self, row: usize) -> Self {
        let (ids, distances) = self.row(row).unzip();
        Self { key_table: self.key_table.clone(), ..Self::from_parts(ids, distances, 1, self.k) }
    }

    /// Copies row `from` of `source`, which has the same k, over row `to`.
    pub(crate) fn copy_row(&mut self, to: usize, source: &Self, from: usize) {
        let k = self.k;
        self.ids[to * k..][..k].copy_from_slice(&source.ids[from * k..][..k]);
        self.distances[to * k..][..k].copy_from_slice(&source.distances[from * k..][..k]);
    }
}
