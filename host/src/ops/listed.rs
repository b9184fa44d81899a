//! Searching a list of ids for each query, as one piece of work for a whole batch.

use std::ops::Range;

use super::lists::InvertedFile;
use super::request::Request;
use crate::base::{KeptRows, Metric, Result};
use crate::data::{DeviceMatrix, DeviceNeighbors};
use crate::device::{Buffer, Work};
use crate::store::RowStore;

/// What gives the cost of a row that is found by its id. The store's ids are on the device, and no rows are in a file.
#[derive(Clone, Copy)]
pub enum ListedRows<'a> {
    /// The rows themselves, by the f32 evaluation.
    Exact(&'a RowStore, Metric),
    /// Their codes, by the encoding's estimate.
    Coded(&'a InvertedFile),
}

impl<'a> ListedRows<'a> {
    /// A store's rows themselves, if kernels can find and read them.
    pub fn exact(store: &'a RowStore, metric: Metric) -> Option<Self> {
        let is_readable = matches!(store.format.kept, KeptRows::Device | KeptRows::Host);
        (is_readable && store.has_device_ids()).then_some(Self::Exact(store, metric))
    }

    pub fn store(self) -> &'a RowStore {
        match self {
            Self::Exact(store, _) => store,
            Self::Coded(file) => &file.store.rows,
        }
    }

    pub fn metric(self) -> Metric {
        match self {
            Self::Exact(_, metric) => metric,
            Self::Coded(file) => file.metric(),
        }
    }
}

/// Some queries, and where their list is among the ids.
#[derive(Clone)]
pub struct ListedGroup<'a> {
    pub queries: &'a [u32],
    pub ids: Range<usize>,
}

/// Lists of distinct ids, which need not be in the index. No query is in two groups.
#[derive(Clone, Copy)]
pub struct ListedSearch<'a> {
    pub rows: ListedRows<'a>,
    pub ids: &'a Buffer<u64>,
    pub groups: &'a [ListedGroup<'a>],
}

pub trait ListedOps {
    /// Writes the status of every query, and the results of those that are in a group. A row must also be in the
    /// request's selection, if that has one. The first call makes the store's map of ids, and waits for that.
    fn search_listed(
        &self,
        search: ListedSearch,
        request: &Request,
        queries: &DeviceMatrix,
        output: &DeviceNeighbors,
        work: &mut Work,
    ) -> Result<()>;
}
