//! Converting, checking and packing rows.

use half::{bf16, f16};

use super::fit::estimate_normalization;
use super::metric::{inverse_norm, scale_under};
use super::packing::{Packer, Rounded};
use super::simd::{STRIP_ROWS, StripWriter};
use super::vectors::{Vectors, first_beyond};
use crate::base::{ElementType, Error, Metric, Result, largest_value, value_out_of_range};
use crate::data::{DeviceMatrix, IdSet, Layout, MatrixView};
use crate::device::{Buffer, Device, Processor, Work};
use crate::ops::RowOps;
use crate::store::{Normalization, RowStore, RowView, Selection, SlotMatrix, TileOrder, TileRun, Tiles};

/// Where one row comes from and goes to, when rows are packed.
#[derive(Clone, Copy)]
pub struct Placed {
    /// Its number among the rows that are read, and the number that searches know it by.
    pub source: usize,
    pub row: usize,
    /// Its slot of the strips.
    pub slot: usize,
}

/// The memory that packing writes to.
#[derive(Clone, Copy)]
pub struct PackTarget<'a> {
    pub strips: Option<&'a Buffer<u8>>,
    pub row_of_slot: Option<&'a Buffer<u32>>,
    /// This has an entry for each row, and not for each slot.
    pub inverse_norms: Option<&'a Buffer<f32>>,
}

impl<'a> PackTarget<'a> {
    pub fn of(tiles: &'a Tiles) -> Self {
        Self {
            strips: tiles.values.as_ref(),
            row_of_slot: Some(&tiles.row_of_slot),
            inverse_norms: tiles.inverse_norms.as_ref(),
        }
    }
}

impl Processor {
    /// Packs `count` rows that have been checked. Bits are not packed.
    ///
    /// # Safety
    /// The rows go to distinct slots, which no search allows.
    pub(super) unsafe fn pack_rows(
        &self,
        (vectors, count): (Vectors, usize),
        place: impl Fn(usize) -> Placed + Sync,
        normalization: &Normalization,
        target: PackTarget,
    ) {
        let Some(strips) = target.strips.filter(|_| normalization.metric != Metric::Hamming) else { return };
        let packer = Packer::new(self, normalization);
        self.for_ranges(count, 50 + normalization.dim / 2, |items| {
            let rounded = &mut Rounded::default();
            let mut places = items.map(&place).peekable();
            while let Some(Placed { source, row, slot }) = places.next() {
                places.peek().inspect(|next| vectors.prefetch(next.source));
                let values = vectors.get(source);
                let scale = scale_under(normalization.metric, &values);
                let (bytes, terms) = packer.pack_row(&values, scale, rounded);
                // SAFETY: the caller vouches for the slot, and the row has no other.
                unsafe {
                    StripWriter::at(self.memory(strips), slot / STRIP_ROWS, packer.quads).write(
                        slot % STRIP_ROWS,
                        bytes,
                        terms,
                    );
                    target.row_of_slot.inspect(|rows| self.memory(rows).set(slot, row as u32));
                    target.inverse_norms.inspect(|norms| self.memory(norms).set(row, scale));
                }
            }
        });
    }

    /// Packs a run of rows, of which `part` holds just those, into tiles that have room for it.
    ///
    /// # Safety
    /// No search allows the run's slots.
    pub(super) unsafe fn pack_into(
        &self,
        part: &DeviceMatrix,
        run: TileRun,
        normalization: &Normalization,
        target: PackTarget,
    ) {
        let place = |item: usize| {
            let source = item * run.hop % run.count;
            Placed { source, row: run.first + source, slot: run.first + item }
        };
        // SAFETY: each item has a slot of its own, and the caller vouches for the rest.
        unsafe { self.pack_rows((Vectors::new(self, part), run.count), place, normalization, target) }
    }

    /// New tiles of the rows that a filter passes.
    pub(super) fn pack_selection(
        &self,
        rows: &SlotMatrix,
        selection: &Selection,
        normalization: &Normalization,
    ) -> Result<Tiles> {
        // The index has the rows' inverse norms already, or else each evaluation works one out.
        let tiles = Tiles { inverse_norms: None, ..Tiles::allocate(normalization, selection.len())? };
        let chosen = self.memory(&selection.chosen);
        let run = TileRun::new(0..selection.len(), TileOrder::Scattered);
        let place = |slot: usize| {
            let row = chosen.get(slot * run.hop % run.count) as usize;
            Placed { source: row, row, slot }
        };
        // SAFETY: the tiles are new, and each item has a slot of its own.
        unsafe {
            self.pack_rows((Vectors::of_slots(self, rows), run.count), place, normalization, PackTarget::of(&tiles))
        };
        Ok(tiles)
    }

    /// Calls `check` with each row, which gives the first column that it refuses. Returns the first such row and column.
    pub(super) fn first_refused(
        &self,
        rows: &DeviceMatrix,
        check: impl Fn(usize, &[f32]) -> Option<usize> + Sync,
    ) -> Option<(usize, usize)> {
        let vectors = Vectors::new(self, rows);
        let first_of =
            |mut numbers: std::ops::Range<usize>| numbers.find_map(|row| Some((row, check(row, &vectors.get(row))?)));
        self.map(rows.rows(), 10 + rows.dim() / 4, first_of).into_iter().flatten().next()
    }
}

impl RowOps for Processor {
    fn convert(&self, argument: &'static str, rows: &DeviceMatrix, element: ElementType) -> Result<DeviceMatrix> {
        let layout = Layout::dense(rows.rows(), rows.dim(), element);
        let buffer = rows.device().allocate::<u8>(layout.span())?;
        let misfit = self.first_refused(rows, |row, values| {
            // SAFETY: the buffer is new, and each row has a part of its own.
            encode(values, element, unsafe { self.memory(&buffer).row_mut(row, layout.stride) })
        });
        match misfit {
            Some((row, column)) => {
                Err(Error::BadValue { argument, row, column, problem: format!("cannot be stored as {element}") })
            }
            None => Ok(DeviceMatrix::assemble(rows.device(), buffer, layout)),
        }
    }

    fn check_values(
        &self,
        argument: &'static str,
        rows: &DeviceMatrix,
        inverse_norms: Option<&Buffer<f32>>,
    ) -> Result<()> {
        let limit = largest_value(rows.dim());
        let refused = self.first_refused(rows, |row, values| {
            // SAFETY: each row has a norm of its own.
            inverse_norms.inspect(|norms| unsafe { self.memory(norms).set(row, inverse_norm(values)) });
            self.instructions.run(
                #[inline(always)]
                || first_beyond(values, limit),
            )
        });
        refused.map_or(Ok(()), |(row, column)| Err(value_out_of_range(argument, row, column, rows.dim())))
    }

    fn fit_normalization(&self, device: &Device, rows: MatrixView, metric: Metric) -> Result<Normalization> {
        estimate_normalization(self, device, rows, metric)
    }

    fn pack(
        &self,
        argument: &'static str,
        rows: &DeviceMatrix,
        normalization: &Normalization,
        order: TileOrder,
    ) -> Result<Tiles> {
        self.check_values(argument, rows, None)?;
        let tiles = Tiles::allocate(normalization, rows.rows())?;
        // SAFETY: the tiles are new.
        unsafe { self.pack_into(rows, TileRun::new(0..rows.rows(), order), normalization, PackTarget::of(&tiles)) };
        Ok(tiles)
    }

    fn pack_run(
        &self,
        part: &DeviceMatrix,
        run: TileRun,
        normalization: &Normalization,
        tiles: &Tiles,
        _: &mut Work,
    ) -> Result<()> {
        // SAFETY: the slots of new rows are in no published version's mask.
        unsafe {
            self.pack_into(part, run, normalization, PackTarget { inverse_norms: None, ..PackTarget::of(tiles) })
        };
        Ok(())
    }

    fn pack_again(
        &self,
        rows: &SlotMatrix,
        places: &[(u32, u32)],
        normalization: &Normalization,
        tiles: &Tiles,
        _: &mut Work,
    ) -> Result<()> {
        let place = |item: usize| {
            let (row, slot) = places[item];
            Placed { source: row as usize, row: row as usize, slot: slot as usize }
        };
        let target = PackTarget { inverse_norms: None, ..PackTarget::of(tiles) };
        // SAFETY: a slot is used again only when no version that had it is in use.
        unsafe { self.pack_rows((Vectors::of_slots(self, rows), places.len()), place, normalization, target) };
        Ok(())
    }

    fn find_slots(&self, store: &RowStore, ids: &[u64]) -> Result<Vec<u32>> {
        self.find_ids(store, ids)
    }

    unsafe fn enter_ids(&self, store: &mut RowStore, slots: &Buffer<u32>, _: &mut Work) -> Result<()> {
        self.enter_new_ids(store, slots);
        Ok(())
    }

    fn select_slots(
        &self,
        rows: RowView,
        ids: &IdSet,
        denies: bool,
        within: Option<&Buffer<u32>>,
    ) -> Result<Selection> {
        self.mark_slots(rows, ids, denies, within)
    }
}

/// Writes the nearest values of a type, and returns the first column that is out of its range.
fn encode(values: &[f32], element: ElementType, to: &mut [u8]) -> Option<usize> {
    values.iter().zip(to.chunks_mut(element.size())).position(|(value, bytes)| {
        let whole = || value.round_ties_even();
        match element {
            ElementType::F32 => bytes.copy_from_slice(&value.to_ne_bytes()),
            ElementType::F16 => bytes.copy_from_slice(&f16::from_f32(*value).to_ne_bytes()),
            ElementType::Bf16 => bytes.copy_from_slice(&bf16::from_f32(*value).to_ne_bytes()),
            ElementType::I8 => bytes[0] = whole() as i8 as u8,
            ElementType::U8 => bytes[0] = whole() as u8,
        }
        match element {
            ElementType::F32 => false,
            ElementType::F16 | ElementType::Bf16 => !element.decode(bytes).is_finite(),
            ElementType::I8 | ElementType::U8 => element.decode(bytes) != whole(),
        }
    })
}
