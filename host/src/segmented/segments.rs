//! One side of a segmented search: rows, and the offsets that divide them.

use std::marker::PhantomData;

use nearwarp_kernels::rows::{Format, Rows};
use nearwarp_kernels::segmented::{Offsets, Source};

use crate::device::{Buffer, Work};
use crate::limits::{MAX_DIM, MAX_ROWS, at_most, largest_value, value_beyond};
use crate::matrix::rows_among;
use crate::{ArrayView, DeviceMatrix, Error, MatrixView, Number, Result};

/// The type in which a segmented search computes: `f32` or `f64`.
pub trait Real: Number + Into<f64> {}

impl Real for f32 {}
impl Real for f64 {}

/// The type of offsets and of edges: `i32` or `i64`.
pub trait Offset: Number + Into<i64> {}

impl Offset for i32 {}
impl Offset for i64 {}

/// Rows that are divided into segments, on the host or on the device.
///
/// Segment `s` is the rows from `offsets[s]` up to `offsets[s + 1]`. The offsets start at 0, never decrease, and end at
/// the number of rows.
#[derive(Clone, Copy, Debug)]
pub struct Segments<'a, T, I> {
    values: Values<'a>,
    offsets: ArrayView<'a, I>,
    real: PhantomData<T>,
}

#[derive(Clone, Copy, Debug)]
enum Values<'a> {
    Matrix(MatrixView<'a>),
    Doubles(ArrayView<'a, f64>, usize),
}

impl<'a, I: Offset> Segments<'a, f32, I> {
    /// Rows of any element type, which are searched in f32.
    pub fn new(rows: impl Into<MatrixView<'a>>, offsets: impl Into<ArrayView<'a, I>>) -> Self {
        Self { values: Values::Matrix(rows.into()), offsets: offsets.into(), real: PhantomData }
    }
}

impl<'a, I: Offset> Segments<'a, f64, I> {
    /// Rows of `dim` values, one after another, which are searched in f64.
    pub fn from_f64(
        values: impl Into<ArrayView<'a, f64>>,
        dim: usize,
        offsets: impl Into<ArrayView<'a, I>>,
    ) -> Result<Self> {
        let values = values.into();
        rows_among(values.len(), dim)?;
        Ok(Self { values: Values::Doubles(values, dim), offsets: offsets.into(), real: PhantomData })
    }
}

impl<T: Real, I: Offset> Segments<'_, T, I> {
    /// The number of rows and their dimension.
    pub(super) fn shape(&self) -> (usize, usize) {
        match self.values {
            Values::Matrix(matrix) => (matrix.rows(), matrix.dim()),
            Values::Doubles(values, dim) => (values.len() / dim, dim),
        }
    }

    /// The number of segments.
    pub(super) fn checked_count(&self, names: Names) -> Result<usize> {
        at_most("the number of rows", self.shape().0, MAX_ROWS)?;
        at_most("the dimension", self.shape().1, MAX_DIM)?;
        let count = self
            .offsets
            .len()
            .checked_sub(1)
            .ok_or_else(|| Error::invalid(names.offsets, "position 0 is missing: they start with 0"))?;
        at_most("the number of segments", count, MAX_ROWS).map(|()| count)
    }

    pub(super) fn on_device(&self, names: Names, work: &mut Work) -> Result<Side> {
        let rows = match self.values {
            Values::Matrix(matrix) => Resident::Matrix(matrix.on_device(names.rows, work.device)?),
            Values::Doubles(values, _) => Resident::Doubles(values.on_device(names.rows, work)?),
        };
        let ((count, dim), offsets) = (self.shape(), self.offsets.on_device(names.offsets, work)?);
        Ok(Side { names, rows, count, dim, offsets, offset_bytes: size_of::<I>() })
    }
}

/// What errors call a side's two arguments.
#[derive(Clone, Copy)]
pub struct Names {
    pub rows: &'static str,
    pub offsets: &'static str,
}

#[derive(Clone)]
enum Resident {
    Matrix(DeviceMatrix),
    Doubles(Buffer),
}

/// The same, on the device.
#[derive(Clone)]
pub struct Side {
    names: Names,
    rows: Resident,
    pub count: usize,
    dim: usize,
    offsets: Buffer,
    offset_bytes: usize,
}

impl Side {
    /// Unless the rows are f64.
    pub fn matrix(&self) -> Option<&DeviceMatrix> {
        if let Resident::Matrix(matrix) = &self.rows { Some(matrix) } else { None }
    }

    pub fn source(&self, work: &mut Work) -> Source {
        let rows = match &self.rows {
            Resident::Matrix(matrix) => matrix.kernel_rows(work),
            Resident::Doubles(values) => {
                Rows { bytes: work.view(values), dim: self.dim as u64, stride: 0, format: Format::F32, in_quads: false }
            }
        };
        Source { rows, is_f64: self.matrix().is_none(), count: self.count as u32 }
    }

    pub fn offsets(&self, work: &mut Work) -> Offsets {
        let segments = (self.offsets.bytes() / self.offset_bytes - 1) as u32;
        Offsets { values: work.view(&self.offsets), is_wide: self.offset_bytes == 8, segments, rows: self.count as u32 }
    }

    /// The largest magnitude for which no distance overflows.
    pub fn limit(&self) -> f64 {
        if self.matrix().is_some() {
            largest_value(self.dim).into()
        } else {
            0.99 * (f64::MAX / (4 * self.dim) as f64).sqrt()
        }
    }

    pub fn bad_value(&self, position: usize) -> Error {
        value_beyond(self.names.rows, position / self.dim, position % self.dim, self.limit())
    }

    /// Says what is wrong with the offset at a position.
    pub fn bad_offset(&self, position: usize, work: &mut Work) -> Result<Error> {
        let mut get = |at: usize| match self.offset_bytes {
            8 => work.read::<i64>(&self.offsets.part::<i64>(at..at + 1)).map(|values| values[0]),
            _ => work.read::<i32>(&self.offsets.part::<i32>(at..at + 1)).map(|values| values[0].into()),
        };
        let (before, offset) = (get(position.saturating_sub(1))?, get(position)?);
        let rule = match () {
            () if position == 0 && offset != 0 => "they must start at 0".into(),
            () if offset < before => format!("they must not decrease from {before}"),
            () => format!("they must end at the number of rows, {}", self.count),
        };
        Ok(Error::invalid(self.names.offsets, format!("position {position} is {offset}, and {rule}")))
    }
}
