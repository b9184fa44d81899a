//! Opening our own index files, and importing Faiss's.

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;

use bytes::Bytes;

use super::cagra::CagraIndex;
use super::flat::{FlatIndex, FlatParams};
use super::index::Index;
use super::ivf::{IvfFlatIndex, IvfPqIndex, IvfRabitqIndex};
use crate::base::{ElementType, Error, IndexKind, KeptRows, Result};
use crate::data::{Layout, MatrixView};
use crate::device::Device;
use crate::index::cagra::Cagra;
use crate::index::flat::Flat;
use crate::index::ivf::Ivf;
use crate::index::{Guarded, IndexMeta, IndexState, Opening, Snapshot, check_place, read_ending};
use crate::io::faiss::{read_faiss, take_rows};
use crate::io::index_file::{Header, Reader, corrupt};

/// The settings of [`open_with`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct OpenParams {
    /// Where the rows themselves are kept.
    pub keep_rows: Option<KeptRows>,
}

impl OpenParams {
    /// Everything automatic.
    pub fn new() -> Self {
        Self::default()
    }

    /// Keeps the rows on the device, on the host or in the file. An index of codes may also drop them, and by default
    /// keeps them where it did when it was saved. The other kinds choose as [`FlatParams::keep_rows`] says.
    ///
    /// A file that keeps the rows must not be written to while the index exists. Saving over it is safe, since that
    /// makes a new file.
    pub fn keep_rows(mut self, place: KeptRows) -> Self {
        self.keep_rows = Some(place);
        self
    }
}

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
    open_with(device, path, &OpenParams::new())
}

/// Opens an index file as [`open`] does, with settings.
pub fn open_with(device: &Device, path: impl AsRef<Path>, params: &OpenParams) -> Result<Index> {
    let read_file = || {
        if params.keep_rows == Some(KeptRows::File) {
            let mapped = crate::io::map(path.as_ref())?;
            let mut bytes = &mapped[..];
            let input = &mut Reader::new(&mut bytes, mapped.len() as u64)?;
            return read_index(device, input, params.keep_rows, Some(mapped.clone()));
        }
        let file = File::open(&path).map_err(Error::unnamed_io)?;
        let len = file.metadata().map_err(Error::unnamed_io)?.len();
        read_index(device, &mut Reader::new(&mut BufReader::new(file), len)?, params.keep_rows, None)
    };
    read_file().map_err(|error| error.in_file(path.as_ref()))
}

/// Opens an index as [`open`] does, from any reader. The reader is left just past the index.
pub fn open_from(device: &Device, mut reader: impl Read) -> Result<Index> {
    read_index(device, &mut Reader::new(&mut reader, 0)?, None, None)
}

fn read_index(
    device: &Device,
    input: &mut Reader,
    keep_rows: Option<KeptRows>,
    mapped: Option<Bytes>,
) -> Result<Index> {
    let header = Header::read(input)?;
    check_place(keep_rows.filter(|place| *place != KeptRows::File), !header.kind.has_codes())?;
    let mut meta = IndexMeta::new(header.next_id);
    meta.metadata = input.section(b"META")?.into();
    meta.column_names = input.column_names(header.dim)?.into();
    let opening = &mut Opening { device, header, input, keep_rows, mapped, piece_starts: Vec::new() };
    let index = match header.kind {
        IndexKind::Flat => finish(Flat::read, opening, meta).map(|flat| FlatIndex(flat).into()),
        IndexKind::IvfFlat | IndexKind::IvfPq | IndexKind::IvfRabitq => finish(Ivf::read, opening, meta).map(ivf_index),
        IndexKind::Cagra => finish(Cagra::read, opening, meta).map(|graph| CagraIndex(graph).into()),
    };
    index.map_err(|error| if is_about_values(&error) { corrupt(error) } else { error })
}

/// Reads the sections of one kind of index, and then those that end every file.
fn finish<T: IndexState + 'static>(
    read: fn(&mut Opening) -> Result<T>,
    opening: &mut Opening,
    meta: IndexMeta,
) -> Result<Guarded<T>> {
    let mut index = Snapshot { state: read(opening)?, meta };
    read_ending(&mut index, opening.input)?;
    Ok(Guarded::new(index.state, index.meta))
}

/// Whether an error would blame the caller's arguments, when the values came from a file.
fn is_about_values(error: &Error) -> bool {
    match error {
        Error::InvalidArgument { argument, .. } => *argument != "keep_rows",
        _ => matches!(error, Error::BadValue { .. } | Error::LimitExceeded { .. }),
    }
}

fn ivf_index(ivf: Guarded<Ivf>) -> Index {
    match ivf.snapshot().state.file.encoding.kind() {
        IndexKind::IvfPq => IvfPqIndex(ivf).into(),
        IndexKind::IvfRabitq => IvfRabitqIndex(ivf).into(),
        _ => IvfFlatIndex(ivf).into(),
    }
}

/// Reads a flat, IVF-Flat or IVF-PQ index from a file that Faiss wrote, with its ids, lists and codes as they are.
///
/// Of an index with a scalar quantizer, plain PQ, OPQ or HNSW, it takes the rows and the ids into a flat index, and warns.
///
/// ```
/// use nearwarp::{Device, ExportFormat, FlatIndex, FlatParams, Matrix, Metric};
///
/// # let folder = tempfile::tempdir()?;
/// let device = Device::auto()?;
/// let path = folder.path().join("base.faiss");
/// let base = Matrix::new(vec![1.0f32, 2.0], 1)?;
/// FlatIndex::build(&device, &base, Some(&[7, 9]), &FlatParams::new(Metric::L2))?.export(&path, ExportFormat::Faiss)?;
/// assert_eq!(nearwarp::import(&device, &path)?.get(&[9])?.to_f32_vec(), [2.0]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn import(device: &Device, path: impl AsRef<Path>) -> Result<Index> {
    let path = path.as_ref();
    import_faiss(device, &crate::io::map(path)?, path).map_err(|error| match is_about_values(&error) {
        true => Error::BadFile { path: path.into(), problem: error.to_string() },
        false => error.in_file(path),
    })
}

fn import_faiss(device: &Device, file: &[u8], path: &Path) -> Result<Index> {
    let Ok(source) = read_faiss(file) else {
        let taken = take_rows(file)?;
        tracing::warn!(
            "{}: no kind of index here stores its rows as this one does, so they go into a flat index; to get another \
             kind, build it from this file",
            path.display()
        );
        taken.warn_if_lossy(path);
        let rows = MatrixView::new(&taken.values, taken.dim)?;
        return FlatIndex::build(device, rows, taken.ids.as_deref(), &FlatParams::new(taken.metric)).map(Index::from);
    };
    if let Some(lists) = &source.lists {
        let (ivf, next_id) = Ivf::from_faiss(device, &source, lists)?;
        return Ok(ivf_index(Guarded::new(ivf, IndexMeta::new(next_id))));
    }
    let rows =
        MatrixView::of_host(source.rows.unwrap_or_default(), Layout::dense(source.len, source.dim, ElementType::F32));
    FlatIndex::build(device, rows, source.id_map.as_deref(), &FlatParams::new(source.metric)).map(Index::from)
}
