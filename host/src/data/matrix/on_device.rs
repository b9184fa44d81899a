//! Matrices in device memory.

use std::ffi::c_void;
use std::ops::Range;

use super::Layout;
use super::on_host::Matrix;
use super::view::MatrixView;
use crate::base::{ElementType, Error, Result};
use crate::device::{Buffer, Device, RowSet, Work};

/// Vectors in device memory, one to a row. The values never change, and clones and indexes share them.
#[derive(Clone, Debug)]
pub struct DeviceMatrix {
    device: Device,
    buffer: Buffer<u8>,
    layout: Layout,
}

impl DeviceMatrix {
    /// Copies host rows to the device. Rows that are already there are shared.
    pub fn new<'a>(device: &Device, rows: impl Into<MatrixView<'a>>) -> Result<Self> {
        rows.into().on_device("rows", device)
    }

    /// Wraps memory that something else allocated, with no copy. `shape` is rows and dimension, `row_stride` counts
    /// elements, and the values are read only after the work now queued on `stream` has run.
    ///
    /// # Safety
    /// The rows are memory of `device`, and stay valid and unchanged while this matrix, a clone, an index built from
    /// it or queued work on it exists. `stream` is as for [`Device::wrap_stream`].
    pub unsafe fn from_raw(
        device: &Device,
        pointer: *const c_void,
        element: ElementType,
        (rows, dim): (usize, usize),
        row_stride: usize,
        stream: *mut c_void,
    ) -> Result<Self> {
        if dim == 0 || row_stride < dim {
            return Err(Error::invalid("row_stride", "must be at least the dimension, which must be at least 1"));
        }
        if !pointer.addr().is_multiple_of(element.size()) {
            return Err(Error::invalid("pointer", "is not aligned to its element type"));
        }
        let layout = Layout { rows, dim, element, offset: 0, stride: row_stride * element.size() };
        // SAFETY: passed on to the caller.
        Ok(Self::assemble(device, unsafe { device.borrow::<u8>(pointer as u64, layout.span(), stream) }?, layout))
    }

    /// Has the matrix hold on to whatever owns its foreign memory. That is dropped, on any thread, once no clone, index
    /// or queued work uses the rows.
    pub fn keeping(self, owner: impl Send + Sync + 'static) -> Self {
        Self { buffer: self.buffer.keeping(owner), ..self }
    }

    /// A matrix over a buffer's bytes, whatever its element type.
    pub(crate) fn assemble<T>(device: &Device, buffer: Buffer<T>, layout: Layout) -> Self {
        Self { device: device.clone(), buffer: buffer.cast(), layout }
    }

    pub(crate) fn layout(&self) -> Layout {
        self.layout
    }

    /// The memory that [`Self::layout`] describes.
    pub(crate) fn buffer(&self) -> &Buffer<u8> {
        &self.buffer
    }

    /// The bytes from the start of the first row to the end of the last.
    pub(crate) fn bytes(&self) -> Buffer<u8> {
        let start = self.layout.offset.min(self.buffer.len());
        self.buffer.slice(start..start + self.layout.span())
    }

    /// Queues a copy that has no gaps between its rows.
    pub(crate) fn dense_copy(&self, work: &mut Work) -> Result<Self> {
        let layout = Layout::dense(self.rows(), self.dim(), self.element_type());
        let buffer = self.device.allocate::<u8>(layout.span())?;
        // SAFETY: both sides have these rows.
        unsafe { work.copy_rows(&self.row_set(), &RowSet::new(&buffer, layout.stride), self.rows(), layout.stride) }?;
        Ok(Self::assemble(&self.device, buffer, layout))
    }

    /// The number of vectors.
    pub fn rows(&self) -> usize {
        self.layout.rows
    }

    /// The number of elements in each.
    pub fn dim(&self) -> usize {
        self.layout.dim
    }

    /// Their type.
    pub fn element_type(&self) -> ElementType {
        self.layout.element
    }

    /// The device that holds them.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// The device address of the first row.
    pub fn as_ptr(&self) -> *const c_void {
        (self.buffer.address() + self.layout.offset as u64) as *const c_void
    }

    /// The whole matrix, borrowed.
    pub fn view(&self) -> MatrixView<'_> {
        MatrixView::of_device(&self.device, &self.buffer, self.layout)
    }

    /// A copy on the host.
    pub fn to_host(&self) -> Result<Matrix> {
        self.device.blocking(|work| {
            let has_gaps = self.layout.stride != self.layout.row_bytes();
            let dense = if has_gaps { self.dense_copy(work)? } else { self.clone() };
            Ok(Matrix::from_bytes(work.read(&dense.bytes())?, Layout { offset: 0, ..dense.layout }))
        })
    }

    pub(crate) fn slice(&self, rows: Range<usize>) -> Self {
        assert!(rows.end <= self.rows());
        Self { layout: self.layout.pick(rows.start, rows.len()), ..self.clone() }
    }

    /// The bytes that this matrix keeps alive.
    pub(crate) fn bytes_held(&self) -> usize {
        self.buffer.bytes()
    }

    /// Whether every row starts at a multiple of `bytes`.
    pub(crate) fn is_aligned(&self, bytes: usize) -> bool {
        (self.as_ptr().addr() | self.layout.stride).is_multiple_of(bytes)
    }

    pub(crate) fn row_set(&self) -> RowSet {
        RowSet::new(&self.bytes(), self.layout.stride)
    }

    /// A copy of the rows with these numbers, in this order.
    pub(crate) fn gather(&self, rows: &[u32]) -> Result<Self> {
        // Finding the largest has no early exit, so it compiles to SIMD instructions.
        assert!(rows.iter().copied().max().is_none_or(|largest| (largest as usize) < self.rows()));
        // SAFETY: the rows' numbers were checked.
        self.device.blocking(|work| unsafe { self.queue_gather(&work.upload_new(rows)?, work) })
    }

    /// Queues [`Self::gather`].
    ///
    /// # Safety
    /// Each number is that of a row.
    pub(crate) unsafe fn queue_gather(&self, rows: &Buffer<u32>, work: &mut Work) -> Result<Self> {
        let layout = Layout::dense(rows.len(), self.dim(), self.element_type());
        let buffer = self.device.allocate::<u8>(layout.span())?;
        let to = RowSet::new(&buffer, layout.stride);
        // SAFETY: the caller vouches for the rows, and the copy has room for them.
        unsafe { work.copy_rows(&self.row_set().at(rows), &to, rows.len(), layout.stride) }?;
        Ok(Self::assemble(&self.device, buffer, layout))
    }

    /// The same rows, with the gap after each one counted as more dimensions. The buffer must have the last row's gap
    /// too.
    pub(crate) fn with_padding(&self) -> Self {
        let layout = Layout { dim: self.layout.stride / self.element_type().size(), ..self.layout };
        assert!(layout.offset + layout.span() <= self.buffer.bytes());
        Self { layout, ..self.clone() }
    }
}
