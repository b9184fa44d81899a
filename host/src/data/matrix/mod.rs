//! Matrices of vectors, one to a row: owned on the host, shared on the device, or borrowed from either.

mod on_device;
mod on_host;
mod view;

pub use self::on_device::DeviceMatrix;
pub use self::on_host::Matrix;
pub use self::view::MatrixView;
use crate::base::{ElementType, Error, Result};

/// Rows that are owned, on the host or on the device.
#[derive(Clone, Debug)]
pub enum OwnedMatrix {
    Host(Matrix),
    Device(DeviceMatrix),
}

impl OwnedMatrix {
    pub fn view(&self) -> MatrixView<'_> {
        match self {
            Self::Host(matrix) => matrix.view(),
            Self::Device(matrix) => matrix.view(),
        }
    }
}

/// How a matrix lies in its bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    pub rows: usize,
    pub dim: usize,
    pub element: ElementType,
    /// Where the first row starts, in bytes.
    pub offset: usize,
    /// Bytes from one row to the next.
    pub stride: usize,
}

impl Layout {
    pub fn dense(rows: usize, dim: usize, element: ElementType) -> Self {
        Self { rows, dim, element, offset: 0, stride: dim.saturating_mul(element.size()) }
    }

    fn of_values(len: usize, dim: usize, element: ElementType) -> Result<Self> {
        Ok(Self::dense(rows_among(len, dim)?, dim, element))
    }

    pub fn row_bytes(&self) -> usize {
        self.dim * self.element.size()
    }

    /// Bytes from the start of the first row to the end of the last.
    pub fn span(&self) -> usize {
        self.rows.checked_sub(1).map_or(0, |last| last * self.stride + self.row_bytes())
    }

    /// `count` rows, from `first`.
    fn pick(self, first: usize, count: usize) -> Self {
        let offset = if count == 0 { self.offset } else { self.offset + first * self.stride };
        Self { rows: count, offset, ..self }
    }
}

/// The number of rows that `len` values make.
pub fn rows_among(len: usize, dim: usize) -> Result<usize> {
    if dim == 0 {
        return Err(Error::invalid("dim", "must be at least 1"));
    }
    if !len.is_multiple_of(dim) {
        return Err(Error::invalid("dim", format!("{len} values are not a whole number of rows of {dim}")));
    }
    Ok(len / dim)
}
