//! Exact search. Tensor-core scores discard the rows that cannot be among a query's best, and f32 ranks the others.
//!
//! The *first pass* is [`PrepareQueries`], then [`Seed`] and [`Tighten`] for a first threshold, and then [`Collect`]
//! over growing parts of the rows with a [`Tighten`] between them. In int8, [`Sift`] drops more. [`Rerank`] ranks
//! the candidates in f32.
//!
//! Queries whose candidates overflow go through [the second pass](crate::crowd), with [`Enlist`], [`Contest`] and
//! [`KeepBest`].
//! [`Scan`] evaluates every row for any that are still left, and for all queries when they or the rows are few.

mod bits;
mod candidates;
mod collect;
mod contest;
mod first_pass;
mod prepare;
mod rank;
mod rerank;
mod sift;

pub use bits::OnBits;
pub use candidates::{Candidates, Tighten};
pub use collect::{COLLECT_CELLS, Collect};
pub use contest::{Contest, Enlist, KeepBest};
pub use first_pass::{GatheringSweep, OnInt8, SEEDS_PER_TILE, Seed, Sweep};
pub use prepare::PrepareQueries;
pub use rank::{Ids, Ranking, Scan, offer_items, share_of};
pub use rerank::{RankByScores, Rerank};
pub use sift::Sift;

/// The status of a query that was answered normally. A query that was refused has the number of its first bad column as
/// its status.
pub const ACCEPTED: u32 = crate::NONE;
/// The status of a valid query that the first pass could not serve, so that a scan answered it.
pub const LEFT_TO_SCAN: u32 = ACCEPTED - 1;
