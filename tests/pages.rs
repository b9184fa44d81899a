//! The Rust examples of the README and the docs, as doc tests.

#![cfg(doctest)]

#[doc = include_str!("../README.md")]
mod readme {}

#[doc = include_str!("../docs/cagra.md")]
mod cagra {}

#[doc = include_str!("../docs/ivf.md")]
mod ivf {}

#[doc = include_str!("../docs/kmeans.md")]
mod kmeans {}

#[doc = include_str!("../docs/library.md")]
mod library {}

#[doc = include_str!("../docs/living.md")]
mod living {}

#[doc = include_str!("../docs/segmented.md")]
mod segmented {}

#[doc = include_str!("../docs/serving.md")]
mod serving {}
