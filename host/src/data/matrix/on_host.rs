//! A matrix that owns its host memory.

use std::fmt;
use std::sync::Arc;

use rayon::prelude::*;

use super::Layout;
use super::view::MatrixView;
use crate::base::{Element, ElementType, Error, Result, parallel, rounding};

/// A `Vec` of any element type, or a mapped file.
pub trait Bytes: Send + Sync {
    fn bytes(&self) -> &[u8];
}

impl<T: Element> Bytes for Vec<T> {
    fn bytes(&self) -> &[u8] {
        bytemuck::cast_slice(self)
    }
}

impl Bytes for bytes::Bytes {
    fn bytes(&self) -> &[u8] {
        self
    }
}

/// Vectors in host memory or in a mapped file, one to a row. Clones share the values.
#[derive(Clone)]
pub struct Matrix {
    storage: Arc<dyn Bytes>,
    layout: Layout,
}

impl Matrix {
    /// Takes rows of `dim` values, one after another.
    pub fn new<T: Element>(values: Vec<T>, dim: usize) -> Result<Self> {
        let layout = Layout::of_values(values.len(), dim, T::TYPE)?;
        Ok(Self::from_bytes(values, layout))
    }

    /// Rounds each value to f32. It is an error if that loses most of them, as it does values below 1e-45.
    pub fn from_f64(values: &[f64], dim: usize) -> Result<Self> {
        Self::rounded("values", values, dim)
    }

    /// [`Self::from_f64`], with the name that its warning and its error give the values.
    #[cfg(feature = "unstable")]
    pub fn from_named_f64(name: &str, values: &[f64], dim: usize) -> Result<Self> {
        Self::rounded(name, values, dim)
    }

    fn rounded(name: &str, values: &[f64], dim: usize) -> Result<Self> {
        let layout = Layout::of_values(values.len(), dim, ElementType::F32)?;
        let rounded = Vec::from_iter(values.iter().map(|value| *value as f32));
        rounding::check_f32(name, &rounded, dim, |row, column| values[row * dim + column])
            .map_err(|problem| Error::invalid("values", problem))?;
        Ok(Self::from_bytes(rounded, layout))
    }

    pub(crate) fn from_bytes(storage: impl Bytes + 'static, layout: Layout) -> Self {
        assert!(layout.rows == 0 || layout.offset + layout.span() <= storage.bytes().len());
        Self { storage: Arc::new(storage), layout }
    }

    pub(super) fn gathered(from: &[u8], layout: Layout, rows: &[u32]) -> Result<Self> {
        let dense = Layout::dense(rows.len(), layout.dim, layout.element);
        let refuse =
            |()| Error::invalid("rows", format!("a copy of {} of them does not fit in host memory", rows.len()));
        let mut bytes: Vec<u8> = bytemuck::try_zeroed_vec(dense.span()).map_err(refuse)?;
        parallel::for_each(bytes.par_chunks_mut(dense.stride).zip(rows), 1024, |(to, row)| {
            to.copy_from_slice(&from[layout.offset + *row as usize * layout.stride..][..dense.stride]);
        });
        Ok(Self::from_bytes(bytes, dense))
    }

    /// A copy of the rows with these numbers, in this order.
    pub fn select_rows(&self, rows: &[u32]) -> Result<Self> {
        if let Some(row) = rows.iter().find(|row| **row as usize >= self.rows()) {
            return Err(Error::invalid("rows", format!("{row} is not within the matrix's {}", self.rows())));
        }
        Self::gathered(self.storage.bytes(), self.layout, rows)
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

    /// The whole matrix, borrowed.
    pub fn view(&self) -> MatrixView<'_> {
        MatrixView::of_host(self.storage.bytes(), self.layout)
    }

    /// One row as f32, if there is such a row.
    pub fn row_f32(&self, row: usize) -> Option<Vec<f32>> {
        (row < self.rows()).then(|| self.decoded(row).collect())
    }

    /// Every value as f32, row after row.
    pub fn to_f32_vec(&self) -> Vec<f32> {
        let mut values = Vec::with_capacity(self.rows() * self.dim());
        (0..self.rows()).for_each(|row| values.extend(self.decoded(row)));
        values
    }

    /// Every value as it is stored, little-endian, row after row.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(self.rows() * self.layout.row_bytes());
        (0..self.rows()).for_each(|row| bytes.extend_from_slice(self.row_bytes(row)));
        bytes
    }

    fn decoded(&self, row: usize) -> impl Iterator<Item = f32> {
        let element = self.element_type();
        self.row_bytes(row).chunks_exact(element.size()).map(move |bytes| element.decode(bytes))
    }

    /// From the start of the first row to the end of the last.
    pub(crate) fn bytes(&self) -> &[u8] {
        &self.storage.bytes().get(self.layout.offset..).unwrap_or_default()[..self.layout.span()]
    }

    pub(crate) fn row_bytes(&self, row: usize) -> &[u8] {
        &self.storage.bytes()[self.layout.offset + row * self.layout.stride..][..self.layout.row_bytes()]
    }
}

impl fmt::Debug for Matrix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.view().fmt(f)
    }
}
