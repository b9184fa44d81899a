//! The parts of a Faiss file. Each kind of index puts them together.

use std::io::Write;

use bytemuck::Pod;

use super::{ExportFormat, for_each_piece, put};
use crate::index::Engine;
use crate::{Metric, Result};

pub struct FaissWriter<'a> {
    out: &'a mut dyn Write,
    index: &'a dyn Engine,
}

impl<'a> FaissWriter<'a> {
    pub fn new(out: &'a mut dyn Write, index: &'a dyn Engine) -> Result<Self> {
        if index.metric() == Metric::Cosine {
            return Err(ExportFormat::Faiss.refuse("the metric `cosine`: scale the rows to unit length, and use `ip`"));
        }
        Ok(Self { out, index })
    }

    pub fn put<T: Pod>(&mut self, values: &[T]) -> Result<()> {
        put(self.out, values)
    }

    /// Values after their count.
    pub fn vector<T: Pod>(&mut self, values: &[T]) -> Result<()> {
        self.put(&[values.len() as u64]).and_then(|()| self.put(values))
    }

    /// The tag, the dimension, the rows, two words that Faiss ignores, whether it is trained, and the metric.
    pub fn head(&mut self, tag: &[u8; 4], rows: usize) -> Result<()> {
        self.put(tag)?;
        self.put(&[self.index.dim() as i32])?;
        self.put(&[rows as i64, 1 << 20, 1 << 20])?;
        self.put(&[1u8])?;
        self.put(&[i32::from(self.index.metric() == Metric::L2)])
    }

    /// All of a flat index but its values.
    pub fn flat_head(&mut self, rows: usize) -> Result<()> {
        self.head(if self.index.metric() == Metric::L2 { b"IxF2" } else { b"IxFI" }, rows)?;
        self.put(&[(rows * self.index.dim()) as u64])
    }

    pub fn rows(&mut self, slots: &[u32]) -> Result<()> {
        for_each_piece(self.index, slots, |_, values| put(self.out, &values))
    }

    /// Has `inner` write an index whose ids are row numbers, and maps those to any others.
    pub fn with_ids(&mut self, ids: Option<&[u64]>, inner: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let Some(ids) = ids.filter(|ids| !ids.iter().copied().eq(0..ids.len() as u64)) else { return inner(self) };
        self.head(b"IxMp", ids.len())?;
        inner(self)?;
        self.vector(ids)
    }
}
