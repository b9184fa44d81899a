//! Reading vectors and ids, from one file or from a folder of shards.

use std::path::Path;

use super::array::{Array, Kind};
use super::container::Role;
use super::flaw::{Outcome, attempt};
use super::format::{Format, Opened, map};
use super::options::IdForm;
use super::row_tags::RowTags;
use super::{ReadOptions, headers};
use crate::base::{ElementType, Metric, Reporter, Result};
use crate::data::{Keys, Labels, MISSING, Matrix, Tags};

/// Rows, with their ids if [`ReadOptions::id_column`] named any.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Vectors {
    /// The rows.
    pub rows: Matrix,
    /// One for each.
    pub ids: Option<Vec<u64>>,
    /// One for each, from [`ReadOptions::key_column`].
    pub keys: Option<Keys>,
    /// Those of each, from [`ReadOptions::label_column`].
    pub labels: Option<Labels>,
    /// The name of each dimension if the file is text with a column for each, and else none.
    pub column_names: Vec<String>,
    /// The metric that the file names, as ann-benchmarks' HDF5 files do.
    pub metric: Option<Metric>,
}

impl Vectors {
    /// The ids, the keys and the labels, as `build_with` and `add_with` take them.
    pub fn tags(&self) -> Tags<'_> {
        Tags { ids: self.ids.as_deref(), keys: self.keys.as_ref(), labels: self.labels.as_ref() }
    }
}

/// A file's array, with what the file says about it.
pub(super) struct Content {
    pub array: Array,
    pub tags: RowTags,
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
        self.with_table(path, self.role(), |Content { array, tags, column_names, distance }| {
            let RowTags { ids, keys, labels } = tags;
            let metric = distance.and_then(|name| self.metric_named(&name, path));
            Ok(Vectors {
                rows: array.into_matrix(&path.display().to_string())?,
                ids,
                keys,
                labels,
                column_names,
                metric,
            })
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
        let read = Self { id_form: IdForm::Ids, ..self.clone() }.read_list(path.as_ref())?;
        Ok(read.ids.expect("a list of ids was asked for"))
    }

    /// As [`Self::read_id_list`], for keys. In text they are one on each line, and [`Self::header`] says if one names them.
    pub fn read_key_list(&self, path: impl AsRef<Path>) -> Result<Keys> {
        let read = Self { id_form: IdForm::Keys, ..self.clone() }.read_list(path.as_ref())?;
        Ok(read.keys.unwrap_or_else(|| read.ids.into_iter().flatten().collect()))
    }

    fn read_list(&self, path: &Path) -> Result<RowTags> {
        let file = map(path)?;
        let of_ids = |ids| RowTags { ids: Some(ids), ..RowTags::default() };
        attempt(path, || match Format::of(path).unwrap_or(Format::Text).open(file, path)? {
            Opened::One(array) => id_list(&array).map(of_ids),
            Opened::Several(arrays) => RowTags::identifying(&*arrays, self.id_column.as_deref(), self.id_form),
            #[cfg(feature = "csv")]
            Opened::Text(text) if self.id_form == IdForm::Ids => text.id_list(self).map(of_ids),
            #[cfg(feature = "csv")]
            Opened::Text(text) => Ok(RowTags { keys: Some(text.key_list(self)?), ..RowTags::default() }),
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
            content.tags.check_len(content.array.table.rows)?;
            then(content)
        })
    }

    fn table(&self, opened: Opened, role: Role) -> Outcome<Content> {
        match opened {
            Opened::One(array) => {
                let named = [&self.column, &self.id_column, &self.label_column].into_iter().flatten().next();
                match named.filter(|_| !self.lenient) {
                    Some(name) => Err(format!("it is one array with no names, so it has no column `{name}`").into()),
                    None => Ok(Content { array, tags: RowTags::default(), column_names: Vec::new(), distance: None }),
                }
            }
            Opened::Several(arrays) => {
                let tags = RowTags::of_arrays(&*arrays, self)?;
                let column = self.column.as_deref().filter(|name| !self.lenient || arrays.has(name).unwrap_or(true));
                let chosen = arrays.name_besides(column, role, self.label_column.as_deref())?;
                let array = arrays.array(&chosen)?;
                Ok(Content { array, tags, column_names: Vec::new(), distance: arrays.distance() })
            }
            #[cfg(feature = "csv")]
            Opened::Text(text) => text.table(self, matches!(role, Role::Truth)),
        }
    }
}

pub(super) fn id_list(array: &Array) -> Outcome<Vec<u64>> {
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
