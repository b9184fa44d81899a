//! Choosing how the rows of an IVF-Flat index are packed for the first pass, and packing all of them again.

use super::Ivf;
use crate::algo::{FormatChoice, LooseRows, wants_int8};
use crate::base::{Result, unless_out_of_memory};
use crate::data::{DeviceMatrix, MatrixView};
use crate::ops::SourceRows;
use crate::store::{Column, Normalization, SlotMatrix};

/// With fewer rows than this, the centroids say more about the data's scale than the rows do.
const MIN_NORMALIZATION_ROWS: usize = 16;
/// Below this dimension, a search of lists spends little of its time on reading and multiplying tiles.
const MIN_QUICKER_INT8_DIM: usize = 256;

impl Ivf {
    fn format_choice(&self, rows: usize) -> FormatChoice<'_> {
        let file = &self.file;
        let is_wanted = self.is_rough || wants_int8(file.store.rows.format, MIN_QUICKER_INT8_DIM);
        FormatChoice {
            device: file.device(),
            metric: file.metric(),
            rows,
            dim: file.dim(),
            is_wanted,
            has_cells_of_bytes: !self.is_rough && file.store.rows.has_cells_of_bytes(),
        }
    }

    fn stored_rows(&self) -> SlotMatrix {
        self.file.store.rows.matrix().expect("an exact encoding keeps its rows")
    }

    /// Fits the normalization to rows that are about to be added, if they are the first and are what is scored.
    pub(super) fn fit_to_first_rows(&mut self, rows: MatrixView) -> Result<()> {
        let file = &self.file;
        if file.len() > 0 || !file.encoding.is_exact() || rows.rows() < MIN_NORMALIZATION_ROWS {
            return Ok(());
        }
        let gather = |numbers: &[u32]| rows.gather(numbers)?.view().on_device("rows", file.device());
        if let Some(int8) = self.format_choice(rows.rows()).int8(gather)? {
            let mut next = self.clone();
            // Room that was reserved for f16 may leave none for new columns.
            if unless_out_of_memory(next.pack_all(int8))?.is_some() {
                *self = next;
                return Ok(());
            }
        }
        let fitted = self.ops().fit_normalization(file.device(), rows, file.metric())?;
        if file.normalization.int8.is_some() {
            return self.pack_all(fitted);
        }
        self.file.normalization = fitted;
        Ok(())
    }

    /// Takes no room for packed rows until [`Self::pack_stored`] has chosen their format, which may be the smaller one.
    pub(super) fn put_off_packing(&mut self) {
        self.file.store.rows.columns.remove(Column::Tiles);
    }

    /// Packs the rows that were read from a file, in the format that suits them.
    pub(super) fn pack_stored(&mut self) -> Result<()> {
        if !self.file.encoding.is_exact() {
            return Ok(());
        }
        let fitted = self.fit_int8()?.map_or_else(|| self.fit_f16(), Ok)?;
        self.pack_or_widen(fitted)
    }

    /// Packs all the rows again if another normalization now suits them better. That is checked whenever the index has
    /// doubled since it had `before` rows, or has too many rows that int8 does not suit.
    pub(super) fn refit(&mut self, before: usize) -> Result<()> {
        let rows = self.file.len();
        let current = &self.file.normalization;
        let is_unsuited = LooseRows::among(rows, current)? == LooseRows::TooMany;
        let has_doubled = before > 0 && rows.ilog2() > before.ilog2();
        if !self.file.encoding.is_exact() || !(is_unsuited || has_doubled) {
            return Ok(());
        }
        let repack = |mut next: Self| {
            let fitted = match next.fit_int8()? {
                Some(int8) if is_unsuited || int8.differs_from(current)? => int8,
                None if current.int8.is_some() => next.fit_f16()?,
                _ => return Ok(None),
            };
            next.pack_or_widen(fitted).map(|()| Some(next))
        };
        // Without room for a second copy, the old normalization stays. It gives the same results.
        if let Some(repacked) = unless_out_of_memory(repack(self.clone()))?.flatten() {
            *self = repacked;
        }
        Ok(())
    }

    /// A copy on the device of the rows with these numbers, counting list after list.
    fn gather_numbered(&self, numbers: &[u32]) -> Result<DeviceMatrix> {
        let slots = Vec::from_iter(self.file.store.directory.all_slots());
        self.stored_rows().gather(&Vec::from_iter(numbers.iter().map(|number| slots[*number as usize])))
    }

    fn fit_int8(&self) -> Result<Option<Normalization>> {
        self.format_choice(self.file.len()).int8(|numbers| self.gather_numbered(numbers))
    }

    fn fit_f16(&self) -> Result<Normalization> {
        let file = &self.file;
        if file.len() < MIN_NORMALIZATION_ROWS {
            return file.encoding.normalization(self.ops(), self.model.centroids(), file.metric());
        }
        self.format_choice(file.len()).f16(|numbers| self.gather_numbered(numbers))
    }

    /// Packs all the rows, and does so again in f16 if many that the sample missed do not suit int8.
    fn pack_or_widen(&mut self, normalization: Normalization) -> Result<()> {
        self.pack_all(normalization)?;
        if LooseRows::among(self.file.len(), &self.file.normalization)? == LooseRows::Few {
            return Ok(());
        }
        self.pack_all(self.fit_f16()?)
    }

    /// Gives this version columns of its own for the packed rows and their bounds, and fills them.
    fn pack_all(&mut self, normalization: Normalization) -> Result<()> {
        let normalization = if self.is_rough { normalization.roughened() } else { normalization };
        self.file.store.renew_packed_columns(&normalization)?;
        self.file.normalization = normalization;
        let file = &self.file;
        let device = file.device();
        let piece_rows = device.hardware().scratch_limit(None) / 8 / file.store.rows.format.row_bytes();
        Vec::from_iter(file.store.directory.all_slots()).chunks(piece_rows.max(1)).try_for_each(|slots| {
            let rows = self.stored_rows().gather(slots)?;
            // SAFETY: the directory's slots are the store's, and the gathered rows are those in them.
            device.blocking(|work| unsafe {
                let source = SourceRows { matrix: &rows, order: None };
                self.ops().refresh_slots(file, &work.upload_new(slots)?, Some(source), work)
            })
        })
    }
}
