//! The result of a join by radius.

/// Pairs of rows, by their numbers. The first of a pair is the lower, and pairs are sorted by it and then by the second.
#[derive(Clone, Debug, PartialEq)]
pub struct Pairs {
    pub(crate) first: Vec<u64>,
    pub(crate) second: Vec<u64>,
    pub(crate) distances: Vec<f32>,
}

impl Pairs {
    pub(crate) const PAIR_BYTES: usize = 2 * size_of::<u64>() + size_of::<f32>();

    /// The lower row of each pair.
    pub fn first(&self) -> &[u64] {
        &self.first
    }

    /// The higher row of each pair.
    pub fn second(&self) -> &[u64] {
        &self.second
    }

    /// The distance between each pair's rows, in the metric's units.
    pub fn distances(&self) -> &[f32] {
        &self.distances
    }

    /// The lower rows, the higher rows and the distances.
    pub fn into_parts(self) -> (Vec<u64>, Vec<u64>, Vec<f32>) {
        (self.first, self.second, self.distances)
    }
}
