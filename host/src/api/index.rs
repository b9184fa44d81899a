//! An index whose kind is known only at run time.

use super::cagra::CagraIndex;
use super::flat::FlatIndex;
use super::ivf::{IvfFlatIndex, IvfPqIndex, IvfRabitqIndex};
use super::serving_verbs::serving_verbs;
use super::verbs::common_verbs;
use crate::index::AnyIndex;

/// An index of any kind, with the verbs that they all have.
#[derive(Debug)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each is named after the index that it holds")]
#[allow(clippy::large_enum_variant, reason = "a program holds few indexes")]
pub enum Index {
    Flat(FlatIndex),
    IvfFlat(IvfFlatIndex),
    IvfPq(IvfPqIndex),
    Cagra(CagraIndex),
    IvfRabitq(IvfRabitqIndex),
}

common_verbs!(Index);
serving_verbs!(Index);

impl Index {
    pub(crate) fn guarded(&self) -> &dyn AnyIndex {
        match self {
            Self::Flat(index) => index.guarded(),
            Self::IvfFlat(index) => index.guarded(),
            Self::IvfPq(index) => index.guarded(),
            Self::IvfRabitq(index) => index.guarded(),
            Self::Cagra(index) => index.guarded(),
        }
    }
}
