//! Choosing the best k of given values.

use std::ops::Range;

use super::results::{Least, Output, Ranked};
use super::vectors::Vectors;
use crate::data::{DeviceNeighbors, rank_of};
use crate::device::Processor;
use crate::ops::Selectable;

/// Values are looked at one by one only if any of a run of this many may be among the best.
const RUN_VALUES: usize = 64;

impl Processor {
    /// As [`crate::ops::ExactOps::select_k`].
    pub(super) fn select(&self, input: Selectable, output: &DeviceNeighbors) {
        let columns = input.values.dim();
        let vectors = Vectors::new(self, input.values);
        let results = Output::new(self, output, input.largest_first);
        let select_row = |row: usize, is_shared: bool| {
            let values = vectors.get(row);
            let ids = input.ids.map(|ids| self.memory(ids).row(row, columns));
            let best_of = |columns| self.best_of(&values, ids, columns, input.largest_first, output.k());
            let mut best = if is_shared { self.map(columns, 1, best_of).concat() } else { best_of(0..columns) };
            best.sort();
            // SAFETY: each row has results of its own.
            unsafe { results.write(row, &best) }
        };
        if output.rows() >= self.threads {
            self.for_each(output.rows(), columns / 4 + 100 * output.k().min(columns), |row| select_row(row, false));
        } else {
            (0..output.rows()).for_each(|row| select_row(row, true));
        }
    }

    /// The best `k` in some columns of one row.
    fn best_of(
        &self,
        values: &[f32],
        ids: Option<&[u64]>,
        columns: Range<usize>,
        largest_first: bool,
        k: usize,
    ) -> Vec<Ranked> {
        let sign = if largest_first { -1.0 } else { 1.0 };
        let mut best = Least::<Ranked>::new(k);
        self.instructions.run(
            #[inline(always)]
            || {
                for (run, first) in values[columns.clone()].chunks(RUN_VALUES).zip(columns.step_by(RUN_VALUES)) {
                    let worst = best.bound().map_or(u32::MAX, Ranked::rank);
                    if run.iter().fold(u32::MAX, |least, value| least.min(rank_of(sign * value))) > worst {
                        continue;
                    }
                    for (column, value) in (first..).zip(run).filter(|(_, value)| rank_of(sign * *value) <= worst) {
                        best.offer(Ranked::new(sign * value, ids.map_or(column as u64, |ids| ids[column]), 0));
                    }
                }
            },
        );
        best.take_sorted()
    }
}
