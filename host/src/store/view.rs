//! What every kind of index can say about its rows.

use super::lists::ListStore;
use crate::base::Metric;
use crate::data::DeviceMatrix;
use crate::device::{Buffer, Device};

/// The slots of an index, and where their ids are.
#[derive(Clone, Copy)]
pub enum SlotLayout<'a> {
    /// Row `r` is in slot `r`. With no buffer of ids, its id is `r` too.
    Dense { ids: Option<&'a Buffer<u64>> },
    /// The rows are in the pages of inverted lists.
    Lists(&'a ListStore),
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

impl<'a> RowView<'a> {
    /// The rows of a matrix, each in the slot with its number.
    pub fn dense(matrix: &'a DeviceMatrix, ids: Option<&'a Buffer<u64>>, metric: Metric) -> Self {
        Self {
            device: matrix.device(),
            metric,
            dim: matrix.dim(),
            len: matrix.rows(),
            slots: SlotLayout::Dense { ids },
        }
    }
}
