//! The parts of a Faiss file. Each kind of index puts them together.

use std::io::Write;

use bytemuck::Pod;

use crate::base::{ExportFormat, Metric, Result};
use crate::io::export::{ExportedRows, put};

pub struct FaissWriter<'a> {
    out: &'a mut dyn Write,
    rows: ExportedRows<'a>,
}

impl<'a> FaissWriter<'a> {
    pub fn new(out: &'a mut dyn Write, rows: ExportedRows<'a>) -> Result<Self> {
        if rows.metric == Metric::Cosine {
            return Err(ExportFormat::Faiss.refuse("the metric `cosine`: scale the rows to unit length, and use `ip`"));
        }
        if rows.metric == Metric::Hamming {
            return Err(ExportFormat::Faiss.refuse("the metric `hamming`: add the same rows to an `IndexBinaryFlat`"));
        }
        Ok(Self { out, rows })
    }

    pub fn put<T: Pod>(&mut self, values: &[T]) -> Result<()> {
        put(self.out, values)
    }

    /// Writes a count, and then the values.
    pub fn vector<T: Pod>(&mut self, values: &[T]) -> Result<()> {
        self.put(&[values.len() as u64]).and_then(|()| self.put(values))
    }

    /// Writes what every Faiss index starts with: the tag, the dimension, the number of rows, two words that Faiss
    /// ignores, whether it is trained, and the metric.
    pub fn head(&mut self, tag: &[u8; 4], rows: usize) -> Result<()> {
        self.put(tag)?;
        self.put(&[self.rows.dim as i32])?;
        self.put(&[rows as i64, 1 << 20, 1 << 20])?;
        self.put(&[1u8])?;
        self.put(&[i32::from(self.rows.metric == Metric::L2)])
    }

    /// Writes all of a flat index but its values.
    pub fn flat_head(&mut self, rows: usize) -> Result<()> {
        self.head(if self.rows.metric == Metric::L2 { b"IxF2" } else { b"IxFI" }, rows)?;
        self.put(&[(rows * self.rows.dim) as u64])
    }

    pub fn rows(&mut self, slots: &[u32]) -> Result<()> {
        self.rows.for_each_piece(slots, |_, values| put(self.out, &values))
    }

    /// Has `inner` write an index whose ids are row numbers. If the real ids differ, it is wrapped in Faiss's map of
    /// ids.
    pub fn with_ids(&mut self, ids: Option<&[u64]>, inner: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let Some(ids) = ids.filter(|ids| !ids.iter().copied().eq(0..ids.len() as u64)) else { return inner(self) };
        self.head(b"IxMp", ids.len())?;
        inner(self)?;
        self.vector(ids)
    }
}
