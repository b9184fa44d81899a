//! HDF5, whose datasets are named by their paths. Nothing that leads to another file is followed.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use rust_hdf5::{
    ByteOrder, DatatypeMessage, H5Dataset, H5File, Hdf5Error, LinkClass, MappedView, StorageLayout, ViewRefusal,
};
use tempfile::{NamedTempFile, TempPath};

use super::array::Kind::{Brain, Float, Signed, Unsigned};
use super::array::{Array, Number, Table};
use super::container::{Container, Entry};
use super::flaw::Outcome;
use super::headers::MAX_INFLATION;
use crate::data::Labels;

/// Links may lead in a circle, so only this many groups are looked into, and only this many soft links in a row.
const MAX_GROUPS: usize = 256;
const MAX_SOFT_LINKS: usize = 3;

pub struct Hdf5 {
    file: H5File,
    file_bytes: usize,
    path: PathBuf,
    /// Each name of a dataset, and the path of hard links that it stands for.
    datasets: Vec<(String, String)>,
    /// The crate reads only files, so what came from a pipe is kept in one.
    _copy: Option<TempPath>,
}

fn temporary_copy(content: &[u8]) -> io::Result<TempPath> {
    let mut copy = NamedTempFile::new()?;
    copy.write_all(content)?;
    Ok(copy.into_temp_path())
}

impl Hdf5 {
    pub fn open(content: &[u8], path: &Path) -> Outcome<Self> {
        let copy = (!path.is_file()).then(|| temporary_copy(content)).transpose();
        let copy = copy.map_err(|error| format!("HDF5 from a pipe needs a temporary file: {error}"))?;
        let file = H5File::options().no_locking().open(copy.as_deref().unwrap_or(path));
        let file = file.map_err(|error| format!("it is truncated, or no HDF5 file: {error}"))?;
        let datasets = datasets_of(&file)?;
        if datasets.iter().any(|(name, _)| name == "size_train") {
            return Err("it holds sparse vectors, and dense ones are needed".into());
        }
        Ok(Self { file, file_bytes: content.len(), path: path.into(), datasets, _copy: copy })
    }

    /// A dataset whose values are in this file, and are no more than it could hold.
    fn checked_dataset(&self, name: &str) -> Outcome<H5Dataset> {
        let (_, path) = self.datasets.iter().find(|(own, _)| own == name).ok_or("it is missing")?;
        let dataset = self.file.dataset(path)?;
        if dataset.storage_layout()? == StorageLayout::Virtual || !dataset.external_files()?.is_empty() {
            return Err("its values are in other files; copy them into this one".into());
        }
        let inflation = if dataset.filters()?.is_empty() { 1 } else { MAX_INFLATION };
        let bytes_of = |shape: Vec<u64>| shape.into_iter().fold(dataset.element_size() as u64, u64::saturating_mul);
        let claimed = bytes_of(dataset.shape()?).max(dataset.chunk_dims().map_or(0, bytes_of));
        if claimed > self.file_bytes as u64 * inflation {
            return Err(format!("it claims {claimed} bytes, which the file cannot hold").into());
        }
        Ok(dataset)
    }
}

/// The datasets that hard links lead to, and then their other names.
fn datasets_of(file: &H5File) -> Outcome<Vec<(String, String)>> {
    let mut datasets = Vec::new();
    let mut soft_links = Vec::new();
    let mut groups = vec![(String::new(), file.root_group())];
    for _ in 0..MAX_GROUPS {
        let Some((prefix, group)) = groups.pop() else { break };
        for name in group.link_names()? {
            let path = format!("{prefix}{name}");
            match group.link_class(&name)? {
                LinkClass::Hard if file.dataset(&path).is_ok() => datasets.push((path.clone(), path)),
                LinkClass::Hard => groups.extend(group.group(&name).map(|inner| (path + "/", inner))),
                LinkClass::Soft { path: target } => {
                    let absolute = target.strip_prefix('/').map_or_else(|| format!("{prefix}{target}"), String::from);
                    soft_links.push((path, absolute));
                }
                _ => {}
            }
        }
    }
    let mut last_found = 0..datasets.len();
    for _ in 0..MAX_SOFT_LINKS {
        let through = |(link, target): &(String, String), (name, path): &(String, String)| {
            let rest = name.strip_prefix(target.trim_end_matches('/'))?;
            (rest.is_empty() || rest.starts_with('/')).then(|| (format!("{link}{rest}"), path.clone()))
        };
        let known = &datasets[last_found.clone()];
        let aliases = soft_links.iter().flat_map(|link| known.iter().filter_map(|dataset| through(link, dataset)));
        let aliases = Vec::from_iter(aliases.take(MAX_GROUPS));
        last_found = datasets.len()..datasets.len() + aliases.len();
        datasets.extend(aliases);
    }
    Ok(datasets)
}

/// And whether it is big-endian.
fn number_of(dataset: &H5Dataset) -> Outcome<(Number, bool)> {
    let (kind, size, order) = match dataset.datatype()? {
        DatatypeMessage::FixedPoint { size: size @ (1 | 2 | 4 | 8), byte_order, signed, .. } => {
            (if signed { Signed } else { Unsigned }, size, byte_order)
        }
        DatatypeMessage::FloatingPoint { size: 2, byte_order, exponent_size: 8, .. } => (Brain, 2, byte_order),
        DatatypeMessage::FloatingPoint { size: size @ (2 | 4 | 8), byte_order, .. } => (Float, size, byte_order),
        other => return Err(format!("its type is {other}, and a plain float or integer is needed").into()),
    };
    Ok(((kind, size as usize), order == ByteOrder::BigEndian))
}

fn is_text(dataset: &H5Dataset) -> bool {
    matches!(dataset.datatype(), Ok(DatatypeMessage::FixedString { .. } | DatatypeMessage::VarLenString { .. }))
}

/// Whether every chunk of a dataset of one or two axes was written.
fn has_all_chunks(dataset: &H5Dataset, chunk_shape: &[u64]) -> Outcome<bool> {
    let shape = dataset.shape()?;
    if chunk_shape.len() != shape.len() || chunk_shape.contains(&0) {
        return Err("it is damaged: its chunks do not suit its shape".into());
    }
    let along = |axis: usize| shape.get(axis).map_or(1, |len| len.div_ceil(chunk_shape[axis]));
    let mut places = (0..along(0) * along(1)).map(|chunk| [chunk / along(1), chunk % along(1)]);
    Ok(places.all(|place| dataset.read_chunk_raw_at(&place[..shape.len()]).is_ok()))
}

struct Mapped(MappedView<f32>);

impl AsRef<[u8]> for Mapped {
    fn as_ref(&self) -> &[u8] {
        bytemuck::cast_slice(&self.0)
    }
}

impl Container for Hdf5 {
    fn entries(&self) -> Outcome<Vec<Entry>> {
        let entry = |(name, path): &(String, String)| {
            let dataset = self.file.dataset(path)?;
            let is_integer = matches!(number_of(&dataset), Ok(((Signed | Unsigned, _), _)));
            let rank = dataset.shape()?.len();
            Ok(Entry { name: name.clone(), rank, is_integer, is_text: is_text(&dataset), is_alias: name != path })
        };
        self.datasets.iter().map(entry).collect()
    }

    fn load(&self, name: &str) -> Outcome<Array> {
        let dataset = self.checked_dataset(name)?;
        let (number, big_endian) = number_of(&dataset)?;
        let table = Table { big_endian, ..Table::of_shape(number, &dataset.shape()?, 0)? };
        let mapped = dataset.read_mapped::<f32>();
        let is_written = match dataset.chunk_dims() {
            Some(chunk_shape) => has_all_chunks(&dataset, &chunk_shape)?,
            None => table.rows == 0 || !matches!(mapped, Err(Hdf5Error::NotViewable(ViewRefusal::Unallocated))),
        };
        if !is_written {
            tracing::warn!("{}: parts of `{name}` were never written, and read as its fill value", self.path.display());
        }
        let bytes = match mapped {
            Ok(view) => Bytes::from_owner(Mapped(view)),
            Err(_) => dataset.read_raw_bytes()?.into(),
        };
        Array::checked(bytes, table)
    }

    fn names(&self, name: &str) -> Outcome<Option<Labels>> {
        let dataset = self.checked_dataset(name)?;
        Ok(is_text(&dataset).then(|| dataset.read_strings()).transpose()?.map(Labels::from_iter))
    }

    /// ann-benchmarks writes this attribute.
    fn distance(&self) -> Option<String> {
        self.file.attr_string("distance").ok()
    }
}
