//! The main loop. Blocks stay resident and take one task after another, and a block's warps share out its strips.

use core::marker::PhantomData;

use nearwarp_simt::warp::{self, LANES};
use nearwarp_simt::{Global, Shared, block, unroll};

use super::epilogues::{CodeEpilogue, QUEUE_CELLS};
use super::tasks::CodeTask;
use super::{
    CodeScorer, CodeTasks, LANE_ROWS, MAX_TASK_QUERIES, QUERY_GRAIN, STEP_WORDS, STRIP_ROWS, is_prepared_by_warp,
};
use crate::exact::Candidates;
use crate::metric::TEAM;

/// The queries of one tensor-core instruction.
const GROUP_QUERIES: u32 = 8;

/// A block's shared memory. Queries are numbered by their *place* in the task.
pub struct CodeTileSpace;

impl CodeTileSpace {
    const PLACES: u32 = MAX_TASK_QUERIES;
    /// There are seven words for each place, and one for the next task. Each warp's queue follows, and then the
    /// queries.
    const FIRST_QUEUE_WORD: u32 = 7 * Self::PLACES + 4;

    const fn first_query_word(threads: u32) -> u32 {
        Self::FIRST_QUEUE_WORD + threads / LANES * 4 * QUEUE_CELLS
    }

    pub const fn bytes(threads: u32, steps: u32, task_queries: u32) -> u32 {
        4 * Self::first_query_word(threads) + 32 * steps * task_queries
    }

    fn words(first: u32, len: u32) -> Shared<u32> {
        block::shared().cast().skip(first).take(len)
    }

    /// Each place's three terms and its threshold.
    fn terms() -> Shared<[f32; 4]> {
        Self::words(0, 4 * Self::PLACES).cast()
    }

    fn starts() -> Shared<u32> {
        Self::words(4 * Self::PLACES, Self::PLACES)
    }

    /// Each place's query, and the word that the epilogue began it with.
    pub(super) fn members() -> Shared<[u32; 2]> {
        Self::words(5 * Self::PLACES, 2 * Self::PLACES).cast()
    }

    fn next_task() -> Shared<u32> {
        Self::words(7 * Self::PLACES, 1)
    }

    /// The calling warp's queue.
    pub(super) fn queue() -> Shared<[u32; 4]> {
        block::shared().cast::<u32>().skip(Self::FIRST_QUEUE_WORD).cast().row(block::thread() / LANES, QUEUE_CELLS)
    }

    /// The queries' bytes, by step and then by place.
    fn queries() -> Shared<u32> {
        block::shared().cast().skip(Self::first_query_word(block::threads()))
    }
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct CodePass<S, E> {
    pub scorer: S,
    pub tasks: CodeTasks,
    pub candidates: Candidates,
    /// A bit for each slot that may be returned.
    pub mask: Global<u32>,
    pub epilogue: PhantomData<E>,
}

/// A lane's scores for one group of queries. They are by row, each eight after the last, and then by the lane's two
/// queries.
pub(super) type GroupScores = [[f32; 2]; 4];

impl<S: CodeScorer, E: CodeEpilogue> CodePass<S, E> {
    /// On the emulator, kernels that differ only in a constant share one copy of this, which is quicker to compile.
    #[cfg_attr(target_arch = "nvptx64", inline(always))]
    #[cfg_attr(not(target_arch = "nvptx64"), inline(never))]
    pub fn sweep(self) {
        let len = self.tasks.len();
        let mut index = block::index();
        while index < len {
            let next = if block::thread() == 0 { self.tasks.claim() } else { 0 };
            let task = self.tasks.get(index);
            self.enrol_queries(&task);
            if is_prepared_by_warp(self.scorer.steps()) {
                self.prepare_queries::<LANES>(&task);
            } else {
                self.prepare_queries::<TEAM>(&task);
            }
            block::sync();
            if block::thread() == 0 {
                CodeTileSpace::next_task().set(0, next);
            }
            // The number of groups is a constant in each arm, which keeps the sums in registers.
            match task.places.div_ceil(QUERY_GRAIN).clamp(1, E::MOST_QUERIES / QUERY_GRAIN) {
                1 => self.score_strips::<2>(&task),
                2 => self.score_strips::<4>(&task),
                3 => self.score_strips::<6>(&task),
                _ => self.score_strips::<8>(&task),
            }
            block::sync();
            index = CodeTileSpace::next_task().get(0);
        }
    }

    /// Notes the query and the threshold of each place. No score reaches that of a place past the task's end. A thread
    /// owns a place.
    #[inline(always)]
    fn enrol_queries(&self, task: &CodeTask) {
        let place = block::thread();
        if place < task.padded_places() {
            let query = self.tasks.query(task, place);
            // Other blocks may be appending to the query's list. A count that is out of date does no harm.
            let has_room = self.candidates.counts.poll(query) <= self.candidates.capacity;
            let threshold = self.scorer.with_ties(self.candidates.thresholds.get(query));
            let takes_part = has_room && place < task.places;
            CodeTileSpace::terms().skip(place).cast().set(3, if takes_part { threshold } else { f32::NAN });
            CodeTileSpace::members().set(place, [query, E::begin(&self.candidates, task, query, takes_part)]);
        }
    }

    /// Writes the words and the terms of each place. A team of `TEAM_LANES` lanes owns a place.
    #[inline(always)]
    fn prepare_queries<const TEAM_LANES: u32>(&self, task: &CodeTask) {
        let mut place = block::thread() / TEAM_LANES;
        while place < task.padded_places() {
            let words = CodeTileSpace::queries().skip(place * STEP_WORDS);
            let step_stride = self.tasks.task_queries * STEP_WORDS;
            let write = |word: u32, value: u32| words.set(word / STEP_WORDS * step_stride + word % STEP_WORDS, value);
            let prepared = self.scorer.prepare::<TEAM_LANES>(self.tasks.query(task, place), task.list, write);
            if block::thread().is_multiple_of(TEAM_LANES) {
                let terms = CodeTileSpace::terms().skip(place).cast::<f32>();
                unroll!(at in [0 1 2] => { terms.set(at, prepared.terms[at]) });
                CodeTileSpace::starts().set(place, prepared.start);
            }
            place += block::threads() / TEAM_LANES;
        }
    }

    #[inline(always)]
    fn score_strips<const GROUPS: usize>(&self, task: &CodeTask) {
        let mut queued = 0;
        let mut strip = warp::index();
        let slot_of = |strip: u32| self.tasks.slot(task, strip.min(task.strips - 1) * STRIP_ROWS);
        let warps = block::threads() / LANES;
        let mut next_slot = slot_of(strip);
        while strip < task.strips {
            let first_slot = next_slot;
            next_slot = slot_of(strip + warps);
            let allowed = self.mask.get(first_slot / STRIP_ROWS) >> (warp::lane() / 4);
            let slot = first_slot + warp::lane() / 4;
            let sums = self.multiply::<GROUPS>(slot, || self.scorer.prefetch(next_slot + warp::lane()));
            let mut factors = LANE_ROWS.map(|row| self.scorer.factors(slot + row));
            unroll!(row in 4 => { if allowed >> (8 * row) & 1 == 0 { factors[row][0] = f32::NAN } });
            unroll!(group in 8 => {
                if let Some(sums) = sums.get(group) {
                    let place = group as u32 * GROUP_QUERIES + warp::lane() % 4 * 2;
                    let terms = [0, 1].map(|side| CodeTileSpace::terms().get(place + side));
                    let mut scores = [[0.0; 2]; 4];
                    unroll!(row in 4 => { unroll!(side in [0 1] => {
                        let [a, b, c, _] = terms[side];
                        scores[row][side] = S::score(sums[row / 2][row % 2 * 2 + side], factors[row], [a, b, c]);
                    }); });
                    let thresholds = [terms[0][3], terms[1][3]];
                    E::take(self, task, &mut queued, (strip, place), &scores, thresholds);
                }
            });
            strip += warps;
        }
        E::end(self, task, queued);
    }

    /// The sums of a strip, where `slot` has the lane's first row. `meanwhile` runs while the first words load.
    #[inline(always)]
    fn multiply<const GROUPS: usize>(&self, slot: u32, meanwhile: impl FnOnce()) -> Sums<GROUPS> {
        let scorer = &self.scorer;
        let pair = warp::lane() % 4;
        let steps = scorer.steps();
        let load = |step: u32| scorer.load(slot, step, pair);
        let mut words = [load(0), load(1.min(steps - 1))];
        meanwhile();
        let mut sums = [[[0; 4]; 2]; GROUPS];
        unroll!(group in 8 => {
            if let Some(sums) = sums.get_mut(group) {
                let [first, second] = CodeTileSpace::starts().cast::<[u32; 2]>().get(4 * group as u32 + pair);
                *sums = [[first, second, first, second]; 2];
            }
        });
        let mut queries = CodeTileSpace::queries().cast::<[u32; 2]>().skip(warp::lane());
        // Each step is multiplied while the next two load. They take turns with the registers, since moving a word
        // would wait for it.
        let mut step = 0;
        loop {
            unroll!(turn in [0 1] => {
                let rows = words[turn].map(|words| scorer.unpack(words, slot, step, pair));
                if step + 2 < steps {
                    words[turn] = load(step + 2);
                }
                multiply_step::<S, GROUPS>(&mut sums, rows, queries);
                step += 1;
                if step == steps {
                    return sums;
                }
                queries = queries.skip(4 * self.tasks.task_queries);
            });
        }
    }
}

/// A lane's sums, by group of queries and then by 16 rows.
type Sums<const GROUPS: usize> = [[[u32; 4]; 2]; GROUPS];

/// A lane has the same pair of its four rows and of one query in each group. It does not matter to a product which
/// bytes of the step those are.
#[inline(always)]
fn multiply_step<S: CodeScorer, const GROUPS: usize>(
    sums: &mut Sums<GROUPS>,
    rows: [[u32; 2]; 4],
    queries: Shared<[u32; 2]>,
) {
    unroll!(group in 8 => {
        if let Some(sums) = sums.get_mut(group) {
            let query = queries.get(group as u32 * LANES);
            unroll!(half in [0 1] => {
                let [upper, lower] = [rows[2 * half], rows[2 * half + 1]];
                sums[half] = warp::multiply(S::FORMAT, sums[half], [upper[0], lower[0], upper[1], lower[1]], query);
            });
        }
    });
}
