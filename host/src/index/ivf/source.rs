//! The rows that an index is trained on and built from.

use crate::base::{ElementType, Result};
use crate::data::{DeviceMatrix, MatrixView};
use crate::device::Device;
use crate::io::Shards;

#[derive(Clone, Copy)]
pub enum BaseRows<'a> {
    Matrix(MatrixView<'a>),
    /// Files, of which only one is in memory at a time.
    Shards(&'a Shards),
    /// The rows of a matrix that have these numbers.
    Chosen(&'a DeviceMatrix, &'a [u32]),
}

impl<'a> From<MatrixView<'a>> for BaseRows<'a> {
    fn from(rows: MatrixView<'a>) -> Self {
        Self::Matrix(rows)
    }
}

impl<'a> From<&'a Shards> for BaseRows<'a> {
    fn from(shards: &'a Shards) -> Self {
        shards.only_shard().map_or(Self::Shards(shards), |rows| Self::Matrix(rows.view()))
    }
}

impl BaseRows<'_> {
    pub fn rows(&self) -> usize {
        match self {
            Self::Matrix(rows) => rows.rows(),
            Self::Shards(shards) => shards.layout().rows,
            Self::Chosen(_, numbers) => numbers.len(),
        }
    }

    pub fn dim(&self) -> usize {
        match self {
            Self::Matrix(rows) => rows.dim(),
            Self::Shards(shards) => shards.layout().dim,
            Self::Chosen(matrix, _) => matrix.dim(),
        }
    }

    pub fn element_type(&self) -> ElementType {
        match self {
            Self::Matrix(rows) => rows.element_type(),
            Self::Shards(shards) => shards.layout().element,
            Self::Chosen(matrix, _) => matrix.element_type(),
        }
    }

    /// Calls `body` with the number of each part's first row, and its rows.
    pub fn for_each_part(&self, mut body: impl FnMut(usize, MatrixView) -> Result<()>) -> Result<()> {
        match self {
            Self::Matrix(rows) => body(0, *rows),
            Self::Shards(shards) => shards.for_each(|first, rows| body(first, rows.view())),
            Self::Chosen(matrix, numbers) => {
                /// A part is a copy, which takes at most one part in this many of the device's memory.
                const PART_SHARE: usize = 24;
                let part_rows = (matrix.device().hardware().memory / PART_SHARE / matrix.view().row_bytes()).max(1);
                let mut parts = numbers.chunks(part_rows).enumerate();
                parts.try_for_each(|(part, numbers)| body(part * part_rows, matrix.gather(numbers)?.view()))
            }
        }
    }
}

/// The rows to train on, and their name in errors.
#[derive(Clone, Copy)]
pub struct TrainingSource<'a> {
    pub device: &'a Device,
    pub argument: &'static str,
    pub rows: BaseRows<'a>,
}

impl TrainingSource<'_> {
    /// Copies rows from the host if the device has ample room for them. They then cross the bus once, and not once for
    /// each sample and once more to be added.
    pub(super) fn copy_if_ample(&self) -> Result<Option<DeviceMatrix>> {
        const AMPLE_FACTOR: usize = 8;
        let BaseRows::Matrix(rows) = self.rows else { return Ok(None) };
        let bytes = rows.rows() * rows.row_bytes();
        let is_copied = rows.is_on_host() && AMPLE_FACTOR * bytes <= self.device.available_memory()?;
        is_copied.then(|| rows.on_device(self.argument, self.device)).transpose()
    }

    /// Calls `body` with a copy of some rows.
    pub(super) fn with_sample<T>(&self, chosen: &[u32], body: impl FnOnce(MatrixView) -> Result<T>) -> Result<T> {
        let is_whole = chosen.len() == self.rows.rows() && chosen.is_sorted_by(|a, b| a < b);
        let outcome = match self.rows {
            BaseRows::Matrix(rows) if is_whole => body(rows),
            BaseRows::Matrix(rows) => body(rows.gather(chosen)?.view()),
            BaseRows::Shards(shards) => body(shards.gather(chosen)?.view()),
            BaseRows::Chosen(matrix, numbers) => {
                body(matrix.gather(&Vec::from_iter(chosen.iter().map(|at| numbers[*at as usize])))?.view())
            }
        };
        outcome.map_err(|error| error.about(self.argument, |row| chosen[row] as usize))
    }
}
