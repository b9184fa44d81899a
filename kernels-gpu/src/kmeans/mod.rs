//! k-means. The points take the queries' side of the score tile, and the centroids the rows' side.
//!
//! A round is [`Assign`] and [`ChooseLabels`] for exact labels; [the second pass](crate::crowd) and [`LabelCrowd`] for
//! points that many centroids contend for; [`Reserve`], [`Scatter`] and [`Accumulate`] to bring the points that moved
//! into their clusters' sums; and [`Update`] for the new centroids.

mod assign;
mod costs;
mod crowded;
mod labels;
mod points;
mod reach;
mod sums;
mod update;

pub use assign::{Assign, MAX_TILES, STRANDS_PER_SPAN, Spans, strand_cells};
pub use costs::{Costs, Distances, Priorities, Total};
pub use crowded::{LabelCrowd, Nearest};
pub use labels::ChooseLabels;
use nearwarp_simt::Global;
pub use points::{Centroids, PackPoints, Points};
pub use sums::{Accumulate, Moves, Reserve, Scatter, Sums};
pub use update::{SetCentroids, Split, Update};

/// What a round found, in two words: the centroids' movement, and the number of clusters that are out of bounds.
///
/// Rounds are queued ahead. Each looks at the outcome of the one before, and does nothing if that one ended the run.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct RoundOutcome(pub Global<u64>);

impl RoundOutcome {
    pub const WORDS: usize = 2;
    /// The outcome that the first round of a run looks at, which never ends the run.
    pub const NONE: Self = Self(Global::ABSENT);
    /// The movement is a fixed-point number, and this is its value at the convergence tolerance.
    pub const TOLERANCE: u64 = 1 << 30;

    /// Whether the rounds must stop, because the centroids have converged or the host has to rebalance them. A round
    /// that was skipped leaves zeros, so the later ones are skipped too.
    pub fn ends_run([movement, out_of_bounds]: [u64; Self::WORDS]) -> bool {
        movement <= Self::TOLERANCE || out_of_bounds > 0
    }

    fn ended_run(self) -> bool {
        self.0.is_present() && Self::ends_run([self.0.get(0), self.0.get(1)])
    }
}
