//! Finding each row's nearest rows, by searching an index of the rows for the rows themselves.

use super::search::{Searchable, queue_search};
use crate::backend::ops_of;
use crate::base::{Reporter, Result};
use crate::data::{DeviceMatrix, DeviceNeighbors, Layout};
use crate::device::{Buffer, RowSet};
use crate::ops::{ListTarget, Request, SearchSettings};
use crate::store::DeviceGraph;

/// The join takes this much scratch if the device has it free, since longer pieces keep the tensor cores busier.
const MAX_SCRATCH: usize = 6 << 30;
const MAX_PIECE_ROWS: usize = 1 << 17;

/// A search of some rows for themselves.
#[derive(Clone, Copy)]
pub struct SelfJoin<'a> {
    pub rows: &'a DeviceMatrix,
    /// Receives each row's nearest other rows.
    pub lists: &'a DeviceGraph,
    pub progress: &'a Reporter,
}

impl SelfJoin<'_> {
    /// Fills in the lists. The ids of `index` must be the rows' numbers. `order` may give a permutation to take the
    /// rows in, and `changes` counts the lists that change.
    pub fn run(
        &self,
        index: &dyn Searchable,
        settings: &SearchSettings,
        order: Option<&Buffer<u32>>,
        changes: Option<&Buffer<u32>>,
    ) -> Result<()> {
        let rows = self.rows;
        let device = rows.device();
        // A row finds itself too.
        let k = self.lists.degree + 1;
        let row_bytes = rows.view().row_bytes();
        let scratch_limit = MAX_SCRATCH.min(device.available_memory()? / 4);
        let piece_rows = (scratch_limit / 4 / (row_bytes + 12 * k)).min(MAX_PIECE_ROWS).clamp(1, rows.rows());
        let settings = SearchSettings { scratch_limit: Some(scratch_limit), ..settings.clone() };
        let request = Request::new(&settings, rows.rows(), k);
        let found = DeviceNeighbors::new(device, piece_rows, k)?;
        let gathered = device.allocate::<u8>(if order.is_some() { piece_rows * row_bytes } else { 0 })?;
        // The large scratch is freed with this stream. A stream from the device's pool would keep it.
        let stream = device.stream()?;
        let work = &mut stream.work()?;
        for first in (0..rows.rows()).step_by(piece_rows) {
            let piece = first..rows.rows().min(first + piece_rows);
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
            let target = ListTarget { lists: self.lists, order, first, by_position: false, changes };
            // SAFETY: the ids are rows, each of which has a list of one less than k.
            unsafe { ops_of(device).store_lists(&found, target, work) }?;
            work.wait()?;
            self.progress.report(piece.end, rows.rows())?;
        }
        Ok(())
    }
}
