//! How nearness is measured.

/// How nearness is measured. Its text forms are `l2`, `ip` and `cosine`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Metric {
    /// The squared Euclidean distance, smallest first.
    #[default]
    L2,
    /// The inner product, largest first.
    InnerProduct,
    /// One minus the cosine, within 0 to 2, smallest first. A zero vector is at distance 1 from everything.
    Cosine,
}

impl Metric {
    /// Whether a larger value is nearer, as under `ip`.
    pub fn largest_first(self) -> bool {
        self == Self::InnerProduct
    }
}

/// Scales a row to unit length, as cosine sees it. A row of zeros stays as it is.
pub fn to_unit_length(row: &mut [f32]) {
    let length = row.iter().map(|value| f64::from(*value).powi(2)).sum::<f64>().sqrt().max(f64::MIN_POSITIVE);
    row.iter_mut().for_each(|value| *value = (f64::from(*value) / length) as f32);
}
