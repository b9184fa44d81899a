//! Operations on inverted lists.

use std::fmt::Debug;

use super::exact::ExactRows;
use super::request::Request;
use crate::base::{ElementType, KeptRows, Metric, Result};
use crate::data::{DeviceMatrix, DeviceNeighbors};
use crate::device::{Buffer, Device, Work};
use crate::ops::encoding::{Encoding, ProductQuantizer, Rotation};
use crate::store::{Destinations, Grouping, ListStore, Normalization, Placement};

/// Rows in inverted lists, with all that is needed to encode and to score them.
#[derive(Clone)]
pub struct InvertedFile {
    pub store: ListStore,
    pub encoding: Encoding,
    /// The normalization of the rows as they are scored, which for codes means decoded and still rotated.
    pub normalization: Normalization,
}

impl InvertedFile {
    pub fn device(&self) -> &Device {
        &self.store.rows.device
    }

    pub fn metric(&self) -> Metric {
        self.normalization.metric
    }

    /// The number of rows.
    pub fn len(&self) -> usize {
        self.store.rows.len
    }

    /// The number of lists.
    pub fn lists(&self) -> usize {
        self.store.directory.lists()
    }

    /// The dimension of the rows as the user gives them.
    pub fn dim(&self) -> usize {
        self.store.rows.format.dim
    }

    /// The type of the rows that are kept.
    pub fn storage(&self) -> ElementType {
        self.store.rows.format.element
    }

    /// Where the original rows are kept.
    pub fn kept_rows(&self) -> KeptRows {
        self.store.rows.format.kept
    }
}

/// Rows that are being written to slots.
#[derive(Clone, Copy)]
pub struct SourceRows<'a> {
    pub matrix: &'a DeviceMatrix,
    /// The row for each slot. If this is absent, the rows are in the slots' order.
    pub order: Option<&'a Buffer<u32>>,
}

/// How far a search of lists goes.
#[derive(Clone, Copy)]
pub struct Probing<'a> {
    /// The lists' centroids. Their selection is the lists that may be probed.
    pub centroids: ExactRows<'a>,
    /// Whether the centroids have four more values, after padding to a multiple of four. The first of those is
    /// multiplied by the query's length.
    pub has_lengths: bool,
    /// How many lists each query searches.
    pub probes: usize,
    /// How many of the best estimates are ranked again by the original rows, or 0 if none are.
    pub refined: usize,
}

pub trait ListOps {
    /// Sorts new rows by their labels.
    ///
    /// # Safety
    /// There is at least one label, and each is below `lists`.
    unsafe fn group_by_list(&self, device: &Device, labels: &Buffer<u32>, lists: usize) -> Result<Grouping>;

    /// For each list, the least and the greatest length of the rows with its label, if there are any.
    ///
    /// # Safety
    /// There is at least one row, and each has a label below `lists`.
    unsafe fn measure_lists(
        &self,
        rows: &DeviceMatrix,
        labels: &Buffer<u32>,
        lists: usize,
    ) -> Result<Vec<Option<[f32; 2]>>>;

    /// The slot of each of the sorted rows.
    ///
    /// # Safety
    /// Extending the store by this grouping gave these destinations, and the extension was sent to the device.
    unsafe fn place_rows(
        &self,
        store: &ListStore,
        grouping: &Grouping,
        destinations: &Destinations,
        work: &mut Work,
    ) -> Result<Buffer<u32>>;

    /// Writes the codes of new rows to their slots, if the encoding has codes.
    ///
    /// # Safety
    /// These rows were given this placement in this file's store.
    unsafe fn encode(
        &self,
        file: &InvertedFile,
        rows: &DeviceMatrix,
        placement: &Placement,
        work: &mut Work,
    ) -> Result<()>;

    /// Works out what the first pass needs for some slots, from their codes, or if the encoding is exact, from `rows`.
    ///
    /// # Safety
    /// The slots are the store's, and any codes of theirs have been written. Any `rows` have a row for each slot.
    unsafe fn refresh_slots(
        &self,
        file: &InvertedFile,
        slots: &Buffer<u32>,
        rows: Option<SourceRows>,
        work: &mut Work,
    ) -> Result<()>;

    /// A rotated copy of the rows, as f32.
    fn rotate(&self, rotation: &Rotation, rows: &DeviceMatrix) -> Result<DeviceMatrix>;

    /// Fills in the quantizer's codebooks, by k-means on the residuals of a sample.
    ///
    /// # Safety
    /// `sample` has the rows that [`PqShape::training_rows`] chose, and `labels` has a list for each.
    unsafe fn train_codebooks(
        &self,
        quantizer: &ProductQuantizer,
        metric: Metric,
        sample: &DeviceMatrix,
        labels: &Buffer<u32>,
    ) -> Result<()>;

    /// Searches each query's nearest lists, for as many of the first queries as the scratch allows. Returns how many
    /// that is. It waits if it has to rank rows that are in a file.
    fn search_lists(
        &self,
        file: &InvertedFile,
        probing: Probing,
        request: &Request,
        queries: &DeviceMatrix,
        output: &DeviceNeighbors,
        work: &mut Work,
    ) -> Result<usize>;

    /// How [`Self::search_lists`] would go about a request, to print.
    fn describe_lists(&self, file: &InvertedFile, probing: Probing, request: &Request) -> Box<dyn Debug>;
}
