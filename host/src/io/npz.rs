//! NumPy's archives: zip files of `.npy`s, stored or deflated.

use std::io::{Cursor, Read};

use bytes::Bytes;
use zip::{CompressionMethod, ZipArchive};

use super::array::{Array, Kind, Table};
use super::container::{Container, Entry};
use super::flaw::Outcome;
use super::headers::{self, MAX_INFLATION};
use crate::base::Result;

pub struct Npz {
    file: Bytes,
    archive: ZipArchive<Cursor<Bytes>>,
}

impl Npz {
    pub fn open(file: Bytes) -> Outcome<Self> {
        let archive = ZipArchive::new(Cursor::new(file.clone()));
        Ok(Self { archive: archive.map_err(|error| format!("it is truncated, or no .npz: {error}"))?, file })
    }

    fn header(&self, name: &str) -> Outcome<Table> {
        let mut archive = self.archive.clone();
        let mut start = Vec::new();
        let member = archive.by_name(&format!("{name}.npy"))?;
        let size = member.size();
        let stored = member.compressed_size();
        if stored > self.file.len() as u64 || size > stored * MAX_INFLATION {
            return Err(format!("it claims {size} bytes, which the file cannot hold").into());
        }
        member.take(headers::MAX_NPY_HEADER as u64).read_to_end(&mut start)?;
        headers::npy(&start, size as usize)
    }
}

impl Container for Npz {
    fn entries(&self) -> Outcome<Vec<Entry>> {
        let names = self.archive.file_names().collect::<Result<Vec<_>, _>>()?;
        let entries = names.iter().filter_map(|name| name.strip_suffix(".npy")).map(|name| {
            // The only array is tried even if it is damaged, so that its error is the one reported.
            let unreadable = (if names.len() == 1 { 2 } else { 0 }, true);
            // Booleans beside other arrays are seldom what is wanted, so they are read only by name.
            let header = self.header(name).ok().filter(|table| table.number.0 != Kind::Flag || names.len() == 1);
            let (rank, is_integer) = header.map_or(unreadable, |table| (table.rank, table.number.0 != Kind::Float));
            Entry { name: name.into(), rank, is_integer, ..Entry::default() }
        });
        Ok(entries.collect())
    }

    fn load(&self, name: &str) -> Outcome<Array> {
        let table = self.header(name)?;
        let mut archive = self.archive.clone();
        let mut member = archive.by_name(&format!("{name}.npy"))?;
        let size = member.size() as usize;
        let bytes = match member.data_start().filter(|_| member.compression() == CompressionMethod::Stored) {
            Some(start) => {
                self.file.slice(self.file.len().min(start as usize)..self.file.len().min(start as usize + size))
            }
            None => {
                let mut bytes = Vec::new();
                bytes.try_reserve_exact(size).map_err(|_| "it does not fit in host memory")?;
                member.by_ref().take(size as u64).read_to_end(&mut bytes)?;
                bytes.into()
            }
        };
        if bytes.len() != size || crc32fast::hash(&bytes) != member.crc32() {
            return Err("it is damaged: its checksum is wrong".into());
        }
        Ok(Array { bytes, table })
    }
}
