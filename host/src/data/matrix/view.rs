//! A borrowed matrix, wherever it lives.

use std::fmt;
use std::ops::Range;
use std::thread;

use super::on_device::DeviceMatrix;
use super::on_host::Matrix;
use super::{Layout, OwnedMatrix};
use crate::base::{Element, ElementType, Error, Result};
use crate::device::{Buffer, Device};

#[derive(Clone, Copy)]
enum Place<'a> {
    Host(&'a [u8]),
    Device(&'a Device, &'a Buffer<u8>),
}

/// Borrowed vectors, on the host or on a device. `&Matrix` and `&DeviceMatrix` convert into it.
#[derive(Clone, Copy)]
pub struct MatrixView<'a> {
    place: Place<'a>,
    layout: Layout,
}

impl<'a> MatrixView<'a> {
    /// Borrows rows of `dim` values, one after another.
    pub fn new<T: Element>(values: &'a [T], dim: usize) -> Result<Self> {
        Ok(Self::of_host(bytemuck::cast_slice(values), Layout::of_values(values.len(), dim, T::TYPE)?))
    }

    pub(crate) fn of_host(bytes: &'a [u8], layout: Layout) -> Self {
        Self { place: Place::Host(bytes), layout }
    }

    pub(super) fn of_device(device: &'a Device, buffer: &'a Buffer<u8>, layout: Layout) -> Self {
        Self { place: Place::Device(device, buffer), layout }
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

    /// A range of the rows.
    pub fn slice(self, rows: Range<usize>) -> Result<Self> {
        if rows.start > rows.end || rows.end > self.rows() {
            return Err(Error::invalid("rows", format!("{rows:?} is not within the matrix's {}", self.rows())));
        }
        Ok(Self { layout: self.layout.pick(rows.start, rows.len()), ..self })
    }

    /// Consecutive slices of at most `rows` rows, each with the number of its first row.
    pub(crate) fn pieces(self, rows: usize) -> impl Iterator<Item = (usize, Self)> + Send {
        let piece = move |first| Self { layout: self.layout.pick(first, rows.min(self.rows() - first)), ..self };
        (0..self.rows()).step_by(rows).map(move |first| (first, piece(first)))
    }

    /// Calls `body` with each of the [`pieces`](Self::pieces) on the device, copying the next one meanwhile.
    pub(crate) fn for_each_on_device(
        self,
        argument: &'static str,
        device: &Device,
        rows: usize,
        mut body: impl FnMut(usize, DeviceMatrix) -> Result<()>,
    ) -> Result<()> {
        if !self.is_on_host() || self.rows() <= rows {
            return self.pieces(rows).try_for_each(|(first, piece)| body(first, piece.on_device(argument, device)?));
        }
        thread::scope(|scope| {
            let copy = |(first, piece): (usize, Self)| (first, scope.spawn(move || piece.on_device(argument, device)));
            let mut copies = self.pieces(rows).map(copy);
            let mut next = copies.next();
            while let Some((first, copy)) = next {
                let piece = copy.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
                next = copies.next();
                body(first, piece)?;
            }
            Ok(())
        })
    }

    /// A copy of the rows with these numbers, on the same side as the matrix.
    pub(crate) fn gather(self, rows: &[u32]) -> Result<OwnedMatrix> {
        match self.place {
            Place::Host(bytes) => {
                assert!(rows.iter().all(|row| (*row as usize) < self.rows()));
                Matrix::gathered(bytes, self.layout, rows).map(OwnedMatrix::Host)
            }
            Place::Device(device, _) => self.resident("rows", device)?.gather(rows).map(OwnedMatrix::Device),
        }
    }

    /// A copy on the host of the rows with these numbers, in this order.
    #[cfg(feature = "unstable")]
    pub fn select_rows(self, rows: &[u32]) -> Result<Matrix> {
        if let Some(row) = rows.iter().find(|row| **row as usize >= self.rows()) {
            return Err(Error::invalid("rows", format!("{row} is not within the matrix's {}", self.rows())));
        }
        self.gather_to_host(rows)
    }

    /// As [`Self::gather`], to the host.
    pub(crate) fn gather_to_host(self, rows: &[u32]) -> Result<Matrix> {
        match self.gather(rows)? {
            OwnedMatrix::Host(matrix) => Ok(matrix),
            OwnedMatrix::Device(matrix) => matrix.to_host(),
        }
    }

    /// A copy of the rows on the host.
    pub(crate) fn to_host(self) -> Result<Matrix> {
        match self.place {
            Place::Host(bytes) => Matrix::gathered(bytes, self.layout, &Vec::from_iter(0..self.rows() as u32)),
            Place::Device(device, _) => self.resident("rows", device)?.to_host(),
        }
    }

    pub(crate) fn row_bytes(&self) -> usize {
        self.layout.row_bytes()
    }

    pub(crate) fn check_dim(&self, argument: &'static str, owner: &str, dim: usize) -> Result<()> {
        if self.dim() != dim {
            return Err(Error::invalid(argument, format!("have dimension {}, and {owner} has {dim}", self.dim())));
        }
        Ok(())
    }

    pub(crate) fn is_on_host(&self) -> bool {
        matches!(self.place, Place::Host(_))
    }

    /// The rows, which must already be on the device.
    pub(crate) fn resident(self, argument: &'static str, device: &Device) -> Result<DeviceMatrix> {
        let Place::Device(owner, buffer) = self.place else {
            return Err(Error::invalid(argument, "must be on the device: copy it there with `DeviceMatrix::new`"));
        };
        device.check_same(argument, owner)?;
        Ok(DeviceMatrix::assemble(device, buffer.clone(), self.layout))
    }

    /// The rows on the device: shared if they are there, and else copied.
    pub(crate) fn on_device(self, argument: &'static str, device: &Device) -> Result<DeviceMatrix> {
        let Place::Host(bytes) = self.place else { return self.resident(argument, device) };
        let bytes = bytes.get(self.layout.offset..).unwrap_or_default();
        let copy = DeviceMatrix::assemble(
            device,
            device.upload(&bytes[..self.layout.span()])?,
            Layout { offset: 0, ..self.layout },
        );
        if self.layout.stride == self.layout.row_bytes() {
            return Ok(copy);
        }
        device.blocking(|work| copy.dense_copy(work))
    }
}

impl<'a> From<&'a Matrix> for MatrixView<'a> {
    fn from(matrix: &'a Matrix) -> Self {
        matrix.view()
    }
}

impl<'a> From<&'a DeviceMatrix> for MatrixView<'a> {
    fn from(matrix: &'a DeviceMatrix) -> Self {
        matrix.view()
    }
}

impl<'a> From<&MatrixView<'a>> for MatrixView<'a> {
    fn from(view: &MatrixView<'a>) -> Self {
        *view
    }
}

#[cfg(feature = "ndarray")]
impl<'a, T: Element> TryFrom<ndarray::ArrayView2<'a, T>> for MatrixView<'a> {
    type Error = Error;

    fn try_from(array: ndarray::ArrayView2<'a, T>) -> Result<Self> {
        let refuse = || Error::invalid("array", "is not contiguous and row-major: use `as_standard_layout`");
        Self::new(array.to_slice().ok_or_else(refuse)?, array.ncols())
    }
}

impl fmt::Debug for MatrixView<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let place = if self.is_on_host() { "host" } else { "device" };
        write!(f, "{} x {} {} on the {place}", self.rows(), self.dim(), self.element_type())
    }
}
