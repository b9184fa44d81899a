//! Saving any kind of index, and reading what ends the file of any kind.

use std::io::Write;

use super::calibration::Calibrations;
use super::guarded::Snapshot;
use super::state::IndexState;
use crate::base::{Error, ExportFormat, KeptRows, Result};
use crate::io::index_file::{Header, Reader, Writer, corrupt};
use crate::store::{Catalog, RowView};

impl Snapshot<dyn IndexState> {
    pub fn save_to(&self, writer: &mut dyn Write) -> Result<()> {
        let RowView { metric, dim, len, .. } = self.state.rows();
        let format = self.state.store().format;
        let header = Header::new(self.state.info().kind, metric, format.element, dim, len, self.meta.next_id);
        let mut out = Writer::new(writer, &header, &self.meta.metadata, &self.meta.column_names)?;
        self.state.write(&header, &mut out)?;
        self.meta.catalog.write(&mut out)?;
        self.meta.calibrations.write(format.kept != KeptRows::None, &mut out)?;
        out.section::<u8>(b"DONE", &[])?;
        writer.flush().map_err(Error::unnamed_io)
    }

    pub fn export(&self, format: ExportFormat, out: &mut dyn Write) -> Result<()> {
        self.state.export(format, out)?;
        if !self.meta.catalog.is_empty() {
            tracing::warn!("the exported file has the rows' ids, and not their keys or their labels");
        }
        Ok(())
    }
}

/// Reads the sections that follow the rows into the index that was made of those.
pub fn read_ending<T: IndexState>(index: &mut Snapshot<T>, input: &mut Reader) -> Result<()> {
    if input.version >= 4 {
        let RowView { len, dim, .. } = index.state.rows();
        index.meta.catalog = Catalog::read(len, input)?;
        if !index.meta.catalog.is_empty() && !index.meta.catalog.suits(&index.ids()?) {
            return Err(corrupt("its keys or its labels are not those of its rows' ids"));
        }
        index.meta.calibrations = Calibrations::read(index.state.store().format.kept != KeptRows::None, dim, input)?;
    }
    input.values::<u8>(b"DONE", 0).map(drop)
}
