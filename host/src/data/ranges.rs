//! The results of a search by radius.

use super::keys::{Key, KeyTable};

/// Any number of results for each query, best first and ties by ascending id.
#[derive(Clone, Debug)]
pub struct Ranges<T = f32> {
    pub(crate) offsets: Vec<u64>,
    pub(crate) ids: Vec<u64>,
    pub(crate) distances: Vec<T>,
    pub(crate) key_table: Option<KeyTable>,
}

/// Results are equal if their offsets, their ids and their distances are.
impl<T: PartialEq> PartialEq for Ranges<T> {
    fn eq(&self, other: &Self) -> bool {
        (&self.offsets, &self.ids, &self.distances) == (&other.offsets, &other.ids, &other.distances)
    }
}

impl<T: Copy> Ranges<T> {
    /// The number of queries.
    pub fn rows(&self) -> usize {
        self.offsets.len() - 1
    }

    /// One query's ids and distances.
    ///
    /// # Panics
    /// If there is no such row.
    pub fn row(&self, row: usize) -> impl ExactSizeIterator<Item = (u64, T)> + '_ {
        (self.offsets[row] as usize..self.offsets[row + 1] as usize).map(|at| (self.ids[at], self.distances[at]))
    }

    /// Where each query's results start, and where they all end.
    pub fn offsets(&self) -> &[u64] {
        &self.offsets
    }

    /// Every id, row after row.
    pub fn ids(&self) -> &[u64] {
        &self.ids
    }

    /// Every distance, row after row.
    pub fn distances(&self) -> &[T] {
        &self.distances
    }

    /// The key of each result, as [`crate::Neighbors::keys`] gives them.
    pub fn keys(&self) -> impl ExactSizeIterator<Item = Option<Key<'_>>> {
        self.ids.iter().map(|id| self.key_table.as_ref()?.get(*id))
    }

    /// What [`Self::keys`] looks ids up in, if the index has keys.
    #[cfg(feature = "unstable")]
    pub fn key_table(&self) -> Option<&KeyTable> {
        self.key_table.as_ref()
    }

    /// The offsets, the ids and the distances.
    pub fn into_parts(self) -> (Vec<u64>, Vec<u64>, Vec<T>) {
        (self.offsets, self.ids, self.distances)
    }
}
