//! The sections of an index that keeps one row in each slot.

use super::header::Header;
use super::sections::{Reader, Writer};
use crate::base::Result;
use crate::data::{DeviceMatrix, Layout};
use crate::device::{Buffer, Device, RowSet, Work};

pub struct DenseSections {
    pub rows: DeviceMatrix,
    /// Absent if the ids are the rows' numbers.
    pub ids: Option<Buffer<u64>>,
    /// A graph's edges, with their number for each row.
    pub edges: Option<(Buffer<u32>, usize)>,
}

impl DenseSections {
    pub fn write(&self, header: &Header, out: &mut Writer) -> Result<()> {
        let device = self.rows.device();
        let mut staged = Vec::new();
        let mut write_from_device = |tag, part: Buffer<u8>, out: &mut Writer, work: &mut Work| {
            staged.resize(part.len(), 0);
            work.download(&part, &mut staged)?;
            out.section(tag, &staged)
        };
        let row_bytes = header.row_bytes();
        let longest_piece = header.pieces().next().unwrap_or_default().len();
        let dense_rows = device.allocate::<u8>(longest_piece * row_bytes)?;
        device.blocking(|work| {
            for piece in header.pieces() {
                match &self.ids {
                    Some(ids) => write_from_device(b"IDS ", ids.slice(piece.clone()).cast(), out, work)?,
                    None => out.section(b"IDS ", &Vec::from_iter(piece.start as u64..piece.end as u64))?,
                }
                let from = self.rows.slice(piece.clone()).row_set();
                // SAFETY: there is room for the longest piece.
                unsafe { work.copy_rows(&from, &RowSet::new(&dense_rows, row_bytes), piece.len(), row_bytes) }?;
                write_from_device(b"ROWS", dense_rows.slice(0..piece.len() * row_bytes), out, work)?;
                if let Some((edges, degree)) = &self.edges {
                    write_from_device(
                        b"EDGE",
                        edges.slice(piece.start * degree..piece.end * degree).cast(),
                        out,
                        work,
                    )?;
                }
            }
            Ok(())
        })
    }

    /// Reads the sections, with edges if a degree is given. The rows' values are yet to be checked.
    pub fn read(device: &Device, header: &Header, degree: Option<usize>, input: &mut Reader) -> Result<Self> {
        let row_bytes = header.row_bytes();
        let growing =
            |bytes_per_row: usize| Growing::new(device, header.rows * bytes_per_row, input.known_bytes as usize);
        let mut ids = Vec::<u64>::new();
        let mut rows = growing(row_bytes)?;
        let mut edges = growing(4 * degree.unwrap_or(0))?;
        device.blocking(|work| {
            for piece in header.pieces() {
                ids.extend(input.values::<u64>(b"IDS ", piece.len())?);
                rows.push(input.sized(b"ROWS", piece.len() * row_bytes)?, work)?;
                if let Some(degree) = degree {
                    edges.push(
                        bytemuck::cast_slice(&input.numbers(b"EDGE", piece.len() * degree, header.rows)?),
                        work,
                    )?;
                }
            }
            Ok(())
        })?;
        header.check_ids(&ids)?;
        let are_row_numbers = ids.iter().copied().eq(0..header.rows as u64);
        Ok(Self {
            rows: DeviceMatrix::assemble(device, rows.buffer, Layout::dense(header.rows, header.dim, header.storage)),
            ids: if are_row_numbers { None } else { Some(device.upload(&ids)?) },
            edges: degree.map(|degree| (edges.buffer.cast(), degree)),
        })
    }
}

/// Device memory for the `total` bytes that a file claims to have. A damaged file may claim any number, so the memory
/// is never much more than the file has shown that it holds.
struct Growing {
    buffer: Buffer<u8>,
    len: usize,
    total: usize,
}

impl Growing {
    fn new(device: &Device, total: usize, known: usize) -> Result<Self> {
        Ok(Self { buffer: device.allocate(total.min(known))?, len: 0, total })
    }

    fn push(&mut self, bytes: &[u8], work: &mut Work) -> Result<()> {
        /// The old bytes are copied as rows of this length, so that many threads share them.
        const PAGE: usize = 4096;
        let end = self.len + bytes.len();
        if end > self.buffer.len() {
            let larger = work.device.allocate(self.total.min(4 * end))?;
            let pages = self.len / PAGE;
            let rest = self.len % PAGE;
            let pages_from = |buffer: &Buffer<u8>, start: usize| RowSet::new(&buffer.slice(start..self.len), PAGE);
            for (start, count, row_bytes) in [(0, pages, PAGE), (PAGE * pages, usize::from(rest > 0), rest)] {
                // SAFETY: both buffers have `len` bytes.
                unsafe {
                    work.copy_rows(&pages_from(&self.buffer, start), &pages_from(&larger, start), count, row_bytes)
                }?;
            }
            self.buffer = larger;
        }
        work.upload(&self.buffer.slice(self.len..end), bytes)?;
        self.len = end;
        Ok(())
    }
}
