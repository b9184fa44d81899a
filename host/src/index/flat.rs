//! The flat index, which is nothing more than packed rows.

use std::fmt::Debug;
use std::io::Write;

use super::state::{IndexInfo, IndexState};
use crate::algo::{OnProgress, PackedRows, Searchable, added_rows, search_to_host};
use crate::backend::ops_of;
use crate::base::{ExportFormat, IndexKind, Result};
use crate::data::{Matrix, MatrixView, Neighbors};
use crate::device::Device;
use crate::io::export::ExportedRows;
use crate::io::faiss::FaissWriter;
use crate::io::index_file::{DenseSections, Header, Reader, Writer};
use crate::ops::{ExactRows, Request};
use crate::store::{Change, Compaction};

impl IndexState for PackedRows {
    fn info(&self) -> IndexInfo {
        let device_bytes = self.matrix.bytes_held() + self.extra_bytes();
        IndexInfo { kind: IndexKind::Flat, storage: self.matrix.element_type(), device_bytes }
    }

    fn exact_rows<'a>(&'a self, request: &'a Request) -> Option<ExactRows<'a>> {
        Some(self.exact(request.selection.as_deref()))
    }

    fn search(&self, request: &Request, queries: MatrixView, on_progress: OnProgress) -> Result<Neighbors> {
        search_to_host(self, request, queries, on_progress)
    }

    fn describe(&self, request: &Request) -> Result<Box<dyn Debug>> {
        Ok(ops_of(self.matrix.device()).describe_top_k(self.exact(request.selection.as_deref()), request))
    }

    fn fetch(&self, slots: &[u32]) -> Result<Matrix> {
        self.matrix.gather(slots)?.to_host()
    }

    fn apply(&mut self, change: Change) -> Result<()> {
        let added = added_rows(change, &self.matrix)?;
        let compaction = Compaction::new(self.matrix.device(), self.matrix.rows(), change)?;
        let matrix = compaction.rows(&self.matrix, added.as_ref(), 1)?;
        let ids = compaction.ids(self.ids.as_ref(), change.added.map(|(_, ids)| ids))?;
        let changed = Self::new(matrix, ids, self.rows().metric);
        // The old rows were checked before, so a bad value is in a new one.
        *self = changed.map_err(|error| error.about("rows", |row| row - compaction.kept))?;
        Ok(())
    }

    fn write(&self, header: &Header, out: &mut Writer) -> Result<()> {
        DenseSections { rows: self.matrix.clone(), ids: self.ids.clone(), edges: None }.write(header, out)
    }

    fn export(&self, format: ExportFormat, rows: ExportedRows, out: &mut dyn Write) -> Result<()> {
        if format != ExportFormat::Faiss {
            return Err(format.refuse("a flat index: export it to faiss, or build a CAGRA index"));
        }
        let ids = self.ids.as_ref().map(|ids| self.matrix.device().read(ids)).transpose()?;
        FaissWriter::new(out, rows)?.with_ids(ids.as_deref(), |out| {
            out.flat_head(self.matrix.rows())?;
            out.rows(&Vec::from_iter(0..self.matrix.rows() as u32))
        })
    }
}

/// Reads the sections of a flat index that follow the header.
pub fn read_flat(device: &Device, header: &Header, input: &mut Reader) -> Result<PackedRows> {
    let DenseSections { rows, ids, .. } = DenseSections::read(device, header, None, input)?;
    PackedRows::new(rows, ids, header.metric)
}
