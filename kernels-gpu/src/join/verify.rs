//! Evaluating the candidates of a search by radius.

use nearwarp_simt::warp::{self, LANES};
use nearwarp_simt::{Global, block, unroll};

use super::Radii;
use crate::NONE;
use crate::exact::{Candidates, Ranking};
use crate::metric::TEAM;

/// A warp takes up to this many of a query's candidates.
pub const PART_CANDIDATES: u32 = 2048;
const WARP_TEAMS: u32 = LANES / TEAM;

/// A query and a row, both by their numbers.
#[derive(Clone, Copy)]
pub struct Pair {
    pub query: u32,
    pub row: u32,
    pub cost: f32,
}

/// What becomes of the pairs that are within the radius.
pub trait Sink: Copy {
    /// Whether taking a pair twice does no harm. The candidates of a list that overflowed are then used too.
    const IS_IDEMPOTENT: bool = false;

    /// Whether a pair is worth evaluating.
    fn wants(&self, query: u32, row: u32) -> bool;

    /// The whole warp calls, and each lane may have a pair. `place` is the query's position in its batch.
    fn take(&self, verify: &Verify<Self>, place: u32, pair: Option<Pair>);
}

/// A warp owns one of `parts` parts of a query's candidates.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Verify<S> {
    pub ranking: Ranking,
    pub candidates: Candidates,
    /// The row in each slot of the tiles. If this is absent, slot `s` holds row `s`.
    pub row_of_slot: Global<u32>,
    /// The number of the first row, if the rows are a part of those of the call.
    pub first_row: u32,
    pub radii: Radii,
    pub parts: u32,
    pub sink: S,
}

impl<S: Sink> Verify<S> {
    #[inline(always)]
    pub(super) fn run(self) {
        self.run_with(|query, row, _| by_teams(row, |row| self.ranking.cost(query, row)))
    }

    /// Each lane calls `cost_of` with the query, its own row, which may be [`NONE`], and that row's score.
    #[inline(always)]
    pub(crate) fn run_with(&self, cost_of: impl Fn(u32, u32, f32) -> f32) {
        let Candidates { entries, capacity, counts, .. } = self.candidates;
        let query = block::grid_team::<LANES>() / self.parts.max(1);
        let part = block::grid_team::<LANES>() % self.parts.max(1);
        if query >= self.ranking.query_count || counts.get(query) > capacity && !S::IS_IDEMPOTENT {
            return;
        }
        let end = counts.get(query).min(capacity).min((part + 1).saturating_mul(PART_CANDIDATES));
        let number = self.radii.numbers.get(query);
        let max_cost = self.radii.max_cost(number);
        let mut first = part * PART_CANDIDATES;
        while first < end {
            let mut row = NONE;
            let mut score = 0.0;
            if warp::lane() < end - first {
                let [score_bits, slot] = entries.row(query, capacity).get(first + warp::lane());
                score = f32::from_bits(score_bits);
                let own = if self.row_of_slot.is_present() { self.row_of_slot.get(slot) } else { slot };
                row = if self.sink.wants(number, self.first_row + own) { own } else { NONE };
            }
            let cost = cost_of(query, row, score);
            let is_within = row != NONE && cost <= max_cost;
            self.sink.take(self, query, is_within.then(|| Pair { query: number, row: self.first_row + row, cost }));
            first += LANES;
        }
    }
}

/// The cost of each lane's row, which may be [`NONE`]. The warp's teams take the real ones in turn.
#[inline(always)]
pub(crate) fn by_teams(row: u32, team_cost: impl Fn(u32) -> f32) -> f32 {
    let mut waiting = warp::ballot(row != NONE);
    let mut rows_before_own = warp::rank_in(waiting);
    let mut own_cost = 0.0;
    while waiting != 0 {
        let mut owner = LANES;
        unroll!(team in 4 => {
            if team as u32 == warp::lane() / TEAM {
                owner = waiting.trailing_zeros();
            }
            waiting &= waiting.wrapping_sub(1);
        });
        let teams_row = warp::shuffle(row, owner % LANES);
        let cost = team_cost(if owner < LANES { teams_row } else { NONE });
        let offered = warp::shuffle_f32(cost, rows_before_own % WARP_TEAMS * TEAM);
        if rows_before_own < WARP_TEAMS {
            own_cost = offered;
        }
        rows_before_own = rows_before_own.wrapping_sub(WARP_TEAMS);
    }
    own_cost
}
