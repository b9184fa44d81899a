//! One side of a segmented search: rows, and the offsets that divide them.

use std::marker::PhantomData;

use super::array::{ArrayView, Number};
use crate::base::{Error, MAX_DIM, MAX_ROWS, Result, at_most, largest_value, value_beyond};
use crate::data::matrix::{DeviceMatrix, MatrixView, rows_among};
use crate::device::{Buffer, Work};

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
    pub(crate) fn shape(&self) -> (usize, usize) {
        match self.values {
            Values::Matrix(matrix) => (matrix.rows(), matrix.dim()),
            Values::Doubles(values, dim) => (values.len() / dim, dim),
        }
    }

    pub(crate) fn check_shape(&self) -> Result<()> {
        at_most("the number of rows", self.shape().0, MAX_ROWS)?;
        at_most("the dimension", self.shape().1, MAX_DIM)
    }

    /// The number of segments, once it has been checked against the limit.
    pub(crate) fn checked_count(&self, names: ArgumentNames) -> Result<usize> {
        let count = self
            .offsets
            .len()
            .checked_sub(1)
            .ok_or_else(|| Error::invalid(names.offsets, "position 0 is missing: they start with 0"))?;
        at_most("the number of segments", count, MAX_ROWS).map(|()| count)
    }

    pub(crate) fn on_device(&self, names: ArgumentNames, work: &mut Work) -> Result<DeviceSegments> {
        let rows = match self.values {
            Values::Matrix(matrix) => Resident::Matrix(matrix.on_device(names.rows, work.device)?),
            Values::Doubles(values, _) => Resident::Doubles(values.on_device(names.rows, work)?),
        };
        let (count, dim) = self.shape();
        let offsets = self.offsets.on_device(names.offsets, work)?;
        let offset_bytes = size_of::<I>();
        Ok(DeviceSegments { names, rows, count, dim, offsets: offsets.cast(), offset_bytes, is_by_example: false })
    }
}

/// What errors call a side's two arguments.
#[derive(Clone, Copy)]
pub struct ArgumentNames {
    pub rows: &'static str,
    pub offsets: &'static str,
}

/// The rows of a side, on the device.
#[derive(Clone)]
pub enum Resident {
    Matrix(DeviceMatrix),
    Doubles(Buffer<f64>),
}

/// [`Segments`] on the device, with its two type parameters turned into values.
#[derive(Clone)]
pub struct DeviceSegments {
    names: ArgumentNames,
    pub rows: Resident,
    /// The number of rows.
    pub count: usize,
    pub dim: usize,
    /// The offsets, each of `offset_bytes`.
    pub offsets: Buffer<u8>,
    pub offset_bytes: usize,
    /// Whether the offsets were made from a batch vector.
    pub is_by_example: bool,
}

impl DeviceSegments {
    /// The rows as a matrix, unless they are f64.
    pub fn matrix(&self) -> Option<&DeviceMatrix> {
        if let Resident::Matrix(matrix) = &self.rows { Some(matrix) } else { None }
    }

    /// The offsets, where the caller gave a batch vector in their place.
    pub fn batch(&self) -> Result<Buffer<u64>> {
        if self.offset_bytes != 8 || self.offsets.len() != 8 * self.count {
            return Err(Error::invalid("batch", format!("must have an i64 for each of the {}", self.names.rows)));
        }
        Ok(self.offsets.cast())
    }

    pub fn segments(&self) -> usize {
        self.offsets.len() / self.offset_bytes - 1
    }

    /// The size of the type that distances are worked out in.
    pub fn value_bytes(&self) -> usize {
        if self.matrix().is_some() { size_of::<f32>() } else { size_of::<f64>() }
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
        if self.is_by_example {
            return Ok(Error::invalid("batch", "must be sorted, from 0 up to below the batch size"));
        }
        let mut get = |at: usize| match self.offset_bytes {
            8 => work.read(&self.offsets.cast::<i64>().slice(at..at + 1)).map(|values| values[0]),
            _ => work.read(&self.offsets.cast::<i32>().slice(at..at + 1)).map(|values| values[0].into()),
        };
        let before = get(position.saturating_sub(1))?;
        let offset = get(position)?;
        let rule = match () {
            () if position == 0 && offset != 0 => "they must start at 0".into(),
            () if offset < before => format!("they must not decrease from {before}"),
            () => format!("they must end at the number of rows, {}", self.count),
        };
        Ok(Error::invalid(self.names.offsets, format!("position {position} is {offset}, and {rule}")))
    }
}
