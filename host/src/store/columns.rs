//! Growable storage in pages of 256 rows. Each thing that is kept for a row lies in a column of its own.

use super::tiles::PAGE_ROWS;
use crate::base::{Error, Result};
use crate::device::{Buffer, Device, RowSet};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Column {
    Rows,
    Tiles,
    Codes,
    UpperBiases,
    LowerBiases,
    Widths,
    InverseNorms,
    Ids,
    /// The position of each page's first row. It has one entry for a page, and not one for a row.
    Positions,
}

#[derive(Clone, Copy, Debug)]
pub struct ColumnSpec {
    pub column: Column,
    pub page_bytes: usize,
    pub on_host: bool,
}

impl Column {
    /// This column on the device, with this many bytes for each row.
    pub fn of(self, row_bytes: usize) -> ColumnSpec {
        ColumnSpec { column: self, page_bytes: row_bytes * PAGE_ROWS, on_host: false }
    }
}

enum Memory {
    Device(Buffer<u8>),
    Host(Vec<u8>),
}

pub struct Columns {
    device: Device,
    /// The number of pages that there is room for.
    pub capacity: usize,
    columns: Vec<(ColumnSpec, Memory)>,
}

impl Columns {
    pub fn new(device: &Device, specs: impl IntoIterator<Item = ColumnSpec>, capacity: usize) -> Result<Self> {
        let allocate = |spec: ColumnSpec| {
            let bytes = capacity.saturating_mul(spec.page_bytes);
            let refuse = |()| Error::invalid("rows", format!("{bytes} bytes for them do not fit in host memory"));
            Ok(match spec.on_host {
                true => (spec, Memory::Host(bytemuck::try_zeroed_vec(bytes).map_err(refuse)?)),
                false => (spec, Memory::Device(device.allocate::<u8>(bytes)?)),
            })
        };
        Ok(Self { device: device.clone(), capacity, columns: specs.into_iter().map(allocate).collect::<Result<_>>()? })
    }

    /// New columns with room for `capacity` pages, which start with copies of these pages.
    pub fn copy(&self, pages: &[u32], capacity: usize) -> Result<Self> {
        assert!(pages.len() <= capacity && pages.iter().all(|page| (*page as usize) < self.capacity));
        let mut copy = Self::new(&self.device, self.columns.iter().map(|(spec, _)| *spec), capacity)?;
        self.device.blocking(|work| {
            let chosen = work.upload_new(pages)?;
            self.columns.iter().zip(&mut copy.columns).try_for_each(|((spec, from), (_, to))| match (from, to) {
                (Memory::Device(from), Memory::Device(to)) => {
                    let from = RowSet::new(from, spec.page_bytes).at(&chosen);
                    let to = RowSet::new(to, spec.page_bytes);
                    // SAFETY: both sides have these pages, as was checked above.
                    unsafe { work.copy_rows(&from, &to, pages.len(), spec.page_bytes) }
                }
                (Memory::Host(from), Memory::Host(to)) => {
                    for (to, page) in to.chunks_mut(spec.page_bytes).zip(pages) {
                        to.copy_from_slice(&from[*page as usize * spec.page_bytes..][..spec.page_bytes]);
                    }
                    Ok(())
                }
                _ => unreachable!("both were made from the same specs"),
            })
        })?;
        Ok(copy)
    }

    fn find(&self, column: Column) -> Option<&(ColumnSpec, Memory)> {
        self.columns.iter().find(|(spec, _)| spec.column == column)
    }

    /// The bytes of one row in a column, or 0 if there is no such column.
    pub fn row_bytes(&self, column: Column) -> usize {
        self.find(column).map_or(0, |(spec, _)| spec.page_bytes / PAGE_ROWS)
    }

    /// A column as values of type `T`, if it is on the device.
    pub fn on_device<T>(&self, column: Column) -> Option<Buffer<T>> {
        if let Some((_, Memory::Device(buffer))) = self.find(column) { Some(buffer.cast()) } else { None }
    }

    pub fn on_host(&self, column: Column) -> Option<&[u8]> {
        if let Some((_, Memory::Host(bytes))) = self.find(column) { Some(bytes) } else { None }
    }

    /// Writes rows to their slots, if the column is on the host.
    pub fn write_on_host<'a>(&mut self, column: Column, rows: impl Iterator<Item = (u32, impl AsRef<[u8]> + 'a)>) {
        let Some((spec, Memory::Host(bytes))) = self.columns.iter_mut().find(|(spec, _)| spec.column == column) else {
            return;
        };
        let row_bytes = spec.page_bytes / PAGE_ROWS;
        rows.for_each(|(slot, row)| bytes[slot as usize * row_bytes..][..row_bytes].copy_from_slice(row.as_ref()));
    }

    /// Copies rows from slot to slot, if the column is on the host.
    pub fn move_on_host(&mut self, column: Column, moves: impl Iterator<Item = (u32, u32)>) {
        let row_bytes = self.row_bytes(column);
        if let Some((_, Memory::Host(bytes))) = self.columns.iter_mut().find(|(spec, _)| spec.column == column) {
            moves.for_each(|(from, to)| {
                bytes.copy_within(from as usize * row_bytes..(from as usize + 1) * row_bytes, to as usize * row_bytes)
            });
        }
    }

    /// Copies the rows in some slots to the host, wherever the column is.
    pub fn read(&self, column: Column, slots: &[u32]) -> Result<Vec<u8>> {
        assert!(slots.iter().all(|slot| (*slot as usize) < self.capacity * PAGE_ROWS));
        let row_bytes = self.row_bytes(column);
        match &self.find(column).expect("the caller knows its columns").1 {
            Memory::Host(bytes) => {
                let mut rows = Vec::with_capacity(slots.len() * row_bytes);
                slots.iter().for_each(|slot| rows.extend_from_slice(&bytes[*slot as usize * row_bytes..][..row_bytes]));
                Ok(rows)
            }
            Memory::Device(buffer) => self.device.blocking(|work| {
                let chosen = work.upload_new(slots)?;
                let rows = self.device.allocate::<u8>(slots.len() * row_bytes)?;
                let from = RowSet::new(buffer, row_bytes).at(&chosen);
                let to = RowSet::new(&rows, row_bytes);
                // SAFETY: the slots were checked above, and the copy has room for them.
                unsafe { work.copy_rows(&from, &to, slots.len(), row_bytes) }?;
                work.read(&rows)
            }),
        }
    }

    pub fn device_bytes(&self) -> usize {
        self.columns.iter().filter(|(spec, _)| !spec.on_host).map(|(spec, _)| spec.page_bytes * self.capacity).sum()
    }
}
