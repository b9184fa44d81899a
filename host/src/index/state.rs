//! What each kind of index supplies. Searching, locking, ids and filters are the same for all, and are built on this.

use std::fmt::Debug;
use std::io::Write;

use crate::algo::{OnProgress, Searchable};
use crate::base::{ElementType, ExportFormat, IndexKind, Result};
use crate::data::{Matrix, MatrixView, Neighbors};
use crate::io::export::ExportedRows;
use crate::io::index_file::{Header, Writer};
use crate::ops::{ExactRows, Request};
use crate::store::Change;

/// What an index says about itself, besides its rows.
#[derive(Clone, Copy)]
pub struct IndexInfo {
    pub kind: IndexKind,
    /// The type in which rows are kept.
    pub storage: ElementType,
    pub device_bytes: usize,
}

pub trait IndexState: Searchable {
    fn info(&self) -> IndexInfo;

    /// A blocking search. An index overrides this if some of its searches need more than its queued batches.
    fn search(&self, request: &Request, queries: MatrixView, on_progress: OnProgress) -> Result<Neighbors>;

    /// The rows for an exact search, if the index can scan them all.
    fn exact_rows<'a>(&'a self, request: &'a Request) -> Option<ExactRows<'a>>;

    /// The plan for the first batch of a search, to print.
    #[cfg_attr(not(feature = "unstable"), allow(dead_code))]
    fn describe(&self, request: &Request) -> Result<Box<dyn Debug>>;

    /// Copies the rows in some slots to the host. Each slot holds a row.
    fn fetch(&self, slots: &[u32]) -> Result<Matrix>;

    /// Makes a change, or on an error, leaves the index as it was. The new rows have the index's dimension, and no row
    /// that stays has one of their ids.
    fn apply(&mut self, change: Change) -> Result<()>;

    /// Gives up spare memory, and returns whether that moved any row to another slot.
    fn compact(&mut self) -> Result<bool> {
        Ok(false)
    }

    /// Writes the sections of an index file that follow the header.
    fn write(&self, header: &Header, out: &mut Writer) -> Result<()>;

    fn export(&self, format: ExportFormat, rows: ExportedRows, out: &mut dyn Write) -> Result<()>;
}
