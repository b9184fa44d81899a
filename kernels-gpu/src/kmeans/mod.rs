//! k-means. The points take the queries' side of the score tile, and the centroids the rows' side.
//!
//! A round is [`Assign`] and [`Settle`] for exact labels; [`Reserve`], [`Scatter`] and [`Accumulate`] to bring the
//! points that moved into their clusters' sums; and [`Update`] for the new centroids.

mod assign;
mod costs;
mod points;
mod settle;
mod sums;
mod update;

pub use assign::{Assign, MOST_TILES, STRANDS_PER_SPAN, Spans};
pub use costs::{Costs, Distances, Priorities, Total};
use nearwarp_simt::Global;
pub use points::{Centroids, PackPoints, Points};
pub use settle::Settle;
pub use sums::{Accumulate, Moves, Reserve, Scatter, Sums};
pub use update::{Adopt, Split, Update};

/// What a round found, in two words: the centroids' movement, and the number of clusters that are out of bounds.
///
/// Rounds are queued ahead. Each looks at the outcome of the one before, and does nothing if that one ended the run.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Outcome(pub Global<u64>);

impl Outcome {
    pub const WORDS: usize = 2;
    /// What the first round of a run looks at.
    pub const NONE: Self = Self(Global::ABSENT);
    /// The movement that the tolerance allows.
    pub const TOLERANCE: u64 = 1 << 30;

    /// A round that did nothing leaves zeros, so the later ones do nothing too.
    pub fn ends_run([movement, out_of_bounds]: [u64; Self::WORDS]) -> bool {
        movement <= Self::TOLERANCE || out_of_bounds > 0
    }

    fn ended_run(self) -> bool {
        self.0.is_present() && Self::ends_run([self.0.get(0), self.0.get(1)])
    }
}
