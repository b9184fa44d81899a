//! Saving any kind of index.

use std::io::Write;

use super::guarded::Snapshot;
use super::state::IndexState;
use crate::base::{Error, Result};
use crate::io::index_file::{Header, Writer};
use crate::store::RowView;

impl Snapshot<dyn IndexState> {
    pub fn save_to(&self, writer: &mut dyn Write) -> Result<()> {
        let RowView { metric, dim, len, .. } = self.state.rows();
        let storage = self.state.store().format.element;
        let header = Header::new(self.state.info().kind, metric, storage, dim, len, self.meta.next_id);
        let mut out = Writer::new(writer, &header, &self.meta.metadata, &self.meta.column_names)?;
        self.state.write(&header, &mut out)?;
        out.section::<u8>(b"DONE", &[])?;
        writer.flush().map_err(Error::unnamed_io)
    }
}
