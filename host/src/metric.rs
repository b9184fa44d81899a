//! How nearness is measured.

use std::fmt;
use std::str::FromStr;

use nearwarp_kernels::metric::Measure;

use crate::Error;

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

    pub(crate) fn largest_first(self) -> bool {
        self.measure().largest_first()
    }
}

impl fmt::Display for Metric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::L2 => "l2",
            Self::InnerProduct => "ip",
            Self::Cosine => "cosine",
        })
    }
}

impl FromStr for Metric {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let found = [Self::L2, Self::InnerProduct, Self::Cosine].into_iter().find(|metric| metric.to_string() == name);
        found.ok_or_else(|| Error::invalid("metric", format!("`{name}` is not one of l2, ip and cosine")))
    }
}
