//! Growable storage in pages of one tile of rows. Each thing that is kept for a row lies in a plane of its own.

use nearwarp_kernels::score::TILE_ROWS;
use nearwarp_simt::{Global, Word};

use crate::device::{Buffer, Work};
use crate::matrix::{RowSet, copy_rows};
use crate::{Device, Error, Result};

pub const PAGE_ROWS: usize = TILE_ROWS as usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Plane {
    Rows,
    Tiles,
    Codes,
    UpperBiases,
    LowerBiases,
    Widths,
    InverseNorms,
    Ids,
    /// One word for each page.
    Positions,
}

#[derive(Clone, Copy, Debug)]
pub struct PlaneSpec {
    pub plane: Plane,
    pub page_bytes: usize,
    pub on_host: bool,
}

impl Plane {
    /// On the device, with this many bytes for each row.
    pub fn of(self, row_bytes: usize) -> PlaneSpec {
        PlaneSpec { plane: self, page_bytes: row_bytes * PAGE_ROWS, on_host: false }
    }
}

enum Memory {
    Device(Buffer),
    Host(Vec<u8>),
}

pub struct Planes {
    device: Device,
    /// Pages that there is room for.
    pub capacity: usize,
    planes: Vec<(PlaneSpec, Memory)>,
}

impl Planes {
    pub fn new(device: &Device, specs: impl IntoIterator<Item = PlaneSpec>, capacity: usize) -> Result<Self> {
        let allocate = |spec: PlaneSpec| {
            let bytes = capacity.saturating_mul(spec.page_bytes);
            let refuse = |()| Error::invalid("rows", format!("{bytes} bytes for them do not fit in host memory"));
            Ok(match spec.on_host {
                true => (spec, Memory::Host(bytemuck::try_zeroed_vec(bytes).map_err(refuse)?)),
                false => (spec, Memory::Device(device.allocate::<u8>(bytes)?)),
            })
        };
        Ok(Self { device: device.clone(), capacity, planes: specs.into_iter().map(allocate).collect::<Result<_>>()? })
    }

    /// Planes of another capacity that start with these pages.
    pub fn copy(&self, pages: &[u32], capacity: usize) -> Result<Self> {
        assert!(pages.len() <= capacity && pages.iter().all(|page| (*page as usize) < self.capacity));
        let mut copy = Self::new(&self.device, self.planes.iter().map(|(spec, _)| *spec), capacity)?;
        self.device.blocking(|work| {
            let chosen = work.upload_new(pages)?;
            self.planes.iter().zip(&mut copy.planes).try_for_each(|((spec, from), (_, to))| match (from, to) {
                (Memory::Device(from), Memory::Device(to)) => {
                    let (from, to) = (RowSet::new(from, spec.page_bytes).at(&chosen), RowSet::new(to, spec.page_bytes));
                    // SAFETY: both sides have these pages, as was checked above.
                    unsafe { copy_rows(&from, &to, pages.len(), spec.page_bytes, work) }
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

    fn find(&self, plane: Plane) -> Option<&(PlaneSpec, Memory)> {
        self.planes.iter().find(|(spec, _)| spec.plane == plane)
    }

    /// 0 if there is no such plane.
    pub fn row_bytes(&self, plane: Plane) -> usize {
        self.find(plane).map_or(0, |(spec, _)| spec.page_bytes / PAGE_ROWS)
    }

    pub fn on_device(&self, plane: Plane) -> Option<&Buffer> {
        if let Some((_, Memory::Device(buffer))) = self.find(plane) { Some(buffer) } else { None }
    }

    pub fn on_host(&self, plane: Plane) -> Option<&[u8]> {
        if let Some((_, Memory::Host(bytes))) = self.find(plane) { Some(bytes) } else { None }
    }

    /// Absent unless the plane is on the device.
    pub fn view<T: Word>(&self, plane: Plane, work: &mut Work) -> Global<T> {
        work.view_if(self.on_device(plane))
    }

    /// Writes rows to their slots, if the plane is on the host.
    pub fn write_on_host<'a>(&mut self, plane: Plane, rows: impl Iterator<Item = (u32, impl AsRef<[u8]> + 'a)>) {
        let Some((spec, Memory::Host(bytes))) = self.planes.iter_mut().find(|(spec, _)| spec.plane == plane) else {
            return;
        };
        let row_bytes = spec.page_bytes / PAGE_ROWS;
        rows.for_each(|(slot, row)| bytes[slot as usize * row_bytes..][..row_bytes].copy_from_slice(row.as_ref()));
    }

    /// Copies rows from slot to slot, if the plane is on the host.
    pub fn move_on_host(&mut self, plane: Plane, moves: impl Iterator<Item = (u32, u32)>) {
        let row_bytes = self.row_bytes(plane);
        if let Some((_, Memory::Host(bytes))) = self.planes.iter_mut().find(|(spec, _)| spec.plane == plane) {
            moves.for_each(|(from, to)| {
                bytes.copy_within(from as usize * row_bytes..(from as usize + 1) * row_bytes, to as usize * row_bytes)
            });
        }
    }

    /// The rows in some slots, wherever the plane is.
    pub fn read(&self, plane: Plane, slots: &[u32]) -> Result<Vec<u8>> {
        assert!(slots.iter().all(|slot| (*slot as usize) < self.capacity * PAGE_ROWS));
        let row_bytes = self.row_bytes(plane);
        match &self.find(plane).expect("the caller knows its planes").1 {
            Memory::Host(bytes) => {
                let mut rows = Vec::with_capacity(slots.len() * row_bytes);
                slots.iter().for_each(|slot| rows.extend_from_slice(&bytes[*slot as usize * row_bytes..][..row_bytes]));
                Ok(rows)
            }
            Memory::Device(buffer) => self.device.blocking(|work| {
                let (chosen, rows) = (work.upload_new(slots)?, self.device.allocate::<u8>(slots.len() * row_bytes)?);
                let (from, to) = (RowSet::new(buffer, row_bytes).at(&chosen), RowSet::new(&rows, row_bytes));
                // SAFETY: the slots were checked above, and the copy has room for them.
                unsafe { copy_rows(&from, &to, slots.len(), row_bytes, work) }?;
                work.read(&rows)
            }),
        }
    }

    pub fn device_bytes(&self) -> usize {
        self.planes.iter().filter(|(spec, _)| !spec.on_host).map(|(spec, _)| spec.page_bytes * self.capacity).sum()
    }
}
