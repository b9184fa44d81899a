//! Keeping a flat index's packed copy in step with its rows.
//!
//! The first pass needs any run of tiles to be a fair sample of the rows, however those were sorted. So rows that come
//! together are scattered over their tiles, and once rows have come at several times, the tiles are taken in a
//! scattered order too. Rows that are read where they lie have only that order.

use std::ops::Range;
use std::sync::Arc;

use crate::algo::{FormatChoice, LooseRows, MIN_QUICKER_INT8_DIM, wants_int8};
use crate::backend::ops_of;
use crate::base::{Metric, Result, unless_out_of_memory};
use crate::data::DeviceMatrix;
use crate::device::{Buffer, Work};
use crate::store::{
    Column, ColumnSpec, DenseStore, NewSlots, Normalization, PAGE_ROWS, SlotMask, TileOrder, TileRun, Tiles,
    packed_row_bytes,
};

#[derive(Clone)]
pub struct Packing {
    pub normalization: Normalization,
    /// The runs of scattered rows, in ascending order. Any other row is in the slot of the tiles that has its number.
    runs: Arc<Vec<TileRun>>,
    /// A bit for each slot of the tiles that holds a row.
    live: SlotMask,
    order: Option<Buffer<u32>>,
    /// How many rows have been added since the normalization was last compared with the rows.
    unchecked: usize,
}

impl Packing {
    /// The columns of a packed copy whose values are in this column, if they need one.
    pub fn columns(values: Option<ColumnSpec>) -> Vec<ColumnSpec> {
        let words = [Column::UpperBiases, Column::LowerBiases, Column::RowOfSlot];
        words.map(|column| column.of(4)).into_iter().chain(values).collect()
    }

    /// The most columns that rows of this dimension can need.
    pub fn largest_columns(dim: usize) -> Vec<ColumnSpec> {
        Self::columns(Some(Column::Tiles.of(packed_row_bytes(dim))))
    }

    /// Packs all the store's slots into new columns, in the format that suits its rows.
    pub fn new(store: &mut DenseStore, metric: Metric) -> Result<Self> {
        Self::pack_or_widen(store, Self::fit(store, metric)?)
    }

    fn format_choice(store: &DenseStore, metric: Metric) -> FormatChoice<'_> {
        let rows = &store.rows;
        let is_wanted = wants_int8(rows.format, MIN_QUICKER_INT8_DIM);
        FormatChoice {
            device: &rows.device,
            metric,
            rows: rows.len,
            dim: rows.format.dim,
            is_wanted,
            has_cells_of_bytes: rows.has_cells_of_bytes(),
        }
    }

    /// A normalization that suits a sample of the store's rows as they are now.
    fn fit(store: &DenseStore, metric: Metric) -> Result<Normalization> {
        let choice = Self::format_choice(store, metric);
        let gather = |numbers: &[u32]| store.gather(numbers);
        choice.int8(gather)?.map_or_else(|| choice.f16(gather), Ok)
    }

    /// Packs all the slots, and does so again in f16 if many rows that the sample missed do not suit int8.
    fn pack_or_widen(store: &mut DenseStore, normalization: Normalization) -> Result<Self> {
        let packing = Self::pack_all(store, normalization)?;
        if LooseRows::among(store.rows.len, &packing.normalization)? == LooseRows::Few {
            return Ok(packing);
        }
        let f16 = Self::format_choice(store, packing.normalization.metric).f16(|numbers| store.gather(numbers))?;
        Self::pack_all(store, f16)
    }

    fn pack_all(store: &mut DenseStore, normalization: Normalization) -> Result<Self> {
        store.rows.columns.remove(Column::Tiles);
        Self::columns(normalization.tiles_column())
            .into_iter()
            .try_for_each(|spec| store.rows.columns.replace(spec))?;
        let mut packing =
            Self { normalization, runs: Arc::default(), live: SlotMask::empty(), order: None, unchecked: 0 };
        let device = &store.rows.device;
        store
            .matrix()
            .for_each_part(|first, part| device.blocking(|work| packing.pack_run(store, first, part, work)))?;
        device.blocking(|work| {
            let all = work.counting(0..store.rows.slots)?;
            // SAFETY: these are the store's slots.
            packing.live = unsafe { packing.live.with(&all, true, store.rows.columns.capacity, work) }?;
            packing.remove(store, &store.holes(), work)?;
            packing.finish_tiles(store, work)
        })?;
        Ok(packing)
    }

    /// The packed copy as a search takes it.
    pub fn tiles(&self, store: &DenseStore) -> Tiles {
        let columns = &store.rows.columns;
        Tiles {
            count: store.rows.slots,
            values: columns.get(Column::Tiles),
            upper_biases: columns.of(Column::UpperBiases),
            lower_biases: columns.of(Column::LowerBiases),
            row_of_slot: columns.of(Column::RowOfSlot),
            inverse_norms: columns.get(Column::InverseNorms),
            live: Some(self.live.0.clone()),
            order: self.order.clone(),
        }
    }

    /// The device memory that is held besides the store's.
    pub fn device_bytes(&self) -> usize {
        self.normalization.bytes() + self.live.0.bytes() + self.order.as_ref().map_or(0, Buffer::bytes)
    }

    /// The slots of the tiles that hold the rows in some slots of the store.
    fn tile_slots(&self, slots: &[u32]) -> Vec<u32> {
        let tile_slot = |row: usize| {
            let run = self.runs.get(self.runs.partition_point(|run| run.first + run.count <= row));
            run.filter(|run| run.first <= row).map_or(row, |run| run.slot_of(row))
        };
        slots.iter().map(|slot| tile_slot(*slot as usize) as u32).collect()
    }

    /// Queues the packing of consecutive rows that have never been packed.
    fn pack_run(&mut self, store: &DenseStore, first: usize, rows: &DeviceMatrix, work: &mut Work) -> Result<()> {
        let is_scattered = rows.rows() > PAGE_ROWS && !self.normalization.is_in_place();
        let run =
            TileRun::new(first..first + rows.rows(), if is_scattered { TileOrder::Scattered } else { TileOrder::Kept });
        if is_scattered {
            Arc::make_mut(&mut self.runs).push(run);
        }
        ops_of(work.device).pack_run(rows, run, &self.normalization, &self.tiles(store), work)
    }

    /// Queues what depends on the number of slots: the biases that rule out the rest of the last tile, and the order.
    fn finish_tiles(&mut self, store: &DenseStore, work: &mut Work) -> Result<()> {
        let tiles = self.tiles(store);
        for biases in [&tiles.upper_biases, &tiles.lower_biases] {
            work.fill(&biases.slice(tiles.count..tiles.slots()), f32::NEG_INFINITY.to_bits())?;
        }
        let count = tiles.slots() / PAGE_ROWS;
        let is_one_run = count <= 1 || self.runs.first().is_some_and(|run| run.count == tiles.count);
        if !is_one_run && self.order.as_ref().is_none_or(|order| order.len() != count) {
            let order = TileRun::new(0..count, TileOrder::Scattered).rows().map(|tile| tile as u32);
            self.order = Some(work.upload_new(&Vec::from_iter(order))?);
        }
        Ok(())
    }

    /// Queues a mask without the rows in some distinct slots of the store.
    pub fn remove(&mut self, store: &DenseStore, slots: &[u32], work: &mut Work) -> Result<()> {
        assert!(slots.iter().all(|slot| (*slot as usize) < store.rows.slots));
        if !slots.is_empty() {
            let tile_slots = work.upload_new(&self.tile_slots(slots))?;
            // SAFETY: the slots were checked, and a row stays within its run.
            self.live = unsafe { self.live.with(&tile_slots, false, store.rows.columns.capacity, work) }?;
        }
        Ok(())
    }

    /// Lowers the biases of removed rows that no version sees any more, so that they stop being found and dropped.
    pub fn rule_out(&self, store: &DenseStore, slots: &[u32]) -> Result<()> {
        let biases = store.rows.columns.of(Column::UpperBiases);
        store.rows.device.blocking(|work| work.fill_rows(&biases, &self.tile_slots(slots), 1, f32::NEG_INFINITY))
    }

    /// Packs rows that were just added to the store. Whenever as many have come as there were, or too many that int8
    /// does not suit, it also checks the normalization, and packs all the rows again if another is better.
    pub fn add(&mut self, store: &mut DenseStore, slots: &NewSlots) -> Result<()> {
        self.unchecked += slots.len();
        if 2 * self.unchecked >= store.rows.len {
            self.unchecked = 0;
            if self.refit(store, false)? {
                return Ok(());
            }
        }
        store.rows.device.blocking(|work| self.pack_new(store, slots, work))?;
        if LooseRows::among(store.rows.len, &self.normalization)? == LooseRows::TooMany {
            self.refit(store, true)?;
        }
        Ok(())
    }

    /// Packs all the rows again if this normalization no longer suits them, and returns whether it did.
    fn refit(&mut self, store: &mut DenseStore, is_unsuited: bool) -> Result<bool> {
        let repack = |mut store: DenseStore| {
            let fitted = Self::fit(&store, self.normalization.metric)?;
            if !is_unsuited && !fitted.differs_from(&self.normalization)? {
                return Ok(None);
            }
            Ok(Some((Self::pack_or_widen(&mut store, fitted)?, store)))
        };
        // Without room for a second copy, the old normalization stays. It gives the same results.
        let Some(repacked) = unless_out_of_memory(repack(store.clone()))?.flatten() else { return Ok(false) };
        (*self, *store) = repacked;
        Ok(true)
    }

    fn pack_new(&mut self, store: &DenseStore, slots: &NewSlots, work: &mut Work) -> Result<()> {
        let tile_slots = self.tile_slots(&slots.reused);
        let occupied = work.copy_new(&slots.all, slots.len())?;
        work.upload(&occupied, &tile_slots)?;
        // SAFETY: the store handed out these slots, and a row stays within its run.
        self.live = unsafe { self.live.with(&occupied, true, store.rows.columns.capacity, work) }?;
        let matrix = store.matrix();
        if !slots.reused.is_empty() {
            let places = Vec::from_iter(slots.reused.iter().copied().zip(tile_slots));
            ops_of(work.device).pack_again(&matrix, &places, &self.normalization, &self.tiles(store), work)?;
        }
        let Range { start, end } = slots.appended;
        if start < end {
            let last_part = matrix.later.as_ref().unwrap_or(&matrix.first);
            self.pack_run(store, start, &last_part.slice(last_part.rows() - (end - start)..last_part.rows()), work)?;
            self.finish_tiles(store, work)?;
        }
        Ok(())
    }
}
