//! Finding each row's nearest rows, by searching an index of the rows for the rows themselves.

use super::search::{Searchable, queue_search};
use crate::backend::ops_of;
use crate::base::{Reporter, Result};
use crate::data::{DeviceMatrix, DeviceNeighbors, Layout};
use crate::device::{Buffer, RowSet, Work};
use crate::ops::{ListTarget, Request, SearchSettings};
use crate::store::DeviceGraph;

/// The search takes this much scratch if the device has it free, since longer pieces keep the tensor cores busier.
const MAX_SCRATCH: usize = 6 << 30;
const MAX_PIECE_ROWS: usize = 1 << 17;
/// Choosing and evaluating a result takes about as long as scoring this many rows.
const SCORES_PER_RESULT: usize = 256;

/// A search of some rows for themselves.
#[derive(Clone, Copy)]
pub struct SelfSearch<'a> {
    pub rows: &'a DeviceMatrix,
    /// The rows to search for, in the order to take them in. If this is absent, they are all taken as they lie.
    pub order: Option<&'a Buffer<u32>>,
    pub progress: &'a Reporter,
}

impl SelfSearch<'_> {
    /// Fills in each row's list of its nearest other rows. The ids of `index` must be the rows' numbers. `changes`
    /// counts the lists that change.
    pub fn fill_lists(
        &self,
        (index, settings): (&dyn Searchable, &SearchSettings),
        lists: &DeviceGraph,
        changes: Option<&Buffer<u32>>,
    ) -> Result<()> {
        // A row finds itself too.
        self.for_each_piece((index, settings), lists.degree + 1, None, |first, found, work| {
            let target = ListTarget { lists, order: self.order, first, by_position: false, changes };
            // SAFETY: the ids are rows, each of which has a list of one less than k.
            unsafe { ops_of(work.device).store_lists(found, target, work) }
        })
    }

    /// Writes each row's results to its own row of `output`. There must be an order, and for `excludes_self`, the
    /// index must heed the rows that a request leaves out.
    pub fn fill_results(
        &self,
        search: (&dyn Searchable, &SearchSettings),
        excludes_self: bool,
        output: &DeviceNeighbors,
    ) -> Result<()> {
        let order = self.order.expect("results are put in place by the order");
        assert!(output.rows() == self.rows.rows());
        self.for_each_piece(search, output.k(), excludes_self.then(|| order.clone()), |first, found, work| {
            // SAFETY: the order's entries are rows.
            unsafe { found.scatter(&order.slice(first..first + found.rows()), output, work) }
        })
    }

    /// Calls `take` with the position of each piece's first query, and its results.
    fn for_each_piece(
        &self,
        (index, settings): (&dyn Searchable, &SearchSettings),
        k: usize,
        left_out: Option<Buffer<u32>>,
        take: impl Fn(usize, &DeviceNeighbors, &mut Work) -> Result<()>,
    ) -> Result<()> {
        let Self { rows, order, progress } = *self;
        let device = rows.device();
        let count = order.map_or(rows.rows(), Buffer::len);
        let row_bytes = rows.view().row_bytes();
        let scratch_limit = settings.scratch_limit.unwrap_or(MAX_SCRATCH.min(device.available_memory()? / 4));
        let settings = SearchSettings { scratch_limit: Some(scratch_limit), ..settings.clone() };
        let request = Request { left_out, ..Request::new(&settings, count, k) };
        let by_work = device.items_per_piece((index.scored_rows(&request) + SCORES_PER_RESULT * k) * rows.dim());
        let piece_rows = (scratch_limit / 4 / (row_bytes + 12 * k)).min(by_work).min(MAX_PIECE_ROWS).clamp(1, count);
        let found = DeviceNeighbors::new(device, piece_rows, k)?;
        let gathered = device.allocate::<u8>(if order.is_some() { piece_rows * row_bytes } else { 0 })?;
        // The large scratch is freed with this stream. A stream from the device's pool would keep it.
        let stream = device.stream()?;
        let work = &mut stream.work()?;
        for first in (0..count).step_by(piece_rows) {
            let piece = first..count.min(first + piece_rows);
            let found = found.slice(0..piece.len());
            let mut queries = rows.slice(piece.clone());
            if let Some(order) = order {
                let from = rows.row_set().at(&order.slice(piece.clone()));
                // SAFETY: the order's entries are rows, and there is room for a piece of them.
                unsafe { work.copy_rows(&from, &RowSet::new(&gathered, row_bytes), piece.len(), row_bytes) }?;
                let layout = Layout::dense(piece.len(), rows.dim(), rows.element_type());
                queries = DeviceMatrix::assemble(device, gathered.clone(), layout);
            }
            queue_search(index, &request.part(piece.clone()), &queries, &found, work)?;
            take(first, &found, work)?;
            work.wait_and_release()?;
            progress.report(piece.end, count)?;
        }
        Ok(())
    }
}
