//! Adding rows to the ends of their lists.

use super::Ivf;
use super::source::BaseRows;
use crate::algo::stored_as;
use crate::base::{KeptRows, NewIds, Reporter, Result};
use crate::data::{DeviceMatrix, Layout};
use crate::device::{Buffer, RowSet, Work};
use crate::ops::SourceRows;
use crate::store::{Column, PAGE_ROWS, Placement, packed_row_bytes};

/// Rows that are added together get pages that lie side by side, which searches like, so pieces are large.
const MAX_PIECE_ROWS: usize = 1 << 24;
/// Comparing a row with a codeword takes about as long as scoring it against this many centroids.
const SCORES_PER_CODEWORD: usize = 16;

impl Ivf {
    /// Adds rows to a version that has not been published. They go to their nearest lists, unless a `list` is given.
    pub(super) fn add(
        &mut self,
        argument: &'static str,
        rows: BaseRows,
        ids: &NewIds,
        list: Option<u32>,
        progress: &Reporter,
    ) -> Result<()> {
        let device = self.file.device().clone();
        self.file.store.rows.check_ids(ids)?;
        // A piece is held twice while the next is copied, and once more packed.
        let bytes_per_row = 3 * rows.dim() * rows.element_type().size() + packed_row_bytes(rows.dim()) + 64;
        let work_per_row = (self.file.lists() + SCORES_PER_CODEWORD * self.file.encoding.codewords()) * rows.dim();
        let least_pages = (self.file.len() + rows.rows()) / PAGE_ROWS;
        rows.for_each_part(|first_of_part, part| {
            let before = self.file.len();
            self.fit_to_first_rows(part)?;
            let piece_rows = device.available_for(part.rows() * bytes_per_row)? / 8 / bytes_per_row;
            let piece_rows = piece_rows.min(device.items_per_piece(work_per_row)).clamp(1, MAX_PIECE_ROWS);
            if rows.rows() > piece_rows {
                // Rows that cannot fit are refused at once, and not after most of them have gone in.
                self.file.store.rows.grow(least_pages, least_pages)?;
            }
            part.for_each_on_device(argument, &device, piece_rows, |first, piece| {
                let first = first_of_part + first;
                let done = first + piece.rows();
                self.add_piece(piece, ids, first, list).map_err(|error| error.about(argument, |row| first + row))?;
                progress.report(done, rows.rows())
            })?;
            self.refit(before)
        })
    }

    fn add_piece(&mut self, rows: DeviceMatrix, ids: &NewIds, first: usize, list: Option<u32>) -> Result<()> {
        let device = self.file.device().clone();
        let is_kept = self.file.kept_rows() != KeptRows::None;
        let rows = if is_kept { stored_as("rows", rows, self.file.storage())? } else { rows };
        let labels = match list {
            None => self.lists_for(&rows)?,
            Some(list) => {
                self.check_list(list as usize)?;
                self.ops().check_values("rows", &rows, None)?;
                device.upload(&vec![list; rows.rows()])?
            }
        };
        let ops = self.ops();
        if let Some(lengths) = &mut self.lengths {
            // SAFETY: each row has a label, which is a list.
            let ranges = unsafe { ops.measure_lists(&rows, &labels, self.file.lists()) }?;
            lengths.widen(ranges.into_iter(), self.model.centroids())?;
        }
        // SAFETY: each label is a list, and the placement is of these rows.
        unsafe {
            self.place(&labels, ids, first, Some(&rows), |ivf, placement, work| {
                ivf.ops().encode(&ivf.file, &rows, placement, work)?;
                let source = SourceRows { matrix: &rows, order: Some(&placement.grouping.order) };
                ivf.ops().refresh_slots(&ivf.file, &placement.slots, Some(source), work)
            })
        }
    }

    /// Adds rows and codes as they are stored, to the lists that the labels name. Stored rows come list by list, so no
    /// piece is a fair sample, and they are left for [`Self::pack_stored`] to pack.
    pub(super) fn add_stored(
        &mut self,
        labels: &[u32],
        ids: &NewIds,
        rows: Option<Buffer<u8>>,
        codes: Option<Buffer<u8>>,
    ) -> Result<()> {
        let device = self.file.device().clone();
        let count = labels.len();
        let store = &self.file.store.rows;
        let code_bytes = store.columns.row_bytes(Column::Codes);
        let layout = Layout::dense(count, self.file.dim(), self.file.storage());
        assert!(rows.is_some() == (self.file.kept_rows() != KeptRows::None));
        assert!(rows.as_ref().is_none_or(|rows| rows.len() == layout.span()));
        assert!(codes.as_ref().map_or(0, Buffer::len) == count * code_bytes);
        assert!(labels.iter().all(|label| (*label as usize) < self.file.lists()));
        store.check_ids(ids)?;
        let rows = rows.map(|rows| DeviceMatrix::assemble(&device, rows, layout));
        if let Some(rows) = &rows {
            self.ops().check_values("rows", rows, None)?;
        }
        // SAFETY: the labels, and the sizes of the rows and of the codes, were checked above.
        unsafe {
            self.place(&device.upload(labels)?, ids, 0, rows.as_ref(), |ivf, placement, work| {
                let Some(codes) = &codes else { return Ok(()) };
                let from = RowSet::new(codes, code_bytes).at(&placement.grouping.order);
                let to = ivf.file.store.rows.columns.row_set(Column::Codes).at(&placement.slots);
                work.copy_rows(&from, &to, count, code_bytes)?;
                let source = rows.as_ref().map(|matrix| SourceRows { matrix, order: Some(&placement.grouping.order) });
                ivf.ops().refresh_slots(&ivf.file, &placement.slots, source, work)
            })
        }
    }

    /// Gives each new row a slot at the end of its list, and writes there all that the index keeps for it. Row `r` gets
    /// the id `ids.of(first + r)`, and `write_scored` queues the writing of what searches score.
    ///
    /// # Safety
    /// There is at least one label, and each is below the number of lists. If the index keeps rows, `rows` has one of
    /// the storage type for each label.
    unsafe fn place(
        &mut self,
        labels: &Buffer<u32>,
        ids: &NewIds,
        first: usize,
        rows: Option<&DeviceMatrix>,
        write_scored: impl FnOnce(&Self, &Placement, &mut Work) -> Result<()>,
    ) -> Result<()> {
        let ops = self.ops();
        let device = self.file.device().clone();
        // SAFETY: passed on to the caller.
        let grouping = unsafe { ops.group_by_list(&device, labels, self.file.lists()) }?;
        let (destinations, changes) = self.file.store.extend(&grouping)?;
        // SAFETY: the lists were just extended for these rows, and the caller vouches for the rest.
        device.blocking(|work| unsafe {
            self.file.store.send_extension(&changes, work)?;
            let slots = ops.place_rows(&self.file.store, &grouping, &destinations, work)?;
            let placement = Placement { grouping, slots };
            let Placement { slots, grouping } = &placement;
            let store = &self.file.store.rows;
            store.write_ids(slots, Some(&grouping.order), ids, first, work)?;
            let row_bytes = store.columns.row_bytes(Column::Rows);
            if let Some(rows) = rows.filter(|_| row_bytes > 0) {
                let to = store.columns.row_set(Column::Rows).at(slots);
                work.copy_rows(&rows.row_set().at(&grouping.order), &to, slots.len(), row_bytes)?;
            }
            write_scored(self, &placement, work)?;
            self.file.store.rows.occupy(slots, work)?;
            ops.enter_ids(&mut self.file.store.rows, slots, work)
        })
    }
}
