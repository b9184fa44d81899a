//! Reading vectors and ids, from one file or from a folder of shards.

use std::path::Path;

use super::array::{Array, Kind};
use super::container::Role;
use super::flaw::{Outcome, attempt};
use super::format::{Format, Opened, map};
use super::{ReadOptions, headers};
use crate::base::{ElementType, Metric, Reporter, Result};
use crate::data::{MISSING, Matrix};

/// Rows, with their ids if [`ReadOptions::id_column`] named any.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Vectors {
    /// The rows.
    pub rows: Matrix,
    /// One for each.
    pub ids: Option<Vec<u64>>,
    /// The name of each dimension if the file is text with a column for each, and else none.
    pub column_names: Vec<String>,
    /// The metric that the file names, as ann-benchmarks' HDF5 files do.
    pub metric: Option<Metric>,
}

/// A file's array, with what the file says about it.
pub(super) struct Content {
    pub array: Array,
    pub ids: Option<Vec<u64>>,
    pub column_names: Vec<String>,
    /// The file's own name for its metric.
    pub distance: Option<String>,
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
        self.scan_shards(path.as_ref(), usize::MAX, &Reporter::default())?.into_vectors(path.as_ref())
    }

    pub(super) fn read_shard(&self, path: &Path) -> Result<Vectors> {
        self.with_table(path, self.role(), |Content { array, ids, column_names, distance }| {
            let metric = distance.and_then(|name| self.metric_named(&name, path));
            Ok(Vectors { rows: array.into_matrix(&path.display().to_string())?, ids, column_names, metric })
        })
    }

    /// The metric that a file's `distance` stands for. Warns if it is not the one that will be used.
    fn metric_named(&self, distance: &str, path: &Path) -> Option<Metric> {
        let named = match distance {
            "euclidean" | "sqeuclidean" | "l2" => Some(Metric::L2),
            "angular" | "cosine" => Some(Metric::Cosine),
            "dot" | "ip" | "inner_product" | "normalized" => Some(Metric::InnerProduct),
            _ => None,
        };
        let subject = format!("{}: its `distance` attribute is `{}`", path.display(), distance.escape_debug());
        match (named, self.metric) {
            // Such files often hold one bit in each value, so the name alone does not pick the metric for packed bits.
            (None, Some(Metric::Hamming)) if distance == "hamming" => {}
            (None, _) if distance == "hamming" => {
                tracing::warn!("{subject}: use the metric `hamming` for packed bits, or `l2` for values of 0 and 1")
            }
            (None, _) => tracing::warn!("{subject}, which nearwarp has no metric for"),
            (Some(named), Some(used)) if named != used => {
                tracing::warn!("{subject}, which stands for the metric `{named}`, and `metric` is `{used}`")
            }
            _ => {}
        }
        named
    }

    /// The values and the dimension of a file of f64 or of text, with no rounding, for [`crate::Segments::from_f64`].
    /// Any other file, a folder or a pipe gives `None`.
    pub fn read_f64(&self, path: impl AsRef<Path>) -> Result<Option<(Vec<f64>, usize)>> {
        // A caller that gets `None` reads the path again, and a pipe can be read only once.
        if path.as_ref().metadata().is_ok_and(|found| !found.is_file()) {
            return Ok(None);
        }
        self.with_table(path.as_ref(), self.role(), |content| content.array.to_f64())
    }

    /// As [`super::read_ids`].
    pub fn read_ids(&self, path: impl AsRef<Path>) -> Result<IdTable> {
        self.with_table(path.as_ref(), Role::Truth, |content| content.array.to_ids())
    }

    /// Reads one list of ids or of offsets. A file with no known suffix is text, with one on each line or all on one.
    /// Among several columns or arrays, [`Self::id_column`] chooses.
    pub fn read_id_list(&self, path: impl AsRef<Path>) -> Result<Vec<u64>> {
        let file = map(path.as_ref())?;
        let path = path.as_ref();
        attempt(path, || match Format::of(path).unwrap_or(Format::Text).open(file, path)? {
            Opened::One(array) => id_list(&array),
            Opened::Several(arrays) => id_list(&arrays.choose(self.id_column.as_deref(), Role::IdList)?),
            #[cfg(feature = "csv")]
            Opened::Text(text) => text.id_list(self),
        })
    }

    fn role(&self) -> Role {
        if self.queries { Role::Queries } else { Role::Base }
    }

    fn with_table<T>(&self, path: &Path, role: Role, then: impl FnOnce(Content) -> Outcome<T>) -> Result<T> {
        let file = map(path)?;
        attempt(path, || {
            let format = Format::of(path)?;
            if format != Format::Text && self.row_numbers == Some(true) && !self.lenient {
                tracing::warn!("{}: `row_numbers` is only for text, so no column is passed over", path.display());
            }
            let content = self.table(format.open(file, path)?, role)?;
            let rows = content.array.table.rows;
            match content.ids.as_ref().filter(|ids| ids.len() != rows) {
                Some(ids) => Err(format!("it has {} ids for {rows} rows", ids.len()).into()),
                None => then(content),
            }
        })
    }

    fn table(&self, opened: Opened, role: Role) -> Outcome<Content> {
        match opened {
            Opened::One(array) => match self.column.as_ref().or(self.id_column.as_ref()).filter(|_| !self.lenient) {
                Some(name) => Err(format!("it is one array with no names, so it has no column `{name}`").into()),
                None => Ok(Content { array, ids: None, column_names: Vec::new(), distance: None }),
            },
            Opened::Several(arrays) => {
                let [column, id_column] = [&self.column, &self.id_column]
                    .map(|name| name.as_deref().filter(|name| !self.lenient || arrays.has(name).unwrap_or(true)));
                let ids = id_column.map(|name| id_list(&arrays.choose(Some(name), Role::IdList)?)).transpose()?;
                let array = arrays.choose(column, role)?;
                Ok(Content { array, ids, column_names: Vec::new(), distance: arrays.distance() })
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
