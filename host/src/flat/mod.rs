//! The flat index: exact search over every row.

mod search;

use std::collections::HashSet;

use crate::device::Buffer;
use crate::frame::Frame;
use crate::limits::{MAX_DIM, MAX_ROWS, at_most};
use crate::tiles::{Order, Tiles};
use crate::{Device, DeviceMatrix, DeviceNeighbors, ElementType, Error, MatrixView, Metric};
use crate::{Neighbors, Result, SearchParams, Stream};

/// The settings of a [`FlatIndex`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct FlatParams {
    /// How nearness is measured.
    pub metric: Metric,
    /// The type in which rows are kept. Unless set, it is the input's.
    pub storage: Option<ElementType>,
}

impl FlatParams {
    /// Everything else automatic.
    pub fn new(metric: Metric) -> Self {
        Self { metric, storage: None }
    }

    /// Keeps rows in this type, each value rounded to the nearest. Distances are those of the stored values.
    pub fn storage(mut self, storage: ElementType) -> Self {
        self.storage = Some(storage);
        self
    }
}

/// An index that returns each query's true nearest rows.
///
/// It holds the rows, and an f16 copy of them that tensor cores use to rule most rows out. What is left is ranked in
/// f32, so the results are those of a plain f32 search.
#[derive(Debug)]
pub struct FlatIndex {
    rows: DeviceMatrix,
    metric: Metric,
    ids: Option<Buffer>,
    frame: Frame,
    tiles: Tiles,
}

impl FlatIndex {
    /// Builds an index of `base`. Ids are row numbers unless given; given ones are distinct and below 2^63.
    ///
    /// A [`DeviceMatrix`] of the storage type is shared, not copied.
    pub fn build<'a>(
        device: &Device,
        base: impl Into<MatrixView<'a>>,
        ids: Option<&[u64]>,
        params: &FlatParams,
    ) -> Result<Self> {
        let base = base.into();
        at_most("the dimension", base.dim(), MAX_DIM)?;
        at_most("the number of rows", base.rows(), MAX_ROWS)?;
        ids.map_or(Ok(()), |ids| check_ids(ids, base.rows()))?;
        let rows = base.on_device("base", device)?.stored_as("base", params.storage.unwrap_or(base.element_type()))?;
        let frame = Frame::estimate(device, rows.view(), params.metric)?;
        let tiles = Tiles::build("base", &rows, &frame, Order::Mixed)?;
        Ok(Self { rows, metric: params.metric, ids: ids.map(|ids| device.upload(ids)).transpose()?, frame, tiles })
    }

    /// The `k` nearest rows to each query. Queries may be of any element type, on the host or on the device.
    pub fn search<'a>(&self, queries: impl Into<MatrixView<'a>>, k: usize, params: &SearchParams) -> Result<Neighbors> {
        let queries = queries.into();
        self.search_in_pieces(queries, k, params, None, |done| params.progress.report(done, queries.rows()))
    }

    /// Queues a search of queries that are on the device. Once the stream is warm, this neither allocates device
    /// memory nor waits.
    ///
    /// A query with a NaN or an overflowing value gets a row of [`crate::MISSING`]; see [`DeviceNeighbors::status`].
    pub fn search_into<'a>(
        &self,
        queries: impl Into<MatrixView<'a>>,
        k: usize,
        params: &SearchParams,
        output: &mut DeviceNeighbors,
        stream: &Stream,
    ) -> Result<()> {
        let queries = queries.into();
        self.check_search(queries, params)?;
        self.device().check_same("stream", stream.device())?;
        self.queue_search(&queries.resident("queries", self.device())?, k, params, None, output, &mut stream.work())
    }

    /// The settings in force, with nothing left automatic.
    pub fn params(&self) -> FlatParams {
        FlatParams::new(self.metric).storage(self.rows.element_type())
    }

    /// The number of rows.
    pub fn len(&self) -> usize {
        self.rows.rows()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The number of elements in a row.
    pub fn dim(&self) -> usize {
        self.rows.dim()
    }

    /// The device that holds the index.
    pub fn device(&self) -> &Device {
        self.rows.device()
    }

    /// The bytes of device memory that the index holds, shared rows included.
    pub fn memory_size(&self) -> usize {
        self.rows.bytes_held() + self.ids.as_ref().map_or(0, Buffer::bytes) + self.frame.bytes() + self.tiles.bytes()
    }

    /// What an index needs for each row, beyond the row itself.
    pub(crate) fn extra_bytes_per_row(dim: usize) -> usize {
        Tiles::bytes_per_row(dim)
    }
}

fn check_ids(ids: &[u64], rows: usize) -> Result<()> {
    if ids.len() != rows {
        return Err(Error::invalid("ids", format!("there are {} for {rows} rows", ids.len())));
    }
    if let Some(id) = ids.iter().find(|id| **id >= 1 << 63) {
        return Err(Error::invalid("ids", format!("{id} is not below 2^63")));
    }
    if ids.is_sorted_by(|a, b| a < b) {
        return Ok(());
    }
    let mut seen = HashSet::with_capacity(rows);
    ids.iter()
        .find(|id| !seen.insert(**id))
        .map_or(Ok(()), |id| Err(Error::invalid("ids", format!("{id} appears twice"))))
}
