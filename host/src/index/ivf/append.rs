//! Adding rows to the ends of their lists.

use super::Ivf;
use crate::algo::stored_as;
use crate::base::{IdStorage, KeptRows, NewIds, Reporter, Result};
use crate::data::{DeviceMatrix, Layout, MatrixView};
use crate::device::{Buffer, RowSet};
use crate::store::{Column, Journal, Placement, packed_row_bytes};

/// Rows that are added together get pages that lie side by side, which searches like, so pieces are large.
const MAX_PIECE_ROWS: usize = 1 << 24;
/// With fewer rows than this, the centroids say more about the data's scale than the rows do.
const MIN_NORMALIZATION_ROWS: usize = 16;

impl Ivf {
    /// Adds rows, and notes in the journal how to take them back after an error.
    pub(super) fn add(
        &mut self,
        argument: &'static str,
        rows: MatrixView,
        ids: &NewIds,
        journal: &mut Journal,
        progress: &Reporter,
    ) -> Result<()> {
        let device = self.file.device().clone();
        self.file.store.check_ids(ids)?;
        self.fit_normalization(rows)?;
        // A piece is held twice while the next is copied, and once more as f16.
        let bytes_per_row = 3 * rows.row_bytes() + packed_row_bytes(rows.dim()) + 64;
        let piece_rows = (device.available_memory()? / 8 / bytes_per_row).clamp(1, MAX_PIECE_ROWS);
        if rows.rows() > piece_rows.max(self.file.len() / 2) {
            self.file.store.reserve(self.file.len() + rows.rows())?;
        }
        rows.for_each_on_device(argument, &device, piece_rows, |first, piece| {
            let done = first + piece.rows();
            self.add_piece(piece, ids, first, journal).map_err(|error| error.about(argument, |row| first + row))?;
            progress.report(done, rows.rows())
        })
    }

    /// Fits the normalization to the first rows, if those are what is scored.
    fn fit_normalization(&mut self, rows: MatrixView) -> Result<()> {
        let file = &self.file;
        if file.len() == 0 && file.encoding.is_exact() && rows.rows() >= MIN_NORMALIZATION_ROWS {
            self.file.normalization = self.ops().fit_normalization(file.device(), rows, file.metric())?;
        }
        Ok(())
    }

    fn add_piece(&mut self, rows: DeviceMatrix, ids: &NewIds, first: usize, journal: &mut Journal) -> Result<()> {
        let is_kept = self.file.kept_rows() != KeptRows::None;
        let rows = if is_kept { stored_as("rows", rows, self.file.storage)? } else { rows };
        let labels = self.model.predict_on_device(rows.view())?;
        // SAFETY: the model has a centroid for each list, and the placement is of these rows.
        unsafe {
            let placement = self.place(&labels, ids, first, journal)?;
            self.keep_rows(&rows, &placement)?;
            self.file.device().blocking(|work| {
                self.ops().encode(&self.file, &rows, &placement, work)?;
                self.ops().refresh_slots(&self.file, &placement.slots, work)
            })
        }
    }

    /// Adds rows and codes as they are stored, to the lists that the labels name. `is_whole` says that no more will
    /// follow.
    pub(super) fn add_stored(
        &mut self,
        labels: &[u32],
        ids: &NewIds,
        rows: Option<Buffer<u8>>,
        codes: Option<Buffer<u8>>,
        is_whole: bool,
    ) -> Result<()> {
        let device = self.file.device().clone();
        let count = labels.len();
        let code_bytes = self.file.store.columns.row_bytes(Column::Codes);
        assert!(rows.as_ref().map_or(0, Buffer::len) == count * self.file.store.columns.row_bytes(Column::Rows));
        assert!(codes.as_ref().map_or(0, Buffer::len) == count * code_bytes);
        assert!(labels.iter().all(|label| (*label as usize) < self.file.lists()));
        self.file.store.check_ids(ids)?;
        let layout = Layout::dense(count, self.file.dim, self.file.storage);
        let rows = rows.map(|rows| DeviceMatrix::assemble(&device, rows, layout));
        if let Some(rows) = &rows {
            self.ops().check_values("rows", rows, None)?;
            // Stored rows come list by list, so the first of several pieces is no fair sample.
            if is_whole || self.file.lists() < MIN_NORMALIZATION_ROWS {
                self.fit_normalization(rows.view())?;
            }
        }
        let mut journal = self.file.store.directory.journal();
        // SAFETY: the labels, and the sizes of the rows and of the codes, were checked above.
        unsafe {
            let placement = self.place(&device.upload(labels)?, ids, 0, &mut journal)?;
            rows.map_or(Ok(()), |rows| self.keep_rows(&rows, &placement))?;
            device.blocking(|work| {
                if let Some((codes, column)) = codes.zip(self.file.store.columns.on_device::<u8>(Column::Codes)) {
                    let from = RowSet::new(&codes, code_bytes).at(&placement.grouping.order);
                    work.copy_rows(&from, &RowSet::new(&column, code_bytes).at(&placement.slots), count, code_bytes)?;
                }
                self.ops().refresh_slots(&self.file, &placement.slots, work)
            })
        }
    }

    /// Gives each new row a slot at the end of its list, and writes its id there. Row `r` gets `ids.of(first + r)`.
    ///
    /// # Safety
    /// There is at least one label, and each is below the number of lists.
    unsafe fn place(
        &mut self,
        labels: &Buffer<u32>,
        ids: &NewIds,
        first: usize,
        journal: &mut Journal,
    ) -> Result<Placement> {
        let ops = self.ops();
        let store = &mut self.file.store;
        let device = store.device.clone();
        // SAFETY: passed on to the caller.
        let grouping = unsafe { ops.group_by_list(&device, labels, store.directory.lists()) }?;
        store.make_room(&grouping)?;
        let slots = device.blocking(|work| {
            store.extend(&grouping, journal, work)?;
            ops.publish_lists(store, &Vec::from_iter(grouping.gains.iter().map(|(list, _)| *list)), work)?;
            // SAFETY: the lists were just extended and published.
            unsafe { ops.place_rows(store, &grouping, ids, first, work) }
        })?;
        let placement = Placement { grouping, slots };
        if store.id_storage == IdStorage::Host {
            let placed_ids = placement.on_host(&device)?.map(|(slot, row)| (slot, ids.of(first + row).to_ne_bytes()));
            store.columns.write_on_host(Column::Ids, placed_ids);
        }
        Ok(placement)
    }

    /// Copies new rows to their slots, if the index keeps its original rows.
    ///
    /// # Safety
    /// The placement is of these rows, which are of the storage type if they are kept.
    unsafe fn keep_rows(&mut self, rows: &DeviceMatrix, placement: &Placement) -> Result<()> {
        if self.file.kept_rows() == KeptRows::Host {
            let copy = rows.to_host()?;
            let placed_rows = placement.on_host(rows.device())?.map(|(slot, row)| (slot, copy.row_bytes(row)));
            self.file.store.columns.write_on_host(Column::Rows, placed_rows);
        }
        let Some(stored) = self.file.stored_rows() else { return Ok(()) };
        let from = rows.row_set().at(&placement.grouping.order);
        let to = stored.row_set().at(&placement.slots);
        // SAFETY: passed on to the caller.
        rows.device().blocking(|work| unsafe { work.copy_rows(&from, &to, placement.len(), rows.view().row_bytes()) })
    }
}
