//! What every kind of index has in common.

mod changes;
mod dense;
mod engine;
mod range;
mod selection;
mod verbs;

pub(crate) use self::changes::{Change, Roster};
pub(crate) use self::dense::{Shuffle, counting};
pub(crate) use self::engine::Engine;
pub(crate) use self::selection::{Selection, made};
pub(crate) use self::verbs::{common_verbs, kind_of_index};
use crate::device::Guarded;
use crate::{CagraIndex, FlatIndex, IvfFlatIndex, IvfPqIndex};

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
}

common_verbs!(Index);

impl Index {
    pub(crate) fn engine(&self) -> &Guarded<dyn Engine> {
        match self {
            Self::Flat(index) => index.engine(),
            Self::IvfFlat(index) => index.engine(),
            Self::IvfPq(index) => index.engine(),
            Self::Cagra(index) => index.engine(),
        }
    }
}
