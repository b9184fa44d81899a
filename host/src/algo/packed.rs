//! Rows that are ready for exact search. A flat index is searched as such, and they are a tool of the other algorithms.

use super::radius::RadiusSearchable;
use super::search::Searchable;
use super::tile_format::{FormatChoice, LooseRows, MIN_QUICKER_INT8_DIM};
use crate::backend::ops_of;
use crate::base::{MAX_DIM, MAX_ROWS, Metric, Result, at_most};
use crate::data::{DeviceMatrix, DeviceNeighbors, MatrixView};
use crate::device::{Buffer, Device, Work};
use crate::ops::{ExactRows, RadiusBatch, RadiusJob, Request};
use crate::store::{Normalization, RowView, Selection, SlotLayout, SlotMatrix, TileOrder, Tiles};

#[derive(Clone)]
pub struct PackedRows {
    pub matrix: SlotMatrix,
    /// Absent if the ids are the rows' numbers.
    pub ids: Option<Buffer<u64>>,
    /// A bit for each slot that holds a row. If this is absent, every slot does.
    pub live: Option<Buffer<u32>>,
    /// The number of rows.
    pub len: usize,
    pub normalization: Normalization,
    pub tiles: Tiles,
}

impl PackedRows {
    /// Brings rows to the device, and packs them for one search by this many queries. The ids, if any, are one for each
    /// row.
    pub fn build(
        device: &Device,
        base: MatrixView,
        ids: Option<&[u64]>,
        metric: Metric,
        queries: usize,
        order: TileOrder,
    ) -> Result<Self> {
        /// A search of this many multiplications takes several times as long as choosing a format does.
        const MIN_INT8_WORK: usize = 1 << 41;
        at_most("the dimension", base.dim(), MAX_DIM)?;
        at_most("the number of rows", base.rows(), MAX_ROWS)?;
        metric.check_element("base", base.element_type())?;
        let matrix = base.on_device("base", device)?;
        let ids = ids.map(|ids| device.upload(ids)).transpose()?;
        let (rows, dim) = (matrix.rows(), matrix.dim());
        let is_wanted = dim >= MIN_QUICKER_INT8_DIM && queries.saturating_mul(rows * dim) >= MIN_INT8_WORK;
        let choice = FormatChoice { device, metric, rows, dim, is_wanted, has_cells_of_bytes: false };
        if let Some(int8) = choice.int8(|numbers| matrix.gather(numbers))? {
            let packed = Self::in_order(matrix.clone(), ids.clone(), int8, order)?;
            if LooseRows::among(rows, &packed.normalization)? == LooseRows::Few {
                return Ok(packed);
            }
        }
        let f16 = ops_of(device).fit_normalization(device, matrix.view(), metric)?;
        Self::in_order(matrix, ids, f16, order)
    }

    /// Checks rows that are on the device, and packs them as f16.
    pub fn new(matrix: DeviceMatrix, ids: Option<Buffer<u64>>, metric: Metric) -> Result<Self> {
        let normalization = ops_of(matrix.device()).fit_normalization(matrix.device(), matrix.view(), metric)?;
        Self::with(matrix, ids, normalization)
    }

    /// Checks rows that are on the device, and packs them with this normalization.
    pub fn with(matrix: DeviceMatrix, ids: Option<Buffer<u64>>, normalization: Normalization) -> Result<Self> {
        Self::in_order(matrix, ids, normalization, TileOrder::Scattered)
    }

    fn in_order(
        matrix: DeviceMatrix,
        ids: Option<Buffer<u64>>,
        normalization: Normalization,
        order: TileOrder,
    ) -> Result<Self> {
        assert!(ids.as_ref().is_none_or(|ids| ids.len() == matrix.rows()));
        let tiles = ops_of(matrix.device()).pack("base", &matrix, &normalization, order)?;
        Ok(Self { len: matrix.rows(), matrix: matrix.into(), ids, live: None, normalization, tiles })
    }

    /// The rows for an exact search of a selection of them, or of all.
    pub fn exact<'a>(&'a self, selection: Option<&'a Selection>) -> ExactRows<'a> {
        ExactRows {
            matrix: &self.matrix,
            slots: self.rows().slots,
            inverse_norms: self.tiles.inverse_norms.as_ref(),
            normalization: &self.normalization,
            tiles: Some(&self.tiles),
            selection: selection.filter(|selection| selection.len() < self.len),
        }
    }

    /// The device memory that is held besides the matrix.
    pub fn extra_bytes(&self) -> usize {
        self.ids.as_ref().map_or(0, Buffer::bytes) + self.normalization.bytes() + self.tiles.bytes()
    }
}

impl Searchable for PackedRows {
    fn rows(&self) -> RowView<'_> {
        let slots = SlotLayout::Dense { count: self.matrix.slots(), ids: self.ids.as_ref(), live: self.live.as_ref() };
        let Normalization { device, metric, dim, .. } = &self.normalization;
        RowView { device, metric: *metric, dim: *dim, len: self.len, slots }
    }

    fn queue_batch(
        &self,
        request: &Request,
        queries: &DeviceMatrix,
        output: &DeviceNeighbors,
        work: &mut Work,
    ) -> Result<usize> {
        ops_of(work.device).top_k(self.exact(request.selection.as_deref()), request, queries, output, work)
    }
}

impl RadiusSearchable for PackedRows {
    fn batch_within(
        &self,
        request: &Request,
        queries: &DeviceMatrix,
        job: RadiusJob,
        work: &mut Work,
    ) -> Result<RadiusBatch> {
        ops_of(work.device).rows_within(self.exact(request.selection.as_deref()), request, queries, job, work)
    }
}
