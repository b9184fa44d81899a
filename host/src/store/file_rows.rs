//! Rows that stay in an index file.

use std::sync::Arc;

use bytes::Bytes;
use rayon::prelude::*;

use super::tiles::PAGE_ROWS;
use crate::base::{NO_SLOT, parallel};

/// The rows of a mapped file, which come in pieces of equal length.
#[derive(Clone, Debug)]
pub struct FileRows {
    pub file: Bytes,
    /// Where each piece's rows start in the file.
    pub piece_starts: Arc<[usize]>,
    pub piece_rows: usize,
    pub row_bytes: usize,
    /// For inverted lists, the number in the file of each page's first row. If this is absent, slot `s` holds row `s`.
    pub page_starts: Option<Arc<[u32]>>,
}

impl FileRows {
    /// The rows in some slots, one after another. `NO_SLOT` gives a row of zeros.
    pub fn gather(&self, slots: &[u32]) -> Vec<u8> {
        let mut rows = vec![0; slots.len() * self.row_bytes];
        parallel::for_each(rows.par_chunks_mut(self.row_bytes).zip(slots), 256, |(row, slot)| {
            if *slot != NO_SLOT {
                row.copy_from_slice(self.row(*slot as usize));
            }
        });
        rows
    }

    pub fn row(&self, slot: usize) -> &[u8] {
        let number =
            self.page_starts.as_ref().map_or(slot, |starts| starts[slot / PAGE_ROWS] as usize + slot % PAGE_ROWS);
        let start = self.piece_starts[number / self.piece_rows] + number % self.piece_rows * self.row_bytes;
        &self.file[start..start + self.row_bytes]
    }
}
