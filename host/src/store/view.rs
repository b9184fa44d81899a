//! What every kind of index can say about its rows.

use super::lists::ListStore;
use super::rows::RowStore;
use crate::base::{Metric, Result};
use crate::device::{Buffer, Device};

/// The slots of an index, and where their ids are.
#[derive(Clone, Copy)]
pub enum SlotLayout<'a> {
    /// Row `r` of a matrix is in slot `r`.
    Dense {
        count: usize,
        /// If this is absent, a row's id is its slot.
        ids: Option<&'a Buffer<u64>>,
        /// A bit for each slot that holds a row. If this is absent, every slot does.
        live: Option<&'a Buffer<u32>>,
    },
    /// The rows are in the pages of inverted lists.
    Lists(&'a ListStore),
}

impl<'a> SlotLayout<'a> {
    /// The number of slots, which includes those that hold no row.
    pub fn count(self) -> usize {
        match self {
            Self::Dense { count, .. } => count,
            Self::Lists(store) => store.rows.slots,
        }
    }

    /// A bit for each slot that holds a row, unless every slot does.
    pub fn live(self) -> Option<&'a Buffer<u32>> {
        match self {
            Self::Dense { live, .. } => live,
            Self::Lists(store) => Some(&store.rows.live.0),
        }
    }
}

/// An index's rows as they are now.
#[derive(Clone, Copy)]
pub struct RowView<'a> {
    pub device: &'a Device,
    pub metric: Metric,
    pub dim: usize,
    pub len: usize,
    pub slots: SlotLayout<'a>,
}

impl RowView<'_> {
    /// The slots that hold a row, in ascending order.
    pub fn occupied_slots(&self) -> Result<impl Iterator<Item = u32> + use<>> {
        let live = self.slots.live().map(|live| self.device.read(live)).transpose()?;
        let is_live =
            move |slot: &u32| live.as_ref().is_none_or(|live| live[*slot as usize / 32] >> (slot % 32) & 1 == 1);
        Ok((0..self.slots.count() as u32).filter(is_live))
    }

    /// The ids of some slots that hold a row. `store` is the one that this is a view of.
    pub fn ids_in(&self, store: &RowStore, slots: &[u32]) -> Result<Vec<u64>> {
        match self.slots {
            SlotLayout::Lists(lists) => lists.ids_in(slots),
            SlotLayout::Dense { .. } => store.ids_in(slots),
        }
    }
}
