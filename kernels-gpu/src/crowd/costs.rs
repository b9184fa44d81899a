//! The f32 evaluation of many pairs at once. A team takes four queries and eight rows, so each value that it loads
//! serves several pairs. The sums are those of [`crate::metric`], in the same order, and so have the same bits.

use nearwarp_simt::math::fma;
use nearwarp_simt::{Global, unroll, warp};

use crate::metric::{Metric, TEAM, cosine_gap, is_cosine_noise};
use crate::rows::{Row, Rows, SlotRows};

const TEAM_QUERIES: usize = 4;
const TEAM_ROWS: usize = TEAM as usize;

/// A value for each of a team's queries.
pub type ForTeam<T> = [T; TEAM_QUERIES];

/// The two sides of an evaluation.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Pairs {
    pub metric: Metric,
    pub queries: Rows,
    /// Under cosine, one over each query's length. It is absent if the queries have unit length already.
    pub query_scales: Global<f32>,
    pub rows: SlotRows,
    /// Under cosine, one over each row's length.
    pub row_scales: Global<f32>,
}

/// Some vectors, and under cosine the factors that give them unit length.
struct Side<const COUNT: usize> {
    vectors: [Row; COUNT],
    scales: [f32; COUNT],
}

impl<const COUNT: usize> Side<COUNT> {
    #[inline(always)]
    fn quads(&self, quad: u32, is_scaled: bool) -> [[f32; 4]; COUNT] {
        let mut quads = [[0.0; 4]; COUNT];
        if self.vectors[0].as_f32_quads().is_some() {
            unroll!(at in 8 => { if at < COUNT { quads[at % COUNT] = self.vectors[at % COUNT].f32_quad(quad) } });
        } else {
            unroll!(at in 8 => { if at < COUNT { quads[at % COUNT] = self.vectors[at % COUNT].quad(quad.into()) } });
        }
        if is_scaled {
            unroll!(at in 8 => {
                if at < COUNT {
                    quads[at % COUNT] = quads[at % COUNT].map(|value| value * self.scales[at % COUNT]);
                }
            });
        }
        quads
    }
}

impl Pairs {
    /// Brings a row near for [`Self::costs`]. One lane of each team calls, and they share the row's bytes.
    pub fn prefetch(&self, row: u32) {
        self.rows.row(row).prefetch_start(warp::lane() / TEAM, warp::LANES / TEAM);
        if self.row_scales.is_present() {
            self.row_scales.prefetch_to_l1(row);
        }
    }

    /// [`Self::costs`] for packed bits. Their rows are short, so each lane goes through its own. The queries are in whole
    /// words.
    #[inline(always)]
    pub fn differing_bits(&self, queries: ForTeam<u32>, own_row: u32) -> ForTeam<f32> {
        let queries = queries.map(|query| Rows { in_quads: true, ..self.queries }.row(query.into()));
        let row = self.rows.row(own_row);
        let mut counts = [0; TEAM_QUERIES];
        for quad in 0..self.rows.quads() {
            let word = row.word(quad);
            unroll!(at in 4 => { counts[at] += (queries[at].word(quad) ^ word).count_ones() });
        }
        counts.map(|count| count as f32)
    }

    /// The cost of this lane's row for each of its team's queries. Every lane of the warp calls.
    #[inline(always)]
    pub fn costs(&self, queries: ForTeam<u32>, own_row: u32) -> ForTeam<f32> {
        let is_cosine = self.metric == Metric::Cosine;
        let scale_of = |scales: Global<f32>, at| if is_cosine && scales.is_present() { scales.get(at) } else { 1.0 };
        let queries = Side {
            vectors: queries.map(|query| self.queries.row(query.into())),
            scales: queries.map(|query| scale_of(self.query_scales, query)),
        };
        let own_scale = scale_of(self.row_scales, own_row);
        let mut rows = Side { vectors: [self.rows.row(own_row); TEAM_ROWS], scales: [1.0; TEAM_ROWS] };
        unroll!(member in 8 => {
            let lane = warp::lane() / TEAM * TEAM + member as u32;
            rows.vectors[member] = self.rows.row(warp::shuffle(own_row, lane));
            rows.scales[member] = warp::shuffle_f32(own_scale, lane);
        });
        let quads = self.rows.quads();
        let mut costs = [0.0; TEAM_QUERIES];
        let mut takes_differences = self.metric == Metric::L2;
        // Only cosine goes round twice, and only if a distance is within rounding noise of 0.
        loop {
            let sums = sum_terms(&queries, &rows, quads, takes_differences, is_cosine);
            if !is_cosine {
                return if takes_differences { sums } else { sums.map(|sum| -sum) };
            }
            if takes_differences {
                unroll!(at in 4 => { if is_cosine_noise(costs[at], quads) { costs[at] = 0.5 * sums[at] } });
                return costs;
            }
            costs = sums.map(cosine_gap);
            let least = costs[0].min(costs[1]).min(costs[2].min(costs[3]));
            if warp::ballot(is_cosine_noise(least, quads)) == 0 {
                return costs;
            }
            takes_differences = true;
        }
    }
}

/// For this lane's row and each query, the sum of their squared differences or of their products.
#[inline(always)]
fn sum_terms(
    queries: &Side<TEAM_QUERIES>,
    rows: &Side<TEAM_ROWS>,
    quads: u32,
    takes_differences: bool,
    is_scaled: bool,
) -> [f32; TEAM_QUERIES] {
    let mut sums = [[0.0; TEAM_ROWS]; TEAM_QUERIES];
    let mut quad = warp::lane() % TEAM;
    while quad < quads {
        let query_quads = queries.quads(quad, is_scaled);
        let row_quads = rows.quads(quad, is_scaled);
        if takes_differences {
            add_terms(&mut sums, &query_quads, &row_quads, |q, x, sum| fma(q - x, q - x, sum));
        } else {
            add_terms(&mut sums, &query_quads, &row_quads, fma);
        }
        quad += TEAM;
    }
    let mut totals = [0.0; TEAM_QUERIES];
    unroll!(query in 4 => { totals[query] = own_total(sums[query]) });
    totals
}

#[inline(always)]
fn add_terms(
    sums: &mut [[f32; TEAM_ROWS]; TEAM_QUERIES],
    queries: &[[f32; 4]; TEAM_QUERIES],
    rows: &[[f32; 4]; TEAM_ROWS],
    term: impl Fn(f32, f32, f32) -> f32,
) {
    unroll!(row in 8 => { unroll!(query in 4 => { unroll!(at in 4 => {
        sums[query][row] = term(queries[query][at], rows[row][at], sums[query][row]);
    }); }); });
}

/// Adds up a team's sums for eight rows, and gives each lane the total of the row with its own number. This is the tree
/// of [`warp::team_sum`], in which each lane passes on the half of the rows that its partner keeps.
#[inline(always)]
fn own_total(mut sums: [f32; TEAM_ROWS]) -> f32 {
    unroll!(half in [4 2 1] => { unroll!(at in 4 => {
        if at < half {
            let keeps_upper = warp::lane() & half as u32 != 0;
            let (kept, given) = if keeps_upper { (sums[at + half], sums[at]) } else { (sums[at], sums[at + half]) };
            sums[at] = kept + f32::from_bits(warp::shuffle_xor(given.to_bits(), half as u32));
        }
    }); });
    sums[0]
}
