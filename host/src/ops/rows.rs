//! Operations on an index's rows: converting, checking, packing and finding them.

use crate::base::{ElementType, Metric, Result};
use crate::data::{DeviceMatrix, IdSet, MatrixView};
use crate::device::{Buffer, Device};
use crate::store::{Normalization, RowView, Selection, TileOrder, Tiles};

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

    /// A centre and a scale that suit a sample of the rows.
    fn fit_normalization(&self, device: &Device, rows: MatrixView, metric: Metric) -> Result<Normalization>;

    /// Makes the copy of the rows that the first pass reads, and refuses the values that [`Self::check_values`] does.
    fn pack(
        &self,
        argument: &'static str,
        rows: &DeviceMatrix,
        normalization: &Normalization,
        order: TileOrder,
    ) -> Result<Tiles>;

    /// The slot of each of some ascending ids, or `NO_SLOT`. If an id is repeated, only one of its entries gets the
    /// slot.
    fn find_slots(&self, rows: RowView, ids: &[u64]) -> Result<Vec<u32>>;

    /// The rows that have one of the ids, or with `denies`, those that have none of them. If `within` is given, only
    /// its rows are considered.
    fn select_slots(&self, rows: RowView, ids: &IdSet, denies: bool, within: Option<&Selection>) -> Result<Selection>;

    /// The positions of the keys in a stable ascending order. Every key is below `end`.
    fn sorted_order(&self, device: &Device, keys: &Buffer<u32>, end: usize) -> Result<Buffer<u32>>;
}
