//! The pieces of an index that keeps one row in each slot.

use super::{Header, Reader, Writer};
use crate::device::{Buffer, Work};
use crate::matrix::{Layout, RowSet, copy_rows};
use crate::{Device, DeviceMatrix, Result};

pub struct Dense {
    pub rows: DeviceMatrix,
    /// Absent if they are the rows' numbers.
    pub ids: Option<Buffer>,
    /// With their degree.
    pub edges: Option<(Buffer, usize)>,
}

impl Dense {
    pub fn write(&self, header: &Header, out: &mut Writer) -> Result<()> {
        let (device, mut staged) = (self.rows.device(), Vec::<u8>::new());
        let mut copy = |tag, part: Buffer, out: &mut Writer, work: &mut Work| {
            staged.resize(part.bytes(), 0);
            work.download(&part, &mut staged)?;
            out.section(tag, &staged)
        };
        let (row_bytes, longest) = (header.row_bytes(), header.pieces().next().unwrap_or_default().len());
        let packed = device.allocate::<u8>(longest * row_bytes)?;
        device.blocking(|work| {
            header.pieces().try_for_each(|piece| {
                match &self.ids {
                    Some(ids) => copy(b"IDS ", ids.part::<u64>(piece.clone()), out, work),
                    None => out.section(b"IDS ", &Vec::from_iter(piece.start as u64..piece.end as u64)),
                }?;
                // SAFETY: there is room for the longest piece.
                unsafe {
                    copy_rows(
                        &self.rows.slice(piece.clone()).row_set(),
                        &RowSet::new(&packed, row_bytes),
                        piece.len(),
                        row_bytes,
                        work,
                    )
                }?;
                copy(b"ROWS", packed.part::<u8>(0..piece.len() * row_bytes), out, work)?;
                let Some((edges, degree)) = &self.edges else { return Ok(()) };
                copy(b"EDGE", edges.part::<u32>(piece.start * degree..piece.end * degree), out, work)
            })
        })
    }

    /// The rows' values are yet to be checked.
    pub fn read(device: &Device, header: &Header, degree: Option<usize>, input: &mut Reader) -> Result<Self> {
        let (mut ids, row_bytes) = (Vec::<u64>::new(), header.row_bytes());
        let growing = |each: usize| Growing::new(device, header.rows * each, input.known_bytes as usize);
        let (mut rows, mut edges) = (growing(row_bytes)?, growing(4 * degree.unwrap_or(0))?);
        device.blocking(|work| {
            header.pieces().try_for_each(|piece| {
                ids.extend(input.values::<u64>(b"IDS ", piece.len())?);
                rows.push(input.sized(b"ROWS", piece.len() * row_bytes)?, work)?;
                let Some(degree) = degree else { return Ok(()) };
                edges.push(bytemuck::cast_slice(&input.numbers(b"EDGE", piece.len() * degree, header.rows)?), work)
            })
        })?;
        header.check_ids(&ids)?;
        Ok(Self {
            rows: DeviceMatrix::assemble(device, rows.buffer, Layout::dense(header.rows, header.dim, header.storage)),
            ids: ids.iter().copied().ne(0..header.rows as u64).then(|| device.upload(&ids)).transpose()?,
            edges: degree.map(|degree| (edges.buffer, degree)),
        })
    }
}

/// Device memory for `total` bytes that a file claims. It is never much more than the file has shown that it holds.
struct Growing {
    buffer: Buffer,
    len: usize,
    total: usize,
}

impl Growing {
    fn new(device: &Device, total: usize, known: usize) -> Result<Self> {
        Ok(Self { buffer: device.allocate::<u8>(total.min(known))?, len: 0, total })
    }

    fn push(&mut self, bytes: &[u8], work: &mut Work) -> Result<()> {
        let end = self.len + bytes.len();
        if end > self.buffer.bytes() {
            let larger = work.device.allocate::<u8>(self.total.min(4 * end))?;
            // As rows of a page each, so that many threads copy them.
            let (pages, rest) = (self.len / 4096, self.len % 4096);
            let from = |buffer: &Buffer, start: usize| RowSet::new(&buffer.part::<u8>(start..self.len), 4096);
            for (start, count, row_bytes) in [(0, pages, 4096), (4096 * pages, usize::from(rest > 0), rest)] {
                // SAFETY: both buffers have `len` bytes.
                unsafe { copy_rows(&from(&self.buffer, start), &from(&larger, start), count, row_bytes, work) }?;
            }
            self.buffer = larger;
        }
        work.upload(&self.buffer.part::<u8>(self.len..end), bytes)?;
        self.len = end;
        Ok(())
    }
}
