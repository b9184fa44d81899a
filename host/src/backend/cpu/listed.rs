//! Searching each query's own list of ids. A task finds a list's rows once, and evaluates each for all its queries.

use super::metric::{cost, differing_bits, scale_under};
use super::queries::Query;
use super::results::{Least, Output, Ranked};
use super::shortlist::PREFETCHED;
use super::vectors::Vectors;
use crate::base::{Metric, NO_SLOT, Result};
use crate::data::{DeviceMatrix, DeviceNeighbors};
use crate::device::{Processor, Work};
use crate::ops::{ListedGroup, ListedOps, ListedRows, ListedSearch, Request};

/// A task has up to this many queries, so that they stay in the cache while the rows go by.
const MAX_TASK_QUERIES: usize = 32;

/// A row of a list that may be returned.
#[derive(Clone, Copy)]
pub struct ListedRow {
    pub id: u64,
    pub slot: u32,
}

/// Gives the best of some rows for each of some queries.
type BestOf<'a> = dyn Fn(&[u32], &mut [ListedRow]) -> Vec<Vec<Ranked>> + Sync + 'a;

impl ListedOps for Processor {
    fn search_listed(
        &self,
        search: ListedSearch,
        request: &Request,
        queries: &DeviceMatrix,
        output: &DeviceNeighbors,
        _: &mut Work,
    ) -> Result<()> {
        let store = search.rows.store();
        let metric = search.rows.metric();
        let find = self.finder(store, self.whole_table(store)?);
        let mask = request.selection.as_ref().map(|selection| self.memory(&selection.mask));
        let rows_of = |task: &ListedGroup| {
            let rows =
                self.memory(search.ids).part(task.ids.clone()).iter().map(|&id| ListedRow { id, slot: find(id) });
            Vec::from_iter(rows.filter(|row| row.slot != NO_SLOT && mask.is_none_or(|mask| mask.has(row.slot))))
        };
        let tasks = Vec::from_iter(search.groups.iter().flat_map(|group| {
            group.queries.chunks(MAX_TASK_QUERIES).map(|queries| ListedGroup { queries, ids: group.ids.clone() })
        }));
        let row_nanos = |task: &ListedGroup| 100 + task.queries.len() * (4 + queries.dim() / 16);
        let task_nanos = tasks.iter().map(|task| task.ids.len() * row_nanos(task)).sum::<usize>() / tasks.len().max(1);

        let given = Vectors::new(self, queries);
        let statuses = self.memory(&output.query_status);
        let checked = self.collect(queries.rows(), 50 + queries.dim(), |number| {
            let (query, status) = Query::checked(self, &given.get(number), metric);
            // SAFETY: each query has a status of its own.
            unsafe { statuses.set(number, status) };
            query
        });
        let results = Output::new(self, output, metric.largest_first());
        let run = |best_of: &BestOf| {
            self.for_each(tasks.len(), task_nanos, |task| {
                let task = &tasks[task];
                for (query, best) in task.queries.iter().zip(best_of(task.queries, &mut rows_of(task))) {
                    let best = if checked[*query as usize].is_accepted { &best[..] } else { &[] };
                    // SAFETY: each query is in one task, and has a row of its own.
                    unsafe { results.write(*query as usize, best) }
                }
            })
        };
        let ListedRows::Coded(file) = search.rows else {
            let matrix = store.matrix().expect("rows that are scored exactly are kept");
            let scan =
                RowScan { processor: self, metric, rows: Vectors::of_slots(self, &matrix), given, checked: &checked };
            run(&|members, rows| scan.best_of(members, rows, request.k));
            return Ok(());
        };
        self.with_scorer(file, request, queries, &|query| checked[query].is_accepted, |scorer| {
            run(&|members, rows| scorer.best_of_listed(members, rows, request.k));
            Ok(())
        })
    }
}

/// The f32 evaluation of rows for a batch of queries, as they were given and as they were checked.
struct RowScan<'a> {
    processor: &'a Processor,
    metric: Metric,
    rows: Vectors<'a>,
    given: Vectors<'a>,
    checked: &'a [Query],
}

impl RowScan<'_> {
    /// The best `k` of some rows for each of some queries.
    fn best_of(&self, queries: &[u32], rows: &[ListedRow], k: usize) -> Vec<Vec<Ranked>> {
        let instructions = self.processor.instructions;
        let mut best = Vec::from_iter(queries.iter().map(|query| (*query as usize, Least::new(k))));
        for (at, &ListedRow { id, slot }) in rows.iter().enumerate() {
            rows.get(at + PREFETCHED).inspect(|later| self.rows.prefetch(later.slot as usize));
            if self.metric == Metric::Hamming {
                for (query, best) in &mut best {
                    let bits = differing_bits(instructions, self.given.bytes(*query), self.rows.bytes(slot as usize));
                    best.offer(Ranked::new(bits, id, slot));
                }
                continue;
            }
            let values = self.rows.get(slot as usize);
            let scale = scale_under(self.metric, &values);
            for (query, best) in &mut best {
                let cost = cost(instructions, self.metric, &self.checked[*query].values, &values, scale);
                best.offer(Ranked::new(cost, id, slot));
            }
        }
        best.into_iter().map(|(_, mut best)| best.take_sorted()).collect()
    }
}
