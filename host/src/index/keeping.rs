//! Choosing where an index keeps its original rows.

use bytes::Bytes;

use crate::base::{Error, KeptRows, Result};
use crate::device::Device;
use crate::io::index_file::{Header, Reader};
use crate::store::{ColumnSpec, FileRows, PAGE_ROWS, RowFormat};

/// The rows go to the device unless that would leave less than one part in this many of the index's size free.
const HEADROOM_SHARE: usize = 16;

/// The format for this many rows of an index that needs them, with the place that the user asked for. If that is none,
/// they are kept on the device if they fit beside `payload`, and else on the host, with a warning.
pub fn place_rows(
    device: &Device,
    format: RowFormat,
    asked: Option<KeptRows>,
    payload: &[ColumnSpec],
    rows: usize,
) -> Result<RowFormat> {
    let [on_device, on_host] = [KeptRows::Device, KeptRows::Host].map(|kept| RowFormat { kept, ..format });
    if let Some(kept) = asked {
        return Ok(RowFormat { kept, ..format });
    }
    let size = |format: RowFormat| ColumnSpec::device_page_bytes(format.columns(payload)) * rows.div_ceil(PAGE_ROWS);
    let needed = size(on_device);
    // If the index would not fit either way, the error is about the usual way.
    if device.has_room_for(needed + needed / HEADROOM_SHARE)? || !device.has_room_for(size(on_host))? {
        return Ok(on_device);
    }
    tracing::warn!(
        "the index would take {needed} bytes on the device, which has too little room, so its rows are kept in host \
         memory and searches are slower: set `keep_rows` to choose for yourself"
    );
    Ok(on_host)
}

/// Refuses a place that a new index cannot keep its rows in.
pub fn check_place(asked: Option<KeptRows>, needs_rows: bool) -> Result<()> {
    match asked {
        Some(KeptRows::File) => Err(Error::invalid("keep_rows", "can be `file` only in `open`: save the index first")),
        Some(KeptRows::None) if needs_rows => {
            Err(Error::invalid("keep_rows", "cannot be `none`, since this kind of index ranks by its rows"))
        }
        _ => Ok(()),
    }
}

/// An index file that is being read, and where its rows are to go.
pub struct Opening<'a, 'b> {
    pub device: &'a Device,
    pub header: Header,
    pub input: &'a mut Reader<'b>,
    pub keep_rows: Option<KeptRows>,
    /// The whole file, if the rows are to stay in it.
    pub mapped: Option<Bytes>,
    /// Where the rows of each piece so far start in the file.
    pub piece_starts: Vec<usize>,
}

impl Opening<'_, '_> {
    /// The rows that the header claims, as far as the file's size bears that out, since a damaged one may claim any
    /// number. `row_bytes` is what the file has for each.
    pub fn credible_rows(&self, row_bytes: usize) -> usize {
        self.header.rows.min(self.input.known_bytes as usize / row_bytes)
    }

    /// The next piece's rows, of which there must be this many.
    pub fn read_rows(&mut self, rows: usize) -> Result<&[u8]> {
        self.piece_starts.push(self.input.next_payload_start());
        self.input.sized(b"ROWS", rows * self.header.row_bytes())
    }

    /// The rows that have been read, if they are to stay in the file.
    pub fn file_rows(&self) -> Option<FileRows> {
        self.mapped.clone().map(|file| FileRows {
            file,
            piece_starts: self.piece_starts[..].into(),
            piece_rows: self.header.piece_rows,
            row_bytes: self.header.row_bytes(),
            page_starts: None,
        })
    }
}
