//! Index files. `docs/format.md` describes them byte by byte.

mod dense;
mod header;
mod sections;

use std::fs::File;
use std::io::{BufReader, Read, Write};
use std::path::Path;

pub(crate) use self::dense::Dense;
pub(crate) use self::header::{Header, Kind, code_of, from_code};
pub(crate) use self::sections::{Reader, Writer, corrupt};
use crate::cagra::Cagra;
use crate::device::Guarded;
use crate::flat::Flat;
use crate::index::{Engine, Roster};
use crate::ivf::Ivf;
use crate::{CagraIndex, Device, Error, FlatIndex, Index, IvfFlatIndex, IvfPqIndex, Result};

/// Opens an index file of any kind, whichever device it was saved from. Results are the same as before the save.
///
/// ```
/// use nearwarp::{Device, FlatIndex, FlatParams, Index, Matrix, Metric};
///
/// # let folder = tempfile::tempdir()?;
/// let base = Matrix::new(vec![0.0f32, 5.0, 9.0], 1)?;
/// let index = FlatIndex::build(&Device::auto()?, &base, None, &FlatParams::new(Metric::L2))?;
/// index.save(folder.path().join("base.nw"))?;
/// let opened = nearwarp::open(index.device(), folder.path().join("base.nw"))?;
/// assert!(matches!(opened, Index::Flat(_)) && opened.len() == 3);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn open(device: &Device, path: impl AsRef<Path>) -> Result<Index> {
    let open = || {
        let file = File::open(&path).map_err(Error::unnamed_io)?;
        let len = file.metadata().map_err(Error::unnamed_io)?.len();
        read(device, &mut Reader::new(&mut BufReader::new(file), len)?)
    };
    open().map_err(|error| error.in_file(path.as_ref()))
}

/// The same from any reader, which is left just past the index.
pub fn open_from(device: &Device, mut reader: impl Read) -> Result<Index> {
    read(device, &mut Reader::new(&mut reader, 0)?)
}

fn read(device: &Device, input: &mut Reader) -> Result<Index> {
    fn guarded<E: Engine>(mut index: E, roster: Roster) -> Guarded<E> {
        *index.roster_mut() = roster;
        Guarded::new(&index.device().clone(), index)
    }
    let header = Header::read(input)?;
    let mut roster = Roster::new(header.next_id, input.section(b"META")?.to_vec());
    roster.column_names = input.column_names(header.dim)?;
    let index = match header.kind {
        Kind::Flat => Flat::read(device, &header, input).map(|index| FlatIndex(guarded(index, roster)).into()),
        Kind::IvfFlat => Ivf::read(device, &header, input).map(|index| IvfFlatIndex(guarded(index, roster)).into()),
        Kind::IvfPq => Ivf::read(device, &header, input).map(|index| IvfPqIndex(guarded(index, roster)).into()),
        Kind::Cagra => Cagra::read(device, &header, input).map(|index| CagraIndex(guarded(index, roster)).into()),
    };
    let index = index.map_err(|error| match error {
        Error::InvalidArgument { .. } | Error::BadValue { .. } | Error::LimitExceeded { .. } => corrupt(error),
        other => other,
    })?;
    input.values::<u8>(b"DONE", 0).map(|_| index)
}

impl dyn Engine {
    pub(crate) fn save_to(&self, writer: &mut dyn Write) -> Result<()> {
        let mut out = Writer::new(writer, &self.roster().metadata, &self.roster().column_names);
        self.write(&mut out)?;
        out.section::<u8>(b"DONE", &[])?;
        writer.flush().map_err(Error::unnamed_io)
    }
}
