//! Turns contenders into exact labels. A thread owns a point. Most points have one contender. The warp takes those that
//! have a few one at a time, with a team for each strand, and lets the f32 evaluation decide. Those that have many are
//! left to the second pass.

use nearwarp_simt::{Global, block, kernel, unroll, warp};

use super::assign::Contenders;
use super::points::{ALL_TIE, or_one};
use super::{Centroids, Moves, Nearest, Points, RoundOutcome, STRANDS_PER_SPAN, Spans};
use crate::NONE;
use crate::crowd::Crowd;
use crate::metric::TEAM;
use crate::score::TILE_ROWS;
use crate::select::rank_of;

/// The share of the band that is trusted. The rest covers rounding in its use.
const TRUSTED_BAND: f32 = 0.95;
/// A point with more possible contenders than this is crowded.
const MAX_CONTENDERS: u32 = 6;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct ChooseLabels {
    pub previous: RoundOutcome,
    pub points: Points,
    pub tile_points: u32,
    pub centroids: Centroids,
    /// The centroids' upper biases, which are minus infinity for those that take no part.
    pub biases: Global<f32>,
    pub widths: Global<f32>,
    pub spans: Spans,
    pub strands: Global<[u32; 4]>,
    pub labels: Global<u32>,
    /// If its buffers are present, `labels` must hold the previous round's labels, and the points that change cluster
    /// are recorded here.
    pub moves: Moves,
    /// Takes the crowded points. If it is absent, they are evaluated like the others.
    pub crowd: Crowd,
    pub nearest: Nearest,
}

/// What a point's scores say about its label.
#[derive(Clone, Copy)]
struct Finding {
    /// A centroid that scores about as well as any.
    leader: u32,
    /// The upper score that the nearest centroid reaches.
    threshold: f32,
    /// At most how many centroids the strands name at that score. It is [`NONE`] if they may have missed the nearest.
    contenders: u32,
}

kernel!(kmeans_labels<A>(ChooseLabels), threads: 128, blocks: 8, run: choose_labels);

fn choose_labels(args: ChooseLabels) {
    if args.previous.ended_run() {
        return;
    }
    let point = block::grid_team::<1>();
    let is_real = point < args.points.count;
    if is_real {
        // These loads would otherwise each wait for the one before.
        args.strands_of(point).prefetch(0u32);
        args.labels.prefetch(point);
    }
    let finding = if is_real { args.by_scores(point) } else { Finding { leader: 0, threshold: 0.0, contenders: 1 } };
    let is_crowded = finding.contenders > MAX_CONTENDERS && args.crowd.is_present();
    if is_crowded {
        args.nearest.admit(point, finding.threshold);
        args.crowd.join(point, finding.leader);
    }
    let threshold = if finding.contenders == NONE { f32::NEG_INFINITY } else { finding.threshold };
    let mut label = finding.leader;
    let mut open = warp::ballot(finding.contenders != 1 && !is_crowded);
    while open != 0 {
        let first_point = point - warp::lane();
        let owner = open.trailing_zeros();
        open &= open - 1;
        if open != 0 {
            args.points.rows.row((first_point + open.trailing_zeros()).into()).prefetch();
        }
        let nearest = args.by_evaluation(first_point + owner, warp::shuffle_f32(threshold, owner));
        label = if warp::lane() == owner { nearest } else { label };
    }
    if is_real && !is_crowded {
        args.record(point, label);
    }
}

impl ChooseLabels {
    pub(super) fn record(&self, point: u32, label: u32) {
        if self.moves.sources.is_present() {
            let counts = or_one(self.points.weights, point) > 0.0;
            self.moves.note(point, if counts { self.labels.get(point) } else { label }, label);
        }
        self.labels.set(point, label);
    }

    fn strands_of(&self, point: u32) -> Global<[u32; 4]> {
        self.strands.row(point, self.spans.count * STRANDS_PER_SPAN)
    }

    fn is_live(&self, centroid: u32) -> bool {
        self.biases.get(centroid) > f32::NEG_INFINITY
    }

    fn by_scores(&self, point: u32) -> Finding {
        let unknown = Finding { leader: 0, threshold: f32::NEG_INFINITY, contenders: NONE };
        let slack = self.points.slacks.get(point);
        if slack == ALL_TIE {
            let first = self.spans.tiles_of(point / self.tile_points.max(1), 0).0 * TILE_ROWS;
            return Finding { leader: first, contenders: 1, ..unknown };
        }
        if slack == f32::INFINITY {
            return unknown;
        }
        let mut best = Contenders::EVERYBODY;
        let mut best_strand = 0;
        let mut second = f32::NEG_INFINITY;
        best.score = f32::NEG_INFINITY;
        self.for_each_strand(point, |strand, [leader, rivals]| {
            second = second.max(rivals.score).max(leader.score.min(best.score));
            if leader.score > best.score {
                (best, best_strand) = (leader, strand);
            }
        });
        // The best score is one of its square's contenders', so their greatest width bounds its lower score.
        let mut width = 0f32;
        let mut square = best.square();
        let Some(tile) = best.tile() else { return unknown };
        let leader = Contenders::centroid(tile, best_strand, square.trailing_zeros());
        while square != 0 {
            let centroid = Contenders::centroid(tile, best_strand, square.trailing_zeros());
            if centroid < self.centroids.count {
                width = width.max(self.widths.get(centroid));
            }
            square &= square - 1;
        }
        let doubt = width + 2.0 * slack;
        // A best score of 0 may stand for a negative one.
        let threshold = if best.score > 0.0 { best.score - doubt } else { f32::NEG_INFINITY };
        if doubt > TRUSTED_BAND * self.spans.band(slack) || doubt >= best.score {
            return Finding { leader, threshold, contenders: NONE };
        }
        let mut contenders = best.count(1);
        if second >= threshold {
            contenders = 0;
            self.for_each_strand(point, |_, both| {
                let count = |some: Contenders| if some.score >= threshold { some.count(self.spans.tiles) } else { 0 };
                contenders += count(both[0]) + count(both[1]);
            });
        }
        Finding { leader, threshold, contenders }
    }

    /// Calls `body` with the number of each strand within its span, and with its leader and its rivals.
    #[inline(always)]
    fn for_each_strand(&self, point: u32, mut body: impl FnMut(u32, [Contenders; 2])) {
        for span in 0..self.spans.count {
            let strands = self.strands_of(point).row(span, STRANDS_PER_SPAN);
            let strands = [strands.get(0), strands.get(1), strands.get(2), strands.get(3)];
            unroll!(strand in 4 => { body(strand as u32, Contenders::of_strand(strands[strand])) });
        }
    }

    /// Evaluates in f32 the contenders that reach `threshold`, and returns the nearest. The whole warp calls. With a
    /// threshold of minus infinity, every centroid is evaluated.
    fn by_evaluation(&self, point: u32, threshold: f32) -> u32 {
        let strand = warp::lane() / TEAM;
        let mut nearest = (u32::MAX, NONE);
        for iteration in 0..2 * self.spans.count {
            let span = iteration / 2;
            let is_leader = iteration % 2 == 0;
            let [leader, rivals] = Contenders::of_strand(self.strands_of(point).get(span * STRANDS_PER_SPAN + strand));
            let contenders = match is_leader {
                true if threshold == f32::NEG_INFINITY => Contenders::EVERYBODY,
                true => leader,
                false => rivals,
            };
            let takes_part = contenders.score >= threshold && (is_leader || threshold > f32::NEG_INFINITY);
            if warp::ballot(takes_part) == 0 {
                continue;
            }
            let any_tile = self.spans.tiles_of(point / self.tile_points.max(1), span);
            let (mut tile, end) = contenders.tile().map_or(any_tile, |tile| (tile, tile + 1));
            let mut left = if takes_part && tile < end { contenders.square() } else { 0 };
            while warp::ballot(left != 0) != 0 {
                let centroid = Contenders::centroid(tile, strand, left.trailing_zeros());
                let centroid = if left != 0 && self.is_live(centroid) { centroid } else { NONE };
                let rank = rank_of(self.centroids.cost(centroid, &self.points, point));
                if centroid != NONE && (rank < nearest.0 || rank == nearest.0 && centroid < nearest.1) {
                    nearest = (rank, centroid);
                }
                left &= left.wrapping_sub(1);
                if left == 0 && takes_part && tile + 1 < end {
                    (tile, left) = (tile + 1, contenders.square());
                }
            }
        }
        let least = warp::min(nearest.0);
        warp::min(if nearest.0 == least { nearest.1 } else { NONE })
    }
}
