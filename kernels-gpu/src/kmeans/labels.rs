//! Turns contenders into exact labels. A thread owns a point. If that has several contenders, the warp lists them with
//! those of its other points, and its teams evaluate the list in f32. A point that has many is left to the second pass.

use nearwarp_simt::matrix::TileFormat;
use nearwarp_simt::warp::LANES;
use nearwarp_simt::{Global, Shared, block, kernel, unroll, warp};

use super::assign::{Contenders, strand_cells};
use super::points::{ALL_TIE, or_one};
use super::reach::least_sum;
use super::{Centroids, Moves, Nearest, Points, RoundOutcome, STRANDS_PER_SPAN, Spans};
use crate::NONE;
use crate::crowd::Crowd;
use crate::metric::TEAM;
use crate::score::TILE_ROWS;
use crate::score::integers::score_below;
use crate::score::pack::Biases;
use crate::select::rank_of;

/// The share of the band that is trusted in f16. The rest covers rounding in its use.
const TRUSTED_BAND: f32 = 0.95;
/// An entry of a warp's list has a centroid in this many low bits, and above them the lane that owns the point.
const CENTROID_BITS: u32 = 24;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct ChooseLabels {
    pub previous: RoundOutcome,
    pub points: Points,
    pub tile_points: u32,
    pub format: TileFormat,
    pub centroids: Centroids,
    /// The centroids' biases, which are minus infinity for those that take no part.
    pub biases: Biases,
    pub spans: Spans,
    pub strands: Global<[u32; 4]>,
    pub labels: Global<u32>,
    /// If its buffers are present, `labels` must hold the previous round's labels, and the points that change cluster
    /// are recorded here.
    pub moves: Moves,
    /// Takes the crowded points. It may be absent only if there are at most [`Self::MAX_CONTENDERS`] centroids.
    pub crowd: Crowd,
    pub nearest: Nearest,
    /// If present, this gains the number of pairs that are evaluated here.
    pub evaluations: Global<u32>,
}

/// What a point's scores say about its label.
#[derive(Clone, Copy)]
struct Finding {
    /// A centroid that scores about as well as any.
    leader: u32,
    /// The accumulator that the nearest centroid reaches.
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
    let has_many = finding.contenders > ChooseLabels::MAX_CONTENDERS;
    let is_crowded = has_many && args.crowd.is_present();
    if is_crowded {
        let threshold = if args.is_int8() { score_below(finding.threshold) } else { finding.threshold };
        args.nearest.admit(point, threshold);
        args.crowd.join(point, finding.leader);
    }
    let listed = match finding.contenders {
        _ if is_crowded => 0,
        _ if has_many => args.centroids.count,
        1 => 0,
        few => few,
    };
    let mut label = finding.leader;
    if warp::ballot(listed > 0) != 0 {
        let end = warp::running_sum(listed);
        if listed > 0 {
            args.list_contenders(point, finding, warp_list().skip(end - listed).take(listed), listed);
        }
        warp::sync();
        let nearest = args.evaluate_list(point, end - listed, end);
        label = if listed > 0 { nearest } else { label };
    }
    if is_real && !is_crowded {
        args.record(point, label);
    }
}

fn warp_list() -> Shared<u32> {
    block::shared().row(block::thread() / LANES, ChooseLabels::WARP_BYTES).cast()
}

impl ChooseLabels {
    /// A point with more possible contenders than this is crowded.
    pub const MAX_CONTENDERS: u32 = 32;
    /// The shared memory of a warp, which holds its list.
    pub const WARP_BYTES: u32 = 4 * LANES * Self::MAX_CONTENDERS;

    pub(super) fn record(&self, point: u32, label: u32) {
        if self.moves.sources.is_present() {
            let counts = or_one(self.points.weights, point) > 0.0;
            self.moves.note(point, if counts { self.labels.get(point) } else { label }, label);
        }
        self.labels.set(point, label);
    }

    fn is_int8(&self) -> bool {
        self.format == TileFormat::Int8
    }

    /// In f16, a centroid's upper score minus its lower one. In int8, the length of its residual.
    fn width(&self, centroid: u32) -> f32 {
        if self.is_int8() { self.biases.lower.get(centroid) } else { self.biases.width(TileFormat::F16, centroid) }
    }

    fn strands_of(&self, point: u32) -> Global<[u32; 4]> {
        self.strands.row(point, self.spans.count * STRANDS_PER_SPAN * strand_cells(self.format))
    }

    /// The first tile of centroids that a point meets in a span, and the end.
    fn tiles_of(&self, point: u32, span: u32) -> (u32, u32) {
        self.spans.tiles_of(point / self.tile_points.max(1), span)
    }

    /// Calls `body` with all the contenders that a point's strands name, and with their cell's number.
    #[inline(always)]
    fn for_each_contenders(&self, point: u32, mut body: impl FnMut(Contenders, u32)) {
        let strands = self.strands_of(point);
        for part in 0..self.spans.count * strand_cells(self.format) {
            let cells = [0, 1, 2, 3].map(|at| strands.row(part, 4u32).get(at));
            unroll!(at in 4 => {
                let both = Contenders::of_cell(cells[at]);
                unroll!(half in [0 1] => { body(both[half], 4 * part + at as u32) });
            });
        }
    }

    /// The span of a cell of a point's strands, and its strand within that span.
    fn place_of(&self, cell: u32) -> (u32, u32) {
        let strand = if self.is_int8() { cell / strand_cells(TileFormat::Int8) } else { cell };
        (strand / STRANDS_PER_SPAN, strand % STRANDS_PER_SPAN)
    }

    fn by_scores(&self, point: u32) -> Finding {
        let unknown = Finding { leader: 0, threshold: f32::NEG_INFINITY, contenders: NONE };
        let slack = self.points.slacks.get(point);
        if slack == ALL_TIE {
            return Finding { leader: self.tiles_of(point, 0).0 * TILE_ROWS, contenders: 1, ..unknown };
        }
        if slack == f32::INFINITY {
            return unknown;
        }
        let mut best = Contenders::NOBODY;
        let mut best_cell = 0;
        let mut second = f32::NEG_INFINITY;
        // A strand's leader comes before its rivals, so it wins their ties.
        self.for_each_contenders(point, |some, cell| {
            second = second.max(some.score.min(best.score));
            if some.score > best.score {
                (best, best_cell) = (some, cell);
            }
        });
        // A best score of 0 may stand for a negative one.
        let Some(tile) = best.tile().filter(|_| best.score > 0.0) else { return unknown };
        // The best score is one of its square's contenders', so their greatest width bounds its error.
        let mut width = 0f32;
        let mut leader = 0;
        best.for_each_in(tile, self.place_of(best_cell).1, |centroid| {
            if centroid < self.centroids.count {
                (leader, width) = (centroid, width.max(self.width(centroid)));
            }
        });
        let (threshold, is_within_band) = self.threshold(point, best.score, slack, width);
        if !is_within_band {
            return Finding { leader, threshold, contenders: NONE };
        }
        let mut contenders = best.count(1);
        if second >= threshold {
            let span_tiles = self.span_tiles(point);
            contenders = 0;
            self.for_each_contenders(point, |some, _| {
                contenders += if some.score >= threshold { some.count(span_tiles) } else { 0 };
            });
        }
        Finding { leader, threshold, contenders }
    }

    /// The most tiles that a point meets in one span.
    fn span_tiles(&self, point: u32) -> u32 {
        let (first, end) = self.tiles_of(point, self.spans.count - 1);
        end - first
    }

    /// The accumulator that the nearest centroid reaches, if one of this width has the best. Also returns whether the
    /// strands have named every centroid that reaches it.
    fn threshold(&self, point: u32, best: f32, slack: f32, width: f32) -> (f32, bool) {
        let band = self.spans.band(self.format, slack);
        if self.is_int8() {
            let spread = slack + (self.spans.longest_rounding() + width);
            return (least_sum(best, self.points.squares.get(point), spread), spread <= band);
        }
        let doubt = width + 2.0 * slack;
        (best - doubt, doubt <= TRUSTED_BAND * band && doubt < best)
    }

    /// Writes `len` entries for a point. Those that are left over repeat its leader.
    fn list_contenders(&self, point: u32, finding: Finding, list: Shared<u32>, len: u32) {
        let owner = warp::lane() << CENTROID_BITS;
        if finding.contenders > Self::MAX_CONTENDERS {
            return (0..len).for_each(|centroid| list.set(centroid, owner | centroid));
        }
        self.points.rows.row(point.into()).prefetch::<1>();
        // The cells are read one at a time here, so that the loops over their centroids are compiled once.
        let mut reaching = 0;
        let halves = self.strands_of(point).cast::<[u32; 2]>();
        for half in 0..2 * self.spans.count * STRANDS_PER_SPAN * strand_cells(self.format) {
            let some = Contenders::of_words(halves.get(half));
            if some.score < finding.threshold {
                continue;
            }
            let (span, strand) = self.place_of(half / 2);
            let (first, end) = some.tile().map_or_else(|| self.tiles_of(point, span), |tile| (tile, tile + 1));
            for tile in first..end {
                some.for_each_in(tile, strand, |centroid| {
                    list.set(reaching, owner | centroid);
                    reaching += 1;
                });
            }
        }
        (reaching..len).for_each(|at| list.set(at, owner | finding.leader));
    }

    /// Evaluates the warp's list, and returns the nearest of the lane's own entries, which are `start..end`. The whole
    /// warp calls.
    fn evaluate_list(&self, point: u32, start: u32, end: u32) -> u32 {
        let list = warp_list();
        let len = warp::shuffle(end, LANES - 1);
        if self.evaluations.is_present() && warp::lane() == 0 {
            self.evaluations.atomic_add(0, len);
        }
        let centroid_of = |entry: u32| entry & ((1 << CENTROID_BITS) - 1);
        let mut nearest = u64::MAX;
        let mut first = 0;
        while first < len {
            let entry = list.get((first + warp::lane() / TEAM).min(len - 1));
            let centroid = centroid_of(entry);
            // A square may name centroids that are only padding. They are evaluated as the first, and then dropped.
            let is_live = self.biases.upper.get(centroid) > f32::NEG_INFINITY;
            let owner = point - warp::lane() + (entry >> CENTROID_BITS);
            let cost =
                self.centroids.cost(if centroid < self.centroids.count { centroid } else { 0 }, &self.points, owner);
            let rank = if is_live { rank_of(cost) } else { u32::MAX };
            unroll!(team in 4 => {
                let rank = warp::shuffle(rank, team as u32 * TEAM);
                let at = first + team as u32;
                if (start..end).contains(&at) {
                    nearest = nearest.min(u64::from(rank) << 32 | u64::from(centroid_of(list.get(at))));
                }
            });
            first += LANES / TEAM;
        }
        nearest as u32
    }
}
