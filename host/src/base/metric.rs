//! How nearness is measured.

use super::{ElementType, Error, Result};

/// How nearness is measured. Its text forms are `l2`, `ip`, `cosine` and `hamming`.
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
    /// The number of bits that differ, smallest first. Rows and queries are `u8`, with eight bits packed in each, so
    /// the dimension counts bytes. It is for [`knn`](crate::knn), [`knn_graph`](crate::knn_graph) and
    /// [`FlatIndex`](crate::FlatIndex).
    Hamming,
}

impl Metric {
    /// Whether a larger value is nearer, as under `ip`.
    pub fn largest_first(self) -> bool {
        self == Self::InnerProduct
    }

    /// Refuses rows of a type that has no meaning under this metric.
    pub(crate) fn check_element(self, argument: &'static str, element: ElementType) -> Result<()> {
        if self == Self::Hamming && element != ElementType::U8 {
            let needed = "`hamming` takes uint8 with eight bits in each value, as `numpy.packbits` writes them";
            return Err(Error::invalid(argument, format!("the type is {element}, and {needed}")));
        }
        Ok(())
    }

    /// Refuses a metric that only exact search has. `subject` names what was asked for.
    pub(crate) fn check_is_for_numbers(self, subject: &str) -> Result<()> {
        if self == Self::Hamming {
            let remedy = "use a flat index or `knn`, which are exact, or unpack the bits to 0 and 1 and use `l2`";
            return Err(Error::invalid("metric", format!("{subject} cannot use `hamming`: {remedy}")));
        }
        Ok(())
    }
}

/// Scales a row to unit length, as cosine sees it. A row of zeros stays as it is.
pub fn to_unit_length(row: &mut [f32]) {
    let length = row.iter().map(|value| f64::from(*value).powi(2)).sum::<f64>().sqrt().max(f64::MIN_POSITIVE);
    row.iter_mut().for_each(|value| *value = (f64::from(*value) / length) as f32);
}
