//! Each query's radius, and the threshold that it stands for.

use nearwarp_simt::warp::{self, LANES};
use nearwarp_simt::{Global, block, kernel};

use crate::exact::{Candidates, Ranking};
use crate::metric::Metric;
use crate::rabitq::Estimator;
use crate::score::integers::LIMIT;

/// The queries of a batch, and the most that a row may cost for each.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Radii {
    /// Each query's number among all those of the call. In a self-join, that is the number of its row.
    pub numbers: Global<u32>,
    /// If present, the limit for each number. If absent, `common` holds for all.
    pub by_number: Global<f32>,
    pub common: f32,
}

impl Radii {
    pub(super) fn max_cost(&self, number: u32) -> f32 {
        if self.by_number.is_present() { self.by_number.get(number) } else { self.common }
    }
}

/// Follows [`crate::exact::PrepareQueries`], in place of seeding. A warp owns a query. Candidates that have no slacks are
/// those of RaBitQ, whose scores are its estimates.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct SetRadii {
    pub ranking: Ranking,
    pub candidates: Candidates,
    pub radii: Radii,
}

kernel!(join_radii<A>(SetRadii), threads: 128, blocks: 8, run: set_radii);

fn set_radii(SetRadii { ranking, candidates, radii }: SetRadii) {
    let query = block::grid_team::<LANES>();
    if query >= ranking.query_count {
        return;
    }
    let is_zero = ranking.metric != Metric::L2 && is_all_zeros(&ranking, query);
    // A query that was refused has an infinite threshold, and keeps it.
    if warp::lane() != 0 || candidates.thresholds.get(query) == f32::INFINITY {
        return;
    }
    let max_cost = radii.max_cost(radii.numbers.get(query)).clamp(f32::MIN, f32::MAX);
    // The scores of a zero query rule nothing out, but all rows cost it the same.
    let zero_cost = if ranking.metric == Metric::Cosine { 1.0 } else { 0.0 };
    // A row that the format cannot hold passes any threshold up to the limit.
    let threshold = match candidates.slacks.is_present() {
        true => candidates.threshold_of(query, max_cost).min(LIMIT),
        false => Estimator::score_of(ranking.metric, max_cost),
    };
    candidates.thresholds.set(query, if is_zero && zero_cost > max_cost { f32::INFINITY } else { threshold });
}

/// A warp calls.
fn is_all_zeros(ranking: &Ranking, query: u32) -> bool {
    let values = ranking.queries.row(query, ranking.query_quads);
    let mut has_value = false;
    warp::for_each::<LANES>(ranking.query_quads, |quad| has_value |= values.get(quad).iter().any(|x| *x != 0.0));
    warp::ballot(has_value) == 0
}
