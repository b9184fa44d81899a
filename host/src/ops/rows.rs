//! Operations on an index's rows: converting, checking, packing and finding them.

use crate::base::{ElementType, Metric, Result};
use crate::data::{DeviceMatrix, IdSet, MatrixView};
use crate::device::{Buffer, Device, Work};
use crate::store::{Normalization, RowStore, RowView, Selection, SlotMatrix, TileOrder, TileRun, Tiles};

pub trait RowOps {
    /// A copy of the rows as `element`, with each value rounded to the nearest. A value that is out of the type's range
    /// is an error about `argument`.
    fn convert(&self, argument: &'static str, rows: &DeviceMatrix, element: ElementType) -> Result<DeviceMatrix>;

    /// Refuses any value that is NaN or could overflow a distance. Also fills in one over each row's length, if
    /// `inverse_norms` is given.
    fn check_values(
        &self,
        argument: &'static str,
        rows: &DeviceMatrix,
        inverse_norms: Option<&Buffer<f32>>,
    ) -> Result<()>;

    /// A centre and a scale with which the back end's usual format suits a sample of the rows.
    fn fit_normalization(&self, device: &Device, rows: MatrixView, metric: Metric) -> Result<Normalization>;

    /// Makes the copy of the rows that the first pass reads, and refuses the values that [`Self::check_values`] does.
    fn pack(
        &self,
        argument: &'static str,
        rows: &DeviceMatrix,
        normalization: &Normalization,
        order: TileOrder,
    ) -> Result<Tiles>;

    /// Packs a run of rows into tiles that have room for it. The rows were checked. `part` holds the run's rows alone.
    fn pack_run(
        &self,
        part: &DeviceMatrix,
        run: TileRun,
        normalization: &Normalization,
        tiles: &Tiles,
        work: &mut Work,
    ) -> Result<()>;

    /// Packs rows that were checked into the slots of the tiles that they had before. Each pair is a row and its slot.
    fn pack_again(
        &self,
        rows: &SlotMatrix,
        places: &[(u32, u32)],
        normalization: &Normalization,
        tiles: &Tiles,
        work: &mut Work,
    ) -> Result<()>;

    /// The slot of each id, or `NO_SLOT`. The first call makes the store's map of ids.
    fn find_slots(&self, store: &RowStore, ids: &[u64]) -> Result<Vec<u32>>;

    /// Enters rows that were just written in the store's map of ids, if it has one.
    ///
    /// # Safety
    /// The slots are the store's.
    unsafe fn enter_ids(&self, store: &mut RowStore, slots: &Buffer<u32>, work: &mut Work) -> Result<()>;

    /// The rows that have one of the ids, or with `denies`, those that have none of them. If `within` is given, only
    /// the slots that have their bit in it are considered, and each of those holds a row.
    fn select_slots(&self, rows: RowView, ids: &IdSet, denies: bool, within: Option<&Buffer<u32>>)
    -> Result<Selection>;
}
