//! Saving and exporting any kind of index.

use std::io::Write;

use super::guarded::Held;
use super::state::{IndexInfo, IndexState};
use crate::base::{Error, ExportFormat, Result};
use crate::io::export::ExportedRows;
use crate::io::index_file::{Header, Writer};
use crate::store::RowView;

impl Held<dyn IndexState> {
    pub fn save_to(&self, writer: &mut dyn Write) -> Result<()> {
        let RowView { metric, dim, len, .. } = self.state.rows();
        let IndexInfo { kind, storage, .. } = self.state.info();
        let header = Header::new(kind, metric, storage, dim, len, self.meta.next_id);
        let mut out = Writer::new(writer, &header, &self.meta.metadata, &self.meta.column_names)?;
        self.state.write(&header, &mut out)?;
        out.section::<u8>(b"DONE", &[])?;
        writer.flush().map_err(Error::unnamed_io)
    }

    pub fn export(&self, format: ExportFormat, out: &mut dyn Write) -> Result<()> {
        let RowView { metric, dim, .. } = self.state.rows();
        self.state.export(format, ExportedRows { metric, dim, fetch: &|slots| self.state.fetch(slots) }, out)
    }
}
