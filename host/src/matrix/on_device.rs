//! Matrices and ids in device memory.

use std::ffi::c_void;
use std::ops::Range;

use nearwarp_kernels::metric::TEAM;
use nearwarp_kernels::rows::{Convert, Inspect, Rows};
use nearwarp_simt::Global;

use super::{ElementType, Layout, Matrix, MatrixView, RowSet, copy_rows};
use crate::device::{Buffer, Work};
use crate::limits::{largest_value, value_out_of_range};
use crate::plan::covering_grid;
use crate::{Device, Error, Result, rounding};

/// Vectors in device memory, one to a row. The values never change, and clones and indexes share them.
#[derive(Clone, Debug)]
pub struct DeviceMatrix {
    device: Device,
    buffer: Buffer,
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
        Ok(Self::assemble(device, unsafe { device.borrow(pointer as u64, layout.span(), stream) }?, layout))
    }

    /// Has the matrix hold on to whatever owns its foreign memory. That is dropped, on any thread, once no clone, index or
    /// queued work uses the rows.
    pub fn keeping(self, owner: impl Send + Sync + 'static) -> Self {
        Self { buffer: self.buffer.keeping(owner), ..self }
    }

    pub(crate) fn assemble(device: &Device, buffer: Buffer, layout: Layout) -> Self {
        Self { device: device.clone(), buffer, layout }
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
            let dense = self.copy_as(self.element_type(), None, work)?;
            let mut bytes = vec![0u8; dense.layout.span()];
            work.download(&dense.buffer, &mut bytes)?;
            Ok(Matrix::from_bytes(bytes, dense.layout))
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

    pub(crate) fn kernel_rows(&self, work: &mut Work) -> Rows {
        let Layout { dim, element, offset, stride, .. } = self.layout;
        Rows {
            bytes: work.view(&self.buffer).skip(offset).take(self.layout.span()),
            dim: dim as u64,
            stride: stride as u64,
            format: element.format(),
            in_quads: dim.is_multiple_of(4) && self.is_aligned(4 * element.size()),
        }
    }

    pub(crate) fn row_set(&self) -> RowSet {
        let Layout { offset, stride, .. } = self.layout;
        RowSet::new(&self.buffer.part::<u8>(offset..offset + self.layout.span()), stride)
    }

    pub(crate) fn gather(&self, rows: &[u32]) -> Result<Self> {
        assert!(rows.iter().all(|row| (*row as usize) < self.rows()));
        let layout = Layout::dense(rows.len(), self.dim(), self.element_type());
        let (buffer, chosen) = (self.device.allocate::<u8>(layout.span())?, self.device.allocate::<u32>(rows.len())?);
        self.device.blocking(|work| {
            work.upload(&chosen, rows)?;
            let (from, to) = (self.row_set().at(&chosen), RowSet::new(&buffer, layout.stride));
            // SAFETY: the rows' numbers were checked, and the copy has room for them.
            unsafe { copy_rows(&from, &to, rows.len(), layout.stride, work) }
        })?;
        Ok(Self::assemble(&self.device, buffer, layout))
    }

    /// Queues a dense copy of the rows as `element`, into `to`.
    pub(crate) fn convert_into(
        &self,
        to: Global<u8>,
        element: ElementType,
        misfit: Option<&Buffer>,
        work: &mut Work,
    ) -> Result<()> {
        let convert = Convert {
            from: self.kernel_rows(work),
            rows: self.rows() as u64,
            to,
            format: element.format(),
            first_misfit: work.view_if(misfit),
        };
        // SAFETY: callers give room for a dense copy, and the kernel takes any grid.
        unsafe { work.launch(convert, self.device.hardware().strided_grid(self.rows() * self.dim().div_ceil(4))) }
    }

    pub(crate) fn copy_as(&self, element: ElementType, misfit: Option<&Buffer>, work: &mut Work) -> Result<Self> {
        let layout = Layout::dense(self.rows(), self.dim(), element);
        let buffer = self.device.allocate::<u8>(layout.span())?;
        self.convert_into(work.view(&buffer), element, misfit, work)?;
        Ok(Self::assemble(&self.device, buffer, layout))
    }

    /// The rows as `element`, each value rounded to the nearest. It is an error if one is out of the type's range, or
    /// if the rounding loses most of them.
    pub(crate) fn stored_as(self, argument: &'static str, element: ElementType) -> Result<Self> {
        if element == self.element_type() {
            return Ok(self);
        }
        let problem = || format!("cannot be stored as {element}");
        let refuse = |row, column| Error::BadValue { argument, row, column, problem: problem() };
        let stored = self.checked(refuse, |misfit, work| self.copy_as(element, Some(misfit), work))?;
        // f32 holds every other type exactly, and the other types hold every byte that is in their range.
        if element != ElementType::F32 && self.element_type().size() > 1 {
            let sample = rounding::sample(self.rows());
            let given = Vec::from_iter(self.gather(&sample)?.to_host()?.to_f32_vec().into_iter().map(f64::from));
            let rounded = stored.gather(&sample)?.to_host()?.to_f32_vec();
            rounding::check("storage", &given, &rounded, self.dim(), element)
                .map_err(|problem| Error::invalid("storage", problem))?;
        }
        Ok(stored)
    }

    /// Refuses any value that is out of range, and fills in each row's inverse norm if there is room for them.
    pub(crate) fn inspect(&self, argument: &'static str, inverse_norms: Option<&Buffer>) -> Result<()> {
        assert!(inverse_norms.is_none_or(|norms| norms.bytes() == 4 * self.rows()));
        let refuse = |row, column| value_out_of_range(argument, row, column, self.dim());
        self.checked(refuse, |first_bad, work| {
            let inspect = Inspect {
                rows: self.kernel_rows(work),
                count: self.rows() as u32,
                limit: largest_value(self.dim()),
                first_bad: work.view(first_bad),
                inverse_norms: work.view_if(inverse_norms),
            };
            // SAFETY: each row has a team, and a place for its norm.
            unsafe { work.launch(inspect, covering_grid(self.rows() * TEAM as usize, 256)) }
        })
    }

    /// The same rows with their padding as more dimensions, if the buffer has the last row's.
    pub(crate) fn with_padding(&self) -> Self {
        let layout = Layout { dim: self.layout.stride / self.element_type().size(), ..self.layout };
        assert!(layout.offset + layout.span() <= self.buffer.bytes());
        Self { layout, ..self.clone() }
    }

    /// Runs work whose kernel lowers a word to the position of any element of this matrix that it refuses.
    pub(crate) fn checked<T>(
        &self,
        refuse: impl FnOnce(usize, usize) -> Error,
        call: impl FnOnce(&Buffer, &mut Work) -> Result<T>,
    ) -> Result<T> {
        let mut position = [u64::MAX];
        let word = self.device.upload(&position)?;
        let value = self.device.blocking(|work| {
            let value = call(&word, work)?;
            work.download(&word, &mut position).map(|()| value)
        })?;
        match position[0] as usize {
            usize::MAX => Ok(value),
            position => Err(refuse(position / self.dim(), position % self.dim())),
        }
    }
}
