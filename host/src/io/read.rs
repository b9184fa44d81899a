//! Reading vectors and ids, from one file or from a folder of shards.

use std::fs;
use std::path::{Path, PathBuf};

use super::array::{Array, Kind};
use super::container::Role;
use super::flaw::{Flaw, Outcome, attempt};
use super::format::{Format, Opened, map};
use super::{ReadOptions, headers, io_error};
use crate::matrix::Layout;
use crate::{ElementType, MISSING, Matrix, Result};

/// Rows, with their ids if [`ReadOptions::id_column`] named any.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Vectors {
    /// The rows.
    pub rows: Matrix,
    /// One for each.
    pub ids: Option<Vec<u64>>,
}

/// Ids in rows of equal length, such as the true neighbours of each query.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct IdTable {
    /// Row after row. A file's -1 is [`MISSING`].
    pub ids: Vec<u64>,
    /// The length of a row.
    pub columns: usize,
}

impl ReadOptions {
    /// As [`super::read_vectors`].
    pub fn read_vectors(&self, path: impl AsRef<Path>) -> Result<Vectors> {
        let paths = shard_files(&path)?;
        let read = |path: &PathBuf| {
            self.with_table(path, self.role(), |array, ids| Ok(Vectors { rows: array.into_matrix()?, ids }))
        };
        let mut shards: Vec<Vectors> = paths.iter().map(read).collect::<Result<_>>()?;
        if shards.len() == 1 { Ok(shards.remove(0)) } else { join(path.as_ref(), &paths, shards) }
    }

    /// The values and the dimension of a file of f64 or of text, with no rounding, for [`crate::Segments::from_f64`].
    /// Any other file or folder gives `None`.
    pub fn read_f64(&self, path: impl AsRef<Path>) -> Result<Option<(Vec<f64>, usize)>> {
        if path.as_ref().is_dir() {
            return Ok(None);
        }
        self.with_table(path.as_ref(), self.role(), |array, _| array.to_f64())
    }

    /// As [`super::read_ids`].
    pub fn read_ids(&self, path: impl AsRef<Path>) -> Result<IdTable> {
        self.with_table(path.as_ref(), Role::Truth, |array, _| array.to_ids())
    }

    /// Reads one list of ids or of offsets. A file with no known suffix is text, with one on each line or all on one.
    /// Among several columns or arrays, [`Self::id_column`] chooses.
    pub fn read_id_list(&self, path: impl AsRef<Path>) -> Result<Vec<u64>> {
        let (path, file) = (path.as_ref(), map(path.as_ref())?);
        attempt(path, || match Format::of(path).unwrap_or(Format::Text).open(file)? {
            Opened::One(array) => id_list(&array),
            Opened::Several(arrays) => id_list(&arrays.choose(self.id_column.as_deref(), Role::IdList)?),
            #[cfg(feature = "csv")]
            Opened::Text(text) => text.id_list(self),
        })
    }

    fn role(&self) -> Role {
        if self.queries { Role::Queries } else { Role::Base }
    }

    fn with_table<T>(
        &self,
        path: &Path,
        role: Role,
        then: impl FnOnce(Array, Option<Vec<u64>>) -> Outcome<T>,
    ) -> Result<T> {
        let file = map(path)?;
        attempt(path, || {
            let (array, ids) = self.table(Format::of(path)?.open(file)?, role)?;
            match ids.as_ref().filter(|ids| ids.len() != array.table.rows) {
                Some(ids) => Err(format!("it has {} ids for {} rows", ids.len(), array.table.rows).into()),
                None => then(array, ids),
            }
        })
    }

    fn table(&self, opened: Opened, role: Role) -> Outcome<(Array, Option<Vec<u64>>)> {
        match opened {
            Opened::One(array) => match self.column.as_ref().or(self.id_column.as_ref()).filter(|_| !self.lenient) {
                Some(name) => Err(format!("it is one array with no names, so it has no column `{name}`").into()),
                None => Ok((array, None)),
            },
            Opened::Several(arrays) => {
                let [column, id_column] = [&self.column, &self.id_column]
                    .map(|name| name.as_deref().filter(|name| !self.lenient || arrays.has(name).unwrap_or(true)));
                let ids = id_column.map(|name| id_list(&arrays.choose(Some(name), Role::IdList)?)).transpose()?;
                Ok((arrays.choose(column, role)?, ids))
            }
            #[cfg(feature = "csv")]
            Opened::Text(text) => text.table(self, matches!(role, Role::Truth)),
        }
    }
}

fn id_list(array: &Array) -> Outcome<Vec<u64>> {
    let IdTable { ids, columns } = array.to_ids()?;
    if columns > 1 && columns != ids.len() {
        return Err(format!("it has {columns} columns, and one list of integers is needed").into());
    }
    if ids.contains(&MISSING) { Err("it holds -1, which is negative".into()) } else { Ok(ids) }
}

/// Reads a big-ann-benchmarks file whose elements have this type, whatever its name.
pub fn read_big_ann(path: impl AsRef<Path>, element: ElementType) -> Result<Matrix> {
    let bytes = map(path.as_ref())?;
    attempt(path.as_ref(), || {
        let table = headers::big_ann(&bytes, (Kind::Unsigned, element.size()), &[element.size()])?;
        Array { bytes, table }.into_matrix_of(element)
    })
}

/// The files that [`super::read_vectors`] reads for this path: a folder's shards in name order, or else the path itself.
pub fn shard_files(path: impl AsRef<Path>) -> Result<Vec<PathBuf>> {
    let folder = path.as_ref();
    if !folder.is_dir() {
        return Ok(vec![folder.into()]);
    }
    let entries = fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> = entries.map_err(io_error(folder))?;
    // Notes, checksums and the hidden files that other programs leave are not shards.
    let is_hidden = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().starts_with(['.', '_']);
    paths.retain(|path| Format::of(path).is_ok() && !is_hidden(path));
    paths.sort();
    if paths.is_empty() { Err(Flaw::from("the folder holds no files of vectors").of(folder)) } else { Ok(paths) }
}

fn join(folder: &Path, paths: &[PathBuf], shards: Vec<Vectors>) -> Result<Vectors> {
    let kind = |shard: &Vectors| format!("{} x {}", shard.rows.dim(), shard.rows.element_type());
    // A table with no rows does not know its dimension.
    let first = shards.iter().find(|shard| shard.rows.rows() > 0).unwrap_or(&shards[0]);
    let is_odd = |shard: &Vectors| shard.rows.rows() > 0 && kind(shard) != kind(first);
    if let Some((path, odd)) = paths.iter().zip(&shards).find(|(_, shard)| is_odd(shard)) {
        return Err(
            Flaw::from(format!("its rows are {}, and the first shard's are {}", kind(odd), kind(first))).of(path)
        );
    }
    let rows = shards.iter().map(|shard| shard.rows.rows()).sum();
    let (layout, mut bytes) = (Layout::dense(rows, first.rows.dim(), first.rows.element_type()), Vec::new());
    bytes
        .try_reserve_exact(layout.span())
        .map_err(|_| Flaw::from("the shards do not fit in host memory").of(folder))?;
    let mut ids = Some(Vec::new());
    for shard in shards {
        (0..shard.rows.rows()).for_each(|row| bytes.extend_from_slice(shard.rows.row_bytes(row)));
        ids = ids.zip(shard.ids).map(|(mut all, own)| {
            all.extend(own);
            all
        });
    }
    Ok(Vectors { rows: Matrix::from_bytes(bytes, layout), ids })
}
