//! Operations on inverted lists.

use std::fmt::Debug;

use super::exact::ExactRows;
use super::request::Request;
use crate::base::{ElementType, KeptRows, Metric, NewIds, Result};
use crate::data::{DeviceMatrix, DeviceNeighbors, Layout};
use crate::device::{Buffer, Device, Work};
use crate::ops::encoding::{Encoding, ProductQuantizer, Rotation};
use crate::store::{Column, Grouping, ListStore, Normalization, PAGE_ROWS, Placement};

/// Rows in inverted lists, with all that is needed to encode and to score them.
pub struct InvertedFile {
    pub store: ListStore,
    pub encoding: Encoding,
    /// The normalization of the rows as they are scored, which for codes means decoded and still rotated.
    pub normalization: Normalization,
    /// The dimension of the rows as the user gives them.
    pub dim: usize,
    /// The type of the rows that are kept.
    pub storage: ElementType,
}

impl InvertedFile {
    pub fn device(&self) -> &Device {
        &self.store.device
    }

    pub fn metric(&self) -> Metric {
        self.normalization.metric
    }

    /// The number of rows.
    pub fn len(&self) -> usize {
        self.store.directory.rows
    }

    /// The number of lists.
    pub fn lists(&self) -> usize {
        self.store.directory.lists()
    }

    /// Where the original rows are kept.
    pub fn kept_rows(&self) -> KeptRows {
        match self.store.columns.row_bytes(Column::Rows) {
            0 => KeptRows::None,
            _ if self.store.columns.on_host(Column::Rows).is_some() => KeptRows::Host,
            _ => KeptRows::Device,
        }
    }

    /// The original rows, with one for each slot, if they are kept on the device.
    pub fn stored_rows(&self) -> Option<DeviceMatrix> {
        let layout = Layout::dense(self.store.columns.capacity * PAGE_ROWS, self.dim, self.storage);
        let rows = self.store.columns.on_device::<u8>(Column::Rows)?;
        Some(DeviceMatrix::assemble(self.device(), rows, layout))
    }
}

/// How far a search of lists goes.
#[derive(Clone, Copy)]
pub struct Probing<'a> {
    /// The lists' centroids. Their selection is the lists that may be probed.
    pub centroids: ExactRows<'a>,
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

    /// Brings the device's heads of some distinct lists up to date with the directory. It allocates no device memory.
    fn publish_lists(&self, store: &ListStore, lists: &[u32], work: &mut Work) -> Result<()>;

    /// Gives each new row a slot at the end of its list, and writes its id there if ids are on the device. Row `r` gets
    /// the id `ids.of(first + r)`.
    ///
    /// # Safety
    /// The store was extended by this grouping, and those lists were published.
    unsafe fn place_rows(
        &self,
        store: &ListStore,
        grouping: &Grouping,
        ids: &NewIds,
        first: usize,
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

    /// Works out what the first pass needs for some slots, from their rows or their codes.
    ///
    /// # Safety
    /// The slots are the store's, and their rows or codes have been written.
    unsafe fn refresh_slots(&self, file: &InvertedFile, slots: &Buffer<u32>, work: &mut Work) -> Result<()>;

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
    /// that is. It waits if it has to re-rank with rows in host memory.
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
