//! Exact search. Tensor-core scores discard the rows that cannot be among a query's best, and f32 ranks the others.
//!
//! [`PrepareQueries`], then [`Seed`] and [`Tighten`] for a first threshold, then [`Collect`] over growing parts of the
//! rows with a [`Tighten`] between them, then [`Rerank`]. [`Scan`] answers, in f32 alone, the queries for which the
//! filter kept too many rows, and all of them when the rows are few.

mod candidates;
mod count;
mod filter;
mod prepare;
mod rank;

pub use candidates::{Candidates, Tighten};
pub use count::CountWithin;
pub use filter::{COLLECT_CELLS, Collect, SEEDS_PER_TILE, Seed, Sweep};
pub use prepare::PrepareQueries;
pub use rank::{Ids, Ranking, Rerank, Scan, offer_items, share_of};

/// A query's verdict is the first column that was refused, or this, or [`LEFT_TO_SCAN`].
pub const ACCEPTED: u32 = crate::NONE;
/// The query was accepted, and the filter gave up on it.
pub const LEFT_TO_SCAN: u32 = ACCEPTED - 1;
