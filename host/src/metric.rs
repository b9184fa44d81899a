//! How nearness is measured.

use nearwarp_kernels::metric::Measure;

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
    pub(crate) fn measure(self) -> Measure {
        match self {
            Self::L2 => Measure::L2,
            Self::InnerProduct => Measure::InnerProduct,
            Self::Cosine => Measure::Cosine,
        }
    }

    /// Whether a larger value is nearer, as under `ip`.
    pub fn largest_first(self) -> bool {
        self.measure().largest_first()
    }
}
